//! `mounts` and `swap`: our lines in /etc/fstab, which replace those of an earlier instance.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{
        Machine, SystemOp, decide,
        devices::Names,
        or_skip,
        swap::{MIB, SwapFile, parse_size},
    },
};

const KEYS: &[&str] = &["mounts", "mount_default_fields", "swap", "device_aliases"];
pub const MODULE: Module = Module::new("mounts", Stage::Network, Frequency::Instance, KEYS, plan);

const FSTAB: &str = "/etc/fstab";
const MARK: &str = "comment=cloudconfig";

/// Device, directory, type, options, dump and pass. A row with no directory cancels earlier ones for its device.
type Row = [Option<String>; 6];

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let names = Names::read(config, facts)?;
    let options = match facts.distro.name.as_str() {
        "amazon" => "defaults,nofail",
        _ => "defaults,nofail,x-systemd.after=cloud-init-network.service,_netdev",
    };
    let row = |fields: [&str; 6]| fields.map(|field| (!field.is_empty()).then(|| field.to_owned()));
    let defaults = read_row(&config.get("mount_default_fields"), &row(["", "", "auto", options, "0", "2"]))?;
    let read = |entry: &Field<'_>| {
        let row = read_row(entry, &defaults)?;
        // These work, but cloud-init's schema has only text, and its status says so.
        let is_text = |field: &Field<'_>| field.value().is_some_and(|value| value.to_json().is_string());
        if !entry.items()?.iter().all(is_text) {
            entry.deprecated("[device]` to cancel a mount, and text in each field, such as `'0'");
        }
        if row[0].is_some() { Ok(row) } else { Err(entry.error("names no device")) }
    };
    let rows: Vec<_> = config.get("mounts").items()?.iter().filter_map(|entry| or_skip(entry, read(entry))).collect();
    let mut implied =
        vec![row(["ephemeral0", "/mnt", "auto", options, "0", "2"]), row(["swap", "none", "swap", "sw", "0", "0"])];
    implied.retain(|row| names.knows(device(row)));
    let swap = config.get("swap");
    let swap = or_skip(&swap, swap_file(&swap)).flatten();
    if rows.is_empty() && implied.is_empty() && swap.is_none() {
        return Ok(Vec::new());
    }
    let proviso = if implied.is_empty() { "" } else { "with the instance's own disks too, if they are there" };
    Ok(vec![decide(proviso, move |machine| {
        Ok(operations(&resolve(&rows, &implied, &names, machine), swap.clone(), machine))
    })])
}

fn read_row(entry: &Field<'_>, defaults: &Row) -> Result<Row> {
    let (fields, mut row) = (entry.items()?, defaults.clone());
    if fields.len() > row.len() {
        return Err(entry.error("has more than the 6 fields of a line of fstab"));
    }
    for (slot, field) in row.iter_mut().zip(fields) {
        if let Some(text) = field.text()?.map(str::trim).filter(|text| !text.is_empty()) {
            *slot = Some(text.to_owned());
        }
    }
    Ok(row)
}

fn swap_file(swap: &Field<'_>) -> Result<Option<SwapFile>> {
    let (path, size, max_size) = (swap.map()?.get("filename"), swap.get("size"), swap.get("maxsize"));
    let bytes = |field: &Field<'_>| {
        let parse = |text| parse_size(text).ok_or_else(|| field.error("must be a size, such as 512M or 2G"));
        field.text()?.filter(|text| *text != "auto").map(parse).transpose()
    };
    let file = SwapFile {
        path: path.text_or("/swap.img")?.into(),
        size: bytes(&size)?,
        max_size: bytes(&max_size)?,
        then: vec![],
    };
    match file.size {
        _ if size.value().is_none() || file.size == Some(0) || file.path.is_empty() => Ok(None),
        Some(..MIB) => Err(size.error("is in bytes, and is less than 1M")),
        _ if !file.path.starts_with('/') => Err(path.error("must be an absolute path")),
        _ => Ok(Some(file)),
    }
}

fn device(row: &Row) -> &str {
    row[0].as_deref().unwrap_or_default()
}

fn resolve(rows: &[Row], implied: &[Row], names: &Names, machine: &dyn Machine) -> Vec<[String; 6]> {
    let fstab = machine.text(FSTAB).unwrap_or_default();
    let is_in_fstab = |path: &str| foreign_lines(&fstab).any(|line| line.split_whitespace().next() == Some(path));
    let found = |row: &Row| {
        let mut row = row.clone();
        row[0] = Some(names.mountable(device(&row), machine)?);
        Some(row)
    };
    let mut rows: Vec<_> = rows.iter().map(|row| found(row).unwrap_or_else(|| row.clone())).collect();
    for row in implied.iter().filter_map(found) {
        if !is_in_fstab(device(&row)) && !rows.iter().any(|other| device(other) == device(&row)) {
            rows.push(row);
        }
    }
    let is_cancelled = |index: usize| rows[index..].iter().any(|row| row[0] == rows[index][0] && row[1].is_none());
    (0..rows.len())
        .filter(|index| !is_cancelled(*index))
        .map(|index| rows[index].clone().map(Option::unwrap_or_default))
        .collect()
}

/// The swap file comes after the mounts, because it may be on one of them.
fn operations(rows: &[[String; 6]], swap: Option<SwapFile>, machine: &dyn Machine) -> Vec<Op> {
    let mut lines: Vec<_> =
        rows.iter().map(|[a, b, c, options, e, f]| line([a, b, c, &format!("{options},{MARK}"), e, f])).collect();
    let mut ops = Vec::new();
    if !rows.is_empty() {
        let folders = rows.iter().map(|row| row[1].replace("\\040", " ")).filter(|folder| folder.starts_with('/'));
        ops.extend(folders.map(|folder| Op::Folder(folder).or_warn()));
        // Not the options, which may hold a password.
        let purpose: Vec<_> =
            rows.iter().map(|[device, folder, kind, ..]| format!("{device} on {folder} ({kind})")).collect();
        ops.push(edit_fstab(purpose.join(", "), lines.clone()));
        // Lines that were there at power-on are systemd's, and a race with it can mount a tmpfs twice.
        ops.extend((!is_in_place(&lines, machine)).then(|| Op::run(["mount", "-a", "-O", MARK])));
    }
    if rows.iter().any(|row| row[2] == "swap") {
        ops.push(Op::run(["swapon", "-a"]));
    }
    if let Some(swap) = swap {
        lines.push(line([&swap.path, "none", "swap", "sw", "0", "0"]));
        let then = vec![edit_fstab(format!("swap on {}", swap.path), lines), Op::run(["swapon", "-a"])];
        ops.push(SystemOp::Swap(SwapFile { then, ..swap }).into());
    }
    if ops.is_empty() {
        return ops;
    }
    ops.push(Op::systemctl(["daemon-reload"]));
    vec![Op::Each(ops)]
}

/// Whether fstab has these lines already, and each is mounted.
fn is_in_place(lines: &[String], machine: &dyn Machine) -> bool {
    fn folder(line: &str) -> Option<&str> {
        line.split_whitespace().nth(1).filter(|folder| folder.starts_with('/'))
    }
    let [fstab, mounted] = [FSTAB, "/proc/self/mounts"].map(|path| machine.text(path).unwrap_or_default());
    let is_mounted = |wanted| mounted.lines().any(|line| folder(line) == Some(wanted));
    fstab.lines().filter(|line| line.contains(MARK)).eq(lines)
        && lines.iter().filter_map(|line| folder(line)).all(is_mounted)
}

fn line(fields: [&str; 6]) -> String {
    fields.map(|field| field.replace(' ', "\\040").replace('\t', "\\011").replace('\n', "\\012")).join("\t")
}

fn foreign_lines(fstab: &str) -> impl Iterator<Item = &str> {
    fstab.lines().filter(|line| !line.contains(MARK) && !line.trim().is_empty())
}

/// The swap file's line has no mark, so it is known by its text.
fn edit_fstab(purpose: String, ours: Vec<String>) -> Op {
    Op::edit(FSTAB, purpose, move |old| {
        let kept = foreign_lines(old.unwrap_or_default()).filter(|line| !ours.iter().any(|our| our == line));
        Some(kept.chain(ours.iter().map(String::as_str)).map(|line| format!("{line}\n")).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        facts::Distro,
        system::fake::Fake,
        testing::{plan, plan_with},
    };

    fn fstab(yaml: &str, before: &str) -> String {
        let mut facts = Facts::example(Distro::named("amazon").unwrap());
        facts.instance.meta_data["block-device-mapping"] = serde_json::json!({"ephemeral0": "sdb"});
        let machine = Fake(&[("/dev/xvdb", ""), ("/dev/xvdc", ""), ("/dev/xvdc1", ""), (FSTAB, before)]);
        machine.settle(plan_with(MODULE, &facts, yaml)).file(FSTAB, Some(before)).unwrap().replace('\t', " ")
    }

    #[test]
    fn rows_are_filled_in_and_replace_only_our_earlier_ones() {
        let before = "LABEL=/ / xfs defaults 1 1\n\n/dev/old /old auto comment=cloudconfig 0 2\n";
        assert_eq!(
            fstab("mounts: [[xvdc, /my data], ['nfs:/x', /x, nfs, ro, null, 0]]", before),
            "LABEL=/ / xfs defaults 1 1\n\
             /dev/xvdc1 /my\\040data auto defaults,nofail,comment=cloudconfig 0 2\n\
             nfs:/x /x nfs ro,comment=cloudconfig 0 0\n\
             /dev/xvdb /mnt auto defaults,nofail,comment=cloudconfig 0 2\n"
        );
    }

    #[test]
    fn the_instance_store_goes_to_mnt_unless_it_is_spoken_for() {
        assert_eq!(fstab("mounts: [[ephemeral0, null]]", ""), "");
        assert_eq!(fstab("mounts: [[xvdb, /a], [ephemeral0]]", ""), "");
        assert_eq!(fstab("{}", "/dev/xvdb /a auto\n"), "/dev/xvdb /a auto\n");
        let yaml = "mounts: [[ephemeral0, /a]]\nmount_default_fields: [null, null, xfs, ro, '0', '0']";
        assert_eq!(fstab(yaml, ""), "/dev/xvdb /a xfs ro,comment=cloudconfig 0 0\n");
    }

    #[test]
    fn a_swap_file_is_made_after_the_mounts_and_listed_once() {
        let planned = plan(MODULE, "debian", "mounts: [[LABEL=d, /d]]\nswap: {filename: /d/swap, size: 1G}");
        let at = |start| planned.lines().iter().position(|line| line.trim().starts_with(start)).unwrap();
        assert!(at("run mount -a") < at("make the swap file /d/swap (1024 MiB)"));
        let first = planned.file(FSTAB, None).unwrap();
        assert!(first.ends_with("_netdev,comment=cloudconfig\t0\t2\n/d/swap\tnone\tswap\tsw\t0\t0\n"), "{first}");
        assert_eq!(planned.file(FSTAB, Some(&first)).unwrap(), first);
    }

    #[test]
    fn a_new_instance_does_not_mount_again_what_is_mounted() {
        let yaml = "mounts: [[tmpfs, /a, tmpfs]]";
        let fstab = plan(MODULE, "debian", yaml).file(FSTAB, None).unwrap();
        let mounts = |fstab: &str, mounted: &str| {
            let planned = Fake(&[(FSTAB, fstab), ("/proc/self/mounts", mounted)]).plan(MODULE, "debian", yaml);
            planned.lines().contains(&"run mount -a -O comment=cloudconfig".into())
        };
        let mounted = "tmpfs /a tmpfs rw 0 0\n";
        assert_eq!([mounts(&fstab, mounted), mounts(&fstab, ""), mounts("", mounted)], [false, true, true]);
    }

    #[test]
    fn faulty_rows_and_sizes_are_reported() {
        for yaml in ["mounts: [/dev/a]", "mounts: [[]]", "swap: {size: lots}", "swap: {size: 512}", "swap: 1G"] {
            let planned = Fake(&[]).plan(MODULE, "debian", yaml);
            assert_eq!((planned.notices.len(), planned.lines().len()), (1, 0), "{yaml}");
        }
    }
}
