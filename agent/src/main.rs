//! berth-agent: boots an EC2 instance from its user-data, alone or as a member of a cluster.

mod aws;
mod berth;
mod boot;
mod cloud;
mod commands;
mod host;
mod identity;
mod image;
#[cfg(test)]
mod manual;
mod member;
mod problem;
#[cfg(test)]
mod simulation;
mod steps;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use berth_cloud::module::Stage;
use clap::{
    Parser,
    builder::{PossibleValuesParser, TypedValueParser},
};

use crate::{
    aws::cloudformation::Signal,
    commands::preview::Sources,
    problem::{Context, Result},
};

/// Boots an EC2 instance from its user-data, alone or as a member of a cluster.
#[derive(Parser)]
#[command(name = "berth-agent", version)]
enum Command {
    /// Boot this instance as a cluster node, if it is one. berth-boot.service runs this
    Boot,
    /// Drain, renew certificates, take snapshots and answer the CLI, for ever. berth-watch.service runs this
    Watch,
    /// Run one stage of this instance's user-data. The cloud-init units run this
    Stage {
        #[arg(value_parser = stage_parser())]
        stage: Stage,
    },
    /// Take a free tagged volume in this zone, and its address, on any instance
    Claim(commands::claim::Args),
    /// Print the steps of a boot, and run nothing
    Plan {
        #[command(flatten)]
        sources: Sources,
        #[arg(long)]
        json: bool,
    },
    /// Write under a folder the files that a boot would write, but for secrets and certificates made on the node
    Render {
        #[command(flatten)]
        sources: Sources,
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
    },
    /// Show this boot's steps. Exits 0 only if it has succeeded
    Status {
        /// Wait until the boot has succeeded or failed
        #[arg(long)]
        wait: bool,
        /// Show where the time went, and the critical path
        #[arg(long)]
        timeline: bool,
        #[arg(long)]
        json: bool,
    },
    /// Signal this instance's CloudFormation stack
    Signal { outcome: Signal },
    /// Print a token that proves this instance's role to a Kubernetes API. The kubelet runs this
    Token {
        /// The cluster's id, or its name in EKS
        #[arg(long, value_name = "ID")]
        cluster: String,
        #[arg(long)]
        region: String,
    },
    /// Judge IAM tokens and approve serving certificates. berth-identity.service runs this
    Identity {
        #[arg(long, value_name = "FILE")]
        settings: PathBuf,
    },
    /// Send the journal to CloudWatch Logs, for ever. berth-logs.service runs this
    ShipLogs(commands::ship_logs::Args),
    /// Answer a kubelet's request for an ECR registry's credentials. The kubelet runs this
    EcrCredentials,
    /// Join an EKS cluster, with the flags of EKS's own script. /etc/eks/bootstrap.sh runs this
    EksBootstrap(Box<commands::eks_bootstrap::Args>),
    /// Make this binary the instance's agent and start it. User-data runs this on an image without one
    Install,
    /// While baking an image: put in it the programs that a berth.lock pins, so that a boot downloads none
    Prefetch(image::prefetch::Args),
    /// While baking an image: remove what earlier boots left, so that the next is a first boot
    Clean(image::clean::Args),
    /// While baking an image: list what it lacks, and what must not be in it. Exits 1 if it is not ready
    CheckImage(image::check::Args),
}

fn main() -> ExitCode {
    berth_shared::nss::use_builtin_resolvers();
    let invoked_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    let outcome = match invoked_as.file_name().and_then(|name| name.to_str()) {
        Some("cloud-init") => return cloud::compat::cloud_init(env::args_os()),
        Some("cloud-init-per") => return cloud::compat::cloud_init_per(env::args_os()),
        Some("cfn-signal") => block_on(commands::cfn_signal::run(Parser::parse())),
        _ => block_on(run(Command::parse())),
    };
    outcome.unwrap_or_else(|problem| {
        let _ = writeln!(io::stderr(), "error: {problem}");
        ExitCode::from(if problem.is_bad_input { 2 } else { 1 })
    })
}

#[tokio::main(flavor = "current_thread")]
async fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    work.await
}

fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    let named = |name: String| Stage::ALL.into_iter().find(|stage| stage.name() == name).ok_or("no such stage");
    PossibleValuesParser::new(Stage::ALL.map(Stage::name)).try_map(named)
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Boot => return boot::run().await,
        Command::Stage { stage } => return cloud::stages::run(stage).await,
        Command::Status { wait, timeline, json } => return commands::status::run(wait, timeline, json).await,
        Command::CheckImage(args) => return image::check::run(&args),
        Command::Prefetch(args) => image::prefetch::run(&args).await?,
        Command::Clean(args) => image::clean::run(&args)?,
        Command::Watch => watch::run().await?,
        Command::Plan { sources, json } => commands::preview::plan(&sources, json)?,
        Command::Render { sources, root } => commands::preview::render(&sources, &root)?,
        Command::Signal { outcome } => commands::signal::run(outcome).await?,
        Command::Claim(args) => commands::claim::run(args).await?,
        Command::Token { cluster, region } => identity::token::print(&cluster, &region).await?,
        Command::Identity { settings } => identity::serve(&settings).await?,
        Command::ShipLogs(args) => commands::ship_logs::run(args).await?,
        Command::EcrCredentials => commands::ecr_credentials::run().await?,
        Command::EksBootstrap(args) => commands::eks_bootstrap::run(*args).await?,
        Command::Install => commands::install::run().await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that has seen enough and closed the pipe is not an error.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(bytes.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("writing to standard output"),
    }
}
