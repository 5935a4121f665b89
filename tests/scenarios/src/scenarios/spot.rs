//! Nodes drain before they go, and no disruption budget holds an instance for ever.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    cluster::Cluster,
    lab,
    process::{Run, eventually, show, step, text},
    repository,
    writer::Writer,
};

pub fn run() -> Result<Outcome> {
    let mut cluster =
        Cluster::baked("spot", &repository("tests/scenarios/fixtures/spot.yaml"), lab::Options::default())?;
    cluster.create()?;
    let writer = Writer::start(&cluster)?;
    let [first, second] = &cluster.lab.instances("pool-main")?[..] else {
        anyhow::bail!("the pool does not have two nodes")
    };
    a_node_at_rest_asks_only_for_metadata(&cluster, first)?;
    a_notice_drains_in_time(&cluster, first, second)?;
    a_blocked_scale_in_ends(&cluster, second)?;

    await_end(&cluster, first)?;
    cluster.print(&["logs", first])?;

    step("a roll names the pod that blocks it");
    let third =
        eventually("the lost node is replaced", || cluster.lab.instances("pool-main")?.pop().context("no worker"))?;
    eventually("the replacement has an agent", || cluster.await_boot(&third))?;
    start_db_again(&cluster)?;
    cluster.set("worker.nodePools.main.drainTimeout=PT1H");
    let (code, _, told) = cluster.berth(&["apply", "--yes"]).watch()?;
    ensure!(code == Some(0) && told.contains("BLOCKED   default/db-"), "apply exited with {code:?}, or named no pod");
    for node in [first, second, &third] {
        let calls = cluster.lab.calls_by(node)?;
        ensure!(calls.iter().all(|call| call["denied"] != true), "{node} was denied: {calls:#?}");
    }
    writer.finish(&cluster)?;

    start_db_again(&cluster)?;
    let last = cluster.lab.instances("pool-main")?.pop().context("no worker")?;
    cluster.destroy()?;
    let hook = cluster.lab.describe(&last)?["hook"].take();
    ensure!(hook["outcome"] != "completed" && hook["outcome"] != "timed-out", "destroy waited for the hook: {hook}");
    Ok(Outcome::Passed)
}

fn a_node_at_rest_asks_only_for_metadata(cluster: &Cluster, node: &str) -> Result<()> {
    step("a worker at rest");
    let metrics = eventually("the metrics show the boot's end", || {
        let metrics = cluster.lab.shell(node, "cat /run/berth/metrics/*.prom")?;
        ensure!(metrics.contains("berth_boot_outcome{outcome=\"succeeded\"} 1\n"), "{metrics}");
        Ok(metrics)
    })?;
    for series in ["{step=\"node ready\"}", "{file=\"kubelet-client-current.pem\"}", "berth_drain_in_progress 0"] {
        ensure!(metrics.contains(series), "no {series} in {metrics}");
    }
    let calls = cluster.lab.calls_by(node)?;
    ensure!(calls.iter().all(|call| call["service"] != "autoscaling"), "{calls:#?}");
    Ok(())
}

fn a_notice_drains_in_time(cluster: &Cluster, node: &str, other: &str) -> Result<()> {
    step(format!("two pods of which one must stay, and a DaemonSet's, on {node}"));
    cluster.kubectl(&["cordon", other]).text()?;
    create(cluster, &[workload("Deployment", "web", Some(2)), budget("web"), workload("DaemonSet", "logs", None)])?;
    await_ready(cluster, "web", 2)?;
    cluster.kubectl(&["uncordon", other]).text()?;

    step(format!("a spot notice for {node}, of half the usual time"));
    cluster.lab.run(&["interrupt", node, "--seconds", "60"])?;
    let mut fewest = 2;
    let drain = eventually("the drain has ended", || {
        fewest = fewest.min(ready(cluster, "web")?);
        ended_drain(cluster, node)
    })?;
    ensure!(drain["cause"] == "spotNotice" && drain["state"] == "drained", "{drain}");
    let evicted = drain["evicted"].as_array().context("no evictions")?;
    ensure!(evicted.len() == 2 && evicted.iter().all(|pod| text(pod).starts_with("default/web-")), "{drain}");
    ensure!(fewest >= 1, "web fell below its budget");
    await_ready(cluster, "web", 2)?;
    cluster.kubectl(&["delete", "deployment", "web"]).text()?;
    show(&drain.to_string());
    Ok(())
}

fn a_blocked_scale_in_ends(cluster: &Cluster, node: &str) -> Result<()> {
    step(format!("scale in {node}, whose pod may never go"));
    let mut pinned = workload("Deployment", "db", Some(1));
    pinned["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    create(cluster, &[pinned, budget("db")])?;
    await_ready(cluster, "db", 1)?;
    cluster.lab.run(&["scale-in", node])?;
    let status = eventually("status names the pod", || {
        let status = cluster.berth(&["status"]).text()?;
        ensure!(status.contains("blocked by default/db-"), "{status}");
        Ok(status)
    })?;
    show(&status);
    let is_cordoned = cluster.kubectl(&["get", "node", node, "-o", "json"]).json()?["spec"]["unschedulable"] == true;
    ensure!(is_cordoned, "{node} is not cordoned");

    step("kill the agent in mid-drain");
    let deadline = cluster.report(node)?["drain"]["deadline"].take();
    cluster.lab.shell(node, "systemctl kill --signal=KILL berth-watch")?;
    let hook = await_end(cluster, node)?["hook"].take();
    ensure!(hook["outcome"] == "completed" && hook["heartbeats"].as_u64() > Some(1), "{hook}");
    let drain = ended_drain(cluster, node)?;
    ensure!(drain["state"] == "timedOut" && drain["deadline"] == deadline, "{drain}");
    let logs = cluster.berth(&["logs", node]).text()?;
    ensure!(logs.contains("BLOCKED   default/db-") && logs.contains("disruption budget db"), "{logs}");
    show(&logs);
    Ok(())
}

/// With no cloud controller, a pod that went down with its node is not replaced for five minutes.
fn start_db_again(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(&["delete", "deployment", "db"]).text()?;
    let mut db = workload("Deployment", "db", Some(1));
    db["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/hostname": cluster.lab.instances("pool-main")?.pop()});
    create(cluster, &[db])?;
    await_ready(cluster, "db", 1)
}

fn workload(kind: &str, name: &str, replicas: Option<u32>) -> Value {
    let script = "trap exit TERM; sleep 9999 & wait";
    let container = json!({"name": name, "image": "localhost/busybox:lab", "command": ["sh", "-c", script]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    replicas.into_iter().for_each(|replicas| spec["replicas"] = replicas.into());
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn budget(name: &str) -> Value {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})
}

fn create(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let file = cluster.lab.folder.join("objects.json");
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    cluster.kubectl(&["create", "--validate=false", "-f"]).arg(file).text().map(drop)
}

fn ready(cluster: &Cluster, deployment: &str) -> Result<u64> {
    let found = cluster.kubectl(&["get", "deployment", deployment, "-o", "json"]).json()?;
    Ok(found["status"]["readyReplicas"].as_u64().unwrap_or(0))
}

fn await_ready(cluster: &Cluster, deployment: &str, wanted: u64) -> Result<()> {
    eventually(&format!("{deployment} is ready"), || {
        let ready = ready(cluster, deployment)?;
        ensure!(ready == wanted, "{ready} pods are");
        Ok(())
    })
}

fn ended_drain(cluster: &Cluster, node: &str) -> Result<Value> {
    let drain = cluster.report(node)?["drain"].take();
    ensure!(drain["ended"].is_string(), "{drain}");
    Ok(drain)
}

fn await_end(cluster: &Cluster, id: &str) -> Result<Value> {
    eventually("the instance has gone", || {
        let instance = cluster.lab.describe(id)?;
        ensure!(instance["state"] != "running", "{instance}");
        Ok(instance)
    })
}
