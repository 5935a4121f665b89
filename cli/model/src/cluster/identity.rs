//! How nodes join, and which people may get in.

use std::collections::BTreeSet;

use berth_shared::{
    partition::Partition,
    spec::{self, Authenticator, Join, Principal, Role, RoleKind, profile_path},
};
use serde_json::{Value as Json, json};

use super::{Cluster, check_unique, checks::check_partition, group::Group};
use crate::{
    file::{self, File},
    read::{findings::Findings, tree::Path},
    stacks::{policy::allow, template::substitute},
};

impl Cluster {
    /// The people whom berth's own controllers let in.
    pub fn access(&self) -> &[spec::Access] {
        self.controller().map_or(&[], |controller| &controller.authenticator.access)
    }
}

pub fn amend(file: &File, groups: &mut [Group], findings: &mut Findings<'_>) {
    let join = join(file, findings);
    check_access(file, groups, findings);
    check_service_roles(file, findings);
    let nodes = groups.iter().filter(|group| group.role.node().is_some());
    let profiles: BTreeSet<_> = nodes.filter_map(|group| group.iam.profile_arn.clone()).collect();
    for group in groups {
        if let Some(node) = group.role.node_mut() {
            node.join = join.clone();
        }
        if let Role::Controller(controller) = &mut group.role {
            let access = file.identity.access.iter().map(access).collect();
            controller.authenticator = Authenticator { access, existing_profiles: Vec::from_iter(profiles.clone()) };
            group.rights.push(allow("ec2:DescribeInstances", json!("*")));
            group.rights.extend((join != Join::Token).then(|| reading_profiles(file, &profiles)));
        }
    }
}

fn join(file: &File, findings: &mut Findings<'_>) -> Join {
    let by_token = file.identity.join == Some(file::Join::Token);
    if file.eks.is_some() {
        if by_token {
            findings.error(&Path::of("join"), "eks", "nodes join EKS only by IAM", "remove it");
        }
        Join::Eks { cluster: file.kubernetes_name().to_string() }
    } else if by_token {
        Join::Token
    } else if file.control_plane.manage_certificates == Some(false) {
        Join::IamWithoutSigner
    } else {
        Join::Iam
    }
}

fn access(entry: &file::Access) -> spec::Access {
    spec::Access {
        arn: entry.arn.to_string(),
        username: entry.username.as_ref().map(ToString::to_string),
        groups: entry.groups.iter().map(ToString::to_string).collect(),
    }
}

/// By path, so that a new pool changes nothing for the controllers.
fn reading_profiles(file: &File, existing: &BTreeSet<String>) -> Json {
    let partition = Partition::of(&file.region).name;
    let made = [RoleKind::Controller, RoleKind::Worker].map(|role| {
        let path = profile_path(&file.cluster_name, role);
        substitute(format!("arn:{partition}:iam::${{AWS::AccountId}}:instance-profile{path}*"))
    });
    allow("iam:GetInstanceProfile", made.into_iter().chain(existing.iter().map(|arn| json!(arn))).collect())
}

fn check_access(file: &File, groups: &[Group], findings: &mut Findings<'_>) {
    let (entries, list) = (&file.identity.access, Path::of("access"));
    let principals = entries.iter().enumerate().map(|(index, entry)| Principal::of(&entry.arn).ok_or(index));
    check_unique(principals, &list, "arn", findings);
    for (index, entry) in entries.iter().enumerate() {
        let (Some(principal), path) = (Principal::of(&entry.arn), list.at(index)) else { continue };
        check_partition(&entry.arn, &file.region, &path.at("arn"), findings);
        let mut roles = groups.iter().filter_map(|group| Principal::of(group.iam.role_arn.as_ref()?));
        if roles.any(|role| role == principal) {
            findings.error(
                &path.at("arn"),
                "node-role",
                "is the role of nodes, which need no entry",
                "remove the entry",
            );
        }
        let username = entry.username.as_deref().unwrap_or_default();
        // EKS reserves more names, which are checked with its access entries.
        if file.eks.is_none() && username.starts_with("system:") {
            let message = "names that start with system: are reserved";
            findings.error(&path.at("username"), "reserved", message, "choose another; nodes need no entry");
        } else if !principal.is_role && username.contains("{{") {
            findings.error(&path.at("username"), "placeholder", "a user has no session name", "write the name out");
        } else if file.eks.is_some() && username.split_once("{{").is_some_and(|(before, _)| !before.contains(':')) {
            let message = "EKS wants a colon somewhere before the session's name";
            findings.error(&path.at("username"), "placeholder", message, "write it like admin:{{SessionName}}");
        }
        for (index, group) in entry.groups.iter().enumerate() {
            if group.starts_with("system:") && &**group != "system:masters" {
                let message = "of the system: groups, only system:masters is for people";
                findings.error(&path.at("groups").at(index), "reserved", message, "bind a role to a group of your own");
            }
        }
    }
}

fn check_service_roles(file: &File, findings: &mut Findings<'_>) {
    let for_eks = file.eks.as_ref().and_then(|eks| eks.role_arn.as_deref());
    for (key, arn) in [("cloudFormationRoleArn", file.cloud_formation_role_arn.as_deref()), ("eks.roleArn", for_eks)] {
        if let Some(arn) = arn {
            check_partition(arn, &file.region, &Path::of(key), findings);
        }
    }
}
