//! `berth credentials`: the cluster's CAs and secrets, sealed under KMS data keys.

use anyhow::Result;
use berth_model::Credentials;
use berth_shared::{sealed::Scope, spec::RoleKind};
use futures::future::try_join_all;
use time::OffsetDateTime;

use crate::{
    aws::Aws,
    decide::ownership::Claim,
    deploy::rollout,
    deployed::Deployed,
    error::Problem,
    files,
    folder::{Folder, FolderArgs},
    terminal::say,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let cluster = &folder.cluster;
    let cluster_id =
        folder.require_lock("run berth lock first: secrets are sealed to the id that it makes")?.cluster_id;
    if folder.credentials(Some(&cluster_id))?.is_some() {
        say(format_args!("{} exists, and was left as it is", folder.credentials_path().display()));
        return Ok(());
    }
    let aws = Aws::new(cluster.region()).await;
    let mut deployed = Deployed::read(&aws, cluster).await?;
    deployed.check(cluster, Claim { cluster_id: Some(&cluster_id), ca: None })?;
    if let Some(base) = cluster.base_stack(&cluster_id).filter(|_| deployed.resolve(&cluster.kms_key()).is_err()) {
        rollout::base(&aws, &base, &mut deployed, false).await?;
    }
    make(&folder, &aws, &deployed, &cluster_id).await.map(drop)
}

pub async fn make(folder: &Folder, aws: &Aws, deployed: &Deployed, cluster_id: &str) -> Result<Credentials> {
    let key = deployed.resolve(&folder.cluster.kms_key())?;
    let data_key = async |role| anyhow::Ok((role, aws.kms.generate_data_key(&key, Scope { cluster_id, role }).await?));
    let keys = try_join_all(RoleKind::ALL.map(data_key)).await?.into_iter().collect();
    let credentials = Credentials::generate(folder.cluster.name(), cluster_id, &keys, OffsetDateTime::now_utc())
        .map_err(Problem::failed)?;
    files::create_folder(&folder.credentials_path(), &credentials.to_files())?;
    say(format_args!("wrote {}, sealed under {key}", folder.credentials_path().display()));
    Ok(credentials)
}
