//! A model of the CLI: the order in which it changes the record, the stacks and etcd's list.

use std::{collections::BTreeSet, rc::Rc};

use berth_shared::{
    digest::Digest,
    etcd::{Member, MemberState::*, Record, Ticket},
    membership::{Peer, Remove, Survey, View},
    snapshot::{Contents, Restore, Snapshot},
    versioned::Versioned,
};
use time::OffsetDateTime;
use tokio::{sync::oneshot, time::timeout};

use super::{node::Node, world::World};
use crate::simulation::{chance, ec2::CLUSTER_ID, millis, pause};

pub struct Operator<'a> {
    pub world: &'a Rc<World>,
    pub name: &'static str,
}

impl Operator<'_> {
    pub fn found(&self) {
        self.world.count.set(any_count());
        let founder = |name: String| (name.clone(), self.world.new_berth(&name, None, Founding));
        let members = self.wanted().into_iter().map(founder).collect();
        self.world.write_record(Record { cluster_id: CLUSTER_ID.into(), epoch: 1, members, ..Record::default() });
        self.launch(&self.world.record());
    }

    /// One command after another, many of them cut short.
    pub async fn work(&self) {
        loop {
            pause(0..30_000).await;
            let command = ["apply", "resize", "resize", "replace", "replace", "roll", "restore"];
            let command = fastrand::choice(command).unwrap();
            // After `berth unlock`, whose victim has yet to notice.
            let _lease = if command == "restore" && chance(50) { None } else { Some(self.world.lease.lock().await) };
            self.world.note(self.name, format!("runs {command}"));
            if timeout(millis(1_000..90_000), self.run(command)).await.is_err() {
                self.world.note(self.name, "is interrupted");
            }
        }
    }

    async fn run(&self, command: &str) {
        let world = self.world;
        if command == "restore" {
            self.begin_restore();
        }
        self.apply().await;
        let record = world.record();
        let (name, member) = fastrand::choice(&record.members).unwrap();
        match command {
            "resize" => world.count.set(any_count()),
            "replace" if record.members.len() > 2 => world.doom(&member.volume_id, "is to be replaced"),
            "roll" => {
                for name in record.members.keys() {
                    self.roll(name).await;
                }
            }
            _ => return,
        }
        world.note(self.name, format!("wants {} members, and looks at {name}", world.count.get()));
        self.apply().await;
    }

    /// Returns once the record is as the cluster file has it, and etcd is as the record has it.
    pub async fn apply(&self) {
        loop {
            pause(1_000..6_000).await;
            self.follow_stacks();
            let record = self.world.record();
            self.launch(&record);
            if is_restoring(&record) {
                self.watch_restore(&record);
                continue;
            }
            self.refund_tickets(&record);
            if self.mend(&record).await {
                return;
            }
        }
    }

    /// Whether there was nothing to do.
    async fn mend(&self, record: &Record) -> bool {
        let world = self.world;
        let is_up = |(name, member): (&String, &Member)| {
            member.state == Active && world.serves(name) && world.node(name).is_some_and(|node| node.has_booted.get())
        };
        let doomed: Vec<_> = record.live().filter(|(_, it)| world.is_doomed(it)).map(|(name, _)| name).collect();
        if !doomed.is_empty() {
            // In the storm, the member has time to do harm first.
            if world.is_calm.get() || chance(30) {
                match self.can_do_without(record, &doomed) {
                    true => self.retire_one(record, &doomed).await,
                    false => self.begin_restore(),
                }
            }
            return false;
        }
        let is_settled = record.members.iter().all(is_up);
        if let Some(surplus) = record.members.keys().rfind(|name| is_settled && !self.wanted().contains(name)) {
            self.retire_one(record, &[surplus]).await;
            return false;
        }
        // etcd takes one learner at a time, and one that the record lacks will never be promoted.
        let is_stray = |peer: &Peer| record.live().all(|(_, member)| member.peer_url() != peer.peer_url);
        let strays = self.listed(record).into_iter().find(|peer| is_stray(peer));
        if let Some(stray) = strays.as_ref().filter(|stray| stray.is_learner)
            && let Some(keeper) = self.gate(record, &[]).await
        {
            self.remove(&keeper.0, stray.id).await;
        }
        is_settled && strays.is_none() && record.members.len() == world.count.get()
    }

    /// Makes active those that have signalled, and gives berths to new members and to those that have given one up.
    fn follow_stacks(&self) {
        let (world, wanted, before) = (self.world, self.wanted(), self.world.record());
        let mut record = (*before).clone();
        for member in record.members.values_mut().filter(|member| matches!(member.state, Founding | Joining)) {
            if world.signalled.borrow().contains(&member.volume_id) {
                member.state = Active;
            }
        }
        for name in &before.vacated {
            // Its stack is deleted first, and its successor is enrolled at the next look.
            if let Some(node) = world.node(name) {
                node.terminate();
                continue;
            }
            record.vacated.remove(name);
            let Member { host, state, .. } = record.members.remove(name).unwrap();
            if state == Restoring || wanted.contains(name) {
                let state = if state == Restoring { Restoring } else { Joining };
                record.members.insert(name.clone(), world.new_berth(name, chance(70).then_some(host), state));
            } else {
                world.etcd.borrow_mut().taken_down.remove(name);
            }
        }
        if record.members.values().all(|member| matches!(member.state, Active | Joining)) {
            for name in wanted {
                record.members.entry(name).or_insert_with_key(|name| world.new_berth(name, None, Joining));
            }
        }
        if record != *before {
            world.write_record(record);
        }
    }

    /// Unlike the CLI, all joiners at once.
    fn launch(&self, record: &Record) {
        for (name, member) in record.live().filter(|(name, _)| !record.vacated.contains(*name)) {
            if self.world.node(name).is_none() && !self.world.is_doomed(member) {
                Node::launch(self.world, name, None);
            }
        }
    }

    fn refund_tickets(&self, record: &Record) {
        let world = self.world;
        let never_served = record.members.values().all(|member| member.state == Founding);
        for (name, member) in record.live().filter(|(_, member)| member.state != Active) {
            let key = world.layout.etcd_ticket(name, record.epoch, &member.volume_id);
            let taker = world.region.lock().objects.get(&key).map(|json| Ticket::from_json(json).unwrap().instance_id);
            let is_spent = taker.is_some_and(|taker| world.node(name).is_none_or(|node| node.id() != taker));
            if !is_spent || world.log_in(&member.volume_id, "data").is_some() {
                continue;
            }
            if member.state == Joining || (never_served && !world.is_doomed(member)) {
                world.note(self.name, format!("gives {name} its ticket back"));
                world.region.lock().objects.remove(&key);
            } else {
                world.doom(&member.volume_id, "has had its ticket spent");
            }
        }
    }

    async fn roll(&self, name: &str) {
        let mut record = self.world.record();
        while self.gate(&record, &[]).await.is_none() {
            pause(1_000..6_000).await;
            record = self.world.record();
        }
        if let Some(node) = self.world.node(name) {
            self.world.etcd.borrow_mut().take_down(node.id());
            node.replace();
        }
    }

    /// etcd's list comes first, and then the record.
    async fn retire_one(&self, record: &Record, leaving: &[&String]) {
        let world = self.world;
        let name = *leaving.iter().min_by_key(|name| world.serves(name)).unwrap();
        let member = &record.members[name];
        // A newcomer that is still booting could enter etcd's list just after it was found not to be there.
        if let Some(node) = world.node(name).filter(|_| member.state != Active) {
            node.terminate();
            pause(14_000..15_000).await;
        }
        let Some((keeper, peers)) = self.gate(record, leaving).await else { return };
        // The CLI replaces no member that serves until an earlier newcomer does.
        if world.serves(name) && record.members.values().any(|other| other.state != Active) {
            return world.doomed.borrow_mut().retain(|volume| *volume != member.volume_id);
        }
        if let Some(peer) = peers.iter().find(|peer| peer.peer_url == member.peer_url()) {
            world.doom(&member.volume_id, "is to leave");
            if !self.remove(&keeper, peer.id).await {
                return;
            }
        }
        pause(50..2_000).await;
        let mut next = (*world.record()).clone();
        if next.epoch == record.epoch && next.members.get(name).is_some_and(|now| now.volume_id == member.volume_id) {
            next.members.insert(name.clone(), Member { state: Retired, ..member.clone() });
            next.renew_berth(name, None);
            world.write_record(next);
        }
    }

    /// A member that stays, and etcd's list, if one agent sees quorum and every voter serving but those `leaving`.
    async fn gate(&self, record: &Record, leaving: &[&String]) -> Option<(Rc<Node>, Vec<Peer>)> {
        let staying: Vec<_> = record.live().filter(|(name, _)| !leaving.contains(name)).collect();
        let witness = self.world.node(fastrand::choice(&staying)?.0).filter(|node| node.has_booted.get())?;
        let members = record.live().map(|(name, member)| (name.clone(), member.client_url())).collect();
        let View { members, peers } = witness.member().survey(Survey { members }).await;
        let peers = peers.filter(|_| self.world.record().epoch == record.epoch && !is_restoring(record))?;
        let votes = |member: &Member| peers.iter().any(|peer| !peer.is_learner && peer.peer_url == member.peer_url());
        let mut voters = staying.iter().filter(|(_, member)| member.state == Active || votes(member));
        voters.all(|(name, member)| votes(member) && members[*name].fault.is_none()).then_some((witness, peers))
    }

    /// The agent goes on if the operator does not.
    async fn remove(&self, keeper: &Rc<Node>, id: u64) -> bool {
        let (answer, answered) = oneshot::channel();
        if self.world.node(&keeper.name).is_some_and(|node| Rc::ptr_eq(&node, keeper)) {
            keeper.start_unit("removal", async move |node| {
                let outcome = node.killable(node.member().remove(Remove { id })).await;
                let _ = answer.send(matches!(outcome, Some(Ok(_))));
            });
            return answered.await == Ok(true);
        }
        false
    }

    fn begin_restore(&self) {
        let (world, mut record) = (self.world, (*self.world.record()).clone());
        let is_gone = |member: &Member| world.region.lock().resource(&member.volume_id).group.is_empty();
        let mut abandoned = BTreeSet::new();
        for (name, member) in record.members.clone() {
            // Also some whose agent is only silent.
            if record.vacated.contains(&name) || is_gone(&member) || (!world.is_calm.get() && chance(10)) {
                abandoned.insert(member.volume_id);
                record.renew_berth(&name, None);
            }
        }
        record.epoch += 1;
        record.members.values_mut().for_each(|member| member.state = Restoring);
        let snapshot = snapshot();
        world.region.lock().objects.insert(world.layout.snapshot_part(&snapshot.name, 0), Vec::new());
        world.doomed.take();
        world.etcd.borrow_mut().taken_down.clear();
        world.write_record(Record { restore: Some(Restore { snapshot, revision: 1, abandoned }), ..record });
    }

    /// It ends once there is quorum, and in the storm may leave stragglers behind.
    fn watch_restore(&self, record: &Record) {
        let world = self.world;
        let awaited: Vec<_> = record.live().filter(|(name, _)| !world.serves(name)).map(|(_, it)| it).collect();
        let is_hopeless = awaited.iter().any(|member| world.is_doomed(member));
        if awaited.len() == record.members.len() {
            if is_hopeless && chance(30) {
                self.begin_restore();
            }
        } else if awaited.is_empty() || ((is_hopeless || !world.is_calm.get()) && chance(20)) {
            awaited.iter().for_each(|member| world.doom(&member.volume_id, "is left behind by the restore"));
            let mut next = record.clone();
            next.members.values_mut().for_each(|member| member.state = Active);
            world.write_record(next);
        }
    }

    /// Whether the voters that stay are a majority.
    fn can_do_without(&self, record: &Record, leaving: &[&String]) -> bool {
        let mut voters: Vec<_> = self.listed(record).into_iter().filter(|it| !it.is_learner).collect();
        let all = voters.len();
        voters.retain(|peer| leaving.iter().all(|name| record.members[*name].peer_url() != peer.peer_url));
        voters.len() * 2 > all
    }

    /// etcd's list, as an onlooker sees it.
    fn listed(&self, record: &Record) -> Vec<Peer> {
        let etcd = self.world.etcd.borrow();
        let cluster = etcd.clusters.iter().find(|cluster| cluster.epoch == record.epoch);
        cluster.map(|cluster| cluster.peers.clone()).unwrap_or_default()
    }

    fn wanted(&self) -> Vec<String> {
        (0..self.world.count.get()).map(|n| format!("etcd-{n}")).collect()
    }
}

fn any_count() -> usize {
    fastrand::choice([1, 3, 3, 3, 3, 5]).unwrap()
}

fn is_restoring(record: &Record) -> bool {
    record.live().any(|(_, member)| member.state == Restoring)
}

fn snapshot() -> Snapshot {
    let (cluster_id, member, reason, etcd_version, berth_version) = Default::default();
    let (name, taken) = ("1/a".into(), OffsetDateTime::UNIX_EPOCH);
    let (epoch, had_quorum, revision) = (1, true, 1);
    let contents = Contents { bytes: 0, digest: Digest::of(b""), parts: Vec::new() };
    Snapshot {
        name,
        cluster_id,
        epoch,
        member,
        taken,
        reason,
        had_quorum,
        revision,
        etcd_version,
        berth_version,
        contents,
    }
}
