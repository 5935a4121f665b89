//! `berth`: Kubernetes clusters on EC2 from one YAML file.

mod agent_binary;
mod aws;
mod cache;
mod commands;
mod decide;
mod deploy;
mod deployed;
mod doctor;
mod download;
mod error;
mod files;
mod folder;
mod mailbox;
mod progress;
mod reports;
mod source;
mod terminal;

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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_manual_names_every_command_and_option() {
        let manual = include_str!("../../docs/reference/commands.md");
        for command in Cli::command().get_subcommands() {
            let is_its_heading = |line: &str| line.split(' ').take(3).eq(["##", "berth", command.get_name()]);
            assert!(manual.lines().any(is_its_heading), "{}", command.get_name());
            for option in command.get_arguments().filter_map(|argument| argument.get_long()) {
                assert!(manual.contains(&format!("--{option}")), "--{option}");
            }
        }
    }
}
