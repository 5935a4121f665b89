//! CloudFormation: stacks, their events, and change sets.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use aws_config::SdkConfig;
use aws_sdk_cloudformation::{
    error::ProvideErrorMetadata,
    types::{self, Capability, ChangeSetStatus, ChangeSetType, ExecutionStatus, Parameter, Tag},
};
use time::OffsetDateTime;

use super::{error::failed, text, timestamp};
use crate::decide::{plan::changes::means_no_changes, stack_state::Status};

pub struct CloudFormation(aws_sdk_cloudformation::Client);

#[derive(Debug, Clone, Default)]
pub struct Stack {
    pub id: String,
    pub name: String,
    pub status: Status,
    pub reason: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub parameters: BTreeMap<String, String>,
    pub outputs: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Event {
    pub id: String,
    pub time: OffsetDateTime,
    /// About the stack itself, and not one of its resources.
    pub is_of_stack: bool,
    pub logical_id: String,
    pub physical_id: String,
    pub resource_type: String,
    pub status: String,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Change {
    pub effect: Effect,
    pub logical_id: String,
    pub physical_id: String,
    pub resource_type: String,
    pub properties: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effect {
    Add,
    #[default]
    Modify,
    /// Depends on a value that is known only once the update runs.
    MayReplace,
    Replace,
    Remove,
}

pub enum Template {
    Body(String),
    Url(String),
}

pub struct Request<'a> {
    pub stack: &'a str,
    pub creates: bool,
    pub template: Template,
    pub parameters: &'a BTreeMap<String, String>,
    pub tags: &'a BTreeMap<String, String>,
    pub service_role: Option<&'a str>,
}

#[derive(Debug, Clone)]
pub struct ChangeSet {
    pub id: String,
    pub name: String,
    pub stack_id: String,
}

pub enum ChangeSetState {
    Pending,
    Ready(Vec<Change>),
    Empty,
    Failed(String),
}

impl CloudFormation {
    pub fn new(config: &SdkConfig) -> Self {
        Self(aws_sdk_cloudformation::Client::new(config))
    }

    /// A deleted stack answers to its id, but not to its name.
    pub async fn stack(&self, name_or_id: &str) -> Result<Option<Stack>> {
        match self.0.describe_stacks().stack_name(name_or_id).send().await {
            Ok(reply) => Ok(reply.stacks().first().map(stack)),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(failed("cloudformation:DescribeStacks", name_or_id)(error).into()),
        }
    }

    pub async fn all_stacks(&self) -> Result<Vec<Stack>> {
        let stacks = self.0.describe_stacks().into_paginator().items().send().try_collect().await;
        Ok(stacks.map_err(failed("cloudformation:DescribeStacks", "all stacks"))?.iter().map(stack).collect())
    }

    /// Each export's value, by its name.
    pub async fn exports(&self) -> Result<BTreeMap<String, String>> {
        let exports = self.0.list_exports().into_paginator().items().send().try_collect().await;
        let exports = exports.map_err(failed("cloudformation:ListExports", "all stacks"))?;
        Ok(exports.into_iter().filter_map(|export| export.name.zip(export.value)).collect())
    }

    /// Reads back from the newest event, up to and including the first that `is_last` accepts.
    /// Returns them oldest first.
    pub async fn events(&self, stack_id: &str, is_last: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
        let mut stream = self.0.describe_stack_events().stack_name(stack_id).into_paginator().items().send();
        let mut events = Vec::new();
        while !events.last().is_some_and(&is_last)
            && let Some(next) = stream.next().await
        {
            events.push(event(&next.map_err(failed("cloudformation:DescribeStackEvents", stack_id))?));
        }
        events.reverse();
        Ok(events)
    }

    pub async fn physical_id(&self, stack_id: &str, logical_id: &str) -> Result<Option<String>> {
        let reply = self.0.describe_stack_resources().stack_name(stack_id).send().await;
        let reply = reply.map_err(failed("cloudformation:DescribeStackResources", stack_id))?;
        let resource = reply.stack_resources().iter().find(|found| found.logical_resource_id() == Some(logical_id));
        Ok(resource.and_then(|resource| resource.physical_resource_id.clone()).filter(|id| !id.is_empty()))
    }

    /// `None` if CloudFormation says at once that nothing would change.
    pub async fn create_change_set(&self, request: Request<'_>) -> Result<Option<ChangeSet>> {
        let name = unique_name()?;
        let parameters = request.parameters.iter();
        let parameters = parameters.map(|(key, value)| Parameter::builder().parameter_key(key).parameter_value(value));
        let tags = request.tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let call = (self.0.create_change_set())
            .stack_name(request.stack)
            .change_set_name(&name)
            .client_token(&name)
            .change_set_type(if request.creates { ChangeSetType::Create } else { ChangeSetType::Update })
            .capabilities(Capability::CapabilityNamedIam)
            .set_role_arn(request.service_role.map(Into::into))
            .set_parameters((!request.parameters.is_empty()).then(|| parameters.map(|one| one.build()).collect()))
            .set_tags(Some(tags.collect()));
        let call = match request.template {
            Template::Body(body) => call.template_body(body),
            Template::Url(url) => call.template_url(url),
        };
        match call.send().await {
            Ok(reply) => Ok(Some(ChangeSet {
                id: reply.id.context("CloudFormation gave the change set no id")?,
                stack_id: reply.stack_id.context("CloudFormation gave the change set no stack")?,
                name,
            })),
            Err(error) if error.message().is_some_and(means_no_changes) => Ok(None),
            Err(error) => Err(failed("cloudformation:CreateChangeSet", request.stack)(error).into()),
        }
    }

    pub async fn change_set_state(&self, change_set: &ChangeSet) -> Result<ChangeSetState> {
        let (mut changes, mut token) = (Vec::new(), None);
        loop {
            let call = self.0.describe_change_set().change_set_name(&change_set.id).set_next_token(token);
            let page = call.send().await.map_err(failed("cloudformation:DescribeChangeSet", &change_set.id))?;
            let reason = text(page.status_reason());
            match (page.status(), page.execution_status()) {
                (Some(ChangeSetStatus::Failed), _) if means_no_changes(&reason) => return Ok(ChangeSetState::Empty),
                (Some(ChangeSetStatus::Failed), _) => return Ok(ChangeSetState::Failed(reason)),
                (_, Some(ExecutionStatus::Obsolete)) => {
                    return Ok(ChangeSetState::Failed("someone else changed the stack meanwhile".into()));
                }
                (Some(ChangeSetStatus::CreateComplete), Some(ExecutionStatus::Available)) => {}
                _ => return Ok(ChangeSetState::Pending),
            }
            changes.extend(page.changes().iter().filter_map(|entry| entry.resource_change()).map(change));
            token = page.next_token;
            if token.is_none() {
                return Ok(ChangeSetState::Ready(changes));
            }
        }
    }

    pub async fn execute(&self, change_set: &ChangeSet, rolls_back: bool) -> Result<()> {
        let call = self.0.execute_change_set().change_set_name(&change_set.id).client_request_token(&change_set.name);
        let call = call.set_disable_rollback((!rolls_back).then_some(true));
        call.send().await.map_err(failed("cloudformation:ExecuteChangeSet", &change_set.id))?;
        Ok(())
    }

    /// Starts the rollback that the stack's state calls for, unless one is running.
    pub async fn roll_back(&self, Stack { id, name, status, .. }: &Stack) -> Result<()> {
        let token = unique_name()?;
        match status.as_str() {
            "UPDATE_IN_PROGRESS" => {
                let call = self.0.cancel_update_stack().stack_name(id).client_request_token(token);
                call.send().await.map_err(failed("cloudformation:CancelUpdateStack", name))?;
            }
            "UPDATE_FAILED" => {
                let call = self.0.rollback_stack().stack_name(id).client_request_token(token);
                call.send().await.map_err(failed("cloudformation:RollbackStack", name))?;
            }
            "UPDATE_ROLLBACK_FAILED" => {
                let call = self.0.continue_update_rollback().stack_name(id).client_request_token(token);
                call.send().await.map_err(failed("cloudformation:ContinueUpdateRollback", name))?;
            }
            _ => {}
        }
        Ok(())
    }

    pub async fn template(&self, stack: &Stack) -> Result<String> {
        let reply = self.0.get_template().stack_name(&stack.id).send().await;
        Ok(text(reply.map_err(failed("cloudformation:GetTemplate", &stack.name))?.template_body()))
    }

    pub async fn delete_change_set(&self, change_set: &ChangeSet) -> Result<()> {
        let reply = self.0.delete_change_set().change_set_name(&change_set.id).send().await;
        reply.map_err(failed("cloudformation:DeleteChangeSet", &change_set.id))?;
        Ok(())
    }

    pub async fn delete(&self, stack: &Stack) -> Result<()> {
        let reply = self.0.delete_stack().stack_name(&stack.id).send().await;
        reply.map_err(failed("cloudformation:DeleteStack", &stack.name))?;
        Ok(())
    }
}

/// Only the text tells a missing stack from other validation errors.
fn is_missing(error: &impl ProvideErrorMetadata) -> bool {
    error.code() == Some("ValidationError") && error.message().is_some_and(|text| text.contains("does not exist"))
}

fn unique_name() -> Result<String> {
    let mut random = [0; 8];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(format!("berth-{}", hex::encode(random)))
}

fn stack(stack: &types::Stack) -> Stack {
    let pair = |key, value| (text(key), text(value));
    Stack {
        id: text(stack.stack_id()),
        name: text(stack.stack_name()),
        status: Status(text(stack.stack_status().map(|status| status.as_str()))),
        reason: stack.stack_status_reason.clone().filter(|reason| !reason.is_empty()),
        tags: stack.tags().iter().map(|tag| pair(tag.key(), tag.value())).collect(),
        parameters: stack.parameters().iter().map(|one| pair(one.parameter_key(), one.parameter_value())).collect(),
        outputs: stack.outputs().iter().map(|one| pair(one.output_key(), one.output_value())).collect(),
    }
}

fn event(event: &types::StackEvent) -> Event {
    Event {
        id: text(event.event_id()),
        time: timestamp(event.timestamp()),
        is_of_stack: event.physical_resource_id() == event.stack_id(),
        logical_id: text(event.logical_resource_id()),
        physical_id: text(event.physical_resource_id()),
        resource_type: text(event.resource_type()),
        status: text(event.resource_status().map(|status| status.as_str())),
        reason: text(event.resource_status_reason()),
    }
}

fn change(change: &types::ResourceChange) -> Change {
    use types::{ChangeAction as Action, Replacement};
    let effect = match (change.action(), change.replacement()) {
        (Some(Action::Add | Action::Import), _) => Effect::Add,
        (Some(Action::Remove), _) => Effect::Remove,
        (_, Some(Replacement::True)) => Effect::Replace,
        (Some(Action::Modify), Some(Replacement::False)) => Effect::Modify,
        _ => Effect::MayReplace,
    };
    let mut properties: Vec<_> =
        change.details().iter().filter_map(|detail| detail.target()?.name().map(str::to_owned)).collect();
    properties.sort();
    properties.dedup();
    Change {
        effect,
        logical_id: text(change.logical_resource_id()),
        physical_id: text(change.physical_resource_id()),
        resource_type: text(change.resource_type()),
        properties,
    }
}
