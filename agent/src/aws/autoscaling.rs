//! Auto Scaling: asks for this instance to be replaced.

use super::{Aws, failed};
use crate::problem::Result;

impl Aws {
    pub async fn mark_unhealthy(&self, instance_id: &str) -> Result<()> {
        let request = aws_sdk_autoscaling::Client::new(&self.0).set_instance_health().instance_id(instance_id);
        let reply = request.health_status("Unhealthy").should_respect_grace_period(false).send().await;
        reply.map(drop).map_err(failed("autoscaling:SetInstanceHealth"))
    }
}
