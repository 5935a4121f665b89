//! Planning the updates of existing stacks, checking them, and getting the operator's consent.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_model::{Stack, StackKind};
use futures::{StreamExt, stream};

use super::{Site, change_set};
use crate::{
    aws::cloudformation::{Change, ChangeSet},
    decide::changes::{self, Impact},
    decide::rollout::is_member,
    deployed::Deployed,
    reports,
    terminal::{self, count, say},
};

const AT_ONCE: usize = 8;

struct Planned {
    /// `None` while a stack that supplies one has yet to be updated.
    parameters: Option<BTreeMap<String, String>>,
    change_set: Option<ChangeSet>,
    changes: Vec<Change>,
    impact: Impact,
}

/// Holds change sets in CloudFormation: call [`Plan::discard`] when done with it.
pub struct Plan<'a> {
    site: &'a Site<'a>,
    assume_yes: bool,
    stacks: BTreeMap<StackKind, Planned>,
    agreed: BTreeMap<StackKind, Impact>,
}

impl<'a> Plan<'a> {
    pub fn new(site: &'a Site<'a>, assume_yes: bool) -> Self {
        Self { site, assume_yes, stacks: BTreeMap::new(), agreed: BTreeMap::new() }
    }

    /// Plans those of `stacks` that exist, and have no plan yet or one made from other inputs. Prints what
    /// they would do, refuses what must not happen, and asks about what has not been agreed to.
    pub async fn cover(&mut self, stacks: &[&Stack], deployed: &Deployed) -> Result<()> {
        let is_current = |stack: &Stack| {
            self.stacks.get(&stack.kind).is_some_and(|planned| planned.parameters == deployed.parameters(stack).ok())
        };
        let due: Vec<_> = (stacks.iter().filter(|stack| !is_current(stack)))
            .filter_map(|stack| Some((*stack, deployed.created(&stack.kind)?.id.as_str())))
            .collect();
        let results = stream::iter(&due).map(|(stack, id)| plan(self.site, stack, id, deployed)).buffered(AT_ONCE);

        // Every change set is recorded before any error is returned, so that none is left behind.
        let mut outcome = Ok(());
        for ((stack, _), result) in due.iter().zip(results.collect::<Vec<_>>().await) {
            match result.map(|planned| self.stacks.insert(stack.kind.clone(), planned)) {
                Ok(Some(Planned { change_set: Some(outdated), .. })) => change_set::discard(self.site, &outdated).await,
                Ok(_) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome?;
        self.review(&due.iter().map(|(stack, _)| *stack).collect::<Vec<_>>(), deployed)
    }

    pub fn has_changes(&self, kind: &StackKind) -> bool {
        self.stacks.get(kind).is_some_and(|planned| planned.change_set.is_some())
    }

    /// The change set to run, if the stack has any changes.
    pub fn take(&mut self, kind: &StackKind) -> Option<ChangeSet> {
        self.stacks.remove(kind)?.change_set
    }

    pub async fn discard(&mut self) {
        for change_set in std::mem::take(&mut self.stacks).into_values().filter_map(|planned| planned.change_set) {
            change_set::discard(self.site, &change_set).await;
        }
    }

    fn review(&mut self, stacks: &[&Stack], deployed: &Deployed) -> Result<()> {
        let planned: Vec<_> = stacks.iter().map(|stack| (stack, &self.stacks[&stack.kind])).collect();
        for (Stack { name, .. }, planned) in &planned {
            match (&planned.parameters, planned.impact.replaced_nodes) {
                (None, 0) => say(format_args!("update {name}: planned once its new inputs exist")),
                (None, nodes) => say(format_args!("update {name}: its {} may be replaced", count(nodes, "node"))),
                _ if planned.change_set.is_some() => say(changes::describe(name, &planned.changes, &planned.impact)),
                _ => {}
            }
        }
        let etcd_inputs = deployed.created(&StackKind::Berths).map(|berths| {
            let members = deployed.groups().filter(|(kind, _)| is_member(kind)).map(|(_, stack)| stack);
            members.chain([berths]).flat_map(|stack| stack.parameters.values().map(String::as_str)).collect::<Vec<_>>()
        });
        for (stack, planned) in &planned {
            changes::guard(&stack.kind, &planned.changes, etcd_inputs.as_deref())?;
        }
        let nothing = Impact::default();
        let is_agreed = |kind, impact: &Impact| impact.is_within(self.agreed.get(kind).unwrap_or(&nothing));
        if !self.assume_yes && !planned.iter().all(|(stack, planned)| is_agreed(&stack.kind, &planned.impact)) {
            terminal::confirm("This replaces running nodes or removes resources.", "yes")?;
        }
        self.agreed.extend(planned.iter().map(|(stack, planned)| (stack.kind.clone(), planned.impact.clone())));
        Ok(())
    }
}

async fn plan(site: &Site<'_>, stack: &Stack, stack_id: &str, deployed: &Deployed) -> Result<Planned> {
    let running = match stack.kind.role() {
        Some(_) => reports::instances(site.aws, stack_id).await?.len(),
        None => 0,
    };
    let Ok(parameters) = deployed.parameters(stack) else {
        let impact = Impact { replaced_nodes: running, lost: Vec::new() };
        return Ok(Planned { parameters: None, change_set: None, changes: Vec::new(), impact });
    };
    let (change_set, changes) = change_set::prepare(site, stack, &parameters, false).await?.unzip();
    let changes = changes.unwrap_or_default();
    Ok(Planned { parameters: Some(parameters), change_set, impact: Impact::of(&changes, running), changes })
}
