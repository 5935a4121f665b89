//! Creating, updating and deleting one stack.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_model::StackKind;

use super::{Site, blockers, change_set, watch::Watch};
use crate::{
    aws::cloudformation::{ChangeSet, Stack},
    decide::{
        failure,
        stack_state::{self, Next, Status},
    },
    error::Problem,
    terminal::say,
};

pub enum Creation {
    Ours(Stack),
    /// An earlier run started it, perhaps from another template.
    Inherited(Stack),
}

/// Brings a stack into being, from any state short of that. Fails as soon as its rollback starts.
pub async fn create(
    site: &Site<'_>,
    stack: &berth_model::Stack,
    parameters: &BTreeMap<String, String>,
) -> Result<Creation> {
    let mut found = site.aws.cloudformation.stack(&stack.name).await?;
    while let Some(current) = found.take() {
        match stack_state::next(Some(&current))? {
            Next::Create => {}
            Next::Update => return Ok(Creation::Inherited(current)),
            Next::Wait => found = Some(settle(site, &stack.kind, &current).await?),
            Next::Recreate => {
                say(format_args!("{}: its creation failed earlier, so it is deleted first", stack.name));
                delete(site, &stack.kind, &current).await?;
            }
        }
    }

    let prepared = change_set::prepare(site, stack, parameters, true).await?;
    let (change_set, _) =
        prepared.with_context(|| format!("CloudFormation found nothing to create in {}", stack.name))?;
    let mut watch = start(site, stack, &change_set).await?;
    let ended =
        watch.until(|status| status.creation_failed() || !(status.is_busy() || status.is_placeholder())).await?;
    if !ended.status.was_created() {
        watch.finish("failed");
        let heading = format!("stack {} could not be created, and is now {}", stack.name, ended.status);
        return Err(failure::explain(&heading, &watch.seen()).into());
    }
    watch.finish("created");
    Ok(Creation::Ours(ended))
}

/// If the update fails, waits for its rollback.
pub async fn update(site: &Site<'_>, stack: &berth_model::Stack, change_set: &ChangeSet) -> Result<Stack> {
    let mut watch = start(site, stack, change_set).await?;
    let ended = watch.until(|status| !status.is_busy() || status.as_str().contains("ROLLBACK")).await?;
    if ended.status.as_str() == "UPDATE_COMPLETE" {
        watch.finish("updated");
        return Ok(ended);
    }
    // Taken now, because the rollback launches nodes of its own.
    let seen = watch.seen();
    if ended.status.is_busy() {
        say(failure::explain(&format!("{}: the update failed; waiting for the rollback", stack.name), &seen));
    }
    let ended = watch.until(|status| !status.is_busy()).await?;
    watch.finish("failed");
    let heading = format!("stack {} could not be updated", stack.name);
    match stack_state::next(Some(&ended)) {
        Ok(_) => Err(failure::explain(&format!("{heading}, and was rolled back ({})", ended.status), &seen).into()),
        Err(stuck) => {
            let cause = failure::explain(&format!("{heading}, and the rollback did not succeed"), &seen);
            Err(Problem::failed(format!("{cause}\n{stuck}")).into())
        }
    }
}

/// Waits for the operation that is running, however it ends.
pub async fn settle(site: &Site<'_>, kind: &StackKind, stack: &Stack) -> Result<Stack> {
    say(format_args!("{}: waiting for an earlier operation to end", stack.name));
    let mut watch = Watch::join(site, kind, stack).await?;
    let ended = watch.until(|status| !status.is_busy()).await?;
    watch.finish(ended.status.as_str());
    Ok(ended)
}

pub async fn delete(site: &Site<'_>, kind: &StackKind, stack: &Stack) -> Result<()> {
    if !stack.status.can_be_deleted_now() && settle(site, kind, stack).await?.status.is_deleted() {
        return Ok(());
    }
    let mut watch = Watch::before(site, &stack.name, &stack.id).await?;
    site.aws.cloudformation.delete(stack).await?;
    let ended = watch.until(|status: &Status| status.is_deleted() || status.as_str() == "DELETE_FAILED").await?;
    if !ended.status.is_deleted() {
        watch.finish("failed");
        return Err(blockers::explain(site.aws, &ended, &watch.seen().events).await.into());
    }
    watch.finish("deleted");
    Ok(())
}

async fn start<'a>(site: &'a Site<'a>, stack: &berth_model::Stack, change_set: &ChangeSet) -> Result<Watch<'a>> {
    let watch = Watch::before(site, &stack.name, &change_set.stack_id).await?.with_nodes(&stack.kind).await?;
    site.aws.cloudformation.execute(change_set).await?;
    Ok(watch)
}
