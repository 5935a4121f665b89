//! Whose role a group's instances have: one that berth makes, or one that exists.

use std::collections::BTreeMap;

use berth_shared::{partition::Partition, spec::RoleKind};
use serde_json::{Value as Json, json};

use crate::{
    cluster::checks::check_partition,
    diagnostic::Severity,
    file::{self, File},
    read::{findings::Findings, tree::Path},
};

const LONGEST_ROLE_NAME: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct Iam {
    /// For the role that berth makes.
    pub role_name: Option<String>,
    pub role_arn: Option<String>,
    /// With one, berth changes nothing in IAM.
    pub profile_arn: Option<String>,
}

impl Iam {
    pub fn resolve(file: &File, iam: &file::Iam, role: RoleKind, path: &Path, findings: &mut Findings<'_>) -> Self {
        let resolved = Self {
            role_name: iam.role_name.as_ref().map(ToString::to_string),
            role_arn: iam.role_arn.as_ref().map(ToString::to_string),
            profile_arn: iam.instance_profile_arn.as_ref().map(ToString::to_string),
        };
        let (has_role, has_profile) = (iam.role_arn.is_some(), iam.instance_profile_arn.is_some());
        let existing = if has_profile { "instanceProfileArn" } else { "roleArn" };
        for (key, clashes) in [
            ("roleName", iam.role_name.is_some() && (has_role || has_profile)),
            ("managedPolicies", !iam.managed_policies.is_empty() && (has_role || has_profile)),
            ("statements", !iam.statements.is_empty() && has_profile),
        ] {
            if clashes {
                let message = format!("is for a role that berth makes, and {existing} names an existing one");
                findings.error(&path.at(key), "conflict", message, "remove it, and change the role yourself");
            }
        }
        if has_profile && !has_role && file.eks.is_some() {
            let path = path.at("roleArn");
            let remedy = format!("name the profile's role: --set {}=ARN", findings.spell(&path));
            findings.error(&path, "missing-key", "is required for the pool's access entry", remedy);
        }
        if role == RoleKind::Etcd && iam.role_name.as_ref().is_some_and(|name| name.len() + 2 > LONGEST_ROLE_NAME) {
            let message = "leaves no room for each member's index";
            findings.error(&path.at("roleName"), "limit", message, "give at most 62 characters");
        }
        for (index, statement) in iam.statements.iter().enumerate() {
            for (key, length) in [("actions", statement.actions.len()), ("resources", statement.resources.len())] {
                if length == 0 {
                    findings.error(
                        &path.at("statements").at(index).at(key),
                        "bad-value",
                        "is empty",
                        "give one or more",
                    );
                }
            }
        }
        check_partitions(iam, &file.region, path, findings);
        resolved
    }
}

/// The ARN of one of AWS's own policies.
pub fn aws_policy(region: &str, name: &str) -> String {
    format!("arn:{}:iam::aws:policy/{name}", Partition::of(region).name)
}

pub fn statements(iam: &file::Iam) -> Vec<Json> {
    let statement = |statement: &file::Statement| {
        let actions: Vec<&str> = statement.actions.iter().map(|action| &**action).collect();
        let resources: Vec<&str> = statement.resources.iter().map(|resource| &**resource).collect();
        json!({ "Effect": statement.effect, "Action": actions, "Resource": resources })
    };
    iam.statements.iter().map(statement).collect()
}

fn check_partitions(iam: &file::Iam, region: &str, path: &Path, findings: &mut Findings<'_>) {
    let policies = iam.managed_policies.iter().enumerate();
    let arns = (policies.map(|(index, arn)| (path.at("managedPolicies").at(index), &**arn)))
        .chain(iam.role_arn.as_deref().map(|arn| (path.at("roleArn"), arn)))
        .chain(iam.instance_profile_arn.as_deref().map(|arn| (path.at("instanceProfileArn"), arn)));
    arns.for_each(|(path, arn)| check_partition(arn, region, &path, findings));
}

/// Finds the groups that name one role. `groups` has each one's role, keys and their path.
pub fn check_sharing(groups: &[(RoleKind, &file::Iam, Path)], is_eks: bool, findings: &mut Findings<'_>) {
    let mut seen = BTreeMap::new();
    for (role, iam, path) in groups {
        let names = [
            ("roleName", iam.role_name.as_deref()),
            ("roleArn", iam.role_arn.as_deref()),
            ("instanceProfileArn", iam.instance_profile_arn.as_deref()),
        ];
        for (key, name) in names {
            let Some(earlier) = name.and_then(|name| seen.insert(name.to_lowercase(), *role)) else { continue };
            let (severity, message) = match key {
                "roleName" => (Severity::Error, "is the name of another group's role".to_owned()),
                "roleArn" if is_eks => (Severity::Error, "is another pool's role, and has its access entry".to_owned()),
                _ if earlier == *role => continue,
                _ => {
                    (Severity::Warning, format!("is shared with {earlier} nodes, so each can read the other's secrets"))
                }
            };
            findings.add(severity, &path.at(key), "duplicate", message, "give each group its own");
        }
    }
}
