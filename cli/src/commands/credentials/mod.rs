//! `berth credentials`: the cluster's CAs and secrets, sealed under KMS data keys.

mod inherit;
mod kube_aws;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use berth_model::{
    Cluster,
    credentials::{Credentials, Files, Material, RECORD_FILE, own_pki},
};
use berth_shared::{
    sealed::{Scope, Secret},
    spec::RoleKind,
};
use futures::future::try_join_all;
use time::OffsetDateTime;

use crate::{
    aws::Aws,
    decide::ownership::Claim,
    deploy::rollout,
    deployed::Deployed,
    error::Problem,
    local::{
        files,
        folder::{Folder, FolderArgs, read_files, read_required},
    },
    terminal::say,
    text::count,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Import a credentials folder of kube-aws's, or with manageCertificates: false, your own certificates
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Import from kube-aws without its CA, so that no old certificate gets in
    #[arg(long)]
    new_ca: bool,
    /// Take over the keys in an earlier berth cluster's credentials folder, to restore its snapshots here
    #[arg(long, value_name = "DIR")]
    inherit: Option<PathBuf>,
    /// Seal this file of static tokens, in the place of any earlier one
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Seal the token, or the certificate and key, that controllers show to apiServer.tokenWebhook
    #[arg(long, value_name = "FILE")]
    webhook: Option<PathBuf>,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let cluster = &folder.cluster;
    if !cluster.has_credentials() {
        if args.from.is_some() || args.inherit.is_some() || args.tokens.is_some() || args.webhook.is_some() {
            return Err(Problem::invalid("EKS takes no CA and no tokens").remedy("list people under access").into());
        }
        say("a cluster on EKS needs no credentials: EKS holds its CA");
        return Ok(());
    }
    let cluster_id =
        folder.require_lock("run berth lock first: secrets are sealed to the id that it makes")?.cluster_id;
    let existing = folder.credentials(Some(&cluster_id))?;
    let aws = Aws::new(cluster.region()).await;

    let mut material = match (&existing, &args.from) {
        (None, from) => bring(&folder, &aws, from.clone(), args.new_ca).await?,
        (Some(_), Some(from)) if cluster.has_own_pki() && args.inherit.is_none() => own(cluster, from)?,
        (Some(_), None) if !args.new_ca && args.inherit.is_none() => Material::default(),
        (Some(_), _) => {
            let cause = format!("{} exists, and a cluster keeps its CA and keys", folder.credentials_path().display());
            return Err(Problem::invalid(cause).remedy("if the cluster was never applied, move it away first").into());
        }
    };
    args.add_secrets(cluster, &mut material)?;
    if let Some(old) = &args.inherit {
        inherit::inherit(old, &mut material).await?;
    }
    if let Some(credentials) = existing {
        return reseal(&folder, &aws, credentials, material).await;
    }

    let mut deployed = Deployed::read(&aws, cluster).await?;
    deployed.check(cluster, Claim { cluster_id: Some(&cluster_id), ca: None })?;
    if let Some(base) = cluster.base_stack(&cluster_id).filter(|_| deployed.resolve(&cluster.kms_key()).is_err()) {
        rollout::base(&aws, &base, &mut deployed, false).await?;
    }
    seal(&folder, &aws, &deployed, &cluster_id, material).await.map(drop)
}

impl Args {
    fn add_secrets(&self, cluster: &Cluster, material: &mut Material) -> Result<(), Problem> {
        if let Some(path) = &self.tokens {
            if !cluster.accepts_static_tokens() {
                let problem = Problem::invalid("the cluster would not accept these tokens");
                return Err(problem.remedy("set apiServer.staticTokens: true"));
            }
            let tokens = material.add_tokens(&path.to_string_lossy(), &Secret::new(read_required(path)?));
            say(format_args!("{} has {}", path.display(), count(tokens.map_err(Problem::invalid)?, "token")));
        }
        if let Some(path) = &self.webhook {
            let content = Secret::new(read_required(path)?);
            material.add_webhook_credential(cluster, &path.to_string_lossy(), &content).map_err(Problem::invalid)?;
        }
        Ok(())
    }
}

/// For `apply`, which makes new credentials but leaves it to the operator to take in old ones.
pub async fn make(folder: &Folder, aws: &Aws, deployed: &Deployed, cluster_id: &str) -> Result<Credentials> {
    if !folder.cluster.has_credentials() {
        return Ok(Credentials::none(cluster_id));
    }
    if let Some(old) = folder.kube_aws_credentials() {
        let problem = Problem::invalid(format!("{} is kube-aws's, and has not been imported", old.display()));
        return Err(problem.remedy("run berth credentials to keep its CA, or berth credentials --new-ca").into());
    }
    seal(folder, aws, deployed, cluster_id, bring(folder, aws, None, false).await?).await
}

async fn bring(folder: &Folder, aws: &Aws, from: Option<PathBuf>, new_ca: bool) -> Result<Material> {
    let cluster = &folder.cluster;
    if cluster.has_own_pki() {
        let from = from.ok_or_else(|| Problem::invalid(own_pki::lacking(cluster)))?;
        return Ok(own(cluster, &from)?);
    }
    match from.or_else(|| folder.kube_aws_credentials()) {
        Some(from) => kube_aws::import(cluster, aws, &from, !new_ca).await,
        None => Ok(Material::default()),
    }
}

fn own(cluster: &Cluster, from: &Path) -> Result<Material, Problem> {
    let files = read_files(from, own_pki::file_names(cluster))?;
    own_pki::read(cluster, &files, OffsetDateTime::now_utc()).map_err(|faults| {
        Problem::invalid(format!("{} cannot be used, and nothing was sealed:\n{faults}", from.display()))
    })
}

async fn seal(
    folder: &Folder,
    aws: &Aws,
    deployed: &Deployed,
    cluster_id: &str,
    material: Material,
) -> Result<Credentials> {
    let key = deployed.resolve(&folder.cluster.kms_key())?;
    let data_key = async |role| anyhow::Ok((role, aws.kms.generate_data_key(&key, Scope { cluster_id, role }).await?));
    let keys = try_join_all(RoleKind::ALL.map(data_key)).await?.into_iter().collect();
    let now = OffsetDateTime::now_utc();
    let credentials =
        Credentials::generate(&folder.cluster, cluster_id, material, &keys, now).map_err(Problem::failed)?;
    files::create_folder(&folder.credentials_path(), &credentials.to_files())?;
    say(format_args!("wrote {}, sealed under {key}", folder.credentials_path().display()));
    for warning in credentials.check_expiry(now).map_err(Problem::invalid)? {
        say(format_args!("warning: {warning}"));
    }
    Ok(credentials)
}

async fn reseal(folder: &Folder, aws: &Aws, mut credentials: Credentials, material: Material) -> Result<()> {
    let (path, before) = (folder.credentials_path(), credentials.to_files());
    let keys = data_keys(aws, &credentials, material.roles()).await?;
    credentials.take(material, &keys).map_err(Problem::invalid)?;
    match save(folder, &credentials, &before)? {
        0 => say(format_args!("{} exists, and was left as it is", path.display())),
        _ => say(format_args!("updated {}: berth apply takes it to the nodes", path.display())),
    }
    Ok(())
}

pub async fn data_keys(
    aws: &Aws,
    credentials: &Credentials,
    roles: impl IntoIterator<Item = RoleKind>,
) -> Result<BTreeMap<RoleKind, Secret>> {
    let data_key = async |role| {
        let scope = Scope { cluster_id: credentials.cluster_id(), role };
        anyhow::Ok((role, aws.kms.unwrap_data_key(credentials.sealed(role), scope).await?))
    };
    Ok(try_join_all(roles.into_iter().map(data_key)).await?.into_iter().collect())
}

/// Replaces the files that differ from `before`, and says how many.
pub fn save(folder: &Folder, credentials: &Credentials, before: &Files) -> Result<usize> {
    let mut changed = Vec::from_iter(credentials.to_files());
    changed.retain(|(name, bytes)| before.get(name) != Some(bytes));
    // In case of a crash, the record goes after the leaves that it promises, and before the CAs that follow from it.
    changed.sort_by_key(|(name, _)| (name == RECORD_FILE) != credentials.rotation().is_some());
    changed.iter().try_for_each(|(name, bytes)| files::replace(&folder.credentials_path().join(name), bytes))?;
    Ok(changed.len())
}
