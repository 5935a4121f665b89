//! Following one stack operation to its end, with live progress.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use berth_model::StackKind;
use tokio::time::Instant;

use super::nodes::NewNodes;
use crate::{
    aws::cloudformation::{Event, Stack},
    decide::{failure::Seen, polling, stack_state::Status},
    deploy::Site,
    error::Problem,
    terminal::{progress::Task, say},
    text::list,
};

/// Longer than any wait for signals that CloudFormation allows a rolling update.
const MOST_SILENCE: Duration = Duration::from_secs(2 * 3600);
/// A rollout outlasts a laptop's short loss of network.
const MOST_OUTAGE: Duration = Duration::from_secs(120);

pub struct Watch<'a> {
    site: &'a Site<'a>,
    name: String,
    stack_id: String,
    newest_event: Option<String>,
    events: Vec<Event>,
    nodes: Option<NewNodes<'a>>,
    nodes_trouble: Option<String>,
    task: Option<Task>,
}

impl<'a> Watch<'a> {
    /// Call this before starting the operation, so that earlier events are told apart from its own.
    pub async fn before(site: &'a Site<'a>, name: &str, stack_id: &str) -> Result<Self> {
        let mut watch = Self::new(site, name, stack_id);
        watch.newest_event = site.aws.cloudformation.events(stack_id, |_| true).await?.pop().map(|event| event.id);
        Ok(watch)
    }

    /// Also follows the nodes that the operation is about to launch, if the stack is a group's.
    pub async fn with_nodes(mut self, kind: &StackKind) -> Result<Self> {
        self.mark_nodes(kind, None).await?;
        if let Some(nodes) = &mut self.nodes {
            nodes.pass_over_running().await?;
        }
        Ok(self)
    }

    /// Joins an operation that someone else started.
    pub async fn join(site: &'a Site<'a>, kind: &StackKind, stack: &Stack) -> Result<Self> {
        const STARTS: [&str; 4] =
            ["CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "DELETE_IN_PROGRESS", "IMPORT_IN_PROGRESS"];
        let mut watch = Self::new(site, &stack.name, &stack.id);
        let is_start = |event: &Event| event.is_of_stack && STARTS.contains(&event.status.as_str());
        watch.events = site.aws.cloudformation.events(&stack.id, is_start).await?;
        watch.newest_event = watch.events.last().map(|event| event.id.clone());
        if stack.status.as_str() != "DELETE_IN_PROGRESS" {
            watch.mark_nodes(kind, watch.events.first().map(|event| event.time)).await?;
        }
        Ok(watch)
    }

    fn new(site: &'a Site<'a>, name: &str, stack_id: &str) -> Self {
        site.watched.update(|watched| watched + 1);
        let (newest_event, events, nodes, nodes_trouble, task) = Default::default();
        let (name, stack_id) = (name.to_owned(), stack_id.to_owned());
        Self { site, name, stack_id, newest_event, events, nodes, nodes_trouble, task }
    }

    async fn mark_nodes(&mut self, kind: &StackKind, since: Option<time::OffsetDateTime>) -> Result<()> {
        if let (Some(store), Some(_)) = (self.site.store, kind.role()) {
            self.nodes = Some(NewNodes::mark(self.site.aws, store, &kind.suffix(), &self.stack_id, since).await?);
        }
        Ok(())
    }

    /// A state counts only once this operation's events show it, because a read may still give the state
    /// in which the previous operation ended.
    pub async fn until(&mut self, is_end: impl Fn(&Status) -> bool) -> Result<Stack> {
        let started = Instant::now();
        let (mut last_event, mut last_answer) = (started, started);
        loop {
            let known = self.events.len();
            match self.poll().await {
                Ok(stack) if is_end(&stack.status) && self.has_reached(&stack.status) => return Ok(stack),
                Ok(stack) => {
                    self.show(&stack.status);
                    last_answer = Instant::now();
                }
                Err(error) if last_answer.elapsed() < MOST_OUTAGE => say(format_args!("warning: {error:#}")),
                Err(error) => return Err(error.context(format!("lost sight of {}, which goes on", self.name))),
            }
            if self.events.len() > known {
                last_event = Instant::now();
            } else if last_event.elapsed() > MOST_SILENCE {
                let problem = Problem::failed(format!("stack {} has had no event for two hours", self.name));
                return Err(problem.remedy("see berth status, and run the command again to go on waiting").into());
            }
            tokio::time::sleep(polling::pause(started.elapsed(), self.site.watched.get())).await;
        }
    }

    pub fn seen(&self) -> Seen {
        let (reports, silent) = self.nodes.as_ref().map(|nodes| (nodes.reports(), nodes.silent())).unwrap_or_default();
        Seen { events: self.events.clone(), reports, silent }
    }

    pub fn finish(&mut self, outcome: &str) {
        let lines = self.nodes.as_ref().map(NewNodes::lines).unwrap_or_default();
        match self.task.take() {
            Some(mut task) => {
                task.show_nodes(lines);
                task.finish(outcome);
            }
            None => say(format_args!("{}: {outcome}", self.name)),
        }
    }

    /// Nodes are read last: a node uploads its report before it signals, so a failed stack's is there by then.
    async fn poll(&mut self) -> Result<Stack> {
        let cloudformation = &self.site.aws.cloudformation;
        let stack = cloudformation.stack(&self.stack_id).await?.context("CloudFormation does not know the stack")?;
        let is_known = |event: &Event| self.newest_event.as_ref() == Some(&event.id);
        let mut events = cloudformation.events(&self.stack_id, is_known).await?;
        // A read that is staler than the last one lacks the newest event, and so goes back to the stack's first.
        let is_stale = self.newest_event.is_some() && !events.iter().any(is_known);
        events.retain(|event| !is_stale && !is_known(event));
        if let Some(newest) = events.last() {
            self.newest_event = Some(newest.id.clone());
        }
        self.events.extend(events);

        if let Some(nodes) = &mut self.nodes {
            let trouble = nodes.refresh().await.err().map(|error| format!("{error:#}"));
            if let Some(trouble) = trouble.as_ref().filter(|_| self.nodes_trouble.is_none()) {
                say(format_args!("warning: cannot follow the nodes of {}: {trouble}", self.name));
            }
            self.nodes_trouble = trouble;
        }
        Ok(stack)
    }

    fn has_reached(&self, status: &Status) -> bool {
        // If the first read was stale, the end of the previous operation is among the events.
        let states = self.events.iter().filter(|event| event.is_of_stack).map(|event| &event.status);
        let mut own = states.skip_while(|state| !state.ends_with("_IN_PROGRESS"));
        status.is_deleted() || own.any(|state| state == status.as_str())
    }

    fn show(&mut self, status: &Status) {
        let state = if self.has_reached(status) { activity(status, &self.events) } else { "starting".to_owned() };
        let task = self.task.get_or_insert_with(|| Task::start(&self.name, &state));
        task.show(&state);
        task.show_nodes(self.nodes.as_ref().map(NewNodes::lines).unwrap_or_default());
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.site.watched.update(|watched| watched - 1);
    }
}

/// The state, and the first few resources that are being worked on.
fn activity(status: &Status, events: &[Event]) -> String {
    const MOST_NAMED: usize = 3;
    let resources = events.iter().filter(|event| !event.is_of_stack);
    let latest: BTreeMap<_, _> = resources.map(|event| (&event.logical_id, &event.status)).collect();
    let busy: Vec<_> = latest.iter().filter(|(_, status)| status.ends_with("_IN_PROGRESS")).map(|(id, _)| id).collect();
    match busy.len() {
        0 => status.to_string(),
        1..=MOST_NAMED => format!("{status} ({})", list(busy)),
        all => format!("{status} ({} and {} more)", list(&busy[..MOST_NAMED]), all - MOST_NAMED),
    }
}
