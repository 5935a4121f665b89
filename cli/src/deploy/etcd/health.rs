//! etcd's live health, through the mailbox, and the waits that depend on it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use berth_model::StackKind;
use berth_shared::{
    etcd::{MemberState, Record},
    mailbox::Ask,
    membership::{Remove, Survey, View},
    report::ETCD_HEALTHY,
};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::Etcd;
use crate::{
    decide::etcd::health::{Health, Presence, Standing, Turn},
    deployed::{Deployed, reports},
    error::Problem,
    terminal::{progress::Task, say},
    text::list,
};

/// A node at rest takes five seconds to see a request, and a member that is down three more to be given up on.
const SURVEY_PATIENCE: Duration = Duration::from_secs(15);
/// How long a member that was just replaced gets to show as healthy.
const HEALTH_DEADLINE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);

impl Etcd<'_> {
    /// One member with quorum can speak for all. The others are asked only if the first has none.
    pub async fn health(&self, deployed: &Deployed) -> Result<Health> {
        let record = self.record().await?;
        let presence = async |name: &String| anyhow::Ok((name.clone(), self.presence(name, deployed).await?));
        let presences = BTreeMap::from_iter(try_join_all(record.live().map(|(name, _)| presence(name))).await?);
        let mut witnesses: Vec<_> = presences.keys().filter(|name| presences[*name] != Presence::NoNode).collect();
        witnesses.sort_by_key(|name| presences[*name] != Presence::Booted);

        let (first, rest) = witnesses.split_at(witnesses.len().min(1));
        let mut views = self.survey(&record, first).await?;
        if views.values().all(|view| view.peers.is_none()) {
            views.extend(self.survey(&record, rest).await?);
        }
        Ok(Health::of(&presences, &views))
    }

    /// Looks until `check` passes, and gives its last refusal at the deadline.
    pub async fn await_health<T>(
        &self,
        deployed: &Deployed,
        check: impl Fn(&Health) -> Result<T, Problem>,
    ) -> Result<(Health, T)> {
        let health = self.look_until(deployed, |health| check(health).is_ok()).await?;
        let verdict = check(&health)?;
        Ok((health, verdict))
    }

    /// Takes out of `waiting` those whose nodes may be replaced now. `None` once all have had their turn.
    pub async fn take_turn(&self, waiting: &mut Vec<StackKind>, deployed: &Deployed) -> Result<Option<Vec<StackKind>>> {
        if waiting.is_empty() {
            return Ok(None);
        }
        let next = self.next_to_update(waiting, deployed).await?;
        waiting.retain(|kind| !next.contains(kind));
        Ok(Some(next))
    }

    /// Lost quorum is believed only once it has lasted.
    async fn next_to_update(&self, waiting: &[StackKind], deployed: &Deployed) -> Result<Vec<StackKind>> {
        let record = self.record().await?;
        let may_go =
            |health: &Health| matches!(health.turn(&record, waiting), Ok(Turn::One(_) | Turn::Indispensable(_)));
        let health = self.look_until(deployed, may_go).await?;
        health.check_stackless(&record, &self.stackless(&record, deployed).await?)?;
        let turn = health.turn(&record, waiting)?;
        if health.members.values().any(|standing| *standing == Standing::Unheard) {
            say("warning: the agents of etcd's members do not answer, so their boot reports stand in for live health");
        }
        let can_snapshot = health.members.values().any(|standing| standing.status().is_some());
        Ok(match turn {
            Turn::One(next) => vec![next],
            Turn::Indispensable(next) => {
                if can_snapshot {
                    self.store.try_snapshot(format!("before replacing the node of {}", next.suffix())).await;
                }
                say(format_args!(
                    "warning: etcd has no member to spare, so the Kubernetes API is down until {} has a new node. \
                     With etcd.count: 3 it stays up",
                    next.suffix()
                ));
                vec![next]
            }
            Turn::AllThatAreDown(members) => {
                // An etcd that starts without quorum serves nothing, not even a snapshot.
                if can_snapshot {
                    self.store.try_snapshot("before replacing the nodes of members without quorum".into()).await;
                }
                members
            }
        })
    }

    /// The members that may have a vote, and have no stack.
    async fn stackless(&self, record: &Record, deployed: &Deployed) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (name, member) in record.live() {
            let Some(kind) = StackKind::from_suffix(name).filter(|it| deployed.created(it).is_none()) else { continue };
            if member.state != MemberState::Joining || self.has_begun(&kind).await? {
                names.push(name.clone());
            }
        }
        Ok(names)
    }

    async fn look_until(&self, deployed: &Deployed, is_enough: impl Fn(&Health) -> bool) -> Result<Health> {
        let (started, mut task) = (Instant::now(), None);
        loop {
            let health = self.health(deployed).await?;
            // A removal that an interrupted command asked for would take a member away after this look.
            let removals = health.members.keys().map(|name| self.store.see_out(name, Remove::KIND));
            if try_join_all(removals).await?.contains(&true) {
                continue;
            }
            if is_enough(&health) || started.elapsed() >= HEALTH_DEADLINE {
                return Ok(health);
            }
            let awaited = list(health.members.keys().filter(|name| !health.serves(name)));
            let state = format!("waiting for {}", if awaited.is_empty() { "its members to settle" } else { &awaited });
            task.get_or_insert_with(|| Task::start("etcd", &state)).show(&state);
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Without those that are silent.
    async fn survey(&self, record: &Record, witnesses: &[&String]) -> Result<BTreeMap<String, View>> {
        let survey =
            Survey { members: record.live().map(|(name, member)| (name.clone(), member.client_url())).collect() };
        let view = async |name: &&String| {
            let replies = self.store.ask_all(name, &survey, 1, SURVEY_PATIENCE).await?;
            anyhow::Ok(replies.into_values().flatten().next().map(|view| ((*name).clone(), view)))
        };
        Ok(try_join_all(witnesses.iter().map(view)).await?.into_iter().flatten().collect())
    }

    async fn presence(&self, name: &str, deployed: &Deployed) -> Result<Presence> {
        let Some((_, stack)) = deployed.groups().find(|(kind, _)| kind.suffix() == name) else {
            return Ok(Presence::NoNode);
        };
        let nodes = reports::nodes(self.aws, self.store, name, stack).await?;
        Ok(match nodes.iter().find(|node| node.instance.is_in_service()) {
            None => Presence::NoNode,
            Some(node) if node.report.as_ref().is_some_and(|report| report.has_done(ETCD_HEALTHY)) => Presence::Booted,
            Some(_) => Presence::Booting,
        })
    }
}
