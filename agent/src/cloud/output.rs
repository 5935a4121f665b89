//! Points this process's standard output and error, which every command inherits, where `output` says.

use std::{
    fs::OpenOptions,
    io,
    os::fd::{AsFd, OwnedFd},
    process::Stdio,
    time::Duration,
};

use berth_cloud::output::{Output, Sink};
use nix::unistd::{dup2_stderr, dup2_stdout};
use tokio::process::{Child, Command};

use super::{log::open_log, passwd};
use crate::problem::{Context, Problem, Result};

/// A command's background job may hold the pipe open for good.
const DRAIN: Duration = Duration::from_millis(100);

pub struct Redirection {
    originals: (OwnedFd, OwnedFd),
    /// Processes of their own, so that a background job can still print after the stage has ended.
    readers: Vec<Child>,
}

impl Redirection {
    pub fn start(output: &Output) -> Result<Self> {
        let originals = (io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?);
        let mut this = Self { originals, readers: Vec::new() };
        let out = this.open(&output.out)?;
        out.iter().try_for_each(dup2_stdout)?;
        let error = if output.error == output.out { out } else { this.open(&output.error)? };
        error.iter().try_for_each(dup2_stderr)?;
        Ok(this)
    }

    /// Returns once the log has all that the stage printed.
    pub async fn finish(mut self) {
        let _ = (dup2_stdout(&self.originals.0), dup2_stderr(&self.originals.1));
        let _ = tokio::time::timeout(DRAIN, futures::future::join_all(self.readers.iter_mut().map(Child::wait))).await;
    }

    fn open(&mut self, sink: &Sink) -> Result<Option<OwnedFd>> {
        let mut options = OpenOptions::new();
        let mut file = |path, append: bool| {
            let file = options.write(true).create(true).append(append).truncate(!append).open(path);
            Ok(Some(file.context(path)?.into()))
        };
        let (program, arguments) = match sink {
            Sink::Inherited => return Ok(None),
            Sink::Append(path) => return file(path, true),
            Sink::Overwrite(path) => return file(path, false),
            Sink::Tee(path) => open_log(path).map(|_| ("tee", ["-a".into(), path.clone()])).context(path)?,
            Sink::Pipe(command) => ("/bin/sh", ["-c".into(), format!("umask 037; {command}")]),
        };
        // A log that the reader makes is closed to all but root and `adm`.
        let group = passwd::group_id("adm")?.unwrap_or(0);
        let mut reader =
            Command::new(program).args(arguments).gid(group).stdin(Stdio::piped()).spawn().context(program)?;
        let pipe = reader.stdin.take().ok_or_else(|| Problem::fatal("no pipe"))?.into_owned_fd()?;
        self.readers.push(reader);
        Ok(Some(pipe))
    }
}
