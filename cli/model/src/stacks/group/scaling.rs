//! A group's Auto Scaling group, and how CloudFormation creates and rolls it.

use berth_shared::{spec::RoleKind, user_data::GROUP_RESOURCE};
use serde_json::{Value as Json, json};

use super::{LAUNCH_TEMPLATE, subnets};
use crate::{
    cluster::group::{Choice, Group, Room, Size},
    outputs,
    stacks::{
        Context, Stack, Value, drain,
        network::{api_classic_balancers, api_target_groups},
        template::{Template, attribute, encode, reference},
    },
};

pub fn add(template: &mut Template, context: Context<'_>, group: &Group) {
    let (targets, balancers) = match group.role.kind() {
        RoleKind::Controller => (api_target_groups(template, context.cluster), api_classic_balancers(context.cluster)),
        _ => {
            let texts = |texts: &[String]| texts.iter().map(|text| json!(text)).collect();
            (texts(&group.target_groups), texts(&group.classic_balancers))
        }
    };
    let mut properties = json!({
        "MinSize": group.size.min.to_string(),
        "MaxSize": group.size.room().max.to_string(),
        "DesiredCapacity": capacity(template, group.size),
        "VPCZoneIdentifier": subnets(template, context, group),
        "TargetGroupARNs": (!targets.is_empty()).then_some(targets),
        "LoadBalancerNames": (!balancers.is_empty()).then_some(balancers),
        "HealthCheckType": "EC2",
        "LifecycleHookSpecificationList": drain::hooks(group),
        "Tags": tags(context, group),
    });
    let version = attribute(LAUNCH_TEMPLATE, "LatestVersionNumber");
    let launch = json!({ "LaunchTemplateId": reference(LAUNCH_TEMPLATE), "Version": version });
    if group.spot.is_some() || group.choices.len() > 1 || group.has_weights() {
        properties["MixedInstancesPolicy"] = mixed_instances(group, launch);
    } else {
        properties["LaunchTemplate"] = launch;
    }
    let name = template.resource(GROUP_RESOURCE, "AutoScaling::AutoScalingGroup", properties);
    if !group.size.rebalances {
        template.output(outputs::UNBALANCED_GROUP, name);
    }
    policies(template, group.size, &duration(group.timeout_seconds));
}

/// The same stack, with other limits for its roll.
pub fn with_room(stack: &Stack, room: Room) -> Stack {
    let mut template: Json = serde_json::from_slice(&stack.template).expect("a rendered template is JSON");
    let group = &mut template["Resources"][GROUP_RESOURCE];
    group["Properties"]["MaxSize"] = room.max.to_string().into();
    let roll = &mut group["UpdatePolicy"]["AutoScalingRollingUpdate"];
    (roll["MinInstancesInService"], roll["MaxBatchSize"]) = (room.in_service.into(), room.batch.into());
    Stack { template: encode(&template), ..stack.clone() }
}

/// An update that names a capacity undoes what autoscaling has chosen, so a range names one only at creation.
fn capacity(template: &mut Template, size: Size) -> Json {
    if size.is_fixed {
        return size.min.to_string().into();
    } else if size.start == size.min {
        return Json::Null;
    }
    let size = template.parameter("StartSize", Value::AtCreation(size.start.to_string()));
    template.condition("IsStarted", json!({ "Fn::Equals": [size, ""] }));
    json!({ "Fn::If": ["IsStarted", reference("AWS::NoValue"), size] })
}

fn tags(context: Context<'_>, group: &Group) -> Json {
    let mut identity = context.instance_tags(&group.name());
    // At launch the group's tags win over the launch template's.
    identity.extend(group.tags.get_key_value("Name").map(|(key, name)| (key.clone(), name.clone())));
    let for_autoscaler = group.autoscaler_tags(context.cluster.kubernetes_name());
    let all = identity.iter().map(|tag| (tag, true)).chain(for_autoscaler.iter().map(|tag| (tag, false)));
    all.map(|((key, value), spreads)| json!({ "Key": key, "Value": value, "PropagateAtLaunch": spreads })).collect()
}

fn mixed_instances(group: &Group, launch: Json) -> Json {
    let choice = |Choice { name, weight }: &Choice| json!({ "InstanceType": name, "WeightedCapacity": group.has_weights().then(|| weight.to_string()) });
    let overrides: Json = group.choices.iter().map(choice).collect();
    let distribution = group.spot.as_ref().map(|spot| {
        json!({
            "OnDemandBaseCapacity": spot.on_demand_base_capacity,
            "OnDemandPercentageAboveBaseCapacity": spot.on_demand_percentage,
            "SpotAllocationStrategy": spot.strategy(),
            "SpotInstancePools": spot.instance_pools,
            "SpotMaxPrice": spot.max_price.as_deref(),
        })
    });
    json!({
        "LaunchTemplate": { "LaunchTemplateSpecification": launch, "Overrides": overrides },
        "InstancesDistribution": distribution,
    })
}

fn policies(template: &mut Template, size: Size, timeout: &str) {
    if size.signals > 0 {
        let policy = json!({ "ResourceSignal": { "Count": size.signals, "Timeout": timeout } });
        template.annotate(GROUP_RESOURCE, "CreationPolicy", policy);
    }
    // An empty group has nothing to roll, and no in-service minimum would be below its maximum.
    if size.max > 0 {
        let mut paused =
            vec!["HealthCheck", "ReplaceUnhealthy", "AZRebalance", "AlarmNotification", "ScheduledActions"];
        // A roll ends by resuming all that it paused.
        paused.retain(|process| size.rebalances || *process != "AZRebalance");
        let roll = json!({
            "MaxBatchSize": size.room().batch,
            "MinInstancesInService": size.room().in_service,
            "PauseTime": timeout,
            "WaitOnResourceSignals": true,
            "SuspendProcesses": paused,
        });
        template.annotate(GROUP_RESOURCE, "UpdatePolicy", json!({ "AutoScalingRollingUpdate": roll }));
    }
}

fn duration(seconds: u64) -> String {
    let parts = [(seconds / 3600, 'H'), (seconds / 60 % 60, 'M'), (seconds % 60, 'S')];
    parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .fold("PT".to_owned(), |text, (count, unit)| format!("{text}{count}{unit}"))
}
