//! Where things live on a node.

use berth_shared::{pki::Authority, spec::BIN_DIR};

/// Certificates and the secrets that a reboot needs. Kept on the encrypted root volume.
pub const PKI: &str = "/etc/berth/pki";
pub const CONFIG: &str = "/etc/kubernetes";
pub const STATE: &str = "/var/lib/berth";
pub const SAVED_BUNDLE: &str = "/var/lib/berth/bundle";
pub const CLAIM_STATE: &str = "/var/lib/berth/claim.json";
/// In memory, and empty after each reboot.
pub const RUN: &str = "/run/berth";
/// For node_exporter's textfile collector.
pub const METRICS: &str = "/run/berth/metrics";
pub const UNITS: &str = "/etc/systemd/system";
pub const RUNTIME_UNITS: &str = "/run/systemd/system";
pub const PACKAGES: &str = "/opt/berth/packages";
pub const AGENTS: &str = "/opt/berth/agents";
/// A link to the running agent, for the units and plugins that call it.
pub const AGENT: &str = "/opt/berth/bin/berth-agent";
/// Where a worker's kubelet keeps the certificates that the cluster gives it.
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// The variables of `awsEnvironment`.
pub const AWS_ENVIRONMENT: &str = "/etc/aws-environment";
pub const PROXY_ENVIRONMENT: &str = "/etc/berth/proxy.env";
pub const HOOKS: &str = "/etc/berth/hooks";

/// etcd's unit requires this file, so a member starts only in a boot that has admitted it.
pub const ETCD_ADMISSION: &str = "/run/berth/etcd.env";
/// Outlives a reboot, so that a controller finds etcd while the bucket is out of reach.
pub const ETCD_SERVERS: &str = "/var/lib/berth/etcd-servers";
pub const ETCD_SERVERS_ENVIRONMENT: &str = "/run/berth/etcd-servers.env";
/// Beside the data on the volume, not inside it: a restore can then swap the data by rename.
pub const ETCD_STAMP: &str = "/var/lib/etcd/berth-stamp.json";
pub const ETCD_DATA: &str = "/var/lib/etcd/data";

pub fn program(name: &str) -> String {
    format!("{BIN_DIR}/{name}")
}

pub fn authority(authority: Authority) -> String {
    format!("{PKI}/{authority}.crt")
}

/// A leaf and its key share a file, so that one rename replaces both.
pub fn leaf(name: &str) -> String {
    format!("{PKI}/{name}.pem")
}

pub fn secret(asset: &str) -> String {
    format!("{PKI}/{asset}")
}

pub fn config(name: &str) -> String {
    format!("{CONFIG}/{name}")
}

/// A link that the agent points at a disk once it has identified it. Device numbers change between
/// boots, and this name does not.
pub fn disk(name: &str) -> String {
    format!("{RUN}/disks/{name}")
}
