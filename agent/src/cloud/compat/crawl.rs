//! Gathers instance data from the metadata service and the system, and publishes it.

use std::{path::Path, time::Duration};

use berth_cloud::{
    instance_data::{InstanceData, System, decode_item},
    paths,
};
use futures::{StreamExt, TryStreamExt, stream};
use nix::sys::utsname::uname;
use serde_json::{Value, json};

use super::{pretty, under};
use crate::{
    aws::imds::Imds,
    host::files,
    problem::{Context, Problem, Result, retry_for},
};

pub const PUBLIC_FILE: &str = "instance-data.json";
pub const SENSITIVE_FILE: &str = "instance-data-sensitive.json";

/// For one item, so that a throttled request does not cost the whole crawl. The caller tries again for longer.
const PATIENCE: Duration = Duration::from_secs(3);
/// The service throttles a client that opens many connections.
const AT_ONCE: usize = 8;
const MAX_ITEMS: usize = 5_000;
const MAX_DEPTH: usize = 12;
const IDENTITY: &str = "dynamic/instance-identity/document";
/// Without these a boot would go wrong, so their absence is "not yet". Any other item may vanish after it is listed.
const REQUIRED: [&str; 3] = ["meta-data/", "meta-data/instance-id", IDENTITY];

pub async fn instance_data(imds: &Imds) -> Result<InstanceData> {
    let get = async |path: &str| retry_for(PATIENCE, async || require(path, imds.optional(path).await?)).await;
    let (meta_data, identity) = crawl(get).await?;
    Ok(InstanceData { meta_data, identity, system: system()? })
}

pub fn publish(root: &Path, instance: &InstanceData) -> Result<()> {
    let (folder, public) = (under(root, paths::RUN), instance.document(false));
    files::write(folder.join(SENSITIVE_FILE), pretty(&instance.document(true))? + "\n", files::PRIVATE)?;
    files::write(folder.join(PUBLIC_FILE), pretty(&public)? + "\n", files::PUBLIC)?;
    let cloud_id = public["v1"]["cloud_id"].as_str().unwrap_or_default();
    let name = format!("cloud-id-{cloud_id}");
    files::write(folder.join(&name), format!("{cloud_id}\n"), files::PUBLIC)?;
    files::link(folder.join("cloud-id"), Path::new(&name))
}

fn system() -> Result<System> {
    let release = files::read("/etc/os-release")?.unwrap_or_default();
    let kernel = uname()?;
    Ok(System {
        machine: kernel.machine().to_string_lossy().into(),
        kernel_release: kernel.release().to_string_lossy().into(),
        nodename: kernel.nodename().to_string_lossy().into(),
        ..System::from_os_release(&String::from_utf8_lossy(&release))
    })
}

fn require(path: &str, body: Option<Vec<u8>>) -> Result<Option<String>> {
    if REQUIRED.contains(&path) && body.as_ref().is_none_or(|body| body.trim_ascii().is_empty()) {
        return Err(Problem::waiting(format!("instance metadata has no {path}")));
    }
    Ok(body.map(|body| String::from_utf8_lossy(&body).into()))
}

/// A path of the service, which ends in `/` for a listing, and the keys that its answer goes under.
struct Item {
    path: String,
    keys: Vec<String>,
}

/// The tree of metadata and the identity document, a level at a time.
async fn crawl(get: impl AsyncFn(&str) -> Result<Option<String>>) -> Result<(Value, Value)> {
    let top = Item { path: "meta-data/".into(), keys: vec!["meta-data".into()] };
    // Alone, so that all later requests share its token.
    let mut level = below(&top, &get(&top.path).await?.unwrap_or_default());
    if level.iter().all(|item| item.path != REQUIRED[1]) {
        level.extend(below(&top, "instance-id"));
    }
    level.push(Item { path: IDENTITY.into(), keys: vec!["identity".into()] });
    let (mut tree, mut count) = (json!({}), 0);
    while !level.is_empty() {
        count += level.len();
        if count > MAX_ITEMS || level[0].keys.len() > MAX_DEPTH {
            return Err(Problem::fatal(format!("instance metadata has over {MAX_ITEMS} items or {MAX_DEPTH} levels")));
        }
        let answers = stream::iter(&level).map(|item| get(&item.path)).buffered(AT_ONCE);
        let answers: Vec<_> = answers.try_collect().await.context("reading instance metadata")?;
        for (item, answer) in std::mem::take(&mut level).into_iter().zip(answers) {
            let Some(text) = answer else { continue };
            let is_listing = item.path.ends_with('/');
            if is_listing {
                level.extend(below(&item, &text));
            }
            let slot = item.keys.iter().fold(&mut tree, |parent, key| {
                if !parent.is_object() {
                    *parent = json!({});
                }
                &mut parent[key]
            });
            *slot = if is_listing { json!({}) } else { decode_item(&text) };
        }
    }
    Ok((tree["meta-data"].take(), tree["identity"].take()))
}

fn below(folder: &Item, listing: &str) -> Vec<Item> {
    let item = |line: &str| {
        let (path, key) = match line.split_once('=') {
            Some((index, name)) if folder.path == "meta-data/public-keys/" => (format!("{index}/openssh-key"), name),
            _ => (line.to_owned(), line.trim_end_matches('/')),
        };
        let is_wanted = !key.is_empty() && key != "security-credentials";
        let keys = folder.keys.iter().cloned().chain([key.to_owned()]).collect();
        is_wanted.then(|| Item { path: format!("{}{path}", folder.path), keys })
    };
    listing.lines().map(str::trim).filter_map(item).collect()
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, fs, os::unix::fs::MetadataExt};

    use super::*;

    #[tokio::test]
    async fn the_tree_is_fetched_several_items_at_once_and_without_credentials() {
        let (open, most_open) = (Cell::new(0), Cell::new(0));
        let get = async |path: &str| {
            open.set(open.get() + 1);
            most_open.set(most_open.get().max(open.get()));
            tokio::task::yield_now().await;
            open.set(open.get() - 1);
            Ok(match path {
                "meta-data/" => Some("instance-id\niam/\npublic-keys/\ngone"),
                "meta-data/instance-id" => Some("i-1"),
                "meta-data/iam/" => Some("info\nsecurity-credentials/"),
                "meta-data/iam/info" => Some("{\"Code\": \"Success\"}"),
                "meta-data/public-keys/" => Some("0=mine"),
                "meta-data/public-keys/0/openssh-key" => Some("ssh-ed25519 A\n"),
                "meta-data/gone" => None,
                IDENTITY => Some("{\"region\": \"r\"}"),
                other => panic!("asked for {other}"),
            }
            .map(String::from))
        };
        let tree = json!({"instance-id": "i-1", "iam": {"info": {"Code": "Success"}}, "public-keys": {"mine": ["ssh-ed25519 A"]}});
        assert_eq!(crawl(get).await.unwrap(), (tree, json!({"region": "r"})));
        assert_eq!(most_open.get(), 5);
    }

    // IMDS-1, IMDS-2
    #[test]
    fn only_a_required_item_is_waited_for() {
        assert!(require("meta-data/instance-id", Some(Vec::new())).is_err() && require(IDENTITY, None).is_err());
        assert_eq!(require("meta-data/public-ipv4", None), Ok(None));
    }

    #[tokio::test]
    async fn listings_without_end_are_refused() {
        assert!(crawl(async |_: &str| Ok(Some("again/".into()))).await.unwrap_err().cause.contains("12 levels"));
    }

    #[test]
    fn only_root_may_read_the_sensitive_file() {
        let root = tempfile::tempdir().unwrap();
        publish(root.path(), &InstanceData::example()).unwrap();
        let folder = under(root.path(), paths::RUN);
        let mode = |name| fs::metadata(folder.join(name)).unwrap().mode() & 0o777;
        assert_eq!([mode(PUBLIC_FILE), mode(SENSITIVE_FILE)], [0o644, 0o600]);
        assert_eq!(fs::read_to_string(folder.join("cloud-id")).unwrap(), "aws\n");
    }
}
