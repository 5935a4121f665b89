//! What `plan` and `apply` find out before any change set: refusals, and what only the whole cluster shows.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_model::{Stack, StackKind};

use super::{Options, Target, prune, publish, reasons, versions::Upgrade};
use crate::{
    decide::{
        etcd::resize,
        fixed,
        plan::entry::{Entry, Flag, Verb},
        rollout::is_member,
        skew, stack_state,
    },
    deployed::reports,
    error::Problem,
};

#[derive(Default)]
pub struct Findings {
    /// Shown under a stack's changes.
    pub flags: BTreeMap<StackKind, Vec<Flag>>,
    /// What the plan lists besides the stacks in the file.
    pub entries: Vec<Entry>,
    /// The stacks that are deployed, and no longer in the file.
    pub dropped: Vec<StackKind>,
    /// How the logical ids start that the berths stack may lose, because their members leave.
    pub freed: Vec<String>,
    pub bundles: reasons::Bundles,
}

impl Findings {
    pub fn flag(&mut self, kind: &StackKind, flag: Flag) {
        self.flags.entry(kind.clone()).or_default().push(flag);
    }
}

impl Target {
    /// Changes nothing.
    pub async fn examine(&self, stacks: &[&Stack], options: &Options) -> Result<Findings> {
        let (cluster, deployed, mut findings) = (self.cluster(), &self.deployed, Findings::default());
        publish::check_copy(&self.store, &self.credentials).await?;
        fixed::check_control_plane(cluster.is_eks(), deployed.stacks.keys())?;
        for (kind, step) in Upgrade::check(&self.aws, cluster, deployed, options).await?.one_way() {
            findings.flag(&kind, Flag::OneWay(format!("upgrades {step}")));
        }
        if !cluster.is_eks() {
            self.examine_members(options, &mut findings).await?;
        }
        let retired = self.retired_stacks(options).await?;
        let staying = stacks.iter().filter(|stack| !retired.contains(&stack.kind));
        for (stack, found) in staying.filter_map(|stack| Some((stack, deployed.created(&stack.kind)?))) {
            fixed::check(&stack.name, &found.outputs, &stack.known_outputs)?;
            stack_state::check_kept(found, options.keep_failed || skew::check_rollback(found).is_err())?;
        }
        // Nothing in this run could supply what a lone group lacks.
        if stacks.iter().all(|stack| stack.kind.role().is_some()) {
            stacks.iter().try_for_each(|stack| deployed.parameters(stack).map(drop))?;
        }

        if cluster.is_eks() && options.covers(&StackKind::Eks) {
            findings.entries.extend(reasons::eks_addons(&self.store, cluster, &self.lock).await?);
        }
        findings.dropped = prune::dropped(cluster, deployed, options);
        for kind in &findings.dropped {
            let stack = &deployed.stacks[kind];
            let nodes = if kind.role().is_some() { reports::instances(&self.aws, &stack.id).await?.len() } else { 0 };
            let verb = if options.prune { Verb::Delete } else { Verb::Keep };
            findings.entries.push(Entry::dropped(&stack.name, kind, verb, nodes));
        }
        Ok(findings)
    }

    async fn examine_members(&self, options: &Options, findings: &mut Findings) -> Result<()> {
        if let Some(record) = self.store.etcd_record().await?.filter(|_| !options.is_restore) {
            resize::check_not_restoring(&record)?;
        }
        let resize = self.etcd().check(&self.deployed).await?;
        let changes_count = !resize.added.is_empty() || !resize.surplus.is_empty();
        if changes_count && !options.only.is_empty() {
            let problem = Problem::failed("refused: the file changes etcd.count, which concerns more than some groups");
            return Err(problem.remedy("first run berth apply without --only, or set etcd.count back").into());
        }
        resize.lines.into_iter().for_each(|line| findings.flag(&StackKind::Berths, Flag::Note(line)));
        let leaving =
            self.deployed.groups().filter(|(kind, _)| is_member(kind) && resize.surplus.contains(&kind.suffix()));
        findings.entries.extend(leaving.map(|(kind, stack)| Entry::dropped(&stack.name, kind, Verb::Delete, 1)));
        findings.freed = resize.freed;
        Ok(())
    }
}
