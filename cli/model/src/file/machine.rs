//! The keys that the roles have in common.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Filesystem, HostKeys, Identity, NodeKeys, SubnetName, Taint, text::*};

text! {
    SecurityGroup, 20, "^sg-[0-9a-f]{8}([0-9a-f]{9})?$", "an id such as sg-0123456789abcdef0";
    InstanceTagValue, 256, r"^[^\x00-\x1f\x7f{}]*$", "one line of text, without braces";
    NodeRoleName, 64, "^[A-Za-z0-9+=,.@_-]+$", "letters, digits and + = , . @ _ -";
    NodeRoleArn, 600, "^arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9+=,.@_/-]*[A-Za-z0-9+=,.@_-]$",
        "the ARN of a role, such as arn:aws:iam::123456789012:role/nodes";
    ProfileArn, 700, "^arn:[a-z-]+:iam::[0-9]{12}:instance-profile/[A-Za-z0-9+=,.@_/-]+$",
        "the ARN of an instance profile, such as arn:aws:iam::123456789012:instance-profile/nodes";
    PolicyArn, 700, "^arn:[a-z-]+:iam::([0-9]{12}|aws):policy/[A-Za-z0-9+=,.@_/-]+$",
        "the ARN of a policy, such as arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess";
    PolicyAction, 200, r"^(\*|[A-Za-z0-9-]+:[A-Za-z0-9*?]+)$", "an action, such as s3:GetObject or s3:Get*";
    PolicyResource, 2048, r"^(\*|arn:([ -z|~]|\$\{[ -z]+\})+)$", "an ARN, or *";
    VolumeKeyArn, 400, "^arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+$",
        "the ARN of a KMS key, such as arn:aws:kms:eu-west-1:123456789012:key/ID (IAM cannot name a key by its alias)";
    PoolTargetGroup, 200, "^arn:[a-z-]+:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/[A-Za-z0-9-]+/[A-Za-z0-9]+$",
        "the ARN of a target group, which ends in targetgroup/NAME/ID";
    PoolBalancer, 32, "^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$", "the name of a classic load balancer";
    Price, 16, r"^[0-9]+(\.[0-9]+)?$", "US dollars an hour, such as 0.05";
}

// What etcd, the controllers and each pool all take.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// An x86-64 or Graviton instance type. Default: t3.medium.
    pub instance_type: Option<InstanceType>,
    /// Default: the top-level amiId.
    pub ami_id: Option<AmiId>,
    /// The disk that the image is on.
    pub root_volume: Volume,
    /// Default: every private subnet, or every subnet if none is private.
    pub subnets: Vec<SubnetName>,
    /// How long a node may take to signal, at creation and in a roll: PT10S to PT1H. Default: PT15M.
    pub create_timeout: Option<Timeout>,
    /// Tags for the instances and their disks, besides stackTags. A berth's volume and address do not get them.
    pub instance_tags: TextMap<TagKey, InstanceTagValue>,
    /// `default` or `dedicated`.
    pub tenancy: Tenancy,
    /// Up to 4 existing security groups, besides the one that berth makes.
    #[schemars(length(max = 4))]
    pub security_group_ids: Vec<SecurityGroup>,
    /// The instances' role. Default: berth makes one with the rights that the node needs.
    pub iam: Iam,
    #[serde(flatten)]
    pub host: HostKeys,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    #[default]
    Default,
    Dedicated,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Iam {
    /// The name of the role that berth makes; an etcd member adds `-` and its index. Default: generated.
    pub role_name: Option<NodeRoleName>,
    /// ARNs of policies to attach to the role that berth makes.
    #[schemars(length(max = 20))]
    pub managed_policies: Vec<PolicyArn>,
    /// Statements to add to berth's policy.
    pub statements: Vec<Statement>,
    /// An existing role. berth adds its policy to it, unless instanceProfileArn is given too.
    pub role_arn: Option<NodeRoleArn>,
    /// An existing instance profile. berth then changes nothing in IAM, and the role's rights are yours to give.
    pub instance_profile_arn: Option<ProfileArn>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["actions", "resources"]))]
pub struct Statement {
    /// `Allow` (default) or `Deny`.
    pub effect: StatementEffect,
    /// Such as s3:GetObject.
    pub actions: Vec<PolicyAction>,
    /// ARNs, or `*`.
    pub resources: Vec<PolicyResource>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
pub enum StatementEffect {
    #[default]
    Allow,
    Deny,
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
    #[serde(flatten)]
    pub node: NodeKeys,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoScalingGroup {
    /// The fewest nodes.
    #[schemars(range(max = 5000))]
    pub min_size: Option<u32>,
    /// The most nodes.
    #[schemars(range(max = 5000))]
    pub max_size: Option<u32>,
    /// The number of nodes at creation. Later updates leave the size as it is. Default: minSize.
    #[schemars(range(max = 5000))]
    pub start_size: Option<u32>,
    /// Lets a roll go down to this many nodes. Default: new nodes come first, except in a pool with berths or weights.
    #[schemars(range(max = 5000))]
    pub rolling_update_min_instances_in_service: Option<u32>,
    /// How many nodes a roll replaces at a time. Default: 1.
    #[schemars(range(min = 1, max = 100))]
    pub max_batch_size: Option<u32>,
    /// Stops Auto Scaling from terminating nodes to even out the zones. Default: false.
    #[serde(rename = "suspendAZRebalance")]
    pub suspend_az_rebalance: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// In GiB. Default: 30.
    #[schemars(range(min = 1, max = 16_384))]
    pub size: Option<u32>,
    /// Default: gp3. An instance cannot boot from st1 or sc1.
    #[serde(rename = "type")]
    pub kind: VolumeType,
    /// Required for io1 and io2, optional for gp3.
    pub iops: Option<u32>,
    /// In MiB/s, for gp3: 125 (default) to 1000, and at most a quarter of the IOPS.
    pub throughput: Option<u32>,
    /// A KMS key to encrypt the volume with. Default: the account's key for EBS.
    pub kms_key_arn: Option<VolumeKeyArn>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum VolumeType {
    #[default]
    Gp3,
    Gp2,
    Io1,
    Io2,
    St1,
    Sc1,
    Standard,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Controller {
    #[serde(flatten)]
    pub machine: Machine,
    #[serde(flatten)]
    pub nodes: Nodes,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Worker {
    /// Each pool is one Auto Scaling group in a stack of its own.
    #[schemars(length(max = 500))]
    pub node_pools: Vec<Pool>,
    /// The API endpoint that the pools use. Default: the only one.
    pub api_endpoint_name: Option<Name>,
    /// Whether pools roll side by side (`Parallel`, the default) or one after another, as listed (`Sequential`).
    pub node_pool_rolling_strategy: RollingStrategy,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum RollingStrategy {
    #[default]
    Parallel,
    Sequential,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Pool {
    /// Ends the name of the pool's stack.
    pub name: PoolName,
    /// Taints that each node registers with.
    pub taints: Vec<Taint>,
    /// Cloud-config, as text. The kubelet starts once it has been applied.
    pub cloud_config: Option<String>,
    /// The API endpoint that the pool's nodes use. Default: worker.apiEndpointName.
    pub api_endpoint_name: Option<Name>,
    /// A `Sequential` pool rolls alone, after those listed before it. Default: worker.nodePoolRollingStrategy.
    pub node_pool_rolling_strategy: Option<RollingStrategy>,
    /// Several instance types of one architecture, best first, in place of instanceType.
    #[schemars(length(max = 40))]
    pub instance_types: Vec<WeightedType>,
    /// Buys spot instances; `{}` takes every default. Default: on-demand only.
    pub spot: Option<Spot>,
    /// Tags the group for cluster-autoscaler; `{}` takes every default. Default: no tags.
    pub autoscaler: Option<Autoscaler>,
    /// Sets the nodes up for NVIDIA GPUs: an image with the driver, containerd's runtime, a label and a taint.
    pub gpu: bool,
    /// Existing target groups that the nodes register with.
    #[schemars(length(max = 50))]
    pub target_group_arns: Vec<PoolTargetGroup>,
    /// Existing classic load balancers that the nodes register with.
    #[schemars(length(max = 50))]
    pub load_balancer_names: Vec<PoolBalancer>,
    /// Whether each node has a public address. Default: as its subnet says.
    pub public_ip: Option<bool>,
    /// Lets every pod reach instance metadata, and so act with the node's role. Default: only host-network pods can.
    pub pods_use_node_role: bool,
    /// Gives each node a volume, and an address if asked, that outlive its instance. The pool has a fixed count.
    pub berths: Option<Berths>,
    #[serde(flatten)]
    pub machine: Machine,
    #[serde(flatten)]
    pub nodes: Nodes,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct WeightedType {
    /// Such as m5.large.
    pub name: InstanceType,
    /// How much one instance counts towards the pool's sizes. Default: 1.
    #[schemars(range(min = 1, max = 999))]
    pub weight: Option<u32>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spot {
    /// US dollars an hour for each unit of weight, at least 0.001. Default: the on-demand price.
    #[schemars(extend("type" = ["string", "number"]))]
    pub max_price: Option<Price>,
    /// How much of the pool is always on-demand. Default: 0.
    pub on_demand_base_capacity: u32,
    /// The on-demand share of the rest. Default: 0.
    #[schemars(range(max = 100))]
    pub on_demand_percentage: u32,
    /// How types and zones are chosen. Default: price-capacity-optimized, or lowest-price with instancePools.
    pub allocation_strategy: Option<AllocationStrategy>,
    /// How many of the cheapest spot pools lowest-price spreads over. Default: 2.
    #[schemars(range(min = 1, max = 20))]
    pub instance_pools: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AllocationStrategy {
    PriceCapacityOptimized,
    CapacityOptimized,
    CapacityOptimizedPrioritized,
    LowestPrice,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Autoscaler {
    /// The autoscaler grows the pool with the highest number first. Default: none.
    #[schemars(range(min = 1, max = 100))]
    pub priority: Option<u32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["path"]))]
pub struct Berths {
    /// Each berth's volume.
    pub volume: Volume,
    /// Where the volume is mounted.
    pub path: AbsolutePath,
    /// What a blank volume is formatted with. Default: ext4.
    pub filesystem: Filesystem,
    /// A lasting address: a network interface (`eni`) or an Elastic IP (`eip`). Default: none.
    pub address: Option<Identity>,
}
