//! The host name and `/etc/hosts`.

use std::{fmt, net::Ipv4Addr};

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage, Standing},
    op::Op,
};

const KEYS: &[&str] = &["hostname", "fqdn", "preserve_hostname", "prefer_fqdn_over_hostname", "create_hostname_file"];
/// Boothooks and `bootcmd` see EC2's name, not the one that the image was built with.
pub const EARLY: Module =
    Module::new("early_hostname", Stage::Network, Frequency::Instance, &[], early).standing(Standing::Opening);
pub const SET: Module = Module::new("set_hostname", Stage::Network, Frequency::Instance, KEYS, set);
pub const UPDATE: Module = Module::new("update_hostname", Stage::Network, Frequency::Always, &[], update);
pub const HOSTS: Module =
    Module::new("update_etc_hosts", Stage::Network, Frequency::Always, &["manage_etc_hosts"], hosts);

pub const FILE: &str = "/etc/hostname";
pub const HOSTS_FILE: &str = "/etc/hosts";
const DEBIAN_HOSTS: &str = "127.0.1.1 $fqdn $hostname\n127.0.0.1 localhost\n\n\
    ::1 localhost ip6-localhost ip6-loopback\nff02::1 ip6-allnodes\nff02::2 ip6-allrouters\n";
const RED_HAT_HOSTS: &str = "127.0.0.1 $fqdn $hostname\n127.0.0.1 localhost.localdomain localhost\n\
    127.0.0.1 localhost4.localdomain4 localhost4\n\n\
    ::1 $fqdn $hostname\n::1 localhost.localdomain localhost\n::1 localhost6.localdomain6 localhost6\n";
const HOSTS_HEADER: &str = "# manage_etc_hosts is on, so this file is written afresh at every boot.\n";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    pub short: String,
    pub long: String,
}

#[derive(Debug, Clone)]
pub enum HostnameOp {
    /// With `keep_manual`, not if someone has changed `/etc/hostname` since it was last set.
    Set { name: String, create_file: bool, keep_manual: bool },
    /// From the image's template if there is one, and otherwise from the built-in one.
    WriteHosts { names: Names, template_path: &'static str, built_in: String },
}

impl fmt::Display for HostnameOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { name, keep_manual: false, .. } => write!(f, "set the host name to {name}"),
            Self::Set { name, .. } => write!(f, "keep the host name at {name}, unless it was changed by hand"),
            Self::WriteHosts { names, .. } => write!(f, "write {HOSTS_FILE} for {} {}", names.long, names.short),
        }
    }
}

impl Names {
    fn of_instance(facts: &Facts) -> Self {
        let name = facts.instance.meta("local-hostname").unwrap_or(facts.instance.local_hostname());
        // A VPC with several search domains gives them all, with blanks between.
        let name = name.split_whitespace().next().unwrap_or("localhost");
        let is_address = name.parse::<Ipv4Addr>().is_ok();
        let long = if is_address { format!("ip-{}", name.replace('.', "-")) } else { name.to_owned() };
        Self::from_long(long.strip_suffix(".localdomain").unwrap_or(&long))
    }

    fn from_long(long: &str) -> Self {
        Self { short: long.split('.').next().unwrap_or(long).to_owned(), long: long.to_owned() }
    }

    fn of(config: &Field<'_>, facts: &Facts) -> Result<Self> {
        Ok(match (name(&config.get("hostname"))?, name(&config.get("fqdn"))?) {
            (Some(short), Some(long)) => Self { short: short.to_owned(), long: long.to_owned() },
            (None, Some(long)) => Self::from_long(long),
            (Some(long), None) if long.contains('.') => Self::from_long(long),
            (Some(short), None) => Self { short: short.to_owned(), ..Self::of_instance(facts) },
            (None, None) => Self::of_instance(facts),
        })
    }

    pub fn variables(&self) -> [(&str, &str); 2] {
        [("hostname", &self.short), ("fqdn", &self.long)]
    }
}

fn name<'a>(field: &Field<'a>) -> Result<Option<&'a str>> {
    let name = field.text()?.map(str::trim).filter(|name| !name.is_empty());
    if name.is_some_and(|name| name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '#')) {
        return Err(field.error("must be one word"));
    }
    Ok(name)
}

fn early(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    // cloud-init does this before it reads user-data, so only the image can keep its name.
    let preserve = config.get("preserve_hostname");
    let is_preserved = preserve.flag(false) && preserve.place().in_image;
    let op = naming(config, facts, Names::of_instance(facts), false).or_warn();
    Ok(if is_preserved { Vec::new() } else { vec![op] })
}

fn set(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    Ok(apply(config, facts, Names::of(config, facts)?, false))
}

/// A faulty name is `set_hostname`'s to report.
fn update(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    Ok(Names::of(config, facts).map(|names| apply(config, facts, names, true)).unwrap_or_default())
}

fn apply(config: &Field<'_>, facts: &Facts, names: Names, keep_manual: bool) -> Vec<Op> {
    let op = naming(config, facts, names, keep_manual);
    if config.get("preserve_hostname").flag(false) { Vec::new() } else { vec![op] }
}

fn naming(config: &Field<'_>, facts: &Facts, names: Names, keep_manual: bool) -> Op {
    // Container Linux sets the name exactly as it is given.
    let given = config.get("hostname").text().ok().flatten().filter(|_| facts.container_linux);
    let is_long = given.map_or(!facts.distro.is_debian_like(), |name| name.contains('.'));
    let name = if config.get("prefer_fqdn_over_hostname").flag(is_long) { names.long } else { names.short };
    let create_file = config.get("create_hostname_file").flag(true);
    Op::Hostname(HostnameOp::Set { name, create_file, keep_manual })
}

fn hosts(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let manage = config.get("manage_etc_hosts");
    let (address, template_path, built_in) = if facts.distro.is_debian_like() {
        ("127.0.1.1", "/etc/cloud/templates/hosts.debian.tmpl", DEBIAN_HOSTS)
    } else {
        ("127.0.0.1", "/etc/cloud/templates/hosts.redhat.tmpl", RED_HAT_HOSTS)
    };
    match manage.text()? {
        Some("localhost") => {
            let names = Names::of(config, facts)?;
            let purpose = format!("give {address} the names {} {}", names.long, names.short);
            return Ok(vec![Op::edit(HOSTS_FILE, purpose, move |old| {
                with_loopback(old.unwrap_or(""), address, &names)
            })]);
        }
        Some("template") => manage.deprecated("true"),
        _ if manage.flag(false) => {}
        _ => return Ok(Vec::new()),
    }
    let (names, built_in) = (Names::of(config, facts)?, format!("{HOSTS_HEADER}{built_in}"));
    Ok(vec![Op::Hostname(HostnameOp::WriteHosts { names, template_path, built_in })])
}

/// A file that needs the line comes out as cloud-init leaves it: with tabs, and this address's lines last.
fn with_loopback(hosts: &str, address: &str, names: &Names) -> Option<String> {
    let (mut others, mut own) = (String::new(), String::new());
    for line in hosts.lines() {
        let (entry, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        let words: Vec<_> = entry.split_whitespace().collect();
        if words.starts_with(&[address, &names.long]) && words[2..].contains(&names.short.as_str()) {
            return None;
        }
        let tidy = if words.is_empty() { line.to_owned() } else { words.join("\t") + comment };
        *(if words.first() == Some(&address) { &mut own } else { &mut others }) += &(tidy + "\n");
    }
    Some(format!("{others}{own}{address}\t{}\t{}\n", names.long, names.short))
}

/// The name in the text of `/etc/hostname`.
pub fn name_in(file: &str) -> Option<&str> {
    file.lines().filter_map(|line| line.split('#').next()).map(str::trim).find(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    #[test]
    fn debian_takes_the_short_name_and_red_hat_the_long() {
        let name = |distro, yaml| plan(SET, distro, yaml).file(FILE, None);
        assert_eq!(name("debian", "hostname: a.b.c").unwrap(), "a\n");
        assert_eq!(name("rocky", "hostname: a.b.c").unwrap(), "a.b.c\n");
        assert_eq!(name("debian", "{hostname: x, fqdn: a.b}").unwrap(), "x\n");
        assert_eq!(name("debian", "{fqdn: a.b, prefer_fqdn_over_hostname: true}").unwrap(), "a.b\n");
        assert_eq!(name("rocky", "{fqdn: a.b, prefer_fqdn_over_hostname: false}").unwrap(), "a\n");
        assert_eq!(name("debian", "{hostname: x, preserve_hostname: true}"), None);
        assert_eq!(name("debian", "{hostname: x, create_hostname_file: false}"), None);
    }

    #[test]
    fn localhost_adds_one_line_once() {
        let planned = plan(HOSTS, "debian", "{fqdn: a.b, manage_etc_hosts: localhost}");
        let once = planned.file(HOSTS_FILE, Some("127.0.0.1 localhost")).unwrap();
        assert_eq!(once, "127.0.0.1\tlocalhost\n127.0.1.1\ta.b\ta\n");
        assert_eq!(planned.file(HOSTS_FILE, Some(&once)).unwrap(), once);
        assert!(plan(HOSTS, "debian", "manage_etc_hosts: off").ops.is_empty());
    }
}
