//! `berth etcd restore`: whatever can refuse, then the confirmation, then the one write that starts it.

use anyhow::Result;
use berth_model::StackKind;
use berth_shared::{
    etcd::{MemberState, Record},
    snapshot::Snapshot,
};
use time::OffsetDateTime;

use super::{
    replace::member,
    snapshot::{moment, open},
};
use crate::{
    decide::etcd::restore::{self, BEFORE_RESTORING, Renewals},
    deploy::{Options, Target, versions},
    deployed::Store,
    error::Problem,
    local::{download::Downloads, folder::FolderArgs},
    terminal::{confirm, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// A name from berth etcd snapshots [default: the latest]
    snapshot: Option<String>,
    /// Take the snapshot from another cluster, whose keys this one has inherited
    #[arg(long, value_name = "s3://BUCKET/CLUSTER/ID")]
    from: Option<String>,
    /// Give member N a new volume in this subnet, as when its zone is lost
    #[arg(long = "move", value_name = "N=SUBNET", value_parser = member_and_subnet)]
    moves: Vec<(String, Option<String>)>,
    /// Begin anew, in place of finishing a restore that was interrupted
    #[arg(long)]
    start_over: bool,
    /// Do not ask before stopping etcd
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    downloads: Downloads,
}

fn member_and_subnet(text: &str) -> Result<(String, Option<String>), String> {
    let (name, subnet) = text.split_once('=').ok_or("give a member and a subnet's name, such as 2=private1")?;
    Ok((member(name)?.suffix(), Some(subnet.into())))
}

pub async fn run(args: &Args) -> Result<()> {
    let restore = async |target: &mut Target| {
        let record = target.etcd().record().await?;
        match restore::unfinished(&record).filter(|_| !args.start_over) {
            Some(begun) => resume(args, &record, &begun.snapshot)?,
            None => begin(args, target, &record).await?,
        }
        let options = Options { assume_yes: true, downloads: args.downloads.clone(), ..Options::default() };
        target.finish_restore(options).await
    };
    open(&args.folder).await?.leased("etcd restore", restore).await
}

fn resume(args: &Args, record: &Record, begun: &Snapshot) -> Result<(), Problem> {
    let is_named = |name: &String| begun.name == *name || (begun.is_imported() && begun.name.ends_with(name));
    let is_placed = |(name, subnet): &(String, _)| record.places.get(name).is_some_and(|it| it.subnet == *subnet);
    let is_same_source = args.from.iter().all(|uri| restore::is_imported_from(begun, uri));
    if !(args.snapshot.iter().all(is_named) && args.moves.iter().all(is_placed) && is_same_source) {
        return Err(Problem::failed(format!("refused: another restore, of {}, is not finished", begun.name))
            .remedy("finish it with berth etcd restore alone, or pass --start-over"));
    }
    say(format_args!("going on with the restore of {}", begun.name));
    Ok(())
}

async fn begin(args: &Args, target: &Target, before: &Record) -> Result<()> {
    let (store, record) = (&target.store, &restore::settle_membership(before, &target.etcd().names())?);
    let foreign = match &args.from {
        Some(uri) => Some(Store::at(&target.aws, uri).await?),
        None => None,
    };
    let (source, stored) = (foreign.as_ref().unwrap_or(store), store.snapshots().await?);
    let offered = if foreign.is_some() { &source.snapshots().await? } else { &stored };
    let begun = restore::unfinished(record).filter(|_| foreign.is_none()).map(|begun| begun.snapshot.name.as_str());
    let name = args.snapshot.as_deref().or(begun);
    let snapshot = restore::choose(offered, name, &source.bucket.uri(source.layout.prefix()))?;
    check_keys(target, snapshot)?;
    source.verify(snapshot).await?;

    let found = target.conditions(record).await?;
    let renewals = restore::renewals(record, &found, &args.moves.iter().cloned().collect())?;
    let stated = versions::stated(&target.aws, target.cluster(), &target.deployed).await?;
    restore::check_versions(snapshot, &found, &stated)?;
    target.check_renewals(&renewals).await?;
    // In the middle of a resize, the file and the record differ until this restore has settled them.
    if !renewals.is_empty() && record == before {
        let only = vec![StackKind::Network, StackKind::Berths];
        target.check_new_berths(renewals.keys(), &Options { only, is_restore: true, ..Options::default() }).await?;
    }
    announce(record, snapshot, &renewals);
    if !args.yes {
        confirm("Restore it?", target.cluster().name())?;
    }

    let snapshot = &if foreign.is_some() { store.import(source, snapshot).await? } else { snapshot.clone() };
    // In a restore that is under way, the members' boots are using the place where it would be staged.
    if restore::unfinished(before).is_none() {
        target
            .stage(record.live().map(|(name, _)| name).filter(|name| !renewals.contains_key(*name)), snapshot)
            .await?;
    }
    if found.values().any(|condition| condition.revision.is_some()) {
        store.try_snapshot(format!("{BEFORE_RESTORING}{}", snapshot.name)).await;
    }

    let known = (stored.iter().chain(offered).map(|other| other.revision))
        .chain(found.values().filter_map(|condition| condition.revision))
        .chain(record.restore.iter().map(|earlier| earlier.revision));
    let next =
        restore::begin(record, snapshot, snapshot.restored_revision(known, OffsetDateTime::now_utc()), &renewals);
    // The confirmation may have waited for hours, and retention has gone on meanwhile.
    restore::choose(&store.snapshots().await?, Some(&snapshot.name), "by now, the bucket")?;
    let changed = || Problem::failed("the etcd record changed meanwhile, so nothing was stopped").remedy("try again");
    let swap = |now: Option<&Record>| match now {
        Some(now) if now == before => Ok(Some(next.clone())),
        Some(now) if *now == next => Ok(None),
        _ => Err(changed()),
    };
    target.etcd().change(swap).await?;
    say(format_args!("began epoch {}. If this command is interrupted, run it again", next.epoch));
    Ok(())
}

fn check_keys(target: &Target, Snapshot { cluster_id, .. }: &Snapshot) -> Result<(), Problem> {
    if target.credentials.has_keys_of(cluster_id) {
        return Ok(());
    }
    let cause = format!("refused: this cluster lacks the key that encrypts the Secrets of cluster {cluster_id}");
    Err(Problem::failed(cause).remedy(
        "make a new cluster, and before its first apply run berth lock and berth credentials --inherit DIR, \
         with the old cluster's credentials folder",
    ))
}

fn announce(record: &Record, snapshot: &Snapshot, renewals: &Renewals) {
    let Snapshot { name, revision, reason, taken, .. } = snapshot;
    say(format_args!("restore {name} (revision {revision}, {reason})"));
    say(format_args!("  every write after {} is undone, and the API is down meanwhile", moment(*taken)));
    if !snapshot.had_quorum {
        say("  it was taken without quorum, and may lack earlier writes too");
    }
    for (name, member) in &record.members {
        let volume = &member.volume_id;
        say(match renewals.get(name) {
            None if member.state == MemberState::Retired => format!("  {name} leaves. berth does not delete {volume}"),
            None => format!("  {name} stops, and keeps its old data on {volume}"),
            Some(None) => {
                format!("  {name} shows no working volume, and gets a new one. berth does not delete {volume}")
            }
            Some(Some(subnet)) => format!("  {name} gets a new volume in {subnet}. berth does not delete {volume}"),
        });
    }
}
