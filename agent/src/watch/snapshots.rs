//! Snapshots of etcd: on a schedule by the leader, and on request by any member.

use std::{path::Path, time::Duration};

use berth_plan::paths;
use berth_shared::{
    etcd::Stamp,
    snapshot::{Policy, SCHEDULED, Snapshot, Take, leftovers},
    spec::{ETCD_MOUNT, Role},
    versioned::Versioned,
};
use time::OffsetDateTime;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{
    Watch,
    metrics::{self, Gauge},
};
use crate::{
    boot::identity::Instance,
    host::{etcd::Client, files, snapshot},
    problem::{Context, Problem, Result, retry_for},
};

/// How soon a new leader notices that a snapshot is due.
const LOOK_EVERY: Duration = Duration::from_secs(30);
/// A snapshot that fails late has cost etcd a whole read of its database.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);
const SAVE_PATIENCE: Duration = Duration::from_secs(900);
const UPLOAD_PATIENCE: Duration = Duration::from_secs(1800);
const CALL_PATIENCE: Duration = Duration::from_secs(60);
/// The root volume first, to keep the load off etcd's.
const SCRATCH_ON: [&str; 2] = [paths::STATE, ETCD_MOUNT];
const SCRATCH: &str = "snapshot-draft";

struct Snapshots<'a> {
    instance: &'a Instance,
    policy: Policy,
    turn: Mutex<()>,
}

pub async fn run(watch: &Watch) -> Result<()> {
    let Role::Etcd(member) = &watch.spec.role else { return Ok(()) };
    let snapshots = Snapshots { instance: &watch.instance, policy: member.settings.snapshots, turn: Mutex::new(()) };
    tokio::select! {
        ended = watch.serve(async |ask| snapshots.take(ask).await) => ended,
        never = snapshots.keep_schedule() => never,
    }
}

impl Snapshots<'_> {
    async fn keep_schedule(&self) -> ! {
        let mut due = OffsetDateTime::UNIX_EPOCH;
        loop {
            sleep(LOOK_EVERY).await;
            let Some(every) = self.policy.every_seconds.map(Duration::from_secs) else { continue };
            let now = OffsetDateTime::now_utc();
            if now >= due && Client::local().status().await.is_ok_and(|status| status.leader == status.id) {
                due = self.take_if_due(every).await.unwrap_or_else(|problem| {
                    eprintln!("snapshots: {problem}");
                    now + PAUSE_AFTER_FAILURE.min(every)
                });
            }
        }
    }

    /// The bucket says when the last one was taken, by whichever member led then. Returns when the next is due.
    async fn take_if_due(&self, every: Duration) -> Result<OffsetDateTime> {
        let (stored, _) = self.stored(stamp()?.epoch).await?;
        let now = OffsetDateTime::now_utc();
        let scheduled = stored.into_iter().filter(|other| other.reason == SCHEDULED && other.taken <= now);
        let last = match scheduled.max_by_key(|other| other.taken).filter(|last| last.taken + every > now) {
            Some(last) => last,
            None => self.take(Take { reason: SCHEDULED.into(), needs_quorum: true, may_prune: true }).await?,
        };
        export(&last)?;
        Ok(last.taken + every)
    }

    async fn take(&self, ask: Take) -> Result<Snapshot> {
        let _turn = self.turn.lock().await;
        clear_scratch()?;
        let (may_prune, taken) = (ask.may_prune, self.store(ask).await);
        clear_scratch()?;
        let snapshot = taken?;
        eprintln!("snapshots: stored {} at revision {} ({})", snapshot.name, snapshot.revision, snapshot.reason);
        let pruned = if may_prune { self.prune(&snapshot).await } else { Ok(()) };
        if let Err(problem) = pruned.and(export(&snapshot)) {
            eprintln!("snapshots: {problem}");
        }
        Ok(snapshot)
    }

    async fn store(&self, Take { reason, needs_quorum, .. }: Take) -> Result<Snapshot> {
        let Instance { bucket, launch, .. } = self.instance;
        let (etcd, Stamp { cluster_id, epoch, member, .. }) = (Client::local(), stamp()?);
        let (taken, status) = (OffsetDateTime::now_utc(), etcd.status().await?);
        // The read also waits until this member has applied every write that was acknowledged before it.
        let had_quorum = match etcd.read().await {
            Err(problem) if needs_quorum => return Err(problem).context(format!("{member} has no quorum")),
            read => read.is_ok(),
        };

        let [root, volume] = SCRATCH_ON.map(|disk| snapshot::require_room(disk, status.db_bytes).map(|()| disk));
        let folder = Path::new(root.or(volume).remedy("raise etcd.rootVolume.size")?).join(SCRATCH);
        let path = folder.join("snapshot.db");
        snapshot::empty_folder(&folder)?;
        timeout(SAVE_PATIENCE, snapshot::save(&path)).await.context("etcdctl snapshot save")??;
        let contents = snapshot::inspect(&path).await?.finish().context("etcd sent a damaged snapshot")?;
        let revision = snapshot::revision(&path).await?;

        let name = Snapshot::new_name(epoch, taken, fastrand::u16(..));
        for (index, part) in contents.parts.iter().enumerate() {
            let key = launch.layout.snapshot_part(&name, index);
            retry_for(UPLOAD_PATIENCE, async || bucket.upload(&key, &path, part).await).await?;
        }
        let key = launch.layout.snapshot(&name);
        let (etcd_version, berth_version) = (status.version, env!("CARGO_PKG_VERSION").into());
        #[rustfmt::skip]
        let snapshot = Snapshot {
            name, cluster_id, epoch, member, taken, reason, had_quorum, revision, etcd_version, berth_version, contents,
        };
        retry_for(CALL_PATIENCE, async || bucket.put(&key, snapshot.to_json()).await).await?;
        Ok(snapshot)
    }

    /// The description goes first, so that nothing is ever listed without its bytes.
    async fn prune(&self, new: &Snapshot) -> Result<()> {
        let Instance { bucket, launch, .. } = self.instance;
        if !self.instance.etcd_record().await.is_ok_and(|record| record.epoch == new.epoch) {
            return Ok(());
        }
        let (stored, listed) = self.stored(new.epoch).await?;
        for old in self.policy.surplus(&stored, new) {
            bucket.delete(&launch.layout.snapshot(&old.name)).await?;
            for part in 0..old.contents.parts.len() {
                bucket.delete(&launch.layout.snapshot_part(&old.name, part)).await?;
            }
        }
        for key in leftovers(&listed, new.taken.unix_timestamp()) {
            bucket.delete(key).await?;
        }
        Ok(())
    }

    /// An epoch's snapshots, and all its keys. One whose description makes no sense is left alone.
    async fn stored(&self, epoch: u64) -> Result<(Vec<Snapshot>, Vec<(String, i64)>)> {
        let Instance { bucket, launch, .. } = self.instance;
        let folder = format!("{}{epoch}/", launch.layout.snapshots());
        let (listed, mut found) = (retry_for(CALL_PATIENCE, async || bucket.list(&folder).await).await?, Vec::new());
        for (key, _) in listed.iter().filter(|(key, _)| key.ends_with(".json")) {
            let described = Snapshot::from_json(&retry_for(CALL_PATIENCE, async || bucket.get(key).await).await?);
            found.extend(described.ok().filter(|snapshot| launch.layout.snapshot(&snapshot.name) == *key));
        }
        Ok((found, listed))
    }
}

fn stamp() -> Result<Stamp> {
    files::read_document(paths::ETCD_STAMP)?.ok_or_else(|| Problem::fatal("this member has no data"))
}

fn clear_scratch() -> Result<()> {
    SCRATCH_ON.iter().try_for_each(|disk| snapshot::remove_folder(&Path::new(disk).join(SCRATCH)))
}

fn export(last: &Snapshot) -> Result<()> {
    let (taken, bytes) = (last.taken.unix_timestamp() as f64, last.contents.bytes as f64);
    let gauges = [
        Gauge::new("berth_etcd_snapshot_timestamp_seconds", "When the last that this member knows was taken.", taken),
        Gauge::new("berth_etcd_snapshot_bytes", "Its size.", bytes),
        Gauge::new("berth_etcd_snapshot_revision", "Its revision.", last.revision as f64),
    ];
    metrics::write("snapshot", &gauges)
}
