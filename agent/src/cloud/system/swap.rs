//! Makes a swap file, unless it is in use or its path holds something else.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use berth_cloud::system::swap::{HEAD_BYTES, SwapFile, is_expendable};
use nix::{
    fcntl::{FallocateFlags, fallocate},
    sys::{statfs, statvfs::statvfs},
};

use super::tools;
use crate::{
    host::files::{PRIVATE, if_present},
    problem::{Context, Problem, Result},
};

pub async fn make(swap: &SwapFile) -> Result<()> {
    let path = Path::new(&swap.path);
    let active = fs::read_to_string("/proc/swaps").unwrap_or_default();
    if active.lines().any(|line| line.split_whitespace().next() == Some(&swap.path.replace(' ', "\\040"))) {
        return Ok(());
    }
    if let Some(old) = if_present(fs::symlink_metadata(path))? {
        let mut head = Vec::new();
        if !old.is_file() || File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head).is_err() || !is_expendable(&head)
        {
            return Err(Problem::fatal("is there already, and is not a swap file").remedy("choose another `filename`"));
        }
        fs::remove_file(path)?;
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let space = statvfs(folder)?;
    let bytes = swap.bytes(memory()?, space.blocks_free() * space.fragment_size());
    let file = File::options().write(true).create_new(true).mode(PRIVATE).open(path)?;
    let made = fill(file, &swap.path, bytes).await;
    if made.is_err() {
        fs::remove_file(path)?;
    }
    made
}

async fn fill(mut file: File, path: &str, bytes: u64) -> Result<()> {
    let kind = statfs::fstatfs(&file)?.filesystem_type();
    if kind == statfs::BTRFS_SUPER_MAGIC {
        tools::run("chattr", &["+C", path], "").await?;
    }
    // Before Linux 4.18, XFS cannot swap to blocks that were never written.
    let is_old = fs::read_to_string("/proc/sys/kernel/osrelease")
        .is_ok_and(|release| release.split('.').map_while(|number| number.parse::<u32>().ok()).lt([4, 18]));
    let allocated = match kind == statfs::XFS_SUPER_MAGIC && is_old {
        true => Err(nix::Error::EOPNOTSUPP),
        false => fallocate(&file, FallocateFlags::empty(), 0, bytes.try_into()?),
    };
    match allocated {
        Err(nix::Error::EOPNOTSUPP) => drop(io::copy(&mut io::repeat(0).take(bytes), &mut file)?),
        allocated => allocated.context(format!("allocating {} MiB", bytes >> 20))?,
    }
    tools::run("mkswap", &[path], "").await.map(drop)
}

fn memory() -> Result<u64> {
    Ok(nix::sys::sysinfo::sysinfo()?.ram_total())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[tokio::test]
    async fn a_private_swap_file_replaces_only_another() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/swap").display().to_string();
        let swap =
            |mebibytes: u64| SwapFile { path: path.clone(), size: Some(mebibytes << 20), max_size: None, then: vec![] };
        make(&swap(2)).await.unwrap();
        make(&swap(1)).await.unwrap();
        let made = fs::metadata(&path).unwrap();
        assert_eq!((made.len(), made.mode() & 0o777), (1 << 20, 0o600));
        assert!(fs::read(&path).unwrap().windows(10).any(|bytes| bytes == b"SWAPSPACE2"));

        fs::write(&path, "precious").unwrap();
        assert!(make(&swap(1)).await.is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    }
}
