//! `berth lock`: pins what would otherwise drift.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_model::{Architecture, Cluster, ExistingEks, Image, ImageSource, Lock, LockedAgent, Need};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    aws::Aws,
    deploy::{publish, rollout},
    deployed::{Deployed, Store},
    error::Problem,
    local::{
        agent_binary,
        cache::Cache,
        download::{AT_ONCE, Downloads},
        files,
        folder::{Folder, FolderArgs},
    },
    terminal::say,
    text::{count, list},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// The agent to ship: a static berth-agent for Linux. Give one for each architecture [default: the locked one, else the one beside berth]
    #[arg(long, value_name = "FILE")]
    agent: Vec<PathBuf>,
    /// Look up the images and download the binaries again. The cluster id and the zones stay
    #[arg(long)]
    update: bool,
    /// Put the agent and the downloads in the cluster's bucket now, making the bucket if need be
    #[arg(long)]
    mirror: bool,
    #[command(flatten)]
    downloads: Downloads,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let aws = Aws::new(folder.cluster.region()).await;
    let before = folder.lock()?;
    let mut lock = start(&folder, before.as_ref())?;
    if args.update {
        lock.images.clear();
        lock.downloads.clear();
        lock.eks = None;
    }
    pin_given_agents(&mut lock, &folder.cluster, &args.agent)?;
    let lock = complete(&folder, &aws, &args.downloads, before.as_ref(), lock).await?;
    if before.as_ref() == Some(&lock) {
        say(format_args!("{} is up to date", folder.lock_path().display()));
    }
    if args.mirror { mirror(&folder.cluster, &aws, &lock, &args.downloads).await } else { Ok(()) }
}

/// It needs no lease: each object is named by its digest, and none is changed or deleted.
async fn mirror(cluster: &Cluster, aws: &Aws, lock: &Lock, downloads: &Downloads) -> Result<()> {
    let mut deployed = Deployed::read(aws, cluster).await?;
    deployed.check_id(cluster, Some(&lock.cluster_id))?;
    if let Some(base) = cluster.base_stack(&lock.cluster_id).filter(|_| deployed.resolve(&cluster.bucket()).is_err()) {
        deployed.refuse_another_bucket()?;
        rollout::base(aws, &base, &mut deployed, false).await?;
    }
    let (store, wanted) = (Store::find(aws, cluster, &lock.cluster_id, &deployed)?, lock.binaries(cluster));
    let missing = publish::gather(&store, &wanted, downloads).await?;
    publish::binaries(&store, &missing).await?;
    let place = store.bucket.uri(&store.layout.binaries());
    say(format_args!("{place} has the lock's {}, of which {} new", count(wanted.len(), "file"), missing.len()));
    Ok(())
}

/// Fills in what is missing or stale, and writes the file only if that changes it.
pub async fn ensure(folder: &Folder, aws: &Aws, downloads: &Downloads, before: Option<&Lock>) -> Result<Lock> {
    complete(folder, aws, downloads, before, start(folder, before)?).await
}

fn start(folder: &Folder, before: Option<&Lock>) -> Result<Lock> {
    if let Some(lock) = before {
        return Ok(lock.clone());
    }
    // Refuses credentials whose lock is lost: they would not go with a new id.
    folder.credentials(None)?;
    Ok(Lock::new(&folder.cluster))
}

async fn complete(
    folder: &Folder,
    aws: &Aws,
    downloads: &Downloads,
    before: Option<&Lock>,
    mut lock: Lock,
) -> Result<Lock> {
    let dropped = lock.prune(&folder.cluster);
    let mut needs = lock.needs(&folder.cluster).map_err(Problem::invalid)?;
    // What is wrong on this machine is said before anything is asked of AWS.
    needs.sort_by_key(|need| !matches!(need, Need::Agent(_)));
    let mut files = Vec::new();
    for need in needs {
        match need {
            Need::Agent(architecture) => drop(pin_agent(&mut lock, &default_agent(architecture)?)?),
            Need::Eks(name) => lock.eks = Some(existing_eks(aws, name).await?),
            Need::Administrator => {
                lock.administrator =
                    Some(caller(aws).await.context("cannot tell who you are, so list `access` in the file")?);
            }
            Need::Zones => lock.set_zones(aws.ec2.zones().await?),
            Need::Image(source) => drop(lock.images.insert(source.key().to_owned(), image(aws, &source).await?)),
            Need::Download(download) => files.push(download),
        }
    }
    let fetch = async |download: berth_model::Download| {
        let digest = downloads.fetch(&Cache::locate()?, &download.name, &download.url).await?;
        anyhow::Ok((download.url, digest))
    };
    lock.downloads.extend(stream::iter(files).map(fetch).buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?);

    if before != Some(&lock) {
        let path = folder.lock_path();
        match before {
            Some(_) => files::replace(&path, &lock.to_bytes())?,
            None => {
                ensure!(files::create(&path, &lock.to_bytes())?, "{} appeared meanwhile: try again", path.display())
            }
        }
        dropped.iter().for_each(|entry| say(format_args!("no longer needed: {entry}")));
        pins(&lock).filter(|pin| !before.is_some_and(|before| pins(before).any(|old| old == *pin))).for_each(say);
        say(format_args!("wrote {}", path.display()));
    }
    Ok(lock)
}

fn pins(lock: &Lock) -> impl Iterator<Item = String> {
    let agent = lock.agents.iter().map(|(name, agent)| format!("pinned the agent for {name}: {}", agent.sha256));
    let eks = lock.eks.iter().map(|eks| format!("pinned the EKS cluster {}: {}", eks.name, eks.endpoint));
    let administrator = lock.administrator.iter().map(|arn| format!("pinned the EKS cluster's administrator: {arn}"));
    let images = lock.images.iter().map(|(source, image)| format!("pinned {source}: {}", image.id));
    agent
        .chain(eks)
        .chain(administrator)
        .chain(images)
        .chain(lock.downloads.iter().map(|(url, digest)| format!("pinned {url}: {digest}")))
}

fn default_agent(architecture: Architecture) -> Result<PathBuf, Problem> {
    agent_binary::beside_the_cli(architecture).ok_or_else(|| {
        let name = architecture.name();
        Problem::invalid(format!("no agent for {name} is locked, and there is none beside the berth executable"))
            .remedy(format!("run berth lock --agent FILE, with a statically linked berth-agent for {name} Linux"))
    })
}

/// Each must be for an architecture that the cluster has, and that no other is for.
fn pin_given_agents(lock: &mut Lock, cluster: &Cluster, paths: &[PathBuf]) -> Result<()> {
    let (all, mut open) = (cluster.architectures(), cluster.architectures());
    for path in paths {
        let architecture = pin_agent(lock, path)?;
        if !open.remove(&architecture) {
            let fault = if all.contains(&architecture) { "as an earlier --agent is" } else { "which no node is" };
            let cause = format!("{} cannot be the agent: it is for {}, {fault}", path.display(), architecture.name());
            let remedy = format!("give at most one agent for each of: {}", list(all.iter().map(|it| it.name())));
            return Err(Problem::invalid(cause).remedy(remedy).into());
        }
    }
    Ok(())
}

/// The agent is never run, so the version that is recorded is this program's.
fn pin_agent(lock: &mut Lock, path: &Path) -> Result<Architecture> {
    let (architecture, sha256) = agent_binary::adopt(&Cache::locate()?, path)?;
    if lock.agents.get(architecture.name()).is_none_or(|locked| locked.sha256 != sha256) {
        lock.agents
            .insert(architecture.name().into(), LockedAgent { version: env!("CARGO_PKG_VERSION").into(), sha256 });
    }
    Ok(architecture)
}

async fn image(aws: &Aws, source: &ImageSource) -> Result<Image> {
    let id = match source {
        ImageSource::Id(id) => id.clone(),
        ImageSource::SsmParameter(name) => aws.ssm.parameter(name).await?,
    };
    let image = aws.ec2.image(&id).await?.ok_or_else(|| {
        Problem::invalid(format!("image {id} does not exist in this region, or is not shared with this account"))
            .remedy("name an image of the cluster's region in the cluster file")
    })?;
    Ok(Image { id: image.id, root_device: image.root_device })
}

async fn existing_eks(aws: &Aws, name: String) -> Result<ExistingEks> {
    let refuse = |cause| Problem::invalid(format!("EKS cluster {name} {cause}"));
    let found = aws.eks.cluster(&name).await?;
    let found = found.ok_or_else(|| refuse("does not exist in this region").remedy("check eks.name and region"))?;
    if found.endpoint.is_empty() {
        return Err(refuse("has no endpoint yet").remedy("wait until it is active").into());
    }
    let service_cidr = found.service_cidr.parse().map_err(|_| refuse("has no IPv4 range for Services"))?;
    let (endpoint, authority, security_group) = (found.endpoint, found.authority, found.security_group);
    Ok(ExistingEks { name, endpoint, authority, service_cidr, security_group })
}

/// An access entry names a role, with its path, and never one of its sessions.
async fn caller(aws: &Aws) -> Result<String> {
    let arn = aws.sts.caller().await?.arn;
    match arn.split_once(":assumed-role/").and_then(|(_, session)| session.split_once('/')) {
        Some((role, _)) => aws.iam.role_arn(role).await?.with_context(|| format!("IAM has no role {role}")),
        None => Ok(arn),
    }
}
