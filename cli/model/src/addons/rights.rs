//! What add-ons may do in AWS: look at anything, and change only what has this cluster's tag.

use berth_shared::{partition::Partition, tags};
use serde_json::{Value, json};

use super::Setting;
use crate::cluster::group::aws_policy;

pub fn cloud_controller(setting: &Setting<'_>) -> Vec<Value> {
    let (new, own) = (setting.tagged("aws:RequestTag"), setting.tagged("aws:ResourceTag"));
    let (anything, groups) = (json!("*"), setting.ec2(&["security-group"]));
    let balancing = |verbs| allow("elasticloadbalancing", verbs, &anything);
    let role_for_balancers = json!({ "StringEquals": { "iam:AWSServiceName": "elasticloadbalancing.amazonaws.com" } });
    vec![
        allow(
            "ec2",
            "DescribeAvailabilityZones DescribeInstances DescribeInstanceTopology DescribeRegions DescribeRouteTables \
             DescribeSecurityGroups DescribeSubnets DescribeVpcs",
            &anything,
        ),
        // The call is judged twice: for the VPC, which has no tag of ours, and for the new group.
        allow("ec2", "CreateSecurityGroup", &setting.ec2(&["vpc"])),
        only_if(&new, allow("ec2", "CreateSecurityGroup", &groups)),
        only_if(&creating("ec2", "CreateSecurityGroup"), allow("ec2", "CreateTags", &groups)),
        only_if(
            &own,
            allow(
                "ec2",
                "AuthorizeSecurityGroupIngress CreateTags DeleteSecurityGroup RevokeSecurityGroupIngress",
                &groups,
            ),
        ),
        balancing("Describe*"),
        only_if(&new, balancing("CreateListener CreateLoadBalancer CreateTargetGroup")),
        only_if(
            &creating("elasticloadbalancing", "CreateListener CreateLoadBalancer CreateTargetGroup"),
            balancing("AddTags"),
        ),
        only_if(
            &own,
            balancing(
                "AddTags ApplySecurityGroupsToLoadBalancer AttachLoadBalancerToSubnets ConfigureHealthCheck \
                 CreateListener CreateLoadBalancerListeners CreateLoadBalancerPolicy DeleteListener DeleteLoadBalancer \
                 DeleteLoadBalancerListeners DeleteTargetGroup DeregisterInstancesFromLoadBalancer DeregisterTargets \
                 DetachLoadBalancerFromSubnets ModifyListener ModifyLoadBalancerAttributes ModifyTargetGroup \
                 ModifyTargetGroupAttributes RegisterInstancesWithLoadBalancer RegisterTargets \
                 SetLoadBalancerPoliciesForBackendServer SetLoadBalancerPoliciesOfListener SetSecurityGroups",
            ),
        ),
        only_if(&role_for_balancers, allow("iam", "CreateServiceLinkedRole", &anything)),
    ]
}

/// Unlike upstream's example policy, this cannot detach or snapshot a volume that the driver did not make: etcd's, say.
pub fn ebs_csi(setting: &Setting<'_>) -> Vec<Value> {
    let (new, own) = (setting.tagged("aws:RequestTag"), setting.tagged("aws:ResourceTag"));
    let mut driver_s = own.clone();
    driver_s["StringEquals"]["aws:ResourceTag/ebs.csi.aws.com/cluster"] = "true".into();
    let (volumes, snapshots) = (setting.ec2(&["volume"]), setting.ec2(&["snapshot"]));
    vec![
        allow(
            "ec2",
            "DescribeAvailabilityZones DescribeInstances DescribeInstanceTypes DescribeSnapshots DescribeTags \
             DescribeVolumes DescribeVolumesModifications DescribeVolumeStatus",
            &json!("*"),
        ),
        only_if(&new, allow("ec2", "CreateVolume", &volumes)),
        only_if(&new, allow("ec2", "CreateSnapshot", &snapshots)),
        only_if(
            &creating("ec2", "CreateSnapshot CreateVolume"),
            allow("ec2", "CreateTags", &setting.ec2(&["snapshot", "volume"])),
        ),
        only_if(
            &driver_s,
            allow("ec2", "AttachVolume CreateSnapshot DeleteVolume DetachVolume ModifyVolume", &volumes),
        ),
        only_if(&driver_s, allow("ec2", "CreateVolume DeleteSnapshot", &snapshots)),
        only_if(&own, allow("ec2", "AttachVolume DetachVolume", &setting.ec2(&["instance"]))),
    ]
}

pub fn cluster_autoscaler(setting: &Setting<'_>) -> Vec<Value> {
    let anything = json!("*");
    let own = json!({ "Null": { format!("aws:ResourceTag/k8s.io/cluster-autoscaler/{}", setting.name): "false" } });
    vec![
        allow(
            "autoscaling",
            "DescribeAutoScalingGroups DescribeAutoScalingInstances DescribeLaunchConfigurations \
             DescribeScalingActivities DescribeTags",
            &anything,
        ),
        allow("ec2", "DescribeImages DescribeInstanceTypes DescribeLaunchTemplateVersions", &anything),
        only_if(&own, allow("autoscaling", "SetDesiredCapacity TerminateInstanceInAutoScalingGroup", &anything)),
    ]
}

/// The ARN of AWS's own policy.
pub fn vpc_cni(setting: &Setting<'_>) -> String {
    aws_policy(&setting.file.region, "AmazonEKS_CNI_Policy")
}

/// That policy reaches every network interface in the account. With it, any node could take an etcd member's address
/// away, or tag an interface of its own so that it passes for a berth's.
pub fn vpc_cni_limits(setting: &Setting<'_>) -> [Value; 2] {
    let deny = |verbs| {
        let mut statement = allow("ec2", verbs, &setting.ec2(&["network-interface"]));
        statement["Effect"] = "Deny".into();
        statement
    };
    let of_etcd = json!({ "StringLike": { format!("aws:ResourceTag/{}", tags::GROUP): "etcd-*" } });
    let with_berth_s_tags = json!({ "ForAnyValue:StringLike": { "aws:TagKeys": "berth:*" } });
    let changes = "AssignPrivateIpAddresses AttachNetworkInterface DeleteNetworkInterface DetachNetworkInterface \
                   ModifyNetworkInterfaceAttribute UnassignPrivateIpAddresses";
    [only_if(&of_etcd, deny(changes)), only_if(&with_berth_s_tags, deny("CreateTags"))]
}

impl Setting<'_> {
    fn tagged(&self, key: &str) -> Value {
        json!({ "StringEquals": { format!("{key}/kubernetes.io/cluster/{}", self.name): "owned" } })
    }

    fn ec2(&self, kinds: &[&str]) -> Value {
        let (region, partition) = (&self.file.region, Partition::of(&self.file.region).name);
        kinds.iter().map(|kind| format!("arn:{partition}:ec2:{region}:*:{kind}/*")).collect()
    }
}

fn allow(service: &str, verbs: &str, resource: &Value) -> Value {
    let actions: Value = verbs.split_whitespace().map(|verb| format!("{service}:{verb}")).collect();
    json!({ "Effect": "Allow", "Action": actions, "Resource": resource })
}

fn only_if(condition: &Value, mut statement: Value) -> Value {
    statement["Condition"] = condition.clone();
    statement
}

/// Holds for the tags that are given in one of these calls. To tag anything later would make it ours.
fn creating(service: &str, calls: &str) -> Value {
    json!({ "StringEquals": { format!("{service}:CreateAction"): calls.split(' ').collect::<Value>() } })
}
