//! The less travelled paths at once: Elastic IPs between peers, a bundle too large for user-data, a pinned
//! agent that differs from the image's, agents that are killed, and an AWS that throttles and loses replies.

use std::thread;

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{eventually, step, text},
    repository,
};

// EBS-1, NET-1, IMDS-1, KMS-2, SIZE-1
pub fn run() -> Result<Outcome> {
    let mut cluster = Cluster::downloading(
        "rough-weather",
        &repository("tests/scenarios/fixtures/small.yaml"),
        lab::Options::default(),
    )?;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..40_000).map(|_| random.alphabetic()).collect();
    cluster.set(format!(
        "etcd={{count: 3, memberIdentityProvider: eip, customFiles: [{{path: /etc/noise, content: {noise}}}]}}"
    ));
    // Three members and three NAT gateways are more Elastic IPs than a new account may have.
    cluster.lab.seed(&["quota L-0263D0A3 6"])?;

    cluster.lock(&cluster.another_agent()?)?;

    for fault in ["throttle --service ec2", "throttle --service kms", "down --service imds", "down --service s3"] {
        cluster.lab.fault(&format!("{fault} --count 8"))?;
    }
    for action in ["AttachVolume", "AssociateAddress", "CreateTags", "SignalResource"] {
        cluster.lab.fault(&format!("lost-reply --action {action} --count 2"))?;
    }
    cluster.lab.fault("lost-reply --action PutObject --stack small-etcd-1 --count 20")?;
    thread::scope(|scope| {
        let killer = scope.spawn(|| kill_an_agent_that_has_its_volume(&cluster));
        cluster.apply()?;
        killer.join().expect("the thread does not panic")
    })?;
    cluster.write_kubeconfig()?;
    checks::nodes_are_ready(&cluster)?;

    step("every fault was met");
    let calls = cluster.lab.list("calls")?;
    let count = |key: &str, value: &str, code: &str| {
        calls.iter().filter(|call| call[key] == value && text(&call["outcome"]).contains(code)).count()
    };
    let outages = [("imds", "Unavailable"), ("s3", "Unavailable")];
    for (service, code) in [("ec2", "RequestLimitExceeded"), ("kms", "Throttling")].into_iter().chain(outages) {
        ensure!(count("service", service, code) >= 8, "{service} did not answer {code} eight times");
    }
    for action in ["AttachVolume", "AssociateAddress", "CreateTags", "SignalResource"] {
        ensure!(count("action", action, "Unavailable") >= 2, "{action} did not lose two replies");
    }
    // The outage of S3 can account for eight.
    ensure!(count("action", "PutObject", "Unavailable") > 8, "PutObject lost no reply");
    for member in ["etcd-0", "etcd-1", "etcd-2"] {
        let holder = cluster.lab.berth(member)?.holder;
        ensure!(holder == cluster.lab.instance(member)?, "{member} is held by {holder}");
        ensure!(cluster.lab.shell(&holder, "cat /etc/noise")? == noise, "the large file differs");
        let fetched = |call: &serde_json::Value| text(&call["path"]).contains("/bundles/");
        ensure!(cluster.lab.calls_by(&holder)?.iter().any(fetched), "the bundle did not come from the bucket");
        let last_byte = cluster.lab.shell(&holder, "tail -c 13 /opt/berth/agents/*/berth-agent")?;
        ensure!(last_byte == "another build", "the pinned agent was not fetched");
    }
    checks::a_member_outlives_its_instance(&cluster, "etcd-2")?;

    step("a member reboots with all of AWS down, from its cached bundle and agent");
    let member = cluster.lab.instance("etcd-0")?;
    cluster.lab.fault("down")?;
    cluster.lab.fault("down --service imds")?;
    cluster.lab.run(&["reboot", &member])?;
    eventually("it serves", || cluster.etcdctl(&member, "endpoint health"))?;
    let running = cluster.lab.shell(&member, "readlink /proc/$(systemctl show -P MainPID berth-boot)/exe")?;
    ensure!(running.starts_with("/opt/berth/agents/"), "the image's agent did not hand over: {running}");
    Ok(Outcome::Passed)
}

fn kill_an_agent_that_has_its_volume(cluster: &Cluster) -> Result<()> {
    let member = eventually("etcd-2 runs", || cluster.lab.instance("etcd-2"))?;
    let script = "timeout 200 sh -c 'until test -e /run/berth/disks/berth; do sleep 0.02; done'; systemctl kill -s KILL berth-boot";
    cluster.lab.shell(&member, script).map(drop)
}
