//! Where `fs_setup` makes a filesystem, and when it must not.

use std::fmt;

use super::partitions::{Contents, Verdict, number_of};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Formatting {
    pub device: String,
    pub target: Target,
    pub kind: Option<String>,
    pub label: Option<String>,
    pub options: Vec<String>,
    /// For the shell, in place of mkfs, with `%(device)s` and the like.
    pub command: Option<String>,
    pub overwrite: bool,
    /// A type of filesystem that may be destroyed.
    pub replace: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// A filesystem of the type will do; else the first blank place.
    Any,
    /// As `Any`, but the label must match too.
    Auto,
    Whole,
    Partition(u8),
}

/// A disk or partition that could be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    pub path: String,
    pub contents: Contents,
}

impl Formatting {
    /// Gives the path to format. `partitions` are those of `device`, in order.
    pub fn decide<'a>(&self, device: &'a Volume, partitions: &'a [Volume]) -> Verdict<&'a str> {
        match self.target {
            Target::Any | Target::Auto => self.search(device, partitions),
            Target::Whole if !partitions.is_empty() && !self.overwrite => {
                Verdict::Refuse("has partitions, and is not formatted without `overwrite: true`".into())
            }
            Target::Whole => self.exactly(device),
            Target::Partition(number) => {
                match partitions.iter().find(|partition| number_of(&partition.path) == Some(number)) {
                    Some(partition) => self.exactly(partition),
                    None => Verdict::Refuse(format!("has no partition {number}")),
                }
            }
        }
    }

    /// The programs that may make it, best first, and their arguments.
    pub fn mkfs(&self, path: &str) -> (Vec<String>, Vec<String>) {
        let (kind, label) = (self.kind.as_deref().unwrap_or_default(), self.label.as_deref().unwrap_or_default());
        if let Some(command) = &self.command {
            let fill = |part: &str| {
                part.replace("%(device)s", path).replace("%(filesystem)s", kind).replace("%(label)s", label)
            };
            return (vec!["sh".into()], vec!["-c".into(), command.split("%%").map(fill).collect::<Vec<_>>().join("%")]);
        }
        // Forced, because whether it is safe has been decided, by stricter rules than mkfs has.
        let (force, label_flag): (&[&str], _) = match kind {
            "ext2" | "ext3" | "ext4" => (&["-F"], "-L"),
            "xfs" | "btrfs" | "reiserfs" | "swap" => (&["-f"], "-L"),
            "vfat" | "fat" | "msdos" => (&["-I"], "-n"),
            _ => (&[], "-L"),
        };
        let label = self.label.iter().flat_map(|label| [label_flag, label]);
        let arguments = label.chain(force.iter().copied()).chain(self.options.iter().map(String::as_str)).chain([path]);
        (vec![format!("mkfs.{kind}"), format!("mk{kind}")], arguments.map(Into::into).collect())
    }

    fn search<'a>(&self, device: &'a Volume, partitions: &'a [Volume]) -> Verdict<&'a str> {
        // A disk that has partitions is not itself a blank place.
        let is_place = |volume: &&Volume| partitions.is_empty() || volume.contents != Contents::Blank;
        for volume in [device].into_iter().filter(is_place).chain(partitions) {
            if self.target == Target::Any && self.may_replace(volume) || volume.contents == Contents::Blank {
                return Verdict::Do(&volume.path);
            }
            if self.is_made(volume, self.target == Target::Auto) {
                return Verdict::Keep(format!("already has the filesystem, on {}", volume.path));
            }
        }
        Verdict::Refuse("has neither that filesystem nor a blank place for it".into())
    }

    fn exactly<'a>(&self, volume: &'a Volume) -> Verdict<&'a str> {
        let found = match &volume.contents {
            Contents::Blank => return Verdict::Do(&volume.path),
            _ if self.overwrite => return Verdict::Do(&volume.path),
            _ if self.is_made(volume, true) => {
                return Verdict::Keep(format!("already has the filesystem, on {}", volume.path));
            }
            _ if self.may_replace(volume) => return Verdict::Do(&volume.path),
            Contents::Filesystem { kind, .. } if Some(kind) == self.kind.as_ref() => {
                format!("{kind} with another label")
            }
            Contents::Filesystem { kind: what, .. } | Contents::Other(what) => what.clone(),
        };
        Verdict::Refuse(format!("holds {found} on {}, which is not formatted without `overwrite: true`", volume.path))
    }

    fn is_made(&self, volume: &Volume, with_label: bool) -> bool {
        let Contents::Filesystem { kind, label } = &volume.contents else { return false };
        // blkid puts a backslash before a space or a quote.
        let plain = |label: &Option<String>| label.as_ref().map(|label| label.replace('\\', ""));
        Some(kind) == self.kind.as_ref() && (!with_label || plain(label) == plain(&self.label))
    }

    fn may_replace(&self, volume: &Volume) -> bool {
        matches!(&volume.contents, Contents::Filesystem { kind, .. } if Some(kind) == self.replace.as_ref())
    }
}

impl fmt::Display for Formatting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "make {}", self.kind.as_deref().unwrap_or("a filesystem"))?;
        self.label.iter().try_for_each(|label| write!(f, " labelled {label}"))?;
        self.command.iter().try_for_each(|_| write!(f, " with the given command"))?;
        let device = &self.device;
        match self.target {
            Target::Any | Target::Auto => write!(f, " in the first blank place on {device}, unless it is there")?,
            Target::Whole => write!(f, " on {device}")?,
            Target::Partition(number) => write!(f, " on partition {number} of {device}")?,
        }
        match (self.target, &self.replace) {
            (Target::Whole | Target::Partition(_), _) if self.overwrite => f.write_str(", DESTROYING what it holds"),
            (Target::Auto, _) | (Target::Any, None) => Ok(()),
            (_, Some(kind)) => write!(f, ", DESTROYING any {kind}"),
            (_, None) => f.write_str(", if it is blank"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ext4(target: Target) -> Formatting {
        let (kind, label) = (Some("ext4".into()), Some("my data".into()));
        Formatting {
            device: "d".into(),
            target,
            kind,
            label,
            options: vec![],
            command: None,
            overwrite: false,
            replace: None,
        }
    }

    /// The disk and then its partitions, each as `type:label`, `?` or nothing.
    fn verdict(formatting: &Formatting, contents: &[&str]) -> String {
        let volumes = contents.iter().enumerate().map(|(index, text)| Volume {
            path: format!("n1p{index}"),
            contents: match text.split_once(':') {
                Some((kind, label)) => Contents::Filesystem { kind: kind.into(), label: Some(label.into()) },
                None if text.is_empty() => Contents::Blank,
                None => Contents::Other((*text).into()),
            },
        });
        let volumes: Vec<_> = volumes.collect();
        match formatting.decide(&volumes[0], &volumes[1..]) {
            Verdict::Do(path) => path.into(),
            Verdict::Keep(_) => "keep".into(),
            Verdict::Refuse(_) => "refuse".into(),
        }
    }

    // EBS-3
    #[test]
    fn without_overwrite_only_a_blank_place_is_ever_formatted() {
        for target in [Target::Any, Target::Auto, Target::Whole, Target::Partition(1)] {
            for held in ["xfs:my data", "ext4:other", "ext4:my\\ data", "crypto_LUKS:", "?"] {
                for disk in [&[held][..], &["", held]] {
                    let verdict = verdict(&ext4(target), disk);
                    assert!(verdict == "keep" || verdict == "refuse", "{target:?} {disk:?}: {verdict}");
                }
            }
        }
    }

    #[test]
    fn each_target_finds_its_place() {
        for (target, disk, expected) in [
            (Target::Any, &[""][..], "n1p0"),
            (Target::Any, &["", "xfs:a", ""], "n1p2"),
            (Target::Any, &["", "ext4:other", ""], "keep"),
            (Target::Auto, &["", "ext4:other", ""], "n1p2"),
            (Target::Auto, &["ext4:my\\ data"], "keep"),
            (Target::Whole, &[""], "n1p0"),
            (Target::Whole, &["ext4:my\\ data"], "keep"),
            (Target::Whole, &["", ""], "refuse"),
            (Target::Partition(2), &["", "", ""], "n1p2"),
            (Target::Partition(3), &["", "", ""], "refuse"),
        ] {
            assert_eq!(verdict(&ext4(target), disk), expected, "{target:?} {disk:?}");
        }
    }

    #[test]
    fn overwrite_and_replace_fs_destroy_only_what_they_name() {
        let overwrite = |target| Formatting { overwrite: true, ..ext4(target) };
        assert_eq!(verdict(&overwrite(Target::Whole), &["", "xfs:a"]), "n1p0");
        assert_eq!(verdict(&overwrite(Target::Partition(1)), &["", "ext4:my data"]), "n1p1");
        assert_eq!(verdict(&overwrite(Target::Any), &["xfs:a"]), "refuse");
        let replace = |target| Formatting { replace: Some("ntfs".into()), ..ext4(target) };
        assert_eq!(verdict(&replace(Target::Any), &["", "xfs:a", "ntfs:b"]), "n1p2");
        assert_eq!(verdict(&replace(Target::Auto), &["ntfs:b"]), "refuse");
    }

    #[test]
    fn the_command_is_mkfs_or_the_one_given() {
        let with_options = Formatting { options: vec!["-m0".into()], ..ext4(Target::Any) };
        assert_eq!(with_options.mkfs("/dev/x").1, ["-L", "my data", "-F", "-m0", "/dev/x"]);
        let command = Some("mkfs -t %(filesystem)s -L '%(label)s' %(device)s 5%%".into());
        assert_eq!(Formatting { command, ..with_options }.mkfs("/dev/x").1[1], "mkfs -t ext4 -L 'my data' /dev/x 5%");
    }
}
