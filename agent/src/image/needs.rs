//! What a boot needs from its image, judged from files alone.

use std::path::Path;

use super::{
    check::{Finding, Level},
    root::Root,
};
use crate::problem::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Use {
    /// Any instance, in cloud-init's place. Always checked
    UserData,
    /// An etcd member, or an instance that claims a berth
    Etcd,
    /// A controller or a worker
    Kubernetes,
}

/// In order of precedence.
const UNIT_FOLDERS: [&str; 4] =
    ["/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
const AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
const DISABLED: &str = "/etc/cloud/cloud-init.disabled";
const INSTALL: &str = "install the berth-agent package";

/// Programs, of which any one will do; what needs them; and the package that has the first.
#[rustfmt::skip]
const PROGRAMS: &[(Use, Level, &str, &str, &str)] = {
    use {Level::*, Use::*};
    &[
        (UserData, Failure, "sh", "every script", "a shell"),
        (UserData, Failure, "systemctl", "every boot", "systemd"),
        (UserData, Failure, "journalctl", "a boot's report", "systemd"),
        (UserData, Failure, "networkctl NetworkManager ifup", "DHCP", "systemd-networkd, NetworkManager or ifupdown"),
        (UserData, Failure, "useradd", "the default user", "passwd or shadow-utils"),
        (UserData, Failure, "mount", "every mount", "mount or util-linux"),
        (UserData, Failure, "blkid", "every disk", "util-linux"),
        (UserData, Warning, "udevadm", "finding a disk by its volume id", "udev"),
        (UserData, Warning, "sfdisk", "growing the root disk", "fdisk or util-linux"),
        (UserData, Warning, "partx", "growing the root disk", "util-linux"),
        (UserData, Warning, "ssh-keygen", "SSH", "openssh-server"),
        (Etcd, Failure, "mkfs.ext4", "etcd's volume", "e2fsprogs"),
        (Etcd, Failure, "resize2fs", "etcd's volume", "e2fsprogs"),
        (Kubernetes, Failure, "dbus-daemon dbus-broker", "a node's boot", "dbus"),
        (Etcd, Failure, "dbus-daemon dbus-broker", "a node's boot", "dbus"),
        (Kubernetes, Failure, "nft", "kube-proxy", "nftables"),
        (Kubernetes, Warning, "iptables", "host ports, and kube-proxy in the modes iptables and ipvs", "iptables"),
        (Kubernetes, Warning, "ipset", "kube-proxy in the mode ipvs", "ipset"),
        (Kubernetes, Warning, "mdadm", "an array of disks", "mdadm"),
        (Kubernetes, Warning, "mkfs.xfs", "a disk with xfs", "xfsprogs"),
    ]
};

const MODULES: [(Use, &str, &str); 4] = [
    (Use::UserData, "ena", "a Nitro instance's network"),
    (Use::UserData, "nvme", "a Nitro instance's disks"),
    (Use::Kubernetes, "overlay", "containerd"),
    (Use::Kubernetes, "nf_tables", "kube-proxy"),
];

/// No `uses` means all of them.
pub fn lacks(root: &Root, uses: &[Use]) -> Result<Vec<Finding>> {
    let is_wanted = |it| it == Use::UserData || uses.is_empty() || uses.contains(&it);
    let mut found = Vec::from_iter(agent(root));
    found.extend(units(root)?);
    if AUTHORITIES.iter().all(|path| !root.text(path).contains("BEGIN CERTIFICATE")) {
        let cause = "the image trusts no certificate authority, so no call to AWS would work";
        found.push(failure("authorities", cause, "install ca-certificates"));
    }
    for (_, level, names, user, package) in PROGRAMS.iter().filter(|row| is_wanted(row.0)) {
        if names.split(' ').all(|name| root.program(name).is_none()) {
            let cause = format!("the image has no {}, for {user}", names.replace(' ', " or "));
            found.push(Finding { level: *level, ..failure("programs", cause, format!("install {package}")) });
        }
    }
    let kernels = root.find("/lib/modules/*/modules.dep")?;
    if kernels.is_empty() {
        let finding = failure("kernel", "/lib/modules is empty, so no driver was checked", "install a kernel");
        found.push(Finding { level: Level::Warning, ..finding });
    }
    for list in kernels {
        let modules = root.text(&list) + &root.text(list.with_extension("builtin"));
        let version = list.parent().and_then(Path::file_name).unwrap_or_default().display();
        for (_, name, user) in MODULES.iter().filter(|row| is_wanted(row.0)) {
            if !modules.contains(&format!("/{name}.ko")) {
                let cause = format!("Linux {version} has no module {name}, for {user}");
                found.push(failure("kernel", cause, "install that kernel's modules, or remove the kernel"));
            }
        }
    }
    found.dedup_by(|a, b| a.cause == b.cause);
    Ok(found)
}

fn agent(root: &Root) -> Option<Finding> {
    let Some(path) = root.program("berth-agent") else {
        return Some(failure("agent", "the image has no berth-agent", INSTALL));
    };
    let Some(wanted) = root.architecture() else {
        return Some(failure("agent", "the image is for neither amd64 nor arm64", "start from another image"));
    };
    let cause = format!("{} is no program for {wanted}", path.display());
    (root.architecture_of(&path) != Some(wanted)).then(|| failure("agent", cause, format!("{INSTALL} for {wanted}")))
}

fn units(root: &Root) -> Result<Vec<Finding>> {
    let enabled = enabled_units(root)?;
    let runs = |command: &str| {
        let is_start = |line: &str| line.starts_with("ExecStart=") && line.ends_with(command);
        enabled.iter().any(|(_, text)| text.lines().any(is_start))
    };
    let has = |name: &str| enabled.iter().any(|(unit, _)| unit == name);
    let mut found = Vec::new();
    if !runs("berth-agent boot") {
        let remedy = format!("{INSTALL}, or unmask and enable berth-boot.service");
        found.push(failure("units", "no enabled unit runs `berth-agent boot`", remedy));
    }
    let stages = ["local", "network", "config", "final"];
    let idle: Vec<_> = stages.into_iter().filter(|stage| !runs(&format!("berth-agent stage {stage}"))).collect();
    if idle.len() == stages.len() && has("cloud-final.service") {
        let finding = failure("user-data", "cloud-init, not berth, would run the user-data", INSTALL);
        found.push(Finding { level: Level::Warning, ..finding });
    } else if !idle.is_empty() {
        let cause = format!("no enabled unit runs `berth-agent stage` for {}", idle.join(", "));
        found.push(failure("user-data", cause, format!("{INSTALL} again")));
    } else if !has("cloud-init.target") {
        found.push(failure("user-data", "cloud-init.target, which starts the stages, is not enabled", "enable it"));
    }
    if root.has(DISABLED) {
        found.push(failure("user-data", format!("{DISABLED} would stop all user-data"), "remove it"));
    }
    Ok(found)
}

/// The units that some target wants and that are not masked, each with its text and its drop-ins'.
fn enabled_units(root: &Root) -> Result<Vec<(String, String)>> {
    let in_any_folder = |pattern: &str| -> Result<Vec<_>> {
        let found = UNIT_FOLDERS.iter().map(|folder| root.find(&format!("{folder}/{pattern}")));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    };
    let mut units = Vec::new();
    for link in in_any_folder("*.target.wants/*")? {
        let name = link.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // A mask is a link to /dev/null, and so has no text.
        let text = in_any_folder(&name)?.first().map(|path| root.text(path)).unwrap_or_default();
        if !text.is_empty() {
            let drop_ins = in_any_folder(&format!("{name}.d/*.conf"))?;
            units.push((name, drop_ins.iter().fold(text, |text, path| text + "\n" + &root.text(path))));
        }
    }
    Ok(units)
}

fn failure(check: &'static str, cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { check, level: Level::Failure, cause: cause.into(), remedy: remedy.into() }
}
