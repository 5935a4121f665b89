//! `packages` and its kin: refresh, upgrade, install, and reboot if that calls for it.

use std::fmt;

use crate::{
    facts::{Distro, Facts},
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::{Op, Program},
    system::{Machine, SystemOp},
};

const KEYS: &[&str] = &[
    "packages",
    "package_update",
    "package_upgrade",
    "package_reboot_if_required",
    "apt_update",
    "apt_upgrade",
    "apt_reboot_if_required",
    "repo_update",
    "repo_upgrade",
    "repo_upgrade_exclude",
];
pub const MODULE: Module = Module::new("package_update_upgrade_install", Stage::Final, Frequency::Instance, KEYS, plan);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Packages {
    /// Once per instance, unless the sources have changed since.
    Refresh {
        again: bool,
    },
    /// With these options.
    Upgrade(Vec<String>),
    /// Names as the distribution's package manager takes them. On Ubuntu, those of `any` that apt lacks are snaps.
    Install {
        any: Vec<String>,
        native: Vec<String>,
    },
    RebootIfRequired,
}

impl From<Packages> for Op {
    fn from(packages: Packages) -> Self {
        SystemOp::Packages(packages).into()
    }
}

impl fmt::Display for Packages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refresh { .. } => f.write_str("refresh the package lists"),
            Self::Upgrade(options) if options.is_empty() => f.write_str("upgrade every package"),
            Self::Upgrade(options) => write!(f, "upgrade packages ({})", options.join(" ")),
            Self::Install { any, native } => write!(f, "install {}", [&any[..], native].concat().join(", ")),
            Self::RebootIfRequired => f.write_str("reboot, if a package asks for it"),
        }
    }
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    for what in ["update", "upgrade", "reboot_if_required"] {
        config.get(&format!("apt_{what}")).deprecated(&format!("package_{what}"));
    }
    let either = |keys: [&str; 2]| keys.map(|key| config.get(key).flag(false)).contains(&true);
    let (amazon_refresh, upgrade) = amazon(config, &facts.distro, either(["package_upgrade", "apt_upgrade"]))?;
    let refresh = either(["package_update", "apt_update"]) || amazon_refresh || upgrade.is_some();
    let reboot = either(["package_reboot_if_required", "apt_reboot_if_required"]);

    let (mut any, mut native, mut snaps) = (Vec::new(), Vec::new(), Vec::new());
    let separator = if facts.distro.is_debian_like() { "=" } else { "-" };
    for entry in config.get("packages").one_or_more() {
        if !entry.is_map() {
            any.extend(name(&entry, separator)?);
            continue;
        }
        let apt = entry.get("apt");
        if apt.is_present() && !facts.distro.is_debian_like() {
            return Err(apt.error("is for the Debian family; list the packages by themselves"));
        }
        for package in apt.one_or_more() {
            native.extend(name(&package, separator)?);
        }
        for package in entry.get("snap").one_or_more() {
            snaps.extend(name(&package, "=")?);
        }
    }

    let mut ops = Vec::new();
    if refresh {
        let op = Op::from(Packages::Refresh { again: false });
        ops.push(if facts.distro.is_debian_like() { op.or_warn() } else { op });
    }
    let changes = upgrade.is_some() || !(any.is_empty() && native.is_empty() && snaps.is_empty());
    ops.extend(upgrade.map(|options| Packages::Upgrade(options).into()));
    if !(any.is_empty() && native.is_empty()) {
        ops.push(Packages::Install { any, native }.into());
    }
    ops.extend(snaps.iter().map(|snap| Op::Run(snap_install(snap))));
    ops.extend((reboot && changes).then(|| Packages::RebootIfRequired.into()));
    Ok(if ops.is_empty() { ops } else { vec![Op::Each(ops)] })
}

/// `name`, or `[name, version]`. The version stays as it was written: 1.10 is not 1.1.
fn name(entry: &Field<'_>, separator: &str) -> Result<Option<String>> {
    let mut parts = entry.texts()?;
    parts.retain(|part| !part.is_empty());
    if parts.len() > 2 || parts.first().is_some_and(|name| name.starts_with('-')) {
        return Err(entry.error("must be a package's name, or [name, version]"));
    }
    Ok((!parts.is_empty()).then(|| parts.join(separator)))
}

/// Whether to refresh, and the options to upgrade with.
fn amazon(config: &Field<'_>, distro: &Distro, upgrades_all: bool) -> Result<(bool, Option<Vec<String>>)> {
    let keys = ["repo_update", "repo_upgrade", "repo_upgrade_exclude"].map(|key| config.get(key));
    if distro.name != "amazon" {
        for key in keys.iter().filter(|key| key.is_present()) {
            key.warn("has an effect only on Amazon Linux; use package_update or package_upgrade");
        }
        return Ok((false, upgrades_all.then(Vec::new)));
    }
    let [update, upgrade, exclude] = keys;
    let severities = ["Critical", "Important", "Medium", "Low"];
    let level = upgrade.text_or("none")?;
    let down_to = severities.iter().position(|severity| severity.eq_ignore_ascii_case(level));
    let options: Option<Vec<String>> = match (level, upgrade.value().and_then(|value| value.boolean()), down_to) {
        ("none", ..) | (_, Some(false), _) => None,
        ("all", ..) | (_, Some(true), _) => Some(vec![]),
        ("security", ..) => Some(vec!["--security".into()]),
        ("bugfix" | "bugfixes", ..) => Some(vec!["--security".into(), "--bugfix".into()]),
        (.., Some(last)) => Some(severities[..=last].iter().map(|level| format!("--sec-severity={level}")).collect()),
        _ => return Err(upgrade.error("must be none, security, critical, important, medium, low, bugfix or all")),
    };
    let options = upgrades_all.then(Vec::new).or(options);
    let excluded = exclude.texts()?.into_iter().map(|pattern| format!("--exclude={pattern}"));
    Ok((update.flag(false), options.map(|options| options.into_iter().chain(excluded).collect())))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Apt,
    Dnf,
    Yum,
}

impl Manager {
    pub fn of(distro: &Distro, machine: &dyn Machine) -> Self {
        match distro.is_debian_like() {
            true => Self::Apt,
            false if machine.has_program("dnf") => Self::Dnf,
            false => Self::Yum,
        }
    }

    pub fn refresh(self) -> Program {
        self.command(if self == Self::Apt { "update" } else { "makecache" }, &[])
    }

    pub fn upgrade(self, options: &[String]) -> Program {
        self.command(if self == Self::Apt { "dist-upgrade" } else { "upgrade" }, options)
    }

    pub fn install(self, packages: &[String]) -> Program {
        self.command("install", packages)
    }

    fn command(self, verb: &str, arguments: &[String]) -> Program {
        let start: &[&str] = match self {
            Self::Apt => &[
                "apt-get",
                "--assume-yes",
                "--quiet",
                "--option=Dpkg::Options::=--force-confold",
                "--option=Dpkg::Options::=--force-unsafe-io",
            ],
            Self::Dnf => &["dnf", "-y"],
            Self::Yum => &["yum", "-t", "-y"],
        };
        let program = Program::new(start.iter().copied().chain([verb]).chain(arguments.iter().map(String::as_str)));
        if self == Self::Apt { program.env("DEBIAN_FRONTEND", "noninteractive") } else { program }
    }
}

/// apt installs nothing if one name is unknown, so those are set aside. `known` is what `apt-cache pkgnames` prints.
pub fn apt_knows(known: &str, package: &str) -> bool {
    let name = package.split(['=', '/', ':']).next().unwrap_or_default().trim_end_matches(['-', '^']);
    let is_file_or_pattern = package.starts_with('/') || package.ends_with('^') || name.contains('*');
    is_file_or_pattern || known.lines().any(|line| line == name)
}

/// From `name` or `name=option`.
pub fn snap_install(package: &str) -> Program {
    Program::new(["snap", "install"].into_iter().chain(package.splitn(2, '=')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{system::fake::Fake, testing::plan};

    #[test]
    fn the_steps_come_in_order_under_old_and_new_names() {
        let yaml = "packages: [git, [jq, 1.10], {apt: [vim], snap: [[lxd, --edge]]}]\napt_upgrade: yes\n\
                    package_reboot_if_required: true";
        assert_eq!(
            plan(MODULE, "ubuntu", yaml).lines(),
            [
                "refresh the package lists",
                "upgrade every package",
                "install git, jq=1.10, vim",
                "run snap install lxd --edge",
                "reboot, if a package asks for it"
            ]
        );
        assert_eq!(plan(MODULE, "rocky", "packages: [[jq, 1.6]]").lines(), ["install jq-1.6"]);
        assert!(plan(MODULE, "debian", "package_reboot_if_required: true\npackages:").ops.is_empty());
    }

    #[test]
    fn amazons_keys_work_there_and_are_reported_elsewhere() {
        let yaml = "repo_update: true\nrepo_upgrade: important\nrepo_upgrade_exclude: [kernel*]";
        assert_eq!(
            plan(MODULE, "amazon", yaml).lines()[1],
            "upgrade packages (--sec-severity=Critical --sec-severity=Important --exclude=kernel*)"
        );
        let all = plan(MODULE, "amazon", &format!("package_upgrade: true\n{yaml}"));
        assert_eq!(all.lines()[1], "upgrade packages (--exclude=kernel*)");
        assert!(plan(MODULE, "amazon", "repo_upgrade: none").ops.is_empty());
        let elsewhere = plan(MODULE, "centos", yaml);
        assert_eq!((elsewhere.ops.len(), elsewhere.notices.len()), (0, 3));
    }

    #[test]
    fn what_is_not_a_package_is_refused() {
        for yaml in ["packages: [[a, b, c]]", "packages: [--purge]", "packages: [{apt: [vim]}]"] {
            assert!(plan(MODULE, "rhel", yaml).error.is_some(), "{yaml}");
        }
    }

    #[test]
    fn the_red_hat_family_uses_dnf_where_it_has_it() {
        let install = |files| Manager::of(&Distro::named("amazon").unwrap(), &Fake(files)).install(&["jq".into()]);
        assert_eq!(install(&[("dnf", "")]).to_string(), "dnf -y install jq");
        assert_eq!(install(&[]).to_string(), "yum -t -y install jq");
    }

    #[test]
    fn apt_knows_a_name_whatever_follows_it() {
        let knows = |package| apt_knows("g++\njq\n", package);
        assert_eq!(["g++", "jq=1.6", "jq/stable", "jq:arm64", "jq-", "/tmp/a.deb"].map(knows), [true; 6]);
        assert_eq!(["j", "jq2=1"].map(knows), [false; 2]);
    }
}
