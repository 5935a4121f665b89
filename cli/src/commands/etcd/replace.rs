//! `berth etcd replace`: a member leaves etcd, and joins again on a new volume.

use anyhow::Result;
use berth_model::StackKind;

use crate::{
    deploy::{Options, Target},
    error::Problem,
    local::{download::Downloads, folder::FolderArgs},
};

#[derive(clap::Args)]
pub struct Args {
    /// The member, as 1 or etcd-1. If several are down, name them all
    #[arg(required = true, value_name = "N", value_parser = member)]
    members: Vec<StackKind>,
    /// Move to this subnet of the cluster file, and stay there
    #[arg(long, value_name = "NAME")]
    subnet: Option<String>,
    #[command(flatten)]
    folder: FolderArgs,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    downloads: Downloads,
}

pub fn member(text: &str) -> Result<StackKind, &'static str> {
    let number = text.strip_prefix("etcd-").unwrap_or(text);
    number.parse().map(StackKind::Etcd).map_err(|_| "a member is a number, such as 1, or a name, such as etcd-1")
}

pub async fn run(args: &Args) -> Result<()> {
    let mut names: Vec<_> = args.members.iter().map(StackKind::suffix).collect();
    names.sort();
    names.dedup();
    let mut target = Target::open(&args.folder).await?;
    for name in &names {
        target.cluster().check_member(name, args.subnet.as_deref()).map_err(Problem::invalid)?;
    }
    let options = Options { assume_yes: args.yes, downloads: args.downloads.clone(), ..Options::default() };
    let replace = async |target: &mut Target| target.replace_members(&names, args.subnet.as_deref(), options).await;
    target.leased(&format!("etcd replace {}", names.join(" ")), replace).await
}
