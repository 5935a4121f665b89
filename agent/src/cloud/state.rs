//! What outlives a stage, under `/var/lib/cloud` and `/run/cloud-init`.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process,
};

use berth_cloud::{module::Frequency, paths, plan::Step};
use time::OffsetDateTime;

use super::{
    files::{read_text, remove},
    status::DATASOURCE,
};
use crate::{
    host::files::{self, PUBLIC},
    problem::{Context, Result},
};

/// Holds the id once this boot knows which instance it is.
const IDENTIFIED: &str = "/run/cloud-init/.instance-id";
/// Holds the reason why no more modules run in this boot.
const HALTED: &str = "/run/cloud-init/berth-halted";
const FOLDERS: [&str; 6] =
    ["data", "sem", "scripts/per-boot", "scripts/per-instance", "scripts/per-once", "scripts/vendor"];

pub fn begin_boot() -> Result<()> {
    [IDENTIFIED, HALTED, &boot_finished()].into_iter().try_for_each(remove)
}

pub fn boot_finished() -> String {
    format!("{}/boot-finished", paths::CURRENT)
}

/// Makes this the current instance. Another instance's semaphores and secrets stay in its own folder.
pub fn enter(id: &str) -> Result<()> {
    let folder = paths::instance(id);
    let shared = FOLDERS.map(|name| format!("{}/{name}", paths::STATE));
    for path in shared.into_iter().chain(["sem", "scripts"].map(|name| format!("{folder}/{name}"))) {
        fs::create_dir_all(&path).context(path)?;
    }
    files::link(paths::CURRENT, Path::new(&folder))?;
    let (record, line) = (format!("{}/data/instance-id", paths::STATE), format!("{id}\n"));
    let previous = read_text(&record)?.unwrap_or("NO_PREVIOUS_INSTANCE_ID\n".into());
    replace(format!("{}/data/previous-instance-id", paths::STATE), previous, PUBLIC)?;
    replace(format!("{folder}/datasource"), format!("{DATASOURCE}: {DATASOURCE}\n"), PUBLIC)?;
    replace(record, &line, PUBLIC)?;
    replace(IDENTIFIED, &line, PUBLIC)
}

pub fn is_identified() -> bool {
    Path::new(IDENTIFIED).exists()
}

pub fn halt(reason: &str) -> Result<()> {
    replace(HALTED, reason, PUBLIC)
}

pub fn halted() -> Result<Option<String>> {
    read_text(HALTED)
}

/// Whether the step is due. Its semaphore is written first, so that a step that fails or is killed is not repeated.
pub fn claim(step: &Step, instance_folder: &str) -> Result<bool> {
    let path = PathBuf::from(match step.frequency {
        Frequency::Always => return Ok(true),
        Frequency::Instance => format!("{instance_folder}/sem/config_{}", step.module),
        Frequency::Once => format!("{}/sem/config_{}.once", paths::STATE, step.module),
    });
    if path.try_exists().context(path.display())? {
        return Ok(false);
    }
    replace(path, format!("{}: {}\n", process::id(), OffsetDateTime::now_utc().unix_timestamp()), PUBLIC)?;
    Ok(true)
}

/// Atomic to readers, without waiting for the disk. A file that is already right is not touched.
pub fn replace(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let (path, content) = (path.as_ref(), content.as_ref());
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let draft = files::draft_of(path);
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft))
        .and_then(|mut file| file.write_all(content))
        .and_then(|()| fs::rename(&draft, path))
        .context(format!("writing {}", path.display()))
}
