//! What a booted machine leaves behind, and an image must not pass on. `check-image` reports it and `clean` removes it.

use std::path::PathBuf;

use super::root::Root;
use crate::problem::Result;

pub const MACHINE_ID: &str = "/etc/machine-id";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    HostKeys,
    MachineId,
    State,
    Secrets,
    Network,
    Logins,
    Traces,
    /// No boot made these, so only their owner removes them.
    Credentials,
    /// Never removed.
    Data,
}

#[rustfmt::skip]
const PATTERNS: &[(Kind, &[&str])] = &[
    (Kind::HostKeys, &["/etc/ssh/ssh_host_*"]),
    // systemd takes D-Bus's id when it has none of its own.
    (Kind::MachineId, &[MACHINE_ID, "/var/lib/dbus/machine-id"]),
    // Not all of /var/lib/cloud: `scripts` and `seed` are baked on purpose.
    (Kind::State, &[
        "/var/lib/berth/*", "/var/lib/cloud/instance", "/var/lib/cloud/instances/*", "/var/lib/cloud/data/*",
        "/var/lib/cloud/sem/*", "/var/lib/kubelet/*_manager_state", "/etc/aws-environment", "/opt/berth/bin/berth-agent",
    ]),
    (Kind::Secrets, &[
        "/etc/berth/pki/*", "/etc/berth/proxy.env", "/etc/kubernetes/*.kubeconfig", "/var/lib/kubelet/pki/*",
        "/var/lib/systemd/credential.secret",
    ]),
    (Kind::Network, &[
        "/etc/netplan/50-cloud-init.yaml", "/etc/network/interfaces.d/50-cloud-init", "/etc/network/interfaces.d/50-berth",
        "/etc/systemd/network/10-cloud-init-*", "/etc/systemd/network/00-berth.network",
        "/etc/NetworkManager/system-connections/cloud-init-*",
    ]),
    (Kind::Logins, &["/root/.ssh/authorized_keys", "/home/*/.ssh/authorized_keys"]),
    (Kind::Traces, &[
        "/var/log/cloud-init*.log", "/var/log/journal/*", "/var/lib/systemd/random-seed", "/var/lib/dhcp/*.leases",
        "/var/lib/dhcpcd/*.lease", "/var/lib/NetworkManager/*.lease", "/root/.bash_history", "/home/*/.bash_history",
    ]),
    (Kind::Credentials, &[
        "/root/.aws/credentials", "/root/.docker/config.json", "/root/.kube/config", "/root/.ssh/id_*",
        "/home/*/.aws/credentials", "/home/*/.docker/config.json", "/home/*/.kube/config", "/home/*/.ssh/id_*",
    ]),
    (Kind::Data, &["/var/lib/etcd/*"]),
];

/// Each kind that the image has, with its paths.
pub fn find(root: &Root) -> Result<Vec<(Kind, Vec<PathBuf>)>> {
    let mut found = Vec::new();
    for (kind, patterns) in PATTERNS {
        let mut paths = patterns.iter().map(|pattern| root.find(pattern)).collect::<Result<Vec<_>>>()?.concat();
        paths.retain(|path| match kind {
            Kind::MachineId => !matches!(root.text(path).trim(), "" | "uninitialized"),
            Kind::Credentials => path.extension().is_none_or(|end| end != "pub"),
            Kind::Data => !path.ends_with("lost+found"),
            _ => true,
        });
        found.extend((!paths.is_empty()).then_some((*kind, paths)));
    }
    Ok(found)
}
