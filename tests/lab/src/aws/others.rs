//! The services of which berth uses a call or two: STS, SSM, Auto Scaling and load balancing.

use axum::response::Response;
use serde_json::{Value, json};

use super::{Call, wire};
use crate::{
    account::{ACCOUNT, Account, Kind, Resource, STOCK_IMAGE, instances::State},
    error::{Error, INVALID, Result, check},
    json::{Loose, Tags},
    network::balancer,
};

const IMAGE_PARAMETERS: [&str; 2] = [
    "/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
    "/aws/service/debian/release/13/latest/amd64",
];

pub fn parameter(call: &Call) -> Result<Response> {
    if call.action != "GetParameter" {
        return Err(call.unknown());
    }
    let input: Value =
        serde_json::from_slice(&call.body).map_err(|error| Error::new("SerializationException", error))?;
    let (name, account) = (input["Name"].text(), call.lab.account());
    let arn = format!("arn:aws:ssm:{}::parameter{name}", account.region);
    call.authorize(&account, call.on(&arn, &Tags::new()))?;
    check!(IMAGE_PARAMETERS.contains(&name), "ParameterNotFound", "Parameter {name} not found");
    Ok(wire::json_reply(
        &json!({ "Parameter": { "ARN": arn, "Name": name, "Type": "String", "Value": STOCK_IMAGE, "Version": 1 } }),
    ))
}

pub fn answer(call: &Call) -> Result<Value> {
    let account = &mut *call.lab.account();
    match (call.service.as_str(), call.action.as_str()) {
        ("sts", "GetCallerIdentity") => {
            let arn = match call.instance.as_ref().map(|id| &account.instances[id]) {
                Some(instance) => account.arn(
                    "sts",
                    &format!("assumed-role/{}/{}", instance.role.as_deref().unwrap_or_default(), instance.id),
                ),
                None => account.arn("iam", "user/operator"),
            };
            Ok(json!({ "Account": ACCOUNT, "Arn": arn, "UserId": call.instance.as_deref().unwrap_or("operator") }))
        }
        ("autoscaling", "DescribeAutoScalingGroups") => {
            call.params.only("AutoScalingGroupNames MaxRecords NextToken")?;
            call.authorize_everywhere(account)?;
            let names = call.params.list("AutoScalingGroupNames.member", "");
            let groups =
                account.all(Kind::Group).filter(|group| names.is_empty() || names.contains(&group.id.as_str()));
            let (groups, token) = call.params.page(groups.map(|group| describe_group(account, group)).collect(), 50);
            Ok(json!({ "AutoScalingGroups": groups, "NextToken": token }))
        }
        ("autoscaling", "SetInstanceHealth") => set_instance_health(call, account),
        ("elasticloadbalancing", "DescribeTargetHealth") => target_health(call, account),
        _ => Err(call.unknown()),
    }
}

fn describe_group(account: &Account, group: &Resource) -> Value {
    let members = account.members(&group.id).filter(|member| member.state != State::Terminated).map(|member| {
        json!({
            "InstanceId": member.id, "InstanceType": member.data["InstanceType"], "AvailabilityZone": member.zone,
            "LifecycleState": (["Pending", "InService", "Terminating"][member.state as usize]),
            "HealthStatus": if member.is_live() { "Healthy" } else { "Unhealthy" },
            "LaunchTemplate": member.membership.as_ref().map(|membership| &membership.template), "ProtectedFromScaleIn": false,
        })
    });
    let (least, most) = group.size_limits();
    json!({
        "AutoScalingGroupName": group.id, "AutoScalingGroupARN": account.group_arn(&group.id), "HealthCheckType": "EC2",
        "MinSize": least, "MaxSize": most, "DesiredCapacity": group.desired, "LaunchTemplate": group.properties["LaunchTemplate"],
        "Instances": Value::from_iter(members),
        "Tags": Value::from_iter(group.tags.iter().map(|(key, value)| json!({ "Key": key, "Value": value }))),
    })
}

fn set_instance_health(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("InstanceId HealthStatus ShouldRespectGracePeriod")?;
    let (id, status) = (call.params.required("InstanceId")?, call.params.required("HealthStatus")?);
    check!(matches!(status, "Healthy" | "Unhealthy"), INVALID, "Invalid health status {status}");
    let group =
        account.instances.get(id).and_then(|instance| account.find(Kind::Group, &instance.membership.as_ref()?.group));
    let group = group.ok_or_else(|| Error::invalid(format!("No managed instance found for instance ID: {id}")))?;
    call.authorize(account, call.on(&account.group_arn(&group.id), &group.tags))?;
    let grace = group.properties["HealthCheckGracePeriod"]
        .number()
        .filter(|_| call.params.text("ShouldRespectGracePeriod") != "false");
    let instance = account.instance_mut(id)?;
    if status == "Unhealthy" && instance.since.elapsed().as_secs() >= grace.unwrap_or(0) as u64 {
        instance.terminate();
    }
    Ok(json!({}))
}

fn target_health(call: &Call, account: &Account) -> Result<Value> {
    call.params.only("TargetGroupArn Targets")?;
    call.authorize_everywhere(account)?;
    let group = account.get(Kind::TargetGroup, call.params.required("TargetGroupArn")?)?;
    let targets = balancer::targets(account, group);
    let mut ids = call.params.list("Targets.member", ".Id");
    if ids.is_empty() {
        ids.extend(targets.iter().map(|(target, _)| target.id.as_str()));
    }
    let descriptions = ids.into_iter().map(|id| {
        let (state, reason) = match targets.iter().find(|(target, _)| target.id == id).map(|(_, state)| *state) {
            None => ("unused", Some("Target.NotRegistered")),
            Some("unused") => ("unused", Some("Target.NotInUse")),
            Some("unhealthy") => ("unhealthy", Some("Target.FailedHealthChecks")),
            Some(state) => (state, None),
        };
        json!({ "Target": { "Id": id, "Port": group.text("Port") }, "TargetHealth": { "State": state, "Reason": reason } })
    });
    Ok(json!({ "TargetHealthDescriptions": Value::from_iter(descriptions) }))
}
