//! `disk_setup` and `fs_setup`: partition tables and filesystems. As in cloud-init, a failure is a warning.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{
        SystemOp, decide,
        devices::{Names, split_partition},
        filesystem::{Formatting, Target},
        or_skip,
        partitions::{Layout, Partitioning, Share, partition_type},
        sorted,
    },
};

const KEYS: &[&str] = &["disk_setup", "fs_setup", "device_aliases"];
pub const MODULE: Module = Module::new("disk_setup", Stage::Network, Frequency::Instance, KEYS, plan);

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let names = Names::read(config, facts)?;
    let (disks, filesystems) = (config.get("disk_setup"), config.get("fs_setup"));
    let disks = or_skip(&disks, sorted(&disks)).unwrap_or_default();
    let disks: Vec<_> = disks.iter().filter_map(|(name, disk)| or_skip(disk, partitioning(name, disk))?).collect();
    let filesystems = or_skip(&filesystems, filesystems.items()).unwrap_or_default();
    let filesystems: Vec<_> = filesystems.iter().filter_map(|entry| or_skip(entry, formatting(entry))).collect();
    if disks.is_empty() && filesystems.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![decide("", move |machine| {
        let path = |name| names.path(name, machine);
        let disks = disks.iter().map(|it| SystemOp::Partition(Partitioning { device: path(&it.device), ..it.clone() }));
        let filesystems =
            filesystems.iter().map(|it| SystemOp::Format(Formatting { device: path(&it.device), ..it.clone() }));
        Ok(disks.chain(filesystems).map(|op| Op::from(op).or_warn()).collect())
    })])
}

fn partitioning(name: &str, disk: &Field<'_>) -> Result<Option<Partitioning>> {
    let (table, layout) = (disk.map()?.get("table_type"), disk.get("layout"));
    let overwrite = disk.get("overwrite").flag(false);
    let is_gpt = match table.text_or("mbr")? {
        "mbr" => false,
        "gpt" => true,
        _ => return Err(table.error("must be mbr or gpt")),
    };
    let layout = match layout.value() {
        None => return Ok(None),
        Some(value) if value.boolean() == Some(false) || value.list().is_some_and(<[_]>::is_empty) => return Ok(None),
        Some(value) if value.boolean() == Some(true) => Layout::Whole,
        Some(value) if value.text().is_some_and(|text| text.eq_ignore_ascii_case("remove")) => Layout::Remove,
        Some(_) => Layout::Shares(shares(&layout, is_gpt)?),
    };
    Ok(Some(Partitioning { device: name.into(), is_gpt, layout, overwrite }))
}

fn shares(layout: &Field<'_>, is_gpt: bool) -> Result<Vec<Share>> {
    let share = |item: &Field<'_>| {
        let parts = item.one_or_more();
        let percent = parts.first().and_then(|percent| percent.value()?.number());
        let percent = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0 && parts.len() <= 2);
        let percent = percent.ok_or_else(|| item.error("must be a percentage, or [percentage, type]"))?;
        let kind = parts.get(1).map(|kind| {
            partition_type(kind.required_text()?, is_gpt)
                .ok_or_else(|| kind.error("must be a partition type, such as 83, or for gpt a GUID"))
        });
        Ok(Share { percent, kind: kind.transpose()? })
    };
    let shares = layout.items()?.iter().map(share).collect::<Result<Vec<_>>>()?;
    if shares.len() > if is_gpt { 128 } else { 4 } {
        return Err(layout.error("has too many partitions: mbr holds 4, and gpt 128"));
    }
    if shares.iter().rev().skip(1).map(|share| share.percent).sum::<f64>() >= 100.0 {
        return Err(layout.error("leaves no room for its last partition"));
    }
    Ok(shares)
}

fn formatting(entry: &Field<'_>) -> Result<Formatting> {
    let text = |key| Ok(entry.get(key).text()?.filter(|text| !text.is_empty()).map(String::from));
    let (device, dotted) = split_partition(entry.map()?.get("device").required_text()?);
    let (partition, command, options) = (entry.get("partition"), entry.get("cmd"), entry.get("extra_opts"));
    if dotted.is_some() && partition.is_present() {
        partition.warn("has no effect, because `device` names the partition");
    }
    let target = match dotted.unwrap_or(partition.text_or("any")?).to_lowercase().as_str() {
        "any" => Target::Any,
        "auto" => Target::Auto,
        "none" | "" | "0" => Target::Whole,
        number => {
            Target::Partition(number.parse().map_err(|_| partition.error("must be a number, auto, any or none"))?)
        }
    };
    // A word with spaces in it can only be several options, written as for the shell.
    let words = match options.value().and_then(|options| options.text()) {
        Some(line) => shlex::split(line).ok_or_else(|| options.error("has a quote that is not closed"))?,
        None => options.texts()?,
    };
    let command = if command.is_list() {
        let quoted = command.texts()?.into_iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
        Some(quoted.collect::<Vec<_>>().join(" ")).filter(|line| !line.is_empty())
    } else {
        text("cmd")?
    };
    if command.is_some() && !words.is_empty() {
        options.warn("has no effect, because `cmd` is given");
    }
    let kind = text("filesystem")?;
    if kind.as_ref().map_or(command.is_none(), |kind| kind.contains('/')) {
        return Err(entry.error("needs a `filesystem`, such as ext4, or a `cmd`"));
    }
    let (label, replace, overwrite) = (text("label")?, text("replace_fs")?, entry.get("overwrite").flag(false));
    let replace = replace.filter(|_| entry.get("replace_fs").value().is_some_and(|kind| kind.boolean().is_none()));
    Ok(Formatting { device: device.into(), target, kind, label, options: words, command, overwrite, replace })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    #[test]
    fn the_plan_says_what_is_made_and_what_is_destroyed() {
        let yaml = "
device_aliases: {data: /dev/nvme1n1}
disk_setup:
  data: {table_type: gpt, layout: [[25, 82], 75], overwrite: true}
  /dev/xvdc: {layout: true}
  /dev/xvdd: {layout: false}
fs_setup:
  - {device: data.2, filesystem: xfs, label: db}
  - {device: xvdc, filesystem: ext4, replace_fs: ntfs}
  - {device: /dev/xvdd, partition: None, cmd: [mkfs.btrfs, '%(device)s'], overwrite: true}
";
        let planned = plan(MODULE, "rhel", yaml);
        assert_eq!(planned.notices, [""; 0]);
        assert_eq!(
            planned.lines(),
            [
                "partition /dev/xvdc (mbr: 100%), if it is blank",
                "partition /dev/nvme1n1 (gpt: 25%, 75%), DESTROYING what it holds",
                "make xfs labelled db on partition 2 of /dev/nvme1n1, if it is blank",
                "make ext4 in the first blank place on /dev/xvdc, unless it is there, DESTROYING any ntfs",
                "make a filesystem with the given command on /dev/xvdd, DESTROYING what it holds",
            ]
        );
    }

    #[test]
    fn a_faulty_entry_is_reported_and_the_others_go_on() {
        for (faulty, named) in [
            ("disk_setup: {b: {layout: [1, 1, 1, 1, 1]}}\nfs_setup: [", "disk_setup.b.layout"),
            ("disk_setup: {b: {layout: [100, 1]}}\nfs_setup: [", "disk_setup.b.layout"),
            ("disk_setup: {b: {layout: [[50, zz]]}}\nfs_setup: [", "disk_setup.b.layout[0][1]"),
            ("disk_setup: {b: {layout: true, table_type: sun}}\nfs_setup: [", "disk_setup.b.table_type"),
            ("fs_setup: [{device: b}, ", "fs_setup[0]"),
            ("fs_setup: [{filesystem: xfs}, ", "fs_setup[0].device"),
            ("fs_setup: [{device: b, filesystem: xfs, partition: first}, ", "fs_setup[0].partition"),
        ] {
            let planned = plan(MODULE, "debian", &format!("{faulty}{{device: /dev/a, filesystem: ext4}}]"));
            assert!(matches!(&planned.notices[..], [notice] if notice.contains(named)), "{:?}", planned.notices);
            assert_eq!(planned.lines().len(), 1, "{faulty}");
        }
    }

    #[test]
    fn a_word_that_is_not_true_gives_no_leave_to_overwrite() {
        let planned = plan(MODULE, "debian", "disk_setup: {/dev/a: {layout: true, overwrite: 'false'}}");
        assert_eq!(planned.lines(), ["partition /dev/a (mbr: 100%), if it is blank"]);
    }
}
