//! Names each key that no module took.

use crate::{field::Field, modules};

/// cloud-init's top-level keys that berth lacks.
#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ansible", "apk_repos", "apt_pipelining", "autoinstall", "byobu_by_default", "chef", "datasource",
    "datasource_list", "disable_ec2_metadata", "drivers", "fan", "grub-dpkg", "grub_dpkg", "keyboard", "landscape",
    "lxd", "manage_resolv_conf", "manual_cache_clean", "mcollective", "network", "puppet", "random_seed", "reporting",
    "resolv_conf", "rh_subscription", "rpi", "rsyslog", "salt_minion", "snap", "spacewalk", "ssh_import_id",
    "ssh_publish_hostkeys", "ubuntu_advantage", "ubuntu_pro", "unverified_modules", "updates", "vendor_data",
    "wireguard", "zypper",
];

/// Keys with which an image sets up cloud-init itself, and which ask nothing of the instance.
#[rustfmt::skip]
const IMAGE_PLUMBING: &[&str] = &[
    "_log", "datasource", "datasource_list", "def_log_file", "disable_vmware_customization", "log_cfgs", "network",
    "resize_rootfs_tmp", "syslog_fix_perms", "system_info", "unverified_modules", "updates",
];

pub fn leftovers(config: &Field<'_>) {
    let top_keys: Vec<_> = modules::ALL.iter().flat_map(|module| module.keys).chain(UNSUPPORTED).copied().collect();
    for leftover in config.leftovers() {
        let (field, key) = (&leftover.field, leftover.key);
        let top = field.path().split(['.', '[']).next().unwrap_or_default();
        let is_top = field.path() == key;
        if field.place().in_image && IMAGE_PLUMBING.contains(&top) {
            continue;
        }
        if top == "system_info" && !field.path().starts_with("system_info.default_user.")
            || is_top && UNSUPPORTED.contains(&key)
        {
            field.unsupported();
            continue;
        }
        leftover.report(if is_top { &top_keys } else { &[] });
    }
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = word.to_lowercase().replace('-', "_");
    let allowed = (word.len() / 3).clamp(1, 4);
    let plausible = known.filter(|name| *name != word && name.len().abs_diff(word.len()) <= allowed);
    let (distance, name) = plausible.map(|name| (strsim::osa_distance(&plain, name), name)).min()?;
    (distance <= allowed).then_some(name)
}
