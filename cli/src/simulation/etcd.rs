//! etcd's member list and quorum, and a member's boot as the manual's table has it.

use std::time::Duration;

use berth_shared::etcd::{Member, MemberState};

use super::{
    nodes::{Node, Trouble},
    operator::LAYOUT,
    world::World,
};
use crate::aws::ec2;

#[derive(Clone)]
pub struct Volume {
    pub id: String,
    pub is_lost: bool,
    berth: String,
    formatted_at: Option<Duration>,
    /// The id of the member whose data it holds.
    data: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Peer {
    pub id: u64,
    pub name: String,
    pub host: String,
    pub volume_id: String,
    pub is_learner: bool,
    pub down_since: Option<Duration>,
    /// It is down because a command took it down.
    pub is_down_by_us: bool,
    /// The last moment at which it did not serve.
    pub unwell_at: Duration,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Holding,
    /// It has the ticket, and does not read the record again.
    Admitted(Member),
    Running(u64),
}

impl Volume {
    pub fn new(id: String, berth: &str) -> Self {
        Self { id, is_lost: false, berth: berth.into(), formatted_at: None, data: None }
    }
}

impl World {
    pub fn describe_volumes(&self) -> Vec<ec2::Volume> {
        let time = self.as_of();
        let describe = |volume: &Volume| ec2::Volume {
            id: volume.id.clone(),
            berth: volume.berth.clone(),
            formatted: volume.formatted_at.is_some_and(|since| since <= time),
            ..ec2::Volume::default()
        };
        self.volumes.iter().filter(|volume| !volume.is_lost).map(describe).collect()
    }

    pub fn peer(&self, id: u64) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| !peer.is_learner)
    }

    /// The member that the node's etcd is, if that runs.
    pub fn running_on(&self, node: &Node) -> Option<&Peer> {
        match node.stage {
            Stage::Running(id) if !node.has(Trouble::Crashed) && !node.has(Trouble::Stopped) => self.peer(id),
            _ => None,
        }
    }

    pub fn runs(&self, peer: &Peer) -> bool {
        self.nodes.iter().any(|node| node.stage == Stage::Running(peer.id) && self.running_on(node).is_some())
    }

    pub fn has_quorum(&self) -> bool {
        let running = self.nodes.iter().filter_map(|node| self.running_on(node)).filter(|peer| !peer.is_learner);
        running.count() * 2 > self.voters().count()
    }

    pub fn serves(&self, peer: &Peer) -> bool {
        !peer.is_learner && self.runs(peer) && self.has_quorum()
    }

    pub fn is_lost(&self, volume_id: &str) -> bool {
        self.volumes.iter().any(|volume| volume.id == volume_id && volume.is_lost)
    }

    pub fn is_blank(&self, volume_id: &str) -> bool {
        self.volumes.iter().any(|volume| volume.id == volume_id && volume.data.is_none())
    }

    /// Only one that the cluster can spare.
    pub fn lose_a_volume(&mut self) {
        if self.voters().count() < 3 || !self.voters().all(|peer| self.runs(peer)) {
            return;
        }
        self.lose_volume_of(&self.peers[fastrand::usize(..self.peers.len())].name.clone());
    }

    pub fn lose_volume_of(&mut self, name: &str) {
        let volume_id = self.peers.iter().find(|peer| peer.name == name).unwrap().volume_id.clone();
        self.note(format_args!("{name} loses {volume_id}"));
        self.volume(&volume_id).is_lost = true;
        for node in self.nodes.iter_mut().filter(|node| node.group == name) {
            node.stage = Stage::Holding;
        }
    }

    pub fn advance_etcd(&mut self) {
        let (now, has_quorum) = (self.now, self.has_quorum());
        let running: Vec<_> =
            self.nodes.iter().filter_map(|node| Some((self.running_on(node)?.id, node.answers()))).collect();
        for peer in &mut self.peers {
            let runs = running.iter().any(|(id, _)| *id == peer.id);
            peer.down_since = if runs { None } else { peer.down_since.or(Some(now)) };
            peer.is_down_by_us &= !runs;
            if !runs || !has_quorum || peer.is_learner {
                peer.unwell_at = now;
            }
        }
        if running.iter().all(|(_, answers)| !answers) {
            self.unheard_at = now;
        }
        if self.peer(self.leader).is_none_or(|leader| leader.unwell_at == now) {
            let candidates: Vec<_> =
                self.peers.iter().filter(|peer| peer.unwell_at < now).map(|peer| peer.id).collect();
            self.leader = fastrand::choice(candidates).unwrap_or(0);
        }
    }

    /// Takes one step, and says whether the member now serves with quorum.
    pub fn boot_member(&mut self, index: usize) -> bool {
        let Node { group: name, stage, .. } = self.nodes[index].clone();
        let next = match stage {
            Stage::Holding => self.admit(&name),
            Stage::Admitted(member) => self.join(&name, &member),
            Stage::Running(id) => {
                let has_quorum = self.has_quorum();
                let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == id && has_quorum) else { return false };
                if std::mem::take(&mut peer.is_learner) {
                    self.note(format_args!("{name} is promoted"));
                    return false;
                }
                return true;
            }
        };
        if let Some(next) = next {
            self.nodes[index].stage = next;
        }
        false
    }

    fn admit(&mut self, name: &str) -> Option<Stage> {
        let record = self.record.as_ref()?;
        let member = record.live().find(|(its, _)| *its == name)?.1.clone();
        let ticket = LAYOUT.etcd_ticket(name, record.epoch, &member.volume_id);
        let may_begin = match member.state {
            MemberState::Founding => true,
            MemberState::Joining => self.has_quorum(),
            _ => false,
        };
        let is_barred = !may_begin || self.objects.contains_key(&ticket);
        match *self.volume(&member.volume_id) {
            Volume { is_lost: true, .. } => return None,
            Volume { data: Some(id), .. } => return Some(Stage::Running(id)),
            _ if is_barred => return None,
            _ => {}
        }
        self.put(&ticket, Vec::new());
        self.volume(&member.volume_id).formatted_at = Some(self.now);
        if member.state == MemberState::Joining {
            return Some(Stage::Admitted(member));
        }
        if self.peers.is_empty() {
            self.record.clone()?.members.iter().for_each(|(name, founder)| self.add_peer(name, founder, false));
        }
        self.join(name, &member)
    }

    /// etcd takes one learner at a time, and only while every voter is connected.
    fn join(&mut self, name: &str, member: &Member) -> Option<Stage> {
        if let Some(id) = self.peers.iter().find(|peer| peer.volume_id == member.volume_id).map(|peer| peer.id) {
            self.volume(&member.volume_id).data = Some(id);
            return Some(Stage::Running(id));
        }
        if self.peers.iter().all(|peer| self.serves(peer) && peer.host != member.host) {
            self.note(format_args!("{name} joins as a learner"));
            self.add_peer(name, member, true);
        }
        None
    }

    fn add_peer(&mut self, name: &str, member: &Member, is_learner: bool) {
        let (id, Member { volume_id, host, .. }) = (self.serial(), member.clone());
        self.peers.push(Peer { id, name: name.into(), host, volume_id, is_learner, ..Peer::default() });
    }

    fn volume(&mut self, id: &str) -> &mut Volume {
        self.volumes.iter_mut().find(|volume| volume.id == id).unwrap()
    }
}
