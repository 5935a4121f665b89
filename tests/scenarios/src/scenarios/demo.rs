//! `make demo`: from a cluster file to a running cluster whose etcd outlives its instance.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, show, step, text, tool},
    repository,
    settings::{NO_IMAGES, Pods},
};

#[derive(Default, clap::Args)]
pub struct Options {
    /// Rehearse this cluster file instead of the example
    #[arg(long)]
    file: Option<PathBuf>,
    /// Leave the cluster up, for kubectl
    #[arg(long)]
    keep: bool,
}

pub fn example() -> Result<Outcome> {
    run(&Options::default())
}

pub fn run(options: &Options) -> Result<Outcome> {
    let lab = lab::Options { keep: options.keep, pods: Pods::StandIns, ..lab::Options::default() };
    let cluster = match &options.file {
        Some(file) => rehearsal(&std::path::absolute(file)?, lab)?,
        None => Cluster::downloading("demo", &repository("examples/cluster.yaml"), lab)?,
    };
    cluster.create()?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    // The lab's EKS has no controller instance, no etcd member and no kube-proxy.
    let controller = cluster.lab.instance("controllers").ok();
    if let Some(controller) = &controller {
        let worker = cluster.lab.running()?.into_iter().find(|(_, group)| group.starts_with("pool-"));
        checks::a_pod_runs(&cluster, "hello", worker.as_ref().map_or(controller, |(instance, _)| instance))?;
        checks::a_member_outlives_its_instance(&cluster, "etcd-0")?;
    }
    if options.file.is_none() {
        checks::nodes_kept_to_their_rights(&cluster)?;
    }
    checks::units_pass_systemd_analyze(&cluster)?;
    cluster.print(&["status"])?;
    cluster.print(&["logs"])?;

    if options.keep {
        step("the cluster is still up; `make demo-down` removes it");
        let (kubeconfig, proxy) = (cluster.kubeconfig(), &cluster.lab.variables["HTTPS_PROXY"]);
        show(&format!(
            "HTTPS_PROXY={proxy} {} --kubeconfig {} get nodes",
            tool("kubectl").display(),
            kubeconfig.display()
        ));
    } else if controller.is_some() {
        checks::destroy_keeps_only_the_data(&cluster)?;
    }
    Ok(Outcome::Passed)
}

fn rehearsal(path: &Path, lab: lab::Options) -> Result<Cluster> {
    println!(
        "The lab uses its own image, versions and pod network, and invents the AWS resources that the file names."
    );
    let file: Value = serde_saphyr::from_str(&Command::new(built("berth")).args(["import", "-f"]).arg(path).text()?)?;
    let pods = if file["eks"].is_object() { Pods::Eks } else { Pods::Bridge };
    let cluster = Cluster::with("demo", path, lab::Options { adopt: true, pods, ..lab }, &[NO_IMAGES, "ipvs=null"])?;
    seed_existing_network(&cluster, &file)?;
    Ok(cluster)
}

/// An id alone does not tell the lab a subnet's zone or a VPC's range.
fn seed_existing_network(cluster: &Cluster, file: &Value) -> Result<()> {
    let Some(vpc) = file["vpc"]["id"].as_str() else { return Ok(()) };
    let range: Ipv4Net = file["vpcCIDR"].as_str().unwrap_or("10.0.0.0/16").parse()?;
    cluster.lab.run(&["seed", "vpc", vpc, "--cidr", &range.to_string()])?;

    // From the top of the range, away from the subnets that files usually create.
    let free: Vec<_> = range.subnets((range.prefix_len() + 4).clamp(24, 28))?.collect();
    let existing = file["subnets"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|subnet| subnet["id"].is_string() && subnet["availabilityZone"].is_string());
    for (subnet, range) in existing.zip(free.iter().rev()) {
        let (id, zone, range) = (text(&subnet["id"]), text(&subnet["availabilityZone"]), range.to_string());
        let seed = ["seed", "subnet", &id, "--vpc", vpc, "--zone", &zone, "--cidr", &range];
        cluster
            .lab
            .run(&seed.into_iter().chain((subnet["private"] == true).then_some("--private")).collect::<Vec<_>>())?;
    }
    Ok(())
}
