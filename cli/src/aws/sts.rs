//! STS: whose credentials these are.

use anyhow::Result;
use aws_config::SdkConfig;

use super::{error::failed, text};

pub struct Sts(aws_sdk_sts::Client);

pub struct Caller {
    pub account: String,
    pub arn: String,
}

impl Sts {
    pub fn new(config: &SdkConfig) -> Self {
        Self(aws_sdk_sts::Client::new(config))
    }

    pub async fn caller(&self) -> Result<Caller> {
        let reply = self.0.get_caller_identity().send().await;
        let reply = reply.map_err(failed("sts:GetCallerIdentity", "your credentials"))?;
        Ok(Caller { account: text(reply.account()), arn: text(reply.arn()) })
    }
}
