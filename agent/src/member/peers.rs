//! What a member does to its peers for the CLI, which cannot reach etcd: it looks at them, and removes one.

use std::time::Duration;

use berth_shared::{
    etcd::client_url,
    membership::{Remove, Sighting, Survey, View},
};
use futures::future::join_all;
use tokio::time::timeout;

use super::{Member, machine::Machine};
use crate::{
    host::etcd::Client,
    problem::{Context, Problem, Result, retry_for},
};

/// A read without quorum hangs for longer than anyone waits for a survey.
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// etcd refuses to change its membership for some seconds after any member has connected.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(40);

impl<M: Machine> Member<'_, M> {
    pub async fn survey(&self, Survey { members }: Survey) -> View {
        let sightings = members.iter().map(async |(name, url)| (name.clone(), self.sight(url).await));
        let local = self.local_etcd();
        let (members, peers) = tokio::join!(join_all(sightings), briefly(local.peers()));
        View { members: members.into_iter().collect(), peers: peers.ok() }
    }

    /// A leader that is removed costs an election, so it hands over to this member first.
    pub async fn remove(&self, Remove { id }: Remove) -> Result<()> {
        let local = self.local_etcd();
        let attempt = async || {
            let Some(peer) = local.peers().await?.into_iter().find(|peer| peer.id == id) else { return Ok(()) };
            let status = local.status().await?;
            if let Some(url) = peer.client_url.filter(|_| status.leader == id) {
                self.etcd(&url).hand_over(status.id).await?;
            }
            local.remove(id).await
        };
        retry_for(REMOVAL_PATIENCE, attempt).await.remedy("see berth etcd status")
    }

    pub(super) fn local_etcd(&self) -> Client<M::Gateway> {
        self.etcd(&client_url("127.0.0.1"))
    }

    pub(super) fn etcd(&self, url: &str) -> Client<M::Gateway> {
        Client::new(self.machine.gateway(), url)
    }

    async fn sight(&self, url: &str) -> Sighting {
        let member = self.etcd(url);
        let (status, read) = tokio::join!(briefly(member.status()), briefly(member.read()));
        let fault = status.as_ref().err().or(read.as_ref().err()).map(|problem| problem.cause.clone());
        Sighting { status: status.ok(), fault }
    }
}

async fn briefly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(READ_PATIENCE, call).await.map_err(|_| Problem::waiting("no answer in time"))?
}
