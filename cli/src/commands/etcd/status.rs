//! `berth etcd status`: each member as the record names it and as it answers now.

use std::{collections::BTreeSet, fmt};

use anyhow::Result;
use berth_shared::etcd::{Member, MemberState, Record};
use serde::Serialize;

use crate::{
    aws::ec2::Volume,
    decide::etcd::health::{Health, Standing},
    deploy::Target,
    local::folder::FolderArgs,
    terminal::{print, print_json},
    text::{list, table},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    epoch: u64,
    /// `None` if no agent answers.
    has_quorum: Option<bool>,
    leader: Option<String>,
    alarms: BTreeSet<String>,
    members: Vec<Row>,
    /// Peer URLs in etcd's own member list that the record lacks.
    strangers: Vec<String>,
    /// Of members that were replaced or removed.
    kept_volumes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    state: MemberState,
    host: String,
    volume_id: String,
    /// `None` if EC2 has no such volume.
    zone: Option<String>,
    is_healthy: bool,
    health: String,
    /// `None`, as is all below, for a member that cannot be reached. In hexadecimal, as etcd's log has it.
    id: Option<String>,
    role: Option<&'static str>,
    version: Option<String>,
    term: Option<u64>,
    index: Option<u64>,
    db_bytes: Option<u64>,
}

pub async fn run(args: &Args) -> Result<()> {
    let target = Target::open(&args.folder).await?;
    let etcd = target.etcd();
    let (record, health, volumes) = tokio::try_join!(etcd.record(), etcd.health(&target.deployed), etcd.volumes())?;
    let status = Status::of(&record, &health, &volumes);
    if args.json { print_json(&status) } else { print(status) }
}

impl Status {
    fn of(record: &Record, health: &Health, volumes: &[Volume]) -> Self {
        let row = |(name, member): (&String, &Member)| {
            let status = health.members.get(name).and_then(Standing::status);
            let voter = if health.leads(name) { "leader" } else { "follower" };
            Row {
                name: name.clone(),
                state: member.state,
                host: member.host.clone(),
                volume_id: member.volume_id.clone(),
                zone: volumes.iter().find(|volume| volume.id == member.volume_id).map(|volume| volume.zone.clone()),
                is_healthy: health.serves(name),
                health: match member.state {
                    MemberState::Retired => "out of etcd: berth apply goes on from here".into(),
                    _ => health.why(name).into(),
                },
                id: status.map(|status| format!("{:x}", status.id)),
                role: status.map(|status| if status.is_learner { "learner" } else { voter }),
                version: status.map(|status| status.version.clone()),
                term: status.map(|status| status.term),
                index: status.map(|status| status.index),
                db_bytes: status.map(|status| status.db_bytes),
            }
        };
        let statuses = health.members.values().filter_map(Standing::status);
        let is_unheard = health.members.values().any(|standing| *standing == Standing::Unheard);
        let strangers = health.listed(record).filter(|(name, _)| name.is_none());
        let kept = volumes.iter().filter(|volume| record.live().all(|(_, member)| member.volume_id != volume.id));
        Self {
            epoch: record.epoch,
            has_quorum: (health.has_quorum() || !is_unheard).then_some(health.has_quorum()),
            leader: health.serving().find(|name| health.leads(name)).cloned(),
            alarms: statuses.flat_map(|status| status.alarms.clone()).collect(),
            members: record.members.iter().map(row).collect(),
            strangers: strangers.map(|(_, peer)| peer.peer_url.clone()).collect(),
            kept_volumes: kept.map(|volume| volume.id.clone()).collect(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let healthy = self.members.iter().filter(|member| member.is_healthy).count();
        let quorum = match self.has_quorum {
            Some(true) => "etcd has quorum",
            Some(false) => "etcd has NO QUORUM",
            None => "etcd's agents do not answer",
        };
        writeln!(f, "{quorum}: {healthy} of {} members healthy, in epoch {}", self.members.len(), self.epoch)?;

        let berths = self.members.iter().map(|member| {
            let zone = member.zone.as_deref().unwrap_or("the volume is gone");
            [member.name.as_str(), member.state.name(), &member.host, &member.volume_id, zone].map(str::to_owned)
        });
        write!(f, "\n{}", table(["MEMBER", "RECORD", "ADDRESS", "VOLUME", "ZONE"], berths))?;

        let live = self.members.iter().map(|member| {
            let size = member.db_bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)));
            let Row { name, role, version, term, index, health, .. } = member;
            [name.clone(), cell(*role), cell(version.as_ref()), cell(*term), cell(*index), cell(size), health.clone()]
        });
        write!(f, "\n{}", table(["MEMBER", "ROLE", "VERSION", "TERM", "INDEX", "SIZE", "HEALTH"], live))?;

        let notes = [
            ("alarms", list(&self.alarms)),
            ("in etcd's member list, but not in the record", list(&self.strangers)),
            ("volumes kept from earlier members", list(&self.kept_volumes)),
        ];
        let mut notes = notes.iter().filter(|(_, items)| !items.is_empty());
        notes.try_for_each(|(heading, items)| writeln!(f, "\n{heading}: {items}"))
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
