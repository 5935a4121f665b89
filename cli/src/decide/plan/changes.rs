//! What a change set means for running nodes and for data.

use std::collections::BTreeMap;

use berth_model::{StackKind, member_stem};
use serde_json::Value as Json;

use super::{
    entry::{Flag, Resource},
    view::Template,
};
use crate::{
    aws::cloudformation::{Change, Effect},
    error::Problem,
    text::list,
};

const MOST_INLINE_BYTES: usize = 51_200;

const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
const EKS_CLUSTER: &str = "AWS::EKS::Cluster";
const LAUNCH_TEMPLATE: &str = "AWS::EC2::LaunchTemplate";
const NAT_GATEWAY: &str = "AWS::EC2::NatGateway";
const ROLLING_PROPERTIES: [&str; 3] = ["LaunchTemplate", "MixedInstancesPolicy", "VPCZoneIdentifier"];
const VOLUME: &str = "AWS::EC2::Volume";
const FIXED_IN_A_VOLUME: [&str; 2] = ["AvailabilityZone", "KmsKeyId"];
const BERTH_PARTS: [&str; 3] = [VOLUME, "AWS::EC2::NetworkInterface", "AWS::EC2::EIP"];
const BASE_PARTS: [&str; 2] = ["AWS::S3::Bucket", "AWS::KMS::Key"];

pub fn fits_inline(template: &[u8]) -> bool {
    template.len() <= MOST_INLINE_BYTES
}

pub fn means_no_changes(reason: &str) -> bool {
    reason.contains("didn't contain changes") || reason.contains("No updates are to be performed")
}

/// What an update takes away, and so what the operator has to agree to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Impact {
    pub replaced_nodes: usize,
    /// Logical ids of the resources that are removed or replaced.
    pub lost: Vec<String>,
}

impl Impact {
    pub fn of(changes: &[Change], running_nodes: usize) -> Self {
        Self {
            replaced_nodes: if changes.iter().any(rolls) { running_nodes } else { 0 },
            lost: changes.iter().filter(|change| loses(change)).map(|change| change.logical_id.clone()).collect(),
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.replaced_nodes = self.replaced_nodes.max(other.replaced_nodes);
        self.lost.extend(other.lost);
    }

    /// Agreeing to a group's roll covers any number of its nodes, since groups scale meanwhile.
    pub fn is_within(&self, agreed: &Self) -> bool {
        (self.replaced_nodes == 0 || agreed.replaced_nodes > 0) && self.lost.iter().all(|id| agreed.lost.contains(id))
    }
}

fn rolls(change: &Change) -> bool {
    match (change.resource_type.as_str(), change.effect) {
        (_, Effect::Add) => false,
        (LAUNCH_TEMPLATE, _) => true,
        (GROUP, Effect::Modify) => change.properties.iter().any(|name| ROLLING_PROPERTIES.contains(&name.as_str())),
        (GROUP, _) => true,
        _ => false,
    }
}

/// CloudFormation marks as a possible replacement every group with a new launch template version, and every NAT gateway
/// whose address has new tags. It calls a volume with a new key or zone modified, and then fails.
fn loses(change: &Change) -> bool {
    let is_fixed = |name: &String| FIXED_IN_A_VOLUME.contains(&name.as_str());
    match change.effect {
        Effect::Add => false,
        Effect::Modify => change.resource_type == VOLUME && change.properties.iter().any(is_fixed),
        Effect::MayReplace => ![GROUP, NAT_GATEWAY].contains(&change.resource_type.as_str()),
        Effect::Replace | Effect::Remove => true,
    }
}

pub fn resource(change: &Change) -> Resource {
    let action = match change.effect {
        Effect::Add => "add",
        Effect::Remove => "remove",
        Effect::Replace => "replace",
        Effect::MayReplace if loses(change) => "may replace",
        Effect::Modify if loses(change) => "replace",
        Effect::MayReplace | Effect::Modify => "modify",
    };
    let Change { logical_id, resource_type, properties, .. } = change.clone();
    Resource { action, logical_id, kind: resource_type, properties }
}

pub fn losses(changes: &[Change]) -> impl Iterator<Item = Flag> {
    changes.iter().filter(|change| loses(change)).map(
        |Change { effect, logical_id, physical_id, resource_type, .. }| {
            let is_retained = resource_type == VOLUME || BASE_PARTS.contains(&resource_type.as_str());
            let fate = match effect {
                _ if is_retained => "goes out of use, and is kept",
                Effect::Remove => "is deleted",
                Effect::Replace => "is deleted, and another takes its place",
                _ => "may be deleted, and another take its place",
            };
            Flag::Destructive(format!("{logical_id} ({physical_id}) {fate}"))
        },
    )
}

/// EBS volumes grow, and never shrink.
pub fn check_volumes(old: &Template, new: &Template) -> Result<Vec<Flag>, Problem> {
    let size = |resource: &Json| resource["Properties"]["Size"].as_u64().filter(|_| resource["Type"] == VOLUME);
    let before: BTreeMap<_, _> = old.resources().filter_map(|(id, resource)| Some((id, size(resource)?))).collect();
    let sizes = new.resources().filter_map(|(id, resource)| Some((id, *before.get(id)?, size(resource)?)));
    let judge = |(id, from, to): (&String, u64, u64)| match from < to {
        true => Ok(Flag::OneWay(format!("{id} grows from {from} to {to} GiB, and can never shrink"))),
        false => {
            Err(Problem::failed(format!("refused: {id} would go from {from} to {to} GiB, and a volume cannot shrink"))
                .remedy(format!("set its size back to {from}")))
        }
    };
    sizes.filter(|(_, from, to)| from != to).map(judge).collect()
}

/// Refuses to take a subnet or a berth from under a pool that has left the file, and still runs.
pub fn guard_dropped(
    kind: &StackKind,
    changes: &[Change],
    pool: &StackKind,
    inputs: &BTreeMap<String, String>,
) -> Result<(), Problem> {
    let stem = member_stem(&pool.suffix());
    let is_used = |change: &&Change| match kind {
        StackKind::Berths => {
            change.logical_id.strip_prefix(&stem).is_some_and(|rest| rest.starts_with(char::is_numeric))
        }
        _ => inputs.values().any(|value| *value == change.physical_id),
    };
    let Some(change) = changes.iter().filter(|change| loses(change)).find(is_used) else { return Ok(()) };
    let problem =
        Problem::failed(format!("refused: this would remove {}, which {} still uses", resource(change), pool.suffix()));
    Err(problem.remedy(format!("first run: berth apply --prune --only {}", pool.suffix())))
}

/// Refuses a change that would part a cluster from its data, its members' addresses, its bucket or its key.
/// `etcd_inputs` are the parameter values of the berths and member stacks, if the cluster has berths.
pub fn guard(kind: &StackKind, changes: &[Change], etcd_inputs: Option<&[&str]>) -> Result<(), Problem> {
    if let Some(change) = changes.iter().find(|change| change.resource_type == EKS_CLUSTER && loses(change)) {
        let cause = format!("refused: this change would replace or remove the EKS cluster: {}", resource(change));
        let remedy = "keep eks.name, eks.existing, eks.roleArn and serviceCIDR as they were";
        return Err(Problem::failed(cause).remedy(remedy));
    }
    let Some(etcd_inputs) = etcd_inputs else { return Ok(()) };
    let is_vital = |change: &&Change| match kind {
        StackKind::Base => BASE_PARTS.contains(&change.resource_type.as_str()),
        // A pool may shrink: its volumes are retained.
        StackKind::Berths if change.effect == Effect::Remove && change.logical_id.starts_with("Pool") => false,
        StackKind::Berths => BERTH_PARTS.contains(&change.resource_type.as_str()),
        StackKind::Network => etcd_inputs.contains(&change.physical_id.as_str()),
        _ => false,
    };
    let lost = list(changes.iter().filter(|change| loses(change)).filter(is_vital).map(resource));
    let (what, keep) = match kind {
        _ if lost.is_empty() => return Ok(()),
        StackKind::Base => ("the cluster's bucket or key", "s3URI and kmsKeyArn"),
        StackKind::Network => ("the subnet or security group of an etcd member", "the VPC and etcd's subnets"),
        _ => {
            ("an etcd member's volume or address", "etcd's subnets, memberIdentityProvider and the volumes' kmsKeyArn")
        }
    };
    let problem = Problem::failed(format!("refused: this change would replace or remove {what}: {lost}"));
    let moving = if *kind == StackKind::Base { "" } else { ". To move a member, use berth etcd replace N --subnet S" };
    Err(problem.remedy(format!("keep {keep} as they were{moving}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(effect: Effect, resource_type: &str, properties: &[&str]) -> Change {
        Change {
            effect,
            logical_id: "Thing".into(),
            physical_id: "id-1".into(),
            resource_type: resource_type.into(),
            properties: properties.iter().map(ToString::to_string).collect(),
        }
    }

    // SIZE-2
    #[test]
    fn a_template_goes_by_url_from_one_byte_over_the_limit() {
        assert!(fits_inline(&[b' '; 51_200]));
        assert!(!fits_inline(&[b' '; 51_201]));
    }

    // NOOP-1
    #[test]
    fn both_wordings_of_no_change_are_known() {
        assert!(means_no_changes("The submitted information didn't contain changes. Submit different information."));
        assert!(means_no_changes("No updates are to be performed."));
        assert!(!means_no_changes("Template format error"));
    }

    // NOOP-1
    #[test]
    fn only_a_change_to_what_nodes_are_made_from_replaces_them() {
        let replaced = |change| Impact::of(&[change], 3).replaced_nodes;
        assert_eq!(replaced(change(Effect::Modify, LAUNCH_TEMPLATE, &["LaunchTemplateData"])), 3);
        assert_eq!(replaced(change(Effect::Modify, GROUP, &["VPCZoneIdentifier"])), 3);
        assert_eq!(replaced(change(Effect::Modify, GROUP, &["MaxSize"])), 0);
        assert_eq!(replaced(change(Effect::Modify, "AWS::IAM::Role", &["Policies"])), 0);
    }

    #[test]
    fn a_question_is_due_for_running_nodes_and_lost_resources_that_were_not_agreed_to() {
        let nothing = Impact::default();
        let roll = [change(Effect::MayReplace, GROUP, &["LaunchTemplate"])];
        assert!(Impact::of(&roll, 0).is_within(&nothing));
        assert!(!Impact::of(&roll, 2).is_within(&nothing));
        assert!(Impact::of(&roll, 5).is_within(&Impact::of(&roll, 2)));

        let removal = Impact::of(&[change(Effect::Remove, "AWS::EC2::NatGateway", &[])], 0);
        assert!(!removal.is_within(&Impact::of(&roll, 2)));
        assert!(removal.is_within(&removal));
        assert!(Impact::of(&[change(Effect::Add, "AWS::EC2::NatGateway", &[])], 2).is_within(&nothing));
    }

    #[test]
    fn what_is_lost_is_flagged_and_a_roll_is_not() {
        let changes =
            [change(Effect::MayReplace, GROUP, &["LaunchTemplate"]), change(Effect::Remove, "AWS::EC2::EIP", &[])];
        assert_eq!(losses(&changes).collect::<Vec<_>>(), [Flag::Destructive("Thing (id-1) is deleted".into())]);
        assert_eq!(changes.map(|change| resource(&change).action), ["modify", "remove"]);
    }

    #[test]
    fn a_volume_grows_for_good_and_never_shrinks() {
        let template = |size: u32| {
            let body =
                serde_json::json!({ "Resources": { "Data": { "Type": VOLUME, "Properties": { "Size": size } } } });
            Template::new(body.to_string().as_bytes(), &BTreeMap::new()).unwrap()
        };
        let check = |size| check_volumes(&template(30), &template(size));
        assert_eq!(check(30), Ok(Vec::new()));
        assert!(matches!(check(31).unwrap()[..], [Flag::OneWay(_)]));
        assert!(check(29).unwrap_err().to_string().ends_with("back to 30"));
    }

    #[test]
    fn a_dropped_pool_keeps_its_subnet_and_its_berths_until_it_is_pruned() {
        let (pool, inputs) = (StackKind::Pool("db".into()), BTreeMap::from([("Subnet".into(), "id-1".into())]));
        let is_refused = |kind, logical_id: &str, physical_id: &str| {
            let (logical_id, physical_id) = (logical_id.into(), physical_id.into());
            guard_dropped(
                &kind,
                &[Change { logical_id, physical_id, ..change(Effect::Remove, "", &[]) }],
                &pool,
                &inputs,
            )
            .is_err()
        };
        assert!(is_refused(StackKind::Network, "A", "id-1") && !is_refused(StackKind::Network, "A", "id-2"));
        assert!(
            is_refused(StackKind::Berths, "PoolDb0Volume", "") && !is_refused(StackKind::Berths, "PoolDbx0Volume", "")
        );
    }

    #[test]
    fn a_volume_or_address_may_be_modified_but_never_replaced_or_removed() {
        for part in BERTH_PARTS {
            let check = |effect| guard(&StackKind::Berths, &[change(effect, part, &[])], Some(&[]));
            assert_eq!(check(Effect::Modify), Ok(()));
            for effect in [Effect::MayReplace, Effect::Replace, Effect::Remove] {
                assert!(check(effect).unwrap_err().to_string().contains(part));
            }
        }
    }

    #[test]
    fn a_nat_gateway_is_lost_only_when_that_is_certain() {
        let is_lost = |effect| loses(&change(effect, NAT_GATEWAY, &["AllocationId"]));
        assert_eq!([Effect::MayReplace, Effect::Replace].map(is_lost), [false, true]);
    }

    #[test]
    fn a_volume_keeps_its_key_and_its_zone() {
        let check = |name| guard(&StackKind::Berths, &[change(Effect::Modify, VOLUME, &[name])], Some(&[])).is_ok();
        assert_eq!(["Iops", "KmsKeyId", "AvailabilityZone"].map(check), [true, false, false]);
    }

    #[test]
    fn a_pool_may_give_up_a_berth_but_not_have_it_replaced() {
        let of_pool = |effect| [Change { logical_id: "PoolDb2Volume".into(), ..change(effect, BERTH_PARTS[0], &[]) }];
        assert_eq!(guard(&StackKind::Berths, &of_pool(Effect::Remove), Some(&[])), Ok(()));
        assert!(guard(&StackKind::Berths, &of_pool(Effect::Replace), Some(&[])).is_err());
    }

    #[test]
    fn an_eks_cluster_may_be_modified_but_never_replaced_or_removed() {
        let check = |effect| guard(&StackKind::Eks, &[change(effect, EKS_CLUSTER, &[])], None).is_ok();
        assert_eq!([Effect::Modify, Effect::Replace, Effect::Remove].map(check), [true, false, false]);
    }

    #[test]
    fn a_subnet_is_protected_only_while_a_member_is_in_it() {
        let replaced = [change(Effect::Replace, "AWS::EC2::Subnet", &["CidrBlock"])];
        let check = |id: &str| guard(&StackKind::Network, &replaced, Some(&[id]));
        assert!(check("id-1").is_err());
        assert_eq!(check("id-2"), Ok(()));
    }

    #[test]
    fn the_bucket_is_protected_only_while_a_cluster_uses_it() {
        let removed = [change(Effect::Remove, "AWS::S3::Bucket", &[])];
        assert!(guard(&StackKind::Base, &removed, Some(&[])).is_err());
        assert_eq!(guard(&StackKind::Base, &removed, None), Ok(()));
    }
}
