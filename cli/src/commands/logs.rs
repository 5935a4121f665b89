//! `berth logs`: boot timelines and drains from the bucket.

use anyhow::Result;
use berth_model::StackKind;
use berth_shared::{drain::Drain, report::Report};
use serde::Serialize;

use crate::{
    aws::Aws,
    deployed::{
        Deployed, Store,
        reports::{self, Node},
    },
    error::Problem,
    local::folder::FolderArgs,
    terminal::{print, print_json, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An instance id, or a group: etcd-N, controllers or a pool's name [default: every current instance]
    #[arg(value_parser = selection)]
    node: Option<Selection>,
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the reports as a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum Selection {
    Instance(String),
    Group(String),
}

#[derive(Serialize)]
struct Log {
    #[serde(flatten)]
    boot: Report,
    drain: Option<Drain>,
}

fn selection(text: &str) -> Result<Selection, &'static str> {
    match StackKind::from_suffix(text).and_then(|kind| kind.role()) {
        Some(_) => Ok(Selection::Group(text.to_owned())),
        None if text.starts_with("i-") => Ok(Selection::Instance(text.to_owned())),
        None if ["", "etcd", "pools"].contains(&text) => {
            Err("give an instance id (i-...), etcd-N, controllers or a pool's name")
        }
        None => Ok(Selection::Group(StackKind::Pool(text.to_owned()).suffix())),
    }
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    let store @ Store { bucket, layout } = &Store::find(&aws, cluster, &cluster_id, &deployed)?;

    let mut found = Vec::new();
    if let Some(selection @ (Selection::Instance(name) | Selection::Group(name))) = &args.node {
        let (prefix, only) = match selection {
            Selection::Instance(id) => (layout.all_reports(), Some(id.as_str())),
            Selection::Group(group) => (layout.reports(group), None),
        };
        let keys = bucket.list(&prefix).await?.into_iter().map(|entry| entry.key);
        let keys = keys.filter(|key| only.is_none() || reports::instance_id(key) == only);
        found.extend(reports::read::<Report>(bucket, keys).await?.into_iter().flatten());
        found.sort_by_key(|report| report.started);
        if found.is_empty() {
            let problem = Problem::failed(format!("{name} has no report in {}", bucket.uri(&prefix)));
            return Err(problem
                .remedy("give an instance id, etcd-N, controllers or a pool's name: see berth status")
                .into());
        }
    } else {
        deployed.check_id(cluster, Some(&cluster_id))?;
        for (kind, stack) in deployed.groups() {
            for Node { instance, report } in reports::nodes(&aws, store, &kind.suffix(), stack).await? {
                match report {
                    Some(report) => found.push(report),
                    None => say(format_args!("{} ({}) has not reported", instance.id, kind.suffix())),
                }
            }
        }
        if found.is_empty() {
            say("no current instance has a report. For instances that are gone, name their group");
        }
    }
    let drains = reports::read(bucket, found.iter().map(|boot| layout.drain(&boot.group, &boot.instance_id))).await?;
    let logs: Vec<_> = found.into_iter().zip(drains).map(|(boot, drain)| Log { boot, drain }).collect();
    let text =
        |Log { boot, drain }: &Log| format!("{boot}{}", drain.as_ref().map(Drain::to_string).unwrap_or_default());
    if args.json { print_json(&logs) } else { print(logs.iter().map(text).collect::<Vec<_>>().join("\n")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_is_named_as_in_the_file_or_as_in_status() {
        for name in ["main", "pool-main"] {
            assert!(matches!(selection(name), Ok(Selection::Group(group)) if group == "pool-main"));
        }
        assert!(selection("etcd").is_err());
    }
}
