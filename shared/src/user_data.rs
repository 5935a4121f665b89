//! A node's user-data: a block of `key=value` lines that the agent reads, inside a shell script that
//! fetches the agent where the image lacks it.

use std::collections::BTreeMap;

use base64::prelude::*;

use crate::{bucket::Layout, digest::Digest, partition::Partition, spec::Proxy};

/// EC2's limit, before base64.
pub const MAX_BYTES: usize = 16_384;
/// The logical id of the Auto Scaling group in every group stack, which nodes signal.
pub const GROUP_RESOURCE: &str = "Group";

const VERSION: &str = "1";
const OPENING: &str = "#!/bin/sh\nlaunch=$(cat <<'BERTH_LAUNCH'\n";
const CLOSING: &str = "BERTH_LAUNCH\n)\n";
/// No line of the script or of base64 can start with this.
const BOUNDARY: &str = "--berth-part";
const SCRIPT: &str = include_str!("bootstrap.sh");

/// A value that only CloudFormation knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Late {
    /// The name of the group's stack.
    Stack,
    Bucket,
    /// The host through which nodes reach the API. Not for etcd.
    ApiHost,
    /// The ARN of the target group in which a controller must become healthy.
    ApiTargetGroup,
    /// The URL of a control plane that EKS runs.
    EksEndpoint,
    /// Its CA, in base64.
    EksAuthority,
    /// One of the group's own CloudFormation expressions, by position. In base64, as it may be any text.
    Expression(usize),
}

impl Late {
    pub fn key(self) -> String {
        String::from(match self {
            Self::Stack => "stack",
            Self::Bucket => "bucket",
            Self::ApiHost => "api-host",
            Self::ApiTargetGroup => "api-target-group",
            Self::EksEndpoint => "eks-endpoint",
            Self::EksAuthority => "eks-authority",
            Self::Expression(index) => return format!("expression-{index}"),
        })
    }

    /// The most bytes that AWS can put in its place.
    fn longest(self) -> usize {
        match self {
            Self::Stack => 128,
            Self::Bucket => 63,
            Self::ApiHost | Self::ApiTargetGroup | Self::EksEndpoint => 253,
            Self::EksAuthority => 4096,
            Self::Expression(_) => 344,
        }
    }

    /// What a rendered file shows in its place.
    pub fn stand_in(self) -> String {
        let name = format!("{}.invalid", self.key());
        match self {
            Self::EksEndpoint => format!("https://{name}"),
            Self::EksAuthority | Self::Expression(_) => BASE64_STANDARD.encode(name),
            _ => name,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Late(Late),
}

/// What the CLI knows when it renders a group.
#[derive(Debug)]
pub struct Group<'a> {
    pub name: &'a str,
    pub region: &'a str,
    pub layout: &'a Layout,
    pub agent: Digest,
    pub bundle: &'a [u8],
    /// The late values that the role needs besides [`Late::Stack`] and [`Late::Bucket`].
    pub late: &'a [Late],
    /// Here, not in the bundle, since the way to the bucket may lead through it.
    pub proxy: Option<&'a Proxy>,
    /// The operator's own, with its header. It makes the user-data a MIME document.
    pub cloud_config: Option<&'a str>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserData {
    /// To be joined with `Fn::Join`. `Fn::Sub` would read the script's `${…}` as its own.
    pub pieces: Vec<Piece>,
    /// If false, nodes fetch the bundle from [`Layout::bundle`].
    pub bundle_is_inline: bool,
}

impl UserData {
    /// The bundle travels inline when that stays within [`MAX_BYTES`], whatever the late values are.
    pub fn new(group: &Group<'_>) -> Self {
        let inline = Self::compose(group, true);
        if inline.most_bytes() <= MAX_BYTES { inline } else { Self::compose(group, false) }
    }

    pub fn most_bytes(&self) -> usize {
        let length = |piece: &Piece| match piece {
            Piece::Text(text) => text.len(),
            Piece::Late(late) => late.longest(),
        };
        self.pieces.iter().map(length).sum()
    }

    pub fn fill(&self, value: impl Fn(Late) -> String) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Late(late) => value(*late),
        };
        self.pieces.iter().map(text).collect()
    }

    fn compose(group: &Group<'_>, bundle_is_inline: bool) -> Self {
        let mut text = group.cloud_config.map(mime_opening).unwrap_or_default() + OPENING;
        for (key, value) in [
            ("version", VERSION),
            ("region", group.region),
            ("dns-suffix", Partition::of(group.region).dns_suffix),
            ("group", group.name),
            ("resource", GROUP_RESOURCE),
            ("prefix", group.layout.prefix()),
            ("agent", &group.agent.to_string()),
            ("bundle", &Digest::of(group.bundle).to_string()),
        ] {
            text += &format!("{key}={value}\n");
        }
        for (key, value) in group.proxy.iter().flat_map(|proxy| proxy.variables()) {
            text += &format!("{key}={value}\n");
        }
        let mut pieces = Vec::new();
        for late in [Late::Stack, Late::Bucket].iter().chain(group.late) {
            pieces.extend([Piece::Text(format!("{text}{}=", late.key())), Piece::Late(*late)]);
            text = "\n".to_owned();
        }
        if bundle_is_inline {
            text += &format!("inline={}\n", BASE64_STANDARD.encode(group.bundle));
        }
        let (flag, end) = match group.cloud_config {
            Some(_) => ("cloud-config=true\n", format!("\n{BOUNDARY}--\n")),
            None => ("", String::new()),
        };
        pieces.push(Piece::Text(text + flag + CLOSING + SCRIPT + &end));
        Self { pieces, bundle_is_inline }
    }
}

/// The cloud-config part, and the headers of the script's. As `text/plain`, it is known by its own header.
fn mime_opening(cloud_config: &str) -> String {
    let lines: String = cloud_config.as_bytes().chunks(57).map(|bytes| BASE64_STANDARD.encode(bytes) + "\n").collect();
    format!(
        "Content-Type: multipart/mixed; boundary=\"{}\"\nMIME-Version: 1.0\n\n\
         {BOUNDARY}\nContent-Type: text/plain; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{lines}\n\
         {BOUNDARY}\nContent-Type: text/x-shellscript\n\n",
        &BOUNDARY[2..]
    )
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("this is not user-data that berth rendered: it has no BERTH_LAUNCH block")]
    Foreign,
    #[error(
        "the BERTH_LAUNCH block is in format version {0}, and this agent reads version {VERSION}: use a newer agent"
    )]
    Version(String),
    #[error("the BERTH_LAUNCH block has no valid `{0}`: render the user-data again")]
    Key(&'static str),
}

/// The block, as a node finds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    pub group: String,
    /// `None` for an instance that no stack launched, or waits for.
    pub stack: Option<String>,
    pub resource: String,
    pub bucket: String,
    pub layout: Layout,
    pub agent: Digest,
    pub bundle: Digest,
    pub inline_bundle: Option<Vec<u8>>,
    pub api_host: Option<String>,
    pub api_target_group: Option<String>,
    pub proxy: Option<Proxy>,
    pub eks_endpoint: Option<String>,
    /// As PEM.
    pub eks_authority: Option<String>,
    /// The value of each [`Late::Expression`].
    pub expressions: Vec<String>,
    /// The role's services wait until it has been applied.
    pub has_cloud_config: bool,
}

impl Launch {
    /// Unknown keys are passed over: an older agent must get far enough to hand over to the pinned one.
    pub fn parse(user_data: &[u8]) -> Result<Self, LaunchError> {
        let text = String::from_utf8_lossy(user_data);
        let lines = text.lines().skip_while(|line| !line.ends_with("<<'BERTH_LAUNCH'")).skip(1).take(MAX_BYTES);
        let block: BTreeMap<_, _> =
            lines.take_while(|line| *line != "BERTH_LAUNCH").filter_map(|line| line.split_once('=')).collect();
        match *block.get("version").ok_or(LaunchError::Foreign)? {
            VERSION => {}
            other => return Err(LaunchError::Version(other.to_owned())),
        }
        let optional = |key: &str| block.get(key).filter(|value| !value.is_empty()).map(ToString::to_string);
        let required = |key| optional(key).ok_or(LaunchError::Key(key));
        let digest = |key| required(key)?.parse().map_err(|_| LaunchError::Key(key));
        let inline = optional("inline").map(|text| BASE64_STANDARD.decode(text));
        let decoded = |late: Late| {
            let bytes = BASE64_STANDARD.decode(block.get(late.key().as_str())?);
            Some(bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()))
        };
        let expressions = (0..).map_while(|index| decoded(Late::Expression(index)));
        Ok(Self {
            group: required("group")?,
            stack: optional("stack"),
            resource: required("resource")?,
            bucket: required("bucket")?,
            layout: Layout::from_prefix(required("prefix")?),
            agent: digest("agent")?,
            bundle: digest("bundle")?,
            inline_bundle: inline.transpose().map_err(|_| LaunchError::Key("inline"))?,
            api_host: optional(&Late::ApiHost.key()),
            api_target_group: optional(&Late::ApiTargetGroup.key()),
            proxy: Proxy::from_variables(optional),
            eks_endpoint: optional(&Late::EksEndpoint.key()),
            eks_authority: decoded(Late::EksAuthority)
                .map(|text| text.ok_or(LaunchError::Key("eks-authority")))
                .transpose()?,
            expressions: expressions.collect::<Option<_>>().ok_or(LaunchError::Key("expression"))?,
            has_cloud_config: optional("cloud-config").is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user_data(bundle: &[u8]) -> UserData {
        UserData::new(&Group {
            name: "controllers",
            region: "eu-west-1",
            layout: &Layout::new("dir", "demo", "1f"),
            agent: Digest::of(b"agent"),
            bundle,
            late: &[Late::ApiHost, Late::ApiTargetGroup, Late::Expression(0)],
            proxy: None,
            cloud_config: None,
        })
    }

    #[test]
    fn the_agent_reads_what_the_cli_wrote() {
        let text = user_data(b"bundle").fill(Late::stand_in);
        let expected = Launch {
            group: "controllers".into(),
            stack: Some("stack.invalid".into()),
            resource: "Group".into(),
            bucket: "bucket.invalid".into(),
            layout: Layout::from_prefix("dir/demo/1f/".into()),
            agent: Digest::of(b"agent"),
            bundle: Digest::of(b"bundle"),
            inline_bundle: Some(b"bundle".to_vec()),
            api_host: Some("api-host.invalid".into()),
            api_target_group: Some("api-target-group.invalid".into()),
            proxy: None,
            eks_endpoint: None,
            eks_authority: None,
            expressions: vec!["expression-0.invalid".into()],
            has_cloud_config: false,
        };
        assert_eq!(Launch::parse(text.as_bytes()).as_ref(), Ok(&expected));
        // PARSE-1
        assert_eq!(Launch::parse(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), Ok(expected));
    }

    // SIZE-1
    #[test]
    fn the_bundle_moves_to_the_bucket_exactly_when_it_would_not_fit() {
        let size = |bytes| user_data(&vec![0; bytes]).fill(|late| "x".repeat(late.longest())).len();
        let first_too_large = (8000..).find(|bytes| !user_data(&vec![0; *bytes]).bundle_is_inline).unwrap();
        assert!((MAX_BYTES - 3..=MAX_BYTES).contains(&size(first_too_large - 1)));
        assert!(size(first_too_large) < MAX_BYTES / 2);
    }

    #[test]
    fn other_user_data_is_refused_by_cause() {
        let ours = user_data(b"").fill(Late::stand_in);
        let parse = |text: String| Launch::parse(text.as_bytes()).unwrap_err();
        assert_eq!(parse("#!/bin/sh\nversion=1\n".into()), LaunchError::Foreign);
        assert_eq!(parse(ours.replace("version=1", "version=2")), LaunchError::Version("2".into()));
        assert_eq!(parse(ours.replace("bucket.invalid", "")), LaunchError::Key("bucket"));
    }
}
