//! The drains that a stack operation causes: following them, and cutting them short.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_shared::{
    drain::{Drain, HOOK, State},
    user_data::GROUP_RESOURCE,
};
use time::OffsetDateTime;

use crate::{
    aws::Aws,
    deployed::{Store, reports},
    terminal::say,
};

pub struct Drains<'a> {
    store: &'a Store,
    prefix: String,
    /// By key, for the reports that have been seen or are older than the operation.
    etags: BTreeMap<String, String>,
    lines: BTreeMap<String, String>,
}

impl<'a> Drains<'a> {
    /// `since` is the start of an operation that is already running.
    pub async fn mark(store: &'a Store, group: &str, since: Option<OffsetDateTime>) -> Result<Self> {
        let prefix = store.layout.drains(group);
        let entries = store.bucket.list(&prefix).await?.into_iter();
        let old = entries.filter(|entry| since.is_none_or(|since| entry.modified < since));
        Ok(Self { store, prefix, etags: old.map(|entry| (entry.key, entry.etag)).collect(), lines: BTreeMap::new() })
    }

    /// Warns of each drain that has left pods behind.
    pub async fn refresh(&mut self) -> Result<()> {
        let mut entries = self.store.bucket.list(&self.prefix).await?;
        entries.retain(|entry| self.etags.get(&entry.key) != Some(&entry.etag));
        let drains = reports::read::<Drain>(&self.store.bucket, entries.iter().map(|entry| entry.key.clone())).await?;
        self.etags.extend(entries.into_iter().map(|entry| (entry.key, entry.etag)));
        for drain in drains.into_iter().flatten() {
            let is_news = self.lines.insert(drain.instance_id.clone(), drain.summary()) != Some(drain.summary());
            if is_news && drain.state == State::TimedOut {
                say(format_args!("warning: {}", drain.to_string().trim_end()));
            }
        }
        Ok(())
    }

    /// By instance id.
    pub fn lines(&self) -> BTreeMap<String, String> {
        self.lines.clone()
    }
}

/// Lets a group's instances go without waiting. When every node goes, no disruption budget can be met.
pub async fn forgo(aws: &Aws, stack_id: &str) -> Result<()> {
    match aws.cloudformation.physical_id(stack_id, GROUP_RESOURCE).await? {
        Some(group) => aws.autoscaling.delete_hook(&group, HOOK).await,
        None => Ok(()),
    }
}
