//! A client of one etcd member, through its JSON gateway.

use base64::prelude::*;
use berth_plan::{
    paths,
    step::{Credential, Probe},
};
use berth_shared::{
    etcd::{Status, client_url},
    membership::Peer,
    pki::{
        Authority,
        leaves::{ETCD_CLIENT, ETCD_MEMBER},
    },
};
use reqwest::Method;
use serde_json::{Value, json};

use super::http;
use crate::problem::{Context, Problem, Result};

/// The way to etcd's members.
pub trait Gateway {
    /// Posts `body`, or without one makes a GET.
    async fn send(&self, url: &str, body: Option<Value>) -> Result<Value>;
}

pub struct Https {
    leaf: &'static str,
}

impl Https {
    pub const AS_MEMBER: Self = Self { leaf: ETCD_MEMBER };
}

impl Gateway for Https {
    async fn send(&self, url: &str, body: Option<Value>) -> Result<Value> {
        let probe = Probe {
            url: url.into(),
            authority: Some(paths::authority(Authority::Etcd)),
            credential: Credential::Certificate(paths::leaf(self.leaf)),
        };
        let reply = match body {
            Some(body) => http::send(&probe, Method::POST, |request| request.json(&body)).await?,
            None => http::get(&probe).await?,
        };
        serde_json::from_str(&reply).context(url)
    }
}

pub struct Client<G = Https> {
    gateway: G,
    url: String,
}

impl Client {
    pub fn local() -> Self {
        Self::new(Https::AS_MEMBER, &client_url("127.0.0.1"))
    }

    pub fn as_controller(url: &str) -> Self {
        Self::new(Https { leaf: ETCD_CLIENT }, url)
    }
}

impl<G: Gateway> Client<G> {
    pub fn new(gateway: G, url: &str) -> Self {
        Self { gateway, url: url.into() }
    }

    /// The first of `clients` to answer a linearizable read.
    pub async fn any_serving(clients: impl IntoIterator<Item = Self>) -> Result<Self> {
        let reads = clients.into_iter().map(|client| Box::pin(async { client.read().await.map(|()| client) }));
        let reads: Vec<_> = reads.collect();
        if reads.is_empty() {
            return Err(Problem::waiting("the etcd record names no member to ask"));
        }
        Ok(futures::future::select_ok(reads).await.context("no etcd member serves")?.0)
    }

    /// For a client of a peer URL. That answers at once, where a new gateway can take another second.
    pub async fn lists_only_voters(&self) -> bool {
        self.gateway.send(&format!("{}/members", self.url), None).await.is_ok_and(|members| are_all_voters(&members))
    }

    /// Needs no quorum.
    pub async fn status(&self) -> Result<Status> {
        Ok(status(&self.call("/v3/maintenance/status", json!({})).await?))
    }

    /// Succeeds only on a voter that has quorum.
    pub async fn read(&self) -> Result<()> {
        self.order("/v3/kv/range", json!({ "key": BASE64_STANDARD.encode("health"), "count_only": true })).await
    }

    pub async fn peers(&self) -> Result<Vec<Peer>> {
        Ok(peers(&self.call("/v3/cluster/member/list", json!({ "linearizable": true })).await?))
    }

    /// Returns the new member list.
    pub async fn add_learner(&self, peer_url: &str) -> Result<Vec<Peer>> {
        Ok(peers(&self.call("/v3/cluster/member/add", json!({ "peerURLs": [peer_url], "isLearner": true })).await?))
    }

    /// etcd refuses until the learner has caught up.
    pub async fn promote(&self, id: u64) -> Result<()> {
        self.order("/v3/cluster/member/promote", json!({ "ID": id.to_string() })).await
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.order("/v3/cluster/member/remove", json!({ "ID": id.to_string() })).await
    }

    /// Only the leader takes this.
    pub async fn hand_over(&self, to: u64) -> Result<()> {
        self.order("/v3/maintenance/transfer-leadership", json!({ "targetID": to.to_string() })).await
    }

    /// Returns the lease under which `key` is now held, or `None` if another has it.
    pub async fn lock(&self, key: &str, seconds: u64) -> Result<Option<u64>> {
        let lease = number(&self.call("/v3/lease/grant", json!({ "TTL": seconds })).await?["ID"]);
        let key = BASE64_STANDARD.encode(key);
        let if_absent = json!({
            "compare": [{ "key": key, "target": "CREATE", "result": "EQUAL", "create_revision": 0 }],
            "success": [{ "request_put": { "key": key, "lease": lease.to_string() } }],
        });
        if self.call("/v3/kv/txn", if_absent).await?["succeeded"] == true {
            return Ok(Some(lease));
        }
        self.unlock(lease).await.map(|()| None)
    }

    pub async fn unlock(&self, lease: u64) -> Result<()> {
        self.order("/v3/lease/revoke", json!({ "ID": lease.to_string() })).await
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value> {
        self.gateway.send(&format!("{}{path}", self.url), Some(body)).await
    }

    async fn order(&self, path: &str, body: Value) -> Result<()> {
        self.call(path, body).await.map(drop)
    }
}

/// The gateway writes 64-bit numbers as text, and leaves out whatever is zero, false or empty.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn are_all_voters(members: &Value) -> bool {
    members.get(0).is_some() && items(members).all(|member| member["id"].is_number() && member["isLearner"] != true)
}

fn status(reply: &Value) -> Status {
    let alarm = |error: &Value| Some(error.as_str()?.split_once("alarm:")?.1.trim().to_owned());
    Status {
        id: number(&reply["header"]["member_id"]),
        leader: number(&reply["leader"]),
        term: number(&reply["raftTerm"]),
        index: number(&reply["raftIndex"]),
        revision: number(&reply["header"]["revision"]),
        db_bytes: number(&reply["dbSize"]),
        version: reply["version"].as_str().unwrap_or_default().into(),
        is_learner: reply["isLearner"] == true,
        alarms: items(&reply["errors"]).filter_map(alarm).collect(),
    }
}

fn peers(reply: &Value) -> Vec<Peer> {
    let peer = |member: &Value| Peer {
        id: number(&member["ID"]),
        name: member["name"].as_str().unwrap_or_default().into(),
        peer_url: member["peerURLs"][0].as_str().unwrap_or_default().into(),
        client_url: member["clientURLs"][0].as_str().map(Into::into),
        is_learner: member["isLearner"] == true,
    };
    items(&reply["members"]).map(peer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_with_a_learner_or_that_makes_no_sense_is_not_all_voters() {
        assert!(are_all_voters(&json!([{"id": 1, "name": "etcd-0"}])));
        for other in [json!([{"id": 1}, {"id": 2, "isLearner": true}]), json!([]), json!([{}]), json!("busy")] {
            assert!(!are_all_voters(&other), "{other}");
        }
    }

    #[test]
    fn a_status_keeps_all_64_bits_of_an_id_and_tells_alarms_from_other_errors() {
        let errors = ["etcdserver: no leader", "memberID:7 alarm:NOSPACE "];
        let status = status(&json!({ "header": { "member_id": "18446744073709551615" }, "errors": errors }));
        assert_eq!((status.id, status.leader, status.is_learner), (u64::MAX, 0, false));
        assert_eq!(Vec::from_iter(status.alarms), ["NOSPACE"]);
    }
}
