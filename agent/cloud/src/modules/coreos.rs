//! Container Linux's `coreos:` key: systemd units, and the settings of etcd, fleet, flannel and locksmith.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage, Standing},
    op::Op,
};

pub const MODULE: Module =
    Module::new("coreos", Stage::Final, Frequency::Always, &["coreos"], plan).standing(Standing::Unlisted);

const COMMANDS: [&str; 7] =
    ["start", "stop", "restart", "reload", "try-restart", "reload-or-restart", "reload-or-try-restart"];
/// The key, its service, and what its variables start with.
const SERVICES: [(&str, &str, &str); 4] = [
    ("etcd", "etcd", "ETCD"),
    ("etcd2", "etcd2", "ETCD"),
    ("fleet", "fleet", "FLEET"),
    ("locksmith", "locksmithd", "LOCKSMITHD"),
];

struct Unit<'a> {
    name: &'a str,
    content: &'a str,
    drop_ins: Vec<(&'a str, &'a str)>,
    runtime: bool,
    enable: bool,
    mask: bool,
    command: Option<&'a str>,
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let coreos = config.get("coreos").map()?;
    if !coreos.is_present() {
        return Ok(Vec::new());
    }
    // These two are for Container Linux's own updater.
    coreos.get("update").unsupported();
    coreos.get("oem").unsupported();

    let mut ops = vec![record_addresses(facts)];
    let flannel = variables(&coreos.get("flannel"), "FLANNELD")?;
    if !flannel.is_empty() {
        ops.push(Op::write("/run/flannel/options.env", flannel.join("\n") + "\n", 0o644));
    }
    let mut settings = Vec::new();
    for (key, service, prefix) in SERVICES {
        let lines: String = variables(&coreos.get(key), prefix)?.iter().map(|it| environment_line(it)).collect();
        if !lines.is_empty() {
            let path = format!("/run/systemd/system/{service}.service.d/20-cloudinit.conf");
            settings.push(Op::write(path, format!("[Service]\n{lines}"), 0o644));
        }
    }
    let units = coreos.get("units").items()?.iter().map(Unit::read).collect::<Result<Vec<_>>>()?;
    if units.is_empty() && settings.is_empty() {
        return Ok(ops);
    }

    // A mask is a link where the unit's file goes, so an earlier one must go first.
    ops.extend(for_units("unmask", &units, |unit| !unit.mask));
    ops.extend(settings.into_iter().chain(units.iter().flat_map(Unit::files)));
    let mut actions = for_units("enable", &units, |unit| unit.enable && !unit.mask);
    actions.push(Op::systemctl(["daemon-reload"]));
    if units.iter().any(Unit::is_network) {
        actions.push(Op::systemctl(["restart", "systemd-networkd.service"]));
    }
    let services = units.iter().filter(|unit| !unit.is_network());
    actions.extend(services.filter_map(|unit| Some(Op::systemctl([unit.command?, unit.name]))));
    ops.push(Op::Each(actions));
    Ok(ops)
}

impl<'a> Unit<'a> {
    fn read(field: &Field<'a>) -> Result<Self> {
        let field = field.map()?;
        let drop_in =
            |field: &Field<'a>| Ok((file_name(&field.map()?.get("name"))?, field.get("content").text_or("")?));
        let command = field.get("command").text()?.filter(|command| !command.is_empty());
        if command.is_some_and(|command| !COMMANDS.contains(&command)) {
            return Err(field.get("command").error(format!("must be one of {}", COMMANDS.join(", "))));
        }
        Ok(Self {
            name: file_name(&field.get("name"))?,
            content: field.get("content").text_or("")?,
            drop_ins: field.loose("drop_ins").items()?.iter().map(drop_in).collect::<Result<_>>()?,
            runtime: field.get("runtime").flag(false),
            enable: field.get("enable").flag(false),
            mask: field.get("mask").flag(false),
            command,
        })
    }

    fn is_network(&self) -> bool {
        [".network", ".netdev", ".link"].iter().any(|suffix| self.name.ends_with(suffix))
    }

    fn files(&self) -> Vec<Op> {
        let top = if self.runtime { "run" } else { "etc" };
        let path = format!("/{top}/systemd/{}/{}", if self.is_network() { "network" } else { "system" }, self.name);
        let drop_ins = self.drop_ins.iter().filter(|(_, content)| !content.is_empty());
        let mut ops: Vec<_> =
            drop_ins.map(|(name, content)| Op::write(format!("{path}.d/{name}"), *content, 0o644)).collect();
        if self.mask {
            ops.insert(0, Op::Link { path, target: "/dev/null".into() });
        } else if !self.content.is_empty() {
            ops.insert(0, Op::write(path, self.content, 0o644));
        }
        ops
    }
}

/// One call for the units under `/etc`, and one for those under `/run`.
fn for_units(verb: &str, units: &[Unit], is_wanted: impl Fn(&Unit) -> bool) -> Vec<Op> {
    let call = |runtime: bool| {
        let chosen = units.iter().filter(|unit| unit.runtime == runtime && !unit.is_network() && is_wanted(unit));
        let names: Vec<_> = chosen.map(|unit| unit.name).collect();
        let words = [verb, "--no-reload"].into_iter().chain(runtime.then_some("--runtime"));
        (!names.is_empty()).then(|| Op::systemctl(words.chain(names)))
    };
    [false, true].into_iter().filter_map(call).collect()
}

fn file_name<'a>(field: &Field<'a>) -> Result<&'a str> {
    let name = field.required_text()?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
    if name.is_empty() || name.starts_with(['-', '.']) || !name.chars().all(is_allowed) {
        return Err(field.error("must be a file name of letters, digits and `:-_.@\\`, such as web.service"));
    }
    Ok(name)
}

/// Each as `NAME=value`.
fn variables(section: &Field<'_>, prefix: &str) -> Result<Vec<String>> {
    let mut variables = Vec::new();
    for (key, field) in section.entries()? {
        let (key, Some(value)) = (key.replace('-', "_").to_ascii_uppercase(), field.text()?) else { continue };
        if value.contains('\n') || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(field.error("must be one line, under a key of letters, digits and hyphens"));
        }
        let prefix = if prefix == "LOCKSMITHD" && key.starts_with("WINDOW_") { "REBOOT" } else { prefix };
        variables.push(format!("{prefix}_{key}={value}"));
    }
    Ok(variables)
}

/// `%` stays as it is: these files use specifiers such as `%H`.
fn environment_line(variable: &str) -> String {
    format!("Environment=\"{}\"\n", variable.replace('\\', "\\\\").replace('"', "\\\""))
}

fn record_addresses(facts: &Facts) -> Op {
    let names = ["private_ipv4", "public_ipv4", "private_ipv6", "public_ipv6"];
    let variables = names.map(|name| {
        (format!("COREOS_{}=", name.to_ascii_uppercase()), facts.instance.address(name).map(str::to_owned))
    });
    Op::edit("/etc/environment", "record the instance's addresses", move |old| {
        let is_ours = |line: &str| variables.iter().any(|(start, _)| line.starts_with(start));
        let kept = old.unwrap_or_default().lines().filter(|line| !is_ours(line)).map(|line| format!("{line}\n"));
        let ours = variables.iter().filter_map(|(start, address)| Some(format!("{start}{}\n", address.as_ref()?)));
        Some(kept.chain(ours).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn units_are_placed_then_reloaded_once_then_commanded_in_order() {
        let planned = testing::plan(
            MODULE,
            "debian",
            "coreos: {units: [
               {name: b.service, command: restart, enable: true, content: B, drop-ins: [{name: 1.conf, content: D}]},
               {name: 10-eth.network, content: N, enable: true, command: start, runtime: true},
               {name: a.timer, command: start, runtime: yes, enable: yes},
               {name: old.service, mask: true, command: stop}]}",
        );
        let expected = [
            "edit /etc/environment: record the instance's addresses",
            "systemctl unmask --no-reload b.service",
            "systemctl unmask --no-reload --runtime a.timer",
            "write /etc/systemd/system/b.service (0644, 1 bytes)",
            "write /etc/systemd/system/b.service.d/1.conf (0644, 1 bytes)",
            "write /run/systemd/network/10-eth.network (0644, 1 bytes)",
            "link /etc/systemd/system/old.service to /dev/null",
            "systemctl enable --no-reload b.service",
            "systemctl enable --no-reload --runtime a.timer",
            "systemctl daemon-reload",
            "systemctl restart systemd-networkd.service",
            "systemctl restart b.service",
            "systemctl start a.timer",
            "systemctl stop old.service",
        ];
        assert_eq!((planned.lines(), planned.notices), (expected.map(String::from).to_vec(), vec![]));
    }

    #[test]
    fn settings_become_environment_variables() {
        let yaml = r#"coreos: {etcd2: {data-dir: 'a"b', debug: off}, flannel: {interface: eth0},
                               locksmith: {window_start: '04:00', group: g}, update: {group: beta}}"#;
        let planned = testing::plan(MODULE, "debian", yaml);
        let drop_in = |unit| planned.file(&format!("/run/systemd/system/{unit}.service.d/20-cloudinit.conf"), None);
        let etcd = "[Service]\nEnvironment=\"ETCD_DATA_DIR=a\\\"b\"\nEnvironment=\"ETCD_DEBUG=off\"\n";
        let locksmith = "[Service]\nEnvironment=\"REBOOT_WINDOW_START=04:00\"\nEnvironment=\"LOCKSMITHD_GROUP=g\"\n";
        assert_eq!([drop_in("etcd2").unwrap(), drop_in("locksmithd").unwrap()], [etcd, locksmith]);
        assert_eq!(planned.file("/run/flannel/options.env", None).unwrap(), "FLANNELD_INTERFACE=eth0\n");
        let environment = planned.file("/etc/environment", Some("COREOS_PUBLIC_IPV4=old\nA=b")).unwrap();
        assert_eq!(environment, "A=b\nCOREOS_PRIVATE_IPV4=10.0.0.10\nCOREOS_PUBLIC_IPV4=203.0.113.10\n");
        assert_eq!(planned.notices, ["`coreos.update` is not supported by berth, and has no effect"]);
    }

    #[test]
    fn a_unit_stays_in_its_folder_and_takes_only_known_commands() {
        let error = |unit| testing::plan(MODULE, "debian", &format!("coreos: {{units: [{unit}]}}")).error.unwrap();
        assert!(error("{name: ../a.service}").starts_with("`coreos.units[0].name` must be a file name"));
        assert!(error("{name: a.service, command: isolate}").starts_with("`coreos.units[0].command` must be one of"));
    }
}
