//! The host's keys on real nodes. RAID 0 and EFS are left out: the lab's kernel has neither md nor NFS.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, show, step, text},
    repository,
};

const POOL: &str = "pool-main";
const PROXY: &str = "https_proxy=http://proxy.lab.test:3128";
const REGISTRY: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
/// What the two hooks write in one boot.
const HOOKS: &str =
    "before: active inactive, pool-main-0, host-pool-main, a \"b\" $c 100% ${AWS::Region}\nafter: active\n";

pub fn run() -> Result<Outcome> {
    let cluster = Cluster::new("host", &repository("tests/scenarios/fixtures/host.yaml"), lab::Options::default())?;
    cluster.create()?;
    let worker = cluster.lab.instance(POOL)?;
    checks::a_pod_runs(&cluster, "hello", &worker)?;
    the_node_is_labelled_and_sized(&cluster, &worker)?;
    logins_are_set_up(&cluster)?;
    the_kubelet_pulls_from_ecr(&cluster, &worker)?;
    the_proxy_is_used(&cluster, &worker)?;
    checks::units_pass_systemd_analyze(&cluster)?;
    disks_and_logs_outlive_a_reboot(&cluster, &worker)?;
    the_berth_outlives_its_instance(&cluster)?;
    let denied: Vec<_> = cluster.lab.list("calls")?.into_iter().filter(|call| call["denied"] == true).collect();
    ensure!(denied.is_empty(), "denied: {denied:#?}");
    Ok(Outcome::Passed)
}

fn node(cluster: &Cluster, name: &str) -> Result<Value> {
    cluster.kubectl(&["get", "node", name, "-o", "json"]).json()
}

fn the_node_is_labelled_and_sized(cluster: &Cluster, worker: &str) -> Result<()> {
    step("labels and reservations");
    let node = node(cluster, worker)?;
    let (labels, status) = (&node["metadata"]["labels"], &node["status"]);
    for (key, start) in [
        ("berth/name", "pool-main-0"),
        ("berth/cluster", "host"),
        ("berth/group", POOL),
        ("berth/image-id", "ami-"),
        ("berth/lifecycle", "on-demand"),
        ("topology.k8s.aws/zone-id", "lab1-az"),
    ] {
        ensure!(text(&labels[key]).starts_with(start), "{key} in {labels}");
    }
    let kib = |part: &str| text(&status[part]["memory"]).trim_end_matches("Ki").parse::<u64>();
    let (all, for_pods) = (kib("capacity")?, kib("allocatable")?);
    // The kubelet's own eviction threshold takes 100 MiB more.
    ensure!((355 << 10..=all / 4 + (100 << 10)).contains(&(all - for_pods)), "{status}");
    ensure!(status["allocatable"]["cpu"] != status["capacity"]["cpu"], "{status}");
    show(&format!("capacity {}\nallocatable {}", status["capacity"], status["allocatable"]));
    Ok(())
}

fn logins_are_set_up(cluster: &Cluster) -> Result<()> {
    step("keys, greeting and prompt, on every node");
    for (instance, group) in cluster.lab.running()? {
        let keys = "cd ~debian/.ssh; grep -c ' scenario$' authorized_keys; stat -c '%U %a' authorized_keys";
        cluster.lab.says(&instance, keys, "1\ndebian 600\n")?;
        let login = "ssh-keygen -q -N '' -t ed25519 -f /run/key; cat /run/key.pub >>~debian/.ssh/authorized_keys
            echo exit | TERM=xterm ssh -tt -i /run/key -o StrictHostKeyChecking=no debian@127.0.0.1";
        let seen = cluster.lab.shell(&instance, login)?;
        for expected in [&*instance, "100% at $your own risk", &format!("\x1b[1;31mhost\x1b[0m {group} debian@")] {
            ensure!(seen.contains(expected), "a login to {group} does not show {expected:?}: {seen:?}");
        }
    }
    Ok(())
}

/// The lab has no registry, so the pull gets as far as the proxy.
fn the_kubelet_pulls_from_ecr(cluster: &Cluster, worker: &str) -> Result<()> {
    step("pull from ECR");
    let placed = json!({"spec": {"nodeName": worker}});
    cluster.kubectl(&["run", "ecr", &format!("--image={REGISTRY}/app"), &format!("--overrides={placed}")]).text()?;
    eventually("containerd has asked the proxy for the registry", || {
        let requests = cluster.lab.list("requests")?;
        requests.iter().find(|request| text(&request["path"]).starts_with(REGISTRY)).map(drop).context("not yet")
    })?;
    let calls = cluster.lab.calls_by(worker)?;
    ensure!(calls.iter().any(|call| call["action"] == "GetAuthorizationToken"), "{calls:#?}");
    let complaints = "journalctl -u kubelet | grep -i 'credential' | grep -E ' E[0-9]{4} ' || true";
    cluster.lab.says(worker, complaints, "")?;
    cluster.kubectl(&["delete", "pod", "ecr", "--wait=false"]).text().map(drop)
}

// PROXY-1
fn the_proxy_is_used(cluster: &Cluster, worker: &str) -> Result<()> {
    step("the proxy carries calls to AWS, and none for metadata or the API");
    for unit in ["containerd", "kubelet", "berth-logs", "amazon-ssm-agent"] {
        let script = format!("grep -azx '{PROXY}' /proc/$(systemctl show -P MainPID {unit})/environ | tr -d '\\0'");
        cluster.lab.says(worker, &script, PROXY)?;
    }
    let aws = cluster.lab.shell(worker, "tr '\\0' '\\n' </proc/$(systemctl show -P MainPID kubelet)/environ")?;
    let aws = aws.lines().find_map(|line| line.strip_prefix("AWS_ENDPOINT_URL=http://")).context("no endpoint")?;
    let requests = cluster.lab.list("requests")?.into_iter().filter(|request| request["method"] == "PROXY");
    let hosts: Vec<_> = requests.map(|request| text(&request["path"])).collect();
    let (for_aws, others): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| host.starts_with(aws));
    ensure!(others.iter().all(|host| host.starts_with(REGISTRY)), "the proxy was asked for {others:?}");
    let mut calls = 0;
    for instance in cluster.lab.running()?.keys() {
        calls += cluster.lab.calls_by(instance)?.iter().filter(|call| call["service"] == "s3").count();
    }
    ensure!(calls > 0 && for_aws.len() >= calls, "{} requests carried {calls} calls to S3", for_aws.len());
    Ok(())
}

// BOOT-1
fn disks_and_logs_outlive_a_reboot(cluster: &Cluster, worker: &str) -> Result<()> {
    step("reboot: no disk is formatted again, and no line is shipped twice or lost");
    let shipped = |marker: &str| -> Result<usize> {
        let events = cluster.lab.list("log-events")?.into_iter();
        let events =
            events.filter(|event| event["group"] == "/berth/host" && event["stream"] == format!("{POOL}/{worker}"));
        Ok(events.filter(|event| text(&event["message"]).contains(&format!("\"{marker}\""))).count())
    };
    let await_shipped =
        |marker| eventually("the line is in CloudWatch", || (shipped(marker)? > 0).then_some(()).context("it is not"));
    cluster.lab.says(worker, "cat /srv/data/hooks", HOOKS)?;
    // The kubelet would delete a mark in /var/log/pods, as the log of a pod that is gone.
    let folders = "/srv/extra-disk /mnt/instance-store /var/lib/kubelet";
    let mounts = format!("for folder in {folders} /var/log/pods; do findmnt -no FSTYPE,FSROOT $folder; done | xargs");
    let mounted = "xfs / ext4 / ext4 /kubelet ext4 /pods\n";
    cluster.lab.says(worker, &mounts, mounted)?;
    cluster.lab.shell(worker, &format!("for folder in {folders}; do echo kept >$folder/mark; done; logger early"))?;
    await_shipped("early")?;
    // A later batch shows that the position after the first is saved.
    cluster.lab.shell(worker, "logger later")?;
    await_shipped("later")?;
    cluster.lab.shell(worker, "systemctl stop berth-logs; logger meanwhile; journalctl --sync")?;

    cluster.lab.run(&["reboot", worker])?;
    eventually("the node is up", || cluster.lab.shell(worker, "test -e /run/berth/boot.lock"))?;
    cluster.await_boot(worker)?;
    cluster.lab.says(worker, &mounts, mounted)?;
    cluster.lab.says(worker, &format!("for folder in {folders}; do cat $folder/mark; done"), &"kept\n".repeat(3))?;
    cluster.lab.says(worker, "cat /srv/data/hooks", &HOOKS.repeat(2))?;
    await_shipped("meanwhile")?;
    ensure!(shipped("early")? == 1, "the journal was shipped again from its start");
    Ok(())
}

fn the_berth_outlives_its_instance(cluster: &Cluster) -> Result<()> {
    let before = cluster.lab.berth("pool-main-0")?;
    cluster.lab.shell(&before.holder, "sync")?;
    let new = cluster.replace(POOL)?;
    eventually("the replacement has an agent", || cluster.lab.shell(&new, "command -v berth-agent"))?;
    cluster.await_boot(&new)?;
    let after = cluster.lab.berth("pool-main-0")?;
    ensure!((&after.volume, &after.address, &after.holder) == (&before.volume, &before.address, &new), "{after:?}");
    cluster.lab.says(&new, "cat /srv/data/hooks", &HOOKS.repeat(3))?;
    ensure!(node(cluster, &new)?["metadata"]["labels"]["berth/name"] == "pool-main-0", "it lacks the berth's label");
    show(&format!("{new} took {} and {}, with the data", after.volume, after.address));
    Ok(())
}
