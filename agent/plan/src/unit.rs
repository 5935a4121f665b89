//! systemd unit files, with each value escaped by the rules of its directive.

use std::{collections::BTreeMap, fmt::Write, net::IpAddr};

use berth_shared::{mount, spec::Filesystem};

use crate::{paths, step::File};

/// A service that runs one of berth's programs, for ever. It has no `[Install]` section: the agent
/// starts it in each boot, once the disks, addresses and certificates that it needs are there.
#[derive(Debug)]
pub struct Service {
    name: &'static str,
    command: String,
    unit: Vec<String>,
    service: Vec<String>,
    flags: BTreeMap<String, String>,
    expanded: Vec<&'static str>,
    notifies: bool,
}

impl Service {
    pub fn new(program: &'static str, description: &str) -> Self {
        Self {
            name: program,
            command: paths::program(program),
            unit: vec![format!("Description={description}"), "StartLimitIntervalSec=0".into()],
            service: Vec::new(),
            flags: BTreeMap::new(),
            expanded: Vec::new(),
            notifies: false,
        }
    }

    /// A service that runs one of the agent's own commands.
    pub fn of_agent(name: &'static str, command: &str, description: &str) -> Self {
        Self { command: format!("{} {command}", paths::AGENT), ..Self::new(name, description) }
    }

    pub fn name_of(program: &str) -> String {
        format!("{program}.service")
    }

    /// Any text is safe as a value. A later flag replaces an earlier one of the same name.
    pub fn flags<N: Into<String>, V: Into<String>>(mut self, flags: impl IntoIterator<Item = (N, V)>) -> Self {
        self.flags.extend(flags.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// An argument in which systemd is to expand a variable.
    pub fn expanded(mut self, argument: &'static str) -> Self {
        self.expanded.push(argument);
        self
    }

    pub fn notifies(mut self) -> Self {
        self.notifies = true;
        self
    }

    pub fn wants(self, unit: &str) -> Self {
        self.depends("Wants", unit)
    }

    pub fn starts_beside(mut self, unit: &str) -> Self {
        self.unit.push(format!("Wants={unit}"));
        self
    }

    pub fn requires(self, unit: &str) -> Self {
        self.depends("Requires", unit)
    }

    /// A line of berth's own for the `[Service]` section, written as it stands.
    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.service.push(line.into());
        self
    }

    pub fn file(self) -> File {
        let flags = self.flags.iter().map(|(name, value)| quote_argument(&format!("--{name}={value}")));
        let words = [self.command].into_iter().chain(flags);
        let command: Vec<_> = words.chain(self.expanded.iter().map(ToString::to_string)).collect();
        // The network is stopped last, so that a service can still say goodbye to its peers.
        let content = format!(
            "[Unit]\n{}\nAfter=network.target\n\n[Service]\nType={}\nExecStart={}\nRestart=always\nRestartSec=2s\n{}",
            self.unit.join("\n"),
            if self.notifies { "notify" } else { "exec" },
            command.join(" \\\n    "),
            self.service.iter().map(|line| format!("{line}\n")).collect::<String>(),
        );
        File::public(format!("{}/{}", paths::UNITS, Self::name_of(self.name)), content)
    }

    fn depends(mut self, directive: &str, unit: &str) -> Self {
        self.unit.extend([format!("{directive}={unit}"), format!("After={unit}")]);
        self
    }
}

/// `nofail` keeps the mount out of `local-fs.target`, which is reached long before the disk is there.
pub fn mount(link: &str, path: &str, filesystem: Filesystem) -> File {
    mount_unit(link, path, filesystem.name(), "noatime")
}

pub fn bind_mount(source: &str, path: &str) -> File {
    mount_unit(source, path, "none", "bind")
}

/// With the options that EFS asks for. Given the address, the kernel needs no `mount.nfs4` on the image.
pub fn nfs_mount(server: &str, address: IpAddr, path: &str) -> File {
    let options = "nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport";
    mount_unit(&format!("{server}:/"), path, "nfs4", &format!("{options},addr={address}"))
}

fn mount_unit(source: &str, path: &str, kind: &str, options: &str) -> File {
    // At the end of a line, systemd drops a space and joins the next line to a backslash.
    let guard = if path.ends_with([' ', '\\']) { "/" } else { "" };
    let content = format!(
        "[Unit]\nDescription=Volume mounted by berth\n\n[Mount]\nWhat={}\nWhere={}{guard}\nType={kind}\nOptions={options},nofail\n",
        source.replace('%', "%%"),
        path.replace('%', "%%"),
    );
    File::public(format!("{}/{}", paths::UNITS, mount::unit_name(path)), content)
}

/// One word of an `ExecStart=` line, which reaches the process unchanged.
pub fn quote_argument(argument: &str) -> String {
    let plain = |character: char| character.is_ascii_alphanumeric() || "-_=/.,:@+".contains(character);
    if !argument.is_empty() && argument.chars().all(plain) {
        return argument.to_owned();
    }
    let mut quoted = String::from('"');
    for character in argument.chars() {
        match character {
            '%' | '$' => quoted.extend([character; 2]),
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_ascii_control() => {
                write!(quoted, "\\x{:02x}", character as u8).expect("writing to a string");
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    // UNIT-2
    #[test]
    fn what_systemd_would_expand_or_split_is_escaped() {
        assert_eq!(quote_argument("--a=b,c"), "--a=b,c");
        assert_eq!(quote_argument(r#"--a=100% $HOME "x" \ ;"#), r#""--a=100%% $$HOME \"x\" \\ ;""#);
        assert_eq!(quote_argument("a\nb"), r#""a\x0ab""#);
        for (path, written) in [("/100%", "/100%%"), ("/a ", "/a /"), (r"/a\", r"/a\/")] {
            assert!(mount("/d", path, Filesystem::Xfs).content.contains(&format!("\nWhere={written}\n")), "{path}");
        }
    }

    #[test]
    fn a_later_flag_replaces_an_earlier_one() {
        let unit = Service::new("kubelet", "Kubelet").flags([("v", "1")]).flags([("v", "4")]).file().content;
        assert!(unit.contains("--v=4") && !unit.contains("--v=1"), "{unit}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_flag_value_adds_a_line_to_its_unit(value in "(?s).*") {
            let lines = |value: &str| Service::new("p", "d").flags([("a", value)]).file().content.split(['\n', '\r', '\0']).count();
            prop_assert_eq!(lines(&value), lines("plain"));
        }
    }
}
