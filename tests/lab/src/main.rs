//! Real nodes and a simulated AWS on one Linux machine. See `docs/lab.md`.

mod account;
mod args;
mod aws;
mod client;
mod control;
mod error;
mod folder;
mod host;
mod json;
mod network;
mod plain;
mod server;
mod stacks;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match client::run(args::Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}
