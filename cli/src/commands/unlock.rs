//! `berth unlock`: takes the lease from whoever holds it.

use anyhow::Result;

use crate::{
    aws::Aws,
    decide::lease::RENEW_EVERY,
    deploy::lease,
    deployed::{Deployed, Store},
    local::folder::FolderArgs,
    terminal::{confirm, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    deployed.check_id(cluster, Some(&cluster_id))?;
    let store = Store::find(&aws, cluster, &cluster_id, &deployed)?;
    let Some(holder) = lease::holder(&store).await? else {
        say("nobody holds the lease");
        return Ok(());
    };
    say(format_args!("the lease is held by {holder}"));
    if !args.yes {
        confirm("If that command still runs, this stops it.", "yes")?;
    }
    lease::release(&store, &holder.id).await?;
    let seconds = RENEW_EVERY.as_secs();
    say(format_args!(
        "unlocked. If it still runs, it stops in about {seconds} s. What CloudFormation has begun goes on"
    ));
    Ok(())
}
