//! Loads and runs units, and waits for their services to be healthy.

use berth_plan::{
    paths,
    step::{Enablement, File, Probe, SecretFile},
};
use berth_shared::spec::UnitCommand;
use futures::future::try_join_all;

use super::Node;
use crate::{
    boot::progress::StepLog,
    host::{files, http, systemd},
    problem::{Context, Pace, Problem, Result},
};

/// A service that exits this often while it is waited for is broken, not slow.
const MOST_RESTARTS: u32 = 3;

impl Node<'_> {
    /// systemd reads a new unit when it is first asked for. A reload reads every unit, and runs every generator.
    pub(super) async fn load_units(&self, files: &[String]) -> Result<()> {
        let seen = try_join_all(files.iter().map(|file| self.systemd.is_current(file))).await?;
        if seen.contains(&false) { self.systemd.reload().await } else { Ok(()) }
    }

    pub(super) async fn reload_units(&self, enable: &[Enablement]) -> Result<()> {
        for Enablement { unit, runtime } in enable {
            self.systemd.enable(unit, *runtime).await?;
        }
        self.systemd.reload().await
    }

    /// The mark comes first: an agent that is killed and started again must not run the command twice.
    pub(super) async fn run_custom_unit(&self, log: &StepLog<'_>, name: &str, command: UnitCommand) -> Result<()> {
        let unfinished =
            Problem::waiting(format!("{name} has not finished")).remedy("it must not wait for berth's services");
        log.waiting(&unfinished);
        if files::write(format!("{}/commands/{name}", paths::RUN), "", files::PUBLIC)? {
            return self.systemd.run(command, name).await;
        }
        // The job of a killed run goes on without it.
        let ended = async || if self.systemd.has_job(name).await? { Err(unfinished.clone()) } else { Ok(()) };
        log.retry(Pace::Local, ended).await?;
        if command == UnitCommand::Stop {
            Ok(())
        } else if self.systemd.has_failed(name).await? {
            Err(systemd::explain(name, "failed earlier in this boot").await)
        } else if self.systemd.remains_after_exit(name).await? {
            // The kill may have come between the mark and the job.
            self.systemd.run(UnitCommand::Start, name).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn equip(&self, unit: &str, secrets: &[SecretFile], environment: &File) -> Result<()> {
        let mark = format!("{}/equipped/{unit}", paths::RUN);
        if files::read(&mark)?.is_none() {
            self.write_secrets(secrets)?;
            files::write(&environment.path, &environment.content, environment.mode)?;
            self.systemd.restart_if_running(unit).await?;
            files::write(mark, "", files::PUBLIC)?;
        }
        Ok(())
    }

    pub(super) async fn await_health(&self, log: &StepLog<'_>, probe: &Probe, unit: Option<&str>) -> Result<()> {
        let check = async || http::get(probe).await.map(drop);
        match unit {
            Some(unit) => self.while_running(log, unit, check).await,
            None => {
                let remedy = "check that a controller is healthy, and that this subnet may reach the API endpoint";
                log.retry(Pace::Remote, async || check().await.remedy(remedy)).await
            }
        }
    }

    /// Retries `check` for as long as the unit stays up.
    pub(super) async fn while_running(
        &self,
        log: &StepLog<'_>,
        unit: &str,
        check: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let before = self.systemd.restarts(unit).await?;
        let attempt = async || {
            let result = check().await;
            if result.is_err() && self.systemd.restarts(unit).await? >= before + MOST_RESTARTS {
                return Err(systemd::explain(unit, "keeps exiting").await);
            }
            result
        };
        log.retry(Pace::Local, attempt).await
    }
}
