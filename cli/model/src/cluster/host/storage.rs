//! A group's disks besides the root volume, and where they may be mounted.

use std::path::Path as FsPath;

use berth_shared::{
    mount::fits_a_unit_name,
    spec::{self, BERTH_DEVICE, BIN_DIR, EFS_MOUNT, ETCD_MOUNT, RoleKind, StoreLayout},
};

use super::Host;
use crate::{
    cluster::{
        disk::Disk,
        group::{Family, Group},
    },
    diagnostic::Severity,
    file::{self, Berths, HostKeys, NodeData},
    read::{findings::Findings, tree::Path},
};

const INSTANCE_STORE_MOUNT: &str = "/mnt/instance-store";
/// An empty disk mounted on or above one of these would hide the running system.
const SYSTEM_FOLDERS: [&str; 14] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc/systemd",
    "/lib",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
    "/var/lib/berth",
    BIN_DIR,
];

impl Host {
    pub(super) fn add_disks(&mut self, keys: &HostKeys, is_etcd: bool, findings: &mut Findings<'_>) {
        for (index, mount) in keys.volume_mounts.iter().enumerate() {
            let at = self.key.at("volumeMounts").at(index);
            let disk = Disk::resolve(&mount.volume, 1, &at, findings);
            self.add_volume(&mount.device, disk, &at.at("device"), findings);
            self.mount_points.push((mount.path.to_string(), at.at("path")));
            let (device, path) = (mount.device.to_string(), mount.path.to_string());
            self.spec.mounts.push(spec::Mount { device, path, filesystem: filesystem(mount.filesystem) });
        }
        for (index, array) in keys.raid0_mounts.iter().enumerate() {
            let at = self.key.at("raid0Mounts").at(index);
            if array.devices.len() < 2 {
                let remedy = "list two or more, or use volumeMounts";
                findings.error(&at.at("devices"), "range", "is too few disks for an array", remedy);
            }
            let disk = Disk::resolve(&array.volume, 1, &at, findings);
            for (index, device) in array.devices.iter().enumerate() {
                self.add_volume(device, disk.clone(), &at.at("devices").at(index), findings);
            }
            self.mount_points.push((array.path.to_string(), at.at("path")));
            let (devices, path) = (array.devices.iter().map(ToString::to_string).collect(), array.path.to_string());
            self.spec.arrays.push(spec::Array { devices, path, filesystem: filesystem(array.filesystem) });
        }
        if let Some(store) = &keys.instance_store {
            self.add_instance_store(store, is_etcd, findings);
        }
    }

    fn add_volume(&mut self, device: &str, disk: Disk, at: &Path, findings: &mut Findings<'_>) {
        if device.chars().last() == BERTH_DEVICE.chars().last() {
            let message = format!("is the same slot as {BERTH_DEVICE}, where a berth's volume is attached");
            findings.error(at, "reserved", message, "use another letter");
        } else if self.volumes.iter().any(|(earlier, _)| earlier == device) {
            findings.error(at, "duplicate", "is the device of another disk", "use another letter");
        }
        self.volumes.push((device.to_owned(), disk));
    }

    fn add_instance_store(&mut self, store: &file::InstanceStore, is_etcd: bool, findings: &mut Findings<'_>) {
        let at = self.key.at("instanceStore");
        if is_etcd && !store.holds.is_empty() {
            findings.error(&at.at("holds"), "conflict", "an etcd member runs no kubelet or containerd", "remove it");
        }
        let folders = [
            (NodeData::Containerd, "/var/lib/containerd"),
            (NodeData::Kubelet, "/var/lib/kubelet"),
            (NodeData::PodLogs, "/var/log/pods"),
        ];
        let held = folders.iter().filter(|(data, _)| store.holds.contains(data));
        let path = store.path.as_deref().unwrap_or(INSTANCE_STORE_MOUNT).to_owned();
        self.mount_points.push((path.clone(), at.at("path")));
        self.spec.instance_store = Some(spec::InstanceStore {
            path,
            filesystem: filesystem(store.filesystem),
            holds: held.map(|(_, folder)| folder.to_string()).collect(),
            layout: StoreLayout::Striped,
            required: true,
        });
    }
}

pub fn add_berth(group: &mut Group, keys: &Berths) {
    let (Some(berth), host) = (&group.berth, &mut group.host) else { return };
    host.mount_points.push((keys.path.to_string(), host.key.at("berths").at("path")));
    host.spec.berth = Some(spec::PoolBerth {
        path: keys.path.to_string(),
        filesystem: filesystem(keys.filesystem),
        address: berth.address,
        volume_gib: berth.volume.gib,
    });
}

pub fn check(group: &Group, findings: &mut Findings<'_>) {
    let Host { spec, mount_points, key, .. } = &group.host;
    // These are mounted last, and would hide whatever is mounted inside them.
    let held =
        spec.instance_store.iter().flat_map(|store| &store.holds).map(|folder| (&**folder, "instanceStore.holds"));
    let covers: Vec<_> = held.chain(spec.efs.as_ref().map(|_| (EFS_MOUNT, "elasticFileSystemId"))).collect();
    for (index, (point, at)) in mount_points.iter().enumerate() {
        check_path(point, group.role.kind() == RoleKind::Etcd, at, findings);
        if let Some(hidden) = SYSTEM_FOLDERS.iter().find(|folder| is_within(folder, point)) {
            findings.error(at, "reserved", format!("would hide {hidden}"), "mount it further down");
        } else if point.contains('$') {
            findings.error(at, "bad-value", "has a `$`, which systemd would expand as it mounts", "leave it out");
        } else if !fits_a_unit_name(point) {
            findings.error(at, "limit", "is too long for systemd to name a mount unit after it", "shorten it");
        } else if mount_points[..index].iter().any(|(earlier, _)| earlier == point) {
            findings.error(at, "duplicate", "is where another disk is mounted", "change or remove one of the two");
        } else if let Some((folder, key)) = covers.iter().find(|(folder, _)| is_within(point, folder)) {
            findings.error(at, "conflict", format!("{key} takes {folder} and all under it"), "choose another path");
        }
    }
    if spec.instance_store.is_some()
        && let Some(name) = group.instance_types().into_iter().find(|name| has_only_ebs(name))
    {
        let message = format!("{name} has no NVMe instance store, so its nodes would fail to boot");
        let remedy = "choose a type that has one, such as m6id.large, or remove instanceStore";
        findings.add(Severity::Warning, &key.at("instanceStore"), "instance-store", message, remedy);
    }
}

/// The general families show their own disks with a `d` after the generation. For the others, the node finds out.
fn has_only_ebs(instance_type: &str) -> bool {
    let Family { series, options, .. } = Family::of(instance_type);
    ["a", "c", "m", "r", "t"].contains(&series) && !options.contains('d')
}

fn filesystem(filesystem: file::Filesystem) -> spec::Filesystem {
    match filesystem {
        file::Filesystem::Ext4 => spec::Filesystem::Ext4,
        file::Filesystem::Xfs => spec::Filesystem::Xfs,
    }
}

pub fn check_path(text: &str, is_etcd: bool, path: &Path, findings: &mut Findings<'_>) {
    if text.split('/').any(|part| part == "." || part == ".." || part.len() > 255) {
        findings.error(path, "bad-value", "has a part that is `.`, `..` or over 255 bytes", "write the plain path");
    } else if is_etcd && is_within(text, ETCD_MOUNT) {
        let message = format!("{ETCD_MOUNT} is the member's data volume");
        findings.error(path, "reserved", message, "choose another path; etcd.dataVolume sets that volume's size");
    }
}

/// An empty `folder` is one that could not be read, and holds nothing.
pub fn is_within(path: &str, folder: &str) -> bool {
    !folder.is_empty() && FsPath::new(path).starts_with(folder)
}
