//! `cloud-init-per`

use std::{ffi::OsString, fs, os::unix::process::ExitStatusExt, path::Path, process::Command};

use berth_cloud::paths;
use nix::unistd::{AccessFlags, access};
use time::OffsetDateTime;

use super::under;
use crate::{
    host::files,
    problem::{Context, Problem, Result},
};

/// Runs a command unless it has run before, whether or not it succeeded then. For bootcmd and boothooks.
#[derive(clap::Parser)]
#[command(name = "cloud-init-per")]
pub struct Options {
    #[arg(value_parser = ["once", "instance", "always"])]
    frequency: String,
    /// What the run is remembered by
    name: String,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub fn run(root: &Path, Options { frequency, name, command }: &Options) -> Result<u8> {
    if name.contains('/') {
        return Err(Problem::fatal("the name may not hold a `/`"));
    }
    let state = under(root, if frequency == "instance" { paths::CURRENT } else { paths::STATE });
    if frequency == "instance" && !state.exists() {
        return Err(Problem::fatal("no instance is known yet").remedy("run this from bootcmd, a boothook or later"));
    }
    let folder = state.join("sem");
    let marker = |name: &str| folder.join(format!("bootper.{name}.{frequency}"));
    let spellings = [name.replace('-', "_"), name.replace('_', "-")];
    if frequency != "always" && spellings.iter().any(|name| marker(name).exists()) {
        return Ok(0);
    }
    // A run that cannot be recorded would be repeated.
    fs::create_dir_all(&folder)
        .and_then(|()| Ok(access(&folder, AccessFlags::W_OK)?))
        .context(folder.display())
        .remedy("run this as root")?;
    // Through a shell, which also runs its own built-ins and scripts without `#!`, and gives the usual codes.
    let status = Command::new("/bin/sh").args(["-c", "\"$@\"", "cloud-init-per"]).args(command).status()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    let record = format!("{code}\t{}\n", OffsetDateTime::now_utc().unix_timestamp());
    files::write(marker(&spellings[0]), record, files::PUBLIC)?;
    Ok(code as u8)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_command_runs_as_often_as_its_frequency_says_even_if_it_fails() {
        let root = tempfile::tempdir().unwrap();
        let codes_on = |instance: &str| {
            let folder = under(root.path(), &paths::instance(instance));
            fs::create_dir_all(&folder).unwrap();
            files::link(under(root.path(), paths::CURRENT), &folder).unwrap();
            ["once", "instance", "always"].map(|frequency| {
                let options = Options::parse_from(["cloud-init-per", frequency, "a-b", "sh", "-c", "exit 7", "--help"]);
                run(root.path(), &options).unwrap()
            })
        };
        assert_eq!([codes_on("i-1"), codes_on("i-1"), codes_on("i-2")], [[7, 7, 7], [0, 0, 7], [0, 7, 7]]);
        let record = fs::read_to_string(under(root.path(), "/var/lib/cloud/sem/bootper.a_b.once")).unwrap();
        assert!(record.starts_with("7\t"));
    }
}
