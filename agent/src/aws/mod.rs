//! One module for each AWS service. Each function makes one attempt; its caller decides about retries.

pub mod autoscaling;
pub mod cloudformation;
pub mod ec2;
pub mod ecr;
pub mod eks;
pub mod elb;
pub mod imds;
pub mod kms;
pub mod logs;
pub mod members;
pub mod roster;
pub mod s3;

mod endpoints;

use std::{env, error::Error, time::Duration};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, identity::IdentityCache, retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_types::sdk_config::Builder;

use self::imds::Imds;
use crate::problem::{Patience, Problem};

/// A client is made for each call. Only [`s3::Bucket::staying_connected`] keeps a connection, since an Elastic IP
/// would leave one dead.
#[derive(Clone)]
pub struct Aws(pub SdkConfig);

impl Aws {
    pub fn new(region: &str, imds: Imds) -> Self {
        let variables =
            env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let settings = endpoints::choose(settings(region), variables);
        Self(settings.credentials_provider(SharedCredentialsProvider::new(imds)).build())
    }
}

/// All but the credentials and the endpoints.
pub fn settings(region: &str) -> Builder {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(10));
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(region.to_owned()))
        // Shared, or each client would fetch credentials of its own.
        .identity_cache(IdentityCache::lazy().build())
        // A claim whose reply was lost must be looked into, not blindly sent again.
        .retry_config(RetryConfig::disabled())
        .timeout_config(timeouts.build())
}

/// For `map_err` on a call to AWS.
fn failed<E>(call: &str) -> impl FnOnce(SdkError<E, HttpResponse>) -> Problem
where
    E: ProvideErrorMetadata + Error + Send + Sync + 'static,
{
    move |error| {
        let SdkError::ServiceError(reply) = &error else {
            return Problem::waiting(format!("{call}: {}", Problem::from(error).cause))
                .remedy("check that the subnet has a route to AWS, through a NAT gateway or a public address");
        };
        let status = reply.raw().status().as_u16();
        let code = reply.err().code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
        let cause =
            reply.err().message().map_or_else(|| format!("{call}: {code}"), |text| format!("{call}: {code}: {text}"));
        let is_throttled = is_throttle(status, &code);
        Problem { patience: patience(status, &code), is_throttled, code: Some(code), ..Problem::fatal(cause) }
    }
}

/// By code as well as status, because KMS and CloudFormation throttle with a 400.
fn is_throttle(status: u16, code: &str) -> bool {
    const THROTTLES: [&str; 6] = [
        "PriorRequestNotComplete",
        "RequestLimitExceeded",
        "SlowDown",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
    ];
    status == 429 || THROTTLES.contains(&code)
}

fn patience(status: u16, code: &str) -> Patience {
    const PASSING: [&str; 4] =
        ["ConditionalRequestConflict", "DependencyTimeoutException", "KeyUnavailableException", "RequestTimeout"];
    const NOT_YET_KNOWN: [&str; 3] = ["AccessDeniedException", "UnauthorizedOperation", "UnrecognizedClientException"];
    if status >= 500 || is_throttle(status, code) || PASSING.contains(&code) {
        Patience::UntilDeadline
    } else if matches!(status, 401 | 403) || NOT_YET_KNOWN.contains(&code) || code.ends_with(".NotFound") {
        Patience::Brief
    } else {
        Patience::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // KMS-2
    #[test]
    fn throttling_is_retried_whatever_its_status_and_a_denial_only_briefly() {
        assert_eq!(patience(400, "ThrottlingException"), Patience::UntilDeadline);
        assert_eq!(patience(503, "RequestLimitExceeded"), Patience::UntilDeadline);
        assert_eq!(patience(400, "AccessDeniedException"), Patience::Brief);
        assert_eq!(patience(400, "InvalidVolume.NotFound"), Patience::Brief);
        assert_eq!(patience(400, "DisabledException"), Patience::None);
    }
}
