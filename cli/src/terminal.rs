//! The three streams: data on stdout, messages on stderr, answers on stdin.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use indicatif::MultiProgress;
use serde::Serialize;

use crate::error::Problem;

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
pub fn say(message: impl Display) {
    let _ = LIVE.suspend(|| io::stderr().write_all(format!("{message}\n").as_bytes()));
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

/// Left-aligned columns. The first row is the heading.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_as_wide_as_their_widest_cell() {
        let rows = [["demo-network".to_owned(), "ok".to_owned()], ["a".to_owned(), String::new()]];
        assert_eq!(table(["STACK", "STATE"], rows), "STACK         STATE\ndemo-network  ok\na\n");
    }
}
