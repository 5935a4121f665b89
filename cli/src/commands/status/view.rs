//! What `berth status` shows, as JSON and as text.

use std::fmt;

use berth_shared::{drain::Drain, report::Outcome};
use serde::Serialize;
use time::OffsetDateTime;

use crate::{
    decide::{lease::Holder, phase::Phase},
    text::table,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: String,
    pub cluster_id: String,
    pub region: String,
    pub api_endpoint: Option<String>,
    pub phase: Phase,
    pub waiting_for: Vec<String>,
    pub lease: Option<Holder>,
    pub stacks: Vec<Stack>,
    pub groups: Vec<Group>,
    pub berths: Vec<Berth>,
    pub authorities: Vec<Expiry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub name: String,
    /// `None` for a stack that is not deployed.
    pub state: Option<String>,
    pub reason: Option<String>,
    pub in_file: bool,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    /// In units of weight, if the group has weights.
    pub desired: u32,
    pub instances: Vec<Instance>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    pub zone: String,
    pub lifecycle_state: String,
    pub outcome: Option<Outcome>,
    pub summary: Option<String>,
    /// `None` if it runs no kubelet, or the API was not heard.
    pub node: Option<NodeState>,
    /// `None` if it is no etcd member, or etcd was not asked.
    pub etcd: Option<String>,
    pub drain: Option<Drain>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Berth {
    pub name: String,
    pub zone: String,
    pub volume_id: String,
    pub volume_state: String,
    pub address_id: Option<String>,
    pub address: Option<String>,
    /// The instance that has the volume, which is the berth's lock.
    pub holder: Option<String>,
    pub address_holder: Option<String>,
}

#[derive(Serialize)]
pub struct Expiry {
    pub name: String,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum NodeState {
    Ready,
    NotReady,
    Unregistered,
}

impl Group {
    /// What keeps the group from being whole. An instance that is leaving is not part of that.
    pub fn lacks(&self) -> Vec<String> {
        let staying: Vec<_> =
            self.instances.iter().filter(|one| !one.lifecycle_state.starts_with("Terminat")).collect();
        let launch = (staying.is_empty() && self.desired > 0)
            .then(|| format!("{}: Auto Scaling to launch an instance", self.name));
        let lack = |one: &&Instance| Some(format!("{} ({}): {}", one.id, self.name, one.lack()?));
        staying.iter().filter_map(lack).chain(launch).collect()
    }

    pub fn drains(&self) -> impl Iterator<Item = String> {
        let drains = self.instances.iter().filter_map(|one| one.drain.as_ref());
        drains
            .filter(|drain| drain.ended.is_none())
            .map(|drain| format!("{} ({}): {}", drain.instance_id, self.name, drain.summary()))
    }
}

impl Instance {
    fn lack(&self) -> Option<String> {
        match (self.outcome, self.node) {
            _ if self.drain.is_some() => None,
            (None, _) => Some("its first report".to_owned()),
            (Some(Outcome::Running), _) => self.summary.clone(),
            (Some(Outcome::Failed), _) => Some(format!("{}; see berth logs {}", self.summary.as_ref()?, self.id)),
            (_, Some(NodeState::NotReady)) => Some("its Node to be Ready".to_owned()),
            (_, Some(NodeState::Unregistered)) => Some("its Node to register".to_owned()),
            (_, Some(NodeState::Ready) | None) => None,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or = |value: &Option<String>, absent: &str| value.as_deref().unwrap_or(absent).to_owned();
        writeln!(f, "cluster {} (id {}) in {}: {}", self.cluster, self.cluster_id, self.region, self.phase)?;
        writeln!(f, "API endpoint: {}", or(&self.api_endpoint, "none yet"))?;
        if let Some(holder) = &self.lease {
            let is_gone = holder.seems_gone(OffsetDateTime::now_utc());
            writeln!(f, "lease: {holder}{}", if is_gone { ", which seems to have stopped" } else { "" })?;
        }
        self.waiting_for.iter().try_for_each(|what| writeln!(f, "waiting for {what}"))?;

        let stacks = self.stacks.iter().map(|stack| {
            let note = if stack.in_file { or(&stack.reason, "") } else { "not in the file".to_owned() };
            [stack.name.clone(), or(&stack.state, "not deployed"), note]
        });
        write!(f, "\n{}", table(["STACK", "STATE", ""], stacks))?;

        let nodes = self.groups.iter().flat_map(|group| {
            let row = |one: &Instance| {
                let boot = or(&one.summary, "no report");
                let health = one.node.map(|node| format!("{node:?}")).or(one.etcd.clone()).unwrap_or_default();
                [group.name.clone(), one.id.clone(), one.zone.clone(), one.lifecycle_state.clone(), health, boot]
            };
            let none = [group.name.as_str(), "none", "", "", "", ""].map(str::to_owned);
            group.instances.iter().map(row).chain(group.instances.is_empty().then_some(none))
        });
        write!(f, "\n{}", table(["GROUP", "INSTANCE", "ZONE", "LIFECYCLE", "HEALTH", "BOOT"], nodes))?;

        let berths = self.berths.iter().map(|berth| {
            let mut holder = or(&berth.holder, "none");
            if berth.address_holder != berth.holder {
                holder += &format!(" (address: {})", or(&berth.address_holder, "none"));
            }
            [berth.name.clone(), berth.zone.clone(), berth.volume_id.clone(), or(&berth.address, "none"), holder]
        });
        write!(f, "\n{}", table(["BERTH", "ZONE", "VOLUME", "ADDRESS", "HOLDER"], berths))?;

        let authorities = self.authorities.iter().map(|one| [one.name.clone(), one.expires.date().to_string()]);
        write!(f, "\n{}", table(["CA", "EXPIRES"], authorities))
    }
}
