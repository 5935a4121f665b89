//! Changing etcd's membership. Each step starts from the record and from etcd's own list, so any may be repeated.

use std::time::Duration;

use anyhow::Result;
use berth_model::StackKind;
use berth_shared::{
    etcd::MemberState,
    membership::{Follow, Remove},
};

use super::Etcd;
use crate::{
    decide::{
        etcd::{health::Health, resize},
        rollout::is_member,
    },
    deploy::{Site, stack::operation},
    deployed::Deployed,
    terminal::{progress::Task, say},
};

const REMOVAL_PATIENCE: Duration = Duration::from_secs(75);
/// For each controller, since they restart their API servers in turn.
const FOLLOW_PATIENCE: Duration = Duration::from_secs(120);

impl Etcd<'_> {
    /// If the count changes: takes a snapshot, and removes the members that the file no longer has.
    pub async fn begin_resize(&self, site: &Site<'_>, deployed: &mut Deployed) -> Result<()> {
        let Some(record) = self.store.etcd_record().await? else { return Ok(()) };
        let wanted = self.names();
        let resize::Resize { added, mut surplus, .. } = resize::resize(&record, &wanted)?;
        if added.is_empty() && surplus.is_empty() {
            return Ok(());
        }
        self.await_stacks(site, &surplus, deployed).await?;
        self.await_health(deployed, |health| health.check_change(&record, &surplus)).await?;
        self.store.snapshot_now(&format!("before etcd.count becomes {}", wanted.len())).await?;

        while !surplus.is_empty() {
            let (health, keeper) = self.await_health(deployed, |health| health.check_change(&record, &surplus)).await?;
            // Were a healthy one to go first, the rest might be no majority.
            let next = surplus.remove(surplus.iter().position(|name| !health.serves(name)).unwrap_or(0));
            self.retire(&next, None, &health, &keeper).await?;
            self.delete_retired(site, deployed).await?;
        }
        Ok(())
    }

    /// Waits for what could change etcd behind the back of a removal. One of the `leaving` that is being created could
    /// enter etcd's list just after it was found not to be there. Any other could lose its node to an update or a rollback.
    pub async fn await_stacks(&self, site: &Site<'_>, leaving: &[String], deployed: &mut Deployed) -> Result<()> {
        for (kind, stack) in
            deployed.stacks.iter_mut().filter(|(kind, stack)| is_member(kind) && stack.status.is_busy())
        {
            if leaving.contains(&kind.suffix()) != stack.status.was_created() || stack.status.creation_failed() {
                *stack = operation::settle(site, kind, stack).await?;
            }
        }
        deployed.stacks.retain(|_, stack| !stack.status.is_deleted());
        Ok(())
    }

    /// etcd's list comes first: a voter that the record had retired could not start again if it were needed.
    pub async fn retire(&self, name: &str, subnet: Option<&str>, health: &Health, keeper: &str) -> Result<()> {
        let record = self.record().await?;
        if let Some((_, peer)) = health.listed(&record).find(|(its, _)| its.is_some_and(|its| its == name)) {
            let task = Task::start(name, if health.leads(name) { "handing over, then leaving" } else { "leaving" });
            self.store.ask(keeper, &Remove { id: peer.id }, REMOVAL_PATIENCE).await?;
            task.finish("removed from etcd");
        }
        self.edit(|record| resize::retire(record, name, subnet)).await
    }

    /// Deletes the stacks of members that have given up their berths. The volumes stay.
    pub async fn delete_retired(&self, site: &Site<'_>, deployed: &mut Deployed) -> Result<()> {
        let Some(record) = self.store.etcd_record().await? else { return Ok(()) };
        for kind in resize::retired_stacks(&record, &[])? {
            if let Some(stack) = deployed.stacks.remove(&kind) {
                operation::delete(site, &kind, &stack).await?;
            }
        }
        self.edit(|record| resize::forget(record, &self.names())).await
    }

    /// Those of the `new` stacks that join a running cluster, in their order. One that has begun to goes first.
    pub async fn joiners(&self, new: &[StackKind]) -> Result<Vec<StackKind>> {
        let Some(record) = self.store.etcd_record().await? else { return Ok(Vec::new()) };
        let mut joiners = Vec::new();
        for kind in new {
            if record.members.get(&kind.suffix()).is_some_and(|member| member.state == MemberState::Joining) {
                joiners.push((!self.has_begun(kind).await?, kind.clone()));
            }
        }
        joiners.sort();
        Ok(joiners.into_iter().map(|(_, kind)| kind).collect())
    }

    /// One that has begun is let through: it may have a vote already, and be what quorum lacks.
    pub async fn before_join(&self, joiner: &StackKind, deployed: &Deployed) -> Result<()> {
        if self.has_begun(joiner).await? {
            return Ok(());
        }
        let record = self.record().await?;
        let (health, keeper) = self.await_health(deployed, |health| health.check_change(&record, &[])).await?;
        // etcd takes one learner at a time, and one that the record lacks will never be promoted.
        for (_, stray) in health.listed(&record).filter(|(name, peer)| name.is_none() && peer.is_learner) {
            self.store.ask(&keeper, &Remove { id: stray.id }, REMOVAL_PATIENCE).await?;
        }
        Ok(())
    }

    /// Sends the API servers to the present members, if those have changed.
    pub async fn lead_controllers(&self, deployed: &Deployed) -> Result<()> {
        let Some(record) = self.store.etcd_record().await? else { return Ok(()) };
        let endpoints = resize::endpoints(&record);
        // A member that is yet to join may be about to take up its predecessor's address.
        let is_settled = record.members.values().all(|member| member.state != MemberState::Joining);
        if record.endpoints == endpoints || !is_settled {
            return Ok(());
        }
        self.edit(|record| record.endpoints.clone_from(&endpoints)).await?;

        let kind = StackKind::Controllers;
        let nodes = deployed.in_service(self.aws, &kind).await?.len();
        if nodes == 0 {
            return Ok(());
        }
        let task = Task::start(&kind.suffix(), "restarting the API servers in turn, for etcd's new members");
        let replies = self.store.ask_all(&kind.suffix(), &Follow {}, nodes, FOLLOW_PATIENCE * nodes as u32).await?;
        if replies.len() < nodes {
            say("warning: not every controller has answered. Each reads the etcd record itself, once a minute");
        }
        replies.into_values().collect::<Result<(), _>>()?;
        task.finish("following etcd's members");
        Ok(())
    }

    pub(super) async fn has_begun(&self, joiner: &StackKind) -> Result<bool> {
        let (record, volumes) = tokio::try_join!(self.record(), self.volumes())?;
        let own = record.members.get(&joiner.suffix()).map(|member| &member.volume_id);
        Ok(volumes.iter().any(|volume| Some(&volume.id) == own && volume.formatted))
    }
}
