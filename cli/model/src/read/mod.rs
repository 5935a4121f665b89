//! From bytes to a checked [`Cluster`]: parse, convert, apply `--set`, read by type, check.

pub(crate) mod findings;
mod set;
mod shape;
pub(crate) mod tree;
mod yaml;

use std::fmt;

use serde::Serialize;

use self::{
    findings::{Findings, diagnostic},
    tree::{Kind, Node, Place},
};
use crate::{
    cluster::Cluster,
    diagnostic::{Diagnostic, Diagnostics, Severity},
    file::API_VERSION,
    kube_aws, packages,
};

pub const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Native,
    KubeAws,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => API_VERSION,
            Self::KubeAws => "kube-aws",
        })
    }
}

#[derive(Debug, Clone)]
pub struct Reading {
    pub cluster: Cluster,
    pub format: Format,
    /// Warnings and notes.
    pub notes: Vec<Diagnostic>,
}

/// Reads a native or kube-aws cluster file. `file` is only its name in diagnostics.
pub fn read(file: &str, bytes: &[u8], sets: &[String]) -> Result<Reading, Diagnostics> {
    let mut found = Vec::new();
    let source = parse(file, bytes, &mut found).map_err(|fault| Diagnostics(vec![*fault]))?;
    let format = detect(file, &source).map_err(|fault| Diagnostics(vec![*fault]))?;
    let mut root = match format {
        Format::Native => source,
        Format::KubeAws => kube_aws::convert(file, &source, &mut found),
    };
    for setting in sets {
        set::apply(&mut root, setting, &mut found);
    }

    let mut findings = Findings::new(file, &root);
    let cluster = Cluster::resolve(shape::read(&root, &mut findings), &mut findings);
    found.extend(findings.finish());
    // Errors go last, where a terminal leaves them in view.
    found.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.line.unwrap_or(usize::MAX)));
    if found.iter().any(|finding| finding.severity == Severity::Error) {
        return Err(Diagnostics(found));
    }
    Ok(Reading { cluster, format, notes: found })
}

/// The file that `berth init` writes.
pub fn init_text(cluster_name: &str, region: &str) -> Result<String, Diagnostics> {
    let scalar = |text: &str| {
        let node = yaml::parse(None, text, &mut Vec::new()).ok();
        let is_plain = node.is_some_and(|node| node.kind == Kind::Plain(text.to_owned()) && node.boolean().is_none());
        if is_plain && !text.contains(':') { text.to_owned() } else { serde_json::Value::from(text).to_string() }
    };
    let text = format!(
        "apiVersion: {API_VERSION}\nclusterName: {}\nregion: {}\nkubernetesVersion: {}\n\
         etcd:\n  count: 3\nworker:\n  nodePools:\n    - name: main\n      count: 2\n",
        scalar(cluster_name),
        scalar(region),
        packages::KUBERNETES,
    );
    read("cluster.yaml", text.as_bytes(), &[]).map(|_| text)
}

fn parse(file: &str, bytes: &[u8], found: &mut Vec<Diagnostic>) -> Result<Node, Box<Diagnostic>> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(diagnostic(file, Place::Line(1), "limit", message, "put large files in the image").into());
    }
    let text = str::from_utf8(without_bom(bytes)).map_err(|error| {
        let line = without_bom(bytes)[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        diagnostic(file, Place::Line(line), "encoding", "the file is not UTF-8 text", "save it as UTF-8")
    })?;
    yaml::parse(Some(file), text, found)
}

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn detect(file: &str, root: &Node) -> Result<Format, Box<Diagnostic>> {
    let (place, message) = match (root.child("apiVersion"), &root.kind) {
        (Some(version), _) if version.text() == Some(API_VERSION) => return Ok(Format::Native),
        (Some(version), _) => (version.place, format!("this berth reads apiVersion {API_VERSION} and kube-aws files")),
        (None, _) if kube_aws::recognises(root) => return Ok(Format::KubeAws),
        (None, Kind::Map(_)) => (root.place, "the file has no apiVersion, and is not a kube-aws file".to_owned()),
        (None, _) => (root.place, format!("a cluster file is a map of keys, and this holds {}", root.describe())),
    };
    let remedy = format!("start the file with `apiVersion: {API_VERSION}`; `berth init` writes one");
    Err(diagnostic(file, place, "format", message, remedy).into())
}
