//! Asking a group's nodes something, through the bucket.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use berth_shared::{
    mailbox::{Answer, Ask, Mailbox, Request},
    versioned::Versioned,
};
use tokio::time::Instant;

use super::Store;
use crate::{clock, error::Problem, terminal::say};

const POLL: Duration = Duration::from_millis(500);
/// Between this machine's clock and a node's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// By instance id.
pub type Replies<A> = BTreeMap<String, Result<<A as Ask>::Reply, Problem>>;

impl Store {
    /// The reply of the group's first node to answer.
    pub async fn ask<A: Ask>(&self, group: &str, ask: &A, patience: Duration) -> Result<A::Reply> {
        let silent = || {
            Problem::failed(format!("no node of {group} answered within {} s", patience.as_secs()))
                .remedy(format!("see berth status and berth logs {group}"))
        };
        Ok(self.ask_all(group, ask, 1, patience).await?.into_values().next().ok_or_else(silent)??)
    }

    /// Returns once `nodes` have answered, or with fewer replies when patience runs out.
    pub async fn ask_all<A: Ask>(&self, group: &str, ask: &A, nodes: usize, patience: Duration) -> Result<Replies<A>> {
        let id = format!("{}-{:08x}", clock::now().unix_timestamp(), fastrand::u32(..));
        self.post_fresh(group, &id, ask, patience).await?;

        // This process may be held up at any point, so only a look that began after the deadline shows silence.
        let (folder, deadline) = (self.layout.answers_to(group, &id), Instant::now() + patience);
        let answers = loop {
            tokio::time::sleep(POLL).await;
            let is_last_look = Instant::now() >= deadline;
            let answers = self.bucket.list(&folder).await?;
            if answers.len() >= nodes || is_last_look {
                break answers;
            }
        };
        self.post(group, &id, None).await?;

        let mut replies = BTreeMap::new();
        for key in answers.into_iter().map(|entry| entry.key) {
            let Some(object) = self.bucket.get(&key).await? else { continue };
            let instance = key.trim_start_matches(&folder).trim_end_matches(".json").to_owned();
            let reply = match Answer::from_json(&object.bytes).with_context(|| self.bucket.uri(&key))? {
                Answer::Done(reply) => Ok(serde_json::from_value(reply).with_context(|| self.bucket.uri(&key))?),
                Answer::Failed { cause, remedy } => {
                    let problem = Problem::failed(format!("node {instance} ({group}): {cause}"));
                    Err(remedy.into_iter().fold(problem, Problem::remedy))
                }
            };
            replies.insert(instance, reply);
            self.bucket.delete(&key).await?;
        }
        Ok(replies)
    }

    /// Waits until what an interrupted command has asked of this kind is answered or has expired, and withdraws it.
    /// Returns whether there was any.
    pub async fn see_out(&self, group: &str, kind: &str) -> Result<bool> {
        let (key, now) = (self.layout.mailbox(group), || clock::now().unix_timestamp());
        let Some(stored) = self.bucket.get(&key).await? else { return Ok(false) };
        let mailbox = Mailbox::from_json(&stored.bytes).with_context(|| self.bucket.uri(&key))?;
        let left: Vec<_> = mailbox.open(now()).filter(|request| request.kind == kind).collect();
        for Request { id, expires, .. } in &left {
            say(format_args!("{group}: waiting for the end of an earlier command's request, {kind}"));
            while now() < *expires && self.bucket.list(&self.layout.answers_to(group, id)).await?.is_empty() {
                tokio::time::sleep(POLL).await;
            }
            self.post(group, id, None).await?;
        }
        Ok(!left.is_empty())
    }

    /// A node that may not list the bucket is denied an object that is not there, and would log that at each poll.
    pub async fn open_mailbox(&self, group: &str) -> Result<()> {
        self.bucket.swap(&self.layout.mailbox(group), None, Mailbox::default().to_json()).await.map(drop)
    }

    /// Posts it again if that took so long, as with a laptop's lid closed, that it may expire before `patience` is up.
    async fn post_fresh<A: Ask>(&self, group: &str, id: &str, ask: &A, patience: Duration) -> Result<()> {
        loop {
            let now = clock::now();
            let (expires, body) = ((now + patience + CLOCK_SKEW).unix_timestamp(), serde_json::to_value(ask)?);
            self.post(group, id, Some(Request { id: id.into(), kind: A::KIND.into(), expires, body })).await?;
            if clock::now() - now < CLOCK_SKEW {
                return Ok(());
            }
        }
    }

    /// Puts `request` in the place of the one with this id, and drops those that have expired.
    async fn post(&self, group: &str, id: &str, request: Option<Request>) -> Result<()> {
        let key = self.layout.mailbox(group);
        self.revise(&key, |stored| {
            let mailbox = stored.map(Mailbox::from_json).transpose().with_context(|| self.bucket.uri(&key))?;
            let (mailbox, now) = (mailbox.unwrap_or_default(), clock::now().unix_timestamp());
            let others = mailbox.open(now).filter(|other| other.id != id);
            Ok(Some(Mailbox { requests: others.cloned().chain(request.clone()).collect() }.to_json()))
        })
        .await
    }
}
