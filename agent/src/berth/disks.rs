//! Gets a disk ready to mount, without ever writing to one that holds something else.

use std::{fs, os::unix::fs::MetadataExt};

use berth_plan::{
    decide::disk::{History, Preparation, prepare},
    step::{Disk, DiskOrigin},
};
use berth_shared::{
    mount,
    spec::{ETCD_MOUNT, Filesystem, UnitCommand},
};

use super::{Berth, machine::Machine};
use crate::{
    boot::progress::StepLog,
    host::{block, files, programs, systemd::Systemd},
    problem::{Context, Pace, Problem, Result},
};

impl<M: Machine> Berth<'_, M> {
    pub async fn prepare_disk(&self, log: &StepLog<'_>, disk: &Disk) -> Result<()> {
        let Self { aws, machine, store, .. } = self;
        let volume = (disk.origin == DiskOrigin::Berth).then(|| self.volume()).transpose()?;
        let name = volume.as_ref().map_or(&disk.link, |volume| &volume.id);
        let contents = machine.contents(&disk.link).await.context(name)?;
        let mut history = self.history(name, disk.origin);
        if let Some(volume) = &volume {
            history.snapshot = volume.snapshot.clone();
            history.formatted |= volume.formatted;
            // The instance that began to format it may be gone, and its memory with it.
            history.interrupted |= machine.is_half_made(&disk.link).context(name)?;
        }
        let prepared = match prepare(disk, &contents, &history) {
            Preparation::Use => Ok("already formatted"),
            Preparation::Format => {
                store.update(|state| state.formatting.insert(name.clone()))?;
                machine.format(disk).await.map(|()| "formatted")
            }
            Preparation::Refuse(reason) => {
                return Err(Problem::fatal(format!("{name} {reason}"))
                    .remedy("berth has not written to it; check that it is the right volume, and see what is on it"));
            }
        };
        store.update(|state| {
            // Also after a failure: what the operator then puts on the disk by hand must not look half-made.
            state.formatting.remove(name);
            state.formatted.extend(prepared.is_ok().then(|| name.clone()));
        })?;
        let done = prepared.context(name)?;

        // Before the first mount, so that no volume with data on it lacks the tag.
        if volume.as_ref().is_some_and(|volume| !volume.formatted) {
            log.retry(Pace::Remote, async || aws.tag_as_formatted(name).await).await?;
            store.update(|state| state.volume.iter_mut().for_each(|volume| volume.formatted = true))?;
        }
        log.note(done);
        Ok(())
    }

    /// What this instance remembers of a disk or an array.
    pub fn history(&self, name: &str, origin: DiskOrigin) -> History {
        let state = self.store.get();
        let interrupted = state.formatting.contains(name);
        History {
            snapshot: None,
            formatted: origin != DiskOrigin::InstanceStore && state.formatted.contains(name),
            interrupted,
        }
    }
}

/// Starting the unit does nothing if another disk is mounted there already, so the result is checked.
pub async fn mount(systemd: &Systemd, link: &str, path: &str) -> Result<()> {
    systemd.run(UnitCommand::Start, &mount::unit_name(path)).await?;
    if fs::metadata(path).context(path)?.dev() == fs::metadata(link).context(link)?.rdev() {
        return Ok(());
    }
    Err(Problem::fatal(format!("another filesystem is mounted at {path}"))
        .remedy("choose another folder, or take that one out of fstab"))
}

pub async fn find(log: &StepLog<'_>, device: &str, link: &str) -> Result<()> {
    log.waiting(&Problem::waiting(format!("no disk is mapped as {device}")).remedy("replace the instance"));
    let found = block::wait_for(|devices| devices.mapped(device)).await?;
    log.note(found.display().to_string());
    files::link(link, &found)
}

pub async fn grow(log: &StepLog<'_>, link: &str) -> Result<()> {
    grow_mounted(log, link, ETCD_MOUNT, Filesystem::Ext4).await
}

/// A volume that has been made larger. The node works without the extra room, so this cannot fail a boot.
pub async fn grow_mounted(log: &StepLog<'_>, link: &str, path: &str, filesystem: Filesystem) -> Result<()> {
    let grown = match filesystem {
        Filesystem::Ext4 => programs::run("resize2fs", [fs::canonicalize(link)?]).await,
        Filesystem::Xfs => programs::run("xfs_growfs", [path]).await,
    };
    if let Err(problem) = grown {
        log.note(format!("not grown: {}", problem.cause.replace('\n', " ")));
    }
    Ok(())
}
