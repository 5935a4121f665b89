//! A running node's part in a restore.

use std::{cell::Cell, os::unix::fs::MetadataExt, path::Path, time::Duration};

use berth_plan::paths;
use berth_shared::{
    report::{ADMIT_MEMBER, Report, StepState},
    snapshot::{Condition, DropCaches, Examine, Stage},
    spec::{ETCD_MOUNT, RoleKind},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::Watch;
use crate::{
    boot::{identity::Instance, sinks::CURRENT_REPORT},
    host::{etcd::Client, files, snapshot, systemd::Systemd},
    member::Member,
    problem::{Problem, Result, retry_for},
};

const AT_REST: Duration = Duration::from_secs(30);
/// A snapshot has been staged, so the record is about to change.
const ALERT: Duration = Duration::from_secs(1);
const ALERT_FOR: Duration = Duration::from_secs(1200);
/// The kubelet too: only as it starts does it register a Node that the snapshot lacks.
const CACHING_UNITS: [&str; 4] =
    ["kube-apiserver.service", "kube-controller-manager.service", "kube-scheduler.service", "kubelet.service"];

pub async fn run(watch: &Watch) -> Result<()> {
    match watch.spec.role.kind() {
        RoleKind::Etcd => member(watch).await,
        RoleKind::Controller => watch.serve(async |DropCaches {}| drop_caches().await).await,
        RoleKind::Worker => Ok(()),
    }
}

async fn member(watch: &Watch) -> Result<()> {
    let Instance { bucket, launch, .. } = &watch.instance;
    let (staged_at, wake) = (Cell::new(None), Notify::new());
    let stage = async |Stage { snapshot }| {
        if !has_volume() {
            return Err(Problem::fatal(format!("{ETCD_MOUNT} is not mounted")));
        }
        staged_at.set(Some(Instant::now()));
        wake.notify_one();
        let path = retry_for(ALERT_FOR, async || snapshot::stage(bucket, &launch.layout, &snapshot).await).await?;
        snapshot::revision(&path).await.map(drop)
    };
    let surveys = watch.serve(async |Examine {}| Ok(survey().await));
    tokio::try_join!(surveys, watch.serve(stage), follow(watch, &staged_at, &wake)).map(drop)
}

/// A snapshot that was staged for a restore which never began is cleared away.
async fn follow(watch: &Watch, staged_at: &Cell<Option<Instant>>, wake: &Notify) -> Result<()> {
    let member = Member::new(&watch.instance, &watch.spec, &watch.polled);
    loop {
        // It may be from before a reboot.
        if staged_at.get().is_none() && Path::new(snapshot::STAGE).exists() {
            staged_at.set(Some(Instant::now()));
        }
        let is_restoring = member.heed_restore().await?;
        if staged_at.get().is_some_and(|at| at.elapsed() > ALERT_FOR) && is_restoring == Some(false) {
            staged_at.set(None);
            member.unstage()?;
        }
        let _ = timeout(if staged_at.get().is_some() { ALERT } else { AT_REST }, wake.notified()).await;
    }
}

async fn survey() -> Condition {
    let etcd = Client::local();
    let (status, read) = tokio::join!(etcd.status(), etcd.read());
    let status = status.ok();
    Condition {
        has_volume: can_take_part()
            && has_volume()
            && tempfile::tempfile_in(ETCD_MOUNT).and_then(|file| file.sync_all()).is_ok(),
        has_quorum: read.is_ok(),
        revision: status.as_ref().map(|status| status.revision),
        etcd_version: status.map(|status| status.version),
    }
}

/// A boot that fails before it admits the member would never acknowledge a restore, and the others would wait for it.
fn can_take_part() -> bool {
    let report = files::read_document::<Report>(CURRENT_REPORT).ok().flatten();
    Path::new(paths::ETCD_ADMISSION).exists() || report.is_some_and(|it| it.has(ADMIT_MEMBER, StepState::Running))
}

fn has_volume() -> bool {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    let mount = Path::new(ETCD_MOUNT);
    device(mount).is_some_and(|own| device(&mount.join("..")) != Some(own))
}

async fn drop_caches() -> Result<()> {
    let systemd = Systemd::connect().await?;
    for unit in CACHING_UNITS {
        systemd.restart_if_running(unit).await?;
    }
    Ok(())
}
