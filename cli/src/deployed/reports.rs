//! The reports that nodes keep in the bucket, and the nodes that a group has now.

use anyhow::{Context, Result};
use berth_shared::{report::Report, user_data::GROUP_RESOURCE, versioned::Versioned};
use futures::{StreamExt, TryStreamExt, stream};

use super::Store;
use crate::{
    aws::{Aws, Bucket, autoscaling::Instance, cloudformation::Stack},
    terminal::say,
};

const AT_ONCE: usize = 16;

pub struct Node {
    pub instance: Instance,
    pub report: Option<Report>,
}

pub fn instance_id(key: &str) -> Option<&str> {
    key.rsplit('/').next()?.strip_suffix(".json")
}

/// In the order of `keys`. One node's unreadable report does not hide the others: it is named, and counts as absent.
pub async fn read<T: Versioned>(bucket: &Bucket, keys: impl IntoIterator<Item = String>) -> Result<Vec<Option<T>>> {
    let read = async |key: String| {
        let Some(object) = bucket.get(&key).await? else { return Ok(None) };
        let report = T::from_json(&object.bytes).with_context(|| bucket.uri(&key));
        Ok(report.inspect_err(|error| say(format_args!("warning: {error:#}"))).ok())
    };
    stream::iter(keys).map(read).buffered(AT_ONCE).try_collect().await
}

/// The instances of a group's stack.
pub async fn instances(aws: &Aws, stack_id: &str) -> Result<Vec<Instance>> {
    match aws.cloudformation.physical_id(stack_id, GROUP_RESOURCE).await? {
        Some(group) => aws.autoscaling.instances(&group).await,
        None => Ok(Vec::new()),
    }
}

pub async fn nodes(aws: &Aws, Store { bucket, layout }: &Store, group: &str, stack: &Stack) -> Result<Vec<Node>> {
    let instances = instances(aws, &stack.id).await?;
    let reports = read(bucket, instances.iter().map(|instance| layout.report(group, &instance.id))).await?;
    Ok(instances.into_iter().zip(reports).map(|(instance, report)| Node { instance, report }).collect())
}
