//! Seeing a restore through. The members do the restoring, led by the record, so any of this can be run again.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use berth_model::StackKind;
use berth_shared::{
    etcd::{Record, replace_command},
    pki::inventory::ForgetAuthorities,
    snapshot::{Condition, DropCaches, Restore, Snapshot, Stage},
};
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    decide::etcd::restore::{self, Renewals},
    deploy::{Options, Target, versions::Upgrade},
    error::Problem,
    terminal::{progress::Task, say},
    text::list,
};

const STAGE_PATIENCE: Duration = Duration::from_secs(1260);
const QUORUM_PATIENCE: Duration = Duration::from_secs(900);
/// For the rest, once a quorum serves.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(180);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(120);

impl Target {
    /// Members whose volumes are gone are not waited for.
    pub async fn conditions<'r>(&self, record: &'r Record) -> Result<BTreeMap<&'r str, Condition>> {
        let (_task, volumes) = (Task::start("etcd", "asking the members"), self.etcd().volumes().await?);
        let present = record.live().filter(|(_, member)| volumes.iter().any(|volume| volume.id == member.volume_id));
        Ok(try_join_all(present.map(|(name, _)| self.store.examine(name))).await?.into_iter().collect())
    }

    /// New volumes come from the file's stacks, which must not turn out to be unusable once etcd has stopped.
    pub async fn check_renewals(&self, renewals: &Renewals) -> Result<()> {
        if renewals.is_empty() {
            return Ok(());
        }
        for (name, subnet) in renewals {
            self.cluster().check_member(name, subnet.as_deref()).map_err(Problem::invalid)?;
        }
        let only = renewals.keys().filter_map(|name| StackKind::from_suffix(name)).collect();
        let options = Options { only, ..Options::default() };
        let upgrade = Upgrade::check(&self.aws, self.cluster(), &self.deployed, &options).await?;
        if let Some((_, step)) = upgrade.one_way().first() {
            let problem = Problem::failed(format!("refused: the file upgrades {step}, which a restore cannot do"));
            return Err(problem.remedy("set etcd.version back until the restore has ended").into());
        }
        Ok(self.render().map(drop)?)
    }

    /// Each member verifies its own copy, and makes sure of its room, while etcd still serves.
    pub async fn stage(&self, members: impl Iterator<Item = &String>, snapshot: &Snapshot) -> Result<()> {
        let (_task, ask) = (Task::start("etcd", "members fetch the snapshot"), Stage { snapshot: snapshot.clone() });
        let staged = try_join_all(members.map(|member| self.store.ask(member, &ask, STAGE_PATIENCE))).await;
        staged.context("refused, and nothing was stopped").map(drop)
    }

    pub async fn finish_restore(&mut self, options: Options) -> Result<()> {
        let record = self.etcd().record().await?;
        let restore = restore::unfinished(&record).context("the etcd record names no restore")?;
        let mut only: Vec<_> = record.live().filter_map(|(name, _)| StackKind::from_suffix(name)).collect();
        only.retain(|kind| record.vacated.contains(&kind.suffix()) || self.deployed.created(kind).is_none());
        if !only.is_empty() || record.live().count() < record.members.len() {
            only.extend([StackKind::Network, StackKind::Berths]);
            self.renew_members(&Options { only, is_restore: true, ..options }).await?;
        }

        let stragglers = self.await_members(&record, restore).await?;
        self.etcd().lead_controllers(&self.deployed).await?;
        self.drop_caches(restore).await?;
        let finish = |now: Option<&Record>| Ok(now.filter(|now| now.epoch == record.epoch).map(restore::finish));
        self.etcd().change(finish).await?;
        // Or the next restore would, by default, bring back what this one has undone.
        self.store.try_snapshot(format!("after restoring {}", restore.snapshot.name)).await;

        for member in stragglers {
            say(format_args!("warning: {member} does not serve. If that lasts, run {}", replace_command(member)));
        }
        say(format_args!(
            "restored {}: epoch {}, from revision {}",
            restore.snapshot.name, record.epoch, restore.revision
        ));
        say(match restore.snapshot.cluster_id == self.lock.cluster_id {
            true => "nodes that are newer than the snapshot are not in it: replace them with berth roll GROUP",
            false => {
                "the snapshot has the old cluster's nodes and add-ons: run berth roll controllers, then berth roll pools"
            }
        });
        Ok(())
    }

    /// Returns those that do not serve, which are a minority.
    async fn await_members<'r>(&self, record: &'r Record, restore: &Restore) -> Result<Vec<&'r str>> {
        let mut awaited: Vec<_> = record.live().map(|(name, _)| name.as_str()).collect();
        let (members, mut deadline) = (awaited.len(), Instant::now() + QUORUM_PATIENCE);
        let mut task = Task::start("etcd", "restoring");
        while !awaited.is_empty() && Instant::now() < deadline {
            let mut found = try_join_all(awaited.iter().map(|member| self.store.examine(member))).await?;
            // A member that has not stopped yet has quorum too, at the old revision.
            found.retain(|(_, it)| !(it.has_quorum && it.revision >= Some(restore.revision)));
            awaited = found.into_iter().map(|(member, _)| member).collect();
            if awaited.len() < members {
                deadline = deadline.min(Instant::now() + STRAGGLER_PATIENCE);
            }
            task.show(&format!("{} of {members} members serve the snapshot", members - awaited.len()));
        }
        if awaited.len() == members {
            return Err(Problem::failed(format!("the restore is not finished: {} do not serve", list(awaited)))
                .remedy(
                    "see berth logs etcd-N, and run this again. If a member is lost, add --start-over --move N=SUBNET",
                )
                .into());
        }
        task.finish("restored");
        Ok(awaited)
    }

    /// A controller that misses this still drops its caches, when etcd tells its watches that history is compacted.
    async fn drop_caches(&self, restore: &Restore) -> Result<()> {
        if self.deployed.created(&StackKind::Controllers).is_none() {
            return Ok(());
        }
        let (group, mut task) =
            (StackKind::Controllers.suffix(), Task::start("controllers", "restarting the control plane"));
        let nodes = self.deployed.in_service(&self.aws, &StackKind::Controllers).await?.len();
        let replies = self.store.ask_all(&group, &DropCaches {}, nodes, CONTROLLER_PATIENCE).await?;
        for problem in replies.values().filter_map(|reply| reply.as_ref().err()) {
            say(format_args!("warning: {problem}"));
        }
        // The snapshot may list CAs that are another cluster's, or that have been rotated out since.
        let deadline = Instant::now() + CONTROLLER_PATIENCE;
        while let Err(error) = self.store.ask(&group, &ForgetAuthorities, CONTROLLER_PATIENCE).await {
            if Instant::now() > deadline {
                say(format_args!(
                    "warning: once the API serves, delete the ConfigMap kube-system/extension-apiserver-authentication, \
                     which has the CAs of {}. berth could not: {error:#}",
                    restore.snapshot.name
                ));
                break;
            }
            task.show("waiting for the API");
        }
        task.finish(&format!("{} of {nodes} restarted", replies.values().flatten().count()));
        Ok(())
    }
}
