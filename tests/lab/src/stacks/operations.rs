//! A stack's ways through its states: creation, update, rollback and deletion.

use std::sync::Arc;

use super::{
    Stack,
    engine::{Operation, Resources, walk},
    template::{Deployment, Graph},
};
use crate::{
    error::{INVALID, Result, check},
    server::Lab,
};

/// What a rollback returns to.
#[derive(Clone, Default)]
pub struct Checkpoint {
    deployment: Arc<Deployment>,
    resources: Resources,
    /// The order among the resources of the latest attempt.
    attempted: Graph,
}

/// `keeps_failed` is `DisableRollback`.
pub fn deploy(lab: &'static Lab, stack: &mut Stack, deployment: Arc<Deployment>, keeps_failed: bool) {
    let creating = stack.status == "REVIEW_IN_PROGRESS";
    let previous = std::mem::replace(&mut stack.deployment, deployment.clone());
    let before = stack.resources.clone();
    if !stack.is_half_done() {
        (stack.checkpoint.deployment, stack.checkpoint.resources) = (previous, before.clone());
    }
    (stack.checkpoint.attempted, stack.keeps_failed) = (deployment.needs.clone(), keeps_failed);
    stack.enter(if creating { "CREATE_IN_PROGRESS" } else { "UPDATE_IN_PROGRESS" }, Some("User Initiated"));
    let operation = Operation { lab, stack: stack.id.clone() };
    tokio::spawn(async move {
        if creating { operation.create(&deployment).await } else { operation.update(&deployment, before).await }
    });
}

pub fn cancel(stack: &mut Stack) -> Result<()> {
    let is_updating = stack.status == "UPDATE_IN_PROGRESS";
    check!(is_updating, INVALID, "CancelUpdateStack cannot be called from current stack status");
    (stack.cancelled, stack.called_off) = (true, true);
    Ok(())
}

pub fn roll_back(lab: &'static Lab, stack: &mut Stack) -> Result<()> {
    check!(stack.is_half_done(), INVALID, "RollbackStack cannot be called from current stack status");
    let operation = Operation { lab, stack: stack.id.clone() };
    if stack.checkpoint.resources.is_empty() {
        stack.enter("ROLLBACK_IN_PROGRESS", Some("User Initiated"));
        tokio::spawn(async move { operation.undo_creation().await });
    } else {
        stack.enter("UPDATE_ROLLBACK_IN_PROGRESS", Some("User Initiated"));
        tokio::spawn(async move { operation.undo_update().await });
    }
    Ok(())
}

pub fn continue_rollback(lab: &'static Lab, stack: &mut Stack) -> Result<()> {
    let is_stuck = stack.status == "UPDATE_ROLLBACK_FAILED";
    check!(is_stuck, INVALID, "ContinueUpdateRollback cannot be called from current stack status");
    stack.enter("UPDATE_ROLLBACK_IN_PROGRESS", Some("User Initiated"));
    let operation = Operation { lab, stack: stack.id.clone() };
    tokio::spawn(async move { operation.undo_update().await });
    Ok(())
}

pub fn delete(lab: &'static Lab, stack: &mut Stack, token: Option<&str>) -> Result<()> {
    if matches!(stack.status, "DELETE_IN_PROGRESS" | "DELETE_COMPLETE") {
        return Ok(());
    }
    check!(
        !stack.protected,
        INVALID,
        "Stack [{}] cannot be deleted while TerminationProtection is enabled",
        stack.name
    );
    check!(
        !stack.status.starts_with("UPDATE") || !stack.status.ends_with("_IN_PROGRESS"),
        INVALID,
        "Stack [{}] cannot be deleted while in status {}",
        stack.name,
        stack.status
    );
    // A creation is called off, and has to stop first.
    stack.cancelled |= stack.status == "CREATE_IN_PROGRESS";
    stack.token = token.map(String::from);
    let busy = |stack: &Stack| matches!(stack.status, "CREATE_IN_PROGRESS" | "ROLLBACK_IN_PROGRESS");
    let begin = move |stack: &mut Stack| {
        if !busy(stack) && stack.status != "DELETE_IN_PROGRESS" {
            stack.change_sets.clear();
            stack.enter("DELETE_IN_PROGRESS", Some("User Initiated"));
        }
        (!busy(stack)).then(|| (stack.resources.clone(), stack.deployment.clone()))
    };
    begin(stack);
    let operation = Operation { lab, stack: stack.id.clone() };
    tokio::spawn(async move {
        let (resources, deployment) = lab.until(|account| begin(account.stack_mut(&operation.stack).ok()?)).await;
        let failed = operation.remove(&resources, &deployment.needs, false).await;
        operation.conclude(&failed, "DELETE_COMPLETE", "DELETE_FAILED", "delete");
    });
    Ok(())
}

/// The resources of `these` that `those` lacks, or has another of.
fn apart(these: &Resources, those: &Resources) -> Resources {
    let mut apart = these.clone();
    apart.retain(|logical, resource| those.get(logical).is_none_or(|other| other.id != resource.id));
    apart
}

impl Operation {
    fn conclude(&self, failed: &[String], success: &'static str, failure: &'static str, verb: &str) {
        let summary = format!("The following resource(s) failed to {verb}: [{}].", failed.join(", "));
        self.with(
            |stack| if failed.is_empty() { stack.enter(success, None) } else { stack.enter(failure, Some(&summary)) },
        );
    }

    fn resources(&self) -> Resources {
        self.with(|stack| stack.resources.clone())
    }

    async fn create(&self, deployment: &Deployment) {
        let failed = self.converge(deployment).await;
        let stays = self.with(|stack| stack.keeps_failed);
        self.conclude(
            &failed,
            "CREATE_COMPLETE",
            if stays { "CREATE_FAILED" } else { "ROLLBACK_IN_PROGRESS" },
            "create",
        );
        if !failed.is_empty() && !stays {
            self.undo_creation().await;
        }
    }

    async fn undo_creation(&self) {
        let failed = self.remove(&self.resources(), &self.with(|stack| stack.checkpoint.attempted.clone()), true).await;
        self.conclude(&failed, "ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "delete");
    }

    async fn update(&self, deployment: &Deployment, before: Resources) {
        let failed = self.converge(deployment).await;
        if self.with(|stack| stack.called_off) {
            self.with(|stack| stack.enter("UPDATE_ROLLBACK_IN_PROGRESS", Some("User Initiated")));
            return self.undo_update().await;
        }
        let stays = self.with(|stack| stack.keeps_failed);
        let failure = if stays { "UPDATE_FAILED" } else { "UPDATE_ROLLBACK_IN_PROGRESS" };
        self.conclude(&failed, "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", failure, "update");
        if failed.is_empty() {
            self.with(|stack| stack.resources.retain(|logical, _| deployment.needs.contains_key(logical)));
            let previous = self.with(|stack| stack.checkpoint.deployment.clone());
            self.remove(&apart(&before, &self.resources()), &previous.needs, false).await;
            self.with(|stack| stack.enter("UPDATE_COMPLETE", None));
        } else if !stays {
            self.undo_update().await;
        }
    }

    async fn undo_update(&self) {
        let Checkpoint { deployment, resources: before, attempted } = self.with(|stack| stack.checkpoint.clone());
        self.with(|stack| stack.deployment = deployment.clone());
        let after = self.resources();
        let failed = walk(&deployment.needs, |logical| self.restore(logical, &before, &after)).await;
        self.conclude(&failed, "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS", "UPDATE_ROLLBACK_FAILED", "update");
        if failed.is_empty() {
            self.with(|stack| stack.resources = before.clone());
            // An update that was called off at its very end has published its outputs.
            let reason = self.publish(&deployment).err().map(|error| error.message);
            self.remove(&apart(&after, &before), &attempted, true).await;
            self.with(|stack| stack.enter("UPDATE_ROLLBACK_COMPLETE", reason.as_deref()));
        }
    }
}
