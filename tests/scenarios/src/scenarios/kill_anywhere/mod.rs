//! One cluster boots undisturbed. In another, every agent is killed at every point, and must leave the same node.

pub mod killer;

mod state;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, show, step, text},
    repository,
};

const GROUPS: [&str; 3] = ["etcd-0", "controllers", "pool-main"];
const STEP: &str = "after the step ";
/// How the killer's lines start. Each role must be killed at each kind of point.
const KINDS: [&str; 6] = [STEP, "in mkfs", "in a download", "in a file write", "before the rename", "after the rename"];

/// For each group, and for the Kubernetes API.
type States = BTreeMap<&'static str, BTreeSet<String>>;

// BOOT-1
pub fn run() -> Result<Outcome> {
    let calm = create("kill-anywhere-calm", lab::Options::default())?;
    let (expected, mut steps) = (observe(&calm)?, Vec::new());
    for group in GROUPS {
        calm.lab.says(&calm.lab.instance(group)?, "cat /run/fleeting", "ran")?;
        let report = calm.report(&calm.lab.instance(group)?)?;
        steps.push(Vec::from_iter(report["steps"].as_array().into_iter().flatten().map(|step| text(&step["name"]))));
    }
    drop(calm);

    let bake = Some("tests/scenarios/fixtures/bake-killer.sh");
    let cluster = create("kill-anywhere", lab::Options { bake, ..lab::Options::default() })?;
    step("every point was hit");
    GROUPS.iter().zip(&steps).try_for_each(|(group, steps)| was_killed_everywhere(&cluster, group, steps))?;
    let found = observe(&cluster)?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::a_pod_runs(&cluster, "hello", &cluster.lab.instance("pool-main")?)?;

    step("the nodes are the same as the undisturbed ones");
    let mut differences = Vec::new();
    for ((name, expected), found) in expected.iter().zip(found.values()) {
        show(&format!("{name}: {} facts", expected.len()));
        differences.extend(expected.difference(found).map(|line| format!("{name} lacks {line}")));
        differences.extend(found.difference(expected).map(|line| format!("{name} has   {line}")));
    }
    ensure!(differences.is_empty(), "they differ:\n{}", differences.join("\n"));
    a_leftover_would_show(&cluster, &found["etcd-0"])?;
    Ok(Outcome::Passed)
}

/// Every node downloads its agent, since the pinned one is not the image's, and the member downloads etcd too.
fn create(name: &str, options: lab::Options) -> Result<Cluster> {
    let mut cluster = Cluster::baked(name, &repository("tests/scenarios/fixtures/killed.yaml"), options)?;
    cluster.download_etcd();
    cluster.lock(&cluster.another_agent()?)?;
    cluster.apply()?;
    cluster.write_kubeconfig()?;
    Ok(cluster)
}

fn observe(cluster: &Cluster) -> Result<States> {
    checks::nodes_are_ready(cluster)?;
    let mut states = States::new();
    for group in GROUPS {
        let instance = cluster.lab.instance(group)?;
        eventually("the boot has ended", || {
            cluster.lab.says(&instance, "systemctl show -P SubState berth-boot", "exited")
        })?;
        let runs = if group == "etcd-0" { "unit" } else { "unit before: inactive after: active" };
        cluster.lab.says(&instance, "cat /var/lib/runs", runs)?;
        cluster.lab.says(&instance, "touch /run/fleeting; sed 1d /run/fleeting", "")?;
        let state = state::of(cluster, &instance)?;
        fs::write(cluster.lab.folder.join(format!("{group}.state")), Vec::from_iter(state.clone()).join("\n"))?;
        states.insert(group, state);
    }
    let objects = cluster.kubectl(&["get", "clusterroles,clusterrolebindings", "-o", "name"]).text()?;
    states.insert("the API", objects.lines().map(String::from).collect());
    Ok(states)
}

/// The kill comes as a step first ends, and so before any step that needs it has ever begun.
fn was_killed_everywhere(cluster: &Cluster, group: &str, steps: &[String]) -> Result<()> {
    let instance = cluster.lab.instance(group)?;
    let log = eventually("a run has ended by itself", || {
        cluster.lab.shell(&instance, &format!("grep -q '^{}' {1}; cat {1}", killer::ENDED, killer::LOG))
    })?;
    fs::write(cluster.lab.folder.join(format!("{group}.kills")), &log)?;
    let (ends, kills): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.starts_with(killer::ENDED));
    ensure!(ends == [format!("{}0", killer::ENDED)], "a run on {group} failed by itself: {ends:?}");

    let missed: Vec<_> = steps.iter().filter(|step| !kills.contains(&format!("{STEP}{step}").as_str())).collect();
    ensure!(!steps.is_empty() && missed.is_empty(), "{group} was not killed after {missed:?}");
    let counts = KINDS.map(|kind| (kind.trim(), kills.iter().filter(|kill| kill.starts_with(kind)).count()));
    ensure!(counts.iter().all(|(_, count)| *count > 0), "{group} was killed only {counts:?}");
    ensure!(group == "etcd-0" || kills.contains(&"in a hook"), "{group} was not killed in its hook");
    // systemd is a second witness.
    cluster.lab.says(&instance, "systemctl show -P NRestarts berth-boot", &kills.len().to_string())?;
    let counts = counts.map(|(kind, count)| format!("{count} {kind}")).join(", ");
    show(&format!("{group}, with {} steps, was killed {} times: {counts}", steps.len(), kills.len()));
    Ok(())
}

fn a_leftover_would_show(cluster: &Cluster, before: &BTreeSet<String>) -> Result<()> {
    let member = cluster.lab.instance("etcd-0")?;
    cluster.lab.shell(&member, "touch /etc/berth/.left.berth-draft; chmod 644 /etc/berth/pki/etcd-member.pem")?;
    let new = &state::of(cluster, &member)? - before;
    let shows = |path: &str| new.iter().any(|line| line.starts_with(path));
    ensure!(shows("/etc/berth/.left") && shows("/etc/berth/pki/etcd-member.pem"), "only this was noticed: {new:?}");
    Ok(())
}
