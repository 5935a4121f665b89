//! `berth roll`: new nodes for some groups, with the settings that they have.

use anyhow::Result;
use serde_json::json;

use crate::{
    deploy::{Options, Target},
    local::{download::Downloads, folder::FolderArgs},
    terminal::{print_json, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    /// etcd, etcd-N, controllers, pools or a pool's name
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,
    #[command(flatten)]
    folder: FolderArgs,
    /// Do not ask before replacing running nodes
    #[arg(short, long)]
    yes: bool,
    /// Print the groups that were rolled as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    downloads: Downloads,
}

pub async fn run(args: &Args) -> Result<()> {
    let work = async |target: &mut Target| {
        let only = target.groups_named(&args.groups)?;
        target
            .roll(&Options { assume_yes: args.yes, only, downloads: args.downloads.clone(), ..Options::default() })
            .await
    };
    let actions = Target::change(&args.folder, &format!("roll {}", args.groups.join(" ")), work).await?;
    let rolled: Vec<_> = actions.keys().map(|kind| kind.suffix()).collect();
    say(format_args!("rolled {}", list(&rolled)));
    if args.json { print_json(&json!({ "rolled": rolled })) } else { Ok(()) }
}
