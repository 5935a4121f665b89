//! A cluster folder joined to what is deployed from it: where every command that changes a cluster starts.

use anyhow::Result;
#[cfg(not(test))]
use berth_model::render;
use berth_model::{Cluster, Credentials, Lock, Rendered, StackKind};

use super::{
    Site,
    etcd::Etcd,
    lease::{self, Lease},
};
#[cfg(test)]
use crate::simulation::render;
use crate::{
    aws::Aws,
    decide::ownership::CA_TAG,
    deployed::{Deployed, Store},
    error::Problem,
    local::folder::{Folder, FolderArgs, NOT_APPLIED_HERE},
    text::list,
};

pub struct Target {
    pub folder: Folder,
    pub aws: Aws,
    pub lock: Lock,
    pub credentials: Credentials,
    pub store: Store,
    pub deployed: Deployed,
    /// Present within [`Target::leased`].
    pub lease: Option<Lease>,
}

impl Target {
    /// Takes no lease, so this alone is for looking.
    pub async fn open(args: &FolderArgs) -> Result<Self> {
        let folder = args.open()?;
        let lock = folder.require_lock(NOT_APPLIED_HERE)?;
        let credentials = folder.require_credentials(&lock.cluster_id, NOT_APPLIED_HERE)?;
        let aws = Aws::new(folder.cluster.region()).await;
        let deployed = Deployed::read(&aws, &folder.cluster).await?;
        Self::new(folder, aws, lock, credentials, deployed)
    }

    pub fn new(folder: Folder, aws: Aws, lock: Lock, credentials: Credentials, deployed: Deployed) -> Result<Self> {
        let store = Store::find(&aws, &folder.cluster, &lock.cluster_id, &deployed)?;
        deployed.check_folder(&folder.cluster, &lock.cluster_id, &credentials)?;
        Ok(Self { folder, aws, lock, credentials, store, deployed, lease: None })
    }

    /// Opens the folder, and runs `work` under the lease.
    pub async fn change<T>(
        args: &FolderArgs,
        command: &str,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        Self::open(args).await?.leased(command, work).await
    }

    /// `command` is what others are told. `work` may be dropped at any await, so a second run must pick it up.
    pub async fn leased<T>(&mut self, command: &str, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (caller, store) = (self.aws.sts.caller().await?, self.store.clone());
        let outcome = lease::hold(&store, &caller.arn, command, async |lease| {
            self.lease = Some(lease);
            // The last holder may have changed them.
            self.refresh().await?;
            work(self).await
        })
        .await;
        self.lease = None;
        outcome
    }

    async fn refresh(&mut self) -> Result<()> {
        self.deployed = Deployed::read(&self.aws, self.cluster()).await?;
        self.deployed.check_folder(self.cluster(), &self.lock.cluster_id, &self.credentials)?;
        self.pin_places().await
    }

    pub fn cluster(&self) -> &Cluster {
        &self.folder.cluster
    }

    pub fn site(&self) -> Site<'_> {
        Site::new(&self.aws, Some(&self.store)).under(self.lease.as_ref())
    }

    pub fn etcd(&self) -> Etcd<'_> {
        Etcd { aws: &self.aws, store: &self.store, cluster: self.cluster(), cluster_id: &self.lock.cluster_id }
    }

    pub fn render(&self) -> Result<Rendered, Problem> {
        let mut rendered = render(self.cluster(), &self.lock, &self.credentials).map_err(Problem::invalid)?;
        for stack in rendered.stacks.iter_mut().filter(|stack| stack.kind != StackKind::Base) {
            stack.tags.insert(CA_TAG.to_owned(), self.credentials.origin().to_string());
        }
        Ok(rendered)
    }

    /// Among the groups that are in the file or deployed.
    pub fn groups_named(&self, names: &[impl AsRef<str>]) -> Result<Vec<StackKind>, Problem> {
        groups_named(self.cluster(), &self.deployed, names)
    }
}

pub fn groups_named(
    cluster: &Cluster,
    deployed: &Deployed,
    names: &[impl AsRef<str>],
) -> Result<Vec<StackKind>, Problem> {
    let mut groups = cluster.stack_kinds();
    groups.extend(deployed.stacks.keys().cloned());
    groups.retain(|kind| kind.role().is_some());
    groups.sort();
    groups.dedup();
    select(groups, &names.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

fn select(mut groups: Vec<StackKind>, names: &[&str]) -> Result<Vec<StackKind>, Problem> {
    let is_named = |kind: &StackKind, name: &str| match (name, StackKind::from_suffix(name)) {
        ("etcd", _) => matches!(kind, StackKind::Etcd(_)),
        ("pools", _) => kind.pool_name().is_some(),
        (_, Some(named)) if named.role().is_some() => *kind == named,
        _ => kind.pool_name() == Some(name),
    };
    if let Some(unknown) = names.iter().find(|name| !groups.iter().any(|kind| is_named(kind, name))) {
        let remedy =
            format!("name one of {}; or etcd or pools, for all of those", list(groups.iter().map(StackKind::suffix)));
        return Err(Problem::invalid(format!("the cluster has no group {unknown}")).remedy(remedy));
    }
    groups.retain(|kind| names.iter().any(|name| is_named(kind, name)));
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_group_a_pool_or_all_of_a_kind() {
        let all = ["etcd-0", "etcd-1", "controllers", "pool-a", "pool-controllers"];
        let named = |names: &[&str]| {
            let groups = select(all.iter().filter_map(|name| StackKind::from_suffix(name)).collect(), names);
            groups.map_or_else(|problem| problem.to_string(), |groups| list(groups.iter().map(StackKind::suffix)))
        };
        assert_eq!(named(&["a", "etcd"]), "etcd-0, etcd-1, pool-a");
        assert_eq!(named(&["controllers", "etcd-1"]), "etcd-1, controllers");
        assert_eq!(named(&["pools"]), "pool-a, pool-controllers");
        assert!(named(&["a", "b"]).starts_with("the cluster has no group b\nremedy: name one of etcd-0, "));
    }
}
