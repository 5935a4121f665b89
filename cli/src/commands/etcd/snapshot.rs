//! `berth etcd snapshot` and `snapshots`.

use anyhow::Result;
use berth_shared::snapshot::{SCHEDULED, Snapshot, Take};
use indicatif::HumanBytes;
use time::{OffsetDateTime, macros::format_description};

use crate::{
    aws::Aws,
    deploy::Target,
    deployed::Store,
    error::Problem,
    local::folder::FolderArgs,
    terminal::{print, print_json, say},
    text::{count, table},
};

const LONGEST_REASON: usize = 200;

#[derive(clap::Args)]
pub struct TakeArgs {
    #[command(flatten)]
    folder: FolderArgs,
    /// What berth etcd snapshots is to say about it
    #[arg(long, value_name = "TEXT", default_value = "on request", value_parser = reason)]
    reason: String,
    /// If no member has quorum, take it from the one that has come furthest
    #[arg(long)]
    without_quorum: bool,
    /// Print its description as JSON, in place of its name
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    folder: FolderArgs,
    /// List another cluster's, which may be destroyed
    #[arg(long, value_name = "s3://BUCKET/CLUSTER/ID")]
    from: Option<String>,
    /// Print their descriptions as JSON
    #[arg(long)]
    json: bool,
}

fn reason(text: &str) -> Result<String, String> {
    if text == SCHEDULED || text.len() > LONGEST_REASON || text.contains(char::is_control) {
        return Err(format!("give one line of at most {LONGEST_REASON} bytes, other than \"{SCHEDULED}\""));
    }
    Ok(text.into())
}

/// It takes no lease: a snapshot is welcome in the middle of any other command.
pub async fn take(args: &TakeArgs) -> Result<()> {
    let take = Take { reason: args.reason.clone(), needs_quorum: !args.without_quorum, may_prune: true };
    let snapshot = open(&args.folder).await?.store.take_snapshot(&take).await?;
    if !snapshot.had_quorum {
        say(format_args!("warning: {} had no quorum, so the snapshot may lack the last writes", snapshot.member));
    }
    if args.json { print_json(&snapshot) } else { print(format_args!("{}\n", snapshot.name)) }
}

pub async fn list(args: &ListArgs) -> Result<()> {
    let store = match &args.from {
        Some(uri) => Store::at(&Aws::new(args.folder.open()?.cluster.region()).await, uri).await?,
        None => open(&args.folder).await?.store,
    };
    let snapshots = store.snapshots().await?;
    say(format_args!("{} has {}", store.bucket.uri(store.layout.prefix()), count(snapshots.len(), "snapshot")));
    if args.json {
        return print_json(&snapshots);
    }
    print(table(["SNAPSHOT", "TAKEN", "REVISION", "SIZE", "ETCD", "REASON"], snapshots.iter().map(row)))
}

pub async fn open(folder: &FolderArgs) -> Result<Target> {
    let target = Target::open(folder).await?;
    if target.cluster().is_eks() {
        return Err(Problem::invalid("EKS runs this cluster's etcd, and gives no snapshots of it").into());
    }
    Ok(target)
}

fn row(snapshot: &Snapshot) -> [String; 6] {
    let Snapshot { name, taken, revision, contents, etcd_version, reason, had_quorum, .. } = snapshot;
    let reason = if *had_quorum { reason.clone() } else { format!("{reason} (without quorum)") };
    let size = HumanBytes(contents.bytes).to_string();
    [name.clone(), moment(*taken), revision.to_string(), size, etcd_version.clone(), reason]
}

pub fn moment(time: OffsetDateTime) -> String {
    let format = format_description!("[year]-[month]-[day] [hour]:[minute]:[second] UTC");
    time.to_utc().format(format).expect("a date has all of these")
}
