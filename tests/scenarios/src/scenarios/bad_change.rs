//! A change that no node survives, and each way back from it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::{Outcome, operators::calls};
use crate::{
    background::Background,
    checks,
    cluster::Cluster,
    lab,
    process::{ends, eventually, step, text},
    repository,
    writer::Writer,
};

const STACK: &str = "bad-pool-main";
const BROKEN: &str = "worker.nodePools.main.kubelet.flags.no-such-flag=x";
const CAUSE: [&str; 2] = ["kubelet.service keeps exiting", "unknown flag: --no-such-flag"];

pub fn run() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/bad-change.yaml");
    let mut cluster = Cluster::baked("bad-change", &file, lab::Options::default())?;
    cluster.create()?;
    let writer = Writer::start(&cluster)?;

    cluster.set(BROKEN);
    it_stops_at_the_first_node_and_rolls_back(&cluster)?;
    a_kept_failure_can_be_looked_at_and_cancelled(&cluster)?;
    cluster.undo_last_setting();
    a_failed_rollback_is_continued(&mut cluster)?;
    a_running_update_is_interrupted_and_cancelled(&mut cluster)?;

    ends(&mut cluster.berth(&["plan", "--detailed-exitcode"]), 0, &[])?;
    eventually("the pool has its two nodes", || {
        ensure!(workers(&cluster)?.len() == 2, "it has {:?}", workers(&cluster)?);
        checks::nodes_are_ready(&cluster)
    })?;
    writer.finish(&cluster)?;
    Ok(Outcome::Passed)
}

fn workers(cluster: &Cluster) -> Result<BTreeSet<String>> {
    Ok(cluster.lab.instances("pool-main")?.into_iter().collect())
}

fn state_is(cluster: &Cluster, expected: &str) -> Result<()> {
    let stack = cluster.lab.stack(STACK)?;
    ensure!(stack["status"] == expected, "{stack}");
    Ok(())
}

/// The instances that have signalled a failure, oldest first.
fn failed(cluster: &Cluster) -> Result<Vec<String>> {
    let stack = cluster.lab.stack(STACK)?;
    let signals = stack["signals"].as_array().into_iter().flatten();
    Ok(signals.filter(|signal| signal["status"] == "FAILURE").map(|signal| text(&signal["instance"])).collect())
}

// CFN-2
fn it_stops_at_the_first_node_and_rolls_back(cluster: &Cluster) -> Result<()> {
    let before = workers(cluster)?;
    let told = cluster.apply_must_fail(&[CAUSE.as_slice(), &["was rolled back"]].concat())?;
    ensure!(told.lines().any(|line| line.trim().starts_with('+') && line.contains("--no-such-flag=x")), "no diff");
    state_is(cluster, "UPDATE_ROLLBACK_COMPLETE")?;
    let [first] = &failed(cluster)?[..] else { anyhow::bail!("these nodes failed: {:?}", failed(cluster)?) };
    ensure!(told.contains(&format!("node {first} (pool-main)")), "apply does not name {first}");
    ensure!(!before.is_disjoint(&workers(cluster)?), "the roll went on past the first node");
    ends(&mut cluster.berth(&["logs", first]), 0, &CAUSE).map(drop)
}

fn a_kept_failure_can_be_looked_at_and_cancelled(cluster: &Cluster) -> Result<()> {
    ends(&mut cluster.berth(&["apply", "--yes", "--keep-failed"]), 1, &[CAUSE[1], "was kept as it is", "--cancel"])?;
    state_is(cluster, "UPDATE_FAILED")?;
    let kept = failed(cluster)?.pop().context("no node failed")?;
    cluster.lab.shell(&kept, "grep -- --no-such-flag /etc/systemd/system/kubelet.service")?;
    cluster.apply_must_fail(&["was kept as it is", "--cancel"])?;
    ends(&mut cluster.berth(&["apply", "--cancel", "--yes"]), 0, &["rolled back bad-pool-main"])?;
    state_is(cluster, "UPDATE_ROLLBACK_COMPLETE")?;
    eventually("the failed node has gone", || {
        ensure!(!workers(cluster)?.contains(&kept), "{kept} still runs");
        Ok(())
    })
}

/// A rollback launches a node, and so can fail, only if the update had already replaced one.
fn a_failed_rollback_is_continued(cluster: &mut Cluster) -> Result<()> {
    step("berth apply, of a sound change, and KMS is lost after its first node");
    cluster.set("worker.nodePools.main.kubelet.flags.v=3");
    let before = calls(cluster, &["Decrypt"])?;
    let mut apply = Background::start(&mut cluster.berth(&["apply", "--yes"]))?;
    cluster.undo_last_setting();
    eventually("the first new node has its secrets", || {
        ensure!(calls(cluster, &["Decrypt"])? > before, "not yet");
        Ok(())
    })?;
    cluster.lab.fault(&format!("deny --service kms --stack {STACK}"))?;
    let (code, _, told) = apply.wait()?;
    let is_explained = told.contains("the rollback did not succeed") && told.contains("apply --continue-rollback");
    ensure!(code == Some(1) && is_explained, "apply exited with {code:?}, and must name the way on");
    state_is(cluster, "UPDATE_ROLLBACK_FAILED")?;
    ends(&mut cluster.berth(&["plan"]), 1, &["berth apply --continue-rollback"])?;
    cluster.lab.clear_faults()?;
    ends(&mut cluster.berth(&["apply", "--continue-rollback", "--yes"]), 0, &["rolled back bad-pool-main"])?;
    state_is(cluster, "UPDATE_ROLLBACK_COMPLETE")
}

fn a_running_update_is_interrupted_and_cancelled(cluster: &mut Cluster) -> Result<()> {
    let hang = r#"{name: hang.service, command: start, content: "[Service]\nType=oneshot\nExecStart=/bin/sleep 600"}"#;
    cluster.set(format!("worker.nodePools.main.customSystemdUnits=[{hang}]"));
    step("berth apply, of a unit that never finishes, and Ctrl-C");
    let mut apply = Background::start(&mut cluster.berth(&["apply", "--yes"]))?;
    apply.await_saying("booting")?;
    apply.interrupt()?;
    let (code, _, told) = apply.wait()?;
    ensure!(code == Some(1) && told.contains("interrupted"), "apply exited with {code:?}");
    cluster.undo_last_setting();

    ends(&mut cluster.berth(&["plan"]), 0, &["it is in state UPDATE_IN_PROGRESS", "hang.service"])?;
    let told = ends(&mut cluster.berth(&["apply", "--cancel", "--yes"]), 0, &["rolled back bad-pool-main"])?;
    ensure!(!told.contains("the lease is held"), "the interrupted run kept its lease");
    state_is(cluster, "UPDATE_ROLLBACK_COMPLETE")
}
