//! etcd's membership changes while a client writes: growing, shrinking, and replacing what was lost.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    background::Background,
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, eventually, step, text},
    repository,
    writer::Writer,
};

fn cluster_in_three_zones(scenario: &str, settings: &[&str]) -> Result<Cluster> {
    let mut cluster =
        Cluster::baked(scenario, &repository("tests/scenarios/fixtures/zones.yaml"), lab::Options::default())?;
    settings.iter().for_each(|setting| cluster.set(*setting));
    cluster.set("etcd.createTimeout=PT5M");
    cluster.create()?;
    Ok(cluster)
}

pub fn resize() -> Result<Outcome> {
    let mut cluster = cluster_in_three_zones("etcd-resize", &["etcd.count=1", "controller.count=2"])?;
    let (first_nodes, writer) = (cluster.lab.running()?, Writer::start(&cluster)?);

    cluster.set("etcd.count=3");
    cluster.apply()?;
    members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    api_servers_restarted_in_turn(&cluster)?;

    step("grow to 5, and kill the command while a member joins");
    cluster.set("etcd.count=5");
    let mut apply = Background::start(&mut cluster.berth(&["apply", "--yes"]))?;
    eventually("etcd-3 has a node", || cluster.lab.instance("etcd-3")).with_context(|| apply.said())?;
    apply.kill()?;
    ensure!(cluster.lab.stack("zones-etcd-4").is_err(), "two members join at once");
    cluster.print(&["unlock", "--yes"])?;
    cluster.apply()?;
    members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2", "etcd-3", "etcd-4"])?;

    step("shrink to 3, while a member that leaves is the leader");
    let leaving = [cluster.lab.berth("etcd-3")?.volume, cluster.lab.berth("etcd-4")?.volume];
    let before = status(&cluster)?;
    let leader = cluster.lab.instance(&text(&before["leader"]))?;
    cluster.etcdctl(&leader, &format!("move-leader {}", text(&before["members"][4]["id"])))?;
    cluster.set("etcd.count=3");
    cluster.tells(&["apply", "--yes"], 0, "handing over")?;
    let handovers = "journalctl -u etcd | grep -c 'received MsgTimeoutNow'";
    let was_handed_the_lead =
        |member| cluster.lab.instance(member).and_then(|it| cluster.lab.shell(&it, handovers)).is_ok();
    ensure!(["etcd-0", "etcd-1", "etcd-2"].into_iter().any(was_handed_the_lead), "etcd-4 did not hand over");
    let after = members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    ensure!(after["keptVolumes"] == serde_json::json!(leaving), "{after} does not keep {leaving:?}");

    ensure!(cluster.apply()?.is_empty(), "a second apply changed something");
    let nodes = cluster.lab.running()?;
    ensure!(
        nodes.len() == 5 && first_nodes.keys().all(|id| nodes.contains_key(id)),
        "{first_nodes:?} became {nodes:?}"
    );
    let snapshots = cluster.berth(&["etcd", "snapshots"]).text()?;
    ensure!(snapshots.matches("before etcd.count becomes").count() == 3, "{snapshots}");
    cluster.print(&["etcd", "status"])?;
    writer.finish(&cluster)?;
    checks::nodes_kept_to_their_rights(&cluster)?;
    Ok(Outcome::Passed)
}

pub fn replace() -> Result<Outcome> {
    let mut cluster =
        cluster_in_three_zones("etcd-replace", &["controller.subnets=[{name: a}]", "etcd.dataVolume.size=2"])?;
    step("what would refuse the new member does so while the old one is still there");
    cluster.set("etcd.dataVolume.size=1");
    refused(&cluster, &["1"], 1, "a volume cannot shrink")?;
    members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    cluster.set("etcd.dataVolume.size=2");

    let (lab, writer) = (&cluster.lab, Writer::start(&cluster)?);
    let first_lock = fs::read(cluster.folder().join("berth.lock"))?;
    refused(&cluster, &["3"], 2, "it has etcd-0, etcd-1, etcd-2")?;
    refused(&cluster, &["1", "--subnet", "d"], 2, "the file has only a, b, c")?;

    step("etcd-1 loses its volume");
    let (lost, api_server) = (lab.berth("etcd-1")?, api_server_runs(&cluster)?);
    lab.run(&["lose-volume", &lost.volume])?;
    eventually("its next node holds, and names the remedy", || {
        let logs = lab.shell(&lab.instance("etcd-1")?, "berth-agent status || true")?;
        ensure!(
            logs.contains(&format!("no volume {}", lost.volume)) && logs.contains("berth etcd replace 1"),
            "{logs}"
        );
        Ok(())
    })?;
    cluster.print(&["etcd", "status"])?;
    refused(&cluster, &["0"], 1, "while etcd-1 is down")?;
    cluster.tells(&["etcd", "replace", "1", "--yes"], 0, "serves from")?;
    members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    let renewed = lab.berth("etcd-1.1")?;
    ensure!(renewed.address == lost.address && renewed.volume != lost.volume, "{lost:?} became {renewed:?}");
    ensure!(api_server_runs(&cluster)? == api_server, "the API server restarted, though no address changed");

    step("the zone of etcd-2 is lost");
    let stranded = lab.berth("etcd-2")?;
    lab.run(&["lose-zone", "eu-west-1c"])?;
    cluster.tells(&["etcd", "replace", "2", "--subnet", "a", "--yes"], 0, "serves from")?;
    let moved = members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    ensure!(moved["members"][2]["zone"] == "eu-west-1a" && moved["keptVolumes"][0] == *stranded.volume, "{moved}");

    step("a lock from before the replacements undoes neither, and is brought up to date");
    fs::write(cluster.folder().join("berth.lock"), first_lock)?;
    ensure!(cluster.apply()?.is_empty(), "apply changed something");
    let out = lab.folder.join("rendered");
    cluster.berth(&["render"]).arg("--out").arg(&out).text()?;
    let berths: Value = serde_json::from_slice(&fs::read(out.join("stacks/zones-berths.json"))?)?;
    let zone = &berths["Resources"]["Etcd2Volume1"]["Properties"]["AvailabilityZone"];
    ensure!(zone["Ref"] == "ZoneEuWest1a", "render puts etcd-2 in {zone}");

    step("the zone comes back, and so does the member: beside its old volume and interface");
    lab.clear_faults()?;
    cluster.tells(&["etcd", "replace", "etcd-2", "--subnet", "c", "--yes"], 0, "serves from")?;
    let back = members_are(&cluster, &["etcd-0", "etcd-1", "etcd-2"])?;
    ensure!(back["members"][2]["zone"] == "eu-west-1c" && back["members"][2]["volumeId"] != *stranded.volume, "{back}");
    writer.finish(&cluster)?;

    step("without quorum nothing is replaced, and the last member goes on running");
    for member in ["etcd-1", "etcd-2"] {
        lab.shell(&lab.instance(member)?, "systemctl stop etcd")?;
    }
    let last = lab.instance("etcd-0")?;
    refused(&cluster, &["1", "2"], 1, "berth etcd restore")?;
    cluster.print(&["etcd", "status"])?;
    lab.shell(&last, "test $(systemctl show -P NRestarts etcd) = 0; systemctl is-active etcd")?;
    Ok(Outcome::Passed)
}

pub fn lone_member() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/small.yaml");
    let mut cluster = Cluster::baked("etcd-alone", &file, lab::Options::default())?;
    cluster.lock(&built("berth-agent"))?;

    step("the founder takes its ticket, and etcd cannot start");
    let drop_in =
        r#"{path: /etc/systemd/system/etcd.service.d/broken.conf, content: "[Service]\nExecStartPre=/bin/false"}"#;
    cluster.set(format!("etcd.customFiles=[{drop_in}]"));
    cluster.apply_must_fail(&["etcd.service"])?;
    ensure!(!cluster.lab.objects_written("/tickets/")?.is_empty(), "no ticket was taken");
    cluster.undo_last_setting();
    cluster.apply()?;
    cluster.write_kubeconfig()?;
    checks::write_object(&cluster, "precious")?;

    refused(&cluster, &["0"], 1, "no member would be left")?;
    cluster.tells(&["roll", "etcd", "--yes"], 0, "the Kubernetes API is down until")?;
    let snapshots = cluster.berth(&["etcd", "snapshots"]).text()?;
    ensure!(snapshots.contains("before replacing the node of etcd-0"), "{snapshots}");
    checks::object_is_there(&cluster, "precious")?;
    Ok(Outcome::Passed)
}

fn refused(cluster: &Cluster, arguments: &[&str], exit: i32, because: &str) -> Result<()> {
    cluster.tells(&[&["etcd", "replace", "--yes"], arguments].concat(), exit, because)
}

fn status(cluster: &Cluster) -> Result<Value> {
    cluster.berth(&["etcd", "status", "--json"]).json()
}

/// By etcd's own word, by berth's, and by the command line of each API server. Returns berth's status.
pub fn members_are(cluster: &Cluster, names: &[&str]) -> Result<Value> {
    let listed: Value =
        serde_json::from_str(&cluster.etcdctl(&cluster.lab.instance("etcd-0")?, "member list -w json")?)?;
    let members = listed["members"].as_array().context("no member list")?;
    let voters: BTreeSet<_> = members.iter().filter(|it| it["isLearner"] != true).map(|it| text(&it["name"])).collect();
    ensure!(members.len() == names.len() && voters.iter().eq(names), "etcd lists {listed}");

    let status = status(cluster)?;
    let rows = status["members"].as_array().context("no members")?;
    let is_well = |row: &Value| row["isHealthy"] == true && row["state"] == "active";
    ensure!(rows.len() == names.len() && rows.iter().all(is_well), "berth says {status}");

    let urls: BTreeSet<_> = members.iter().map(|member| text(&member["clientURLs"][0])).collect();
    for controller in cluster.lab.instances("controllers")? {
        let flag =
            "tr '\\0' '\\n' </proc/$(systemctl show -P MainPID kube-apiserver)/cmdline | sed -n s/--etcd-servers=//p";
        let used = cluster.lab.shell(&controller, flag)?;
        ensure!(used.trim().split(',').map(String::from).collect::<BTreeSet<_>>() == urls, "{controller} uses {used}");
    }
    Ok(status)
}

fn api_server_runs(cluster: &Cluster) -> Result<String> {
    cluster.lab.shell(&cluster.lab.instance("controllers")?, "systemctl show -P InvocationID kube-apiserver")
}

/// The second stops only after the first has come back and listens again.
fn api_servers_restarted_in_turn(cluster: &Cluster) -> Result<()> {
    let script =
        "journalctl -u kube-apiserver -o short-unix | grep -E 'Stopping |Serving securely' | tail -n 2 | cut -d' ' -f1";
    let mut outages = Vec::new();
    for controller in cluster.lab.instances("controllers")? {
        let times: Result<Vec<f64>, _> = cluster.lab.shell(&controller, script)?.lines().map(str::parse).collect();
        outages.push(<[f64; 2]>::try_from(times?).ok().context("an API server has not restarted")?);
    }
    outages.sort_by(|a, b| a[0].total_cmp(&b[0]));
    ensure!(matches!(outages[..], [[_, back], [stopped, _]] if back < stopped), "they were away during {outages:?}");
    Ok(())
}
