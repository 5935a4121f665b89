//! Real nodes and a simulated AWS on one Linux machine. See `docs/testing/lab.md`.

mod account;
mod args;
mod aws;
mod client;
mod control;
mod eks;
mod error;
mod folder;
mod host;
mod json;
mod network;
mod plain;
mod server;
mod stacks;
mod stand_ins;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match stand_ins::run_if_called().unwrap_or_else(|| client::run(args::Args::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}
