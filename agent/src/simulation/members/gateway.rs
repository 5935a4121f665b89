//! etcd's answers, in its own JSON, with the checks that it makes before its membership changes.

use std::{future::pending, rc::Rc, time::Duration};

use berth_shared::membership::Peer;
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::timeout};

use super::{etcd::Etcd, world::World};
use crate::{
    host::etcd::Gateway,
    problem::{Problem, Result},
    simulation::{chance, pause},
};

/// For so long a member must have been in touch to count as healthy.
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);

type Reply = Result<Value, &'static str>;

#[derive(Clone)]
pub struct Network {
    pub world: Rc<World>,
    pub instance: String,
}

impl Gateway for Network {
    async fn send(&self, url: &str, body: Option<Value>) -> Result<Value> {
        let exchange = async {
            match url.contains("/member/") && !url.ends_with("/list") {
                // A change that has been asked for is made even if the asker dies.
                true => spawn_local(self.clone().change(url.into(), body.unwrap())).await.unwrap(),
                false => self.ask(url, &body.unwrap_or_default()).await,
            }
        };
        let reply = timeout(Duration::from_secs(10), exchange).await.unwrap_or(Err("timed out"));
        reply.map_err(|cause| Problem::waiting(format!("{url}: {cause}")))
    }
}

impl Network {
    async fn ask(&self, url: &str, body: &Value) -> Reply {
        pause(2..3).await;
        let reply = self.world.etcd.borrow_mut().answer(&self.instance, url, body);
        let Some(reply) = reply else { return pending().await };
        reply
    }

    async fn change(self, url: String, body: Value) -> Reply {
        let faults = self.world.region.lock().faults;
        if chance(faults.late_request) {
            pause(8_000..13_000).await;
        }
        let reply = self.ask(&url, &body).await;
        self.world.change_etcd(|_| {});
        self.world.note(&self.instance, format!("{url} {body}: {}", reply.as_ref().err().unwrap_or(&"ok")));
        if chance(2 * faults.lost_reply) { Err("connection reset") } else { reply }
    }
}

impl Etcd {
    /// `None` for a call that hangs.
    fn answer(&mut self, caller: &str, url: &str, body: &Value) -> Option<Reply> {
        let Some((instance, server)) = self.reach(caller, url) else { return Some(Err("connection refused")) };
        let (log, call) = (&self.logs[server.log], url.rsplit('/').next().unwrap());
        let (cluster, leader) = (log.cluster, server.in_touch_since.map_or(0, |_| self.clusters[log.cluster].leader));
        let is_learner = log.known.iter().any(|peer| peer.id == log.member && peer.is_learner);
        let id = |name: &str| body[name].as_str().unwrap().parse::<u64>().unwrap();
        Some(match call {
            "members" => {
                Ok(log.known.iter().map(|peer| json!({"id": peer.id, "isLearner": peer.is_learner})).collect())
            }
            _ if !server.is_ready => return None,
            "status" => {
                let header = json!({"member_id": log.member.to_string()});
                Ok(json!({"header": header, "leader": leader.to_string(), "isLearner": is_learner}))
            }
            _ if is_learner => Err("rpc not supported for learner"),
            _ if self.serving(instance).is_none() => return None,
            "range" => Ok(Value::Null),
            "list" => Ok(self.list(cluster)),
            "transfer-leadership" if leader != log.member => Err("not leader"),
            "transfer-leadership" => {
                self.clusters[cluster].leader = id("targetID");
                Ok(Value::Null)
            }
            "add" => self.add(cluster, body["peerURLs"][0].as_str().unwrap(), body["isLearner"] == true),
            "promote" => self.promote(cluster, id("ID")),
            "remove" => self.remove(cluster, id("ID")),
            _ => panic!("{url} is not simulated"),
        })
    }

    fn list(&self, cluster: usize) -> Value {
        let member = |Peer { id, name, peer_url, client_url, is_learner }: &Peer| {
            json!({
                "ID": id.to_string(), "name": name, "isLearner": is_learner,
                "peerURLs": [peer_url], "clientURLs": Vec::from_iter(client_url),
            })
        };
        json!({"members": Vec::from_iter(self.clusters[cluster].peers.iter().map(member))})
    }

    fn add(&mut self, cluster: usize, url: &str, is_learner: bool) -> Reply {
        let peers = &self.clusters[cluster].peers;
        if peers.iter().any(|peer| !peer.is_learner && self.healthy(peer.id).is_none()) {
            return Err("unhealthy cluster");
        } else if peers.iter().any(|peer| peer.peer_url == url) {
            return Err("Peer URLs already exists");
        } else if is_learner && peers.iter().any(|peer| peer.is_learner) {
            return Err("too many learner members in cluster");
        }
        let peer = self.new_peer("", url, is_learner);
        self.clusters[cluster].peers.push(peer);
        Ok(self.list(cluster))
    }

    fn promote(&mut self, cluster: usize, id: u64) -> Reply {
        self.healthy(id).ok_or("can only promote a learner member which is in sync with leader")?;
        let learner = self.clusters[cluster].peers.iter_mut().find(|peer| peer.id == id && peer.is_learner);
        learner.ok_or("can only promote a learner member")?.is_learner = false;
        Ok(Value::Null)
    }

    fn remove(&mut self, cluster: usize, id: u64) -> Reply {
        let peers = &self.clusters[cluster].peers;
        let leaver = peers.iter().find(|peer| peer.id == id).ok_or("member not found")?;
        let staying: Vec<_> = peers.iter().filter(|peer| !peer.is_learner && peer.id != id).collect();
        let healthy = staying.iter().filter(|peer| self.healthy(peer.id).is_some()).count();
        if !leaver.is_learner && healthy * 2 <= staying.len() {
            return Err("unhealthy cluster");
        }
        if let Some(instance) = self.healthy(id).cloned() {
            self.take_down(&instance);
        }
        self.clusters[cluster].peers.retain(|peer| peer.id != id);
        Ok(Value::Null)
    }

    /// The member's instance.
    fn healthy(&self, member: u64) -> Option<&String> {
        let mut running = self.servers.iter().filter(|(_, server)| self.logs[server.log].member == member);
        let found = running.find(|(_, server)| server.in_touch_since.is_some_and(|at| at.elapsed() >= HEALTH_INTERVAL));
        found.map(|(instance, _)| instance)
    }
}
