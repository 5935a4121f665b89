//! One stage of a boot. Each is a run of the agent, and plans afresh from what the network stage saved.

use std::{collections::BTreeMap, io::Write, path::Path, process::ExitCode, rc::Rc, time::Instant};

use berth_cloud::{
    instance_data::InstanceData,
    module::{Frequency, Stage, Standing},
    modules::ssh,
    op::Op,
    paths,
    plan::{Plan, Step},
    read::{self, Severity, Sources},
};

use super::{
    compat, execute, finish,
    host::Host,
    host_keys,
    log::{Log, open_log},
    output::Redirection,
    source::{self, Source},
    state,
    status::{self, Status},
};
use crate::{
    aws::imds::Imds,
    host::files,
    problem::{Problem, Result},
};

pub async fn run(stage: Stage) -> Result<ExitCode> {
    if let (_, Some(_why_disabled)) = compat::enablement(Path::new("/"))? {
        return Ok(ExitCode::SUCCESS);
    }
    let mut status = Status::begin(stage)?;
    let log = Rc::new(Log::open());
    log.note(banner(stage));
    let outcome =
        if stage == Stage::Local { local(&log).await } else { with_user_data(stage, &mut status, &log).await };
    let errors = outcome.unwrap_or_else(|problem| {
        log.error(&problem);
        // A later stage must not build on one that never ran. The network may come up without the local one.
        if stage != Stage::Local {
            let _ = state::halt(&format!("the {} stage failed", stage.name()));
        }
        vec![problem.to_string()]
    });
    if stage == Stage::Final && state::is_identified() && matches!(state::halted(), Ok(Some(_))) {
        finish::mark_finished().unwrap_or_else(|problem| log.warn(problem));
    }
    let code = if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    status.finish(stage, errors, log.take_recoverable())?;
    Ok(code)
}

fn banner(stage: Stage) -> String {
    format!("berth-agent {} runs the {} stage. Up {} seconds.", finish::VERSION, stage.name(), status::uptime())
}

async fn local(log: &Log) -> Result<Vec<String>> {
    state::begin_boot()?;
    // The output log is there for whoever follows it, even if `output` then names another file.
    let _ = open_log(paths::OUTPUT_LOG).and_then(|mut file| writeln!(file, "{}", banner(Stage::Local)));
    let (image, instance) = (source::image_config(Path::new("/"))?, InstanceData::default());
    let found = read::read(&Sources { user_data: &[], image: &image, instance: &instance, included: &BTreeMap::new() });
    super::system::dhcp::configure(&found.config, log).await?;
    Ok(Vec::new())
}

/// Returns the errors of this stage's modules.
async fn with_user_data(stage: Stage, status: &mut Status, log: &Rc<Log>) -> Result<Vec<String>> {
    let source = match stage {
        Stage::Network => Source::identify(&Imds::from_environment()?, log).await?,
        _ if state::is_identified() => Source::saved()?.ok_or_else(|| Problem::fatal("the saved user-data is gone"))?,
        _ if state::halted()?.is_some() => return Ok(Vec::new()),
        _ => return Err(Problem::fatal("the network stage has not run").remedy("start cloud-init-network.service")),
    };
    status.found_datasource();
    let user_data = if stage == Stage::Network { source.fetch_and_read(log).await? } else { source.read()? };
    let plan = Plan::new(user_data, source::distro(Path::new("/"))?, source.instance);

    let redirection = Redirection::start(plan.output(stage));
    let redirection = redirection.inspect_err(|problem| log.warn(format_args!("`output`: {problem}"))).ok();
    let earlier = status.errors();
    let host = Host::new(plan.facts.clone(), log.clone(), earlier.clone());
    host.say(banner(stage));
    for notice in plan.notices.iter().filter(|notice| !status.has(&notice.to_string())) {
        if notice.severity == Severity::Error { host.fail(notice.to_string()) } else { log.warn(notice) }
    }
    for notice in plan.deprecations.iter().filter(|notice| !status.has(&notice.to_string())) {
        log.recoverable("DEPRECATED", notice);
    }
    let is_due = |step: &Step| step.stage == stage && state::is_due(step, &host.facts.folder());
    let has_first_work = plan.steps.iter().any(|step| step.frequency != Frequency::Always && is_due(step));
    let keys = ssh::head_start(&plan.steps).filter(|keys| is_due(keys.step));
    for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.stage == stage) {
        if let Some(keys) = keys.as_ref().filter(|keys| keys.from == index && state::halted() == Ok(None)) {
            host_keys::begin(&host, keys.kinds, keys.replaces_old);
        }
        if let Err(problem) = run_step(&host, step).await {
            host.fail(format!("{}: {problem}", step.module));
            if step.standing == Standing::Gate {
                state::halt(&format!("the module {} failed", step.module))?;
            }
        }
        host.label_files().await;
    }
    // Work that is never repeated must not be lost to a power cut while its semaphores survive.
    if has_first_work {
        files::flush(["/", paths::STATE]).unwrap_or_else(|problem| log.warn(problem));
    }
    if let Some(redirection) = redirection {
        redirection.finish().await;
    }
    Ok(host.failures().split_off(earlier.len()))
}

async fn run_step(host: &Host, step: &Step) -> Result<()> {
    if let Some(reason) = state::halted()?.filter(|_| step.standing != Standing::Closing) {
        host.say(format_args!("{} is not run, because {reason}", step.module));
        return Ok(());
    }
    if !state::claim(step, &host.facts.folder())? {
        host.note(format_args!("{} has run before", step.module));
        for op in step.ops.iter().flat_map(Op::leaves) {
            if let Op::Fail(notice) = op {
                host.warn(notice);
            }
        }
        return Ok(());
    }
    let start = Instant::now();
    let outcome = execute::sequence(host, &step.ops).await;
    host.note(format_args!("{} took {:.3} seconds", step.module, start.elapsed().as_secs_f64()));
    outcome
}
