//! A member's part in a restore: stop, acknowledge, wait for the others, swap.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_plan::{
    decide::{
        member::RecordLookup,
        restore::{self, Next, Situation},
    },
    paths,
};
use berth_shared::{
    etcd::{MemberState, Record, Stamp},
    snapshot::Acknowledgement,
    spec::UnitCommand,
    versioned::Versioned,
};
use tokio::time::{Instant, sleep};

use super::{Member, machine::Machine, required};
use crate::{
    aws::s3,
    boot::progress::StepLog,
    host::{files, snapshot, systemd::BOOT_SERVICE},
    problem::{Context, Problem, Result},
};

const RESUME: &str = "run `berth etcd restore` again, with --start-over if a member is lost";
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

impl<M: Machine> Member<'_, M> {
    /// The boot does the restoring, so a member that runs only has to boot again.
    /// Returns whether the record, if it can be read, says that this member is restoring.
    pub async fn heed_restore(&self) -> Result<Option<bool>> {
        let RecordLookup::Found(record) = self.machine.record().await else { return Ok(None) };
        if record.members.get(self.name).is_none_or(|member| member.state != MemberState::Restoring) {
            return Ok(Some(false));
        }
        // A boot that has not admitted the member is still reading the record itself.
        let serves_old_data = || {
            self.machine.locate(paths::ETCD_ADMISSION).exists()
                && self.stamp().ok().flatten().is_none_or(|stamp| stamp.epoch != record.epoch)
        };
        if serves_old_data() {
            self.machine.journal(&format!("restore: booting again, for epoch {}", record.epoch));
            self.machine.run_unit(UnitCommand::Restart, BOOT_SERVICE).await?;
            let started = Instant::now();
            while serves_old_data() && started.elapsed() < BOOT_PATIENCE {
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(Some(true))
    }

    pub fn unstage(&self) -> Result<()> {
        snapshot::remove_folder(&self.machine.locate(snapshot::STAGE))
    }

    /// One attempt. It succeeds once the volume has the restored data.
    pub(super) async fn restore(&self, log: &StepLog<'_>, host: &str) -> Result<()> {
        let (machine, record) = (&self.machine, &required(self.machine.record().await)?);
        let restore = record.restore.as_ref().ok_or_else(|| Problem::fatal("the etcd record names no snapshot"))?;
        let (cluster_id, member, volume_id) = (record.cluster_id.clone(), self.name.to_owned(), self.volume_id()?);
        let entry = record.members.get(&member).filter(|entry| entry.volume_id == volume_id && entry.host == host);
        if entry.is_none_or(|entry| entry.state != MemberState::Restoring) {
            return Err(Problem::waiting("the etcd record has just changed"));
        }
        let key = self.layout.acknowledgement(&member, record.epoch, &volume_id);
        let wanted = &Stamp { cluster_id, epoch: record.epoch, member, volume_id };

        let (stamp, has_data) = (self.stamp()?, self.has_data()?);
        let acknowledged = &self.acknowledgements(record).await?;
        let next = restore::next(Situation { record, restore, wanted, stamp: stamp.as_ref(), has_data, acknowledged });
        if next != Next::Start {
            self.fence().await?;
        }
        match next {
            Next::Hold(reason) => return Err(Problem::waiting(reason).remedy(RESUME)),
            Next::Acknowledge => {
                machine.stage(&restore.snapshot).await?;
                machine.create(&key, Acknowledgement::Stopped.to_json()).await?;
                return Err(Problem::waiting("the restore waits for the other members").remedy(RESUME));
            }
            Next::Swap => {
                log.note(format!("restoring snapshot {}", restore.snapshot.name));
                let staged = machine.stage(&restore.snapshot).await?;
                let draft = machine.unpack(&staged, restore::arguments(record, restore, self.name)).await?;
                let kept = swap(&draft, &machine.locate(paths::ETCD_DATA), record.epoch).context(paths::ETCD_DATA)?;
                self.write_stamp(wanted)?;
                let kept = kept.map(|kept| format!(", and kept the old data in {}", kept.display()));
                machine.journal(&format!("restored snapshot {}{}", restore.snapshot.name, kept.unwrap_or_default()));
            }
            Next::Start => {}
        }
        self.unstage()?;
        machine.put(&key, Acknowledgement::Restored.to_json()).await
    }

    /// After this the old data is not served, even by a reboot that cannot reach the record.
    async fn fence(&self) -> Result<()> {
        self.store.update(|state| state.served_volume = None)?;
        files::if_present(fs::remove_file(self.machine.locate(paths::ETCD_ADMISSION)))
            .context(paths::ETCD_ADMISSION)?;
        self.machine.run_unit(UnitCommand::Stop, "etcd.service").await
    }

    async fn acknowledgements<'r>(&self, record: &'r Record) -> Result<BTreeMap<&'r str, Acknowledgement>> {
        let mut found = BTreeMap::new();
        for (name, member) in record.live() {
            match self.machine.get(&self.layout.acknowledgement(name, record.epoch, &member.volume_id)).await {
                Err(problem) if s3::is_missing(&problem) => {}
                json => found.extend([(name.as_str(), Acknowledgement::from_json(&json?)?)]),
            }
        }
        Ok(found)
    }
}

/// Whatever is in the way is kept, even if it is only what a killed run had put there. Returns where it went.
fn swap(draft: &Path, data: &Path, epoch: u64) -> io::Result<Option<PathBuf>> {
    let mut kept = data.with_file_name(format!("data-before-epoch-{epoch}"));
    while kept.try_exists()? {
        kept.as_mut_os_string().push("+");
    }
    let moved = files::if_present(files::publish(data, &kept))?;
    files::publish(draft, data)?;
    Ok(moved.map(|()| kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    // ETCD-1
    #[test]
    fn a_swap_that_is_run_again_still_keeps_the_old_data() {
        let volume = tempfile::tempdir().unwrap();
        let (draft, data) = (volume.path().join("draft"), volume.path().join("data"));
        let swapped = |content: &str| {
            files::write(draft.join("db"), content, files::PRIVATE).unwrap();
            swap(&draft, &data, 2).unwrap()
        };
        assert_eq!(swapped("old"), None);
        let kept = [swapped("first try"), swapped("restored"), Some(data.clone())];
        let contents = kept.map(|folder| fs::read_to_string(folder.unwrap().join("db")).unwrap());
        assert_eq!(contents, ["old", "first try", "restored"]);
    }

    #[test]
    fn a_swap_that_was_killed_between_its_two_moves_is_finished() {
        let volume = tempfile::tempdir().unwrap();
        let [draft, data, kept] = ["draft", "data", "data-before-epoch-2"].map(|name| volume.path().join(name));
        files::write(kept.join("db"), "old", files::PRIVATE).unwrap();
        files::write(draft.join("db"), "restored", files::PRIVATE).unwrap();
        swap(&draft, &data, 2).unwrap();
        assert_eq!([kept, data].map(|folder| fs::read_to_string(folder.join("db")).unwrap()), ["old", "restored"]);
    }
}
