//! End-to-end scenarios. They share no code with berth or the lab, and only run their binaries.

mod background;
mod bench;
mod checks;
mod cluster;
mod differential;
mod gzip;
mod lab;
mod planted;
mod process;
mod scenarios;
mod settings;
mod stack;
mod suite;
mod writer;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, builder::PossibleValuesParser};

use crate::scenarios::{ALL, demo};

/// Runs berth in the lab. Needs root, and tests/lab/setup.sh.
#[derive(Parser)]
enum Command {
    /// Bring up a cluster, replace an etcd instance, and clean up
    Demo(demo::Options),
    /// Run scenarios by name
    Run {
        #[arg(required = true, value_parser = PossibleValuesParser::new(ALL.iter().map(|scenario| scenario.name)))]
        names: Vec<String>,
        #[command(flatten)]
        options: suite::Options,
    },
    /// Boot user-data under cloud-init and under berth, and compare the nodes
    Compare(differential::Options),
    /// Run the scenarios of `make test`
    Suite {
        /// Run those of `make test-slow` instead
        #[arg(long)]
        slow: bool,
        #[command(flatten)]
        options: suite::Options,
    },
    /// Measure berth beside its peers
    Bench(bench::Options),
    /// Bring up the demo cluster from the packages that `make dist` left in a folder
    Installed { packages: PathBuf },
    /// Plant bugs, all or those with these ids, and require that the tests catch them. Needs no lab
    Plant { ids: Vec<String> },
    /// Take down a demo that was left up
    Down,
    /// Inside a node of kill-anywhere: run the boot, and kill it at the first point where it has not been killed yet
    #[command(hide = true)]
    KillBoot,
}

fn main() -> Result<ExitCode> {
    Ok(match Command::parse() {
        Command::Demo(options) => demo::run(&options).map(|_| ExitCode::SUCCESS)?,
        Command::Compare(options) => differential::run(&options).map(|_| ExitCode::SUCCESS)?,
        Command::Bench(options) => bench::run(&options)?,
        Command::Installed { packages } => scenarios::installed::run(&packages).map(|()| ExitCode::SUCCESS)?,
        Command::Plant { ids } => planted::run(&ids)?,
        Command::Down => lab::Lab::at("demo").down().map(|()| ExitCode::SUCCESS)?,
        Command::KillBoot => scenarios::kill_anywhere::killer::run()?,
        Command::Run { names, options } => {
            suite::run(ALL.iter().filter(|scenario| names.iter().any(|name| name == scenario.name)), options)
        }
        Command::Suite { slow, options } => suite::run(ALL.iter().filter(|scenario| scenario.is_slow == slow), options),
    })
}

/// A file of this repository.
fn repository(path: &str) -> PathBuf {
    let here = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    here.ancestors().nth(2).unwrap_or(here).join(path)
}
