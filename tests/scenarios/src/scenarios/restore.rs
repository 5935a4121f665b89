//! Snapshots bring a cluster back: in place, on new volumes, and as a new cluster.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    background::Background,
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, eventually, show, step, text},
    repository,
    writer::Writer,
};

const MEMBERS: [&str; 3] = ["etcd-0", "etcd-1", "etcd-2"];

pub fn same_cluster() -> Result<Outcome> {
    let mut cluster =
        Cluster::baked("etcd-restore", &repository("tests/scenarios/fixtures/zones.yaml"), lab::Options::default())?;
    cluster.create()?;
    let writer = Writer::start(&cluster)?;
    create_secret(&cluster)?;
    writer.await_write()?;
    let before = Instant::now();
    let snapshot = take(&cluster)?;
    checks::write_object(&cluster, "too-late")?;

    a_damaged_snapshot_is_refused(&cluster)?;
    writer.await_write()?;
    an_interrupted_restore_keeps_the_old_data(&cluster, &snapshot)?;
    writer.await_write()?;
    let highest = revision(&cluster, "etcd-0")?;
    two_blank_members_found_nothing(&cluster)?;

    step("every volume is lost");
    for member in MEMBERS {
        cluster.lab.run(&["lose-volume", &text(&cluster.lab.part_of_berth("volumes", member)?["id"])])?;
    }
    cluster.tells(&["etcd", "restore", "--yes", "--move=2=a", &snapshot], 0, "etcd-1 shows no working volume")?;
    let after = Instant::now();
    members_agree_above(&cluster, highest)?;
    writer.finish_restored(&cluster, before..after)?;
    secret_reads_back(&cluster)?;
    // The snapshot's Node is Ready whatever its kubelet does.
    checks::a_pod_runs(&cluster, "restored", &cluster.lab.instance("controllers")?)?;
    let changed = cluster.apply()?;
    ensure!(changed.is_empty(), "after the restore, apply changed {changed:?}");
    cluster.print(&["etcd", "snapshots"])?;

    step("a change that would come with a new volume is shown before the question");
    cluster.set("etcd.dataVolume.size=2");
    cluster.tells(&["etcd", "restore", "--move=2=b"], 2, "grows from 1 to 2 GiB")?;
    Ok(Outcome::Passed)
}

// ETCD-3
fn a_damaged_snapshot_is_refused(cluster: &Cluster) -> Result<()> {
    let name = take(cluster)?;
    step("change one bit of it");
    let path = cluster.lab.objects_written(&format!("{name}.db"))?.pop().context("no such object")?;
    let mut bytes = cluster.lab.read_object(&path)?;
    bytes[5000] ^= 1;
    cluster.lab.write_object(&path, &bytes)?;
    let records = cluster.lab.objects_written("/etcd/record.json")?.len();
    cluster.tells(&["etcd", "restore", "--yes", &name], 1, "is damaged")?;
    ensure!(cluster.lab.objects_written("/etcd/record.json")?.len() == records, "the record was written");
    checks::object_is_there(cluster, "too-late")
}

// ETCD-1
fn an_interrupted_restore_keeps_the_old_data(cluster: &Cluster, snapshot: &str) -> Result<()> {
    step("restore in place, interrupt the command, and reboot a member");
    let highest = revision(cluster, "etcd-0")?;
    let mut restore = Background::start(&mut cluster.berth(&["etcd", "restore", "--yes", snapshot]))?;
    restore.await_saying("began epoch 2")?;
    restore.interrupt()?;
    restore.wait()?;
    cluster.lab.run(&["reboot", &cluster.lab.instance("etcd-1")?])?;
    cluster.tells(&["apply", "--yes"], 1, "berth etcd restore")?;
    cluster.tells(&["etcd", "restore"], 0, "1 of 1 restarted")?;

    members_agree_above(cluster, highest)?;
    for member in MEMBERS {
        let script =
            "grep -q too-late /var/lib/etcd/data-before-epoch-2/member/snap/db && ! test -e /var/lib/etcd/restore";
        cluster.lab.shell(&cluster.lab.instance(member)?, script)?;
    }
    let names = eventually("the API answers", || cluster.kubectl(&["get", "configmaps", "-o", "name"]).text())?;
    ensure!(!names.contains("too-late"), "the API still has an object from after the snapshot");
    Ok(())
}

/// Two of three would be a quorum.
fn two_blank_members_found_nothing(cluster: &Cluster) -> Result<()> {
    step("two members lose their data and their stamps");
    let blank = [cluster.lab.instance("etcd-1")?, cluster.lab.instance("etcd-2")?];
    for instance in &blank {
        cluster.lab.shell(instance, "systemctl stop etcd; rm -rf /var/lib/etcd/*; systemctl restart berth-boot")?;
    }
    for instance in &blank {
        eventually("the member holds", || {
            let status = cluster.lab.shell(instance, "berth-agent status || true")?;
            ensure!(status.contains("has no etcd data"), "{status}");
            Ok(())
        })?;
    }
    for instance in &blank {
        cluster.lab.shell(instance, "! ls /var/lib/etcd/data/member/wal/*.wal")?;
    }
    cluster.tells(&["etcd", "snapshot"], 1, "no etcd member has quorum")?;
    cluster.tells(&["etcd", "snapshot", "--without-quorum"], 0, "etcd-0 had no quorum")
}

// ETCD-4
fn members_agree_above(cluster: &Cluster, highest: u64) -> Result<()> {
    step("the members are one cluster, past every old revision, whose history is compacted");
    let mut clusters = Vec::new();
    for member in MEMBERS {
        let header = header(cluster, member)?;
        ensure!(header["revision"].as_u64() > Some(highest), "{member} is not past {highest}: {header}");
        let old = cluster.etcdctl(&cluster.lab.instance(member)?, &format!("get key --rev={highest} 2>&1 || true"))?;
        ensure!(old.contains("required revision has been compacted"), "{member} says {old}");
        clusters.push(header["cluster_id"].clone());
    }
    ensure!(clusters.iter().all(|id| *id == clusters[0]), "there are several clusters: {clusters:?}");
    Ok(())
}

pub fn new_cluster() -> Result<Outcome> {
    let mut old = Cluster::baked(
        "etcd-restore-new",
        &repository("tests/scenarios/fixtures/small.yaml"),
        lab::Options::default(),
    )?;
    old.set("etcd.snapshots={every: PT1M, keep: 1}");
    old.create()?;
    let writer = Writer::start(&old)?;
    create_secret(&old)?;
    the_schedule_keeps_one(&old)?;
    checks::write_object(&old, "last-word")?;
    let before = Instant::now();
    let object = old.lab.objects_written("/etcd/snapshots/")?.pop().context("no snapshot")?;
    let from = format!("s3:/{}", object.split_once("/etcd/snapshots/").context("no prefix")?.0);
    let credentials = old.folder().join("credentials").display().to_string();
    old.destroy()?;

    let stranger = old.successor("stranger")?;
    stranger.create()?;
    stranger.tells(&["etcd", "restore", "--yes", "--from", &from], 1, "berth credentials --inherit")?;
    stranger.destroy()?;

    let new = stranger.successor("heir")?;
    new.lock(&built("berth-agent"))?;
    new.tells(&["credentials", "--inherit", &credentials], 0, "took over the encryption key")?;
    new.apply()?;
    new.write_kubeconfig()?;
    new.print(&["etcd", "snapshots", "--from", &from])?;
    new.tells(&["etcd", "restore", "--yes", "--from", &from], 0, "restored from-")?;
    writer.finish_restored(&new, before..Instant::now())?;
    checks::object_is_there(&new, "last-word")?;
    secret_reads_back(&new)?;
    checks::nodes_are_ready(&new)?;
    new.tells(&["roll", "controllers", "--yes"], 0, "")?;
    secret_reads_back(&new)?;
    Ok(Outcome::Passed)
}

pub fn without_quorum() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/zones.yaml");
    let mut cluster = Cluster::baked("etcd-survivor", &file, lab::Options::default())?;
    cluster.create()?;
    let snapshot = take(&cluster)?;
    checks::write_object(&cluster, "too-late")?;

    step("one member's boot fails on a damaged stamp, and another stops");
    let damage = "systemctl stop etcd; echo x >/var/lib/etcd/berth-stamp.json; rm /run/berth/etcd.env";
    cluster
        .lab
        .shell(&cluster.lab.instance("etcd-2")?, &format!("{damage}; systemctl restart --no-block berth-boot"))?;
    cluster.lab.shell(&cluster.lab.instance("etcd-1")?, "systemctl stop etcd")?;

    cluster.set("etcd.internalDomainName=etcd.example.internal");
    cluster.tells(&["etcd", "restore", "--yes", &snapshot], 1, "the file changes what")?;
    cluster.undo_last_setting();
    cluster.tells(&["etcd", "restore", "--yes", &snapshot], 0, "etcd-2 shows no working volume")?;

    step("the survivor's data was saved, and so was the outcome");
    let listed = cluster.berth(&["etcd", "snapshots", "--json"]).list()?;
    let taken = |when: &str| listed.iter().find(|it| it["reason"] == format!("{when} restoring {snapshot}"));
    let saved = taken("before").filter(|it| it["hadQuorum"] == false).with_context(|| format!("{listed:?}"))?;
    ensure!(taken("after").is_some_and(|it| it["epoch"] == 2), "{listed:?}");

    step("a restore of the wrong snapshot is interrupted, and another takes its place");
    let mut wrong = Background::start(&mut cluster.berth(&["etcd", "restore", "--yes", &snapshot]))?;
    wrong.await_saying("began epoch 3")?;
    wrong.interrupt()?;
    wrong.wait()?;
    let right = text(&saved["name"]);
    cluster.tells(&["etcd", "restore", "--yes", &right], 1, "--start-over")?;
    cluster.tells(&["etcd", "restore", "--yes", "--start-over", &right], 0, &format!("restored {right}: epoch 4"))?;
    checks::object_is_there(&cluster, "too-late")?;
    Ok(Outcome::Passed)
}

fn the_schedule_keeps_one(cluster: &Cluster) -> Result<()> {
    let asked_for = take(cluster)?;
    step("a scheduled snapshot displaces the last, and no other");
    let scheduled = || -> Result<Vec<String>> {
        let listed = cluster.berth(&["etcd", "snapshots", "--json"]).list()?;
        ensure!(listed.iter().any(|it| it["name"] == asked_for.as_str()), "{asked_for} is gone");
        Ok(listed.iter().filter(|it| it["reason"] == "scheduled").map(|it| text(&it["name"])).collect())
    };
    let first = eventually("there is one", || scheduled()?.pop().context("there is none"))?;
    eventually("another has taken its place", || {
        let names = scheduled()?;
        ensure!(names.len() == 1 && names[0] != first, "there are {names:?}");
        Ok(())
    })?;
    let metrics = cluster.lab.shell(&cluster.lab.instance("etcd-0")?, "cat /run/berth/metrics/snapshot.prom")?;
    ensure!(metrics.contains("\nberth_etcd_snapshot_timestamp_seconds 1"), "{metrics}");
    checks::nodes_kept_to_their_rights(cluster)
}

fn take(cluster: &Cluster) -> Result<String> {
    step("berth etcd snapshot");
    let name = cluster.berth(&["etcd", "snapshot"]).text()?;
    show(&name);
    Ok(name.trim().into())
}

fn header(cluster: &Cluster, member: &str) -> Result<Value> {
    let reply = eventually("it serves", || cluster.etcdctl(&cluster.lab.instance(member)?, "get key -w json"))?;
    Ok(serde_json::from_str::<Value>(&reply)?["header"].take())
}

fn revision(cluster: &Cluster, member: &str) -> Result<u64> {
    header(cluster, member)?["revision"].as_u64().context("no revision")
}

fn create_secret(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(&["create", "secret", "generic", "precious", "--from-literal=word=swordfish"]).text().map(drop)
}

fn secret_reads_back(cluster: &Cluster) -> Result<()> {
    step("the Secret decrypts");
    let template = "go-template={{.data.word | base64decode}}";
    let word = eventually("it is read", || cluster.kubectl(&["get", "secret", "precious", "-o", template]).text())?;
    ensure!(word == "swordfish", "it says {word:?}");
    Ok(())
}
