//! SSM: the public parameters that name images.

use anyhow::{Context, Result};
use aws_config::SdkConfig;

use super::error::failed;

pub struct Ssm(aws_sdk_ssm::Client);

impl Ssm {
    pub fn new(config: &SdkConfig) -> Self {
        Self(aws_sdk_ssm::Client::new(config))
    }

    pub async fn parameter(&self, name: &str) -> Result<String> {
        let reply = self.0.get_parameter().name(name).send().await.map_err(failed("ssm:GetParameter", name))?;
        let value = reply.parameter.and_then(|parameter| parameter.value);
        value.with_context(|| format!("the SSM parameter {name} has no value"))
    }
}
