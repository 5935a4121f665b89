//! Auto Scaling's calls. The work is in `account`.

use serde_json::{Value, json};

use super::Call;
use crate::{
    account::{
        Account, Kind, Resource,
        departures::{Outcome, Wait},
        instances::{Instance, State},
        now, uuid,
    },
    error::{Error, INVALID, Result, check},
    json::Loose,
};

const PAGE: usize = 50;

pub fn answer(call: &Call) -> Result<Value> {
    let (params, account) = (&call.params, &mut *call.lab.account());
    match call.action.as_str() {
        "DescribeAutoScalingGroups" => return describe_groups(call, account),
        "DescribeAutoScalingInstances" => return describe_instances(call, account),
        "TerminateInstanceInAutoScalingGroup" => return terminate(call, account),
        "SetInstanceHealth" => set_instance_health(call, account)?,
        "SuspendProcesses" | "ResumeProcesses" => {
            let group = named_group(call, account, "ScalingProcesses")?;
            let processes = params.list("ScalingProcesses.member", "");
            check!(processes == ["AZRebalance"], INVALID, "The lab knows only the process AZRebalance");
            group.unbalanced = call.action == "SuspendProcesses";
        }
        "RecordLifecycleActionHeartbeat" => open_wait(call, account, "")?.beat(),
        "CompleteLifecycleAction" => {
            let result = params.required("LifecycleActionResult")?;
            check!(matches!(result, "CONTINUE" | "ABANDON"), INVALID, "Invalid LifecycleActionResult {result}");
            open_wait(call, account, "LifecycleActionResult")?.outcome = Outcome::Completed;
        }
        "DeleteLifecycleHook" => {
            let (name, group) =
                (params.required("LifecycleHookName")?, named_group(call, account, "LifecycleHookName")?);
            let deleted = group.hook.take_if(|hook| hook["LifecycleHookName"] == name);
            check!(deleted.is_some(), INVALID, "No Lifecycle Hook found with name '{name}' for group '{}'", group.id);
        }
        _ => return Err(call.unknown()),
    }
    Ok(json!({}))
}

fn authorize(call: &Call, account: &Account, group: &Resource) -> Result<()> {
    call.authorize(account, call.on(&account.group_arn(&group.id), &group.tags))
}

/// The group that a call names, if the caller may act on it and gives no parameters but `others`.
fn named_group<'a>(call: &Call, account: &'a mut Account, others: &str) -> Result<&'a mut Resource> {
    call.params.only(&format!("AutoScalingGroupName {others}"))?;
    let name = call.params.required("AutoScalingGroupName")?;
    let missing = || Error::invalid(format!("AutoScalingGroup name not found - AutoScalingGroup '{name}' not found"));
    authorize(call, account, account.find(Kind::Group, name).ok_or_else(missing)?)?;
    account.get_mut(Kind::Group, name)
}

fn open_wait<'a>(call: &Call, account: &'a mut Account, others: &str) -> Result<&'a mut Wait> {
    let (id, name) = (call.params.required("InstanceId")?, call.params.required("LifecycleHookName")?);
    let group = named_group(call, account, &format!("InstanceId LifecycleHookName {others}"))?.clone();
    let is_its = group.hook.is_some_and(|hook| hook["LifecycleHookName"] == name)
        && account.members(&group.id).any(|member| member.id == id);
    let wait = account.instances.get_mut(id).filter(|_| is_its).and_then(Instance::open_wait);
    wait.ok_or_else(|| Error::invalid(format!("No active Lifecycle Action found with instance ID {id}")))
}

fn terminate(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("InstanceId ShouldDecrementDesiredCapacity")?;
    let id = call.params.required("InstanceId")?;
    let group = account.group_of(id)?.clone();
    authorize(call, account, &group)?;
    match call.params.required("ShouldDecrementDesiredCapacity")? {
        "true" => account.scale_in(id)?,
        _ => account.retire(id)?,
    }
    Ok(json!({ "Activity": {
        "ActivityId": uuid(), "AutoScalingGroupName": group.id, "StartTime": now(), "StatusCode": "InProgress",
        "Cause": format!("instance {id} was taken out of service in response to a user request"),
    } }))
}

fn set_instance_health(call: &Call, account: &mut Account) -> Result<()> {
    call.params.only("InstanceId HealthStatus ShouldRespectGracePeriod")?;
    let (id, status) = (call.params.required("InstanceId")?, call.params.required("HealthStatus")?);
    check!(matches!(status, "Healthy" | "Unhealthy"), INVALID, "Invalid health status {status}");
    let group = account.group_of(id)?;
    authorize(call, account, group)?;
    let grace = group.properties["HealthCheckGracePeriod"]
        .number()
        .filter(|_| call.params.text("ShouldRespectGracePeriod") != "false");
    if status == "Unhealthy" && account.instances[id].since.elapsed().as_secs() >= grace.unwrap_or(0) as u64 {
        account.retire(id)?;
    }
    Ok(())
}

fn describe_groups(call: &Call, account: &Account) -> Result<Value> {
    call.params.only("AutoScalingGroupNames MaxRecords NextToken")?;
    call.authorize_everywhere(account)?;
    let names = call.params.list("AutoScalingGroupNames.member", "");
    let groups = account.all(Kind::Group).filter(|group| names.is_empty() || names.contains(&group.id.as_str()));
    let (groups, token) = call.params.page(groups.map(|group| describe_group(account, group)).collect(), PAGE);
    Ok(json!({ "AutoScalingGroups": groups, "NextToken": token }))
}

fn describe_instances(call: &Call, account: &Account) -> Result<Value> {
    call.params.only("InstanceIds MaxRecords NextToken")?;
    call.authorize_everywhere(account)?;
    let ids = call.params.list("InstanceIds.member", "");
    let wanted = account.instances.values().filter(|instance| ids.is_empty() || ids.contains(&instance.id.as_str()));
    let rows = wanted.filter_map(|instance| {
        let mut row = describe_member(instance);
        row["AutoScalingGroupName"] = account.group_of(&instance.id).ok()?.id.as_str().into();
        // This call alone writes it in capitals.
        row["HealthStatus"] = row["HealthStatus"].text().to_uppercase().into();
        Some(row)
    });
    let (rows, token) = call.params.page(rows.collect(), PAGE);
    Ok(json!({ "AutoScalingInstances": rows, "NextToken": token }))
}

fn describe_member(member: &Instance) -> Value {
    json!({
        "InstanceId": member.id, "InstanceType": member.data["InstanceType"], "AvailabilityZone": member.zone,
        "LifecycleState": member.lifecycle_state(), "HealthStatus": if member.is_live() { "Healthy" } else { "Unhealthy" },
        "LaunchTemplate": member.membership.as_ref().map(|membership| &membership.template), "ProtectedFromScaleIn": false,
        "WeightedCapacity": (member.weight() > 1).then(|| member.weight()),
    })
}

fn describe_group(account: &Account, group: &Resource) -> Value {
    let members = account.members(&group.id).filter(|member| member.state != State::Terminated).map(describe_member);
    let (least, most) = group.size_limits();
    json!({
        "AutoScalingGroupName": group.id, "AutoScalingGroupARN": account.group_arn(&group.id), "HealthCheckType": "EC2",
        "MinSize": least.max(group.floor), "MaxSize": most, "DesiredCapacity": group.capacity(),
        "LaunchTemplate": group.properties["LaunchTemplate"], "MixedInstancesPolicy": group.properties["MixedInstancesPolicy"],
        "SuspendedProcesses": Value::from_iter(group.unbalanced.then(|| json!({ "ProcessName": "AZRebalance" }))),
        "Instances": Value::from_iter(members),
        "Tags": Value::from_iter(group.tags.iter().map(|(key, value)| json!({ "Key": key, "Value": value }))),
    })
}
