//! CloudFormation's calls. The work is in `stacks`.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Call, iam, moto};
use crate::{
    account::{Account, Kind, instances::State, now, uuid},
    error::{Error, INVALID, Result, check},
    json::{Loose, Tags},
    stacks::{ChangeSet, Signal, Stack, changes, operations, template::Deployment},
};

const NO_CHANGES: &str =
    "The submitted information didn't contain changes. Submit different information to create a change set.";
/// Smaller than AWS's pages, so that clients meet a second one.
const PAGE: usize = 5;

pub async fn answer(call: &Call) -> Result<Value> {
    if call.action == "SignalResource" {
        return signal(call, &mut call.lab.account());
    }
    call.authorize_everywhere(&call.lab.account())?;
    if call.action == "CreateChangeSet" {
        let body = template_body(call).await?;
        return create_change_set(call, &mut call.lab.account(), body);
    }
    let (params, account) = (&call.params, &mut *call.lab.account());
    let name = params.text("StackName");
    match call.action.as_str() {
        "DescribeChangeSet" => describe_change_set(call, account),
        "ExecuteChangeSet" => execute_change_set(call, account),
        "DeleteChangeSet" => {
            if let Ok((stack, index)) = find_change_set(call, account) {
                stack.change_sets.remove(index);
            }
            Ok(json!({}))
        }
        "DescribeStacks" => {
            let stacks = match name {
                "" => account.stacks.iter().rev().filter(|stack| !stack.is_deleted()).map(describe_stack).collect(),
                _ => {
                    // A list of all stacks leaves this out.
                    let (stack, mut row) = account.stack(name).map(|stack| (stack, describe_stack(stack)))?;
                    row["EnableTerminationProtection"] = stack.protected.into();
                    vec![row]
                }
            };
            let (stacks, token) = params.page(stacks, PAGE);
            Ok(json!({ "Stacks": stacks, "NextToken": token }))
        }
        "DescribeStackEvents" => {
            // The token counts from the oldest event, so new ones do not shift a page.
            let events = &account.stack(name)?.events;
            let end = params.text("NextToken").parse().unwrap_or(usize::MAX).min(events.len());
            let start = end.saturating_sub(10 * PAGE);
            Ok(
                json!({ "StackEvents": Vec::from_iter(events[start..end].iter().rev()), "NextToken": (start > 0).then_some(start) }),
            )
        }
        "DescribeStackResources" => {
            params.only("StackName LogicalResourceId")?;
            let stack = account.stack(name)?;
            let wanted = stack
                .resources
                .keys()
                .filter(|logical| params.get("LogicalResourceId").is_none_or(|wanted| wanted == *logical));
            let rows = wanted.filter_map(|logical| {
                let mut row = stack.events.iter().rfind(|event| event["LogicalResourceId"] == *logical)?.clone();
                row["PhysicalResourceId"] = stack.resources[logical].physical_id().into();
                Some(row)
            });
            Ok(json!({ "StackResources": Value::from_iter(rows) }))
        }
        "ListExports" => {
            let exports = account.exports("").into_iter().map(|(name, value)| json!({ "Name": name, "Value": value }));
            let (exports, token) = params.page(exports.collect(), PAGE);
            Ok(json!({ "Exports": exports, "NextToken": token }))
        }
        "GetTemplate" => {
            params.only("StackName TemplateStage")?;
            // AWS deploys such characters well, and garbles them only here.
            let body = account.stack(name)?.deployment.body.replace(|character: char| !character.is_ascii(), "?");
            Ok(json!({ "TemplateBody": body }))
        }
        "DeleteStack" => {
            params.only("StackName ClientRequestToken RoleARN")?;
            service_role(call, account)?;
            if let Ok(stack) = account.stack_mut(name) {
                operations::delete(call.lab, stack, params.get("ClientRequestToken"))?;
            }
            Ok(json!({}))
        }
        "UpdateTerminationProtection" => {
            params.only("StackName EnableTerminationProtection")?;
            let stack = account.stack_mut(name)?;
            check!(!stack.status.starts_with("DELETE"), INVALID, "Stack [{name}] is in {} state", stack.status);
            stack.protected = params.required("EnableTerminationProtection")? == "true";
            Ok(json!({ "StackId": stack.id }))
        }
        "CancelUpdateStack" | "ContinueUpdateRollback" | "RollbackStack" => turn_back(call, account),
        _ => Err(call.unknown()),
    }
}

fn turn_back(call: &Call, account: &mut Account) -> Result<Value> {
    let params = &call.params;
    service_role(call, account)?;
    let (stack, token) = (account.stack_mut(params.required("StackName")?)?, params.get("ClientRequestToken"));
    let reply = json!({ "StackId": (call.action == "RollbackStack").then_some(&stack.id) });
    if token.is_some() && token == stack.token.as_deref() {
        return Ok(reply);
    }
    let earlier = std::mem::replace(&mut stack.token, token.map(String::from));
    let outcome = match call.action.as_str() {
        "CancelUpdateStack" => params.only("StackName ClientRequestToken").and_then(|()| operations::cancel(stack)),
        "RollbackStack" => {
            params.only("StackName ClientRequestToken RoleARN").and_then(|()| operations::roll_back(call.lab, stack))
        }
        _ => params
            .only("StackName ClientRequestToken RoleARN")
            .and_then(|()| operations::continue_rollback(call.lab, stack)),
    };
    outcome.map(|()| reply).inspect_err(|_| stack.token = earlier)
}

async fn template_body(call: &Call) -> Result<String> {
    let given = ["TemplateBody", "TemplateURL"].iter().filter(|name| call.params.get(name).is_some()).count();
    let keeps = call.params.text("UsePreviousTemplate") == "true";
    check!(given + usize::from(keeps) == 1, INVALID, "Give one of TemplateBody, TemplateURL and UsePreviousTemplate");
    if keeps {
        return Ok(call.lab.account().stack(call.params.required("StackName")?)?.deployment.body.clone());
    }
    let Some(url) = call.params.get("TemplateURL") else {
        let body = call.params.required("TemplateBody")?;
        check!(body.len() <= 51_200, INVALID, "Value at 'templateBody' must have length less than or equal to 51200");
        return Ok(body.into());
    };
    let service = format!("s3.{}.amazonaws.com", call.lab.settings.region);
    let path = url.strip_prefix("https://").and_then(|rest| rest.split_once('/')).and_then(|(host, path)| {
        match host.strip_suffix(&service)? {
            "" => Some(format!("/{path}")),
            bucket => Some(format!("/{}/{path}", bucket.strip_suffix('.')?)),
        }
    });
    let path = path.ok_or_else(|| Error::invalid("TemplateURL must be a supported URL."))?;
    let reply = moto::s3(call.lab.moto.request("s3", Method::GET, &path))
        .await
        .map_err(|error| Error::invalid(format!("S3 error: {error}")))?;
    let body = reply.text().await.map_err(Error::internal)?;
    check!(body.len() <= 1_000_000, INVALID, "Template may not exceed 1000000 bytes in size.");
    Ok(body)
}

fn check_name(name: &str) -> Result<&str> {
    let sound = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    check!(
        sound && name.len() <= 128,
        INVALID,
        "'{name}' must match [a-zA-Z][-a-zA-Z0-9]* and have at most 128 characters"
    );
    Ok(name)
}

fn service_role(call: &Call, account: &mut Account) -> Result<Option<String>> {
    let Some(arn) = call.params.get("RoleARN") else { return Ok(None) };
    call.authorize(account, iam::Request::new("iam:PassRole", arn))?;
    let trusting = account.by_iam_arn(Kind::Role, arn).is_ok_and(|role| iam::trusts(role, "cloudformation"));
    check!(trusting, INVALID, "Role {arn} is invalid or cannot be assumed");
    Ok(Some(arn.into()))
}

fn parameters(call: &Call, stack: Option<&Stack>) -> Result<Tags> {
    let keys = call.params.list("Parameters.member", ".ParameterKey").into_iter().zip(1..);
    let pairs = keys.map(|(key, index)| {
        let field = |name| call.params.get(&format!("Parameters.member.{index}.{name}"));
        let value = match (field("ParameterValue"), field("UsePreviousValue") == Some("true")) {
            (Some(value), false) => Some(value),
            (None, true) => stack.and_then(|stack| stack.deployment.parameters.get(key)).map(String::as_str),
            _ => None,
        };
        let problem =
            || format!("Invalid input for parameter key {key}. It needs a value, or else a previous one to use");
        Ok((key.into(), value.ok_or_else(|| Error::invalid(problem()))?.into()))
    });
    pairs.collect()
}

fn create_change_set(call: &Call, account: &mut Account, body: String) -> Result<Value> {
    let params = &call.params;
    params.only("StackName ChangeSetName ChangeSetType TemplateBody TemplateURL UsePreviousTemplate Parameters Tags Capabilities ClientToken Description RoleARN")?;
    let (stack_name, name) = (params.required("StackName")?, check_name(params.required("ChangeSetName")?)?);
    let given = parameters(call, account.stack(stack_name).ok())?;
    let mut deployment = Deployment::new(body, given, params.pairs("Tags.member", "Key", "Value"))?;
    let capabilities = params.list("Capabilities.member", "");
    if let Some(needed) = deployment.capability() {
        let given = capabilities.contains(&needed) || capabilities.contains(&"CAPABILITY_NAMED_IAM");
        check!(given, "InsufficientCapabilitiesException", "Requires capabilities : [{needed}]");
    }

    let (role, caller) = (service_role(call, account)?, call.caller.as_ref().ok_or_else(|| call.unknown())?);
    let (exports, caller) = (account.exports(stack_name), account.iam_arn(account.get(caller.kind, &caller.name)?));

    let creating = params.text("ChangeSetType") == "CREATE";
    if creating && account.stack(stack_name).is_err() {
        let id = account.arn("cloudformation", &format!("stack/{}/{}", check_name(stack_name)?, uuid()));
        account.stacks.push(Stack::new(stack_name, id, &account.region));
    }
    let id = account.arn("cloudformation", &format!("changeSet/{name}/{}", uuid()));
    let stack = account.stack_mut(stack_name)?;
    let token = params.get("ClientToken").map(String::from);
    if let Some(twin) = stack.change_sets.iter().find(|set| set.name == name) {
        check!(token.is_some() && twin.token == token, "AlreadyExistsException", "ChangeSet [{name}] already exists");
        return Ok(json!({ "Id": twin.id, "StackId": stack.id }));
    }
    match (creating, stack.status) {
        (true, "REVIEW_IN_PROGRESS") | (false, "CREATE_COMPLETE" | "UPDATE_COMPLETE" | "UPDATE_ROLLBACK_COMPLETE") => {}
        (false, _) if stack.is_half_done() => {}
        (true, _) => {
            return Err(Error::invalid(format!(
                "Stack [{stack_name}] already exists and cannot be created again with the changeSet [{name}]."
            )));
        }
        (false, status) => {
            return Err(Error::invalid(format!("Stack:{} is in {status} state and can not be updated.", stack.id)));
        }
    }
    if deployment.tags.is_empty() && params.get("Tags").is_none() {
        deployment.tags = stack.deployment.tags.clone();
    }
    stack.service_role = role.or(stack.service_role.take());
    (stack.importable, stack.actor) = (Some(exports), stack.service_role.clone().unwrap_or(caller));
    let changes = changes::plan(stack, &deployment)?;
    let (deployment, made) = (Arc::new(deployment), std::time::Instant::now());
    stack.change_sets.push(ChangeSet {
        id: id.clone(),
        name: name.into(),
        token,
        deployment,
        changes,
        made,
        executed: false,
    });
    Ok(json!({ "Id": id, "StackId": stack.id }))
}

fn find_change_set<'a>(call: &Call, account: &'a mut Account) -> Result<(&'a mut Stack, usize)> {
    let (wanted, stack_name) = (call.params.required("ChangeSetName")?, call.params.text("StackName"));
    let found = account.stacks.iter_mut().find_map(|stack| {
        let index = stack
            .change_sets
            .iter()
            .position(|set| set.id == wanted || set.name == wanted && stack.is_called(stack_name))?;
        Some((stack, index))
    });
    found.ok_or_else(|| Error::new("ChangeSetNotFound", format!("ChangeSet [{wanted}] does not exist")).status(404))
}

fn describe_change_set(call: &Call, account: &mut Account) -> Result<Value> {
    let (stack, index) = find_change_set(call, account)?;
    let set = &stack.change_sets[index];
    let (status, execution) = set.status(stack);
    let changes = set.changes.iter().flatten().filter(|_| status == "CREATE_COMPLETE");
    let (changes, token) = call
        .params
        .page(changes.map(|change| json!({ "Type": "Resource", "ResourceChange": change })).collect(), 2 * PAGE);
    Ok(json!({
        "ChangeSetId": set.id, "ChangeSetName": set.name, "StackId": stack.id, "StackName": stack.name, "Status": status,
        "ExecutionStatus": execution, "StatusReason": (status == "FAILED").then_some(NO_CHANGES), "Changes": changes, "NextToken": token,
    }))
}

fn execute_change_set(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("ChangeSetName StackName ClientRequestToken DisableRollback")?;
    let (stack, index) = find_change_set(call, account)?;
    let (set, token) = (&stack.change_sets[index], call.params.get("ClientRequestToken"));
    if set.executed && token.is_some() && token == stack.token.as_deref() {
        return Ok(json!({}));
    }
    let (_, execution) = set.status(stack);
    check!(
        execution == "AVAILABLE",
        "InvalidChangeSetStatus",
        "ChangeSet [{}] cannot be executed in its current execution status of [{execution}]",
        set.id
    );
    let keeps_failed = call.params.text("DisableRollback") == "true";
    check!(
        keeps_failed || !stack.is_half_done(),
        INVALID,
        "This stack is currently in a non-terminal [{}] state. To update it, use DisableRollback; or else call RollbackStack",
        stack.status
    );
    let set = ChangeSet { executed: true, ..stack.change_sets.swap_remove(index) };
    stack.token = token.map(String::from);
    operations::deploy(call.lab, stack, set.deployment.clone(), keeps_failed);
    stack.change_sets = vec![set];
    Ok(json!({}))
}

fn describe_stack(stack: &Stack) -> Value {
    let pairs = |map: &Tags, key: &str, value: &str| {
        Value::from_iter(map.iter().map(|pair| json!({ key: pair.0, value: pair.1 })))
    };
    json!({
        "StackId": stack.id, "StackName": stack.name, "StackStatus": stack.status, "StackStatusReason": stack.reason, "RoleARN": stack.service_role,
        "DisableRollback": stack.keeps_failed, "CreationTime": stack.events[0]["Timestamp"], "Description": stack.deployment.template["Description"],
        "Parameters": pairs(&stack.deployment.parameters, "ParameterKey", "ParameterValue"),
        "Outputs": pairs(&stack.outputs, "OutputKey", "OutputValue"), "Tags": pairs(&stack.deployment.tags, "Key", "Value"),
    })
}

fn signal(call: &Call, account: &mut Account) -> Result<Value> {
    let params = &call.params;
    params.only("StackName LogicalResourceId UniqueId Status")?;
    let (logical, sender, status) =
        (params.required("LogicalResourceId")?, params.required("UniqueId")?, params.required("Status")?);
    check!(matches!(status, "SUCCESS" | "FAILURE"), INVALID, "Status must be SUCCESS or FAILURE");
    let stack = account.stack(params.required("StackName")?)?;
    call.authorize(account, call.on(&stack.id, &stack.deployment.tags))?;

    let group = stack.resources.get(logical).filter(|resource| resource.kind == Kind::Group);
    let refusal = if !stack.status.ends_with("_IN_PROGRESS") {
        Some(format!("Stack {} is in {} state and cannot be signaled", stack.id, stack.status))
    } else if !stack.deployment.template["Resources"].entries().any(|(known, _)| known == logical) {
        Some(format!("Resource {logical} does not exist for stack {}", stack.name))
    } else if !stack.listening.contains(logical) {
        let event = stack.events.iter().rfind(|event| event["LogicalResourceId"] == logical);
        Some(format!(
            "Resource {logical} is in {} state and cannot be signaled",
            event.map_or("", |event| event["ResourceStatus"].text())
        ))
    } else {
        None
    };
    let from_member = group.is_some_and(|group| {
        account.members(&group.id).any(|member| member.id == sender && member.state != State::Terminated)
    });
    let repeated = stack.signals.iter().any(|signal| signal.accepted && signal.instance == sender);
    let accepted = refusal.is_none() && from_member && !repeated;

    let stack = account.stack_mut(params.text("StackName"))?;
    stack.signals.push(Signal {
        time: now(),
        instance: sender.into(),
        resource: logical.into(),
        status: status.into(),
        accepted,
    });
    if accepted {
        stack.note(logical, &format!("Received {status} signal with UniqueId {sender}"));
    }
    refusal.map_or(Ok(json!({})), |refusal| Err(Error::invalid(refusal)))
}
