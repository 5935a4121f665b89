//! Boots that must fail: promptly, with their cause in front of the operator, and with nothing lost.

use std::{fs::File, process::Command};

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, eventually, step, text},
    repository,
};

fn small_cluster(scenario: &str) -> Result<Cluster> {
    let cluster =
        Cluster::baked(scenario, &repository("tests/scenarios/fixtures/small.yaml"), lab::Options::default())?;
    cluster.lock(&built("berth-agent"))?;
    Ok(cluster)
}

/// By the node's own FAILURE, not by the stack's timeout.
fn etcd_stack_failed_on_a_signal(cluster: &Cluster) -> Result<()> {
    eventually("the stack has rolled back", || {
        let stack = cluster.lab.stack("small-etcd-0")?;
        ensure!(stack["status"] == "ROLLBACK_COMPLETE", "{stack}");
        Ok(())
    })?;
    let signal = &cluster.lab.stack("small-etcd-0")?["signals"][0];
    ensure!(signal["status"] == "FAILURE" && signal["accepted"] == true, "{signal}");
    Ok(())
}

fn comes_up_once_mended(cluster: &Cluster) -> Result<()> {
    cluster.lab.clear_faults()?;
    cluster.apply()?;
    cluster.write_kubeconfig()?;
    checks::nodes_are_ready(cluster)
}

// KMS-2, CFN-2
pub fn denied_kms() -> Result<Outcome> {
    let cluster = small_cluster("denied-kms")?;
    cluster.lab.fault("deny --service kms --stack small-etcd-0")?;
    cluster.apply_must_fail(&["unseal secrets", "kms:Decrypt", "arn:aws:kms:eu-west-1:", "AccessDenied", "remedy:"])?;
    etcd_stack_failed_on_a_signal(&cluster)?;
    let gone = text(&cluster.lab.stack("small-etcd-0")?["signals"][0]["instance"]);
    ensure!(cluster.report(&gone)?["failure"]["step"] == "unseal secrets", "the report did not outlive {gone}");
    comes_up_once_mended(&cluster)?;
    Ok(Outcome::Passed)
}

// CFN-2
pub fn stock_image_offline() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/small.yaml");
    let mut cluster = Cluster::new("stock-offline", &file, lab::Options::default())?;
    cluster.set("worker.nodePools=[{name: main, cloudConfig: 'runcmd: [echo é >/etc/by-cloud-init]'}]");
    cluster.lock(&built("berth-agent"))?;
    let outage = "down --service s3 --action GetObject --stack small-etcd-0";
    cluster.lab.fault(outage)?;
    cluster.apply_must_fail(&["step fetch agent failed", "cannot download", "remedy:"])?;
    etcd_stack_failed_on_a_signal(&cluster)?;
    comes_up_once_mended(&cluster)?;

    let written = cluster.lab.shell(&cluster.lab.instance("pool-main")?, "cat /etc/by-cloud-init")?;
    ensure!(written == "é\n", "cloud-init did not apply the pool's cloud-config");

    step("a replacement that no stack waits for keeps trying");
    cluster.lab.fault(outage)?;
    let new = cluster.replace("etcd-0")?;
    eventually("it has reported its failure", || cluster.report(&new))?;
    cluster.lab.clear_faults()?;
    eventually("it has recovered", || cluster.await_boot(&new))?;
    Ok(Outcome::Passed)
}

// EBS-1
pub fn held_volume() -> Result<Outcome> {
    let mut cluster = small_cluster("held-volume")?;
    cluster.set("etcd.createTimeout=PT2M");
    cluster.lab.fault("hold-volume --tag berth:name=etcd-0")?;
    let told = cluster.apply_must_fail(&["claim volume", "is held by", "remedy:"])?;
    etcd_stack_failed_on_a_signal(&cluster)?;

    let volume = cluster.lab.part_of_berth("volumes", "etcd-0")?;
    let (id, holder) = (text(&volume["id"]), text(&volume["holder"]));
    ensure!(told.contains(&format!("{id} is held by {holder}")), "apply does not name the holder of {volume}");
    for call in cluster.lab.list("calls")? {
        ensure!(!["DetachVolume", "AttachNetworkInterface"].contains(&text(&call["action"]).as_str()), "{call}");
    }
    comes_up_once_mended(&cluster)?;
    Ok(Outcome::Passed)
}

// EBS-3
pub fn foreign_volume() -> Result<Outcome> {
    let cluster = small_cluster("foreign-volume")?;
    // The same kind as berth's own, so that even a mount would show.
    let original = cluster.lab.folder.join("foreign.img");
    File::create(&original)?.set_len(1 << 30)?;
    Command::new("mkfs.ext4").args(["-q", "-L", "payroll", "-d"]).arg(repository("docs")).arg(&original).text()?;
    cluster.lab.fault(&format!("prefill-volume --tag berth:name=etcd-0 --from {}", original.display()))?;

    cluster.apply_must_fail(&["prepare volume", "holds an ext4 filesystem that berth did not make"])?;
    etcd_stack_failed_on_a_signal(&cluster)?;
    step("compare the volume with the original");
    let volume = cluster.lab.part_of_berth("volumes", "etcd-0")?;
    Command::new("cmp").arg(&original).arg(text(&volume["file"])).text()?;
    ensure!(volume["tags"]["berth:formatted"].is_null(), "{volume}");
    Ok(Outcome::Passed)
}

// ETCD-1, EBS-5
pub fn lost_data() -> Result<Outcome> {
    let cluster = small_cluster("lost-data")?;
    cluster.create()?;
    checks::write_object(&cluster, "precious")?;
    let holds = |instance: &str, because: &str| {
        eventually("the member holds", || {
            let status = cluster.lab.shell(instance, "berth-agent status || true")?;
            ensure!(status.contains(because), "{status}");
            Ok(())
        })?;
        cluster.lab.shell(instance, "! systemctl is-active etcd").map(drop)
    };

    step("a new instance does not start without the record");
    cluster.lab.fault("down --service s3 --action GetObject --stack small-etcd-0")?;
    let new = cluster.replace("etcd-0")?;
    holds(&new, "the etcd record is out of reach")?;
    cluster.lab.shell(&new, "! systemctl start etcd")?;
    cluster.lab.clear_faults()?;
    cluster.await_boot(&new)?;
    checks::object_is_there(&cluster, "precious")?;

    step("with its data gone, neither systemd, a reboot nor a new instance starts etcd");
    cluster.lab.shell(&new, "systemctl stop etcd; mv /var/lib/etcd/data /var/lib/etcd/aside; systemctl start etcd")?;
    eventually("etcd has given up", || cluster.lab.shell(&new, "test $(systemctl show -P NRestarts etcd) -gt 0"))?;
    cluster.lab.run(&["reboot", &new])?;
    holds(&new, "has no etcd data, and etcd-0 is active")?;
    let last = cluster.replace("etcd-0")?;
    holds(&last, "has no etcd data, and etcd-0 is active")?;

    cluster.lab.shell(&last, "! ls /var/lib/etcd/data/member/wal/*.wal")?;

    step("the data is put back");
    cluster.lab.shell(&last, "cd /var/lib/etcd; rm -rf data; mv aside data; systemctl restart berth-boot")?;
    checks::object_is_there(&cluster, "precious")?;
    Ok(Outcome::Passed)
}

// CFN-1, CFN-5
pub fn sick_worker() -> Result<Outcome> {
    let mut cluster = small_cluster("sick-worker")?;
    cluster.set("worker.nodePools=[{name: main, instanceType: t3.small, autoScalingGroup: {minSize: 1, maxSize: 2}}]");
    // Only such a worker calls KMS.
    cluster.set("join=token");
    cluster.create()?;
    let workers = || cluster.lab.instances("pool-main");
    let other_than = |known: &[&str]| {
        eventually("the group has launched another", || {
            workers()?.into_iter().find(|id| !known.contains(&id.as_str())).ok_or_else(|| anyhow::anyhow!("not yet"))
        })
    };
    let first = cluster.lab.instance("pool-main")?;

    step("scale out while the pool is denied KMS");
    cluster.lab.fault("deny --service kms --stack small-pool-main")?;
    cluster.lab.run(&["scale", "small-pool-main", "2"])?;
    let sick = other_than(&[&first])?;
    let next = other_than(&[&first, &sick])?;
    let calls = cluster.lab.calls_by(&sick)?;
    ensure!(calls.iter().any(|call| call["action"] == "SetInstanceHealth" && call["outcome"] == "ok"), "{calls:#?}");

    cluster.lab.clear_faults()?;
    eventually("the replacement is healthy", || cluster.await_boot(&next))?;
    eventually("the sick one has gone", || {
        ensure!(!workers()?.contains(&sick), "{sick} still runs");
        Ok(())
    })?;
    checks::nodes_are_ready(&cluster)?;
    ensure!(cluster.apply()?.is_empty() && workers()?.len() == 2, "apply undid the scaling");
    Ok(Outcome::Passed)
}
