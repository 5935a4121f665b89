//! Boothooks and scripts: saved early in each boot, and run from their folders.

use berth_shared::user_data::{Launch, LaunchError};

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Planner, Stage, Standing},
    op::{Op, Program},
    paths,
    read::ScriptKind,
};

pub const SAVE: Module = opening("save_scripts", save);
pub const BOOTHOOKS: Module = opening("boothooks", boothooks);
pub const VENDOR: Module =
    runner("scripts_vendor", Frequency::Instance, |_, _| run(format!("{}/scripts/vendor", paths::CURRENT)));
pub const PER_ONCE: Module =
    runner("scripts_per_once", Frequency::Once, |_, facts| run(folder(ScriptKind::PerOnce, facts)));
pub const PER_BOOT: Module =
    runner("scripts_per_boot", Frequency::Always, |_, facts| run(folder(ScriptKind::PerBoot, facts)));
pub const PER_INSTANCE: Module =
    runner("scripts_per_instance", Frequency::Instance, |_, facts| run(folder(ScriptKind::PerInstance, facts)));
pub const USER: Module = runner("scripts_user", Frequency::Instance, |_, _| run(format!("{}/scripts", paths::CURRENT)));

const fn opening(name: &'static str, plan: Planner) -> Module {
    Module::new(name, Stage::Network, Frequency::Always, &[], plan).standing(Standing::Opening)
}

const fn runner(name: &'static str, frequency: Frequency, plan: Planner) -> Module {
    Module::new(name, Stage::Final, frequency, &[], plan)
}

fn run(folder: String) -> Result<Vec<Op>> {
    Ok(vec![Op::Scripts(folder)])
}

/// berth's own script is left out: on an image that has the agent, berth-boot.service does its work.
fn save(_: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let scripts = facts.scripts.iter().filter(|script| Launch::parse(&script.body) == Err(LaunchError::Foreign));
    let path = |kind, name| format!("{}/{name}", folder(kind, facts));
    Ok(scripts.map(|script| Op::write(path(script.kind, &script.name), script.body.clone(), 0o700)).collect())
}

fn boothooks(_: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let hooks = facts.scripts.iter().filter(|script| script.kind == ScriptKind::Boothook);
    let programs = hooks.map(|hook| Program::new([format!("{}/{}", folder(hook.kind, facts), hook.name)]));
    Ok(programs.map(|hook| Op::Run(hook.env("INSTANCE_ID", facts.instance.instance_id())).or_warn()).collect())
}

fn folder(kind: ScriptKind, facts: &Facts) -> String {
    match kind {
        ScriptKind::User => format!("{}/scripts", facts.folder()),
        ScriptKind::Boothook => format!("{}/boothooks", facts.folder()),
        ScriptKind::PerBoot => format!("{}/scripts/per-boot", paths::STATE),
        ScriptKind::PerInstance => format!("{}/scripts/per-instance", paths::STATE),
        ScriptKind::PerOnce => format!("{}/scripts/per-once", paths::STATE),
    }
}
