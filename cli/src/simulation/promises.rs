//! What must hold throughout. Each is judged by what is true in the world, and never by what the CLI believes.

use berth_model::StackKind;
use berth_shared::etcd::{
    Member,
    MemberState::{Active, Founding, Joining, Retired},
    Record,
};

use super::{etcd::Peer, stacks::Stack, world::World};
use crate::{decide::rollout::is_pool, text::list};

impl World {
    /// The bucket names one holder, so if only that one sends changes, two never act at once.
    pub fn check_holder(&mut self, what: &str) {
        let name = self.run().name.clone();
        if self.lease_holder.as_ref() != Some(&name) {
            self.breach(format_args!("lease: {name} {what} without it"));
        }
    }

    /// A member that serves may be taken down only while the others are up. A command cannot know of one that has
    /// failed by itself since its last look, or while no agent could say so.
    pub fn take_down(&mut self, id: u64, by: Option<usize>, verb: &str) {
        let Some(victim) = self.peer(id).filter(|peer| self.runs(peer)).cloned() else { return };
        self.peers.iter_mut().filter(|peer| peer.id == id).for_each(|peer| peer.is_down_by_us = true);
        let Some(run) = by.map(|by| &self.runs[by]) else { return };
        let looked_at = run.looked_at.unwrap_or(self.now);
        if !self.serves(&victim) || victim.unwell_at >= looked_at {
            return;
        }
        let was_knowable =
            |peer: &Peer| self.unheard_at < looked_at && peer.down_since.is_some_and(|at| at < looked_at);
        let down = self.voters().find(|peer| !self.runs(peer) && (peer.is_down_by_us || was_knowable(peer)));
        let planned = self.record.as_ref().map_or(0, |record| record.members.len());
        let other = match down {
            Some(peer) => format!("{} is down", peer.name),
            None if verb == "terminates"
                && self.voters().count() == 2
                && planned > 2
                && self.unheard_at < looked_at =>
            {
                "a third has yet to join".to_owned()
            }
            None => return,
        };
        let breach = format!("two down: {} {verb} {} while {other}", run.name, victim.name);
        self.breach(breach);
    }

    pub fn check_removal(&mut self, id: u64, by: usize) {
        self.take_down(id, Some(by), "removes");
        if self.voters().any(|peer| peer.id == id) && !self.runs[by].has_snapshot {
            self.breach(format!("snapshot: {} removes a voter without one", self.runs[by].name));
        }
    }

    pub fn check_deletion(&mut self, index: usize) {
        let stack = &self.stacks[index];
        if stack.status().was_created() && self.voters().any(|peer| peer.name == stack.group) {
            self.breach(format!("deletion: {} still has a vote", stack.group));
        }
    }

    /// Roles roll one after the other, and pools only once the old controllers have drained.
    pub fn check_order(&mut self, index: usize) {
        let Stack { kind, group, .. } = &self.stacks[index];
        let rolls = |other: &&Stack| other.status().was_created() && other.work.is_some_and(|work| work.launches);
        let rolling = self.stacks.iter().filter(rolls).filter(|other| other.kind.role() != kind.role());
        let draining = self.nodes.iter().filter(|node| node.kind == StackKind::Controllers && node.leaving.is_some());
        let busy = rolling.map(|other| &other.group).chain(draining.filter(|_| is_pool(kind)).map(|node| &node.group));
        match list(busy) {
            busy if busy.is_empty() => {}
            busy => self.breach(format!("order: {group} rolls before {busy} has finished")),
        }
    }

    pub fn check_step(&mut self, next: &Record) {
        let states = next.members.iter().map(|(name, it)| format!("{name} {} on {}", it.state.name(), it.volume_id));
        self.note(format_args!("the record has {}", list(states)));
        let last = self.record.clone().unwrap_or_default();
        for name in last.members.keys().chain(next.members.keys()) {
            let (was, now) = (last.members.get(name), next.members.get(name));
            let generation = |record: &Record| record.places.get(name).map_or(0, |place| place.generation);
            if !self.is_legal(was, now) || generation(next) < generation(&last) {
                self.breach(format_args!("record: {name} goes from {was:?} to {now:?}"));
            }
        }
        let is_of_a_voter = |url: &String| next.live().any(|(_, it)| it.state != Joining && it.client_url() == *url);
        if next.endpoints != last.endpoints && (next.endpoints.is_empty() || !next.endpoints.iter().all(is_of_a_voter))
        {
            self.breach(format_args!("record: the API servers are sent to {:?}", next.endpoints));
        }
    }

    fn is_legal(&self, was: Option<&Member>, now: Option<&Member>) -> bool {
        let Some(now) = now else { return was.is_none_or(|was| was.state == Retired) };
        let listed = self.peers.iter().find(|peer| peer.volume_id == now.volume_id);
        let kept = was.filter(|was| (&was.volume_id, &was.host) == (&now.volume_id, &now.host));
        match (kept.map(|was| was.state), now.state) {
            (Some(was), now) if was == now => true,
            (None, Founding) => self.record.is_none(),
            (None, Joining) => was.is_none_or(|was| was.state == Retired) && self.is_blank(&now.volume_id),
            // It may have been removed since, by a command that did not live to retire it.
            (Some(Founding | Joining), Active) => {
                !self.is_blank(&now.volume_id) && listed.is_none_or(|it| !it.is_learner)
            }
            (Some(_), Retired) => listed.is_none(),
            _ => false,
        }
    }

    /// What keeps the cluster from being as the last run's file has it.
    pub fn lack(&self) -> Option<String> {
        let (wanted, record) = (self.runs.last()?.file, self.record.clone().unwrap_or_default());
        let is_there = |stack: &Stack| !stack.status().is_deleted() && !stack.status().is_placeholder();
        let stacks = || self.stacks.iter().filter(|stack| stack.kind.role().is_some() && is_there(stack));
        let serving = record.members.values().filter(|member| {
            member.state == Active && self.voters().any(|peer| peer.volume_id == member.volume_id && self.serves(peer))
        });
        let mut checks = [
            ("members that serve", serving.count(), wanted.members),
            ("members in the record", record.members.len(), wanted.members),
            ("members in etcd", self.peers.len(), wanted.members),
            (
                "endpoints",
                record.live().filter(|(_, it)| record.endpoints.contains(&it.client_url())).count(),
                wanted.members,
            ),
            ("groups", stacks().count(), wanted.members + 2),
            (
                "groups up to date",
                stacks().filter(|it| it.version.template.body.contains(wanted.machine)).count(),
                wanted.members + 2,
            ),
        ]
        .into_iter();
        checks
            .find(|(_, found, wanted)| found != wanted)
            .map(|(what, found, wanted)| format!("{found} {what}, not {wanted}"))
    }
}
