//! Replacing one group's nodes, with CloudFormation's rolling update as the engine.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_model::{Cluster, Rendered, Stack, StackKind, Value, outputs::ROLLS};
use berth_shared::user_data::GROUP_RESOURCE;

use super::{
    Options, Site, Target,
    converge::Actions,
    stack::{change_set, operation},
};
use crate::{
    aws::cloudformation::{self, ChangeSet},
    decide::skew,
    deployed::Deployed,
    error::Problem,
};

type Parameters = BTreeMap<String, String>;

impl Target {
    /// Gives new nodes to the groups in [`Options::only`], with the settings that they have.
    pub async fn roll(&mut self, options: &Options) -> Result<Actions> {
        let mut rendered = self.render()?;
        self.settle(&rendered, options).await?;
        check_is_applied(self, &rendered, &options.only).await?;
        again(&mut rendered, &self.deployed, &options.only);
        self.converge_to(&rendered, options).await
    }
}

/// Refuses groups that the file would change, since a roll would take that change along.
async fn check_is_applied(target: &Target, rendered: &Rendered, kinds: &[StackKind]) -> Result<()> {
    let site = target.site();
    for kind in kinds {
        let refuse = |cause| {
            let problem = Problem::failed(format!("not rolling {}: {cause}", kind.suffix()));
            Err(problem.remedy("see berth plan, and run berth apply or undo the change").into())
        };
        let Some(stack) = rendered.stacks.iter().find(|stack| stack.kind == *kind) else {
            return refuse("it is no longer in the file");
        };
        if target.deployed.created(kind).is_none() {
            return refuse("it has not been created");
        }
        if let Some((pending, _)) =
            change_set::prepare(&site, stack, &target.deployed.parameters(stack)?, false).await?
        {
            change_set::discard(&site, &pending).await;
            return refuse("its stack differs from the file");
        }
    }
    Ok(())
}

/// Makes these groups differ from what is deployed, though not on a node. Later updates keep the new count.
fn again(rendered: &mut Rendered, deployed: &Deployed, kinds: &[StackKind]) {
    for stack in rendered.stacks.iter_mut().filter(|stack| kinds.contains(&stack.kind)) {
        let rolls = deployed.created(&stack.kind).and_then(|found| found.parameters.get(ROLLS)?.parse::<u64>().ok());
        stack.parameters.insert(ROLLS.to_owned(), Value::Literal((rolls.unwrap_or(0) + 1).to_string()));
    }
}

/// Runs the update of a group.
///
/// A group that scales is rolled by a copy of its template that fits the size it has now. The real template
/// follows, and replaces nothing; after an interruption the next apply does that.
pub async fn run(
    site: &Site<'_>,
    cluster: &Cluster,
    stack: &Stack,
    current: &cloudformation::Stack,
    parameters: &Parameters,
    planned: &ChangeSet,
    replaces_nodes: bool,
) -> Result<cloudformation::Stack> {
    if skew::forbids_rollback(current, parameters) {
        return operation::update_one_way(site, stack, planned).await;
    } else if !replaces_nodes {
        return operation::update(site, stack, planned).await;
    }
    let group = site.aws.cloudformation.physical_id(&current.id, GROUP_RESOURCE).await?;
    let size = site.aws.autoscaling.capacity(&group.with_context(|| format!("{} has no group", stack.name))?).await?;
    let Some(fitted) = cluster.stack_for_roll(stack, size) else {
        return operation::update(site, stack, planned).await;
    };

    change_set::discard(site, planned).await;
    let mut updated = current.clone();
    for stack in [&fitted, stack] {
        if let Some((change_set, _)) = change_set::prepare(site, stack, parameters, false).await? {
            updated = operation::update(site, stack, &change_set).await?;
        }
    }
    Ok(updated)
}
