//! Model agents, which answer the requests in their groups' mailboxes.

use std::time::Duration;

use berth_shared::{
    census::{self, Census, TakeCensus},
    digest::Digest,
    etcd::{Status, client_url, peer_url},
    mailbox::{Answer, Ask, Mailbox, Request},
    membership::{self, Follow, Remove, Sighting, Survey, View},
    snapshot::{Condition, Contents, Examine, Snapshot, Take},
    versioned::Versioned,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{chance, etcd::Peer, millis, nodes::Node, operator::LAYOUT, world::World};

/// For this long an agent tries a removal that etcd refuses.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone)]
pub struct Posted {
    group: String,
    request: Request,
    by: usize,
    at: Duration,
    /// etcd refuses to change its membership for a while after any member has connected.
    refused_until: Duration,
    answered_by: Vec<String>,
}

pub fn is_change(kind: &str) -> bool {
    [Remove::KIND, Follow::KIND].contains(&kind)
}

impl World {
    /// The kind of the request that this mailbox would add.
    pub fn newly_asked(&self, mailbox: &Mailbox) -> Option<String> {
        mailbox.requests.iter().find(|request| !self.is_posted(request)).map(|request| request.kind.clone())
    }

    pub fn deliver(&mut self, group: &str, mailbox: Mailbox) {
        self.requests.retain(|posted| posted.group != group || mailbox.requests.contains(&posted.request));
        for request in mailbox.requests {
            if self.is_posted(&request) {
                continue;
            }
            if request.kind == Survey::KIND {
                self.run().looked_at = Some(self.run().read_record_at);
            }
            let (group, by, at) = (group.to_owned(), self.current, self.now);
            let refused_until = at + if chance(25) { millis(0..30_000) } else { Duration::ZERO };
            self.requests.push(Posted { group, request, by, at, refused_until, answered_by: Vec::new() });
        }
    }

    pub fn answer_requests(&mut self) {
        let (now, date) = (self.now, self.date().unix_timestamp());
        self.requests.retain(|posted| posted.request.expires > date);
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            if now < node.looks_at || !node.answers() {
                continue;
            }
            node.looks_at = now + if chance(10) { millis(1_000..5_000) } else { millis(0..1_000) };
            let is_open = |posted: &Posted| posted.group == node.group && !posted.answered_by.contains(&node.id);
            let open: Vec<_> = (0..self.requests.len()).filter(|at| is_open(&self.requests[*at])).collect();
            for at in open {
                let (node, posted) = (self.nodes[index].clone(), self.requests[at].clone());
                if let Some(answer) = self.answer(&node, &posted) {
                    self.put(&LAYOUT.answer(&node.group, &posted.request.id, &node.id), answer.to_json());
                    self.requests[at].answered_by.push(node.id);
                }
            }
        }
    }

    fn is_posted(&self, request: &Request) -> bool {
        self.requests.iter().any(|posted| posted.request.id == request.id)
    }

    /// `None` while the agent is still at it.
    fn answer(&mut self, node: &Node, posted: &Posted) -> Option<Answer> {
        let (own, body) = (self.running_on(node).cloned(), &posted.request.body);
        let has_quorum = own.as_ref().is_some_and(|own| self.serves(own));
        Some(match posted.request.kind.as_str() {
            Survey::KIND => done(self.view(Survey::deserialize(body).unwrap(), has_quorum)),
            Examine::KIND => done(Condition { has_quorum, revision: own.map(|_| 1), ..Condition::default() }),
            Take::KIND if has_quorum || (own.is_some() && !Take::deserialize(body).unwrap().needs_quorum) => {
                self.runs[posted.by].has_snapshot = true;
                done(self.snapshot(node))
            }
            Remove::KIND if has_quorum && self.remove(Remove::deserialize(body).unwrap().id, posted) => done(()),
            Remove::KIND if self.now < posted.at + REMOVAL_PATIENCE => return None,
            Follow::KIND if self.has_quorum() => done(()),
            TakeCensus::KIND if node.is_ready() && self.has_quorum() => done(self.census()),
            _ => Answer::Failed { cause: "etcd does not serve".into(), remedy: None },
        })
    }

    fn view(&self, Survey { members }: Survey, has_quorum: bool) -> View {
        let sighting = |url: &str| {
            let found = self.peers.iter().find(|peer| client_url(&peer.host) == url && self.runs(peer));
            let status = |peer: &Peer| Status {
                id: peer.id,
                leader: self.leader,
                is_learner: peer.is_learner,
                ..Status::default()
            };
            let fault = (!found.is_some_and(|peer| self.serves(peer))).then(|| "no answer in time".into());
            Sighting { status: found.map(status), fault }
        };
        let listed = |Peer { id, name, host, is_learner, .. }: Peer| membership::Peer {
            id,
            name,
            peer_url: peer_url(&host),
            client_url: Some(client_url(&host)),
            is_learner,
        };
        View {
            members: members.into_iter().map(|(name, url)| (name, sighting(&url))).collect(),
            peers: has_quorum.then(|| self.peers.iter().cloned().map(listed).collect()),
        }
    }

    /// etcd itself refuses a removal that would leave no quorum.
    fn remove(&mut self, id: u64, posted: &Posted) -> bool {
        let Some(name) = self.peer(id).map(|peer| peer.name.clone()) else { return true };
        let staying: Vec<_> = self.voters().filter(|peer| peer.id != id).map(|peer| self.runs(peer)).collect();
        if self.now < posted.refused_until || staying.iter().filter(|runs| **runs).count() * 2 <= staying.len() {
            return false;
        }
        self.check_removal(id, posted.by);
        self.note(format_args!("{name} is removed from etcd"));
        self.peers.retain(|peer| peer.id != id);
        true
    }

    fn snapshot(&self, node: &Node) -> Snapshot {
        let (cluster_id, reason, etcd_version, berth_version) = Default::default();
        Snapshot {
            name: Snapshot::new_name(1, self.date(), 0),
            cluster_id,
            epoch: 1,
            member: node.group.clone(),
            taken: self.date(),
            reason,
            had_quorum: self.has_quorum(),
            revision: 1,
            etcd_version,
            berth_version,
            contents: Contents { bytes: 0, digest: Digest::of(b""), parts: Vec::new() },
        }
    }

    fn census(&self) -> Census {
        let node =
            |node: &Node| census::Node { instance: node.id.clone(), is_ready: node.is_ready(), ..Default::default() };
        Census { nodes: self.nodes.iter().filter(|node| node.has_signalled).map(node).collect(), ..Census::default() }
    }
}

fn done(reply: impl Serialize) -> Answer {
    Answer::Done(json!(reply))
}
