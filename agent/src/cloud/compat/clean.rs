//! `cloud-init clean`

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use berth_cloud::paths;

use super::under;
use crate::{
    host::{files, programs},
    problem::{Context, Problem, Result},
};

const HOOKS: &str = "/etc/cloud/clean.d";
/// The folder, and how the names of generated files start.
const NETWORK: [(&str, &str); 4] = [
    ("/etc/systemd/network", "10-cloud-init-"),
    ("/etc/netplan", "50-cloud-init.yaml"),
    ("/etc/network/interfaces.d", "50-cloud-init"),
    ("/etc/NetworkManager/system-connections", "cloud-init-"),
];

#[derive(Default, clap::Args)]
pub struct Options {
    /// Remove the logs too
    #[arg(short, long)]
    logs: bool,
    /// Remove /var/lib/cloud/seed too
    #[arg(short, long)]
    seed: bool,
    /// Have systemd make a new machine id at the next boot
    #[arg(long)]
    machine_id: bool,
    /// Remove these generated files too
    #[arg(short, long, value_enum, num_args = 1..)]
    configs: Vec<Generated>,
    /// Reboot afterwards
    #[arg(short, long)]
    reboot: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Generated {
    All,
    SshConfig,
    Network,
}

pub fn run(root: &Path, options: &Options) -> Result<u8> {
    let wants = |kind| options.configs.contains(&kind) || options.configs.contains(&Generated::All);
    let mut doomed = entries(root, paths::STATE, "")?;
    doomed.retain(|path| options.seed || !path.ends_with("seed"));
    if options.logs {
        doomed.extend([paths::LOG, paths::OUTPUT_LOG].map(|path| under(root, path)));
    }
    if wants(Generated::SshConfig) {
        doomed.push(under(root, "/etc/ssh/sshd_config.d/50-cloud-init.conf"));
    }
    for (folder, start) in NETWORK.into_iter().filter(|_| wants(Generated::Network)) {
        doomed.extend(entries(root, folder, start)?);
    }
    for path in doomed {
        let is_folder = path.symlink_metadata().is_ok_and(|entry| entry.is_dir());
        let removal = if is_folder { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        files::if_present(removal).context(format!("removing {}", path.display())).remedy("run this as root")?;
    }
    if options.machine_id {
        // In place: the file can be a mount point.
        fs::write(under(root, "/etc/machine-id"), "uninitialized\n").context("writing /etc/machine-id")?;
    }
    for hook in entries(root, HOOKS, "")? {
        if hook.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0) {
            succeed(&mut Command::new(hook))?;
        }
    }
    if options.reboot {
        succeed(Command::new(programs::find("systemctl")?).arg("reboot"))?;
    }
    Ok(0)
}

fn entries(root: &Path, folder: &str, start: &str) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(under(root, folder)).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let listing = files::if_present(listing).context(format!("listing {folder}"))?.unwrap_or_default();
    let named = listing.iter().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
    let mut paths: Vec<_> = named.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

fn succeed(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command.status().context(format!("running {name}"))?;
    if status.success() { Ok(()) } else { Err(Problem::fatal(format!("{name} ended with {status}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_goes_and_the_rest_only_when_asked_for() {
        let root = tempfile::tempdir().unwrap();
        let at = |path| under(root.path(), path);
        let present = [
            "/var/lib/cloud/instances/i-1/sem/config_ssh",
            "/var/lib/cloud/seed/a",
            paths::LOG,
            "/etc/ssh/sshd_config.d/50-cloud-init.conf",
            "/etc/systemd/network/10-cloud-init-eth0.network",
            "/etc/systemd/network/20-mine.network",
        ];
        for path in present {
            files::write(at(path), "", files::PUBLIC).unwrap();
        }
        files::link(at(paths::CURRENT), &at("/etc")).unwrap();
        let left = || present.map(|path| at(path).exists());

        run(root.path(), &Options::default()).unwrap();
        assert_eq!((left(), at(paths::CURRENT).exists()), ([false, true, true, true, true, true], false));
        let all = Options { logs: true, seed: true, machine_id: true, configs: vec![Generated::All], reboot: false };
        run(root.path(), &all).unwrap();
        assert_eq!(left(), [false, false, false, false, false, true]);
        assert_eq!(fs::read_to_string(at("/etc/machine-id")).unwrap(), "uninitialized\n");
    }
}
