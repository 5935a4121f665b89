//! What one group's nodes are to be. The CLI derives it; the agent plans a boot from it.

mod addons;
mod control_plane;
mod host;
mod identity;
mod labels;

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub use self::{addons::*, control_plane::*, host::*, identity::*, labels::*};
use crate::{digest::Digest, pki::Authority, sealed::SealedAssets, versioned::Versioned};

/// Keys laid over a component's generated configuration: maps merge, `null` removes, the rest replaces.
pub type Overrides = serde_json::Map<String, serde_json::Value>;

pub const API_PORT: u16 = 443;
/// Where the API server listens on a controller, behind the load balancer's [`API_PORT`].
pub const API_SERVER_PORT: u16 = 6443;
pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
pub const KUBELET_PORT: u16 = 10250;

/// The units run their programs from here.
pub const BIN_DIR: &str = "/opt/berth/bin";
pub const CNI_BIN_DIR: &str = "/opt/cni/bin";
/// Where an etcd member's volume is mounted.
pub const ETCD_MOUNT: &str = "/var/lib/etcd";
/// The device name that a berth's volume is attached under.
pub const BERTH_DEVICE: &str = "/dev/sdp";

/// The roles' own units. A custom unit may add drop-ins to one, but not replace it.
pub const MANAGED_UNITS: [&str; 9] = [
    "berth-kernel.service",
    "berth-identity.service",
    "containerd.service",
    "etcd.service",
    "kube-apiserver.service",
    "kube-controller-manager.service",
    "kube-proxy.service",
    "kube-scheduler.service",
    "kubelet.service",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    pub cluster_name: String,
    pub cluster_id: String,
    pub role: Role,
    /// How long a boot may take. Shorter than the stack's timeout, so that the node reports first.
    pub deadline_seconds: u64,
    pub packages: Vec<Package>,
    /// PEM certificates of the authorities that this role trusts or signs with.
    pub authorities: BTreeMap<Authority, String>,
    pub leaves: Leaves,
    pub secrets: SealedAssets,
    #[serde(flatten)]
    pub host: Host,
}

impl Versioned for NodeSpec {
    const NAME: &str = "bundle";
    const VERSION: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Etcd(Etcd),
    Controller(Box<Controller>),
    Worker(Box<Node>),
}

impl Role {
    pub fn kind(&self) -> RoleKind {
        match self {
            Self::Etcd(_) => RoleKind::Etcd,
            Self::Controller(_) => RoleKind::Controller,
            Self::Worker(_) => RoleKind::Worker,
        }
    }

    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Etcd(_) => None,
            Self::Controller(controller) => Some(&controller.node),
            Self::Worker(node) => Some(node),
        }
    }

    pub fn node_mut(&mut self) -> Option<&mut Node> {
        match self {
            Self::Etcd(_) => None,
            Self::Controller(controller) => Some(&mut controller.node),
            Self::Worker(node) => Some(node),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RoleKind {
    Etcd,
    Controller,
    Worker,
}

impl RoleKind {
    pub const ALL: [Self; 3] = [Self::Etcd, Self::Controller, Self::Worker];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Controller => "controller",
            Self::Worker => "worker",
        }
    }
}

impl fmt::Display for RoleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A member has the name of its group and of its berth. Its peers are in the [`crate::etcd::Record`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    pub address: AddressKind,
    /// Here so that a new size rolls the member, whose next boot grows the filesystem.
    pub volume_gib: u32,
    pub settings: crate::etcd::Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AddressKind {
    Eni,
    Eip,
}

impl AddressKind {
    pub const ALL: [Self; 2] = [Self::Eni, Self::Eip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Eni => "eni",
            Self::Eip => "eip",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub node: Node,
    pub service_cidr: Ipv4Net,
    /// Names for the API server's certificate, besides the host that user-data gives.
    pub api_names: Vec<String>,
    pub plane: ControlPlane,
    pub authenticator: Authenticator,
    pub addons: Addons,
}

/// What every Kubernetes node has, controllers included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub pod_cidr: Ipv4Net,
    pub dns_service_ip: Ipv4Addr,
    /// Only labels that a kubelet may set on itself.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub wait_until: NodeGoal,
    pub join: Join,
    pub tuning: Tuning,
    /// Extra flags, by name without the dashes. One of the same name as a generated flag replaces it.
    pub kubelet_flags: BTreeMap<String, String>,
    pub kubelet_config: Overrides,
    pub kube_proxy_config: Overrides,
    /// Laid over `config.toml` (version 2), so it may hold nothing that TOML cannot.
    pub containerd_config: Overrides,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeGoal {
    Ready,
    /// For a cluster whose pod network arrives later: until then no node can be Ready.
    Registered,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// Programs that come together, such as the contents of one release archive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    pub name: String,
    pub source: Source,
    /// Where the programs go: [`BIN_DIR`] or [`CNI_BIN_DIR`].
    pub directory: String,
    /// File names. In an archive they are matched on the last part of the path.
    pub programs: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// Baked into the image, in one of the usual places.
    Image,
    /// One program, in the bucket under this digest.
    File(Digest),
    /// A gzipped tar archive, in the bucket under this digest.
    Archive(Digest),
}
