//! Two operators share a cluster, from its first plan on. And the deletion of a cluster's data.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    background::Background,
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, ends, step, text},
    repository,
    writer::Writer,
};

const FILE: &str = "tests/scenarios/fixtures/operators.yaml";

pub fn run() -> Result<Outcome> {
    let mut cluster = Cluster::baked("two-operators", &repository(FILE), lab::Options::default())?;
    cluster.set("worker.nodePools.1={name: old, count: 1}");
    nothing_is_made_before_consent(&cluster)?;
    cluster.create()?;
    let writer = Writer::start(&cluster)?;
    cluster.undo_last_setting();
    a_dropped_pool_runs_until_it_is_pruned(&cluster)?;
    the_plan_explains_a_roll(&mut cluster)?;
    the_second_is_refused_and_then_finishes_the_roll(&cluster)?;
    a_holder_stops_when_it_is_unlocked(&cluster)?;
    protection_outlasts_the_file(&mut cluster)?;
    checks::nodes_are_ready(&cluster)?;
    writer.finish(&cluster)?;
    Ok(Outcome::Passed)
}

/// Each stack that is to change, as `action name`.
fn planned(cluster: &Cluster, options: &[&str]) -> Result<Vec<String>> {
    let plan = cluster.berth(&["plan", "--json"]).args(options).json()?;
    let changes = plan["stacks"].as_array().into_iter().flatten().filter(|stack| stack["action"] != "noChange");
    Ok(changes.map(|stack| format!("{} {}", text(&stack["action"]), text(&stack["name"]))).collect())
}

/// How many calls of these actions the lab has had.
pub fn calls(cluster: &Cluster, actions: &[&str]) -> Result<usize> {
    Ok(cluster.lab.list("calls")?.iter().filter(|call| actions.iter().any(|action| call["action"] == *action)).count())
}

fn nothing_is_made_before_consent(cluster: &Cluster) -> Result<()> {
    ends(&mut cluster.berth(&["plan", "--detailed-exitcode"]), 3, &["add       shared-base", "plan: 7 to add"])?;
    ends(&mut cluster.berth(&["apply"]), 2, &["add       shared-pool-old", "needs confirmation"])?;
    ends(&mut cluster.berth(&["apply", "--yes", "--locked"]), 2, &["berth.lock", "run berth lock"])?;
    ensure!(cluster.lab.list("stacks")?.is_empty(), "a stack was made");
    ensure!(fs::read_dir(cluster.folder())?.next().is_none(), "a file was written");
    Ok(())
}

fn a_dropped_pool_runs_until_it_is_pruned(cluster: &Cluster) -> Result<()> {
    ends(&mut cluster.berth(&["plan", "--detailed-exitcode"]), 0, &["keep      shared-pool-old"])?;
    ends(&mut cluster.berth(&["apply", "--locked"]), 0, &["no changes"])?;
    cluster.lab.instance("pool-old")?;
    ensure!(planned(cluster, &["--prune"])? == ["delete shared-pool-old"], "the plan does not prune");
    ends(&mut cluster.berth(&["apply", "--prune", "--yes"]), 0, &["DESTRUCTIVE: terminates 1 node", "1 deleted"])?;
    ensure!(cluster.lab.instance("pool-old").is_err(), "the pool still runs");
    Ok(())
}

fn the_plan_explains_a_roll(cluster: &mut Cluster) -> Result<()> {
    for (setting, exit, saying) in [
        ("etcd.dataVolume.size=3", 0, "ONE-WAY: Etcd0Volume grows from 2 to 3 GiB"),
        ("etcd.dataVolume.size=1", 1, "a volume cannot shrink"),
        ("podCIDR=10.8.0.0/16", 1, "refused:"),
    ] {
        cluster.set(setting);
        ends(&mut cluster.berth(&["plan"]), exit, &[saying])?;
        cluster.undo_last_setting();
    }

    cluster.set("kubelet.flags.v=3");
    cluster.set("worker.nodePools.main.customFiles=[{path: /etc/app, permissions: 0600, content: hunter2}]");
    let changing = ["ExecuteChangeSet", "DeleteStack"];
    let before = (calls(cluster, &changing)?, cluster.lab.objects_written("/lease.json")?);
    let reasons =
        ["its 1 node will be replaced", "/etc/systemd/system/kubelet.service", "--v=3", "/etc/app", "(hidden)"];
    let plan = ends(&mut cluster.berth(&["plan", "--detailed-exitcode"]), 3, &reasons)?;
    ensure!(!plan.contains("hunter2"), "the plan shows a private file");
    ensure!(planned(cluster, &[])? == ["update shared-controllers", "update shared-pool-main"], "other stacks change");
    ensure!(planned(cluster, &["--only", "main"])? == ["update shared-pool-main"], "--only plans other stacks");
    ensure!(cluster.lab.objects_written("/lease.json")? == before.1, "a plan took the lease");
    ends(&mut cluster.berth(&["apply"]), 2, &[reasons.as_slice(), &["needs confirmation"]].concat())?;
    ensure!(calls(cluster, &changing)? == before.0, "a stack was changed");
    Ok(())
}

fn the_second_is_refused_and_then_finishes_the_roll(cluster: &Cluster) -> Result<()> {
    let (before, executed) = (cluster.lab.running()?, calls(cluster, &["ExecuteChangeSet"])?);
    step("the first operator applies");
    let mut first = Background::start(&mut cluster.berth(&["apply", "--yes"]))?;
    first.await_saying("shared-controllers: UPDATE_IN_PROGRESS")?;

    let theirs = cluster.lab.folder.join("second");
    let second = |arguments: &[&str]| in_folder(cluster, &theirs, arguments);
    let pull = ["pull", "--name", "shared", "--region", "eu-west-1"];
    ends(&mut second(&pull), 0, &["wrote"])?;
    let refusal = ["refused: the cluster is being changed by berth apply, run by arn:aws:", "berth unlock"];
    ends(&mut second(&["apply", "--yes", "--skip-doctor"]), 1, &refusal)?;

    step("the first is killed in mid-roll");
    first.kill()?;
    ensure!(calls(cluster, &["ExecuteChangeSet"])? == executed + 1, "the roll was not between its groups");
    ends(&mut second(&["apply", "--yes", "--locked"]), 0, &["that lease has run out", "shared-pool-main: updated"])?;
    ensure!(calls(cluster, &["ExecuteChangeSet"])? == executed + 2, "a group rolled twice");
    let mut left = cluster.lab.running()?;
    left.retain(|id, _| before.contains_key(id));
    ensure!(left.values().eq(["etcd-0"]), "these were not replaced: {left:?}");
    ensure!(planned(cluster, &[])?.is_empty(), "the first operator's folder still has changes");

    fs::write(theirs.join("cluster.yaml"), "mine")?;
    ends(&mut second(&pull), 2, &["nothing was written"])?;
    ensure!(fs::read_to_string(theirs.join("cluster.yaml"))? == "mine", "pull overwrote a file");
    Ok(())
}

/// With nothing but what is in the folder.
fn in_folder(cluster: &Cluster, folder: &Path, arguments: &[&str]) -> Command {
    let mut command = cluster.lab.client(&built("berth"));
    command.args(arguments);
    match arguments[0] {
        "pull" => command.arg("--dir").arg(folder),
        _ => command.arg("-f").arg(folder.join("cluster.yaml")),
    };
    command
}

fn a_holder_stops_when_it_is_unlocked(cluster: &Cluster) -> Result<()> {
    let mut holder = Background::start(&mut cluster.berth(&["roll", "main", "--yes"]))?;
    holder.await_saying("shared-pool-main: UPDATE_IN_PROGRESS")?;
    ends(&mut cluster.berth(&["unlock", "--yes"]), 0, &["held by berth roll main", "unlocked"])?;
    let (code, _, told) = holder.wait()?;
    ensure!(code == Some(1) && told.contains("stopped: the lease was taken away"), "it exited with {code:?}");
    ends(&mut cluster.berth(&["apply", "--yes"]), 0, &["no changes"])?;
    ends(&mut cluster.berth(&["unlock"]), 0, &["nobody holds the lease"]).map(drop)
}

fn protection_outlasts_the_file(cluster: &mut Cluster) -> Result<()> {
    cluster.set("protect=true");
    ends(&mut cluster.berth(&["destroy", "--yes"]), 1, &["the cluster file has protect: true"])?;
    ends(&mut cluster.berth(&["apply", "--yes", "--only", "etcd"]), 0, &["no changes"])?;
    ensure!(cluster.apply()? == ["network"], "protection changed another stack");
    cluster.undo_last_setting();
    ends(&mut cluster.berth(&["destroy", "--yes", "--delete-data"]), 1, &["was applied with protect: true"])?;
    ensure!(cluster.apply()? == ["network"], "protection was not lifted");
    Ok(())
}

pub fn delete_data() -> Result<Outcome> {
    let mut cluster = Cluster::baked("delete-data", &repository(FILE), lab::Options::default())?;
    cluster.set("worker.nodePools=[]");
    cluster.create()?;
    let (old_volume, old_folder) = (cluster.lab.berth("etcd-0")?.volume, cluster.folder());
    checks::destroy_keeps_only_the_data(&cluster)?;
    step("a new cluster takes the name");
    let cluster = cluster.successor("shared")?;
    cluster.create()?;

    let volumes =
        || Ok::<Vec<Value>, anyhow::Error>(cluster.lab.list("volumes")?.iter().map(|it| it["id"].clone()).collect());
    let (mut expected, running) = (volumes()?, cluster.lab.running()?);
    let old = |arguments: &[&str]| cluster.berth_in(&old_folder, &repository(FILE), arguments);
    ends(&mut old(&["destroy", "--delete-data"]), 2, &[&format!("DELETE {old_volume}"), "needs confirmation"])?;
    ensure!(volumes()? == expected, "a volume went without consent");
    ends(&mut old(&["destroy", "--delete-data", "--yes"]), 0, &[&format!("deleted {old_volume}")])?;
    expected.retain(|id| *id != old_volume);
    ensure!(volumes()? == expected && cluster.lab.running()? == running, "it did not delete that volume alone");
    Ok(Outcome::Passed)
}
