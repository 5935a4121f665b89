//! The nodes that one stack operation launches, followed through their group and their reports.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_shared::{report::Report, user_data::GROUP_RESOURCE};
use time::OffsetDateTime;

use super::drains::Drains;
use crate::{
    aws::Aws,
    deployed::{Store, reports},
};

pub struct NewNodes<'a> {
    aws: &'a Aws,
    store: &'a Store,
    stack_id: String,
    prefix: String,
    scaling_group: Option<String>,
    /// Instances from before the operation, whose reports say nothing about it.
    old: BTreeSet<String>,
    launched: BTreeSet<String>,
    etags: BTreeMap<String, String>,
    reports: BTreeMap<String, Report>,
    drains: Drains<'a>,
}

impl<'a> NewNodes<'a> {
    /// `since` is the start of an operation that is already running. Without it, all that exists now is old,
    /// and no clock is involved.
    pub async fn mark(
        aws: &'a Aws,
        store: &'a Store,
        group: &str,
        stack_id: &str,
        since: Option<OffsetDateTime>,
    ) -> Result<Self> {
        let prefix = store.layout.reports(group);
        let mut entries = store.bucket.list(&prefix).await?;
        entries.retain(|entry| since.is_none_or(|since| entry.modified < since));
        let old = entries.iter().filter_map(|entry| reports::instance_id(&entry.key)).map(str::to_owned).collect();
        let (scaling_group, launched, etags, reports) = Default::default();
        let (stack_id, drains) = (stack_id.to_owned(), Drains::mark(store, group, since).await?);
        Ok(Self { aws, store, stack_id, prefix, scaling_group, old, launched, etags, reports, drains })
    }

    /// Instances that run now are old even if they have never reported.
    pub async fn pass_over_running(&mut self) -> Result<()> {
        let running = self.running().await?;
        self.old.extend(running);
        Ok(())
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.read_reports().await?;
        self.drains.refresh().await?;
        let running = self.running().await?;
        self.launched.extend(running.into_iter().filter(|id| !self.old.contains(id)));
        Ok(())
    }

    pub fn lines(&self) -> BTreeMap<String, String> {
        let silent = self.silent().into_iter().map(|id| (id, "launched, no report yet".to_owned()));
        let booting = self.reports.iter().map(|(id, report)| (id.clone(), report.summary()));
        silent.chain(booting).chain(self.drains.lines()).collect()
    }

    pub fn reports(&self) -> Vec<Report> {
        self.reports.values().cloned().collect()
    }

    pub fn silent(&self) -> Vec<String> {
        self.launched.iter().filter(|id| !self.reports.contains_key(*id)).cloned().collect()
    }

    async fn read_reports(&mut self) -> Result<()> {
        let entries = self.store.bucket.list(&self.prefix).await?;
        let changed: Vec<_> = (entries.iter())
            .filter_map(|entry| Some((reports::instance_id(&entry.key)?, entry)))
            .filter(|(id, entry)| !self.old.contains(*id) && self.etags.get(*id) != Some(&entry.etag))
            .collect();
        let read =
            reports::read::<Report>(&self.store.bucket, changed.iter().map(|(_, entry)| entry.key.clone())).await?;
        for ((id, entry), report) in changed.into_iter().zip(read) {
            self.etags.insert(id.to_owned(), entry.etag.clone());
            self.reports.extend(report.map(|report| (id.to_owned(), report)));
        }
        Ok(())
    }

    async fn running(&mut self) -> Result<Vec<String>> {
        if self.scaling_group.is_none() {
            self.scaling_group = self.aws.cloudformation.physical_id(&self.stack_id, GROUP_RESOURCE).await?;
        }
        let Some(group) = &self.scaling_group else { return Ok(Vec::new()) };
        Ok(self.aws.autoscaling.instances(group).await?.into_iter().map(|instance| instance.id).collect())
    }
}
