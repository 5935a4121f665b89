//! Points this process's standard output and error, which every command inherits, where `output` says.

use std::{
    fs::OpenOptions,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    process::Stdio,
    time::Duration,
};

use berth_cloud::output::{Output, Sink};
use nix::unistd::{dup2_stderr, dup2_stdout};
use tokio::process::{Child, Command};

use super::log::open_log;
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
        let error = if output.error == output.out { None } else { Some(this.open(&output.error)?) };
        out.iter().try_for_each(dup2_stdout)?;
        error.as_ref().unwrap_or(&out).iter().try_for_each(dup2_stderr)?;
        Ok(this)
    }

    /// Returns once the log has all that the stage printed.
    pub async fn finish(mut self) {
        let _ = (dup2_stdout(&self.originals.0), dup2_stderr(&self.originals.1));
        let _ = tokio::time::timeout(DRAIN, futures::future::join_all(self.readers.iter_mut().map(Child::wait))).await;
    }

    fn open(&mut self, sink: &Sink) -> Result<Option<OwnedFd>> {
        let words = match sink {
            Sink::Inherited => return Ok(None),
            Sink::Append(path) => return Ok(Some(open_log(path).context(path)?.into())),
            Sink::Overwrite(path) => {
                let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o640).open(path);
                return Ok(Some(file.context(path)?.into()));
            }
            Sink::Tee(path) => open_log(path).map(|_| ["tee", "-a", path]).context(path)?,
            Sink::Pipe(command) => ["/bin/sh", "-c", command],
        };
        let mut reader = Command::new(words[0]).args(&words[1..]).stdin(Stdio::piped()).spawn().context(words[0])?;
        let pipe = reader.stdin.take().ok_or_else(|| Problem::fatal("no pipe"))?.into_owned_fd()?;
        self.readers.push(reader);
        Ok(Some(pipe))
    }
}
