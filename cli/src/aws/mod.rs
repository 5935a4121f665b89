//! One thin module for each AWS service. They return plain data, and no SDK type leaves them.

// In tests the simulation stands in for the clients that a rollout uses.
#![cfg_attr(test, allow(dead_code))]

pub mod autoscaling;
pub mod cloudformation;
pub mod ec2;
pub mod eks;
mod error;
pub mod iam;
pub mod kms;
pub mod logs;
pub mod quotas;
pub mod route53;
pub mod s3;
pub mod ssm;
pub mod sts;

use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use time::OffsetDateTime;

#[cfg(not(test))]
pub use self::{Clients as Aws, s3::Bucket};
#[cfg(test)]
pub use crate::simulation::aws::{Aws, Bucket};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
/// The SDK's three attempts do not outlast a burst of throttling.
pub const ATTEMPTS: u32 = 8;
pub const FIRST_BACKOFF: Duration = Duration::from_millis(200);
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

pub struct Clients {
    config: SdkConfig,
    pub autoscaling: autoscaling::AutoScaling,
    pub cloudformation: cloudformation::CloudFormation,
    pub ec2: ec2::Ec2,
    pub eks: eks::Eks,
    pub iam: iam::Iam,
    pub kms: kms::Kms,
    pub logs: logs::Logs,
    pub quotas: quotas::Quotas,
    pub route53: route53::Route53,
    pub ssm: ssm::Ssm,
    pub sts: sts::Sts,
}

impl Clients {
    /// Makes no call. Credentials and endpoints come from the SDK's usual places.
    pub async fn new(region: &str) -> Self {
        let timeouts =
            TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(ATTEMPT_TIMEOUT);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(region.to_owned()))
            .timeout_config(timeouts.build());
        if std::env::var_os("AWS_MAX_ATTEMPTS").is_none() {
            let retries = RetryConfig::standard()
                .with_max_attempts(ATTEMPTS)
                .with_initial_backoff(FIRST_BACKOFF)
                .with_max_backoff(LONGEST_BACKOFF);
            loader = loader.retry_config(retries);
        }
        let config = loader.load().await;
        Self {
            autoscaling: autoscaling::AutoScaling::new(&config),
            cloudformation: cloudformation::CloudFormation::new(&config),
            ec2: ec2::Ec2::new(&config),
            eks: eks::Eks::new(&config),
            iam: iam::Iam::new(&config),
            kms: kms::Kms::new(&config),
            logs: logs::Logs::new(&config),
            quotas: quotas::Quotas::new(&config),
            route53: route53::Route53::new(&config),
            ssm: ssm::Ssm::new(&config),
            sts: sts::Sts::new(&config),
            config,
        }
    }

    /// The region, credentials and endpoints, for what signs a request itself.
    pub fn config(&self) -> &SdkConfig {
        &self.config
    }

    pub fn bucket(&self, name: &str) -> s3::Bucket {
        s3::Bucket::new(&self.config, name)
    }
}

fn text(value: Option<&str>) -> String {
    value.unwrap_or_default().to_owned()
}

fn timestamp(value: Option<&aws_smithy_types::DateTime>) -> OffsetDateTime {
    value
        .and_then(|value| OffsetDateTime::from_unix_timestamp_nanos(value.as_nanos()).ok())
        .unwrap_or(OffsetDateTime::UNIX_EPOCH)
}
