//! What `disk_setup` does to a disk, given what is on it.

use std::fmt;

pub use berth_plan::decide::disk::Contents;
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq)]
pub struct Partitioning {
    pub device: String,
    pub is_gpt: bool,
    pub layout: Layout,
    pub overwrite: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Layout {
    Remove,
    /// One partition, but any that are there will do.
    Whole,
    /// The last one takes what is left.
    Shares(Vec<Share>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    pub percent: f64,
    /// As sfdisk writes it.
    pub kind: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Table {
    /// `dos` or `gpt`.
    pub label: String,
    #[serde(default)]
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Partition {
    pub node: String,
    /// In the disk's own sectors.
    pub start: u64,
    pub size: u64,
    #[serde(rename = "type")]
    pub kind: String,
}

/// A disk that could be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disk {
    /// What it holds besides a partition table.
    pub contents: Contents,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<T> {
    Do(T),
    /// Nothing is amiss. For the log.
    Keep(String),
    /// What was asked for is not done. For the status.
    Refuse(String),
}

impl Partitioning {
    pub fn decide(&self, disk: &Disk) -> Verdict<()> {
        let is_used = !disk.partitions.is_empty() || disk.contents != Contents::Blank;
        let fits = |(share, found): (&Share, &Partition)| {
            share.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(&found.kind))
        };
        let is_as_asked = match &self.layout {
            Layout::Remove => !is_used && !self.overwrite,
            Layout::Whole => !disk.partitions.is_empty(),
            Layout::Shares(shares) => {
                shares.len() == disk.partitions.len() && shares.iter().zip(&disk.partitions).all(fits)
            }
        };
        match self.layout {
            _ if is_as_asked => Verdict::Keep("already has this layout".into()),
            _ if self.overwrite || !is_used => Verdict::Do(()),
            Layout::Remove => Verdict::Refuse("is in use, and is not wiped without `overwrite: true`".into()),
            _ => Verdict::Keep("is in use, and `overwrite` is not set".into()),
        }
    }

    /// sfdisk's input.
    pub fn script(&self, disk_bytes: u64, sector_bytes: u64) -> String {
        let whole = [Share { percent: 100.0, kind: None }];
        let shares = if let Layout::Shares(shares) = &self.layout { shares.as_slice() } else { &whole };
        let (sectors, grain) = (disk_bytes / sector_bytes, (1 << 20) / sector_bytes);
        // A GPT's backup is 128 entries and a header.
        let end = if self.is_gpt {
            sectors.saturating_sub(128 * 128 / sector_bytes + 1)
        } else {
            sectors.min(u32::MAX.into())
        };
        let mut start = grain;
        let lines = shares.iter().enumerate().map(|(index, share)| {
            let is_last = index + 1 == shares.len();
            let size =
                if is_last { end.saturating_sub(start) } else { (sectors as f64 * (share.percent / 100.0)) as u64 };
            let line = format!("{start},{size},{}\n", share.kind.as_deref().unwrap_or("L"));
            start = (start + size).next_multiple_of(grain);
            line
        });
        format!("label: {}\n{}", if self.is_gpt { "gpt" } else { "dos" }, lines.collect::<String>())
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, table) = (&self.device, if self.is_gpt { "gpt" } else { "mbr" });
        match &self.layout {
            Layout::Remove => write!(f, "wipe {device}")?,
            Layout::Whole => write!(f, "partition {device} ({table}: 100%)")?,
            Layout::Shares(shares) => {
                let shares: Vec<_> = shares.iter().map(|share| format!("{}%", share.percent)).collect();
                write!(f, "partition {device} ({table}: {})", shares.join(", "))?;
            }
        }
        f.write_str(if self.overwrite { ", DESTROYING what it holds" } else { ", if it is blank" })
    }
}

/// A partition type as sfdisk writes it: from two hex digits, or for GPT from sgdisk's code or a GUID.
pub fn partition_type(code: &str, is_gpt: bool) -> Option<String> {
    if !is_gpt {
        return u8::from_str_radix(code, 16).ok().filter(|code| *code != 0).map(|code| format!("{code:x}"));
    }
    let is_guid = code.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let guid = match format!("{:0<4}", code.to_lowercase()).as_str() {
        "0700" => "EBD0A0A2-B9E5-4433-87C0-68B6B72699C7",
        "8200" => "0657FD6D-A4AB-43C4-84E5-0933C84B4F4F",
        "8300" => "0FC63DAF-8483-4772-8E79-3D69D8477DE4",
        "8302" => "933AC7E1-2EB4-4F13-B844-0E14E2AEF915",
        "8309" => "CA7D7CCB-63ED-4C53-861C-1742536059CC",
        "8e00" => "E6D6D379-F507-44C2-A23C-238F2A3DF928",
        "ef00" => "C12A7328-F81F-11D2-BA4B-00A0C93EC93B",
        "ef02" => "21686148-6449-6E6F-744E-656564454649",
        "fd00" => "A19D880F-05FC-4D3B-A006-743F0F84911E",
        _ if is_guid && code.chars().all(|c| c == '-' || c.is_ascii_hexdigit()) => code,
        _ => return None,
    };
    Some(guid.to_uppercase())
}

/// From `sfdisk --json`.
pub fn read_table(json: &str) -> Result<Table, serde_json::Error> {
    #[derive(Deserialize)]
    struct Dump {
        partitiontable: Table,
    }
    // sfdisk prints some warnings before the document.
    Ok(serde_json::from_str::<Dump>(&json[json.find('{').unwrap_or(0)..])?.partitiontable)
}

/// 2, for `/dev/xvdb2` and `/dev/nvme1n1p2`.
pub fn number_of(node: &str) -> Option<u8> {
    node.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// From `blkid --probe --output export`: the contents apart from a table and a partition's own entry in one,
/// and whether there is a table.
pub fn beneath_table(exit_code: Option<i32>, output: &str) -> (Contents, bool) {
    let has_table = output.lines().any(|line| line.starts_with("PTTYPE=") && line != "PTTYPE=atari");
    let is_of_table = |line: &&str| line.starts_with("PT") || line.starts_with("PART_ENTRY_");
    let (of_table, rest): (Vec<_>, Vec<_>) = output.lines().partition(is_of_table);
    let is_bare = exit_code == Some(0) && !of_table.is_empty() && !rest.iter().any(|line| line.starts_with("TYPE="));
    (if is_bare { Contents::Blank } else { Contents::from_blkid(exit_code, &rest.join("\n")) }, has_table)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(layout: Layout, overwrite: bool) -> Partitioning {
        Partitioning { device: "/dev/xvdb".into(), is_gpt: false, layout, overwrite }
    }

    fn halves() -> Layout {
        Layout::Shares(vec![Share { percent: 50.0, kind: None }, Share { percent: 1.0, kind: Some("82".into()) }])
    }

    fn disk(contents: Contents, kinds: &[&str]) -> Disk {
        let partitions = kinds.iter().map(|kind| Partition { kind: (*kind).into(), ..Partition::default() });
        Disk { contents, partitions: partitions.collect() }
    }

    // EBS-3
    #[test]
    fn a_used_disk_is_never_touched_without_overwrite() {
        let filesystem = Contents::Filesystem { kind: "xfs".into(), label: None };
        for used in [disk(filesystem, &[]), disk(Contents::Other("?".into()), &[]), disk(Contents::Blank, &["83"])] {
            assert!(matches!(asked(halves(), false).decide(&used), Verdict::Keep(_)));
            assert!(matches!(asked(Layout::Whole, false).decide(&used), Verdict::Keep(_)));
            assert!(matches!(asked(Layout::Remove, false).decide(&used), Verdict::Refuse(_)));
            assert_eq!(asked(halves(), true).decide(&used), Verdict::Do(()));
            assert_eq!(asked(Layout::Remove, true).decide(&used), Verdict::Do(()));
        }
    }

    #[test]
    fn a_layout_that_is_there_is_kept_even_with_overwrite() {
        assert!(matches!(asked(halves(), true).decide(&disk(Contents::Blank, &["8e", "82"])), Verdict::Keep(_)));
        assert!(matches!(asked(Layout::Whole, true).decide(&disk(Contents::Blank, &["8e", "82"])), Verdict::Keep(_)));
        assert_eq!(asked(halves(), true).decide(&disk(Contents::Blank, &["83", "83"])), Verdict::Do(()));
    }

    #[test]
    fn the_last_share_takes_the_rest() {
        assert_eq!(asked(halves(), false).script(5 << 20, 512), "label: dos\n2048,5120,L\n8192,2048,82\n");
        let gpt = Partitioning { is_gpt: true, ..asked(Layout::Whole, false) };
        assert_eq!(gpt.script(4 << 20, 4096), "label: gpt\n256,763,L\n");
    }

    #[test]
    fn types_are_read_as_fdisk_and_sgdisk_write_them() {
        assert_eq!(partition_type("8E", false).as_deref(), Some("8e"));
        assert_eq!(partition_type("82", true), partition_type("0657fd6d-a4ab-43c4-84e5-0933c84b4f4f", true));
        assert_eq!([partition_type("8200", false), partition_type("83\n,", true)], [None, None]);
    }

    // EBS-3
    #[test]
    fn a_table_hides_no_filesystem_and_a_failed_probe_is_not_blank() {
        let ntfs = Contents::Filesystem { kind: "ntfs".into(), label: None };
        assert_eq!(beneath_table(Some(0), "TYPE=ntfs\nPTTYPE=dos\n"), (ntfs, true));
        assert_eq!(beneath_table(Some(0), "DEVNAME=x\nPTTYPE=gpt\n"), (Contents::Blank, true));
        assert_eq!(beneath_table(Some(0), "PART_ENTRY_TYPE=0x83\n"), (Contents::Blank, false));
        for (code, output) in [(Some(8), "PART_ENTRY_TYPE=0x83\n"), (Some(0), ""), (Some(4), ""), (None, "")] {
            assert!(matches!(beneath_table(code, output).0, Contents::Other(_)), "{code:?}");
        }
    }
}
