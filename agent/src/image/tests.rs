//! The three commands, on a small image in a temporary folder.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use berth_shared::{digest::Digest, versioned::Versioned};
use serde_json::json;
use tempfile::TempDir;

use super::{
    check::{Level, examine},
    clean::{Options, clean},
    needs::Use,
    prefetch::{Lock, Origin, prefetch},
    root::Root,
};
use crate::problem::Result;

const PROGRAMS: &str = "sh berth-agent systemctl journalctl networkctl useradd mount blkid udevadm sfdisk partx \
    ssh-keygen mkfs.ext4 resize2fs dbus-broker nft iptables ipset mdadm mkfs.xfs";
const UNITS: [(&str, &str); 6] = [
    ("berth-boot.service", "ExecStart=berth-agent boot"),
    ("cloud-init.target", "[Unit]"),
    ("cloud-init-local.service", "ExecStart=berth-agent stage local"),
    ("cloud-init-network.service", "ExecStart=berth-agent stage network"),
    ("cloud-config.service", "ExecStart=berth-agent stage config"),
    ("cloud-final.service", "ExecStart=berth-agent stage final"),
];

fn program(machine: u8) -> Vec<u8> {
    [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0]].concat()
}

/// The image is the folder `image`, so that there is an outside too.
struct Image(TempDir);

impl Image {
    fn ready() -> Self {
        let image = Self(tempfile::tempdir().unwrap());
        image.write("/etc/os-release", "");
        image.write("/etc/machine-id", "");
        image.write("/etc/ssl/certs/ca-certificates.crt", "-----BEGIN CERTIFICATE-----");
        image.write("/usr/lib/modules/6.12/modules.dep", "net/ena.ko.xz:\nfs/overlay.ko.xz:\nnet/nf_tables.ko.xz:");
        image.write("/usr/lib/modules/6.12/modules.builtin", "host/nvme.ko");
        image.link("/lib", "/usr/lib");
        PROGRAMS.split(' ').for_each(|name| image.write(&format!("/usr/bin/{name}"), program(62)));
        for (name, text) in UNITS {
            let unit = format!("/usr/lib/systemd/system/{name}");
            image.write(&unit, text);
            image.link(&format!("/etc/systemd/system/multi-user.target.wants/{name}"), unit);
        }
        image
    }

    fn at(&self, path: &str) -> PathBuf {
        let path = self.0.path().join("image").join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.at(path), content).unwrap();
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.at(path)).unwrap();
    }

    fn remove(&self, path: &str) {
        fs::remove_file(self.at(path)).unwrap();
    }

    fn root(&self) -> Root {
        Root::open(&self.at("/")).unwrap()
    }

    fn findings(&self, uses: &[Use]) -> String {
        let found = examine(&self.root(), uses).unwrap();
        found.iter().map(|it| format!("{:?} {}: {}", it.level, it.check, it.cause)).collect::<Vec<_>>().join("\n")
    }
}

#[test]
fn each_lack_is_one_finding() {
    assert_eq!(Image::ready().findings(&[]), "");
    type Spoil = fn(&Image);
    let cases: &[(Spoil, &str)] = &[
        (|it| it.remove("/usr/bin/berth-agent"), "Failure agent: the image has no berth-agent"),
        (|it| it.write("/usr/bin/berth-agent", program(183)), "Failure agent: /usr/bin/berth-agent is no program for"),
        (|it| it.remove("/etc/systemd/system/multi-user.target.wants/berth-boot.service"), "Failure units"),
        (|it| it.link("/etc/systemd/system/berth-boot.service", "/dev/null"), "Failure units"),
        (|it| it.write("/etc/systemd/system/cloud-final.service", "ExecStart=other"), "Failure user-data: no enabled"),
        (|it| it.write("/etc/cloud/cloud-init.disabled", ""), "Failure user-data: /etc/cloud/cloud-init.disabled"),
        (|it| it.write("/etc/ssl/certs/ca-certificates.crt", ""), "Failure authorities"),
        (|it| it.remove("/usr/bin/dbus-broker"), "Failure programs: the image has no dbus-daemon or dbus-broker"),
        (|it| it.remove("/usr/bin/mdadm"), "Warning programs: the image has no mdadm"),
        (|it| it.remove("/usr/lib/modules/6.12/modules.builtin"), "Failure kernel: Linux 6.12 has no module nvme"),
    ];
    for (spoil, expected) in cases {
        let image = Image::ready();
        spoil(&image);
        let found = image.findings(&[]);
        assert!(found.starts_with(expected) && !found.contains('\n'), "{expected}: {found}");
    }
}

#[test]
fn a_lack_counts_only_for_the_uses_that_were_named() {
    let image = Image::ready();
    image.remove("/usr/bin/nft");
    assert_eq!(image.findings(&[Use::Etcd]), "");
    assert_eq!(image.findings(&[Use::Kubernetes]), "Failure programs: the image has no nft, for kube-proxy");
}

// BOOT-2
#[test]
fn clean_removes_what_a_boot_left_and_nothing_else() {
    let image = Image::ready();
    let left = [
        "/etc/ssh/ssh_host_rsa_key",
        "/var/lib/dbus/machine-id",
        "/var/lib/berth/node.json",
        "/opt/berth/bin/berth-agent",
        "/var/lib/cloud/instances/i-1/sem/config_ssh",
        "/etc/berth/pki/etcd-member.pem",
        "/etc/netplan/50-cloud-init.yaml",
        "/home/admin/.ssh/authorized_keys",
        "/var/log/cloud-init-output.log",
    ];
    let stay = [
        "/var/lib/etcd/data/member",
        "/root/.aws/credentials",
        "/var/lib/cloud/scripts/per-boot/mine",
        "/etc/netplan/60-mine.yaml",
        "/opt/berth/packages/00/etcd",
    ];
    left.iter().chain(&stay).chain(&["/etc/machine-id"]).for_each(|path| image.write(path, "0123"));
    let checks = || examine(&image.root(), &[]).unwrap().iter().map(|it| it.check).collect::<Vec<_>>().join(" ");
    assert_eq!(checks(), "host-keys machine-id state secrets network-files credentials data logins traces");

    clean(&image.root(), &Options { keep_logins: true, ..Options::default() }).unwrap();
    assert_eq!(checks(), "credentials data logins");
    clean(&image.root(), &Options::default()).unwrap();
    assert!(left.iter().all(|path| !image.at(path).exists()) && stay.iter().all(|path| image.at(path).exists()));
    assert_eq!(fs::read(image.at("/etc/machine-id")).unwrap(), b"");
    assert!(examine(&image.root(), &[]).unwrap().iter().all(|it| it.level == Level::Failure));
}

#[test]
fn no_link_leads_clean_out_of_the_image_or_into_etcds_data() {
    let image = Image::ready();
    let outside = image.0.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("ssh_host_rsa_key"), "").unwrap();
    image.write("/var/lib/etcd/data/member", "");
    image.link("/etc/ssh", &outside);
    image.link("/etc/berth/pki", "../../../outside");
    image.link("/var/lib/cloud/instance", &outside);
    image.link("/var/lib/berth", "etcd");

    let cleaned = clean(&image.root(), &Options::default()).unwrap();
    assert_eq!(cleaned.removed, [Path::new("/var/lib/cloud/instance")]);
    assert!(outside.join("ssh_host_rsa_key").exists() && image.at("/var/lib/etcd/data/member").exists());
}

#[test]
fn a_running_node_is_cleaned_only_by_force() {
    let image = Image::ready();
    image.write("/run/berth/boot.lock", "");
    clean(&image.root(), &Options::default()).expect("a builder has booted too");
    image.write("/etc/berth/pki/key", "");
    assert!(clean(&image.root(), &Options::default()).unwrap_err().cause.starts_with("refused"));
    assert_eq!(clean(&image.root(), &Options { force: true, ..Options::default() }).unwrap().removed.len(), 1);
}

#[test]
fn a_folder_that_is_no_image_is_refused() {
    assert!(Root::open(tempfile::tempdir().unwrap().path()).is_err_and(|problem| problem.is_bad_input));
}

/// With a lock that pins the bytes `kubelet` as `name`, an agent, and a file for another architecture.
async fn prefetched(image: &Image, name: &str, supplied: &str) -> Result<String> {
    let (kubelet, agent) = (Digest::of(b"kubelet"), Digest::of(b"agent"));
    let programs = |architecture| json!({ "architecture": architecture, "isArchive": false, "names": [name] });
    let lock = json!({
        "version": 1, "agents": { "amd64": { "sha256": agent } },
        "downloads": { "ours": kubelet, "theirs": Digest::of(b"other"), "manifest": Digest::of(b"yaml") },
        "programs": { "ours": programs("amd64"), "theirs": programs("arm64") },
    });
    let from = image.0.path();
    fs::write(from.join(kubelet.to_string()), supplied).unwrap();
    fs::write(from.join(agent.to_string()), "agent").unwrap();
    let (lock, mut said) = (Lock::from_json(lock.to_string().as_bytes())?, Vec::new());
    let say = |line| {
        said.push(line);
        Ok(())
    };
    prefetch(&image.root(), &lock, &Origin { from: Some(from.into()), download_base: None }, say).await?;
    Ok(said.join("; "))
}

#[tokio::test]
async fn only_the_pinned_bytes_for_the_images_architecture_are_prefetched() {
    let image = Image::ready();
    let refusal = async |name, supplied| prefetched(&image, name, supplied).await.unwrap_err().cause;
    assert!(refusal("../kubelet", "kubelet").await.contains("is damaged"));
    assert!(refusal("kubelet", "changed").await.contains("the lock expects"));
    assert_eq!(fs::read_dir(image.at("/opt/berth/packages")).unwrap().count(), 0);

    assert_eq!(prefetched(&image, "kubelet", "kubelet").await.unwrap(), "fetched kubelet; fetched berth-agent");
    let kubelet = image.at(&format!("/opt/berth/packages/{}/kubelet", Digest::of(b"kubelet")));
    assert_eq!(fs::read(kubelet).unwrap(), b"kubelet");
    assert_eq!(prefetched(&image, "kubelet", "").await.unwrap(), "already has kubelet; already has berth-agent");

    image.write("/usr/bin/sh", program(183));
    assert!(refusal("kubelet", "kubelet").await.starts_with("the image is for arm64"));
}

#[test]
fn the_command_line_is_well_formed() {
    <crate::Command as clap::CommandFactory>::command().debug_assert();
}
