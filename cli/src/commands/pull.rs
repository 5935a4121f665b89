//! `berth pull`: brings back a cluster folder from the copy in the bucket.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use berth_model::{CREDENTIALS_DIR, Credentials, LOCK_FILE, StackKind, credentials::Files, outputs};
use berth_shared::{bucket::Layout, tags, user_data::Launch};

use crate::{
    aws::Aws,
    decide::plan::view::Template,
    deploy::publish::CLUSTER_FILE,
    deployed::{Deployed, Store},
    error::Problem,
    local::{files, folder::read_files},
    terminal::say,
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(long)]
    name: String,
    /// The cluster's region
    #[arg(long)]
    region: String,
    /// Where to write cluster.yaml, berth.lock and credentials/
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The id of an earlier cluster of this name [default: that of the stacks]
    #[arg(long)]
    id: Option<String>,
    /// The file's s3URI, if it had one and the cluster's groups are gone
    #[arg(long, value_name = "URI", value_parser = location)]
    s3_uri: Option<(String, String)>,
}

fn location(uri: &str) -> Result<(String, String), &'static str> {
    let rest = uri.strip_prefix("s3://").filter(|rest| !rest.is_empty()).ok_or("write it as s3://BUCKET/FOLDER")?;
    let (bucket, folder) = rest.split_once('/').unwrap_or((rest, ""));
    Ok((bucket.to_owned(), folder.to_owned()))
}

pub async fn run(args: &Args) -> Result<()> {
    let store = locate(&Aws::new(&args.region).await, args).await?;
    let prefix = store.layout.folder();
    // Only names that berth knows: a key in the bucket must not choose a path on this machine.
    let folder = fetch(&store, &prefix, [CLUSTER_FILE, LOCK_FILE].map(Into::into).into()).await?;
    let credentials = fetch(&store, &format!("{prefix}{CREDENTIALS_DIR}/"), Credentials::file_names()).await?;
    check_is_whole(&folder, &credentials, &store.bucket.uri(&prefix))?;
    match write(&args.dir, folder, credentials)? {
        0 => say(format_args!("{} is the same as {}", args.dir.display(), store.bucket.uri(&prefix))),
        files => say(format_args!("wrote {files} files from {} to {}", store.bucket.uri(&prefix), args.dir.display())),
    }
    Ok(())
}

/// A group's user-data names the bucket and the prefix, whoever made the bucket.
async fn locate(aws: &Aws, args: &Args) -> Result<Store> {
    let deployed = Deployed::named(aws, &args.name).await?;
    let base = deployed.stacks.get(&StackKind::Base);
    let mut stacks = deployed.of_cluster().map(|(_, stack)| stack).chain(base);
    let id = args.id.as_ref().or_else(|| stacks.find_map(|stack| stack.tags.get(tags::CLUSTER_ID)));
    let lacking = |what: &str, remedy: &str| {
        Problem::failed(format!("no stack in {} gives the {what} of a cluster called {}", args.region, args.name))
            .remedy(format!("check --name, --region and the account, or pass {remedy}"))
    };
    let id = id.ok_or_else(|| lacking("id", "--id and --s3-uri"))?;
    let store =
        |bucket: &str, folder| Store { bucket: aws.bucket(bucket), layout: Layout::new(folder, &args.name, id) };
    if let Some((bucket, folder)) = &args.s3_uri {
        return Ok(store(bucket, folder));
    }
    if let Some((_, group)) = deployed.groups().find(|(_, stack)| stack.tags.get(tags::CLUSTER_ID) == Some(id)) {
        let template = Template::new(aws.cloudformation.template(group).await?.as_bytes(), &group.parameters)?;
        let launch = Launch::parse(template.user_data().unwrap_or_default().as_bytes())?;
        return Ok(Store { bucket: aws.bucket(&launch.bucket), layout: launch.layout });
    }
    let bucket = base.and_then(|base| base.outputs.get(outputs::BUCKET));
    Ok(store(bucket.ok_or_else(|| lacking("bucket", "--s3-uri"))?, ""))
}

async fn fetch(store: &Store, prefix: &str, names: Vec<String>) -> Result<Files> {
    let mut files = Files::new();
    for name in names {
        files.extend(store.bucket.get(&format!("{prefix}{name}")).await?.map(|object| (name, object.bytes)));
    }
    Ok(files)
}

fn check_is_whole(folder: &Files, credentials: &Files, uri: &str) -> Result<(), Problem> {
    let Some(source) = folder.get(CLUSTER_FILE).filter(|_| folder.contains_key(LOCK_FILE)) else {
        let problem = Problem::failed(format!("there is no copy of a cluster folder in {uri}"));
        return Err(problem.remedy("check --name, --id and --s3-uri. The copy is made by berth apply"));
    };
    // A file that this release cannot read is still worth having.
    let needs_some = berth_model::read(CLUSTER_FILE, source, &[]).is_ok_and(|read| read.cluster.has_credentials());
    match Credentials::from_files(credentials) {
        Err(error) if needs_some || !credentials.is_empty() => {
            let problem = Problem::failed(format!("the copy in {uri} is not whole: {error}"));
            Err(problem.remedy("run berth apply again in the folder that made it"))
        }
        _ => Ok(()),
    }
}

/// Writes the files that are missing, or none if any differs. Returns how many.
fn write(dir: &Path, folder: Files, credentials: Files) -> Result<usize> {
    let nested = credentials.into_iter().map(|(name, bytes)| (format!("{CREDENTIALS_DIR}/{name}"), bytes));
    let mut copy: Files = nested.chain(folder).collect();
    let present = if dir.exists() { read_files(dir, copy.keys().cloned())? } else { Files::new() };
    let others = list(present.iter().filter(|(name, bytes)| copy[*name] != **bytes).map(|(name, _)| name));
    if !others.is_empty() {
        let problem = Problem::invalid(format!("nothing was written: {} has its own {others}", dir.display()));
        return Err(problem.remedy("pull into an empty folder with --dir, and compare the two").into());
    }
    copy.retain(|name, _| !present.contains_key(name));
    for (path, bytes) in copy.iter().map(|(name, bytes)| (dir.join(name), bytes)) {
        ensure!(files::create(&path, bytes)?, "{} is in the way, and was left as it is", path.display());
    }
    Ok(copy.len())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_copy_is_refused_without_the_credentials_that_its_file_needs() {
        let check = |keys: &str, credentials: &[&str]| {
            let source = format!("apiVersion: berth/v1\nclusterName: demo\nregion: eu-west-1\n{keys}");
            berth_model::read(CLUSTER_FILE, source.as_bytes(), &[]).unwrap();
            let folder = Files::from([(CLUSTER_FILE.into(), source.into_bytes()), (LOCK_FILE.into(), Vec::new())]);
            let credentials = credentials.iter().map(|name| (name.to_string(), Vec::new())).collect();
            check_is_whole(&folder, &credentials, "s3://bucket/demo")
        };
        let own = "kubernetesVersion: 1.34.3\n";
        for partial in [&[][..], &["ca.crt"]] {
            assert!(check(own, partial).unwrap_err().to_string().contains("is not whole"));
        }
        assert_eq!(check(&format!("{own}eks: {{}}\n"), &[]), Ok(()));
    }

    #[test]
    fn what_is_missing_is_written_unless_anything_differs() {
        let (root, file) =
            (tempfile::tempdir().unwrap(), |name: &str| Files::from([(name.to_owned(), b"theirs".to_vec())]));
        let dir = root.path().join("new");
        let pull = || write(&dir, file(CLUSTER_FILE), file("ca.crt"));
        assert_eq!((pull().unwrap(), pull().unwrap()), (2, 0));

        fs::remove_dir_all(dir.join(CREDENTIALS_DIR)).unwrap();
        fs::write(dir.join(CLUSTER_FILE), "mine").unwrap();
        assert!(pull().unwrap_err().to_string().contains("has its own cluster.yaml"));
        assert_eq!(fs::read_to_string(dir.join(CLUSTER_FILE)).unwrap(), "mine");
        assert!(!dir.join(CREDENTIALS_DIR).exists());
    }
}
