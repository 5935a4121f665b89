//! Runs a folder of scripts.

use std::{fs, os::unix::fs::PermissionsExt};

use berth_cloud::op::Program;

use super::{execute::together, host::Host};
use crate::{
    host::files::if_present,
    problem::{Context, Result},
};

/// In the order of their names. All are tried.
pub async fn run(host: &Host, folder: &str) -> Result<()> {
    let entries = if_present(fs::read_dir(folder)).context(folder)?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut problems = Vec::new();
    for path in paths {
        match fs::metadata(&path).ok().filter(fs::Metadata::is_file) {
            Some(file) if file.permissions().mode() & 0o111 != 0 => {
                problems.extend(host.run(&Program::new([path.to_string_lossy()])).await.err());
            }
            Some(_) => host.warn(format_args!("{} is not executable, and is skipped", path.display())),
            None => {}
        }
    }
    together(problems)
}
