//! Auto Scaling: the instances of a group.

use anyhow::Result;
use aws_config::SdkConfig;
use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::{
    error::{failed, unless_absent},
    text,
};

const REBALANCING: &str = "AZRebalance";

pub struct AutoScaling(aws_sdk_autoscaling::Client);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub zone: String,
    pub lifecycle_state: String,
}

impl Instance {
    pub fn is_in_service(&self) -> bool {
        self.lifecycle_state == "InService"
    }

    /// It may still be draining.
    pub fn is_leaving(&self) -> bool {
        self.lifecycle_state.starts_with("Terminating")
    }
}

impl AutoScaling {
    pub fn new(config: &SdkConfig) -> Self {
        Self(aws_sdk_autoscaling::Client::new(config))
    }

    /// In order of id. A group that does not exist has none.
    pub async fn instances(&self, group: &str) -> Result<Vec<Instance>> {
        let mut instances: Vec<_> = (self.describe(group).await?.iter())
            .flat_map(|group| group.instances())
            .map(|instance| Instance {
                id: text(instance.instance_id()),
                zone: text(instance.availability_zone()),
                lifecycle_state: text(instance.lifecycle_state().map(|state| state.as_str())),
            })
            .collect();
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(instances)
    }

    /// The size that the group is to have. A group that does not exist has 0.
    pub async fn capacity(&self, group: &str) -> Result<u32> {
        Ok(self.describe(group).await?.and_then(|group| group.desired_capacity).unwrap_or(0).try_into()?)
    }

    /// Releases the instances that wait on it. A hook or a group that is not there is no failure.
    pub async fn delete_hook(&self, group: &str, hook: &str) -> Result<()> {
        let request = self.0.delete_lifecycle_hook().auto_scaling_group_name(group).lifecycle_hook_name(hook);
        let reply = unless_absent(request.send().await, "ValidationError");
        reply.map_err(failed("autoscaling:DeleteLifecycleHook", group))?;
        Ok(())
    }

    pub async fn set_rebalancing(&self, group: &str, on: bool) -> Result<()> {
        if on {
            let request = self.0.resume_processes().auto_scaling_group_name(group).scaling_processes(REBALANCING);
            request.send().await.map_err(failed("autoscaling:ResumeProcesses", group))?;
        } else {
            let request = self.0.suspend_processes().auto_scaling_group_name(group).scaling_processes(REBALANCING);
            request.send().await.map_err(failed("autoscaling:SuspendProcesses", group))?;
        }
        Ok(())
    }

    async fn describe(&self, group: &str) -> Result<Option<AutoScalingGroup>> {
        let reply = self.0.describe_auto_scaling_groups().auto_scaling_group_names(group).send().await;
        let reply = reply.map_err(failed("autoscaling:DescribeAutoScalingGroups", group))?;
        Ok(reply.auto_scaling_groups.unwrap_or_default().pop())
    }
}
