//! The health gate between the groups of a roll: the API serves, the old nodes are gone and the new are Ready.

use std::time::Duration;

use anyhow::Result;
use berth_model::{Cluster, StackKind};
use berth_shared::census::Census;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{census, stack::drains::Drains};
use crate::{
    aws::Aws,
    decide::rollout::unsettled,
    deployed::{Deployed, Store, reports},
    error::Problem,
    terminal::{progress::Task, say},
    text::list,
};

/// For the API alone. A group gets as long as its nodes have for a boot and a drain.
const API_PATIENCE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_secs(2);

pub struct Gate<'a> {
    aws: &'a Aws,
    store: &'a Store,
    cluster: &'a Cluster,
    deferred: Vec<StackKind>,
    was_passed: bool,
}

impl<'a> Gate<'a> {
    pub fn new(aws: &'a Aws, store: &'a Store, cluster: &'a Cluster) -> Self {
        Self { aws, store, cluster, deferred: Vec::new(), was_passed: false }
    }

    /// For groups whose turn went by with no roll. An interrupted run may have rolled them.
    pub fn defer(&mut self, kinds: Vec<StackKind>) {
        self.deferred.extend(kinds.into_iter().filter(|kind| self.cluster.node_goal(kind).is_some()));
    }

    /// For the groups that were deferred, and for the API unless it has been seen to serve.
    pub async fn pass_the_rest(&mut self, deployed: &Deployed) -> Result<()> {
        let deferred = std::mem::take(&mut self.deferred);
        if self.was_passed && deferred.is_empty() { Ok(()) } else { self.pass(&deferred, deployed).await }
    }

    pub async fn pass(&mut self, rolled: &[StackKind], deployed: &Deployed) -> Result<()> {
        let patience = rolled.iter().filter_map(|kind| Some(self.cluster.node_goal(kind)?.1)).max();
        let (started, mut task) = (Instant::now(), Task::start("health", "checking"));
        let names: Vec<_> = rolled.iter().map(StackKind::suffix).collect();
        let mut drains = try_join_all(names.iter().map(|group| Drains::mark(self.store, group, None))).await?;
        let mut unasked = None;
        loop {
            let obstacle = match census::take(self.aws, self.store, self.cluster, deployed).await {
                Ok(taken) => self.obstacle(rolled, taken.first(), deployed).await?,
                // With no controller to ask, a private endpoint would shut out every roll.
                Err(error) if self.cluster.is_eks() => {
                    unasked = Some(error);
                    self.obstacle(rolled, None, deployed).await?
                }
                Err(error) => Some(format!("the API does not serve: {error:#}")),
            };
            try_join_all(drains.iter_mut().map(Drains::refresh)).await?;
            task.show_nodes(drains.iter().flat_map(Drains::lines).collect());
            let Some(obstacle) = obstacle else { break };
            if started.elapsed() > patience.unwrap_or(API_PATIENCE) {
                let remedy = "see berth status. berth roll GROUP replaces a broken group; then run this command again";
                return Err(Problem::failed(format!("stopped at the health gate: {obstacle}")).remedy(remedy).into());
            }
            task.show(&format!("waiting: {obstacle}"));
            unasked = None;
            tokio::time::sleep(PAUSE).await;
        }
        self.was_passed = true;
        match unasked {
            Some(error) => say(format_args!("warning: cannot ask EKS, so only signals vouch for the nodes: {error:#}")),
            None if rolled.is_empty() => task.finish("the API serves"),
            None => task.finish(&format!("the API serves, and has the Nodes of {}", list(names))),
        }
        Ok(())
    }

    async fn obstacle(
        &self,
        rolled: &[StackKind],
        taken: Option<&Census>,
        deployed: &Deployed,
    ) -> Result<Option<String>> {
        for kind in rolled {
            let Some(((goal, _), stack)) = self.cluster.node_goal(kind).zip(deployed.created(kind)) else { continue };
            let unsettled = unsettled(&reports::instances(self.aws, &stack.id).await?, taken, goal);
            if !unsettled.is_empty() {
                return Ok(Some(format!("in {}, {}", kind.suffix(), list(unsettled))));
            }
        }
        Ok(None)
    }
}
