//! CloudFormation: change sets, and the operations that go on whether or not anyone watches.

use std::{net::Ipv4Addr, time::Duration};

use berth_model::StackKind;

use super::{
    etcd::Volume,
    millis,
    template::{Values, Version},
    wire::Reply,
    world::World,
};
use crate::{
    aws::cloudformation::{self as api, Change, ChangeSetState, Effect, Event},
    decide::{rollout::is_member, stack_state::Status},
};

/// Short, as boots are here.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Stack {
    pub kind: StackKind,
    pub group: String,
    pub version: Version,
    pub events: Vec<Event>,
    pub work: Option<Work>,
    /// Each description that it has had, and since when.
    history: Vec<(Duration, api::Stack)>,
    previous: Version,
    physical_ids: Values,
    /// Of the requests that it has acted on. A repeat does nothing.
    tokens: Vec<String>,
}

#[derive(Clone)]
pub struct ChangeSet {
    stack_id: String,
    version: Version,
    ready_at: Duration,
}

#[derive(Clone, Copy)]
pub struct Work {
    /// The run that asked for it. `None` for what CloudFormation does by itself.
    by: Option<usize>,
    pub launches: bool,
    /// Once it has launched a node, it waits until it is due for a signal.
    pub launched_at: Option<Duration>,
    due: Duration,
}

impl Stack {
    pub fn described(&self) -> &api::Stack {
        &self.history[self.history.len() - 1].1
    }

    pub fn status(&self) -> &Status {
        &self.described().status
    }

    fn changes(&self, version: &Version) -> Vec<Change> {
        version.changes_from(&self.version, &self.physical_ids)
    }
}

impl World {
    pub fn stack(&self, id: &str) -> &Stack {
        &self.stacks[self.position(id)]
    }

    pub fn describe_stacks(&self) -> impl Iterator<Item = &api::Stack> {
        let time = self.as_of();
        self.stacks.iter().filter_map(move |stack| Some(&stack.history.iter().rfind(|(since, _)| *since <= time)?.1))
    }

    pub fn create_change_set(
        &mut self,
        id: &str,
        name: &str,
        creates: bool,
        version: Version,
    ) -> Reply<api::ChangeSet> {
        let found = self.stacks.iter().find(|stack| stack.described().name == name && !stack.status().is_deleted());
        let stack_id = match found.map(|stack| (stack.described().id.clone(), stack.status())) {
            None if creates => self.add_placeholder(name),
            Some((id, status)) if if creates { status.is_placeholder() } else { can_be_updated(status) } => id,
            other => return Err(format!("ValidationError: {name} is {:?}", other.map(|(_, status)| status))),
        };
        let change_set = ChangeSet { stack_id: stack_id.clone(), version, ready_at: self.now + millis(0..500) };
        self.change_sets.insert(id.to_owned(), change_set);
        Ok(api::ChangeSet { id: id.to_owned(), name: id.to_owned(), stack_id })
    }

    pub fn change_set_state(&self, id: &str) -> ChangeSetState {
        match self.change_sets.get(id).map(|change_set| (change_set, self.stack(&change_set.stack_id))) {
            None => ChangeSetState::Failed("someone else changed the stack meanwhile".into()),
            Some((change_set, _)) if self.now < change_set.ready_at => ChangeSetState::Pending,
            Some((change_set, stack)) if change_set.version.is(&stack.version) => ChangeSetState::Empty,
            Some((change_set, stack)) => ChangeSetState::Ready(stack.changes(&change_set.version)),
        }
    }

    pub fn execute(&mut self, id: &str) -> Reply<()> {
        if self.stacks.iter().flat_map(|stack| &stack.tokens).any(|token| token == id) {
            return Ok(());
        }
        let ChangeSet { stack_id, version, .. } = self.change_sets.remove(id).ok_or("ChangeSetNotFound")?;
        let index = self.position(&stack_id);
        let stack = &mut self.stacks[index];
        let launches = stack.changes(&version).iter().any(|change| change.resource_type.ends_with("LaunchTemplate"));
        let status = if stack.status().is_placeholder() { "CREATE_IN_PROGRESS" } else { "UPDATE_IN_PROGRESS" };
        stack.previous = std::mem::replace(&mut stack.version, version);
        stack.tokens.push(id.to_owned());
        if launches && stack.status().was_created() {
            self.check_order(index);
        }
        self.begin(index, status, Some(self.current), launches);
        Ok(())
    }

    /// `from` is the state that the request is for.
    pub fn roll_back(&mut self, id: &str, from: &str, token: &str) -> Reply<()> {
        let index = self.position(id);
        let stack = &mut self.stacks[index];
        if stack.tokens.iter().any(|seen| seen == token) {
            return Ok(());
        } else if stack.status().as_str() != from {
            return Err(format!("ValidationError: {id} is {}", stack.status()));
        }
        stack.tokens.push(token.to_owned());
        self.begin_rollback(index, Some(self.current));
        Ok(())
    }

    pub fn delete_stack(&mut self, id: &str) -> Reply<()> {
        let index = self.position(id);
        match self.stacks[index].status() {
            status if status.as_str().starts_with("DELETE_") => {}
            status if !status.can_be_deleted_now() => return Err(format!("ValidationError: {id} is {status}")),
            _ => {
                self.check_deletion(index);
                self.begin(index, "DELETE_IN_PROGRESS", Some(self.current), false);
            }
        }
        Ok(())
    }

    pub fn advance_stacks(&mut self) {
        for index in 0..self.stacks.len() {
            let Some(work) = self.stacks[index].work else { continue };
            let group = self.stacks[index].group.clone();
            match work.launched_at {
                Some(since) if self.has_signalled(&group, since) => {
                    self.drain_older(&group, since);
                    self.complete(index);
                }
                _ if self.now < work.due => {}
                Some(_) => self.fail(index),
                None if work.launches => {
                    // A member's old node goes first, to free its berth.
                    if is_member(&self.stacks[index].kind) {
                        self.terminate(&group, work.by);
                    }
                    self.launch(index);
                    let (launched_at, due) = (Some(self.now), self.now + SIGNAL_TIMEOUT);
                    self.stacks[index].work = Some(Work { launched_at, due, ..work });
                }
                None => self.complete(index),
            }
        }
    }

    fn position(&self, id: &str) -> usize {
        self.stacks.iter().position(|stack| stack.described().id == id).unwrap()
    }

    fn add_placeholder(&mut self, name: &str) -> String {
        let (id, group) = (format!("{name}/{}", self.serial()), name.split_once('-').unwrap().1.to_owned());
        let status = Status("REVIEW_IN_PROGRESS".into());
        let history = vec![(self.now, api::Stack { id: id.clone(), name: name.into(), status, ..Default::default() })];
        let (version, events, work, previous, physical_ids, tokens) = Default::default();
        let kind = StackKind::from_suffix(&group).unwrap();
        self.stacks.push(Stack { kind, group, version, events, work, history, previous, physical_ids, tokens });
        id
    }

    fn begin(&mut self, index: usize, status: &str, by: Option<usize>, launches: bool) {
        let id = self.stacks[index].described().id.clone();
        self.change_sets.retain(|_, change_set| change_set.stack_id != id);
        // It has other resources to see to before it comes to the group.
        let due = self.now + if super::chance(20) { millis(4_000..20_000) } else { millis(500..3_000) };
        self.stacks[index].work = Some(Work { by, launches, launched_at: None, due });
        self.set_status(index, status);
    }

    fn begin_rollback(&mut self, index: usize, by: Option<usize>) {
        let stack = &mut self.stacks[index];
        stack.version = stack.previous.clone();
        let launches = stack.work.is_none_or(|work| work.launched_at.is_some());
        self.begin(index, "UPDATE_ROLLBACK_IN_PROGRESS", by, launches);
    }

    fn fail(&mut self, index: usize) {
        match self.stacks[index].status().as_str() {
            "CREATE_IN_PROGRESS" => self.begin(index, "ROLLBACK_IN_PROGRESS", None, false),
            "UPDATE_IN_PROGRESS" => self.begin_rollback(index, None),
            _ => {
                self.stacks[index].work = None;
                self.set_status(index, "UPDATE_ROLLBACK_FAILED");
            }
        }
    }

    fn complete(&mut self, index: usize) {
        let stack = &mut self.stacks[index];
        let (status, group) = (stack.status().as_str().replace("IN_PROGRESS", "COMPLETE"), stack.group.clone());
        stack.work = None;
        match status.as_str() {
            "ROLLBACK_COMPLETE" | "DELETE_COMPLETE" => self.terminate(&group, None),
            "UPDATE_ROLLBACK_COMPLETE" => {}
            _ => self.provision(index),
        }
        self.set_status(index, &status);
    }

    fn provision(&mut self, index: usize) {
        let Stack { version, previous, physical_ids, .. } = &self.stacks[index];
        let (template, changes) = (version.template.clone(), version.changes_from(previous, physical_ids));
        for change in changes.into_iter().filter(|change| matches!(change.effect, Effect::Add | Effect::Replace)) {
            let (serial, resource) = (self.serial(), &template.resources[&change.logical_id]);
            let id = match resource.kind.as_str() {
                "AWS::EC2::NetworkInterface" => Ipv4Addr::from(10 << 24 | u32::try_from(serial).unwrap()).to_string(),
                "AWS::EC2::Volume" => {
                    self.volumes.push(Volume::new(format!("vol-{serial}"), &resource.berth));
                    format!("vol-{serial}")
                }
                _ => format!("resource-{serial}"),
            };
            self.stacks[index].physical_ids.insert(change.logical_id, id);
        }
    }

    fn set_status(&mut self, index: usize, status: &str) {
        let (now, time, serial) = (self.now, self.date(), self.serial());
        let stack = &mut self.stacks[index];
        let mut described = stack.described().clone();
        described.status = Status(status.into());
        (described.parameters, described.tags) = (stack.version.parameters.clone(), stack.version.tags.clone());
        if can_be_updated(&described.status) {
            described.outputs = stack.version.outputs(&stack.physical_ids);
        }
        let id = described.id.clone();
        stack.events.push(Event {
            id: serial.to_string(),
            time,
            is_of_stack: true,
            logical_id: described.name.clone(),
            physical_id: id.clone(),
            resource_type: "AWS::CloudFormation::Stack".into(),
            status: status.into(),
            reason: String::new(),
        });
        stack.history.push((now, described));
        self.note(format_args!("{id} is {status}"));
    }
}

fn can_be_updated(status: &Status) -> bool {
    status.was_created() && status.as_str().ends_with("_COMPLETE")
}
