//! A published kube-aws file, as it stands, in an account that has what it names.

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{checks, cluster::Cluster, lab, repository};

const SAMPLE: &str = "../shared/samples/kube-aws/09-managed-nat.yaml";

pub fn run() -> Result<Outcome> {
    let file = repository(SAMPLE);
    if !file.exists() {
        return Ok(Outcome::Skipped(format!("{SAMPLE} is not there")));
    }
    let cluster = Cluster::new("kube-aws", &file, lab::Options::default())?;
    for existing in [
        "vpc vpc-a0000001 --cidr 10.0.0.0/16",
        "internet-gateway igw-a0000002 --vpc vpc-a0000001",
        "hosted-zone hostedzone-xxxx --name example.com",
        "key-pair example-key",
        "bucket example-bucket",
        "kms-key arn:aws:kms:us-west-1:123456789012:key/00000000-0000-4000-8000-000000000000",
    ] {
        cluster.lab.run(&["seed"].into_iter().chain(existing.split(' ')).collect::<Vec<_>>())?;
    }
    cluster.create()?;
    ensure!(
        std::fs::read_to_string(cluster.kubeconfig())?.contains("https://test.example.com"),
        "not the file's endpoint"
    );
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    let worker = cluster.lab.instance("pool-pool1")?;
    checks::a_pod_runs(&cluster, "hello", &worker)?;

    let members = cluster.etcdctl(&cluster.lab.instance("etcd-0")?, "member list")?;
    let dashed = cluster.lab.berth("etcd-0")?.address.replace('.', "-");
    ensure!(members.contains(&format!("https://ec2-{dashed}.us-west-1.compute.amazonaws.com:2380")), "{members}");
    checks::a_member_outlives_its_instance(&cluster, "etcd-0")?;
    checks::nodes_kept_to_their_rights(&cluster)?;
    checks::units_pass_systemd_analyze(&cluster)?;

    // cloud-init runs the user-data once, so a reboot depends on the units that it installed.
    cluster.lab.run(&["reboot", &worker])?;
    cluster.await_boot(&worker)?;
    cluster.print(&["logs"])?;
    checks::destroy_keeps_only_the_data(&cluster)?;
    Ok(Outcome::Passed)
}
