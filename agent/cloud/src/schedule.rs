//! Which modules a stage runs, in what order and how often.

use crate::{
    field::Field,
    module::{Frequency, Module, Stage, Standing},
    modules, report,
};

/// cloud-init's other modules. A list may name them: it is their keys that are reported.
#[rustfmt::skip]
const ABSENT: &[&str] = &[
    "ansible", "apk_configure", "apt_pipelining", "byobu", "chef", "disable_ec2_metadata", "emit_upstart", "fan",
    "grub_dpkg", "install_hotplug", "keyboard", "landscape", "lxd", "mcollective", "migrator", "puppet",
    "raspberry_pi", "refresh_rmc_and_interface", "reset_rmc", "resolv_conf", "rh_subscription", "rightscale_userdata",
    "rsyslog", "salt_minion", "seed_random", "snap", "spacewalk", "ssh_import_id", "ubuntu_advantage",
    "ubuntu_autoinstall", "ubuntu_drivers", "ubuntu_pro", "wireguard", "zypper_add_repo",
];

pub fn of(stage: Stage, config: &Field<'_>) -> Vec<Module> {
    let standing = |wanted: Standing| {
        modules::ALL.iter().copied().filter(move |module| module.stage == stage && module.standing == wanted)
    };
    let mut listed: Vec<_> = match stage.list_key().map(|key| config.get(key)).filter(Field::is_present) {
        Some(list) => list.one_or_more().iter().filter_map(entry).collect(),
        None => standing(Standing::Listed).collect(),
    };
    for module in modules::ALL.iter().filter(|module| module.stage == stage) {
        if let Standing::After(name) = module.standing {
            listed.insert(listed.iter().position(|other| other.name == name).map_or(0, |index| index + 1), *module);
        }
    }
    let opening = standing(Standing::Gate).chain(standing(Standing::Opening));
    opening.chain(listed).chain(standing(Standing::Unlisted)).chain(standing(Standing::Closing)).collect()
}

/// `name`, `[name, frequency]` or `{name, frequency}`.
fn entry(item: &Field<'_>) -> Option<Module> {
    let words = if item.is_map() { vec![item.get("name"), item.get("frequency")] } else { item.one_or_more() };
    words.iter().skip(2).for_each(Field::unsupported);
    let name = words.first()?.text().inspect_err(|_| item.warn("must name a module")).ok()??.trim().replace('-', "_");
    let name = name.trim_start_matches("cc_").trim_end_matches(".py");
    let Some(&module) = modules::ALL.iter().find(|module| module.name == name) else {
        if !ABSENT.contains(&name) && !item.place().in_image {
            let near = report::nearest(name, modules::ALL.iter().map(|module| module.name));
            item.warn(format!(
                "names no module{}",
                near.map(|near| format!(": did you mean `{near}`?")).unwrap_or_default()
            ));
        }
        return None;
    };
    let frequency = match words.get(1).and_then(Field::value).map(|value| value.text().unwrap_or_default().trim()) {
        None => module.frequency,
        Some("always") => Frequency::Always,
        Some("once-per-instance") => Frequency::Instance,
        Some("once") => Frequency::Once,
        Some(_) => {
            item.warn("has a frequency other than always, once-per-instance or once");
            module.frequency
        }
    };
    (module.standing == Standing::Listed).then_some(Module { frequency, ..module })
}
