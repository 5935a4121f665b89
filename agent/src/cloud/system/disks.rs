//! Reads what a disk holds, and partitions or formats it if the verdict allows. Each gives a line for the log.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    os::unix::fs::FileTypeExt,
    path::Path,
};

use berth_cloud::system::{
    filesystem::{Formatting, Volume},
    partitions::{Contents, Disk, Layout, Partitioning, Verdict, beneath_table, read_table},
};

use super::{grow::sysfs, tools};
use crate::{
    host::{block, programs},
    problem::{Context, Problem, Result},
};

/// Smaller partitions hold boot code or other partitions, and no signature to tell so.
const SMALLEST: u64 = 4 << 20;

pub async fn partition(asked: &Partitioning) -> Result<String> {
    let device = locate(&asked.device).await?;
    if sysfs(&device).is_some_and(|folder| folder.join("partition").exists()) {
        return Err(Problem::fatal("is a partition, not a disk"));
    }
    let disk = observe(&device).await?;
    match asked.decide(&disk) {
        Verdict::Do(()) => {}
        Verdict::Keep(why) => return Ok(format!("{} {why}", asked.device)),
        Verdict::Refuse(why) => return Err(Problem::fatal(why)),
    }
    // Unforced, sfdisk and wipefs refuse what is mounted.
    if asked.layout == Layout::Remove {
        let partitions = disk.partitions.iter().map(|partition| partition.node.as_str());
        for path in partitions.filter(|path| Path::new(path).exists()) {
            tools::run("wipefs", &["--all", path], "").await?;
        }
        // An empty table makes the kernel forget the partitions, and then it goes too.
        tools::run("sfdisk", &["--wipe", "always", &device], "label: dos\n").await?;
        tools::run("wipefs", &["--all", "--force", &device], "").await?;
    } else {
        let sector = match is_block_device(&device) {
            true => tools::run("blockdev", &["--getss", &device], "").await?.trim().parse()?,
            false => 512,
        };
        let script = asked.script(size(&device)?, sector);
        tools::run("sfdisk", &["--wipe", "always", "--wipe-partitions", "never", &device], &script).await?;
    }
    settle(&device).await;
    Ok(format!("done: {asked}"))
}

pub async fn format(asked: &Formatting) -> Result<String> {
    let path = locate(&asked.device).await?;
    let disk = observe(&path).await?;
    let mut partitions = Vec::new();
    for partition in disk.partitions {
        let path = locate(&partition.node).await.context(&partition.node)?;
        let contents = match size(&path)? {
            ..SMALLEST => Contents::Other("a partition too small for a filesystem".into()),
            _ => match probe(&path).await.context(&path)? {
                (Contents::Blank, true) => Contents::Other("a partition table".into()),
                (contents, _) => contents,
            },
        };
        partitions.push(Volume { path, contents });
    }
    let device = Volume { path, contents: disk.contents };
    let target = match asked.decide(&device, &partitions) {
        Verdict::Do(target) => target,
        Verdict::Keep(why) => return Ok(format!("{} {why}", asked.device)),
        Verdict::Refuse(why) => return Err(Problem::fatal(why)),
    };
    let (names, arguments) = asked.mkfs(target);
    let name = names.iter().find(|name| programs::find(name).is_ok()).unwrap_or(&names[0]);
    tools::run(name, &arguments, "").await?;
    settle(target).await;
    Ok(format!("made a filesystem on {target}"))
}

async fn locate(device: &str) -> Result<String> {
    if !device.starts_with('/') {
        return Err(Problem::fatal("is not a device's path, an alias, or a name in the block device mapping"));
    }
    if device.starts_with("/dev/") && !Path::new(device).exists() {
        tools::settle().await;
    }
    Ok(fs::canonicalize(device).context("cannot be found")?.display().to_string())
}

async fn observe(device: &str) -> Result<Disk> {
    let (contents, has_table) = probe(device).await?;
    let partitions =
        if has_table { read_table(&tools::run("sfdisk", &["--json", device], "").await?)?.partitions } else { vec![] };
    Ok(Disk { contents, partitions })
}

/// The contents, and whether there is a partition table. A device that cannot be read is an error.
async fn probe(device: &str) -> Result<(Contents, bool)> {
    match block::contents(device).await? {
        Contents::Other(_) => {
            let probe = programs::output("blkid", ["--probe", "--output", "export", device]).await?;
            let code = probe.status.code().filter(|code| *code != 2);
            Ok(beneath_table(code, &String::from_utf8_lossy(&probe.stdout)))
        }
        contents => Ok((contents, false)),
    }
}

async fn settle(device: &str) {
    if is_block_device(device) {
        tools::settle().await;
    }
}

fn is_block_device(path: &str) -> bool {
    fs::metadata(path).is_ok_and(|file| file.file_type().is_block_device())
}

fn size(device: &str) -> Result<u64> {
    File::open(device).and_then(|mut file| file.seek(SeekFrom::End(0))).context(device)
}

#[cfg(test)]
pub(super) mod tests {
    use berth_cloud::system::{filesystem::Target, partitions::Share};

    use super::*;

    pub fn image(folder: &tempfile::TempDir, mebibytes: u64) -> String {
        let path = folder.path().join("disk");
        File::options().create(true).append(true).open(&path).unwrap().set_len(mebibytes << 20).unwrap();
        path.display().to_string()
    }

    /// Each partition's start and size, in sectors.
    pub async fn extents(device: &str) -> Vec<[u64; 2]> {
        observe(device).await.unwrap().partitions.iter().map(|partition| [partition.start, partition.size]).collect()
    }

    pub fn ext4(device: &str, label: &str) -> Formatting {
        let (device, kind, label) = (device.into(), Some("ext4".into()), Some(label.into()));
        Formatting {
            device,
            target: Target::Whole,
            kind,
            label,
            options: vec![],
            command: None,
            overwrite: false,
            replace: None,
        }
    }

    #[tokio::test]
    async fn a_disk_is_partitioned_once_and_wiped_only_with_leave() {
        for is_gpt in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let device = image(&folder, 100);
            let swap = berth_cloud::system::partitions::partition_type("82", is_gpt);
            let layout = Layout::Shares(vec![Share { percent: 25.0, kind: swap }, Share { percent: 75.0, kind: None }]);
            let asked = Partitioning { device: device.clone(), is_gpt, layout, overwrite: true };
            partition(&asked).await.unwrap();
            let made = extents(&device).await;
            assert_eq!(made, [[2048, 51_200], [53_248, if is_gpt { 151_519 } else { 151_552 }]]);
            assert!(partition(&asked).await.unwrap().ends_with("already has this layout"));

            let remove = Partitioning { layout: Layout::Remove, overwrite: false, ..asked };
            assert!(partition(&remove).await.is_err());
            assert_eq!(extents(&device).await, made);
            partition(&Partitioning { overwrite: true, ..remove }).await.unwrap();
            assert_eq!(probe(&device).await, Ok((Contents::Blank, false)));
        }
    }

    // EBS-3
    #[tokio::test]
    async fn a_filesystem_survives_everything_but_overwrite() {
        let folder = tempfile::tempdir().unwrap();
        let device = image(&folder, 16);
        format(&ext4(&device, "my data")).await.unwrap();
        let before = fs::read(&device).unwrap();
        assert!(format(&ext4(&device, "my data")).await.unwrap().contains("already has"));
        assert!(format(&ext4(&device, "new")).await.unwrap_err().cause.contains("overwrite: true"));
        partition(&Partitioning { device: device.clone(), is_gpt: true, layout: Layout::Whole, overwrite: false })
            .await
            .unwrap();
        assert!(fs::read(&device).unwrap() == before);

        format(&Formatting { overwrite: true, ..ext4(&device, "new") }).await.unwrap();
        assert_eq!(
            probe(&device).await.unwrap().0,
            Contents::Filesystem { kind: "ext4".into(), label: Some("new".into()) }
        );
    }

    // EBS-3
    #[tokio::test]
    async fn what_cannot_be_read_is_not_formatted() {
        let folder = tempfile::tempdir().unwrap();
        let device = image(&folder, 1);
        assert!(format(&ext4(&device, "a")).await.unwrap_err().cause.contains("cannot be read"));
        assert!(format(&ext4(&format!("{device}-absent"), "a")).await.is_err());
        assert!(fs::read(&device).unwrap().iter().all(|byte| *byte == 0));
    }
}
