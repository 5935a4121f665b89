//! CloudFormation: tells a group's stack how the boot went.

use aws_sdk_cloudformation::{Client, types::ResourceSignalStatus};

use super::{Aws, failed};
use crate::problem::{Problem, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Signal {
    Success,
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    Delivered,
    /// The instance was launched by its group, outside any stack operation.
    NobodyWaiting,
}

impl Delivery {
    pub fn describe(self, signal: Signal, stack: &str) -> String {
        match (self, signal) {
            (Self::Delivered, Signal::Success) => format!("signalled SUCCESS to {stack}"),
            (Self::Delivered, Signal::Failure) => format!("signalled FAILURE to {stack}"),
            (Self::NobodyWaiting, _) => format!("{stack} is not waiting for a signal"),
        }
    }
}

impl Aws {
    pub async fn signal(&self, stack: &str, resource: &str, unique_id: &str, signal: Signal) -> Result<Delivery> {
        let status = match signal {
            Signal::Success => ResourceSignalStatus::Success,
            Signal::Failure => ResourceSignalStatus::Failure,
        };
        let request = Client::new(&self.0).signal_resource().stack_name(stack).unique_id(unique_id);
        let reply = request.logical_resource_id(resource).status(status).send().await;
        match reply.map_err(failed(&format!("signalling stack {stack}"))) {
            Ok(_) => Ok(Delivery::Delivered),
            Err(problem) => harmless(&problem).ok_or(problem),
        }
    }
}

/// Only their text tells these from other validation errors.
fn harmless(problem: &Problem) -> Option<Delivery> {
    let says = |text| problem.has_code("ValidationError") && problem.cause.contains(text);
    if says("cannot be signaled") {
        Some(Delivery::NobodyWaiting)
    } else {
        says("already exists").then_some(Delivery::Delivered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // CFN-1
    #[test]
    fn a_finished_stack_and_a_repeat_are_harmless_and_nothing_else_is() {
        let reply = |code: &str, text| harmless(&Problem { code: Some(code.into()), ..Problem::fatal(text) });
        let finished = "Stack s is in CREATE_COMPLETE state and cannot be signaled";
        assert_eq!(reply("ValidationError", finished), Some(Delivery::NobodyWaiting));
        assert_eq!(
            reply("ValidationError", "Signal with ID i-1 for resource Group already exists"),
            Some(Delivery::Delivered)
        );
        assert_eq!(reply("ValidationError", "Stack s does not exist"), None);
        assert_eq!(reply("AccessDenied", finished), None);
    }
}
