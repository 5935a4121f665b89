//! One boot, from the user-data to the signal.

pub mod conclusion;
pub mod eks;
pub mod identity;
pub mod progress;
pub mod runner;
pub mod sinks;
pub mod state;
pub mod timeline;

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
    time::Duration,
};

use berth_plan::{Inputs, paths};
use berth_shared::{
    bundle,
    digest::Digest,
    report::{BootKind, Failure, Outcome, Report},
    spec::{NodeSpec, Package, RoleKind, Source},
    user_data::Launch,
};
use tokio::time::Instant;

use self::{
    identity::Instance,
    progress::{Progress, StepLog},
    sinks::{CURRENT_REPORT, Sinks},
};
use crate::{
    host::{blocking, files},
    problem::{Context, Pace, Problem, Result},
    steps::{Node, packages},
    watch,
};

/// For the steps that come before the bundle, which holds the real deadline, has been read.
pub const PRELUDE: Duration = Duration::from_secs(120);
const WATCH_START: Duration = Duration::from_secs(60);
/// The instance may be terminated right after a failure signal, so the report goes first.
pub const REPORT_WAIT: Duration = Duration::from_secs(5);

pub async fn run() -> Result<ExitCode> {
    // If that fails, so does the step `check agent`, which can be reported.
    resume_with_pinned_agent().ok();
    let lock = lock_file("boot")?;
    lock.try_lock().context("another boot is running").remedy("follow it with `berth-agent status --wait`")?;
    let earlier = files::read_document::<Report>(CURRENT_REPORT).ok().flatten();
    let progress = Progress::new(earlier.and_then(|report| report.failure));
    let mut sinks = Sinks::default();

    let log = progress.add("read metadata");
    log.start();
    sinks.add_local(progress.watch());
    let Some(identified) = Instance::identify(&log).await.transpose() else {
        log.note("this is no cluster node: `cloud-init status` has the rest");
        log.succeed();
        progress.edit(|report| report.outcome = Outcome::Succeeded);
        sinks.flush(REPORT_WAIT).await;
        return Ok(ExitCode::SUCCESS);
    };
    let instance = match identified {
        Ok(instance) => instance,
        Err(problem) => {
            progress.finish(Some(log.fail(problem.clone())));
            sinks.flush(REPORT_WAIT).await;
            return Err(problem);
        }
    };
    log.succeed();
    let Instance { facts, launch, .. } = &instance;
    progress.edit(|report| {
        (report.instance_id, report.group) = (facts.instance_id.clone(), launch.group.clone());
        report.boot = instance.boot;
    });
    if instance.is_launched_by_berth() {
        let key = launch.layout.report(&launch.group, &facts.instance_id);
        sinks.add_bucket(progress.watch(), instance.bucket.clone(), key);
    }

    let (role, result) = match prelude(&instance, &progress).await {
        Ok(spec) => {
            if spec.role.kind() == RoleKind::Worker {
                sinks.spare_the_bucket();
            }
            let log = progress.add("start watch");
            let watching = log.run(Instant::now() + WATCH_START, watch::start());
            let (watching, converged) = tokio::join!(watching, converge(&instance, &spec, &progress));
            (Some(spec.role.kind()), converged.and(watching))
        }
        Err(failure) => (None, Err(failure)),
    };
    if result.is_ok() {
        instance.store.update(|state| (state.provisioned_with, state.failing_since) = (Some(launch.bundle), None))?;
    }
    let succeeded = result.is_ok();
    progress.finish(result.err());
    let is_reported = sinks.flush(REPORT_WAIT).await;
    let is_replaceable = role.is_some_and(|role| role != RoleKind::Etcd) && instance.boot == BootKind::First;
    conclusion::conclude(&instance, &progress, succeeded, is_replaceable).await?;
    // The CLI judges a node by its report, so a healthy node keeps trying to deliver it.
    if succeeded && !is_reported && !sinks.flush(Duration::from_secs(600)).await {
        return Err(Problem::fatal("the boot report cannot be written to the bucket"));
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A lock on it is released when this process ends, or hands over.
pub fn lock_file(name: &str) -> Result<File> {
    let path = format!("{}/{name}.lock", paths::RUN);
    fs::create_dir_all(paths::RUN).and_then(|()| File::create(&path)).context(&path).remedy("run it as root")
}

async fn prelude(instance: &Instance, progress: &Progress) -> Result<NodeSpec, Failure> {
    let deadline = progress.started + PRELUDE;
    if instance.is_launched_by_berth() {
        let log = progress.add("check agent");
        log.run(deadline, hand_over(instance, &log)).await?;
    }
    let log = progress.add("read bundle");
    log.run(deadline, read_bundle(instance, &log)).await
}

/// Becomes the agent that the user-data pins, if this is another.
async fn hand_over(instance: &Instance, log: &StepLog<'_>) -> Result<()> {
    let pinned = instance.launch.agent;
    if blocking(|| Ok(Digest::of_reader(File::open("/proc/self/exe")?)?)).await? == pinned {
        return Ok(());
    }
    let name = "berth-agent".to_owned();
    let package =
        Package { name: name.clone(), source: Source::File(pinned), directory: String::new(), programs: vec![name] };
    let agent = packages::fetch(instance, log, &package, Path::new(paths::AGENTS), &pinned).await?.join("berth-agent");
    if std::env::current_exe().is_ok_and(|this| this == agent) {
        return Err(Problem::fatal(format!("{} has been changed", agent.display())).remedy("replace the instance"));
    }
    files::link(paths::AGENT, &agent)?;
    become_agent(&agent)
}

/// An image's agent may be older than the pinned one, and must neither read nor rewrite the state that that one keeps.
fn resume_with_pinned_agent() -> Result<()> {
    let is_pinned = |agent: &Path| agent.starts_with(paths::AGENTS);
    match fs::canonicalize(paths::AGENT) {
        Ok(agent) if is_pinned(&agent) && !is_pinned(&std::env::current_exe()?) => become_agent(&agent),
        _ => Ok(()),
    }
}

fn become_agent(agent: &Path) -> Result<()> {
    Err(Command::new(agent).arg("boot").exec()).context(format!("handing over to {}", agent.display()))
}

/// The launch's bundle, if this instance has it already.
pub fn saved_bundle(launch: &Launch) -> Result<Option<NodeSpec>> {
    match &launch.inline_bundle {
        Some(inline) => Ok(Some(bundle::unpack(inline, &launch.bundle)?)),
        None => Ok(files::read(paths::SAVED_BUNDLE)?.and_then(|bytes| bundle::unpack(&bytes, &launch.bundle).ok())),
    }
}

async fn read_bundle(instance: &Instance, log: &StepLog<'_>) -> Result<NodeSpec> {
    let launch = &instance.launch;
    if let Some(spec) = saved_bundle(launch)? {
        return Ok(spec);
    }
    let key = launch.layout.bundle(&launch.group, &launch.bundle);
    let bytes =
        log.retry(Pace::Remote, async || instance.bucket.get(&key).await).await.remedy("run `berth apply` again")?;
    let spec = bundle::unpack(&bytes, &launch.bundle).remedy(format!("delete {key}, and run `berth apply` again"))?;
    files::write(paths::SAVED_BUNDLE, bytes, files::PRIVATE)?;
    log.note("from the bucket");
    Ok(spec)
}

async fn converge(instance: &Instance, spec: &NodeSpec, progress: &Progress) -> Result<(), Failure> {
    let deadline = progress.started + Duration::from_secs(spec.deadline_seconds);
    let Instance { facts, launch, boot, .. } = instance;
    let planning = async {
        let plan = berth_plan::plan(Inputs { spec, launch, facts, boot: *boot })?;
        Ok((plan, Node::new(instance, spec).await?))
    };
    let (plan, node) = progress.add("plan").run(deadline, planning).await?;
    runner::run(&plan, *boot, progress, deadline, async |action, log| node.act(action, log).await).await?;
    progress
        .add("reach berth-ready.target")
        .run(deadline, node.systemd.start_without_waiting("berth-ready.target"))
        .await
}
