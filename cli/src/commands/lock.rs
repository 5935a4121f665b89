//! `berth lock`: pins what would otherwise drift.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use berth_model::{Image, ImageSource, Lock, LockedAgent, Need};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    agent_binary,
    aws::Aws,
    cache::Cache,
    download::{AT_ONCE, Downloads},
    error::Problem,
    files,
    folder::{Folder, FolderArgs},
    terminal::say,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// The agent to ship: a static berth-agent for x86-64 Linux [default: the locked one, else the one beside berth]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Look up the images and download the binaries again. The cluster id and the zones stay
    #[arg(long)]
    update: bool,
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
    }
    if let Some(path) = &args.agent {
        lock.agent = Some(agent(path, lock.agent.as_ref())?);
    }
    let lock = complete(&folder, &aws, &args.downloads, before.as_ref(), lock).await?;
    if before == Some(lock) {
        say(format_args!("{} is up to date", folder.lock_path().display()));
    }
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
    needs.sort_by_key(|need| *need != Need::Agent);
    let mut files = Vec::new();
    for need in needs {
        match need {
            Need::Agent => lock.agent = Some(agent(&default_agent()?, None)?),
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
    let agent = lock.agent.iter().map(|agent| format!("pinned the agent: {}", agent.sha256));
    let images = lock.images.iter().map(|(source, image)| format!("pinned {source}: {}", image.id));
    agent.chain(images).chain(lock.downloads.iter().map(|(url, digest)| format!("pinned {url}: {digest}")))
}

fn default_agent() -> Result<PathBuf, Problem> {
    agent_binary::beside_the_cli().ok_or_else(|| {
        Problem::invalid("no agent is locked, and there is no berth-agent beside the berth executable")
            .remedy("run berth lock --agent FILE, with a statically linked berth-agent for x86-64 Linux")
    })
}

/// The agent is never run, so the version that is recorded is this program's.
fn agent(path: &Path, locked: Option<&LockedAgent>) -> Result<LockedAgent> {
    let sha256 = agent_binary::adopt(&Cache::locate()?, path)?;
    let new = LockedAgent { version: env!("CARGO_PKG_VERSION").into(), sha256, path: agent_binary::NAME.into() };
    Ok(locked.filter(|locked| locked.sha256 == sha256).cloned().unwrap_or(new))
}

async fn image(aws: &Aws, source: &ImageSource) -> Result<Image> {
    let id = match source {
        ImageSource::Id(id) => id.clone(),
        ImageSource::SsmParameter(name) => aws.ssm.parameter(name).await?,
    };
    let cause = match aws.ec2.image(&id).await? {
        Some(image) if image.architecture == "x86_64" => {
            return Ok(Image { id: image.id, root_device: image.root_device });
        }
        Some(image) => format!("image {id} is for {}", image.architecture),
        None => format!("image {id} does not exist in this region, or is not shared with this account"),
    };
    Err(Problem::invalid(cause).remedy("name an x86_64 image of the cluster's region in the cluster file").into())
}
