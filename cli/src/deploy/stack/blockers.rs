//! Naming what keeps a stack or a volume from being deleted (DEL-1).

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    aws::{
        Aws,
        cloudformation::{Event, Stack},
        ec2::Volume,
    },
    decide::failure::failures,
    deploy::Site,
    error::Problem,
    text::list,
};

/// A volume stays attached for a moment after its instance has gone.
const DETACH_PATIENCE: Duration = Duration::from_secs(60);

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

/// Deletes none of `doomed` while any is attached, and never detaches one.
pub async fn delete_volumes(site: &Site<'_>, cluster_id: &str, doomed: &[Volume]) -> Result<()> {
    let started = Instant::now();
    while !doomed.is_empty() {
        let mut volumes = site.aws.ec2.berth_volumes(cluster_id).await?;
        volumes.retain(|volume| doomed.iter().any(|named| named.id == volume.id));
        let held =
            list(volumes.iter().filter_map(|it| Some(format!("{} is attached to {}", it.id, it.holder.as_ref()?))));
        if held.is_empty() {
            break;
        } else if started.elapsed() > DETACH_PATIENCE {
            let problem = Problem::failed(format!("no volume was deleted: {held}"));
            return Err(problem.remedy("detach it there, and run the command again").into());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    for volume in doomed {
        site.confirm_lease().await?;
        site.aws.ec2.delete_volume(&volume.id).await?;
    }
    Ok(())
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
