//! `berth`: Kubernetes clusters on EC2 from one YAML file.
//!
//! [`commands`] read the cluster folder through [`local`], look at the cluster through [`deployed`] and change it
//! through [`deploy`]. Those two call [`aws`], and leave their judgments to [`decide`].

mod aws;
mod clock;
mod commands;
mod decide;
mod deploy;
mod deployed;
mod doctor;
mod error;
#[cfg(test)]
mod formats;
mod local;
#[cfg(test)]
mod manual;
#[cfg(test)]
mod simulation;
mod terminal;
mod text;

use std::process::ExitCode;

use clap::Parser;

/// Kubernetes clusters on EC2 from one YAML file.
#[derive(Parser)]
#[command(name = "berth", version, after_help = "Exit codes: 0 success, 1 failure, 2 bad usage or invalid input.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    berth_shared::nss::use_builtin_resolvers();
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(error::Exit(code)) = error.downcast_ref() {
                return ExitCode::from(*code);
            }
            terminal::say(format_args!("error: {error:#}"));
            ExitCode::from(error::exit_code(&error))
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(Box::pin(cli.command.run()))
}
