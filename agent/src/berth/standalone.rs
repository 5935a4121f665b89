//! A berth on an instance that belongs to no cluster: `claim`, and the `berth:` key of cloud-config.

use std::{fs::File, path::Path, time::Duration};

use berth_plan::{
    claim::{self, Readiness, Recipient, Request},
    facts::Facts,
    paths,
};
use berth_shared::{report::Failure, versioned::Versioned};
use tokio::time::Instant;

use super::{
    Berth, disks,
    machine::{Machine, ThisMachine},
};
use crate::{
    aws::{Aws, imds::Imds},
    boot::{
        conclusion::signal_once,
        identity,
        progress::{Progress, StepLog},
        state::Store,
    },
    host::{blocking, files, programs, systemd::Systemd},
    problem::{Pace, Problem, Result},
};

const REQUEST: &str = "/var/lib/berth/claim-request.json";

pub struct Claimant {
    imds: Imds,
    aws: Aws,
    facts: Facts,
    store: Store,
    progress: Progress,
    /// At a reboot the unit and cloud-config both claim, and the later one finds it done.
    lock: File,
}

impl Claimant {
    pub async fn new() -> Result<Self> {
        let lock = crate::boot::lock_file("claim")?;
        let lock = blocking(move || Ok(lock.lock().map(|()| lock)?)).await?;
        let imds = Imds::from_environment()?;
        // What an image's first instance asked for is not this instance's request.
        let forget = || Ok(files::if_present(std::fs::remove_file(REQUEST)).map(drop)?);
        let store = identity::recall(&imds, Path::new(paths::CLAIM_STATE), forget).await?;
        let facts = store.get().facts.clone();
        let aws = Aws::new(&facts.region, imds.clone());
        Ok(Self { imds, aws, facts, store, progress: Progress::new(None), lock })
    }

    pub fn earlier_request(&self) -> Result<Request> {
        files::read_document(REQUEST)?.ok_or_else(|| {
            Problem::fatal("this instance has not asked for a berth").remedy("run `berth-agent claim --tag KEY=VALUE`")
        })
    }

    pub async fn claim(&self, request: &Request) -> Result<()> {
        let earlier: Option<Request> = files::read_document(REQUEST)?;
        let is_other = |earlier: &Request| (&earlier.tags, earlier.address) != (&request.tags, request.address);
        if let Some(volume) = self.store.get().volume.as_ref().filter(|_| earlier.as_ref().is_some_and(is_other)) {
            let problem = Problem::fatal(format!(
                "this instance holds {}, claimed with other tags or another address",
                volume.id
            ));
            return Err(problem.remedy("an instance has one berth: repeat the first request, or replace the instance"));
        }
        files::write(REQUEST, request.to_json(), files::PUBLIC)?;
        self.take(request).await.map_err(as_problem)
    }

    /// Returns only once the ready command has succeeded, or the time is up. The caller's own failure, if
    /// any, is passed in so that the stack hears of it at once.
    pub async fn conclude(&self, readiness: &Readiness, timeout_seconds: u64, so_far: Result<()>) -> Result<()> {
        // The ready command may wait for a unit that waits for berth-claim.service.
        self.lock.unlock()?;
        let outcome = match (so_far, &readiness.command) {
            (Ok(()), Some(command)) => {
                let log = self.progress.add("ready command");
                let attempt = async || programs::run("sh", ["-c", command]).await.map_err(Problem::transient);
                log.run(deadline(timeout_seconds), log.retry(Pace::Remote, attempt)).await.map_err(as_problem)
            }
            (outcome, _) => outcome,
        };
        let signalled = match &readiness.signal {
            Some(Recipient { stack, resource }) => {
                signal_once(&self.aws, &self.store, &self.progress, stack, resource, outcome.is_ok()).await
            }
            None => Ok(()),
        };
        outcome.and(signalled)
    }

    async fn take(&self, request: &Request) -> Result<(), Failure> {
        let Self { aws, imds, facts, store, progress, .. } = self;
        let tags = request.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let berth = Berth { aws, machine: ThisMachine(imds), facts, store, tags, may_format: request.mount.is_some() };
        let deadline = deadline(request.timeout_seconds);
        berth.take(progress, request, deadline).await?;
        let log = progress.add("present berth");
        log.run(deadline, present(&log, &berth, request)).await
    }
}

impl<M: Machine> Berth<'_, M> {
    /// As far as a volume that is ready to mount.
    pub async fn take(&self, progress: &Progress, request: &Request, deadline: Instant) -> Result<(), Failure> {
        let log = progress.add("claim volume");
        log.run(deadline, self.claim_volume(&log, &Request::link())).await?;
        if let Some(kind) = request.address {
            let log = progress.add("claim address");
            log.run(deadline, self.claim_address(&log, kind)).await?;
        }
        if request.mount.is_some() {
            let log = progress.add("prepare volume");
            log.run(deadline, self.prepare_disk(&log, &request.disk())).await?;
        }
        Ok(())
    }
}

/// The mount, then `berth.env`, then the target.
async fn present(log: &StepLog<'_>, berth: &Berth<'_>, request: &Request) -> Result<()> {
    let systemd = Systemd::connect().await?;
    let mut changed = false;
    for file in request.units(&std::env::current_exe()?.to_string_lossy()) {
        changed |= files::write(&file.path, &file.content, file.mode)?;
    }
    if changed || !Path::new(&format!("{}/multi-user.target.wants/{}", paths::UNITS, claim::TARGET)).exists() {
        systemd.reload().await?;
        systemd.enable(claim::TARGET, false).await?;
    }
    if let Some(path) = &request.mount {
        disks::mount(&systemd, &Request::link(), path).await?;
    }

    log.note(berth.volume()?.id);
    berth.describe(&Request::link(), request.mount.as_deref())?;
    systemd.start_without_waiting(claim::TARGET).await
}

fn deadline(seconds: u64) -> Instant {
    Instant::now() + Duration::from_secs(seconds)
}

fn as_problem(Failure { step, cause, remedy }: Failure) -> Problem {
    Problem { remedy, ..Problem::fatal(format!("{step}: {cause}")) }
}
