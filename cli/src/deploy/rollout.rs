//! Carrying out a plan: stack after stack, and groups in waves.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_model::{Stack, StackKind, Value};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use serde::Serialize;

use super::{
    Site,
    etcd::Etcd,
    gate::Gate,
    plan::Plan,
    roll,
    stack::operation::{self, Creation},
};
use crate::{
    aws::{Aws, cloudformation},
    decide::{
        etcd::restore,
        rollout::{Wave, is_pool, waves},
        stack_state,
    },
    deployed::Deployed,
    terminal::say,
    text::list,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Created,
    Updated,
    Deleted,
    Unchanged,
}

pub struct Rollout<'a> {
    site: &'a Site<'a>,
    pub deployed: &'a mut Deployed,
    pub plan: Plan<'a>,
    pub actions: BTreeMap<StackKind, Action>,
    /// New stacks that may need an update: an earlier run started them, or they have a value for creation only.
    inherited: Vec<StackKind>,
}

/// Creates or updates the base stack, which comes before there is a bucket.
pub async fn base(aws: &Aws, stack: &Stack, deployed: &mut Deployed, assume_yes: bool) -> Result<Action> {
    let site = Site::new(aws, None);
    // With no cluster on it, nothing is at stake.
    let assume_yes = assume_yes || deployed.of_cluster().next().is_none();
    let mut rollout = Rollout::new(&site, deployed, assume_yes);
    let outcome = async {
        rollout.settle(&[stack]).await?;
        rollout.together(&[stack], None).await
    }
    .await;
    rollout.finish().await;
    outcome.map(|()| rollout.actions.remove(&stack.kind).unwrap_or(Action::Unchanged))
}

impl<'a> Rollout<'a> {
    pub fn new(site: &'a Site<'a>, deployed: &'a mut Deployed, assume_yes: bool) -> Self {
        Self { site, deployed, plan: Plan::new(site, assume_yes), actions: BTreeMap::new(), inherited: Vec::new() }
    }

    /// Waits for operations that are running, and refuses states that berth cannot leave. Groups that are not
    /// yet created are not waited for: they may themselves be waiting for one that this run has to create.
    pub async fn settle(&mut self, stacks: &[&Stack]) -> Result<()> {
        let busy = stacks.iter().filter_map(|stack| self.deployed.stacks.get_key_value(&stack.kind));
        let busy = busy
            .filter(|(kind, found)| found.status.is_busy() && (kind.role().is_none() || found.status.was_created()));
        let settled = busy
            .map(async |(kind, found)| anyhow::Ok((kind.clone(), operation::settle(self.site, kind, found).await?)));
        let settled = try_join_all(settled).await?;
        self.deployed.stacks.extend(settled);
        self.deployed.stacks.retain(|_, found| !found.status.is_deleted());
        for stack in stacks {
            stack_state::next(self.deployed.stacks.get(&stack.kind))?;
        }
        Ok(())
    }

    /// Says what will happen to `stacks`, and asks where that is due. Changes nothing.
    pub async fn announce(&mut self, stacks: &[&Stack]) -> Result<()> {
        self.plan.cover(stacks, self.deployed).await
    }

    /// The network and the berths.
    pub async fn in_turn(&mut self, stacks: &[&Stack]) -> Result<()> {
        for stack in stacks {
            self.together(&[stack], None).await?;
        }
        Ok(())
    }

    pub async fn groups(&mut self, groups: &[&Stack], etcd: &Etcd<'_>) -> Result<()> {
        let (mut due, mut gate) = (groups.to_vec(), Gate::new(etcd.aws, etcd.store, etcd.cluster));
        while !due.is_empty() {
            // Planned again, because the network's outputs may have changed.
            self.plan.cover(&due, self.deployed).await?;
            let (mut new, existing): (Vec<_>, Vec<_>) =
                due.iter().map(|stack| stack.kind.clone()).partition(|kind| self.deployed.created(kind).is_none());
            if !etcd.cluster.is_eks() {
                self.join(groups, &mut new, etcd).await?;
            }
            for wave in waves(&new, &existing, |kind| etcd.cluster.rolls_alone(kind)) {
                match wave {
                    Wave::Members(kinds) => self.members(groups, kinds, etcd).await?,
                    Wave::Together(kinds) => self.gated(&among(groups, &kinds), etcd, &mut gate).await?,
                }
            }
            due = among(groups, &std::mem::take(&mut self.inherited));
        }
        Ok(())
    }

    /// Deletes the change sets that were not run.
    pub async fn finish(&mut self) {
        self.plan.discard().await;
    }

    /// Takes out of `new` the members that join a running etcd, and creates them one at a time.
    async fn join(&mut self, groups: &[&Stack], new: &mut Vec<StackKind>, etcd: &Etcd<'_>) -> Result<()> {
        for joiner in etcd.joiners(new).await? {
            new.retain(|kind| *kind != joiner);
            etcd.before_join(&joiner, self.deployed).await?;
            self.together(&among(groups, &[joiner]), Some(etcd)).await?;
        }
        // No member serves until the new ones exist, so a restore leads the controllers itself, later.
        if etcd.store.etcd_record().await?.is_some_and(|record| restore::unfinished(&record).is_some()) {
            return Ok(());
        }
        etcd.lead_controllers(self.deployed).await
    }

    async fn gated(&mut self, stacks: &[&Stack], etcd: &Etcd<'_>, gate: &mut Gate<'_>) -> Result<()> {
        let kinds = stacks.iter().map(|stack| stack.kind.clone());
        let (rolled, others): (Vec<_>, Vec<_>) = kinds.partition(|kind| self.plan.replaces_nodes(kind));
        // Without the API no worker can join or drain. Controllers may be what mends it.
        if rolled.iter().any(is_pool) {
            gate.pass_the_rest(self.deployed).await?;
        }
        self.together(stacks, Some(etcd)).await?;
        gate.defer(others);
        if rolled.is_empty() { Ok(()) } else { gate.pass(&rolled, self.deployed).await }
    }

    async fn members(&mut self, groups: &[&Stack], mut waiting: Vec<StackKind>, etcd: &Etcd<'_>) -> Result<()> {
        self.plan.cover(&among(groups, &waiting), self.deployed).await?;
        waiting.retain(|kind| self.plan.has_changes(kind));
        while let Some(next) = etcd.take_turn(&mut waiting, self.deployed).await? {
            self.together(&among(groups, &next), Some(etcd)).await?;
        }
        Ok(())
    }

    /// A failed creation ends this at once. After a failed update the others are seen to their end.
    async fn together(&mut self, stacks: &[&Stack], etcd: Option<&Etcd<'_>>) -> Result<()> {
        self.plan.cover(stacks, self.deployed).await?;
        let (site, mut running, mut unfinished) = (self.site, FuturesUnordered::new(), Vec::new());
        for &stack in stacks {
            let (parameters, is_new) = (self.deployed.parameters(stack)?, self.is_new(stack));
            let replaces_nodes = self.plan.replaces_nodes(&stack.kind);
            let change_set = self.plan.take(&stack.kind);
            let group = etcd.map(|etcd| etcd.cluster).zip(self.deployed.created(&stack.kind).cloned());
            if is_new || change_set.is_some() {
                unfinished.push(&stack.name);
                running.push(async move {
                    let outcome = match (change_set, group) {
                        (Some(planned), Some((cluster, current))) => {
                            let update =
                                roll::run(site, cluster, stack, &current, &parameters, &planned, replaces_nodes);
                            update.await.map(Done::Updated)
                        }
                        (Some(planned), None) => operation::update(site, stack, &planned).await.map(Done::Updated),
                        (None, _) => operation::create(site, stack, &parameters).await.map(Done::Created),
                    };
                    (stack, is_new, outcome)
                });
            }
        }

        let mut failure = None;
        while let Some((stack, is_new, outcome)) = running.next().await {
            unfinished.retain(|name| **name != stack.name);
            match outcome {
                Ok(done) => self.record(stack, done, etcd).await?,
                Err(error) => {
                    if let Some(earlier) = failure.replace(error) {
                        say(format_args!("error: {earlier:#}"));
                    }
                    if is_new {
                        break;
                    }
                }
            }
        }
        drop(running);
        if !unfinished.is_empty() {
            say(format_args!("still in progress: {}. The next berth apply picks them up", list(unfinished)));
        }
        failure.map_or(Ok(()), Err)?;

        // Only groups are left running by `settle`, so any other stack was created by someone else just now.
        let is_alone = self.inherited.iter().all(|kind| kind.role().is_some());
        ensure!(is_alone, "another berth command is creating this cluster: let it finish, then run this one again");
        Ok(())
    }

    async fn record(&mut self, wanted: &Stack, done: Done, etcd: Option<&Etcd<'_>>) -> Result<()> {
        let kind = &wanted.kind;
        let has_start_value = wanted.parameters.values().any(|value| matches!(value, Value::AtCreation(_)));
        let (action, stack) = match done {
            Done::Updated(stack) => (Action::Updated, stack),
            Done::Created(Creation::Ours(stack)) if !has_start_value => (Action::Created, stack),
            Done::Created(Creation::Ours(stack) | Creation::Inherited(stack)) => {
                self.inherited.push(kind.clone());
                (Action::Created, stack)
            }
        };
        self.actions.entry(kind.clone()).or_insert(action);
        self.deployed.stacks.insert(kind.clone(), stack);
        match etcd {
            Some(etcd) if action == Action::Created => etcd.activate([kind]).await,
            _ => Ok(()),
        }
    }

    fn is_new(&self, stack: &Stack) -> bool {
        self.deployed.created(&stack.kind).is_none()
    }
}

enum Done {
    Created(Creation),
    Updated(cloudformation::Stack),
}

fn among<'s>(stacks: &[&'s Stack], kinds: &[StackKind]) -> Vec<&'s Stack> {
    stacks.iter().filter(|stack| kinds.contains(&stack.kind)).copied().collect()
}
