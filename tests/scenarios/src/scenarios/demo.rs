//! `make demo`: from a cluster file to a running cluster whose etcd outlives its instance.

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{show, step, tool},
    repository,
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
    let lab = lab::Options { adopt: options.file.is_some(), keep: options.keep };
    let cluster = match &options.file {
        Some(file) => {
            println!(
                "The lab uses its own image, versions and pod network, and invents the AWS resources that the file names."
            );
            Cluster::new("demo", &std::path::absolute(file)?, lab)?
        }
        None => Cluster::baked("demo", &repository("examples/cluster.yaml"), lab)?,
    };
    cluster.create()?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    // A worker, if the file has any.
    let worker = cluster.lab.running()?.into_iter().find(|(_, group)| group.starts_with("pool-"));
    let node = worker.map_or_else(|| cluster.lab.instance("controllers"), |(instance, _)| Ok(instance))?;
    checks::a_pod_runs(&cluster, "hello", &node)?;
    checks::a_member_outlives_its_instance(&cluster, "etcd-0")?;
    checks::nodes_kept_to_their_rights(&cluster)?;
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
    } else {
        checks::destroy_keeps_only_the_data(&cluster)?;
    }
    Ok(Outcome::Passed)
}
