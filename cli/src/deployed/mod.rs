//! The cluster as it is: its stacks and the values that they supply, its bucket, and what its nodes say.

mod mailbox;
pub mod reports;
mod store;

use std::collections::BTreeMap;

use anyhow::Result;
use berth_model::{Cluster, Credentials, StackKind, Value};
use berth_shared::tags;

pub use self::store::Store;
use crate::{
    aws::{Aws, autoscaling::Instance, cloudformation::Stack},
    decide::{
        ownership::{self, Claim},
        rotation,
    },
    error::Problem,
};

pub struct Deployed {
    pub stacks: BTreeMap<StackKind, Stack>,
}

impl Deployed {
    /// Every stack with a name that the file calls for, and those of this cluster's name that it no longer does.
    pub async fn read(aws: &Aws, cluster: &Cluster) -> Result<Self> {
        Ok(Self::select(aws.cloudformation.all_stacks().await?, cluster.name(), &cluster.stack_kinds()))
    }

    /// For when there is no file.
    pub async fn named(aws: &Aws, cluster_name: &str) -> Result<Self> {
        Ok(Self::select(aws.cloudformation.all_stacks().await?, cluster_name, &[]))
    }

    fn select(all: Vec<Stack>, cluster_name: &str, wanted: &[StackKind]) -> Self {
        let ours = |stack: Stack| {
            let kind = StackKind::from_suffix(stack.name.strip_prefix(cluster_name)?.strip_prefix('-')?)?;
            let is_tagged = stack.tags.get(tags::CLUSTER).is_some_and(|name| name == cluster_name);
            ((is_tagged || wanted.contains(&kind)) && !stack.status.is_deleted()).then_some((kind, stack))
        };
        Self { stacks: all.into_iter().filter_map(ours).collect() }
    }

    /// Refuses to change stacks that another folder made.
    pub fn check(&self, cluster: &Cluster, claim: Claim<'_>) -> Result<(), Problem> {
        self.check_id(cluster, claim.cluster_id)?;
        self.of_cluster().try_for_each(|(_, stack)| ownership::check(stack, claim))
    }

    /// Also refuses credentials that have missed a stage of a CA rotation.
    pub fn check_folder(&self, cluster: &Cluster, cluster_id: &str, credentials: &Credentials) -> Result<(), Problem> {
        self.check(cluster, Claim { cluster_id: Some(cluster_id), ca: Some(credentials.origin()) })?;
        rotation::check_stacks(credentials.marks(), self.groups().map(|(_, stack)| stack))
    }

    pub fn check_id(&self, cluster: &Cluster, cluster_id: Option<&str>) -> Result<(), Problem> {
        self.stacks.values().try_for_each(|stack| ownership::check_name(stack, cluster.name()))?;
        self.of_cluster().try_for_each(|(_, stack)| ownership::check_id(stack, cluster_id))
    }

    /// All but the base stack, which outlives clusters.
    pub fn of_cluster(&self) -> impl Iterator<Item = (&StackKind, &Stack)> {
        self.stacks.iter().filter(|(kind, _)| **kind != StackKind::Base)
    }

    pub fn groups(&self) -> impl Iterator<Item = (&StackKind, &Stack)> {
        self.stacks.iter().filter(|(kind, stack)| kind.role().is_some() && !stack.status.is_placeholder())
    }

    /// The stack, if its creation completed.
    pub fn created(&self, kind: &StackKind) -> Option<&Stack> {
        self.stacks.get(kind).filter(|stack| stack.status.was_created())
    }

    /// A group that has not been created has none.
    pub async fn in_service(&self, aws: &Aws, group: &StackKind) -> Result<Vec<Instance>> {
        let Some(stack) = self.created(group) else { return Ok(Vec::new()) };
        let mut instances = reports::instances(aws, &stack.id).await?;
        instances.retain(Instance::is_in_service);
        Ok(instances)
    }

    pub fn resolve(&self, value: &Value) -> Result<String, Problem> {
        match value {
            Value::Literal(text) | Value::AtCreation(text) | Value::Kept(text) => Ok(text.clone()),
            Value::Output { stack, key } => {
                let found = self.stacks.values().find(|found| found.name == *stack && found.status.was_created());
                found.and_then(|found| found.outputs.get(key)).cloned().ok_or_else(|| {
                    let lack = if found.is_some() { &format!("has no output {key}") } else { "is not deployed" };
                    Problem::failed(format!("stack {stack} {lack}")).remedy("run berth apply")
                })
            }
        }
    }

    pub fn parameters(&self, stack: &berth_model::Stack) -> Result<BTreeMap<String, String>, Problem> {
        stack.parameters.keys().map(|name| Ok((name.clone(), self.parameter(stack, name)?))).collect()
    }

    /// Without those that another stack has yet to supply.
    pub fn known_parameters(&self, stack: &berth_model::Stack) -> BTreeMap<String, String> {
        stack.parameters.keys().filter_map(|name| Some((name.clone(), self.parameter(stack, name).ok()?))).collect()
    }

    fn parameter(&self, stack: &berth_model::Stack, name: &str) -> Result<String, Problem> {
        match (&stack.parameters[name], self.created(&stack.kind)) {
            (Value::AtCreation(_), Some(_)) => Ok(String::new()),
            (Value::Kept(first), Some(found)) => Ok(found.parameters.get(name).unwrap_or(first).clone()),
            (value, _) => self.resolve(value),
        }
    }

    pub fn api_url(&self, cluster: &Cluster) -> Result<String, Problem> {
        match cluster.eks_endpoint() {
            Some((url, _)) => self.resolve(&url),
            None => Ok(format!("https://{}", self.resolve(&cluster.api_host())?)),
        }
    }

    /// For when the file's bucket has yet to be made: a group that runs already must be using another.
    pub fn refuse_another_bucket(&self) -> Result<(), Problem> {
        let Some((_, stack)) = self.groups().next() else { return Ok(()) };
        let cause = format!("refused: {} is deployed with another bucket than the file's", stack.name);
        Err(Problem::failed(cause).remedy("keep s3URI as it was; changing it takes a new cluster"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::stack_state::Status;

    fn stack(name: &str, cluster: &str, status: &str) -> Stack {
        Stack {
            name: name.into(),
            status: Status(status.into()),
            tags: [(tags::CLUSTER.into(), cluster.into())].into(),
            outputs: [("Key".into(), "value".into())].into(),
            ..Stack::default()
        }
    }

    #[test]
    fn a_dropped_pool_is_found_and_a_neighbour_with_a_similar_name_is_not() {
        let all = vec![
            stack("demo-network", "someone else", "CREATE_COMPLETE"),
            stack("demo-pool-old", "demo", "CREATE_COMPLETE"),
            stack("demo-pool-gone", "demo", "DELETE_COMPLETE"),
            stack("demo-pool-x-network", "demo-pool-x", "CREATE_COMPLETE"),
            stack("demo2-network", "demo2", "CREATE_COMPLETE"),
        ];
        let found = Deployed::select(all, "demo", &[StackKind::Network]);
        let names: Vec<_> = found.stacks.values().map(|stack| &stack.name).collect();
        assert_eq!(names, ["demo-network", "demo-pool-old"]);
    }

    #[test]
    fn only_a_stack_that_was_created_supplies_outputs() {
        let resolve = |status, key: &str| {
            let deployed = Deployed::select(vec![stack("demo-base", "demo", status)], "demo", &[]);
            let value = Value::Output { stack: "demo-base".into(), key: key.into() };
            deployed.resolve(&value).unwrap_or_else(|problem| problem.to_string())
        };
        assert_eq!(resolve("UPDATE_ROLLBACK_COMPLETE", "Key"), "value");
        assert!(resolve("CREATE_COMPLETE", "Other").contains("has no output Other"));
        assert!(resolve("ROLLBACK_COMPLETE", "Key").contains("is not deployed"));
    }
}
