//! What goes into the bucket before nodes need it: binaries, bundles and a copy of the cluster folder.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_model::{Binary, CREDENTIALS_DIR, Cluster, Credentials, LOCK_FILE, Lock, Origin, Rendered, Stack};
use berth_shared::{
    spec::{DISCOVERY_PATH, Issuer, JWKS_PATH, Manifest},
    versioned::Versioned,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{
    aws::Aws,
    decide::{etcd::record::NEW_CLUSTER, rotation},
    deployed::Store,
    error::Problem,
    local::{
        agent_binary,
        cache::Cache,
        download::{AT_ONCE, Downloads},
        folder::Folder,
    },
    terminal::progress::Task,
};

pub const CLUSTER_FILE: &str = "cluster.yaml";

#[derive(Serialize, Deserialize)]
pub struct AppliedManifests {
    pub manifests: Vec<Manifest>,
}

impl Versioned for AppliedManifests {
    const NAME: &str = "list of applied manifests";
    const VERSION: u32 = 1;
}

/// Refuses credentials other than those that this cluster id was applied with.
pub async fn check_copy(store: &Store, credentials: &Credentials) -> Result<()> {
    let prefix = format!("{}{CREDENTIALS_DIR}/", store.layout.folder());
    let read = async |name: String| {
        anyhow::Ok(store.bucket.get(&format!("{prefix}{name}")).await?.map(|object| (name, object.bytes)))
    };
    let files: Vec<_> = stream::iter(Credentials::file_names()).map(read).buffered(AT_ONCE).try_collect().await?;
    // A copy that an interrupted run left incomplete says nothing.
    let Some(files) = files.into_iter().collect::<Option<BTreeMap<_, _>>>() else { return Ok(()) };
    let uri = store.bucket.uri(&prefix);
    let copy = Credentials::from_files(&files).map_err(|error| Problem::failed(format!("{uri}: {error}")))?;
    if copy.cluster_id() != credentials.cluster_id() || copy.origin() != credentials.origin() {
        let problem = Problem::failed(format!("refused: credentials/ has another CA than the bucket's copy, {uri}"));
        return Err(problem.remedy(format!("put that copy in the place of credentials/. Or, {NEW_CLUSTER}")).into());
    }
    Ok(rotation::check_copy(credentials, &copy)?)
}

/// The binaries that the bucket lacks, each now in the cache with the digest that the lock gives it.
pub async fn gather<'b>(store: &Store, wanted: &'b [Binary], downloads: &Downloads) -> Result<Vec<&'b Binary>> {
    let present = store.bucket.list(&store.layout.binaries()).await?;
    let mut known: BTreeSet<_> = present.into_iter().map(|entry| entry.key).collect();
    let missing: Vec<_> = wanted.iter().filter(|binary| known.insert(store.layout.binary(&binary.digest))).collect();
    stream::iter(&missing).map(Ok).try_for_each_concurrent(AT_ONCE, |binary| obtain(binary, downloads)).await?;
    Ok(missing)
}

async fn obtain(binary: &Binary, downloads: &Downloads) -> Result<()> {
    let (cache, expected) = (Cache::locate()?, binary.digest);
    if cache.has(expected).await? {
        return Ok(());
    }
    let problem = match &binary.origin {
        Origin::Url(url) => match downloads.fetch(&cache, &binary.name, url).await? {
            found if found == expected => return Ok(()),
            found => Problem::failed(format!("{url} has SHA-256 {found}, and berth.lock expects {expected}"))
                .remedy("find out why it changed. If the new file is to be trusted, run berth lock --update"),
        },
        Origin::Agent(architecture) => {
            match agent_binary::beside_the_cli(*architecture).map(|path| cache.add(&path)).transpose()? {
                Some(found) if found == expected => return Ok(()),
                _ => Problem::failed(format!(
                    "the locked agent (SHA-256 {expected}) is in neither the bucket nor the cache"
                ))
                .remedy("run berth lock --mirror where that agent is, or berth lock --agent FILE with it or another"),
            }
        }
    };
    Err(problem.into())
}

pub async fn binaries(store: &Store, gathered: &[&Binary]) -> Result<()> {
    let upload = async |Binary { name, digest, .. }: &Binary| {
        let task = Task::start(name, "uploading");
        store.bucket.upload(&store.layout.binary(digest), &Cache::locate()?.path(digest), digest).await?;
        task.finish("uploaded");
        anyhow::Ok(())
    };
    stream::iter(gathered).map(Ok).try_for_each_concurrent(AT_ONCE, |binary| upload(binary)).await
}

pub async fn bundles(store: &Store, rendered: &Rendered) -> Result<()> {
    let fetched = rendered.groups.iter().filter(|group| !group.bundle_is_inline);
    let object =
        |group: &berth_model::Group| (store.layout.bundle(&group.name, &group.bundle_digest), group.bundle.clone());
    store_all(store, fetched.map(object)).await
}

pub async fn copy(store: &Store, folder: &Folder, lock: &Lock, credentials: &Credentials) -> Result<()> {
    let credentials = credentials.to_files().into_iter();
    let files = credentials
        .map(|(name, bytes)| (format!("{CREDENTIALS_DIR}/{name}"), bytes))
        .chain([(CLUSTER_FILE.to_owned(), folder.source.clone()), (LOCK_FILE.to_owned(), lock.to_bytes())]);
    store_all(store, files.map(|(name, bytes)| (store.layout.folder() + &name, bytes))).await
}

/// For the next plan to compare with.
pub async fn manifests(store: &Store, cluster: &Cluster, lock: &Lock) -> Result<()> {
    let applied = AppliedManifests { manifests: cluster.manifests(lock) };
    store.bucket.store(&store.layout.applied_manifests(), &applied.to_json()).await
}

/// Pools have none.
pub async fn mailboxes(store: &Store, groups: &[&Stack]) -> Result<()> {
    for group in groups.iter().filter(|group| group.kind.pool_name().is_none()) {
        store.open_mailbox(&group.kind.suffix()).await?;
    }
    Ok(())
}

/// Into the issuer's own bucket, if berth hosts it.
pub async fn issuer(aws: &Aws, cluster: &Cluster, credentials: &Credentials) -> Result<()> {
    let bucket = aws.bucket(&Issuer::bucket(credentials.cluster_id()));
    for (key, document) in credentials.issuer_documents(cluster) {
        bucket.store(&key, &document).await?;
    }
    Ok(())
}

/// CloudFormation deletes only an empty bucket.
pub async fn withdraw_issuer(aws: &Aws, cluster_id: &str) -> Result<()> {
    let bucket = aws.bucket(&Issuer::bucket(cluster_id));
    tokio::try_join!(bucket.delete(DISCOVERY_PATH), bucket.delete(JWKS_PATH)).map(drop)
}

async fn store_all(store: &Store, objects: impl Iterator<Item = (String, Vec<u8>)>) -> Result<()> {
    let put = async |(key, bytes): (String, Vec<u8>)| store.bucket.store(&key, &bytes).await;
    stream::iter(objects).map(Ok).try_for_each_concurrent(AT_ONCE, put).await
}
