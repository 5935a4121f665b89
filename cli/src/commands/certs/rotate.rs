//! `berth certs rotate-ca`: records one stage of a rotation in `credentials/`, and rolls it out.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_model::{Credentials, StackKind, credentials::rotation::Stage};
use berth_shared::{
    pki::{self, Authority, inventory::ForgetAuthorities},
    spec::RoleKind,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use time::OffsetDateTime;

use super::{KUBELETS_PATIENCE, kubelets, refuse_eks};
use crate::{
    commands::credentials::{data_keys, save},
    decide::rotation::{self, Move},
    deploy::{Options, Target, publish},
    deployed::reports,
    error::Problem,
    local::{
        download::Downloads,
        folder::{FolderArgs, read_files},
    },
    terminal::{confirm, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    /// In turn: trust the new CAs, promote them to signing, distrust the old. To go back, name the stage before;
    /// before trust is cancel
    #[arg(value_parser = stages())]
    stage: Stage,
    #[command(flatten)]
    folder: FolderArgs,
    /// Do not ask before replacing the nodes
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    downloads: Downloads,
}

fn stages() -> impl TypedValueParser<Value = Stage> {
    let named = |name: String| Stage::ALL.into_iter().find(|stage| stage.name() == name).ok_or("no such stage");
    PossibleValuesParser::new(Stage::ALL.map(Stage::name)).try_map(named)
}

pub async fn run(args: &Args) -> Result<()> {
    let (folder, stage) = (args.folder.open()?, args.stage);
    refuse_eks(&folder)?;
    if folder.cluster.has_own_pki() {
        let problem =
            Problem::invalid("with manageCertificates: false the CAs are yours, and berth cannot replace them");
        return Err(problem.remedy("restore a snapshot into a new cluster that has the new CAs").into());
    }
    Target::change(&args.folder, &format!("certs rotate-ca {stage}"), async |target: &mut Target| {
        if let Some(credentials) = prepare(target, stage).await? {
            if !args.yes {
                confirm(&format!("{} This replaces every node.", consequence(stage)), "yes")?;
            }
            target.credentials = credentials;
        }
        let path = target.folder.credentials_path();
        save(&target.folder, &target.credentials, &read_files(&path, Credentials::file_names())?)?;
        say(format_args!("{} is at stage {stage}: commit it", path.display()));

        let options = Options { assume_yes: args.yes, downloads: args.downloads.clone(), ..Options::default() };
        let unfinished = || format!("stage {stage} is recorded and not fully applied, so run this again, or go back");
        target.converge(&options).await.with_context(unfinished)?;
        if !stage.trusts_both() {
            let asked = target.store.ask(&StackKind::Controllers.suffix(), &ForgetAuthorities, KUBELETS_PATIENCE).await;
            asked.context("aggregated API servers may still trust the other CAs, so run this again")?;
        }
        Ok(())
    })
    .await?;
    say(format_args!("stage {stage} is applied. {}", afterwards(stage)));
    Ok(())
}

/// The credentials at `stage`, unless they are there already.
async fn prepare(target: &Target, stage: Stage) -> Result<Option<Credentials>> {
    let Some(controllers) = target.deployed.created(&StackKind::Controllers) else {
        return Err(Problem::failed("refused: the cluster has no controllers").remedy("run berth apply").into());
    };
    publish::check_copy(&target.store, &target.credentials).await?;
    let mut credentials = target.credentials.clone();
    let behind = rotation::behind(credentials.marks(), target.deployed.groups().map(|(_, stack)| stack));
    match rotation::next(credentials.rotation().map(|it| (it.stage, it.from)), stage, &behind)? {
        Move::Stay => return Ok(None),
        Move::To(stage) => credentials.rotate_to(stage),
        Move::Begin => {
            let keys = data_keys(&target.aws, &credentials, [RoleKind::Etcd, RoleKind::Controller]).await?;
            credentials.begin_rotation(target.cluster(), &keys, OffsetDateTime::now_utc()).map_err(Problem::failed)?;
        }
    }
    credentials.check_expiry(OffsetDateTime::now_utc()).map_err(Problem::failed)?;
    if !stage.trusts_both() {
        let controllers = reports::instances(&target.aws, &controllers.id).await?;
        check_workers(target, &credentials, stage, controllers.into_iter().map(|it| it.id).collect()).await?;
    }
    Ok(Some(credentials))
}

/// No stack knows of workers that others launch, nor which controller signed for a worker. Controllers sign their own.
async fn check_workers(target: &Target, next: &Credentials, stage: Stage, controllers: BTreeSet<String>) -> Result<()> {
    let inventory = match kubelets(target).await {
        // The way back stays open when the cluster is broken.
        Err(error) if stage == Stage::Cancel => {
            say(format_args!("warning: the workers' certificates were not checked: {error:#}"));
            return Ok(());
        }
        result => result.context("cannot check the workers' certificates")?,
    };
    inventory.problems.iter().for_each(|problem| say(format_args!("warning: {problem}")));
    let kept = pki::fingerprint(next.certificate(Authority::Cluster))?;
    let workers = inventory.leaves.iter().filter(|leaf| !controllers.contains(&leaf.node));
    let stranded: Vec<_> = workers.filter(|leaf| leaf.signer.is_some_and(|it| it != kept)).map(|it| &it.node).collect();
    if stranded.is_empty() {
        return Ok(());
    }
    let problem = Problem::failed(format!("refused: the CA that {stage} drops has signed for {}", list(stranded)));
    Err(problem.remedy("replace those nodes: with berth roll, or from berth user-data if you launch them").into())
}

fn consequence(stage: Stage) -> &'static str {
    match stage {
        Stage::Trust => "The old CAs will sign, and the new ones will be trusted too.",
        Stage::Promote => "The new CAs will sign: a kubeconfig or a worker from before stage trust will stop working.",
        Stage::Distrust => "Every certificate that an old CA signed will be refused.",
        Stage::Cancel => "Every certificate that a new CA signed will be refused.",
    }
}

fn afterwards(stage: Stage) -> &'static str {
    match stage {
        Stage::Trust => {
            "Have everyone run berth kubeconfig again, and replace any workers that you launch yourself. \
             Then: berth certs rotate-ca promote"
        }
        Stage::Promote => {
            "Make admin kubeconfigs again, and replace any workers that you launch yourself. \
             Then: berth certs rotate-ca distrust"
        }
        Stage::Distrust | Stage::Cancel => {
            "Kubeconfigs, and workers that you launch yourself, trust both CAs until they are made again"
        }
    }
}
