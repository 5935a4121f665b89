//! A model of etcd: clusters, their voters and learners, and each member's log. Like etcd, it lets a caller do harm.

use std::collections::{BTreeMap, BTreeSet};

use berth_shared::{
    etcd::{client_url, peer_url},
    membership::Peer,
};
use tokio::time::Instant;

use crate::simulation::region::Region;

pub struct Cluster {
    /// The token and the founders' URLs, of which etcd's cluster id is a hash.
    id: (String, BTreeSet<String>),
    pub epoch: u64,
    /// As a quorum last agreed on them.
    pub peers: Vec<Peer>,
    /// Zero without quorum.
    pub leader: u64,
    /// For each member, the log from which it has answered its peers.
    promised: BTreeMap<u64, usize>,
}

/// What is in one data folder.
pub struct Log {
    pub cluster: usize,
    pub member: u64,
    pub volume: String,
    /// The members, as this one last heard of them.
    pub known: Vec<Peer>,
    /// To a fault.
    pub is_lost: bool,
}

/// A running etcd.
pub struct Server {
    pub name: String,
    pub host: String,
    pub log: usize,
    /// It answers no client until it has once been in touch with a quorum.
    pub is_ready: bool,
    pub in_touch_since: Option<Instant>,
}

pub struct Etcd {
    region: Region,
    pub clusters: Vec<Cluster>,
    pub logs: Vec<Log>,
    /// By instance.
    pub servers: BTreeMap<String, Server>,
    /// Instances that reach each other, and none of the rest.
    pub apart: BTreeSet<String>,
    /// Members that served until berth stopped or removed them, and have not served since.
    pub taken_down: BTreeSet<String>,
    served: BTreeSet<usize>,
    last_id: u64,
}

impl Etcd {
    pub fn new(region: Region) -> Self {
        let (clusters, logs, servers, apart, taken_down, served, last_id) = Default::default();
        Self { region, clusters, logs, servers, apart, taken_down, served, last_id }
    }

    pub fn new_peer(&mut self, name: &str, url: &str, is_learner: bool) -> Peer {
        self.last_id += 1;
        Peer { id: self.last_id, name: name.into(), peer_url: url.into(), client_url: None, is_learner }
    }

    /// All who give the same `name=url` list and token get the same cluster, and the same ids.
    pub fn cluster_of(&mut self, list: &str, token: &str) -> usize {
        let id = (token.to_owned(), urls(list));
        self.clusters.iter().position(|cluster| cluster.id == id).unwrap_or_else(|| {
            let entries = list.split(',').filter_map(|entry| entry.split_once('='));
            let peers = entries.map(|(name, url)| self.new_peer(name, url, false)).collect();
            let epoch = token.rsplit('-').next().and_then(|epoch| epoch.parse().ok()).unwrap_or_default();
            self.clusters.push(Cluster { id, epoch, peers, leader: 0, promised: BTreeMap::new() });
            self.clusters.len() - 1
        })
    }

    pub fn new_log(&mut self, cluster: usize, url: &str, volume: &str) -> Result<usize, &'static str> {
        let known = self.clusters[cluster].peers.clone();
        let member = known.iter().find(|peer| peer.peer_url == url).ok_or("it is not in the cluster")?.id;
        self.logs.push(Log { cluster, member, volume: volume.into(), known, is_lost: false });
        Ok(self.logs.len() - 1)
    }

    /// What etcd does on an empty folder, with these environment variables.
    pub fn bootstrap(&mut self, instance: &str, volume: &str, environment: &str) -> Result<usize, &'static str> {
        let variable = |name| environment.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let url = variable("ETCD_INITIAL_ADVERTISE_PEER_URLS").ok_or("it has no address")?;
        let alone = format!("default={url}");
        let list = variable("ETCD_INITIAL_CLUSTER").unwrap_or(&alone);
        let asked = urls(list).iter().find_map(|other| Some(&self.logs[self.reach(instance, other)?.1.log]));
        let asked = asked.map(|log| (log.cluster, log.known.clone()));
        if variable("ETCD_INITIAL_CLUSTER_STATE") == Some("existing") {
            let (cluster, known) = asked.ok_or("cannot fetch cluster info from peer urls")?;
            if urls(list) != known.into_iter().map(|peer| peer.peer_url).collect() {
                return Err("member count is unequal");
            }
            return self.new_log(cluster, url, volume);
        }
        if asked.is_some_and(|(_, known)| known.iter().any(|peer| peer.peer_url == url && peer.client_url.is_some())) {
            return Err("member has already been bootstrapped");
        }
        let cluster = self.cluster_of(list, variable("ETCD_INITIAL_CLUSTER_TOKEN").unwrap_or("etcd-cluster"));
        self.new_log(cluster, url, volume)
    }

    pub fn start(&mut self, instance: &str, name: &str, host: &str, log: usize) {
        let Log { cluster, member, .. } = self.logs[log];
        self.region.lock().note(instance, format!("runs member {member} of cluster {cluster}"));
        if self.clusters[cluster].promised.get(&member).is_some_and(|promised| *promised != log) {
            self.region.lock().breach(instance, format!("starts {name} anew, which forgets what it has voted for"));
        }
        let server = Server { name: name.into(), host: host.into(), log, is_ready: false, in_touch_since: None };
        self.servers.insert(instance.into(), server);
    }

    /// The instance that answers at `url`, and its server.
    pub fn reach(&self, caller: &str, url: &str) -> Option<(&String, &Server)> {
        let host = url.strip_prefix("https://")?.split(':').next()?;
        self.servers.iter().find(|(instance, server)| match host {
            "127.0.0.1" => *instance == caller,
            _ => server.host == host && self.apart.contains(*instance) == self.apart.contains(caller),
        })
    }

    /// Its entry in its cluster's list, if it has not been removed.
    pub fn peer(&self, log: usize) -> Option<&Peer> {
        let Log { cluster, member, .. } = self.logs[log];
        self.clusters[cluster].peers.iter().find(|peer| peer.id == member)
    }

    pub fn has_promised(&self, log: usize) -> bool {
        self.clusters[self.logs[log].cluster].promised.values().any(|promised| *promised == log)
    }

    /// The log of an instance that is a voter with quorum.
    pub fn serving(&self, instance: &str) -> Option<&Log> {
        let server = self.servers.get(instance).filter(|server| server.in_touch_since.is_some())?;
        self.peer(server.log).filter(|peer| !peer.is_learner).map(|_| &self.logs[server.log])
    }

    pub fn take_down(&mut self, instance: &str) {
        if self.serving(instance).is_some() {
            self.taken_down.insert(self.servers[instance].name.clone());
            if self.taken_down.len() > 1 {
                self.region.lock().breach("berth", format!("has taken down {:?}", self.taken_down));
            }
        }
    }

    /// Elections and replication take no time.
    pub fn converge(&mut self) {
        let mut in_touch = Vec::new();
        for cluster in 0..self.clusters.len() {
            let quorate = self.quorate(cluster);
            let voters = quorate.iter().filter_map(|instance| self.peer(self.servers[instance].log));
            let voters: Vec<_> = voters.filter(|peer| !peer.is_learner).map(|peer| peer.id).collect();
            if !voters.contains(&self.clusters[cluster].leader) {
                self.elect(cluster, fastrand::choice(voters));
            }
            self.replicate(cluster, &quorate);
            in_touch.extend(quorate);
        }
        for (instance, server) in &mut self.servers {
            let since = server.in_touch_since.unwrap_or_else(Instant::now);
            server.in_touch_since = in_touch.contains(instance).then_some(since);
            server.is_ready |= server.in_touch_since.is_some();
        }
    }

    /// The instances on the side of the partition that has a majority of the voters.
    fn quorate(&self, cluster: usize) -> Vec<String> {
        let voters = self.clusters[cluster].peers.iter().filter(|peer| !peer.is_learner).count();
        let members = self.servers.iter().filter(|(_, server)| self.logs[server.log].cluster == cluster);
        let members = members.filter_map(|(instance, server)| {
            let peer = self.peer(server.log).filter(|peer| peer.peer_url == peer_url(&server.host))?;
            Some((instance, !peer.is_learner))
        });
        let (here, there): (Vec<_>, Vec<_>) = members.partition(|(instance, _)| self.apart.contains(*instance));
        let side = [here, there].into_iter().find(|side| side.iter().filter(|(_, votes)| *votes).count() * 2 > voters);
        side.into_iter().flatten().map(|(instance, _)| instance.clone()).collect()
    }

    fn elect(&mut self, cluster: usize, leader: Option<u64>) {
        let (was, epoch) = (self.clusters[cluster].leader, self.clusters[cluster].epoch);
        self.clusters[cluster].leader = leader.unwrap_or_default();
        if (was == 0) != leader.is_none() {
            let change = if was == 0 { "gains" } else { "loses" };
            self.region.lock().note("etcd", format!("cluster {cluster} of epoch {epoch} {change} quorum"));
        }
        if leader.is_some() {
            // One of an earlier epoch may have served, but must never do so again.
            let is_rival = |other: &&usize| self.clusters[**other].epoch >= epoch || self.clusters[**other].leader != 0;
            if let Some(other) = self.served.iter().filter(|other| **other != cluster).find(is_rival) {
                self.region.lock().breach("etcd", format!("is two clusters, {other} and {cluster}"));
            }
            self.served.insert(cluster);
        }
    }

    fn replicate(&mut self, cluster: usize, instances: &[String]) {
        let Cluster { peers, promised, .. } = &mut self.clusters[cluster];
        for Server { name, host, log, .. } in instances.iter().map(|instance| &self.servers[instance]) {
            let peer = peers.iter_mut().find(|peer| peer.id == self.logs[*log].member).unwrap();
            if promised.insert(peer.id, *log).is_none() {
                (peer.name, peer.client_url) = (name.clone(), Some(client_url(host)));
            }
            if !peer.is_learner {
                self.taken_down.remove(name);
            }
        }
        for instance in instances {
            self.logs[self.servers[instance].log].known.clone_from(peers);
        }
    }
}

fn urls(list: &str) -> BTreeSet<String> {
    list.split(',').filter_map(|entry| Some(entry.split_once('=')?.1.to_owned())).collect()
}
