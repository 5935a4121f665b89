//! What etcd and the Kubernetes API say of themselves just now. Status goes on without either.

use berth_model::{Cluster, StackKind};
use berth_shared::census::Census;

use super::view::NodeState;
use crate::{
    aws::Aws,
    decide::etcd::health::{Health, Standing},
    deploy::{census, etcd::Etcd},
    deployed::{Deployed, Store},
    terminal::say,
};

#[derive(Default)]
pub struct Live {
    census: Option<Census>,
    etcd: Option<Health>,
    pub lacks: Vec<String>,
}

impl Live {
    pub async fn ask(aws: &Aws, store: &Store, cluster: &Cluster, cluster_id: &str, deployed: &Deployed) -> Self {
        // That this machine cannot ask says nothing about the cluster.
        let unheard = |what: &str, error| say(format_args!("warning: cannot ask {what}: {error:#}"));
        let take_census = async || census::take(aws, store, cluster, deployed).await.map(|mut all| all.pop());
        if cluster.is_eks() {
            let census = take_census().await.map_err(|error| unheard("EKS about its Nodes", error));
            return Self { census: census.ok().flatten(), ..Self::default() };
        }
        if deployed.created(&StackKind::Controllers).is_none() {
            return Self::default();
        }
        if let Err(error) = store.open_mailbox(&StackKind::Controllers.suffix()).await {
            unheard("the nodes about their health", error);
            return Self::default();
        }
        let etcd = Etcd { aws, store, cluster, cluster_id };
        let (census, etcd) = tokio::join!(take_census(), etcd.health(deployed));
        let mut lacks = etcd.as_ref().map_or_else(|error| vec![format!("etcd: {error:#}")], etcd_lacks);
        lacks.extend(census.as_ref().err().map(|error| format!("the API: {error:#}")));
        Self { census: census.ok().flatten(), etcd: etcd.ok(), lacks }
    }

    pub fn node(&self, instance: &str) -> Option<NodeState> {
        Some(match self.census.as_ref()?.node(instance) {
            Some(node) if node.is_ready => NodeState::Ready,
            Some(_) => NodeState::NotReady,
            None => NodeState::Unregistered,
        })
    }

    pub fn member(&self, name: &str) -> Option<String> {
        let health = self.etcd.as_ref()?;
        let word = match health.members.get(name)? {
            Standing::Serving(_) if health.leads(name) => "leader",
            Standing::Serving(_) => "follower",
            Standing::Down { .. } => "down",
            Standing::Unheard => "unheard",
        };
        Some(word.to_owned())
    }
}

fn etcd_lacks(health: &Health) -> Vec<String> {
    let members = health.members.iter().filter_map(|(name, standing)| match standing {
        Standing::Serving(_) => None,
        Standing::Down { why, .. } => Some(format!("{name}: {why}")),
        Standing::Unheard => Some(format!("{name}: an answer")),
    });
    let quorum = (!health.has_quorum()).then(|| "etcd: a quorum; see berth etcd status".to_owned());
    quorum.into_iter().chain(members).collect()
}
