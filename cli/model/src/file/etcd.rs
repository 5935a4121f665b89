//! The keys that describe etcd's members.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Existing, Machine, Volume, snapshots::Snapshots, text::*};

pub const ETCD_COUNTS: [usize; 4] = [1, 3, 5, 7];

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Etcd {
    /// 1, 3, 5 or 7. Default: 3.
    pub count: Option<u32>,
    /// From 3.5.10. One after 3.6 gets a warning. Default: 3.5.33.
    pub version: Option<Version>,
    /// Each member's data volume, which outlives its instance.
    pub data_volume: Volume,
    /// What gives a member its lasting address: a network interface (`eni`, default) or an Elastic IP (`eip`).
    pub member_identity_provider: Identity,
    /// Members advertise etcd-0.DOMAIN and so on, in place of their addresses. It needs `eni`, and cannot change.
    pub internal_domain_name: Option<DnsName>,
    /// An existing Route 53 zone for the members' records. Default: a new private zone for internalDomainName.
    pub hosted_zone: Existing<HostedZoneId>,
    /// With false, you make the members' records, and berth makes no zone. Default: true.
    pub manage_record_sets: Option<bool>,
    /// One item for each member, in order.
    #[schemars(length(max = 7))]
    pub nodes: Vec<EtcdNode>,
    /// The size at which the database refuses writes, from 16 MiB to 8 GiB. Default: etcd's own, 2 GiB.
    #[schemars(range(min = 16_777_216, max = 8_589_934_592_u64))]
    pub quota_backend_bytes: Option<u64>,
    /// The hours of history that etcd keeps when it compacts. Default: only the API server compacts.
    #[schemars(range(min = 1, max = 8760))]
    pub auto_compaction_retention: Option<u32>,
    /// Verified copies of etcd's data, in the bucket.
    pub snapshots: Snapshots,
    #[serde(flatten)]
    pub machine: Machine,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EtcdNode {
    /// The name that this member advertises. It cannot change. Default: etcd-N under internalDomainName.
    pub fqdn: Option<DnsName>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Identity {
    #[default]
    Eni,
    Eip,
}
