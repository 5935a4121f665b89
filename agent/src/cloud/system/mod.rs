//! Executes the operations on disks, packages and the machine itself.

pub mod dhcp;
pub mod packages;

mod disks;
mod grow;
mod phone_home;
mod swap;
mod tools;

use std::{
    fs,
    net::ToSocketAddrs,
    os::unix::{fs::FileTypeExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

use berth_cloud::{
    op::Program,
    system::{Machine, SystemOp},
};

use super::{execute::sequence, host::Host};
use crate::{
    host::programs,
    problem::{Context, Problem, Result},
};

pub async fn execute(host: &Host, op: &SystemOp) -> Result<()> {
    let note = |outcome: Result<String>| outcome.map(|what_happened| host.note(what_happened));
    match op {
        SystemOp::Decide(decision) => sequence(host, &decision.on(&Live).map_err(Problem::fatal)?).await,
        SystemOp::Grow(entry) => note(grow::partition(entry).await.context(format!("growing {entry}"))),
        SystemOp::ResizeRoot { in_background } => grow::root_filesystem(host, *in_background).await,
        SystemOp::Partition(asked) => {
            note(disks::partition(asked).await.context(format!("disk_setup: {}", asked.device)))
        }
        SystemOp::Format(asked) => note(disks::format(asked).await.context(format!("fs_setup: {}", asked.device))),
        SystemOp::Swap(file) => match swap::make(file).await.context(format!("swap: {}", file.path)) {
            Ok(()) => sequence(host, &file.then).await,
            Err(problem) => {
                host.warn(problem);
                Ok(())
            }
        },
        SystemOp::Packages(action) => packages::execute(host, action).await,
        SystemOp::FetchKey { id, server, path } => packages::fetch_key(host, id, server, path).await,
        SystemOp::PhoneHome(call) => phone_home::post(host, call).await,
        SystemOp::Outlive(program) => outlive(program),
    }
}

/// The child's input is a pipe that is never closed here, so it ends when the agent does.
fn outlive(program: &Program) -> Result<()> {
    let (name, arguments) = program.words.split_first().ok_or_else(|| Problem::fatal("a command is empty"))?;
    let child = Command::new(tools::find(name)?).args(arguments).stdin(Stdio::piped()).process_group(0).spawn();
    std::mem::forget(child.context(format!("starting {name}"))?);
    Ok(())
}

struct Live;

impl Machine for Live {
    fn exists(&self, path: &str) -> bool {
        Path::new(path).exists()
    }

    fn is_block_device(&self, path: &str) -> bool {
        path.starts_with('/') && fs::metadata(path).is_ok_and(|file| file.file_type().is_block_device())
    }

    fn has_program(&self, name: &str) -> bool {
        programs::find(name).is_ok()
    }

    fn text(&self, path: &str) -> Option<String> {
        fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn resolves(&self, host: &str) -> bool {
        (host, 0).to_socket_addrs().is_ok()
    }
}
