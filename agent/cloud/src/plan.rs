//! The whole boot as data: every module's operations in order, and all that is wrong with the user-data.

#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt};

use serde_json::json;

use crate::{
    facts::{Distro, Facts},
    field::{Field, Ledger},
    instance_data::InstanceData,
    module::{Frequency, Module, Stage, Standing},
    modules,
    op::Op,
    output::{self, Output},
    read::{Include, Notice, Severity, UserData},
    report, schedule,
};

const FORMAT_VERSION: u32 = 1;
/// Container Linux applies these at every boot.
const CONTAINER_LINUX: [&str; 2] = ["write_files", "set_hostname"];

pub struct Plan {
    pub facts: Facts,
    /// Each part's name and form.
    pub parts: Vec<(String, &'static str)>,
    /// Includes whose content was not given, and so is not in the plan.
    pub unfollowed: Vec<Include>,
    pub steps: Vec<Step>,
    /// Faults outside the steps. A module's own errors are its [`Op::Fail`]s.
    pub notices: Vec<Notice>,
    /// Old spellings. They work, and fail no plan.
    pub deprecations: Vec<Notice>,
    outputs: [Output; 4],
}

/// A module that has something to do.
pub struct Step {
    pub module: &'static str,
    pub stage: Stage,
    pub frequency: Frequency,
    pub standing: Standing,
    pub ops: Vec<Op>,
}

impl Plan {
    pub fn new(user_data: UserData, distro: Distro, instance: InstanceData) -> Self {
        let UserData { config, scripts, boothooks, wanted, parts, mut notices, container_linux, .. } = user_data;
        let facts = Facts { distro, instance, container_linux, scripts: [boothooks, scripts].concat() };
        let ledger = Ledger::default();
        let config = ledger.root(&config);
        let planned: Vec<_> = modules::ALL.iter().map(|module| (module, operations(module, &config, &facts))).collect();

        let mut steps = Vec::new();
        for (stage, module) in Stage::ALL.into_iter().flat_map(|stage| repeat(stage, schedule::of(stage, &config))) {
            let ops = planned.iter().find(|(other, _)| other.name == module.name).map(|(_, ops)| ops.clone());
            let Some(ops) = ops.filter(|ops| !ops.is_empty()) else { continue };
            let is_always = container_linux && CONTAINER_LINUX.contains(&module.name);
            let frequency = if is_always { Frequency::Always } else { module.frequency };
            steps.push(Step { module: module.name, stage, frequency, standing: module.standing, ops });
        }
        for (module, _) in planned.iter().filter(|(_, ops)| !ops.is_empty()) {
            if steps.iter().all(|step| step.module != module.name) {
                report_unlisted(module, &config);
            }
        }
        let outputs = Stage::ALL.map(|stage| output::of(stage, &config));
        // The reader has acted on the first two, and the others describe the document.
        config.any(&["merge_how", "merge_type", "launch-index", "version"]).settle();
        if config.value().and_then(|config| config.get("system_info")).is_some_and(|info| !info.place.in_image) {
            config.get("system_info").deprecated("user");
        }
        report::leftovers(&config);

        notices.extend(ledger.take_notices());
        let parts = parts.into_iter().map(|part| (part.name, part.form)).collect();
        let (notices, deprecations) = (distinct(notices), distinct(ledger.take_deprecations()));
        Self { facts, parts, unfollowed: wanted, steps, notices, deprecations, outputs }
    }

    pub fn output(&self, stage: Stage) -> &Output {
        &self.outputs[stage as usize]
    }

    /// Every operation, out of its groups.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.steps.iter().flat_map(|step| &step.ops).flat_map(Op::leaves)
    }

    /// The notices, and the errors at which modules will fail.
    pub fn faults(&self) -> Vec<Notice> {
        let failures = self.ops().filter_map(|op| if let Op::Fail(notice) = op { Some(notice) } else { None });
        distinct(self.notices.iter().chain(failures).cloned().collect())
    }

    pub fn to_json(&self) -> serde_json::Value {
        let step = |step: &Step| json!({"stage": step.stage, "module": step.module, "frequency": step.frequency, "operations": step.lines()});
        let notice = |notice: &Notice, severity: &str| json!({"severity": severity, "part": *notice.place.part, "line": notice.place.line, "message": notice.message});
        let severity = |notice: &Notice| if notice.severity == Severity::Warning { "warning" } else { "error" };
        let mut notices: Vec<_> = self.faults().iter().map(|fault| notice(fault, severity(fault))).collect();
        notices.extend(self.deprecations.iter().map(|deprecation| notice(deprecation, "deprecated")));
        json!({
            "version": FORMAT_VERSION,
            "distro": self.facts.distro.name,
            "parts": self.parts.iter().map(|(name, form)| json!({"name": name, "form": form})).collect::<Vec<_>>(),
            "includesNotFollowed": self.unfollowed.iter().map(|include| include.place.to_string()).collect::<Vec<_>>(),
            "steps": self.steps.iter().map(step).collect::<Vec<_>>(),
            "notices": notices,
        })
    }
}

impl Step {
    fn lines(&self) -> Vec<String> {
        self.ops.iter().flat_map(Op::leaves).map(Op::to_string).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "distro: {} {}", self.facts.distro.name, self.facts.distro.version)?;
        self.parts.iter().try_for_each(|(name, form)| writeln!(f, "part: {name} ({form})"))?;
        for include in &self.unfollowed {
            writeln!(f, "include: {} is fetched at boot, and is not in this plan", include.place)?;
        }
        for steps in self.steps.chunk_by(|one, next| one.stage == next.stage) {
            writeln!(f, "\n{} stage", steps[0].stage.name())?;
            for step in steps {
                let frequency = match step.frequency {
                    Frequency::Always => "every boot",
                    Frequency::Instance => "once per instance",
                    Frequency::Once => "once",
                };
                writeln!(f, "  {} ({frequency})", step.module)?;
                step.lines().iter().flat_map(|text| text.lines()).try_for_each(|line| writeln!(f, "    {line}"))?;
            }
        }
        Ok(())
    }
}

fn repeat(stage: Stage, modules: Vec<Module>) -> impl Iterator<Item = (Stage, Module)> {
    modules.into_iter().map(move |module| (stage, module))
}

fn operations(module: &Module, config: &Field<'_>, facts: &Facts) -> Vec<Op> {
    (module.plan)(config, facts).unwrap_or_else(|error| {
        // It stopped reading at the error, so what is left of its keys is not unknown.
        module.keys.iter().for_each(|key| config.get(key).settle());
        vec![Op::Fail(error)]
    })
}

fn report_unlisted(module: &Module, config: &Field<'_>) {
    let list = module.stage.list_key().unwrap_or_default();
    for field in module.keys.iter().map(|key| config.get(key)) {
        if field.is_present() && !field.place().in_image {
            field.warn(format!("needs the module {}, which `{list}` leaves out", module.name));
        }
    }
}

/// Several modules may read one key.
fn distinct(mut notices: Vec<Notice>) -> Vec<Notice> {
    let mut seen = HashSet::new();
    notices.retain(|notice| seen.insert(notice.to_string()));
    notices
}
