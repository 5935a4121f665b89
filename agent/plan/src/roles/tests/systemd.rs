//! What systemd's own tools say of the units. These tests skip, visibly, on a machine that lacks them.

use std::{env, fs, process::Command};

use super::*;
use crate::paths;

/// Both of its outputs.
fn systemd(command: &mut Command) -> Option<String> {
    let output = command.output().inspect_err(|_| eprintln!("SKIPPED: this test needs {command:?}")).ok()?;
    Some(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

// UNIT-1
#[test]
fn systemd_escape_gives_each_mount_the_same_name() {
    let paths = ["/srv/my-data", "//srv//a.b/", "/.hidden/two words", "/é/100%/$x", r"/a\b/c:d_e@f", "/"];
    let Some(names) = systemd(Command::new("systemd-escape").args(["--path", "--suffix=mount"]).args(paths)) else {
        return;
    };
    assert_eq!(names.trim_end(), paths.map(berth_shared::mount::unit_name).join(" "));
}

// UNIT-1, UNIT-3
#[test]
fn every_role_s_units_verify_and_no_mount_holds_up_the_local_filesystems() {
    let mounts = vec![Mount { device: "/dev/xvdf".into(), path: "/srv/my-data".into(), filesystem: Filesystem::Xfs }];
    for role in [etcd(AddressKind::Eni), controller(), Role::Worker(node().into())] {
        let folder = env::temp_dir().join(format!("berth-units-{}-{}", std::process::id(), role.kind()));
        let plan = plan_of(
            &NodeSpec { host: Host { mounts: mounts.clone(), ..Host::default() }, ..spec(role) },
            BootKind::First,
        );
        let units = plan
            .files()
            .filter_map(|file| Some((file.path.strip_prefix(paths::UNITS)?.trim_matches('/'), &file.content)));
        let units: BTreeMap<_, _> = units.filter(|(name, _)| !name.contains('/')).collect();

        fs::create_dir_all(&folder).unwrap();
        units.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
        // A disk comes after the network. A mount that local-fs.target waited for would close a cycle.
        let needed: Vec<_> = units.keys().copied().filter(|name| name.ends_with(".mount")).collect();
        let needed = needed.join(" ");
        let claim = format!("[Unit]\nWants={needed}\nBefore={needed}\n[Service]\nExecStart=/bin/true\n");
        fs::write(folder.join("claim.service"), claim).unwrap();
        let mut verify = Command::new("systemd-analyze");
        verify.args(["verify", "--man=no", "--generators=no", "claim.service"]).args(units.keys());
        let said = systemd(verify.current_dir(&folder).env("SYSTEMD_UNIT_PATH", format!("{}:", folder.display())));
        fs::remove_dir_all(&folder).unwrap();

        let Some(said) = said else { return };
        let is_ours = |line: &&str| line.contains("cycle") || units.keys().any(|name| line.contains(name));
        let faults: Vec<_> = said.lines().filter(is_ours).filter(|line| !line.contains("is not executable")).collect();
        assert_eq!(faults, [""; 0]);
    }
}
