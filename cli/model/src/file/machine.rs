//! The keys that the roles have in common.

use berth_shared::spec::Overrides;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{SubnetName, text::*};

// What etcd, the controllers and each pool all take.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// An x86-64 instance type. Default: t3.medium.
    pub instance_type: Option<InstanceType>,
    /// Default: the top-level amiId.
    pub ami_id: Option<AmiId>,
    /// The disk that the image is on.
    pub root_volume: Volume,
    /// Default: every private subnet, or every subnet if none is private.
    pub subnets: Vec<SubnetName>,
    /// How long a node may take to signal, at creation and in a roll: PT10S to PT1H. Default: PT15M.
    pub create_timeout: Option<Timeout>,
    /// More disks, created and deleted with each instance.
    pub volume_mounts: Vec<VolumeMount>,
    /// Files to write on each node. They are not sealed, so keep secrets out.
    pub custom_files: Vec<CustomFile>,
    /// Units and drop-ins to write, and commands to run on them.
    pub custom_systemd_units: Vec<CustomUnit>,
}

// What the groups that run a kubelet take.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Nodes {
    /// A fixed number of nodes. Default: 1.
    #[schemars(range(max = 5000))]
    pub count: Option<u32>,
    /// A range of sizes, in place of count.
    pub auto_scaling_group: AutoScalingGroup,
    /// Labels that each node registers with.
    pub node_labels: TextMap<LabelKey, LabelValue>,
    #[serde(flatten)]
    pub overrides: ComponentOverrides,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoScalingGroup {
    /// The fewest nodes, and the number at creation.
    #[schemars(range(max = 5000))]
    pub min_size: Option<u32>,
    /// The most nodes.
    #[schemars(range(max = 5000))]
    pub max_size: Option<u32>,
    /// How many nodes stay up during a roll. Default: minSize, or maxSize less one if that is lower.
    #[schemars(range(max = 5000))]
    pub rolling_update_min_instances_in_service: Option<u32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentOverrides {
    /// Settings for the kubelet. A group's own are merged over the top-level ones.
    pub kubelet: Kubelet,
    /// Settings for kube-proxy's KubeProxyConfiguration.
    pub kube_proxy: Configured,
    /// Settings for containerd's config.toml, version 2.
    pub containerd: Configured,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kubelet {
    /// Command-line flags, by name without the dashes.
    pub flags: TextMap<FlagName, FlagValue>,
    /// Laid over the generated KubeletConfiguration: maps merge, null removes, the rest replaces.
    pub config: Overrides,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Configured {
    /// Laid over the generated configuration: maps merge, null removes, the rest replaces.
    pub config: Overrides,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Volume {
    /// In GiB. Default: 30.
    #[schemars(range(min = 1, max = 16_384))]
    pub size: Option<u32>,
    /// Default: gp3.
    #[serde(rename = "type")]
    pub kind: VolumeType,
    /// Required for io1 and io2, optional for gp3.
    pub iops: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum VolumeType {
    #[default]
    Gp3,
    Gp2,
    Io1,
    Io2,
    Standard,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["device", "path"]))]
pub struct VolumeMount {
    /// Its name in the block device mapping. /dev/xvdp is reserved.
    pub device: Device,
    /// Where it is mounted.
    pub path: AbsolutePath,
    /// Default: ext4.
    pub filesystem: Filesystem,
    #[serde(flatten)]
    pub volume: Volume,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Filesystem {
    #[default]
    Ext4,
    Xfs,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["path", "content"]))]
pub struct CustomFile {
    /// Where it is written.
    pub path: AbsolutePath,
    /// An octal mode. Default: "0644".
    pub permissions: Option<Mode>,
    /// Written as it is: nothing in it is expanded.
    pub content: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct CustomUnit {
    /// The unit's name, with its suffix.
    pub name: UnitName,
    /// The unit file. Default: the one that the image or berth supplies.
    pub content: Option<UnitText>,
    /// Files for the unit's `.d` folder.
    #[serde(rename = "drop-ins")]
    pub drop_ins: Vec<DropIn>,
    /// Whether to enable it. Default: false.
    pub enable: bool,
    /// Whether to write and enable it under /run, not /etc. Default: false.
    pub runtime: bool,
    /// Run in each boot, in the listed order: after files and mounts, before the role's services.
    pub command: Option<UnitCommand>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name", "content"]))]
pub struct DropIn {
    /// The file's name.
    pub name: DropInName,
    /// Written as it is.
    pub content: UnitText,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UnitCommand {
    Start,
    Stop,
    Restart,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["key", "effect"]))]
pub struct Taint {
    /// Written like a label's key.
    pub key: LabelKey,
    /// Default: empty.
    pub value: LabelValue,
    /// What happens to pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
}
