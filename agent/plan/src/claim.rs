//! A berth for any instance, with no cluster: what is asked for, and the files that present it.

use std::collections::BTreeMap;

use berth_shared::{
    mount,
    spec::{AddressKind, Filesystem},
    versioned::Versioned,
};
use serde::{Deserialize, Serialize};

use crate::{
    paths,
    step::{Disk, DiskOrigin, File},
    unit,
};

pub const ENVIRONMENT: &str = "/run/berth/berth.env";
pub const TARGET: &str = "berth-claimed.target";
/// The file, and its text, that keeps cloud-init off interfaces that are attached after the boot has begun.
pub const NO_HOTPLUG: (&str, &str) =
    ("/etc/cloud/cloud.cfg.d/90-berth-hotplug.cfg", "updates:\n  network:\n    when: [boot-new-instance]\n");
pub const DEFAULT_TIMEOUT_SECONDS: u64 = 300;
const MOST_TIMEOUT_SECONDS: u64 = 12 * 3600;

/// Kept on the node, so that each reboot takes the same berth again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub tags: BTreeMap<String, String>,
    /// Without one, the volume is attached and left as it is.
    pub mount: Option<String>,
    pub filesystem: Filesystem,
    pub address: Option<AddressKind>,
    pub timeout_seconds: u64,
}

impl Versioned for Request {
    const NAME: &str = "claim request";
    const VERSION: u32 = 1;
}

/// What follows a claim.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Readiness {
    /// A shell command, tried until it succeeds.
    #[serde(skip)]
    pub command: Option<String>,
    pub signal: Option<Recipient>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Recipient {
    pub stack: String,
    pub resource: String,
}

/// The setting at fault, and what it must be.
#[derive(Debug, PartialEq, Eq)]
pub struct Flaw {
    pub setting: &'static str,
    pub rule: &'static str,
}

impl Request {
    pub fn check(&self) -> Result<(), Flaw> {
        let flaw = |setting, rule| Err(Flaw { setting, rule });
        let is_folder = |path: &str| {
            let is_plain = !path.contains(|c: char| c.is_control() || c == '\\' || c == '$') && path.trim_end() == path;
            is_plain
                && path.starts_with('/')
                && mount::unit_name(path) != "-.mount"
                && !path.split('/').any(|part| part == "..")
        };
        if self.tags.is_empty() || self.tags.iter().any(|(key, value)| key.is_empty() || value.is_empty()) {
            // An empty search would match every volume in the zone.
            flaw("tags", "give at least one tag, each with a key and a value")
        } else if self.mount.as_deref().is_some_and(|path| !is_folder(path)) {
            flaw("mount", "give an absolute path below /, with no `..`, `$`, backslash, line break or trailing space")
        } else if self.mount.as_deref().is_some_and(|path| !mount::fits_a_unit_name(path)) {
            flaw("mount", "give a shorter path: systemd cannot name a mount unit after this one")
        } else if !(1..=MOST_TIMEOUT_SECONDS).contains(&self.timeout_seconds) {
            flaw("timeout", "give from 1 to 43200 seconds")
        } else {
            Ok(())
        }
    }

    pub fn link() -> String {
        paths::disk("berth")
    }

    pub fn disk(&self) -> Disk {
        Disk { link: Self::link(), filesystem: self.filesystem, label: None, origin: DiskOrigin::Berth }
    }

    /// The target requires a service that claims, so a unit that requires the target waits for the berth.
    pub fn units(&self, agent: &str) -> Vec<File> {
        let service = format!(
            "[Unit]\nDescription=Take this instance's berth\nWants=network-online.target\nAfter=network-online.target\n\n\
             [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={} claim --again\n",
            unit::quote_argument(agent)
        );
        let target = "[Unit]\nDescription=This instance has its berth\nRequires=berth-claim.service\nAfter=berth-claim.service\n\n\
                      [Install]\nWantedBy=multi-user.target\n";
        let mount = self.mount.iter().map(|path| unit::mount(&Self::link(), path, self.filesystem));
        [("berth-claim.service", service.as_str()), (TARGET, target)]
            .map(|(name, content)| File::public(format!("{}/{name}", paths::UNITS), content))
            .into_iter()
            .chain(mount)
            .collect()
    }
}

/// Quoted so that a shell's `.` and systemd's `EnvironmentFile=` both read each value as it is.
pub fn environment(variables: &[(&str, Option<String>)]) -> String {
    let line = |name, value: &str| {
        let escaped =
            ['\\', '"', '$', '`'].iter().fold(value.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
        format!("{name}=\"{escaped}\"\n")
    };
    variables.iter().filter_map(|(name, value)| Some(line(name, value.as_deref()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> Request {
        let tags = [("service".into(), "db".into())].into();
        Request {
            tags,
            mount: Some("/srv/my db".into()),
            filesystem: Filesystem::Xfs,
            address: None,
            timeout_seconds: 1,
        }
    }

    // NET-3
    #[test]
    fn a_request_that_could_take_or_hide_too_much_is_refused() {
        let flawed = |request: Request| request.check().unwrap_err().setting;
        assert_eq!(request().check(), Ok(()));
        assert_eq!(flawed(Request { tags: [].into(), ..request() }), "tags");
        assert_eq!(flawed(Request { tags: [("service".into(), String::new())].into(), ..request() }), "tags");
        for path in ["srv", "/", "//.", "/srv/../etc", "/a\nb", "/a\\", "/a ", "/${a}"] {
            assert_eq!(flawed(Request { mount: Some(path.into()), ..request() }), "mount", "{path}");
        }
        let of_length = |length| Request { mount: Some(format!("/{}", "a".repeat(length))), ..request() };
        assert_eq!((of_length(249).check(), flawed(of_length(250))), (Ok(()), "mount"));
        assert_eq!(flawed(Request { timeout_seconds: u64::MAX, ..request() }), "timeout");
    }

    #[test]
    fn a_shell_reads_each_value_back_unchanged() {
        let name = "a \"b\" $c `d` \\e 'f'\n#g";
        let file = environment(&[("NAME", Some(name.into())), ("ABSENT", None)]);
        let script = format!("{file}printf %s \"$NAME${{ABSENT-}}\"");
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, name.as_bytes());
        assert!(!file.contains("ABSENT"));
    }
}
