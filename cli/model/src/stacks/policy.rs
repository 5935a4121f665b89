//! A group's IAM role: the calls that its agent makes and no others, each scoped as far as AWS allows.

use std::collections::BTreeMap;

use berth_shared::{
    partition::Partition,
    sealed::Scope,
    spec::{AddressKind, RoleKind},
    tags,
};
use serde_json::{Value as Json, json};

use super::{
    Context, drain,
    template::{Template, reference, substitute},
};
use crate::cluster::group::Group;

pub const BUCKET_PARAMETER: &str = "Bucket";

/// What the group's role has to allow.
pub fn document(template: &mut Template, context: Context<'_>, group: &Group, kms_key_arn: &str) -> Json {
    template.parameter(BUCKET_PARAMETER, context.cluster.bucket());
    let statements = Rights { context, group: group.name() }.statements(group, kms_key_arn);
    json!({ "Version": "2012-10-17", "Statement": statements })
}

struct Rights<'a> {
    context: Context<'a>,
    group: String,
}

impl Rights<'_> {
    fn statements(&self, group: &Group, kms_key_arn: &str) -> Vec<Json> {
        let (role, cluster_id) = (group.role.kind(), self.context.cluster_id);
        let layout = self.context.cluster.layout(cluster_id);
        let mut reads = vec![layout.binaries(), layout.bundles(&self.group)];
        let mut writes = vec![layout.reports(&self.group)];
        if role != RoleKind::Worker {
            reads.push(layout.etcd_record());
            reads.push(layout.mailbox(&self.group));
            writes.push(layout.answers(&self.group));
        }
        if role == RoleKind::Etcd {
            reads.push(layout.etcd_tickets(&self.group));
            writes.push(layout.etcd_tickets(&self.group));
            reads.extend([layout.snapshots(), layout.all_acknowledgements()]);
            writes.extend([layout.snapshots(), layout.acknowledgements(&self.group)]);
        }
        writes.extend(drain::drains(group).then(|| layout.drains(&self.group)));
        let context = Scope { cluster_id, role }.encryption_context();
        let context: Json =
            context.into_iter().map(|(key, value)| (format!("kms:EncryptionContext:{key}"), value)).collect();

        let decrypt = || allow_if("kms:Decrypt", json!(kms_key_arn), json!({ "StringEquals": context }));
        let mut statements = Vec::from_iter(group.role.has_secrets().then(decrypt));
        statements.extend([
            allow("s3:GetObject", self.objects(&reads)),
            allow("s3:PutObject", self.objects(&writes)),
            allow("cloudformation:SignalResource", reference("AWS::StackId")),
        ]);
        if role == RoleKind::Etcd {
            statements.extend(self.prune(layout.snapshots()));
        }
        if role != RoleKind::Etcd {
            let groups = self.arn("autoscaling", "autoScalingGroup:*");
            statements.push(allow_if("autoscaling:SetInstanceHealth", groups, self.own()));
        }
        if drain::drains(group) {
            let groups = self.arn("autoscaling", "autoScalingGroup:*");
            statements.extend([
                allow("autoscaling:DescribeAutoScalingInstances", json!("*")),
                allow_if("autoscaling:RecordLifecycleActionHeartbeat", groups.clone(), self.own()),
                allow_if("autoscaling:CompleteLifecycleAction", groups, self.own()),
            ]);
        }
        if role == RoleKind::Controller {
            statements.push(allow("elasticloadbalancing:DescribeTargetHealth", json!("*")));
        }
        if let Some(berth) = &group.berth {
            statements.extend(claim(&self.own(), berth.address, |resource| self.arn("ec2", resource)));
            statements.extend(berth.volume.kms_key_arn.iter().flat_map(|key| self.attach_encrypted(key)));
        }
        statements.extend(group.rights.iter().cloned());
        statements
    }

    /// Without `s3:DeleteObjectVersion`: in a versioned bucket, what a node deletes can be brought back.
    fn prune(&self, folder: String) -> [Json; 2] {
        let bucket = substitute(format!("arn:{}:s3:::${{{BUCKET_PARAMETER}}}", self.context.cluster.partition().name));
        [
            allow_if("s3:ListBucket", bucket, json!({ "StringLike": { "s3:prefix": format!("{folder}*") } })),
            allow("s3:DeleteObject", self.objects(&[folder])),
        ]
    }

    /// EC2 opens an encrypted volume with the rights of whoever attaches it. The node cannot use the key itself.
    fn attach_encrypted(&self, key: &str) -> [Json; 2] {
        let through_ec2 = json!({ "kms:ViaService": format!("ec2.{}.amazonaws.com", self.context.cluster.region()) });
        let actions = ["kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncrypt*"];
        [
            json!({ "Effect": "Allow", "Action": actions, "Resource": key, "Condition": { "StringEquals": through_ec2 } }),
            allow_if("kms:CreateGrant", json!(key), json!({ "Bool": { "kms:GrantIsForAWSResource": "true" } })),
        ]
    }

    /// Holds when every resource in the call is this group's, in this cluster.
    fn own(&self) -> Json {
        tagged(&[(tags::CLUSTER_ID, self.context.cluster_id), (tags::GROUP, &self.group)].into())
    }

    fn arn(&self, service: &str, resource: &str) -> Json {
        let (partition, region) = (self.context.cluster.partition().name, self.context.cluster.region());
        substitute(format!("arn:{partition}:{service}:{region}:${{AWS::AccountId}}:{resource}"))
    }

    fn objects(&self, keys: &[String]) -> Json {
        let partition = self.context.cluster.partition().name;
        let arn = |key: &String| {
            let contents = if key.ends_with('/') { "*" } else { "" };
            substitute(format!("arn:{partition}:s3:::${{{BUCKET_PARAMETER}}}/{key}{contents}"))
        };
        keys.iter().map(arn).collect()
    }
}

/// The policy of an instance outside any cluster that claims a berth with these tags.
pub fn claim_policy(
    tags: &BTreeMap<&str, &str>,
    address: Option<AddressKind>,
    stack: Option<&str>,
    region: Option<&str>,
) -> Json {
    let region = region.unwrap_or("*");
    let arn =
        |service, resource: &str| json!(format!("arn:{}:{service}:{region}:*:{resource}", Partition::of(region).name));
    let mut statements = claim(&tagged(tags), address, |resource| arn("ec2", resource));
    statements.extend(
        stack.map(|name| allow("cloudformation:SignalResource", arn("cloudformation", &format!("stack/{name}/*")))),
    );
    json!({ "Version": "2012-10-17", "Statement": statements })
}

/// Describe calls take no resource, so they cannot be scoped.
fn claim(own: &Json, address: Option<AddressKind>, arn: impl Fn(&str) -> Json) -> Vec<Json> {
    let ec2 = |kinds: &[&str]| kinds.iter().map(|kind| arn(&format!("{kind}/*"))).collect();
    // A node that could set any other tag could widen its own rights.
    let mut only_formatted = own.clone();
    only_formatted["ForAllValues:StringEquals"] = json!({ "aws:TagKeys": [tags::FORMATTED] });
    only_formatted["Null"] = json!({ "aws:TagKeys": "false" });
    let mut statements = vec![
        allow("ec2:DescribeVolumes", json!("*")),
        allow_if("ec2:AttachVolume", ec2(&["instance", "volume"]), own.clone()),
        allow_if("ec2:CreateTags", ec2(&["volume"]), only_formatted),
    ];
    let (describe, take, resources): (_, _, &[_]) = match address {
        None => return statements,
        Some(AddressKind::Eni) => {
            ("ec2:DescribeNetworkInterfaces", "ec2:AttachNetworkInterface", &["instance", "network-interface"])
        }
        Some(AddressKind::Eip) => {
            ("ec2:DescribeAddresses", "ec2:AssociateAddress", &["elastic-ip", "instance", "network-interface"])
        }
    };
    statements.extend([allow(describe, json!("*")), allow_if(take, ec2(resources), own.clone())]);
    statements
}

/// IAM would read `${…}` in a value as a variable.
fn tagged(tags: &BTreeMap<&str, &str>) -> Json {
    let tests = tags.iter().map(|(key, value)| (format!("aws:ResourceTag/{key}"), value.replace('$', "${$}")));
    json!({ "StringEquals": tests.collect::<Json>() })
}

pub fn allow(action: &str, resource: Json) -> Json {
    json!({ "Effect": "Allow", "Action": action, "Resource": resource })
}

fn allow_if(action: &str, resource: Json, condition: Json) -> Json {
    json!({ "Effect": "Allow", "Action": action, "Resource": resource, "Condition": condition })
}
