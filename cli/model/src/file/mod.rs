//! The native cluster file, as written. Its doc comments are the schema's descriptions.
//!
//! Every field has a default, even a required one, so that a file with faults can still be checked for more.

mod machine;
mod network;
pub mod text;

use std::{net::Ipv4Addr, sync::LazyLock};

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Deserialize;

use self::text::*;
pub use self::{machine::*, network::*};

pub const API_VERSION: &str = "berth/v1";
/// The schema keyword that says in words what a pattern wants. Editors show it too.
pub const EXPECTED: &str = "patternErrorMessage";

pub static SCHEMA: LazyLock<serde_json::Value> = LazyLock::new(|| {
    let close = |schema: &mut Schema| {
        // These are Rust's stand-ins for "not given". The descriptions have the real defaults.
        schema.remove("default");
        if schema.get("properties").is_some() {
            schema.insert("additionalProperties".into(), false.into());
        }
    };
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(close)).into_generator().into_root_schema_for::<File>().into()
});

/// The JSON Schema of the native cluster file.
pub fn json_schema() -> String {
    format!("{:#}\n", *SCHEMA)
}

/// A Kubernetes cluster on EC2.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "berth cluster file", extend("required" = ["apiVersion", "clusterName", "region"]))]
pub struct File {
    /// The version of this format.
    #[schemars(extend("enum" = [API_VERSION]))]
    api_version: String,
    /// Starts the name of every stack. It cannot change.
    pub cluster_name: ClusterName,
    /// The AWS region. It cannot change.
    pub region: Region,
    /// An existing bucket, and a folder in it. Default: the base stack makes a bucket.
    #[serde(rename = "s3URI")]
    pub s3_uri: Option<S3Uri>,
    /// An existing KMS key to seal secrets with. Default: the base stack makes a key.
    pub kms_key_arn: Option<KeyArn>,
    /// An EC2 key pair for every node. Default: none.
    pub key_name: Option<KeyName>,
    /// Who may reach port 22 on every node. Default: nobody.
    #[serde(rename = "sshAccessAllowedSourceCIDRs")]
    #[schemars(length(max = 50))]
    pub ssh_sources: Vec<Cidr>,
    /// An x86-64 image for every node. Default: Ubuntu 24.04, pinned in berth.lock.
    pub ami_id: Option<AmiId>,
    /// 1.31.0 or later. Default: 1.34.3.
    pub kubernetes_version: Option<Version>,
    /// Tags for every stack, which CloudFormation passes on to its resources.
    pub stack_tags: TextMap<TagKey, TagValue>,
    /// An existing VPC. Default: a new one.
    pub vpc: Existing<VpcId>,
    /// The internet gateway of an existing VPC, for new public subnets.
    pub internet_gateway: Existing<InternetGatewayId>,
    /// The VPC's range, for an existing one too. Default: 10.0.0.0/16.
    #[serde(rename = "vpcCIDR")]
    pub vpc_cidr: Option<Cidr>,
    /// The range of pod addresses. Default: 10.2.0.0/16.
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Option<Cidr>,
    /// The range of Service addresses. Default: 10.3.0.0/24.
    #[serde(rename = "serviceCIDR")]
    pub service_cidr: Option<Cidr>,
    /// The address at which pods look for DNS. Default: the tenth of serviceCIDR.
    #[serde(rename = "dnsServiceIP")]
    pub dns_service_ip: Option<Ipv4Addr>,
    /// Default: public1 to public3 and private1 to private3, a pair in each of three zones.
    #[schemars(length(max = 40))]
    pub subnets: Vec<Subnet>,
    /// The way to the Kubernetes API. Default: one public load balancer, open to all.
    #[schemars(length(max = 1))]
    pub api_endpoints: Vec<ApiEndpoint>,
    /// `none` (default): you apply a pod network later, and nodes signal once registered.
    /// `preinstalled`: the image or customFiles bring it, and nodes signal once Ready.
    pub pod_network: PodNetwork,
    /// Where programs come from.
    pub binaries: Binaries,
    #[serde(flatten)]
    pub overrides: ComponentOverrides,
    /// The etcd members.
    pub etcd: Etcd,
    /// The nodes that run the control plane.
    pub controller: Controller,
    /// The nodes that run pods.
    pub worker: Worker,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PodNetwork {
    #[default]
    None,
    Preinstalled,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Binaries {
    /// Software that is taken from the image, not downloaded.
    pub baked: Vec<Software>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Software {
    Kubernetes,
    Etcd,
    Containerd,
    Runc,
    Cni,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Etcd {
    /// 1, 3, 5 or 7. Default: 3.
    pub count: Option<u32>,
    /// 3.5.x or 3.6.x. Default: 3.5.21.
    pub version: Option<Version>,
    /// Each member's data volume, which outlives its instance.
    pub data_volume: Volume,
    /// What gives a member its lasting address: a network interface (`eni`, default) or an Elastic IP (`eip`).
    pub member_identity_provider: Identity,
    #[serde(flatten)]
    pub machine: Machine,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Identity {
    #[default]
    Eni,
    Eip,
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
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct Pool {
    /// Ends the name of the pool's stack.
    pub name: PoolName,
    /// Taints that each node registers with.
    pub taints: Vec<Taint>,
    /// Cloud-config, as text. The kubelet starts once it has been applied.
    #[serde(rename = "cloudConfig")]
    pub cloud_config: Option<String>,
    #[serde(flatten)]
    pub machine: Machine,
    #[serde(flatten)]
    pub nodes: Nodes,
}
