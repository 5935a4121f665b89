//! From the names that a config gives to disks (`xvdb`, `ephemeral0.1`, an alias) to their paths.

use std::collections::BTreeMap;

use super::Machine;
use crate::{
    facts::Facts,
    field::{Field, Result},
};

#[derive(Debug, Clone, Default)]
pub struct Names {
    aliases: BTreeMap<String, String>,
    /// EC2's block device mapping.
    mapping: BTreeMap<String, String>,
}

impl Names {
    pub fn read(config: &Field<'_>, facts: &Facts) -> Result<Self> {
        let aliases = config.get("device_aliases").entries()?.into_iter();
        let aliases = aliases.map(|(name, device)| Ok((name.to_owned(), device.required_text()?.to_owned())));
        Ok(Self { aliases: aliases.collect::<Result<_>>()?, mapping: facts.instance.block_device_mapping() })
    }

    pub fn knows(&self, name: &str) -> bool {
        self.aliases.contains_key(name) || self.mapped(name).is_some()
    }

    /// Where the disk would be, whether or not it is there.
    pub fn path(&self, name: &str, machine: &dyn Machine) -> String {
        let name = self.aliases.get(name).map_or(name, String::as_str);
        let Some(mapped) = self.mapped(name) else {
            return if is_kernel_name(name) { format!("/dev/{name}") } else { name.into() };
        };
        // The mapping says `sdb` of what a Xen guest calls `xvdb`.
        let mapped = mapped.strip_prefix("/dev/").unwrap_or(mapped);
        let renamed =
            mapped.strip_prefix("sd").into_iter().flat_map(|rest| ["vd", "xvd"].map(|to| format!("{to}{rest}")));
        let mut paths = [mapped.to_owned()].into_iter().chain(renamed).map(|name| format!("/dev/{name}"));
        paths.find(|path| machine.exists(path)).unwrap_or_else(|| format!("/dev/{mapped}"))
    }

    /// The device to mount for a name, if it is there: the partition named, else the first, else the whole disk.
    pub fn mountable(&self, name: &str, machine: &dyn Machine) -> Option<String> {
        let (name, number) = split_partition(if name == "ephemeral" { "ephemeral0" } else { name });
        let disk = self.path(name, machine);
        let partitions = |number: &str| ["", "p", "-part"].map(|infix| format!("{disk}{infix}{number}")).into_iter();
        // `loop1` and `nvme1n1` are not the parents of `loop11` and `nvme1n11`.
        let is_ambiguous = disk.ends_with(|c: char| c.is_ascii_digit());
        let partitions = |number| partitions(number).skip(is_ambiguous.into());
        match number {
            Some(number) => partitions(number).find(|path| machine.is_block_device(path)),
            None if machine.is_block_device(&disk) => {
                partitions("1").find(|path| machine.exists(path)).or(Some(disk.clone()))
            }
            None => None,
        }
    }

    fn mapped(&self, name: &str) -> Option<&str> {
        let old_spelling = || self.mapping.get("ephemeral").filter(|_| name == "ephemeral0");
        self.mapping.get(name).or_else(old_spelling).map(String::as_str)
    }
}

/// `name.2` is the second partition of `name`. Any other dot, as in `/dev/disk/by-path/pci-0000:00:1f.0-nvme-1`, is not.
pub fn split_partition(name: &str) -> (&str, Option<&str>) {
    let is_partition = |suffix: &str| suffix.parse::<u8>().is_ok() || ["auto", "any", "none"].contains(&suffix);
    match name.rsplit_once('.') {
        Some((disk, suffix)) if is_partition(suffix) => (disk, Some(suffix)),
        _ => (name, None),
    }
}

fn is_kernel_name(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let letter = ["xvd", "sd", "vd", "hd"].iter().find_map(|prefix| stem.strip_prefix(prefix));
    letter.is_some_and(|letter| letter.len() == 1) || (stem == "sr" && stem != name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::fake::Fake;

    #[test]
    fn a_name_leads_to_the_device_that_is_there() {
        let pairs = |pairs: &[(&str, &str)]| pairs.iter().map(|(a, b)| (a.to_string(), b.to_string())).collect();
        let names = Names {
            aliases: pairs(&[("data", "/dev/nvme1n1"), ("scratch", "ephemeral0")]),
            mapping: pairs(&[("ephemeral0", "sdb"), ("ephemeral1", "sdd")]),
        };
        let devices = ["/dev/xvdb", "/dev/xvdc", "/dev/xvdc1", "/dev/nvme1n1", "/dev/nvme1n11", "/dev/nvme1n1p2"];
        let devices = devices.map(|device| (device, ""));
        for (name, expected) in [
            ("ephemeral", Some("/dev/xvdb")),
            ("scratch", Some("/dev/xvdb")),
            ("ephemeral1", None),
            ("xvdc", Some("/dev/xvdc1")),
            ("data", Some("/dev/nvme1n1")),
            ("data.2", Some("/dev/nvme1n1p2")),
            ("data.1", None),
            ("LABEL=data", None),
            ("10.0.0.1:/export", None),
        ] {
            assert_eq!(names.mountable(name, &Fake(&devices)).as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn only_a_number_or_a_keyword_after_a_dot_is_a_partition() {
        assert_eq!(split_partition("ephemeral0.auto"), ("ephemeral0", Some("auto")));
        assert_eq!(split_partition("/dev/disk/by-id/nvme-nvme.1d0f-76"), ("/dev/disk/by-id/nvme-nvme.1d0f-76", None));
    }
}
