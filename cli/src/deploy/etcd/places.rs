//! New berths for members. The record says which volume and subnet each has, and `berth.lock` keeps a copy for
//! `berth render`.

use anyhow::Result;
use berth_model::{Lock, member_stem};

use super::Etcd;
use crate::{
    decide::plan::entry::Entry,
    deploy::{Options, Site, Target, plan::preview},
    deployed::Deployed,
    local::files,
    terminal::say,
};

impl Target {
    /// Whatever would refuse new berths, while the old members are still there. Their stacks also take the
    /// file's other changes, which are shown.
    pub async fn check_new_berths(&self, leaving: impl Iterator<Item = &String>, options: &Options) -> Result<()> {
        let rendered = self.render()?;
        let mut foundations = options.select(&rendered);
        foundations.retain(|stack| stack.kind.role().is_none());
        let mut findings = self.examine(&foundations, options).await?;
        findings.freed.extend(leaving.map(|name| member_stem(name)));
        let mut entries = preview(&self.site(), findings, &foundations, &self.deployed).await?;
        entries.retain(Entry::is_change);
        if !entries.is_empty() {
            say("these changes in the file have not been applied, and come with the new volumes:");
            entries.iter().for_each(say);
        }
        Ok(())
    }

    /// The old stacks go first: one with a lost volume may well be stuck, which converging would refuse.
    pub async fn renew_members(&mut self, options: &Options) -> Result<()> {
        self.delete_retired_members().await?;
        self.converge(options).await.map(drop)
    }

    pub async fn delete_retired_members(&mut self) -> Result<()> {
        let (etcd, site, deployed) = self.etcd_and_stacks();
        etcd.delete_retired(&site, deployed).await
    }

    /// Borrowed apart, for work that changes the stacks.
    pub(super) fn etcd_and_stacks(&mut self) -> (Etcd<'_>, Site<'_>, &mut Deployed) {
        let Self { aws, store, folder, lock, deployed, lease, .. } = self;
        let etcd = Etcd { aws, store, cluster: &folder.cluster, cluster_id: &lock.cluster_id };
        (etcd, Site::new(aws, Some(store)).under(lease.as_ref()), deployed)
    }

    /// In memory. With this, a lock that is older than a replacement cannot undo it.
    pub async fn pin_places(&mut self) -> Result<()> {
        if let Some(record) = self.store.etcd_record().await? {
            self.lock.etcd = record.places;
        }
        Ok(())
    }

    /// Changes nothing else in the file.
    pub fn save_places(&self) -> Result<()> {
        let Some(saved) = self.folder.lock()?.filter(|saved| saved.etcd != self.lock.etcd) else { return Ok(()) };
        let path = self.folder.lock_path();
        files::replace(&path, &Lock { etcd: self.lock.etcd.clone(), ..saved }.to_bytes())?;
        say(format_args!("wrote {}, which now has etcd's new berths: commit it", path.display()));
        Ok(())
    }
}
