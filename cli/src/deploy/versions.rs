//! The versions that are deployed and wanted, and the snapshot that comes before a step with no way back.

use anyhow::Result;
use berth_model::{Cluster, StackKind, Version};

use super::Options;
use crate::{
    aws::Aws,
    decide::skew::{self, Versions},
    deployed::{Deployed, Store},
};

pub struct Upgrade {
    running: Versions,
    wanted: Versions,
}

impl Upgrade {
    /// Refuses what the skew rules forbid. It needs no lock, so a refused version is never downloaded.
    pub async fn check(aws: &Aws, cluster: &Cluster, deployed: &Deployed, options: &Options) -> Result<Self> {
        let kinds = cluster.stack_kinds().into_iter().filter(|kind| options.covers(kind));
        let wanted = kinds.filter_map(|kind| Some((kind.clone(), cluster.version_of(&kind)?))).collect();
        let running = stated(aws, cluster, deployed).await?;
        skew::check(&running, &wanted)?;
        Ok(Self { running, wanted })
    }

    pub fn one_way(&self) -> Vec<(StackKind, String)> {
        skew::one_way(&self.running, &self.wanted)
    }

    /// EKS keeps its etcd to itself.
    pub async fn snapshot(&self, store: &Store) -> Result<()> {
        let steps: Vec<_> = self.one_way().into_iter().map(|(_, step)| step).collect();
        if !steps.is_empty() && !self.running.contains_key(&StackKind::Eks) {
            store.snapshot_now(&format!("before upgrading {}", steps.join(" and "))).await?;
        }
        Ok(())
    }
}

/// As the stacks state them. EKS is asked, since AWS or the cluster's owner may have upgraded it.
pub async fn stated(aws: &Aws, cluster: &Cluster, deployed: &Deployed) -> Result<Versions> {
    let created = deployed.stacks.iter().filter(|(_, stack)| stack.status.was_created());
    let mut versions: Versions =
        created.filter_map(|(kind, stack)| Some((kind.clone(), skew::of_stack(stack)?))).collect();
    if cluster.is_eks() {
        let eks = aws.eks.cluster(cluster.kubernetes_name()).await?;
        versions
            .extend(eks.and_then(|eks| Version::parse(&format!("{}.0", eks.version))).map(|now| (StackKind::Eks, now)));
    }
    Ok(versions)
}
