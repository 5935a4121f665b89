//! Every node is replaced, in order, while a client writes and a workload keeps to its disruption budget.

use std::{fs, thread, time::Duration};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, show, step, text},
    repository,
    writer::Writer,
};

const POOL: &str = "pool-main";
/// The top of the pool's range.
const WORKERS: usize = 2;
const CONTROLLERS: usize = 2;
const REPLICAS: usize = 3;
const BUDGET: usize = 2;

pub fn run() -> Result<Outcome> {
    let mut cluster =
        Cluster::baked("roll", &repository("tests/scenarios/fixtures/roll.yaml"), lab::Options::default())?;
    cluster.create()?;
    step("scale the pool to the top of its range, and run a workload with a budget");
    cluster.lab.run(&["scale", "roll-pool-main", &WORKERS.to_string()])?;
    eventually("the pool has grown", || {
        ensure!(cluster.lab.instances(POOL)?.len() == WORKERS, "not yet");
        Ok(())
    })?;
    checks::nodes_are_ready(&cluster)?;
    cluster.kubectl(&["create", "-f"]).arg(repository("tests/scenarios/fixtures/budgeted.yaml")).text()?;
    eventually("the workload is up", || {
        ensure!(pods_serving(&cluster, &cluster.lab.list("instances")?)? == REPLICAS, "not yet");
        Ok(())
    })?;

    let writer = Writer::start(&cluster)?;
    a_change_replaces_every_node_in_order(&mut cluster)?;
    a_roll_with_no_change_leaves_no_trace(&mut cluster)?;
    writer.finish(&cluster)?;
    Ok(Outcome::Passed)
}

// CFN-5, ETCD-5
fn a_change_replaces_every_node_in_order(cluster: &mut Cluster) -> Result<()> {
    let (old, calls_before) = (cluster.lab.running()?, cluster.lab.list("calls")?.len());
    cluster.set("etcd.dataVolume.size=40");
    cluster.set("kubelet.config.maxPods=42");
    let changed = with_no_loss_of_capacity(cluster, || cluster.apply())?;
    ensure!(changed == ["berths", "etcd-0", "etcd-1", "etcd-2", "controllers", POOL], "these changed: {changed:?}");

    let new = cluster.lab.running()?;
    ensure!(new.len() == old.len() && new.keys().all(|id| !old.contains_key(id)), "{old:?} became {new:?}");
    // Each member signals before the next stack is touched. The pool's second update takes back its room to grow.
    let calls = cluster.lab.list("calls")?.split_off(calls_before);
    let event = |call: &Value| match text(&call["action"]).as_str() {
        "ExecuteChangeSet" => Some("update".to_owned()),
        "SignalResource" => Some(new.get(&text(&call["caller"]))?.split('-').next()?.to_owned()),
        _ => None,
    };
    let order = calls.iter().filter(|call| call["outcome"] == "ok").filter_map(event).collect::<Vec<_>>().join(" ");
    let expected = "update update etcd update etcd update etcd update controllers controllers update pool pool update";
    ensure!(order == expected, "the order was {order}");
    checks::nodes_are_ready(cluster)
}

// NOOP-1
fn a_roll_with_no_change_leaves_no_trace(cluster: &mut Cluster) -> Result<()> {
    step("berth roll does not slip in a change");
    cluster.set("worker.nodePools.main.kubelet.config.maxPods=43");
    let (code, _, told) = cluster.berth(&["roll", "main", "--yes"]).watch()?;
    ensure!(code == Some(1) && told.contains("run berth apply"), "berth roll exited with {code:?}");
    cluster.undo_last_setting();

    step("berth roll main");
    let render = |name: &str| -> Result<_> {
        let out = cluster.lab.folder.join(name);
        cluster.berth(&["render"]).arg("--out").arg(&out).text()?;
        Ok(fs::read(out.join("stacks/roll-pool-main.json"))?)
    };
    let (old, template) = (cluster.lab.running()?, render("before")?);
    let (code, ..) = with_no_loss_of_capacity(cluster, || cluster.berth(&["roll", "main", "--yes"]).watch())?;
    ensure!(code == Some(0), "berth roll exited with {code:?}");
    let new = cluster.lab.running()?;
    let is_right = |(id, group): (&String, &String)| old.contains_key(id) != (group == POOL);
    ensure!(new.len() == old.len() && new.iter().all(is_right), "{old:?} became {new:?}");
    ensure!(render("after")? == template, "the roll changed what is rendered");
    ensure!(cluster.apply()?.is_empty() && cluster.lab.running()? == new, "the next apply changed something");
    Ok(())
}

/// Counts the nodes and the pods in service, over and over, for as long as `work` takes.
fn with_no_loss_of_capacity<T: Send>(cluster: &Cluster, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let work = scope.spawn(work);
        let (mut controllers, mut workers, mut pods) = (Vec::new(), Vec::new(), Vec::new());
        while !work.is_finished() {
            let instances = cluster.lab.list("instances")?;
            let in_service = |group: &str| {
                instances
                    .iter()
                    .filter(|one| one["tags"]["berth:group"] == group && one["lifecycle"] == "InService")
                    .count()
            };
            controllers.push(in_service("controllers"));
            workers.push(in_service(POOL));
            // The writer measures the API's own gaps.
            pods.extend(pods_serving(cluster, &instances).ok());
            thread::sleep(Duration::from_secs(1));
        }
        let outcome = work.join().map_err(|_| anyhow!("the roll's thread panicked"))??;
        for (what, counts, least) in
            [("controllers", controllers, CONTROLLERS), ("workers", workers, WORKERS), ("pods", pods, BUDGET)]
        {
            let fewest = counts.iter().copied().min().unwrap_or(0);
            show(&format!("never fewer than {fewest} {what} in service, in {} counts", counts.len()));
            ensure!(fewest >= least, "there were too few {what}: {counts:?}");
        }
        Ok(outcome)
    })
}

/// Kubernetes goes on calling a pod ready for a while after its instance has died.
fn pods_serving(cluster: &Cluster, instances: &[Value]) -> Result<usize> {
    let pods = cluster.kubectl(&["get", "--raw", "/api/v1/namespaces/default/pods"]).json()?;
    let has_died = |node: &Value| instances.iter().any(|one| one["id"] == *node && one["state"] != "running");
    let serves = |pod: &&Value| {
        pod["status"]["containerStatuses"][0]["ready"] == true
            && pod["metadata"]["deletionTimestamp"].is_null()
            && !has_died(&pod["spec"]["nodeName"])
    };
    Ok(pods["items"].as_array().into_iter().flatten().filter(serves).count())
}
