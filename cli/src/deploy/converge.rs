//! Bringing the stacks in line with what the folder renders to.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_model::{Rendered, Stack, StackKind};

use super::{
    Site, Target, addons,
    checks::Findings,
    etcd::Etcd,
    plan::preview,
    prune, publish, reasons, rebalance,
    rollout::{Action, Rollout},
    versions::Upgrade,
};
use crate::{
    decide::{
        etcd::resize,
        plan::entry::{Entry, Verb},
    },
    local::download::Downloads,
};

#[derive(Clone, Default)]
pub struct Options {
    pub assume_yes: bool,
    /// No other stack is touched. Empty for all.
    pub only: Vec<StackKind>,
    /// `berth.lock` is not to be written.
    pub locked: bool,
    /// Deletes the stacks that are no longer in the file.
    pub prune: bool,
    /// A group whose update or creation fails is not rolled back.
    pub keep_failed: bool,
    /// Only a restore may change stacks while one is under way.
    pub is_restore: bool,
    pub downloads: Downloads,
}

impl Options {
    pub fn covers(&self, kind: &StackKind) -> bool {
        self.only.is_empty() || self.only.contains(kind)
    }

    pub fn select<'r>(&self, rendered: &'r Rendered) -> Vec<&'r Stack> {
        rendered.stacks.iter().filter(|stack| self.covers(&stack.kind)).collect()
    }
}

/// What was done to each stack that is not as it was.
pub type Actions = BTreeMap<StackKind, Action>;

impl Target {
    /// What [`Self::converge`] would do.
    pub async fn plan(&mut self, options: &Options) -> Result<Vec<Entry>> {
        self.pin_places().await?;
        let rendered = self.render()?;
        let stacks = options.select(&rendered);
        let mut findings = Findings { bundles: reasons::bundles(&rendered), ..self.examine(&stacks, options).await? };
        for kind in self.retired_stacks(options).await? {
            let Some(retired) = self.deployed.stacks.remove(&kind) else { continue };
            // One that has a successor shows as added.
            if options.covers(&StackKind::Berths) && stacks.iter().all(|stack| stack.kind != kind) {
                findings.entries.push(Entry::dropped(&retired.name, &kind, Verb::Delete, 1));
            }
        }
        preview(&self.site(), findings, &stacks, &self.deployed).await
    }

    pub async fn converge(&mut self, options: &Options) -> Result<Actions> {
        self.pin_places().await?;
        let actions = self.converge_to(&self.render()?, options).await?;
        if !options.locked {
            // Members that have left have changed them.
            self.pin_places().await?;
            self.save_places()?;
        }
        Ok(actions)
    }

    pub async fn converge_to(&mut self, rendered: &Rendered, options: &Options) -> Result<Actions> {
        let stacks = options.select(rendered);
        self.settle(rendered, options).await?;
        // Whatever can refuse comes before the first change.
        let findings = Findings { bundles: reasons::bundles(rendered), ..self.examine(&stacks, options).await? };
        let upgrade = Upgrade::check(&self.aws, self.cluster(), &self.deployed, options).await?;

        let Self { folder, aws, lock, credentials, store, deployed, lease } = self;
        let (cluster, aws, store) = (&folder.cluster, &*aws, &*store);
        let binaries = publish::gather(store, &rendered.binaries, &options.downloads).await?;
        let manifests = addons::prepare(store, cluster, lock).await?;
        let etcd = Etcd { aws, store, cluster, cluster_id: &lock.cluster_id };
        let site = Site::new(aws, Some(store)).under(lease.as_ref()).keeping_failed(options.keep_failed);
        let (groups, foundations): (Vec<&Stack>, _) = stacks.iter().partition(|stack| stack.kind.role().is_some());

        let has_members = !cluster.is_eks() && options.covers(&StackKind::Berths);
        if has_members {
            etcd.delete_retired(&site, deployed).await?;
        }

        let before: Vec<_> = deployed.groups().map(|(kind, _)| kind.clone()).collect();
        let mut rollout = Rollout::new(&site, deployed, options.assume_yes);
        let outcome = async {
            rollout.plan.findings = findings;
            rollout.announce(&stacks).await?;

            upgrade.snapshot(store).await?;
            publish::copy(store, folder, lock, credentials).await?;
            if has_members {
                etcd.begin_resize(&site, rollout.deployed).await?;
            }
            tokio::try_join!(
                publish::binaries(store, &binaries),
                publish::bundles(store, rendered),
                publish::mailboxes(store, &groups),
                rollout.in_turn(&foundations),
            )?;
            if options.covers(&StackKind::Issuer) {
                publish::issuer(aws, cluster, credentials).await?;
            }
            match has_members {
                true => etcd.found(rollout.deployed).await?,
                false => etcd.activate_created(rollout.deployed).await?,
            }

            let eks = addons::Eks::find(aws, cluster, rollout.deployed)?.filter(|_| options.covers(&StackKind::Eks));
            let addons = async {
                let Some(eks) = &eks else { return Ok(()) };
                eks.apply(manifests).await?;
                publish::manifests(store, cluster, lock).await
            };
            let unbalanced = rebalance::suspended(rollout.deployed);
            // Side by side: nodes may need a manifest's pod network, and its webhooks need nodes.
            let (groups, addons) = tokio::join!(rollout.groups(&groups, &etcd), addons);
            groups.and(addons)?;
            rebalance::settle(aws, &unbalanced, rollout.deployed).await?;

            // Last, so that the pods of a dropped pool find room in its successor.
            for kind in prune::dropped(cluster, rollout.deployed, options).into_iter().filter(|_| options.prune) {
                prune::delete(&site, &lock.cluster_id, &kind, rollout.deployed).await?;
                rollout.actions.insert(kind, Action::Deleted);
            }
            let gone = before.into_iter().filter(|kind| !rollout.deployed.stacks.contains_key(kind));
            rollout.actions.extend(gone.map(|kind| (kind, Action::Deleted)));
            anyhow::Ok(())
        };
        let outcome = Box::pin(outcome).await;
        rollout.finish().await;
        outcome.map(|()| rollout.actions)
    }

    /// Also waits for stacks that are left out: two groups must not roll at once by accident.
    pub async fn settle(&mut self, rendered: &Rendered, options: &Options) -> Result<()> {
        let is_busy = |kind| self.deployed.created(kind).is_some_and(|found| found.status.is_busy());
        let stacks = rendered.stacks.iter().filter(|stack| options.covers(&stack.kind) || is_busy(&stack.kind));
        let retired = self.retired_stacks(options).await?;
        let stacks: Vec<_> = stacks.filter(|stack| !retired.contains(&stack.kind)).collect();
        let site = Site::new(&self.aws, Some(&self.store));
        Rollout::new(&site, &mut self.deployed, options.assume_yes).settle(&stacks).await
    }

    /// The stacks of members that have given up their berths. They are deleted first, so their state does not matter.
    pub async fn retired_stacks(&self, options: &Options) -> Result<Vec<StackKind>> {
        let Some(record) = self.store.etcd_record().await? else { return Ok(Vec::new()) };
        Ok(resize::retired_stacks(&record, &options.only)?)
    }
}
