//! Snapshot files on this machine: saving one from etcd, checking it, and making a data folder of it.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufReader},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use berth_plan::paths;
use berth_shared::{
    bucket::Layout,
    pki::{Authority, leaves::ETCD_MEMBER},
    snapshot::{Inspector, Snapshot},
    spec::{ETCD_CLIENT_PORT, ETCD_MOUNT},
};
use nix::sys::statvfs::statvfs;
use serde::Deserialize;
use tokio::process::Command;

use super::{blocking, files};
use crate::{
    aws::s3::Bucket,
    problem::{Context, Problem, Result},
};

/// Left for etcd's log and the journal. etcd does not survive a full disk.
const SPARE_BYTES: u64 = 256 << 20;
/// On the data's filesystem, so that a rename can swap the two.
pub const STAGE: &str = "/var/lib/etcd/restore";

/// Writes the local member's snapshot to `path`.
pub async fn save(path: &Path) -> Result<()> {
    let identity = paths::leaf(ETCD_MEMBER);
    let mut command = Command::new(paths::program("etcdctl"));
    command.arg(format!("--endpoints=https://127.0.0.1:{ETCD_CLIENT_PORT}"));
    command.args(["--cacert", &paths::authority(Authority::Etcd), "--cert", &identity, "--key", &identity]);
    run(command.args(["snapshot", "save"]).arg(path)).await.context("etcdctl snapshot save").map(drop)
}

pub async fn inspect(path: &Path) -> Result<Inspector> {
    let path = path.to_owned();
    blocking(move || {
        let (file, mut inspector) = (File::open(&path).context(path.display())?, Inspector::default());
        io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut inspector).context(path.display())?;
        Ok(inspector)
    })
    .await
}

/// Also checks the database's pages, which the hash cannot: it covers damage that was already on etcd's disk.
pub async fn revision(path: &Path) -> Result<u64> {
    #[derive(Deserialize)]
    struct Status {
        revision: u64,
    }
    let mut command = Command::new(paths::program("etcdutl"));
    let output = run(command.args(["snapshot", "status", "--write-out=json"]).arg(path)).await;
    Ok(serde_json::from_slice::<Status>(&output.context("etcdutl snapshot status")?)?.revision)
}

/// A verified copy on the member's volume, which also has room to restore it.
pub async fn stage(bucket: &Bucket, layout: &Layout, snapshot: &Snapshot) -> Result<PathBuf> {
    let (path, contents) = (Path::new(STAGE).join("snapshot.db"), &snapshot.contents);
    let is_there = inspect(&path).await.is_ok_and(|seen| contents.confirm(seen).is_ok());
    if !is_there {
        empty_folder(Path::new(STAGE))?;
    }
    remove_folder(&Path::new(STAGE).join("data"))?;
    require_room(ETCD_MOUNT, contents.bytes * if is_there { 1 } else { 2 })
        .remedy("raise etcd.dataVolume.size, or delete an earlier restore's /var/lib/etcd/data-before-*")?;
    if !is_there {
        let keys = (0..contents.parts.len()).map(|part| layout.snapshot_part(&snapshot.name, part));
        bucket.download_joined(keys, &path).await?;
        let damaged = contents.confirm(inspect(&path).await?).context(format!("snapshot {} is damaged", snapshot.name));
        damaged.remedy("restore another from `berth etcd snapshots`")?;
    }
    Ok(path)
}

/// Makes a data folder beside the snapshot, which is on the disk when this returns.
pub async fn unpack(staged: &Path, arguments: Vec<String>) -> Result<PathBuf> {
    let draft = staged.with_file_name("data");
    let mut command = Command::new(paths::program("etcdutl"));
    command.args(["snapshot", "restore"]).arg(staged).arg("--data-dir").arg(&draft).args(arguments);
    run(&mut command).await.context("etcdutl snapshot restore")?;
    blocking(move || files::flush([&draft]).map(|()| draft)).await
}

pub fn require_room(folder: &str, bytes: u64) -> Result<()> {
    let disk = statvfs(folder).context(folder)?;
    let (free, needed) = (disk.blocks_available() * disk.fragment_size(), bytes + SPARE_BYTES);
    if free < needed {
        return Err(Problem::fatal(format!("{folder} has {} MiB free, and needs {}", free >> 20, needed >> 20)));
    }
    Ok(())
}

pub fn empty_folder(folder: &Path) -> Result<()> {
    remove_folder(folder)?;
    DirBuilder::new().mode(0o700).create(folder).context(folder.display())
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    files::if_present(fs::remove_dir_all(folder)).context(folder.display()).map(drop)
}

/// etcd's tools log as they go, and say last why they failed.
async fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.kill_on_drop(true).stdin(Stdio::null()).output().await?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Problem::fatal(format!("{}: {:.400}", output.status, said.lines().last().unwrap_or_default())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_without_room_is_refused() {
        assert!(require_room("/", 1 << 60).unwrap_err().cause.contains("MiB free, and needs"));
    }
}
