//! One module for each command, with its options.

mod apply;
mod certs;
mod credentials;
mod destroy;
mod doctor;
mod etcd;
mod iam_policy;
mod import;
mod init;
mod kubeconfig;
mod lock;
mod logs;
mod manual;
mod plan;
mod pull;
pub mod render;
mod roll;
mod schema;
mod status;
mod token;
mod unlock;
mod upgrade;
mod user_data;
mod validate;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a new cluster file
    Init(init::Args),
    /// Convert a kube-aws, Cortex, Crossplane or Pharmer file, and say what became of each key
    Import(import::Args),
    /// Check a cluster file, and print all its errors
    Validate(validate::Args),
    /// Pin images, binaries and the agent in berth.lock
    Lock(lock::Args),
    /// Make the cluster's CAs and sealed secrets in credentials/
    Credentials(credentials::Args),
    /// Write the stacks, user-data and bundles to a folder, without AWS
    Render(render::Args),
    /// Check the cluster file against the AWS account, and change nothing
    Doctor(doctor::Args),
    /// Show what apply would change, and why
    Plan(plan::Args),
    /// Create the cluster, or bring it in line with its file
    Apply(apply::Args),
    /// Replace the nodes of some groups, with no change of settings
    Roll(roll::Args),
    /// Show the running versions of Kubernetes and etcd, and the next legal steps
    Upgrade(upgrade::Args),
    /// Show the stacks, nodes and berths
    Status(status::Args),
    /// Show boot timelines, also of instances that are gone
    Logs(logs::Args),
    /// Look after etcd: its members, snapshots and restores
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Print a kubeconfig that signs in by IAM, or with a short-lived admin certificate
    Kubeconfig(kubeconfig::Args),
    /// Show when each certificate expires, or rotate the CAs
    Certs(certs::Args),
    /// Print a token for the Kubernetes API. kubectl runs this
    Token(token::Args),
    /// Bring back a lost cluster folder from the bucket
    Pull(pull::Args),
    /// Take the lease from a command that holds it
    Unlock(unlock::Args),
    /// Delete the cluster, but keep its data volumes unless told otherwise
    Destroy(destroy::Args),
    /// Print a pool's user-data, for nodes that Terraform or Karpenter launches
    UserData(user_data::Args),
    /// Print the IAM policy that `berth-agent claim` needs
    IamPolicy(iam_policy::Args),
    /// Print the JSON Schema of the cluster file
    Schema(schema::Args),
    /// Print the completion script for a shell
    Completions(manual::Completions),
    /// Write a man page for each command
    Man(manual::Man),
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Init(args) => init::run(&args),
            Self::Import(args) => import::run(&args),
            Self::Validate(args) => validate::run(&args),
            Self::Lock(args) => lock::run(&args).await,
            Self::Credentials(args) => credentials::run(&args).await,
            Self::Render(args) => render::run(&args),
            Self::Doctor(args) => doctor::run(&args).await,
            Self::Plan(args) => plan::run(&args).await,
            Self::Apply(args) => apply::run(&args).await,
            Self::Roll(args) => roll::run(&args).await,
            Self::Upgrade(args) => upgrade::run(&args).await,
            Self::Status(args) => status::run(&args).await,
            Self::Logs(args) => logs::run(&args).await,
            Self::Etcd(command) => command.run().await,
            Self::Kubeconfig(args) => kubeconfig::run(&args).await,
            Self::Certs(args) => certs::run(&args).await,
            Self::Token(args) => token::run(&args).await,
            Self::Pull(args) => pull::run(&args).await,
            Self::Unlock(args) => unlock::run(&args).await,
            Self::Destroy(args) => destroy::run(&args).await,
            Self::UserData(args) => user_data::run(&args).await,
            Self::IamPolicy(args) => iam_policy::run(&args),
            Self::Schema(args) => schema::run(&args),
            Self::Completions(args) => manual::completions(&args),
            Self::Man(args) => manual::man(&args),
        }
    }
}
