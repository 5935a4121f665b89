//! Disks that can be partitioned. Tools look a disk up in sysfs, so its device has the kernel's name, and the name
//! that was asked for is a link, as udev makes on Amazon Linux.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::run;

pub struct LinkedDisk {
    name: String,
    kernel_name: String,
    /// The device numbers that the node has, by partition number. The whole disk's is empty.
    shown: BTreeMap<String, String>,
}

impl LinkedDisk {
    pub fn attach(name: &str, file: &Path) -> Result<Self> {
        let device = run(&["losetup", "--find", "--show", "--partscan", &file.to_string_lossy()], "")?;
        // Not every kernel reads partition tables. This fails on a disk that has none.
        run(&["partx", "--update", device.trim()], "").ok();
        let kernel_name = device.trim().trim_start_matches("/dev/").into();
        Ok(Self { name: name.into(), kernel_name, shown: BTreeMap::new() })
    }

    /// Brings a node's `/dev` into line with the partitions that the kernel knows.
    pub fn show(&mut self, dev: &Path) -> Result<()> {
        let folder = Path::new("/sys/block").join(&self.kernel_name);
        let mut known = BTreeMap::from([(String::new(), fs::read_to_string(folder.join("dev"))?)]);
        for entry in fs::read_dir(folder)?.flatten() {
            let read = |name: &str| fs::read_to_string(entry.path().join(name)).ok();
            known.extend(read("partition").map(|number| number.trim().to_owned()).zip(read("dev")));
        }
        let device = |partition: &str| match partition {
            "" => self.kernel_name.clone(),
            number => format!("{}p{number}", self.kernel_name),
        };
        let links = |partition: &str, numbers: &str| {
            [(format!("{}{partition}", self.name), ""), (format!("block/{}", numbers.trim()), "../")]
        };
        for (partition, numbers) in self.shown.extract_if(.., |number, shown| known.get(number) != Some(shown)) {
            fs::remove_file(dev.join(device(&partition)))?;
            links(&partition, &numbers).iter().try_for_each(|(link, _)| fs::remove_file(dev.join(link)))?;
        }
        for (partition, numbers) in known.iter().filter(|(number, _)| !self.shown.contains_key(*number)) {
            fs::create_dir_all(dev.join("block"))?;
            for (link, up) in links(partition, numbers) {
                symlink(format!("{up}{}", device(partition)), dev.join(link))?;
            }
            let (major, minor) = numbers.trim().split_once(':').context("no device number")?;
            let number = makedev(major.parse()?, minor.parse()?);
            mknod(&dev.join(device(partition)), SFlag::S_IFBLK, Mode::from_bits_truncate(0o660), number)?;
        }
        self.shown = known;
        Ok(())
    }
}
