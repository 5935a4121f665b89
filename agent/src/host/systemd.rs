//! systemd, over D-Bus.

use berth_shared::spec::{MANAGED_UNITS, UnitCommand};
use futures::StreamExt;
use zbus::{Connection, OwnedObjectPath, proxy::CacheProperties};
use zbus_systemd::systemd1::{ManagerProxy, ServiceProxy, UnitProxy};

use super::programs;
use crate::problem::{Context, Problem, Result};

pub const BOOT_SERVICE: &str = "berth-boot.service";
const REPLACE: &str = "replace";

pub struct Systemd {
    bus: Connection,
    manager: ManagerProxy<'static>,
}

impl Systemd {
    pub async fn connect() -> Result<Self> {
        let connect = async {
            let bus = Connection::system().await?;
            let manager = ManagerProxy::new(&bus).await?;
            manager.subscribe().await?;
            Ok::<_, zbus::Error>(Self { bus, manager })
        };
        connect.await.context("connecting to systemd")
    }

    pub async fn reload(&self) -> Result<()> {
        self.manager.reload().await.context("reloading systemd")
    }

    /// Whether the unit that this file defines is loaded from it, as it is now. Never so of a drop-in.
    pub async fn is_current(&self, file: &str) -> Result<bool> {
        let name = file.rsplit('/').next().unwrap_or_default();
        if name.ends_with(".conf") {
            return Ok(false);
        }
        let unit = self.unit(name).await?;
        let (source, state, is_stale) =
            tokio::try_join!(unit.fragment_path(), unit.load_state(), unit.need_daemon_reload()).context(name)?;
        Ok(source == file && state == "loaded" && !is_stale)
    }

    pub async fn enable(&self, unit: &str, runtime: bool) -> Result<()> {
        self.manager
            .enable_unit_files(vec![unit.into()], runtime, true)
            .await
            .map(drop)
            .context(format!("enabling {unit}"))
    }

    /// Returns once the job has ended.
    pub async fn run(&self, command: UnitCommand, unit: &str) -> Result<()> {
        let (name, mode) = (unit.to_owned(), REPLACE.to_owned());
        let job = async {
            match command {
                UnitCommand::Start => self.manager.start_unit(name, mode).await,
                UnitCommand::Stop => self.manager.stop_unit(name, mode).await,
                UnitCommand::Restart => self.manager.restart_unit(name, mode).await,
            }
        };
        self.finish(unit, job).await
    }

    pub async fn restart_if_running(&self, unit: &str) -> Result<()> {
        match self.unit(unit).await?.active_state().await?.as_str() {
            "active" | "activating" => self.run(UnitCommand::Restart, unit).await,
            _ => Ok(()),
        }
    }

    pub async fn start_without_waiting(&self, unit: &str) -> Result<()> {
        self.manager.start_unit(unit.into(), REPLACE.into()).await.map(drop).context(format!("starting {unit}"))
    }

    /// Whether the unit has a file, and is not masked.
    pub async fn has(&self, unit: &str) -> Result<bool> {
        Ok(self.unit(unit).await?.load_state().await? == "loaded")
    }

    pub async fn has_failed(&self, unit: &str) -> Result<bool> {
        Ok(self.unit(unit).await?.active_state().await? == "failed")
    }

    pub async fn has_job(&self, unit: &str) -> Result<bool> {
        Ok(self.unit(unit).await?.job().await?.0 != 0)
    }

    /// Such a service stays active once it has run, so a second start does nothing.
    pub async fn remains_after_exit(&self, unit: &str) -> Result<bool> {
        Ok(unit.ends_with(".service") && self.service(unit).await?.remain_after_exit().await?)
    }

    /// How often systemd has restarted the service after it exited.
    pub async fn restarts(&self, service: &str) -> Result<u32> {
        Ok(self.service(service).await?.n_restarts().await?)
    }

    async fn service(&self, unit: &str) -> Result<ServiceProxy<'static>> {
        let service = ServiceProxy::builder(&self.bus).path(self.path(unit).await?);
        Ok(service.cache_properties(CacheProperties::No).build().await?)
    }

    /// A cache would fetch some hundred properties for the one that is read.
    async fn unit(&self, unit: &str) -> Result<UnitProxy<'static>> {
        let unit = UnitProxy::builder(&self.bus).path(self.path(unit).await?);
        Ok(unit.cache_properties(CacheProperties::No).build().await?)
    }

    async fn path(&self, unit: &str) -> Result<OwnedObjectPath> {
        self.manager.load_unit(unit.into()).await.context(unit)
    }

    /// Listens before it asks: a quick job can end before the request returns.
    async fn finish(&self, unit: &str, request: impl Future<Output = zbus::Result<OwnedObjectPath>>) -> Result<()> {
        let mut ended = self.manager.receive_job_removed().await?;
        let job = request.await.context(unit)?;
        while let Some(signal) = ended.next().await {
            let signal = signal.args()?;
            if signal.job == job {
                return match signal.result.as_str() {
                    "done" | "skipped" => Ok(()),
                    result => Err(explain(unit, &format!("ended its job as `{result}`")).await),
                };
            }
        }
        Err(Problem::fatal(format!("systemd went away while it worked on {unit}")))
    }
}

/// What happened to a unit, with its own last words: the operator may have no other way to see them.
pub async fn explain(unit: &str, what_happened: &str) -> Problem {
    // What the operator's own unit prints may be secret, and the report leaves the node.
    if !MANAGED_UNITS.contains(&unit) && !unit.ends_with(".mount") {
        return Problem::fatal(format!("{unit} {what_happened}"))
            .remedy(format!("see `journalctl -u {unit}` on the node"));
    }
    let filter = format!("_SYSTEMD_UNIT={unit}");
    let journal = programs::output("journalctl", ["--boot", "--quiet", "--output=cat", "--lines=3", &filter]).await;
    let journal = journal.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let last_words: String = journal.lines().map(|line| format!("\n  {line:.400}")).collect();
    Problem::fatal(format!("{unit} {what_happened}{last_words}"))
        .remedy(format!("check the settings of {unit} in the cluster file"))
}
