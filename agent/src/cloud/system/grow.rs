//! Grows partitions and the root filesystem. Sizes come from sysfs, so a boot with nothing to grow runs no program.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use berth_cloud::{
    op::Program,
    system::{
        grow::{Extent, Geometry, Mount, filesystem_has_room, mount_of, resize_command},
        partitions::{Partition, number_of, read_table},
    },
};
use nix::sys::stat::{major, minor};

use super::tools;
use crate::{
    cloud::host::Host,
    problem::{Context, Result},
};

const MOUNTINFO: &str = "/proc/self/mountinfo";

/// `entry` is a device, or a path on one. Gives a line for the log.
pub async fn partition(entry: &str) -> Result<String> {
    let device = match entry.starts_with("/dev/") {
        true => Some(entry.to_owned()),
        false => mount_of(&fs::read_to_string(MOUNTINFO)?, entry).and_then(|mount| device_of(&mount)),
    };
    let folder = device.as_deref().and_then(sysfs).filter(|folder| folder.join("partition").exists());
    let Some((folder, disk)) = folder.as_deref().and_then(|folder| Some((folder, folder.parent()?))) else {
        return Ok(format!("{entry} is not on a partition, so there is none to grow"));
    };
    let geometry = Geometry {
        partitions: fs::read_dir(disk)?.flatten().filter_map(|entry| extent(&entry.path()).ok()).collect(),
        size: number(disk, "size")?,
        sector_bytes: number(disk, "queue/logical_block_size")?,
    };
    let (before, disk, index) = (extent(folder)?, node(disk), number(folder, "partition")?.to_string());
    // A GPT allows the most, so where it would leave no room the table need not be read.
    if geometry.grown(before, true).is_none() {
        return Ok(format!("{entry} has no room to grow"));
    }
    extend(&disk, &index, geometry).await?;
    tools::run("partx", &["--update", "--nr", &index, &disk], "").await?;
    Ok(format!("grew {entry} from {} to {} sectors", before.size, extent(folder)?.size))
}

/// Moves only the partition's end, going by the table and not by the kernel, whose copy may be older.
/// The kernel is told apart, because it will not re-read a table that is in use.
async fn extend(disk: &str, index: &str, geometry: Geometry) -> Result<()> {
    let table = read_table(&tools::run("sfdisk", &["--json", disk], "").await?)?;
    let scale = geometry.sector_bytes / 512;
    let extent = |partition: &Partition| Extent { start: partition.start * scale, size: partition.size * scale };
    let geometry = Geometry { partitions: table.partitions.iter().map(extent).collect(), ..geometry };
    let partition = table.partitions.iter().find(|partition| number_of(&partition.node) == index.parse().ok());
    let Some(size) = partition.and_then(|partition| geometry.grown(extent(partition), table.label == "gpt")) else {
        return Ok(());
    };
    let options =
        ["--no-reread", "--no-tell-kernel", "--wipe", "never", "--wipe-partitions", "never", "-N", index, disk];
    tools::run("sfdisk", &options, &format!(",{size}\n")).await.map(drop)
}

pub async fn root_filesystem(host: &Host, in_background: bool) -> Result<()> {
    let mountinfo = fs::read_to_string(MOUNTINFO).context(MOUNTINFO)?;
    let Some((device, mount)) = mount_of(&mountinfo, "/").and_then(|mount| Some((device_of(&mount)?, mount))) else {
        host.note("the root filesystem is not on a block device, so it is not grown");
        return Ok(());
    };
    let Some(command) = resize_command(mount.kind, &device, "/") else {
        host.warn(format!("resize_rootfs: {} cannot be grown; set `resize_rootfs: false`", mount.kind));
        return Ok(());
    };
    match has_room(mount.kind, &device).context(&device)? {
        false => Ok(()),
        true if in_background => super::outlive(&Program::new(command)),
        true => host.read(&Program::new(command)).await.map(drop),
    }
}

fn has_room(kind: &str, device: &str) -> std::io::Result<bool> {
    let (mut device, mut head) = (File::open(device)?, [0; 2048]);
    device.read_exact(&mut head)?;
    Ok(filesystem_has_room(kind, &head, device.seek(SeekFrom::End(0))?))
}

/// btrfs has a number of its own, and `/dev/root` has no node. In a container, neither way may lead to a device.
fn device_of(mount: &Mount<'_>) -> Option<String> {
    let by_number = fs::canonicalize(format!("/sys/dev/block/{}", mount.number)).ok().map(|folder| node(&folder));
    by_number
        .into_iter()
        .chain([mount.source.to_owned()])
        .find(|path| path.starts_with("/dev/") && sysfs(path).is_some())
}

/// The folder that describes a block device.
pub fn sysfs(device: &str) -> Option<PathBuf> {
    let number = fs::metadata(device).ok().filter(|file| file.file_type().is_block_device())?.rdev();
    fs::canonicalize(format!("/sys/dev/block/{}:{}", major(number), minor(number))).ok()
}

fn node(folder: &Path) -> String {
    format!("/dev/{}", folder.file_name().unwrap_or_default().display())
}

fn extent(folder: &Path) -> Result<Extent> {
    Ok(Extent { start: number(folder, "start")?, size: number(folder, "size")? })
}

fn number(folder: &Path, name: &str) -> Result<u64> {
    Ok(fs::read_to_string(folder.join(name)).context(folder.join(name).display())?.trim().parse()?)
}

#[cfg(test)]
mod tests {
    use super::{
        super::disks::{
            self,
            tests::{ext4, extents, image},
        },
        *,
    };

    #[tokio::test]
    async fn only_the_partitions_end_moves() {
        // As on Debian's and Ubuntu's images, the root has the lowest number and comes last.
        for (label, mebibytes, end) in [("dos", 100, 204_767), ("gpt", 100, 204_767), ("dos", 3 << 20, u32::MAX.into())]
        {
            let folder = tempfile::tempdir().unwrap();
            let disk = image(&folder, 32);
            tools::run("sfdisk", &[&disk], &format!("label: {label}\n10240,40960,L,*\n2048,8192\n")).await.unwrap();
            let others = async || {
                let dump = tools::run("sfdisk", &["--dump", &disk], "").await.unwrap();
                let fields = dump.split([',', '\n']).filter(|field| !field.contains("size=") && !field.contains("lba"));
                fields.collect::<String>()
            };
            let before = others().await;
            image(&folder, mebibytes);
            extend(&disk, "1", Geometry { partitions: vec![], size: mebibytes << 11, sector_bytes: 512 })
                .await
                .unwrap();
            assert_eq!(extents(&disk).await, [[10240, end - 10240], [2048, 8192]], "{label}");
            assert_eq!(others().await, before);
        }
    }

    #[tokio::test]
    async fn an_ext4_filesystem_has_room_only_on_a_larger_device() {
        let folder = tempfile::tempdir().unwrap();
        let device = image(&folder, 16);
        disks::format(&ext4(&device, "root")).await.unwrap();
        assert!(!has_room("ext4", &device).unwrap());
        image(&folder, 32);
        assert!(has_room("ext4", &device).unwrap());
        let command = resize_command("ext4", &device, "").unwrap();
        tools::run(command[0], &command[1..], "").await.unwrap();
        assert!(!has_room("ext4", &device).unwrap());
    }
}
