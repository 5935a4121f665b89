//! `berth apply`: brings what is deployed in line with the cluster folder.

use anyhow::Result;
use berth_model::StackKind;
use serde_json::json;

use super::{credentials, lock, plan::Opened};
use crate::{
    deploy::{
        Options, Target,
        converge::Actions,
        recovery::{self, Recovery},
        rollout::{self, Action},
        target::groups_named,
        versions::Upgrade,
    },
    error::Problem,
    local::{
        download::Downloads,
        folder::{Folder, FolderArgs},
    },
    terminal::{confirm, print_json, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Do not ask before carrying out the plan
    #[arg(short, long)]
    yes: bool,
    /// Fail rather than write berth.lock or credentials/
    #[arg(long)]
    locked: bool,
    /// Touch only this group: etcd, etcd-N, controllers, pools or a pool's name. Repeatable
    #[arg(long, value_name = "GROUP")]
    only: Vec<String>,
    /// Delete the pools and other stacks that are no longer in the file
    #[arg(long)]
    prune: bool,
    /// Leave a group that fails as it is, with its failed node, and do not roll it back
    #[arg(long)]
    keep_failed: bool,
    /// Apply nothing: roll back the updates that are running, or that --keep-failed kept
    #[arg(long, conflicts_with_all = ["prune", "keep_failed", "continue_rollback"])]
    cancel: bool,
    /// Apply nothing: try again the rollbacks that failed
    #[arg(long, conflicts_with_all = ["prune", "keep_failed"])]
    continue_rollback: bool,
    /// Go on without the checks of berth doctor
    #[arg(long)]
    skip_doctor: bool,
    /// Print what happened to each stack as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    downloads: Downloads,
}

pub async fn run(args: &Args) -> Result<()> {
    match (args.cancel, args.continue_rollback) {
        (true, _) => recover(args, Recovery::Cancel).await,
        (_, true) => recover(args, Recovery::ContinueRollback).await,
        _ => apply(args).await,
    }
}

async fn apply(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    if args.locked {
        check_locked(&folder)?;
    }
    let opened = Opened::new(folder, args.skip_doctor).await?;
    let mut options = Options {
        assume_yes: args.yes,
        only: groups_named(&opened.folder.cluster, &opened.deployed, &args.only)?,
        locked: args.locked,
        prune: args.prune,
        keep_failed: args.keep_failed,
        downloads: args.downloads.clone(),
        ..Options::default()
    };
    // Before the lock downloads a version that is refused.
    Upgrade::check(&opened.aws, &opened.folder.cluster, &opened.deployed, &options).await?;
    let needs_base = opened.needs_base();
    if needs_base && !args.only.is_empty() {
        return Err(Problem::failed("the cluster is not deployed").remedy("run berth apply without --only").into());
    }
    // The lease and the real plan need the base stack, and that is a change already.
    if needs_base {
        let plan = opened.first_plan().await?;
        if !args.yes {
            plan.iter().for_each(say);
            confirm("Create this cluster?", "yes")?;
            options.assume_yes = opened.deployed.of_cluster().next().is_none();
        }
    }

    let Opened { folder, aws, lock, credentials, mut deployed } = opened;
    let lock = lock::ensure(&folder, &aws, &args.downloads, lock.as_ref()).await?;
    let base = match folder.cluster.base_stack(&lock.cluster_id).filter(|_| needs_base) {
        Some(base) => Some(rollout::base(&aws, &base, &mut deployed, options.assume_yes).await?),
        None => None,
    };
    let credentials = match credentials {
        Some(credentials) => credentials,
        None => credentials::make(&folder, &aws, &deployed, &lock.cluster_id).await?,
    };
    let mut target = Target::new(folder, aws, lock, credentials, deployed)?;
    let mut actions = target.leased("apply", async |target| target.converge(&options).await).await?;
    actions.extend(base.map(|action| (StackKind::Base, action)));
    summarise(&target, &options, actions, args.json)
}

async fn recover(args: &Args, recovery: Recovery) -> Result<()> {
    let names = Target::change(&args.folder, recovery.command(), async |target| {
        let options = Options { assume_yes: args.yes, only: target.groups_named(&args.only)?, ..Options::default() };
        recovery::run(target, recovery, &options).await
    })
    .await?;
    let stacks: Vec<_> = names.iter().map(|name| json!({ "name": name, "action": "rolledBack" })).collect();
    if args.json { print_json(&json!({ "stacks": stacks })) } else { Ok(()) }
}

fn check_locked(folder: &Folder) -> Result<()> {
    let mut lock = folder.require_lock("run berth lock, or leave out --locked")?;
    folder.require_credentials(&lock.cluster_id, "run berth credentials, or leave out --locked")?;
    let needs = lock.needs(&folder.cluster).map_err(Problem::invalid)?;
    let programs = lock.programs.clone();
    let stale = lock.prune(&folder.cluster).into_iter().map(|entry| format!("no longer needs {entry}"));
    let mut faults = list(needs.iter().map(|need| format!("lacks {need}")).chain(stale));
    if faults.is_empty() {
        if programs == lock.programs {
            return Ok(());
        }
        faults = "lists other programs than the cluster runs".into();
    }
    let problem = Problem::invalid(format!("--locked: {} {faults}", folder.lock_path().display()));
    Err(problem.remedy("run berth lock").into())
}

fn summarise(target: &Target, options: &Options, mut actions: Actions, json: bool) -> Result<()> {
    for kind in target.cluster().stack_kinds().into_iter().filter(|kind| options.covers(kind)) {
        actions.entry(kind).or_insert(Action::Unchanged);
    }
    let total = |wanted| actions.values().filter(|action| **action == wanted).count();
    match [Action::Created, Action::Updated, Action::Deleted, Action::Unchanged].map(total) {
        // Its add-ons are in no stack, and have had their say.
        [0, 0, 0, _] if target.cluster().is_eks() => say("no changes to the stacks"),
        [0, 0, 0, _] => say("no changes"),
        [created, updated, deleted, unchanged] => {
            say(format_args!(
                "applied: {created} created, {updated} updated, {deleted} deleted, {unchanged} unchanged"
            ));
        }
    }
    let stacks =
        actions.iter().map(|(kind, action)| json!({ "name": target.cluster().stack_name(kind), "action": action }));
    if json { print_json(&json!({ "stacks": stacks.collect::<Vec<_>>() })) } else { Ok(()) }
}
