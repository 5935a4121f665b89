//! The operator: data on stdout, messages on stderr, answers on stdin, and Ctrl-C.

pub mod progress;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use indicatif::MultiProgress;
use serde::Serialize;

use crate::error::Problem;
#[cfg(test)]
pub use crate::simulation::{interruption, say};

/// Every live line on stderr. It hides itself when stderr is no terminal.
pub static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A reader that has gone away, as after `| head`, is no failure.
pub fn print(data: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{data}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(data: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(data)? + "\n")
}

/// A closed stderr must not stop a rollout halfway.
#[cfg(not(test))]
pub fn say(message: impl Display) {
    let _ = LIVE.suspend(|| io::stderr().write_all(format!("{message}\n").as_bytes()));
}

/// A hang-up is left alone, so that `nohup` works.
#[cfg(not(test))]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// Succeeds only if the operator types `expected`.
pub fn confirm(question: &str, expected: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        let problem = Problem::invalid("this needs confirmation, and there is no terminal to ask on");
        return Err(problem.remedy("check the list above, and pass --yes").into());
    }
    let mut answer = String::new();
    LIVE.suspend(|| {
        write!(io::stderr(), "{question} Type {expected} to go on: ")?;
        io::stdin().read_line(&mut answer)
    })
    .context("cannot ask for confirmation")?;
    if answer.trim() != expected {
        return Err(Problem::failed(format!("cancelled: the answer was not {expected}")).into());
    }
    Ok(())
}
