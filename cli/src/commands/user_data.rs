//! `berth user-data`: a pool's user-data, for nodes that Terraform or Karpenter launches.

use anyhow::Result;
use berth_model::{StackKind, outputs};
use berth_shared::{
    digest::Digest,
    user_data::{Late, Piece},
};
use serde_json::json;

use crate::{
    aws::Aws,
    deployed::Deployed,
    error::Problem,
    local::folder::{FolderArgs, NOT_APPLIED_HERE},
    terminal::{print, print_json, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// The pool whose nodes these are to be. Its size may be 0
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// Print it as JSON, with the image, profile, groups, subnets and tags to launch it with
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, kind) = (&folder.cluster, StackKind::Pool(args.pool.clone()));
    if !cluster.stack_kinds().contains(&kind) {
        let pools = cluster.stack_kinds().into_iter().filter_map(|kind| kind.pool_name().map(str::to_owned));
        let problem = Problem::invalid(format!("the file has no pool {}", args.pool));
        return Err(problem.remedy(format!("name one of: {}", list(pools))).into());
    }
    let lock = folder.require_lock(NOT_APPLIED_HERE)?;
    let credentials = folder.require_credentials(&lock.cluster_id, NOT_APPLIED_HERE)?;
    let rendered = berth_model::render(cluster, &lock, &credentials).map_err(Problem::invalid)?;
    let group = rendered.groups.iter().find(|group| group.name == kind.suffix()).expect("every pool is a group");

    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    deployed.check_id(cluster, Some(&lock.cluster_id))?;
    let output = |key: &str| deployed.resolve(&cluster.output(&kind, key));
    if output(outputs::USER_DATA)? != Digest::of(group.user_data.as_bytes()).to_string() {
        let problem = Problem::failed(format!("pool {} is deployed with other settings than the file's", args.pool));
        return Err(problem.remedy("run berth apply, which also uploads what its nodes fetch").into());
    }
    let text = |piece: &Piece| match piece {
        Piece::Text(text) => Ok(text.clone()),
        // No stack waits for these nodes.
        Piece::Late(Late::Stack) => Ok(String::new()),
        Piece::Late(late) => output(&outputs::late(*late)),
    };
    let user_data: String = group.user_data_pieces.iter().map(text).collect::<Result<_, _>>()?;

    let ids = |key| Ok::<_, Problem>(output(key)?.split(',').map(str::to_owned).collect::<Vec<_>>());
    let mut launch = json!({
        "imageId": group.image_id,
        "instanceProfileArn": output(outputs::INSTANCE_PROFILE_ARN)?,
        "securityGroupIds": ids(outputs::SECURITY_GROUP_IDS)?,
        "subnetIds": ids(outputs::SUBNET_IDS)?,
        "tags": group.tags,
    });
    if args.json {
        launch["userData"] = user_data.into();
        return print_json(&launch);
    }
    say(format_args!("launch it with: {launch:#}"));
    print(user_data)
}
