//! `berth upgrade`: the versions that run, and the steps that may come next. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_model::{StackKind, Version};
use serde_json::json;

use crate::{
    decide::{
        skew::{self, Versions},
        upgrade::{self, Step},
    },
    deploy::{Target, census, versions},
    deployed::reports,
    local::{download::Downloads, folder::FolderArgs},
    terminal::{print, print_json, say},
    text::{list, table},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the versions and the steps as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    downloads: Downloads,
}

/// How many nodes run each program, group and version. A Node that berth did not launch has no group.
type Running = BTreeMap<(&'static str, Option<StackKind>, Version), usize>;

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const KUBELET: &str = "kubelet";

pub async fn run(args: &Args) -> Result<()> {
    let target = Target::open(&args.folder).await?;
    let (cluster, mut running) = (target.cluster(), Running::new());
    let (etcd, kubernetes) = tokio::join!(ask_etcd(&target), ask_kubernetes(&target));
    for (name, answer) in [("etcd", etcd), ("Kubernetes", kubernetes)] {
        match answer {
            Ok(found) => running.extend(found),
            Err(error) => say(format_args!("warning: cannot ask {name}, so its steps go by the stacks: {error:#}")),
        }
    }

    let mut versions = versions::stated(&target.aws, cluster, &target.deployed).await?;
    versions.extend(oldest_of_each_stack(&running));
    let managed: Vec<_> = cluster.stack_kinds().into_iter().filter(|kind| cluster.version_of(kind).is_some()).collect();
    let steps = upgrade::steps(&versions, &managed, &releases(&args.downloads, &versions).await);
    if args.json { print_json(&as_json(&running, &steps)) } else { print(as_text(&running, &steps)) }
}

async fn ask_etcd(target: &Target) -> Result<Running> {
    let mut running = Running::new();
    if !target.cluster().is_eks() {
        for (member, standing) in target.etcd().health(&target.deployed).await?.members {
            match standing.status() {
                Some(status) => add(&mut running, ETCD, StackKind::from_suffix(&member), &status.version),
                None => say(format_args!("warning: {member} does not answer, so its steps go by its stack")),
            }
        }
    }
    Ok(running)
}

async fn ask_kubernetes(target: &Target) -> Result<Running> {
    let Target { aws, store, deployed, .. } = target;
    let (taken, mut running) = (census::take(aws, store, target.cluster(), deployed).await?, Running::new());
    let control_plane = if target.cluster().is_eks() { StackKind::Eks } else { StackKind::Controllers };
    for census in &taken {
        add(&mut running, API_SERVER, Some(control_plane.clone()), &census.api_version);
    }
    let (mut groups, mut alive) = (BTreeMap::new(), BTreeSet::new());
    for (kind, stack) in deployed.groups() {
        for instance in reports::instances(aws, &stack.id).await? {
            alive.extend(instance.is_in_service().then(|| instance.id.clone()));
            groups.insert(instance.id, kind);
        }
    }
    // The Node of an instance that has ended stays for a while, and is Ready at first.
    let is_in_doubt =
        |instance: &str, alive: &BTreeSet<String>| instance.starts_with("i-") && !alive.contains(instance);
    let doubtful: Vec<_> =
        taken[0].nodes.iter().map(|node| &*node.instance).filter(|id| is_in_doubt(id, &alive)).collect();
    alive.extend(aws.ec2.running_among(&doubtful).await?);
    for node in taken[0].nodes.iter().filter(|node| !is_in_doubt(&node.instance, &alive)) {
        add(&mut running, KUBELET, groups.get(&node.instance).copied().cloned(), &node.kubelet_version);
    }
    Ok(running)
}

fn add(running: &mut Running, program: &'static str, group: Option<StackKind>, version: &str) {
    if let Some(version) = Version::parse(version) {
        *running.entry((program, group, version)).or_default() += 1;
    }
}

fn oldest_of_each_stack(running: &Running) -> Versions {
    let mut oldest = Versions::new();
    for (kind, version) in running.keys().filter_map(|(_, kind, version)| Some((kind.clone()?, *version))) {
        oldest.entry(kind).and_modify(|known| *known = version.min(*known)).or_insert(version);
    }
    oldest
}

/// The newest patch of the control plane's minor version, and of the next if there is one.
async fn releases(downloads: &Downloads, versions: &Versions) -> Vec<Version> {
    let Some(Version(major, minor, _)) = skew::control_plane(versions) else { return Vec::new() };
    let mut releases = Vec::new();
    for minor in [minor, minor + 1] {
        match downloads.text(&format!("https://dl.k8s.io/release/stable-{major}.{minor}.txt")).await {
            Ok(text) => releases.extend(text.and_then(|text| Version::parse(text.trim()))),
            Err(error) => say(format_args!("warning: no release of Kubernetes {major}.{minor} is listed: {error:#}")),
        }
    }
    releases
}

fn group_name(group: Option<&StackKind>) -> String {
    group.map_or("other".to_owned(), StackKind::suffix)
}

fn as_text(running: &Running, steps: &[Step]) -> String {
    let rows = running.iter().map(|((program, group, version), count)| {
        [(*program).to_owned(), group_name(group.as_ref()), version.to_string(), count.to_string()]
    });
    let running = table(["PROGRAM", "GROUP", "VERSION", "COUNT"], rows);
    if steps.is_empty() {
        return format!("{running}\nThere is no step to take.\n");
    }
    let rows = steps.iter().map(|step| {
        let note = if step.is_one_way { "one-way" } else { "" };
        [
            format!("{}: {}", step.setting, step.version),
            list(step.stacks.iter().map(StackKind::suffix)),
            note.to_owned(),
        ]
    });
    format!(
        "{running}\n{}\nPut a step in the cluster file, then run berth apply.\n",
        table(["NEXT STEP", "UPGRADES", ""], rows)
    )
}

fn as_json(running: &Running, steps: &[Step]) -> serde_json::Value {
    let running = running.iter().map(|((program, group, version), count)| {
        json!({ "program": program, "group": group_name(group.as_ref()), "version": version.to_string(), "count": count })
    });
    let steps = steps.iter().map(|step| {
        let stacks: Vec<_> = step.stacks.iter().map(StackKind::suffix).collect();
        json!({ "setting": step.setting, "version": step.version.to_string(), "stacks": stacks, "oneWay": step.is_one_way })
    });
    json!({ "running": running.collect::<Vec<_>>(), "steps": steps.collect::<Vec<_>>() })
}
