//! What the bucket and the volumes say about an etcd cluster. Silence never means "new cluster".

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::{Deserialize, Serialize};

use crate::{
    snapshot::{Policy, Restore},
    spec::{ETCD_CLIENT_PORT, ETCD_PEER_PORT},
    versioned::Versioned,
};

/// The one statement of who the members are. Only the CLI writes it, and only by compare-and-swap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub cluster_id: String,
    /// Starts at 1. Data from another epoch is never started.
    pub epoch: u64,
    /// By name, which is also the name of the member's group and berth: `etcd-0` and so on.
    pub members: BTreeMap<String, Member>,
    /// By name, for members that have given up a volume.
    pub places: BTreeMap<String, Place>,
    /// The names that have given up a volume, and whose next one is not in `members` yet.
    pub vacated: BTreeSet<String>,
    /// Where API servers find etcd. It changes once for a whole resize, since each change restarts them.
    pub endpoints: Vec<String>,
    /// What began this epoch, if a restore did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
}

impl Record {
    /// All but the retired.
    pub fn live(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter().filter(|(_, member)| member.state != MemberState::Retired)
    }

    /// Gives the name a new volume, at the berths stack's next update. Without a subnet it stays where it is.
    pub fn renew_berth(&mut self, name: &str, subnet: Option<&str>) {
        let place = self.places.entry(name.to_owned()).or_default();
        let moves = subnet.is_some() && subnet != place.subnet.as_deref();
        if self.vacated.insert(name.to_owned()) || moves {
            place.generation += 1;
        }
        if moves {
            place.subnet = subnet.map(Into::into);
        }
    }
}

/// How a member's berth differs from what the cluster file alone would give it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// How many volumes the name has given up. It is in the logical id of the one it has.
    pub generation: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
}

impl Versioned for Record {
    const NAME: &str = "etcd record";
    const VERSION: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub volume_id: String,
    /// What the member advertises: its [`Settings::dns_name`], its ENI's address, or its [`elastic_ip_host`].
    pub host: String,
    pub state: MemberState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberState {
    /// May start without data, once, as part of a new cluster.
    Founding,
    /// May start without data, once, as a learner of a cluster that has quorum.
    Joining,
    /// Has served with quorum, so it must never again start without data.
    Active,
    Restoring,
    /// Out of etcd's member list. Its volume is kept, and never starts again.
    Retired,
}

impl MemberState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Founding => "founding",
            Self::Joining => "joining",
            Self::Active => "active",
            Self::Restoring => "restoring",
            Self::Retired => "retired",
        }
    }
}

/// A member's one permission to start without data, taken by a create-only PUT.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub instance_id: String,
}

impl Versioned for Ticket {
    const NAME: &str = "etcd ticket";
    const VERSION: u32 = 1;
}

/// Kept on the volume beside the data, to say whose it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    pub cluster_id: String,
    pub epoch: u64,
    pub member: String,
    pub volume_id: String,
}

impl Versioned for Stamp {
    const NAME: &str = "volume stamp";
    const VERSION: u32 = 1;
}

/// What the cluster file says about one member's etcd.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Advertised in place of the berth's address. The member starts only if the record gives it this name.
    pub dns_name: Option<String>,
    pub quota_bytes: Option<u64>,
    pub compaction_hours: Option<u32>,
    pub snapshots: Policy,
    /// From 3.7 on, etcd knows no flag by its experimental name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_stable_flags: bool,
}

/// What a running member says of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub id: u64,
    /// Zero while there is none.
    pub leader: u64,
    pub term: u64,
    pub index: u64,
    pub revision: u64,
    pub db_bytes: u64,
    pub version: String,
    pub is_learner: bool,
    /// Those of the whole cluster, such as `NOSPACE`.
    pub alarms: BTreeSet<String>,
}

impl Member {
    pub fn client_url(&self) -> String {
        client_url(&self.host)
    }

    pub fn peer_url(&self) -> String {
        peer_url(&self.host)
    }

    /// `None` if it advertises its berth's address.
    pub fn dns_name(&self) -> Option<&str> {
        let elastic = self.host.strip_prefix("ec2-").and_then(|rest| rest.split('.').next());
        let address = elastic.map_or_else(|| self.host.clone(), |dashed| dashed.replace('-', "."));
        address.parse::<Ipv4Addr>().is_err().then_some(&self.host)
    }
}

pub fn client_url(host: &str) -> String {
    format!("https://{host}:{ETCD_CLIENT_PORT}")
}

pub fn peer_url(host: &str) -> String {
    format!("https://{host}:{ETCD_PEER_PORT}")
}

/// The command that gives a member a new volume.
pub fn replace_command(member: &str) -> String {
    format!("berth etcd replace {}", member.trim_start_matches("etcd-"))
}

/// The public name of an Elastic IP. Inside the VPC it resolves to the holder's private address.
pub fn elastic_ip_host(ip: Ipv4Addr, region: &str) -> String {
    let dashed = ip.to_string().replace('.', "-");
    match region {
        "us-east-1" => format!("ec2-{dashed}.compute-1.amazonaws.com"),
        _ => format!("ec2-{dashed}.{region}.compute.{}", crate::partition::Partition::of(region).dns_suffix),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_elastic_ip_is_named_as_its_region_names_it() {
        let host = |region| elastic_ip_host(Ipv4Addr::new(203, 0, 113, 7), region);
        assert_eq!(host("us-east-1"), "ec2-203-0-113-7.compute-1.amazonaws.com");
        assert_eq!(host("eu-west-1"), "ec2-203-0-113-7.eu-west-1.compute.amazonaws.com");
        assert_eq!(host("cn-north-1"), "ec2-203-0-113-7.cn-north-1.compute.amazonaws.com.cn");
    }
}
