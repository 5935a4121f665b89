//! Naming what keeps a stack from being deleted (DEL-1).

use crate::{
    aws::{
        Aws,
        cloudformation::{Event, Stack},
    },
    decide::failure::failures,
    error::Problem,
};

pub async fn explain(aws: &Aws, stack: &Stack, events: &[Event]) -> Problem {
    let mut text = format!("stack {} could not be deleted", stack.name);
    text.extend(stack.reason.iter().map(|reason| format!(": {reason}")));
    for event in failures(events).filter(|event| event.status == "DELETE_FAILED") {
        text += &format!("\n{} ({} {}): {}", event.logical_id, event.resource_type, event.physical_id, event.reason);
        let Some(filter) = interface_filter(&event.resource_type) else { continue };
        match aws.ec2.interfaces(filter, &event.physical_id).await {
            Ok(interfaces) => text.extend(interfaces.iter().map(|interface| {
                let owner = interface.holder.iter().chain([&interface.description]).find(|owner| !owner.is_empty());
                format!("\n    in use by {} ({})", interface.id, owner.unwrap_or(&interface.ip))
            })),
            Err(error) => text += &format!("\n    cannot look for what uses it: {error:#}"),
        }
    }
    Problem::failed(text).remedy(
        "delete what blocks it, such as a load balancer that Kubernetes made, and run the command again. \
         berth deletes nothing outside its stacks",
    )
}

/// CloudFormation says only that these "have dependencies". Nearly always those are network interfaces.
fn interface_filter(resource_type: &str) -> Option<&'static str> {
    match resource_type {
        "AWS::EC2::Subnet" => Some("subnet-id"),
        "AWS::EC2::SecurityGroup" => Some("group-id"),
        "AWS::EC2::VPC" => Some("vpc-id"),
        _ => None,
    }
}
