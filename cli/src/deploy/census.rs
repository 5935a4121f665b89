//! Asking the Kubernetes API about itself and the Nodes, from a machine that may have no route to it.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::{Cluster, StackKind};
use berth_shared::census::{Census, TakeCensus};

use super::addons::Eks;
use crate::{
    aws::Aws,
    deployed::{Deployed, Store},
    error::Problem,
};

const PATIENCE: Duration = Duration::from_secs(20);

/// One from each controller in service that can take one, or one from EKS. Never none.
pub async fn take(aws: &Aws, store: &Store, cluster: &Cluster, deployed: &Deployed) -> Result<Vec<Census>> {
    if let Some(eks) = Eks::find(aws, cluster, deployed)? {
        return Ok(vec![Census::take(&eks).await.map_err(Problem::failed)?]);
    }
    deployed.created(&StackKind::Controllers).context("there are no controllers")?;
    let controllers = deployed.in_service(aws, &StackKind::Controllers).await?;
    let replies = store.ask_all(&StackKind::Controllers.suffix(), &TakeCensus, controllers.len(), PATIENCE).await?;
    let (mut taken, mut trouble) = (Vec::new(), Problem::failed("no controller answers"));
    for (_, reply) in replies.into_iter().filter(|(id, _)| controllers.iter().any(|instance| instance.id == *id)) {
        match reply {
            Ok(census) => taken.push(census),
            Err(problem) => trouble = problem,
        }
    }
    if taken.is_empty() { Err(trouble.into()) } else { Ok(taken) }
}
