//! `berth doctor`: checks the cluster file against the AWS account.

use anyhow::Result;
use serde_json::json;

use crate::{
    aws::Aws,
    deployed::Deployed,
    doctor,
    local::folder::FolderArgs,
    terminal::{print, print_json, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, lock) = (&folder.cluster, folder.lock()?);
    let aws = Aws::new(cluster.region()).await;
    // Without credentials every check would be skipped, which must not look like success.
    let caller = aws.sts.caller().await?;
    say(format_args!("cluster {} in {}, account {}", cluster.name(), cluster.region(), caller.account));
    let deployed = doctor::ask(Deployed::read(&aws, cluster)).await;
    let checks = doctor::examine(&aws, cluster, lock.as_ref(), deployed.as_ref().map_err(Clone::clone)).await;
    if args.json {
        print_json(&json!({ "checks": checks }))?;
    } else {
        checks.iter().try_for_each(|check| print(format_args!("{check}\n")))?;
    }
    say(doctor::summary(&checks));
    Ok(doctor::conclude(&checks)?)
}
