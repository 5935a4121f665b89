//! Elastic Load Balancing: whether the API's balancer sends traffic to this instance.

use aws_sdk_elasticloadbalancingv2::{
    Client,
    types::{TargetDescription, TargetHealthStateEnum},
};

use super::{Aws, failed};
use crate::problem::{Problem, Result};

impl Aws {
    pub async fn require_healthy_target(&self, target_group: &str, instance_id: &str) -> Result<()> {
        let target = TargetDescription::builder().id(instance_id).build();
        let request = Client::new(&self.0).describe_target_health().target_group_arn(target_group).targets(target);
        let reply = request.send().await.map_err(failed("elasticloadbalancing:DescribeTargetHealth"))?;
        let state = reply.target_health_descriptions().iter().find_map(|target| target.target_health()?.state());
        match state {
            Some(TargetHealthStateEnum::Healthy) => Ok(()),
            _ => Err(Problem::waiting(format!(
                "the target is {}",
                state.map_or("not registered", |state| state.as_str())
            ))
            .remedy("check that the load balancer has a subnet in this zone, and may reach the controllers")),
        }
    }
}
