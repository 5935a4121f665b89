//! Stacks that are deployed, and no longer in the file.

use anyhow::Result;
use berth_model::{Cluster, StackKind};

use super::{Options, Site, publish, stack::operation};
use crate::{decide::rollout::deletion_waves, deployed::Deployed};

/// In the order of deletion. etcd members are not among them: they must leave the cluster first.
pub fn dropped(cluster: &Cluster, deployed: &Deployed, options: &Options) -> Vec<StackKind> {
    let wanted = cluster.stack_kinds();
    let dropped = deployed.stacks.keys().filter(|kind| !wanted.contains(kind) && options.covers(kind));
    let dropped = dropped.filter(|kind| matches!(kind, StackKind::Pool(_) | StackKind::Issuer | StackKind::Berths));
    deletion_waves(&dropped.cloned().collect::<Vec<_>>()).concat()
}

pub async fn delete(site: &Site<'_>, cluster_id: &str, kind: &StackKind, deployed: &mut Deployed) -> Result<()> {
    if *kind == StackKind::Issuer {
        publish::withdraw_issuer(site.aws, cluster_id).await?;
    }
    operation::delete(site, kind, &deployed.stacks[kind]).await?;
    deployed.stacks.remove(kind);
    Ok(())
}
