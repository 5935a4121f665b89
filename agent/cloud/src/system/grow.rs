//! Whether a partition or a filesystem has room to grow. On most boots neither has, and no program is run.

const SECTOR: u64 = 512;
/// Less than this is not worth a change, and may be what alignment or a filesystem's last group leaves.
const SLACK: u64 = 2 << 20;
/// Sectors left at the end of any disk, so that it can hold a GPT's backup.
const BACKUP: u64 = 33;

/// In 512-byte sectors, as sysfs gives them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
}

#[derive(Debug, Clone)]
pub struct Geometry {
    pub partitions: Vec<Extent>,
    /// In 512-byte sectors.
    pub size: u64,
    pub sector_bytes: u64,
}

impl Geometry {
    /// The size that a partition can grow to, in the disk's own sectors. It is never less than the size it has.
    pub fn grown(&self, partition: Extent, is_gpt: bool) -> Option<u64> {
        let scale = (self.sector_bytes / SECTOR).max(1);
        let next = self.partitions.iter().map(|other| other.start).filter(|start| *start > partition.start).min();
        let end = next.unwrap_or(self.size.saturating_sub(BACKUP * scale));
        // Left to itself, sfdisk wraps around at what an MBR can count.
        let end = if is_gpt { end } else { end.min(u64::from(u32::MAX) * scale) };
        let has_room = end.saturating_sub(partition.start + partition.size) * SECTOR > SLACK;
        has_room.then(|| (end - partition.start) / scale)
    }
}

/// `head` is the device's first 2,048 bytes. A filesystem whose size is not found there may have room.
pub fn filesystem_has_room(kind: &str, head: &[u8; 2048], device_bytes: u64) -> bool {
    let number = |bytes: &mut dyn Iterator<Item = &u8>| bytes.fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let little = |at: usize, length: usize| number(&mut head[at..at + length].iter().rev());
    let big = |at: usize, length: usize| number(&mut head[at..at + length].iter());
    let bytes = match kind {
        "ext2" | "ext3" | "ext4" if little(0x438, 2) == 0xef53 => {
            let is_64_bit = little(0x460, 4) & 0x80 != 0;
            let blocks = little(0x404, 4) | if is_64_bit { little(0x550, 4) << 32 } else { 0 };
            blocks.saturating_mul(1024 << little(0x418, 4).min(16))
        }
        "xfs" if head.starts_with(b"XFSB") => big(8, 8).saturating_mul(big(4, 4)),
        _ => return true,
    };
    device_bytes.saturating_sub(bytes) > SLACK
}

pub fn resize_command<'a>(kind: &str, device: &'a str, mount_point: &'a str) -> Option<Vec<&'a str>> {
    match kind {
        "ext2" | "ext3" | "ext4" => Some(vec!["resize2fs", device]),
        "xfs" => Some(vec!["xfs_growfs", mount_point]),
        "btrfs" => Some(vec!["btrfs", "filesystem", "resize", "max", mount_point]),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mount<'a> {
    /// `major:minor`, which names the device even where the source is `/dev/root`.
    pub number: &'a str,
    pub point: String,
    pub kind: &'a str,
    pub source: &'a str,
}

/// The mount that holds `path`, from `/proc/self/mountinfo`.
pub fn mount_of<'a>(mountinfo: &'a str, path: &str) -> Option<Mount<'a>> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (left, right) = line.split_once(" - ")?;
        let (mut left, mut right) = (left.split(' '), right.split(' '));
        let (number, point) = (left.nth(2)?, left.nth(1)?.replace("\\040", " "));
        Some(Mount { number, point, kind: right.next()?, source: right.next()? })
    });
    mounts.filter(|mount| std::path::Path::new(path).starts_with(&mount.point)).max_by_key(|mount| mount.point.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_grows_up_to_the_next_one_or_the_end() {
        let (efi, root) = (Extent { start: 2048, size: 260_096 }, Extent { start: 262_144, size: 4_000_000 });
        let disk = |size, sector_bytes| Geometry { partitions: vec![root, efi], size, sector_bytes };
        assert_eq!(disk(8_000_000, 512).grown(root, true), Some(8_000_000 - 262_144 - 33));
        assert_eq!(disk(8_000_000, 4096).grown(root, true), Some(1_000_000 - 32_768 - 33));
        assert_eq!(disk(4_262_144 + 2048 + 33, 512).grown(root, true), None);
        assert_eq!(disk(8_000_000, 512).grown(efi, true), None);
        assert_eq!(disk(100, 512).grown(root, true), None, "a disk that shrank");
        assert_eq!(disk(3 << 31, 512).grown(root, false), Some((1 << 32) - 1 - 262_144));
    }

    #[test]
    fn an_xfs_superblock_gives_the_size_and_anything_unknown_may_have_room() {
        let mut head = [0; 2048];
        assert!(filesystem_has_room("xfs", &head, 0) && filesystem_has_room("btrfs", &head, 0));
        head[..16].copy_from_slice(b"XFSB\0\0\x10\0\0\0\0\0\0\x04\0\0");
        assert!(!filesystem_has_room("xfs", &head, 1 << 30));
        assert!(filesystem_has_room("xfs", &head, 2 << 30));
    }

    #[test]
    fn the_deepest_and_latest_mount_holds_a_path() {
        let mountinfo = "1 0 0:1 / / rw - rootfs rootfs rw\n2 1 259:1 / / rw shared:1 - ext4 /dev/root rw\n\
                         3 2 259:5 / /my\\040data rw - xfs /dev/nvme1n1p1 rw\n";
        let number = |path| mount_of(mountinfo, path).unwrap().number;
        assert_eq!(["/", "/my data/x", "/my database"].map(number), ["259:1", "259:5", "259:1"]);
    }
}
