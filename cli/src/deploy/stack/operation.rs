//! Creating, updating and deleting one stack.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_model::StackKind;

use super::{blockers, change_set, watch::Watch};
use crate::{
    aws::cloudformation::{ChangeSet, Stack},
    decide::{
        failure,
        stack_state::{self, Next, Status},
    },
    deploy::Site,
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
    let mut watch = start(site, stack, &change_set, rolls_back(site, stack)).await?;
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
    let kept = "look at its nodes. Then berth apply --cancel rolls it back, or berth apply --keep-failed goes on";
    finish_update(start(site, stack, change_set, rolls_back(site, stack)).await?, &stack.name, kept).await
}

/// For an update that a rollback would make worse.
pub async fn update_one_way(site: &Site<'_>, stack: &berth_model::Stack, change_set: &ChangeSet) -> Result<Stack> {
    let kept = "this change is one-way. Mend the cause, and run berth apply again";
    finish_update(start(site, stack, change_set, false).await?, &stack.name, kept).await
}

async fn finish_update(mut watch: Watch<'_>, name: &str, if_kept: &str) -> Result<Stack> {
    let ended = watch.until(|status| !status.is_busy() || status.as_str().contains("ROLLBACK")).await?;
    if ended.status.as_str() == "UPDATE_COMPLETE" {
        watch.finish("updated");
        return Ok(ended);
    }
    // Taken now, because the rollback launches nodes of its own.
    let seen = watch.seen();
    if ended.status.is_busy() {
        say(failure::explain(&format!("{name}: the update failed; waiting for the rollback"), &seen));
    }
    let ended = watch.until(|status| !status.is_busy()).await?;
    watch.finish("failed");
    let explain = |outcome: &str| failure::explain(&format!("stack {name} could not be updated, and {outcome}"), &seen);
    let problem = match stack_state::next(Some(&ended)) {
        Ok(_) if ended.status.is_kept_failure() => {
            Problem::failed(format!("{}\nnext: {if_kept}", explain("was kept as it is")))
        }
        Ok(_) => explain(&format!("was rolled back ({})", ended.status)),
        Err(stuck) => Problem::failed(format!("{}\n{stuck}", explain("the rollback did not succeed"))),
    };
    Err(problem.into())
}

/// Takes a stack back to where it was before the update that is running or has failed.
pub async fn roll_back(site: &Site<'_>, kind: &StackKind, stack: &Stack) -> Result<()> {
    let mut watch = match stack.status.is_busy() {
        true => Watch::join(site, kind, stack).await?,
        false => Watch::before(site, &stack.name, &stack.id).await?.with_nodes(kind).await?,
    };
    site.confirm_lease().await?;
    site.aws.cloudformation.roll_back(stack).await?;
    let ended = watch.until(|status| !status.is_busy()).await?;
    if ended.status.as_str() == "UPDATE_ROLLBACK_COMPLETE" {
        watch.finish("rolled back");
        return Ok(());
    }
    watch.finish("failed");
    let heading = format!("stack {} could not be rolled back, and is now {}", stack.name, ended.status);
    Err(failure::explain(&heading, &watch.seen()).into())
}

/// For operations that ran side by side: prints all errors but the last, and returns that.
pub fn all(outcomes: Vec<Result<()>>) -> Result<()> {
    let mut errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let last = errors.pop();
    errors.iter().for_each(|error| say(format_args!("error: {error:#}")));
    last.map_or(Ok(()), Err)
}

/// Waits for the operation that is running, however it ends.
pub async fn settle(site: &Site<'_>, kind: &StackKind, stack: &Stack) -> Result<Stack> {
    say(format_args!("{}: waiting for an earlier operation to end", stack.name));
    let mut watch = Watch::join(site, kind, stack).await?;
    let ended = watch.until(|status| !status.is_busy()).await?;
    watch.finish(ended.status.as_str());
    if ended.status.as_str().contains("ROLLBACK") || ended.status.is_kept_failure() {
        say(failure::explain(&format!("{}: that operation failed", stack.name), &watch.seen()));
    }
    Ok(ended)
}

pub async fn delete(site: &Site<'_>, kind: &StackKind, stack: &Stack) -> Result<()> {
    if !stack.status.can_be_deleted_now() && settle(site, kind, stack).await?.status.is_deleted() {
        return Ok(());
    }
    let mut watch = Watch::before(site, &stack.name, &stack.id).await?.with_nodes(kind).await?;
    site.confirm_lease().await?;
    site.aws.cloudformation.delete(stack).await?;
    let ended = watch.until(|status: &Status| status.is_deleted() || status.as_str() == "DELETE_FAILED").await?;
    if !ended.status.is_deleted() {
        watch.finish("failed");
        return Err(blockers::explain(site.aws, &ended, &watch.seen().events).await.into());
    }
    watch.finish("deleted");
    Ok(())
}

/// Only groups are kept when they fail: a berths stack that is deleted later would leave blank volumes behind.
fn rolls_back(site: &Site<'_>, stack: &berth_model::Stack) -> bool {
    !(site.keeps_failed && stack.kind.role().is_some())
}

async fn start<'a>(
    site: &'a Site<'a>,
    stack: &berth_model::Stack,
    change_set: &ChangeSet,
    rolls_back: bool,
) -> Result<Watch<'a>> {
    let watch = Watch::before(site, &stack.name, &change_set.stack_id).await?.with_nodes(&stack.kind).await?;
    site.confirm_lease().await?;
    site.aws.cloudformation.execute(change_set, rolls_back).await?;
    Ok(watch)
}
