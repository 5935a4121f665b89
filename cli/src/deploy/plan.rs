//! Planning the changes to stacks, checking them, and getting the operator's consent.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_model::{Stack, StackKind};
use futures::{StreamExt, stream};

use super::{Site, checks::Findings, reasons, stack::change_set};
use crate::{
    aws::cloudformation::{Change, ChangeSet},
    decide::{
        plan::{
            changes::{self, Impact},
            entry::{self, Entry, Flag, Verb},
        },
        rollout::is_member,
        stack_state,
    },
    deployed::{Deployed, reports},
    error::Problem,
    terminal::{self, say},
};

const AT_ONCE: usize = 8;

#[derive(Default)]
struct Planned {
    /// `None` while a stack that supplies one has yet to be updated.
    parameters: Option<BTreeMap<String, String>>,
    change_set: Option<ChangeSet>,
    changes: Vec<Change>,
    impact: Impact,
    entry: Entry,
}

/// Holds change sets in CloudFormation: call [`Plan::discard`] when done with it.
pub struct Plan<'a> {
    site: &'a Site<'a>,
    assume_yes: bool,
    pub findings: Findings,
    stacks: BTreeMap<StackKind, Planned>,
    agreed: BTreeMap<StackKind, Impact>,
}

impl<'a> Plan<'a> {
    pub fn new(site: &'a Site<'a>, assume_yes: bool) -> Self {
        Self { site, assume_yes, findings: Findings::default(), stacks: BTreeMap::new(), agreed: BTreeMap::new() }
    }

    /// Plans those of `stacks` that have no plan yet, or one made from other inputs. Prints what they would do,
    /// refuses what must not happen, and asks about what has not been agreed to.
    pub async fn cover(&mut self, stacks: &[&Stack], deployed: &Deployed) -> Result<()> {
        let is_first = self.agreed.is_empty();
        let is_due = |stack: &&Stack| match deployed.created(&stack.kind) {
            Some(_) => self.stacks.get(&stack.kind).is_none_or(|old| old.parameters != deployed.parameters(stack).ok()),
            None => !self.agreed.contains_key(&stack.kind),
        };
        let due: Vec<_> = stacks.iter().copied().filter(is_due).collect();
        let entries = self.survey(&due, deployed).await?;
        entries.iter().filter(|entry| is_first || entry.is_change()).for_each(say);
        self.guard(&due, deployed)?;

        let impact = |stack: &Stack| self.stacks.get(&stack.kind).map(|new| new.impact.clone()).unwrap_or_default();
        let impacts: Vec<_> = due.iter().map(|stack| (stack.kind.clone(), impact(stack))).collect();
        let is_agreed = |(kind, new): &(StackKind, Impact)| self.agreed.get(kind).is_some_and(|old| new.is_within(old));
        if entries.iter().any(Entry::is_change) && (is_first || !impacts.iter().all(is_agreed)) {
            say(entry::tally(&entries));
            if !self.assume_yes {
                terminal::confirm(if is_first { "Apply this plan?" } else { "This goes beyond the plan." }, "yes")?;
            }
        }
        // What was agreed to stays so, even if a later plan has less in it.
        for (kind, impact) in impacts {
            self.agreed.entry(kind).or_default().extend(impact);
        }
        Ok(())
    }

    /// An entry for each of `stacks`, and the first time also those among the findings.
    async fn survey(&mut self, stacks: &[&Stack], deployed: &Deployed) -> Result<Vec<Entry>> {
        let plans = stream::iter(stacks).map(|stack| plan(self.site, stack, deployed, &self.findings));
        let plans: Vec<_> = plans.buffered(AT_ONCE).collect().await;
        // Every change set is recorded before any error is returned, so that none is left behind.
        let mut entries = Vec::new();
        for (stack, planned) in stacks.iter().zip(plans) {
            entries.push(match planned {
                Ok(planned) if planned.entry.action == Verb::Add => Ok(planned.entry),
                Ok(planned) => {
                    let entry = planned.entry.clone();
                    if let Some(outdated) =
                        self.stacks.insert(stack.kind.clone(), planned).and_then(|old| old.change_set)
                    {
                        change_set::discard(self.site, &outdated).await;
                    }
                    Ok(entry)
                }
                Err(error) => Err(error),
            });
        }
        entries.into_iter().chain(self.findings.entries.drain(..).map(Ok)).collect()
    }

    /// Refuses what the change sets of `stacks` must not do.
    fn guard(&self, stacks: &[&Stack], deployed: &Deployed) -> Result<(), Problem> {
        let etcd_inputs = deployed.created(&StackKind::Berths).map(|berths| {
            let members = deployed.groups().filter(|(kind, _)| is_member(kind)).map(|(_, stack)| stack);
            members.chain([berths]).flat_map(|stack| stack.parameters.values().map(String::as_str)).collect::<Vec<_>>()
        });
        for (kind, planned) in stacks.iter().filter_map(|stack| self.stacks.get_key_value(&stack.kind)) {
            let is_freed =
                |id: &str| *kind == StackKind::Berths && self.findings.freed.iter().any(|stem| id.starts_with(stem));
            let guarded: Vec<_> =
                planned.changes.iter().filter(|change| !is_freed(&change.logical_id)).cloned().collect();
            changes::guard(kind, &guarded, etcd_inputs.as_deref())?;
            for (pool, stack) in deployed.groups().filter(|(pool, _)| self.findings.dropped.contains(pool)) {
                changes::guard_dropped(kind, &planned.changes, pool, &stack.parameters)?;
            }
        }
        Ok(())
    }

    pub fn has_changes(&self, kind: &StackKind) -> bool {
        self.stacks.get(kind).is_some_and(|planned| planned.change_set.is_some())
    }

    pub fn replaces_nodes(&self, kind: &StackKind) -> bool {
        self.stacks.get(kind).is_some_and(|planned| planned.impact.replaced_nodes > 0)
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
}

/// What converging `stacks` would do, or why it would be refused. It leaves no change set behind.
pub async fn preview(
    site: &Site<'_>,
    findings: Findings,
    stacks: &[&Stack],
    deployed: &Deployed,
) -> Result<Vec<Entry>> {
    for stack in stacks {
        stack_state::next(deployed.stacks.get(&stack.kind))?;
    }
    let mut plan = Plan::new(site, false);
    plan.findings = findings;
    let entries =
        plan.survey(stacks, deployed).await.and_then(|entries| Ok(plan.guard(stacks, deployed).map(|()| entries)?));
    plan.discard().await;
    entries
}

async fn plan(site: &Site<'_>, stack: &Stack, deployed: &Deployed, findings: &Findings) -> Result<Planned> {
    let mut flags = findings.flags.get(&stack.kind).cloned().unwrap_or_default();
    let Some(found) = deployed.created(&stack.kind) else {
        let earlier = deployed.stacks.get(&stack.kind).filter(|earlier| !earlier.status.is_placeholder());
        flags.extend(earlier.map(|earlier| Flag::Note(format!("an earlier attempt is in state {}", earlier.status))));
        return Ok(Planned { entry: Entry { flags, ..Entry::new(&stack.name, Verb::Add) }, ..Planned::default() });
    };
    let running = match stack.kind.role() {
        Some(_) => reports::instances(site.aws, &found.id).await?.len(),
        None => 0,
    };
    let reasons = reasons::find(site, stack, found, deployed, &findings.bundles).await?;
    let mut planned = Planned { parameters: deployed.parameters(stack).ok(), ..Planned::default() };
    let has_changes = match &planned.parameters {
        Some(parameters) if !found.status.is_busy() => {
            let (change_set, changes) = change_set::prepare(site, stack, parameters, false).await?.unzip();
            (planned.change_set, planned.changes) = (change_set, changes.unwrap_or_default());
            planned.impact = Impact::of(&planned.changes, running);
            if planned.change_set.is_none() && found.status.is_kept_failure() {
                let problem =
                    Problem::failed(format!("the update of {} failed, and the file is as it was", stack.name));
                return Err(problem.remedy("mend the file, or roll back with berth apply --cancel").into());
            }
            planned.change_set.is_some()
        }
        parameters => {
            flags.push(Flag::Note(match parameters {
                Some(_) => format!("it is in state {}, so only the templates were compared", found.status),
                None => "it is planned in full once its new inputs exist".to_owned(),
            }));
            planned.impact.replaced_nodes = if reasons.rolls || parameters.is_none() { running } else { 0 };
            !reasons.differences.is_empty() || found.status.is_busy() || parameters.is_none()
        }
    };
    planned.entry = match has_changes {
        false => Entry { flags, ..Entry::new(&stack.name, Verb::NoChange) },
        true => Entry {
            replaced_nodes: planned.impact.replaced_nodes,
            resources: planned.changes.iter().map(changes::resource).collect(),
            differences: reasons.differences,
            flags: changes::losses(&planned.changes).chain(reasons.flags).chain(flags).collect(),
            ..Entry::new(&stack.name, Verb::Update)
        },
    };
    Ok(planned)
}
