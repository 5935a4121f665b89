//! `clean`: makes the next boot a first boot.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use berth_plan::paths;
use berth_shared::spec::ETCD_MOUNT;

use super::{
    leftovers::{self, Kind, MACHINE_ID},
    root::{self, Root},
};
use crate::{
    host::files,
    print,
    problem::{Context, Problem, Result},
};

/// Each is written only by a cluster node's boot, or by a claim.
const OF_A_NODE: [&str; 4] =
    [paths::PKI, "/etc/kubernetes/kubelet.kubeconfig", paths::SAVED_BUNDLE, paths::CLAIM_STATE];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    root: root::Args,
    #[command(flatten)]
    options: Options,
}

#[derive(Default, clap::Args)]
pub struct Options {
    /// Clean even a running cluster node, which loses its keys and certificates
    #[arg(long)]
    pub force: bool,
    /// Leave users' authorized_keys files
    #[arg(long)]
    pub keep_logins: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Cleaned {
    pub removed: Vec<PathBuf>,
    /// On another filesystem.
    pub kept: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let Cleaned { removed, kept } = clean(&args.root.open()?, &args.options)?;
    let removed = removed.iter().map(|path| format!("removed {}\n", path.display()));
    let kept = kept.iter().map(|path| format!("kept {}: it is on another filesystem\n", path.display()));
    print(removed.chain(kept).collect::<String>())
}

pub fn clean(root: &Root, options: &Options) -> Result<Cleaned> {
    let sign = OF_A_NODE.iter().find(|path| root.has(path));
    if let Some(sign) = sign.filter(|_| root.has(paths::RUN) && !options.force) {
        let problem = Problem::fatal(format!("refused: this is a running cluster node, for it has {sign}"));
        return Err(problem.remedy("bake on an instance that is in no cluster. Or pass --force, and then stop it"));
    }
    let mut cleaned = Cleaned::default();
    for (kind, paths) in leftovers::find(root)? {
        if matches!(kind, Kind::Credentials | Kind::Data) || kind == Kind::Logins && options.keep_logins {
            continue;
        }
        for path in paths {
            if remove(root, &path, &mut cleaned.kept).context(path.display()).remedy("run this as root")? {
                cleaned.removed.push(path);
            }
        }
    }
    // A snapshot may follow at once.
    nix::unistd::syncfs(File::open(root.follow("/")?)?)?;
    Ok(cleaned)
}

/// Returns whether all of it went. It follows no link at the end, and enters no other filesystem.
fn remove(root: &Root, path: &Path, kept: &mut Vec<PathBuf>) -> Result<bool> {
    let entry = root.entry(path)?;
    let Some(found) = files::if_present(entry.symlink_metadata())? else { return Ok(true) };
    // A link can lead into a berth's data even where that is not a volume of its own.
    if root.is_mounted_apart(&entry)? || entry.starts_with(root.follow(ETCD_MOUNT)?) {
        kept.push(path.to_owned());
        return Ok(false);
    }
    if found.is_dir() {
        let mut is_empty = true;
        for child in fs::read_dir(&entry)? {
            is_empty &= remove(root, &path.join(child?.file_name()), kept)?;
        }
        if !is_empty {
            return Ok(false);
        }
        fs::remove_dir(entry)?;
    } else if path == Path::new(MACHINE_ID) {
        // Without the file, systemd would also enable every preset unit, and wait for answers on the console.
        files::write(entry, "", 0o444)?;
    } else {
        fs::remove_file(entry)?;
    }
    Ok(true)
}
