//! What the members' views add up to, and which changes of membership that allows.

use std::collections::BTreeMap;

use berth_model::StackKind;
use berth_shared::{
    etcd::{MemberState, Record, Status, replace_command},
    membership::{Peer, View},
};

use super::resize;
use crate::{
    decide::rollout::{next_member, quorum_is_lost},
    error::Problem,
    text::list,
};

const DAMAGE_ALARM: &str = "CORRUPT";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// A voter that has answered a linearizable read.
    Serving(Status),
    Down {
        status: Option<Status>,
        why: String,
    },
    /// It has a node whose boot found it healthy, and no agent has said more. Silence is no sign that etcd is down.
    Unheard,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    pub members: BTreeMap<String, Standing>,
    /// etcd's own member list, if a quorum confirmed it.
    pub peers: Option<Vec<Peer>>,
}

/// What Auto Scaling and the boot reports say of a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    NoNode,
    Booting,
    Booted,
}

/// Whose node may be replaced now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Turn {
    One(StackKind),
    /// etcd is down until it has a new node.
    Indispensable(StackKind),
    /// Without quorum, one alone could never signal.
    AllThatAreDown(Vec<StackKind>),
}

impl Standing {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Serving(status) => Some(status),
            Self::Down { status, .. } => status.as_ref(),
            Self::Unheard => None,
        }
    }

    /// A node that cannot reach its own etcd may lack its certificates, so it is no witness against its peers.
    fn of(name: &str, presence: Presence, views: &BTreeMap<String, View>) -> Self {
        let is_witness = |(witness, view): &(&String, &View)| {
            *witness == name || view.members.get(*witness).is_some_and(|own| own.status.is_some())
        };
        let sightings = views.iter().filter(is_witness).filter_map(|(_, view)| view.members.get(name));
        let best = sightings.max_by_key(|sighting| (sighting.fault.is_none(), sighting.status.is_some()));
        let down = |status: Option<&Status>, why: &str| Self::Down { status: status.cloned(), why: why.into() };
        match (best.map(|sighting| (sighting.status.as_ref(), sighting.fault.as_deref())), presence) {
            (Some((Some(status), _)), _) if status.is_learner => down(Some(status), "it is still a learner"),
            (Some((Some(status), None)), _) => Self::Serving(status.clone()),
            (Some((Some(status), _)), _) if status.alarms.contains(DAMAGE_ALARM) => {
                down(Some(status), "etcd has found damaged data")
            }
            (Some((Some(status), _)), _) if status.leader == 0 => down(Some(status), "it has no leader"),
            (None | Some((None, _)), Presence::NoNode) => down(None, "it has no node in service"),
            (Some((status, fault)), _) => down(status, fault.unwrap_or_default()),
            (None, Presence::Booting) => down(None, "its node has not started etcd"),
            (None, Presence::Booted) => Self::Unheard,
        }
    }
}

impl Health {
    /// `views` are by the member that gave them.
    pub fn of(presences: &BTreeMap<String, Presence>, views: &BTreeMap<String, View>) -> Self {
        let members = presences.iter().map(|(name, presence)| (name.clone(), Standing::of(name, *presence, views)));
        Self { members: members.collect(), peers: views.values().find_map(|view| view.peers.clone()) }
    }

    pub fn has_quorum(&self) -> bool {
        self.peers.is_some()
    }

    pub fn serving(&self) -> impl Iterator<Item = &String> {
        self.members.keys().filter(|name| self.serves(name))
    }

    pub fn serves(&self, name: &str) -> bool {
        matches!(self.members.get(name), Some(Standing::Serving(_)))
    }

    pub fn is_down(&self, name: &str) -> bool {
        matches!(self.members.get(name), Some(Standing::Down { .. }))
    }

    pub fn leads(&self, name: &str) -> bool {
        self.members.get(name).and_then(Standing::status).is_some_and(|status| status.leader == status.id)
    }

    /// etcd's member list, each entry with its name in the record. One that has not started has no name of its own.
    pub fn listed<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (Option<&'a String>, &'a Peer)> {
        self.peers.iter().flatten().map(|peer| {
            (record.live().find(|(_, member)| member.peer_url() == peer.peer_url).map(|(name, _)| name), peer)
        })
    }

    /// The leader goes last, so that it hands over only once.
    pub fn turn(&self, record: &Record, waiting: &[StackKind]) -> Result<Turn, Problem> {
        // A newcomer that has no stack yet holds up nobody, unless it has been given a vote.
        let counted =
            record.live().filter(|(name, member)| member.state != MemberState::Joining || self.votes(record, name));
        let members: Vec<_> = counted.filter_map(|(name, _)| StackKind::from_suffix(name)).collect();
        let mut broken: Vec<_> = members.iter().filter(|member| self.is_down(&member.suffix())).cloned().collect();
        // One that is only slow may be what keeps the quorum.
        let is_dead = |member: &StackKind| self.members[&member.suffix()].status().is_none();
        if self.has_quorum() && broken.iter().any(is_dead) {
            broken.retain(is_dead);
        }

        let absent = record.members.keys().find(|name| members.iter().all(|member| member.suffix() != **name));
        let mut waiting = waiting.to_vec();
        waiting.sort_by_key(|member| self.leads(&member.suffix()));
        let next = next_member(&waiting, &broken)?.clone();
        Ok(if !self.has_quorum() && members.len() > 1 && quorum_is_lost(broken.len(), members.len()) {
            Turn::AllThatAreDown(broken.into_iter().filter(|member| waiting.contains(member)).collect())
        } else if let Some(third) = absent.filter(|_| members.len() == 2 && broken.is_empty()) {
            let cause = format!("not updating {}: until a third member has joined, etcd needs both", next.suffix());
            return Err(Problem::failed(cause).remedy(format!(
                "run berth apply, which lets it join. If a failed rollback stops that, run {}",
                replace_command(third)
            )));
        } else if members.len() < 3 && broken.is_empty() {
            Turn::Indispensable(next)
        } else {
            Turn::One(next)
        })
    }

    /// A new node signals only with quorum. So none may be launched while that waits for members that have no stack:
    /// its update and its rollback would both fail. `stackless` leaves out newcomers that have not begun to join.
    pub fn check_stackless(&self, record: &Record, stackless: &[String]) -> Result<(), Problem> {
        let missing = established(record).filter(|name| stackless.contains(name)).count();
        let lacks_newcomer = stackless.len() > missing && self.newcomer_has_cost_quorum(record);
        if self.has_quorum() || (missing * 2 < established(record).count() && !lacks_newcomer) {
            return Ok(());
        }
        let only: String = stackless.iter().map(|name| format!(" --only {name}")).collect();
        Err(Problem::failed(format!("refused: etcd has no quorum without {}", list(stackless)))
            .remedy(format!("first run berth apply{only}. If that does not bring it back, run berth etcd restore")))
    }

    /// Membership changes only with quorum, and with every voter serving but those that are `leaving`.
    /// Returns one that stays.
    pub fn check_change(&self, record: &Record, leaving: &[String]) -> Result<String, Problem> {
        self.check_newcomers(record, leaving)?;
        self.check_quorum()?;
        let mut keeper = None;
        for (name, peer) in self.listed(record).filter(|(_, peer)| !peer.is_learner) {
            match name {
                Some(name) if leaving.contains(name) => {}
                Some(name) if self.serves(name) => keeper = keeper.or(Some(name)),
                Some(name) => return Err(self.is_in_the_way(name, leaving)),
                None => {
                    let cause = format!("refused: etcd has a voter at {}, which its record lacks", peer.peer_url);
                    return Err(Problem::failed(cause).remedy("it was added outside berth: remove it the same way"));
                }
            }
        }
        keeper.cloned().ok_or_else(|| {
            Problem::failed(format!("refused: without {}, no member would be left with the data", list(leaving)))
                .remedy("raise etcd.count first, or go back to a snapshot with berth etcd restore")
        })
    }

    /// Those that are replaced are all out at once, so the rest must be a majority.
    pub fn check_replacement(&self, record: &Record, leaving: &[String]) -> Result<String, Problem> {
        let keeper = self.check_change(record, leaving)?;
        let voters: Vec<_> = self.listed(record).filter(|(_, peer)| !peer.is_learner).collect();
        let staying = voters.iter().filter(|(name, _)| name.is_some_and(|name| !leaving.contains(name))).count();
        if staying * 2 <= voters.len() {
            let cause = format!("refused: only {staying} of {} members would stay, which is no quorum", voters.len());
            return Err(Problem::failed(cause).remedy("replace fewer members at a time"));
        }
        // etcd takes one learner at a time.
        let learners = self.listed(record).filter(|(_, peer)| peer.is_learner);
        match learners.filter_map(|(name, _)| name).find(|name| !leaving.contains(name)) {
            Some(learner) => Err(self.is_in_the_way(learner, leaving)),
            None => Ok(keeper),
        }
    }

    /// One whose stack failed just after it was given a vote needs nothing but a new node.
    fn check_newcomers(&self, record: &Record, leaving: &[String]) -> Result<(), Problem> {
        let mut newcomers = record.live().filter(|(_, it)| it.state == MemberState::Joining);
        let has_cost_quorum = self.newcomer_has_cost_quorum(record);
        let is_missed = |name| has_cost_quorum || (self.votes(record, name) && !leaving.contains(name));
        match newcomers.find(|(name, _)| self.is_down(name) && is_missed(*name)) {
            Some((name, _)) if resize::fits_a_count(record) => {
                let cause = format!("refused: etcd needs {name}, which has not finished joining: {}", self.why(name));
                let count = record.members.len();
                Err(Problem::failed(cause).remedy(format!(
                    "first run berth apply with etcd.count: {count}, or if its volume is lost, {}",
                    replace_command(name)
                )))
            }
            _ => Ok(()),
        }
    }

    /// With no quorum to ask, a vote shows only in that the others would be a majority without it.
    fn newcomer_has_cost_quorum(&self, record: &Record) -> bool {
        let running = established(record).filter(|name| self.members.get(*name).and_then(Standing::status).is_some());
        !self.has_quorum() && running.count() * 2 > established(record).count()
    }

    fn votes(&self, record: &Record, name: &String) -> bool {
        self.listed(record).any(|(its, peer)| its == Some(name) && !peer.is_learner)
    }

    fn check_quorum(&self) -> Result<(), Problem> {
        if self.has_quorum() {
            return Ok(());
        }
        if self.members.values().any(|standing| *standing == Standing::Unheard) {
            let problem = Problem::failed("refused: the agents of etcd's members do not answer");
            return Err(problem.remedy("see berth status. berth roll etcd gives them new nodes"));
        }
        let states = self.members.keys().map(|name| format!("\n    {name}: {}", self.why(name)));
        Err(Problem::failed(format!("refused: etcd has no quorum{}", states.collect::<String>()))
            .remedy("bring back a majority of the members. If their volumes are lost, run berth etcd restore"))
    }

    fn is_in_the_way(&self, name: &str, leaving: &[String]) -> Problem {
        let cause = format!("refused: a change could cost etcd its quorum while {name} is down: {}", self.why(name));
        let together = if leaving.is_empty() { "" } else { ", naming every member that is down" };
        Problem::failed(cause).remedy(format!("bring {name} back, or run {}{together}", replace_command(name)))
    }

    pub fn why(&self, name: &str) -> &str {
        match self.members.get(name) {
            Some(Standing::Serving(_)) => "healthy",
            Some(Standing::Down { why, .. }) => why,
            Some(Standing::Unheard) | None => "its agent does not answer",
        }
    }
}

/// The live members that are not newcomers.
fn established(record: &Record) -> impl Iterator<Item = &String> {
    record.live().filter(|(_, member)| member.state != MemberState::Joining).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use berth_shared::{
        etcd::{Member, peer_url},
        membership::Sighting,
    };

    use super::*;

    fn name(index: usize) -> String {
        format!("etcd-{index}")
    }

    fn record(count: usize) -> Record {
        let member = |n| (name(n), Member { volume_id: format!("vol-{n}"), host: name(n), state: MemberState::Active });
        Record { members: (0..count).map(member).collect(), ..Record::default() }
    }

    /// A letter for each member: Serves, is Down, Learns, or votes but is Tardy.
    fn view(letters: &str) -> View {
        let has_quorum = letters.matches(['S', 'T']).count() * 2 > letters.replace('L', "").len();
        let sighting = |letter| Sighting {
            status: (letter != 'D').then(|| Status { is_learner: letter == 'L', ..Status::default() }),
            fault: (letter != 'S' || !has_quorum).then(|| "refused".into()),
        };
        let peer = |(n, letter): (usize, char)| Peer {
            id: n as u64,
            name: name(n),
            peer_url: peer_url(&name(n)),
            client_url: None,
            is_learner: letter == 'L',
        };
        View {
            members: letters.char_indices().map(|(n, letter)| (name(n), sighting(letter))).collect(),
            peers: has_quorum.then(|| letters.char_indices().map(peer).collect()),
        }
    }

    fn health(count: usize, views: &[(usize, &str)]) -> Health {
        let views = views.iter().map(|(witness, letters)| (name(*witness), view(letters))).collect();
        Health::of(&(0..count).map(|n| (name(n), Presence::Booted)).collect(), &views)
    }

    fn replacing(letters: &str, leaving: &[usize]) -> String {
        let health = health(letters.len(), &[(letters.find('S').unwrap(), letters)]);
        let leaving: Vec<_> = leaving.iter().copied().map(name).collect();
        health.check_replacement(&record(letters.len()), &leaving).unwrap_or_else(|problem| problem.to_string())
    }

    // ETCD-5
    #[test]
    fn a_silent_agent_does_not_make_its_member_the_broken_one() {
        let down = |views| (0..3).map(|n| health(3, views).is_down(&name(n))).collect::<Vec<_>>();
        assert_eq!(down(&[]), [false; 3]);
        assert_eq!(down(&[(0, "SSD")]), [false, false, true]);
        assert_eq!(down(&[(0, "DDD")]), [true, false, false]);
        assert_eq!(down(&[(0, "SSD"), (2, "DSS")]), [false; 3]);
    }

    #[test]
    fn members_go_together_only_once_quorum_is_lost() {
        let turn = |letters: &str, waiting: &[usize]| {
            let waiting: Vec<_> = waiting.iter().copied().map(StackKind::Etcd).collect();
            health(letters.len(), &[(0, letters)]).turn(&record(letters.len()), &waiting).ok()
        };
        assert_eq!(turn("STT", &[0, 1, 2]), Some(Turn::One(StackKind::Etcd(1))));
        assert_eq!(turn("STD", &[0, 1, 2]), Some(Turn::One(StackKind::Etcd(2))));
        assert_eq!(turn("STD", &[0, 1]), None);
        assert_eq!(turn("SDD", &[1, 2]), Some(Turn::AllThatAreDown(vec![StackKind::Etcd(1), StackKind::Etcd(2)])));
        assert_eq!(turn("S", &[0]), Some(Turn::Indispensable(StackKind::Etcd(0))));
    }

    #[test]
    fn two_of_three_are_left_alone_and_the_refusal_has_a_way_past_a_failed_rollback() {
        let mut record = record(3);
        resize::retire(&mut record, "etcd-2", None);
        let refusal = health(2, &[(0, "SS")]).turn(&record, &[StackKind::Etcd(1)]).unwrap_err().to_string();
        assert!(refusal.contains("etcd needs both") && refusal.contains("berth etcd replace 2"), "{refusal}");
    }

    #[test]
    fn no_member_is_rolled_while_half_have_no_stack() {
        let check = |letters: &str, stackless: &[String]| {
            health(letters.len(), &[(0, letters)]).check_stackless(&record(letters.len()), stackless)
        };
        assert_eq!(check("SDD", &[name(1)]), Ok(()));
        assert!(check("SD", &[name(1)]).is_err());
        let refusal = check("SDD", &[name(1), name(2)]).unwrap_err().to_string();
        assert!(refusal.contains("berth apply --only etcd-1 --only etcd-2"), "{refusal}");
    }

    #[test]
    fn a_member_is_replaced_only_if_a_healthy_majority_stays() {
        assert_eq!(replacing("DSS", &[0]), "etcd-1");
        assert_eq!(replacing("SSS", &[1]), "etcd-0");
        assert_eq!(replacing("SDSSD", &[1, 4]), "etcd-0");
        assert_eq!(replacing("SL", &[1]), "etcd-0");
        assert!(replacing("SSD", &[1]).contains("while etcd-2 is down"));
        assert!(replacing("SDSSD", &[1]).contains("berth etcd replace 4, naming every member"));
        assert!(replacing("SSSL", &[1]).contains("still a learner"));
        assert!(replacing("SSD", &[1, 2]).contains("only 1 of 3"));
        assert!(replacing("S", &[0]).contains("berth etcd restore"));
    }

    #[test]
    fn lost_quorum_names_restore_and_mere_silence_does_not() {
        assert!(replacing("SDD", &[1, 2]).contains("berth etcd restore"));
        let refusal = health(3, &[]).check_change(&record(3), &[]).unwrap_err().to_string();
        assert!(refusal.contains("do not answer") && !refusal.contains("restore"), "{refusal}");
    }

    #[test]
    fn a_newcomer_that_has_a_vote_and_no_node_is_mended_by_apply_and_not_by_a_restore() {
        let refusal = |letters: &str, joining: &[usize]| {
            let mut record = record(3);
            joining.iter().for_each(|n| record.members.get_mut(&name(*n)).unwrap().state = MemberState::Joining);
            health(3, &[(0, letters)]).check_change(&record, &[]).unwrap_err().to_string()
        };
        assert!(refusal("SD", &[1, 2]).contains("berth apply with etcd.count: 3"));
        assert!(refusal("SSD", &[2]).contains("berth apply with etcd.count: 3"));
        assert!(refusal("SDD", &[2]).contains("berth etcd restore"));
    }

    #[test]
    fn a_voter_that_the_record_lacks_stops_every_change() {
        let refusal = health(2, &[(0, "SSS")]).check_change(&record(2), &[]).unwrap_err().to_string();
        assert!(refusal.contains("https://etcd-2:2380"), "{refusal}");
    }
}
