//! The ways back from an update that is running, was kept when it failed, or could not be rolled back.

use anyhow::Result;
use berth_model::StackKind;
use futures::future::join_all;

use super::{Options, Target, stack::operation};
use crate::{
    decide::{rollout::is_member, skew, stack_state::Status},
    terminal::{confirm, say},
    text::list,
};

#[derive(Debug, Clone, Copy)]
pub enum Recovery {
    Cancel,
    ContinueRollback,
}

impl Recovery {
    pub fn command(self) -> &'static str {
        match self {
            Self::Cancel => "apply --cancel",
            Self::ContinueRollback => "apply --continue-rollback",
        }
    }

    /// A rollback that is running may be an interrupted run's, so both wait for it.
    fn applies_to(self, status: &Status) -> bool {
        match status.as_str() {
            "UPDATE_IN_PROGRESS" | "UPDATE_FAILED" => matches!(self, Self::Cancel),
            "UPDATE_ROLLBACK_FAILED" => matches!(self, Self::ContinueRollback),
            _ => is_rolling_back(status),
        }
    }
}

fn is_rolling_back(status: &Status) -> bool {
    status.as_str().starts_with("UPDATE_ROLLBACK_") && status.is_busy()
}

/// Returns the names of the stacks that it rolled back.
pub async fn run(target: &Target, recovery: Recovery, options: &Options) -> Result<Vec<String>> {
    let stacks = target.deployed.stacks.iter();
    let mut stacks: Vec<_> =
        stacks.filter(|(kind, stack)| options.covers(kind) && recovery.applies_to(&stack.status)).collect();
    let retired = target.retired_stacks(&Options::default()).await?;
    for (_, stack) in stacks.extract_if(.., |(kind, stack)| retired.contains(kind) && !stack.status.is_busy()) {
        say(format_args!("{} is of a member that has left etcd: berth apply deletes it", stack.name));
    }
    if stacks.is_empty() {
        say(format_args!("no stack is in a state that berth {} changes", recovery.command()));
        return Ok(Vec::new());
    }
    for (_, stack) in &stacks {
        skew::check_rollback(stack)?;
        say(format_args!("roll back {}, which is in state {}", stack.name, stack.status));
    }
    if !options.assume_yes {
        confirm("This replaces the nodes that have been updated.", "yes")?;
    }
    let site = target.site();
    let roll_back = async |kinds: &[StackKind]| {
        let each = kinds.iter().map(|kind| operation::roll_back(&site, kind, &target.deployed.stacks[kind]));
        operation::all(join_all(each).await)
    };
    // Going back replaces a member's node too, so it passes the same gate, unless it is already under way.
    let is_gated = |kind: &StackKind| is_member(kind) && !is_rolling_back(&target.deployed.stacks[kind].status);
    let (mut members, others): (Vec<_>, Vec<_>) = stacks.iter().map(|(kind, _)| (*kind).clone()).partition(is_gated);
    let in_turn = async {
        while let Some(next) = target.etcd().take_turn(&mut members, &target.deployed).await? {
            roll_back(&next).await?;
        }
        anyhow::Ok(())
    };
    let (in_turn, together) = tokio::join!(in_turn, roll_back(&others));
    together.and(in_turn)?;
    let names: Vec<_> = stacks.iter().map(|(_, stack)| stack.name.clone()).collect();
    say(format_args!(
        "rolled back {}. The file is as you left it: berth plan shows what it would change",
        list(&names)
    ));
    Ok(names)
}
