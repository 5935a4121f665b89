//! Leaves that last minutes are renewed in place, and then the CAs are rotated under a writing client.

use std::{
    collections::BTreeSet,
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    background::Background,
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, refused, step, text},
    repository,
    writer::Writer,
};

const LIFE: Duration = Duration::from_secs(180);
const FILE: &str = "tests/scenarios/fixtures/small.yaml";

pub fn run() -> Result<Outcome> {
    let mut cluster = Cluster::baked("certs", &repository(FILE), lab::Options::default())?;
    cluster.set("worker.nodePools=[{name: main, count: 1}]");
    cluster.set(format!("tlsCertDuration={}s", LIFE.as_secs()));
    cluster.create()?;
    let (created, nodes) = (Instant::now(), cluster.lab.running()?);

    renewal_waits_for_kms_and_not_for_the_api(&cluster)?;
    let writer = Writer::start(&cluster)?;
    let processes = servers(&cluster)?;
    step("every first leaf expires");
    thread::sleep(LIFE.saturating_sub(created.elapsed()));
    ensure!(cluster.lab.running()? == nodes && servers(&cluster)? == processes, "a node or a server was replaced");
    renewed_leaves_are_in_use(&cluster)?;
    writer.await_write()?;

    cluster.undo_last_setting();
    the_cas_rotate(&cluster, &writer)?;
    writer.finish(&cluster)?;
    Ok(Outcome::Passed)
}

// CERT-1, KMS-3
fn renewal_waits_for_kms_and_not_for_the_api(cluster: &Cluster) -> Result<()> {
    step("KMS refuses the controller: its renewal is retried and reported");
    let controller = cluster.lab.instance("controllers")?;
    let shell = |script: &str| cluster.lab.shell(&controller, script);
    let is_failing =
        |value| shell(&format!("grep -rqx 'berth_certificate_renewal_failing {value}' /run/berth/metrics"));
    cluster.lab.fault(&format!("deny --service kms --stack {}-controllers", cluster.name))?;
    eventually("a renewal has failed", || is_failing(1))?;
    let warnings = listing(cluster)?["warnings"].to_string();
    ensure!(warnings.contains(&format!("{controller} cannot renew its leaves: kms:Decrypt")), "{warnings}");

    step("KMS is back while the API is down");
    let before = shell("systemctl stop kube-apiserver; openssl x509 -noout -serial -in /etc/berth/pki/admin.pem")?;
    cluster.lab.clear_faults()?;
    eventually("the renewal has worked", || is_failing(0))?;
    ensure!(
        shell("openssl x509 -noout -serial -in /etc/berth/pki/admin.pem; systemctl start kube-apiserver")? != before
    );
    eventually("the API serves", || cluster.kubectl(&["get", "--raw=/readyz"]).text()).map(drop)
}

fn servers(cluster: &Cluster) -> Result<[String; 2]> {
    let process =
        |group, unit| cluster.lab.shell(&cluster.lab.instance(group)?, &format!("systemctl show -P MainPID {unit}"));
    Ok([process("etcd-0", "etcd")?, process("controllers", "kube-apiserver")?])
}

fn renewed_leaves_are_in_use(cluster: &Cluster) -> Result<()> {
    step("each server shows a valid leaf, and each client is accepted");
    for (group, ports) in [("etcd-0", "2379 2380"), ("controllers", "6443 10250 10257 10259"), ("pool-main", "10250")] {
        let check =
            "openssl s_client -connect 127.0.0.1:$port </dev/null 2>/dev/null | openssl x509 -noout -checkend 0";
        let (node, script) = (cluster.lab.instance(group)?, format!("for port in {ports}; do {check}; done"));
        eventually("no server is in the middle of a restart", || cluster.lab.shell(&node, &script))?;
    }
    // The API server has to connect again, and so to show its new leaf.
    cluster.lab.shell(&cluster.lab.instance("etcd-0")?, "systemctl restart etcd")?;
    // Only the controller manager makes a namespace's service account.
    eventually("the API serves", || cluster.kubectl(&["create", "namespace", "later"]).text())?;
    eventually("it has an account", || cluster.kubectl(&["get", "-n", "later", "serviceaccount", "default"]).text())?;
    for group in ["controllers", "pool-main"] {
        checks::a_pod_runs(cluster, group, &cluster.lab.instance(group)?)?;
        cluster.kubectl(&["delete", "pod", group, "--force"]).text()?;
    }
    cluster.print(&["certs"])?;
    let (listing, worker) = (listing(cluster)?, cluster.lab.instance("pool-main")?);
    let of_worker = entries(&listing["leaves"]).filter(|leaf| leaf["node"] == *worker).map(|leaf| text(&leaf["name"]));
    ensure!(of_worker.collect::<Vec<_>>() == ["kubelet", "kubelet-server"], "{listing:#}");
    Ok(())
}

fn the_cas_rotate(cluster: &Cluster, writer: &Writer) -> Result<()> {
    let (stale, old_admin) = (cluster.lab.folder.join("stale"), cluster.lab.folder.join("old-admin"));
    Command::new("cp").arg("-r").arg(cluster.folder()).arg(&stale).text()?;
    let old = fingerprints(&listing(cluster)?);
    let rotate = |stage| cluster.berth(&["certs", "rotate-ca", stage, "--yes"]);
    let reach = |stage| {
        step(format!("berth certs rotate-ca {stage}"));
        ensure!(rotate(stage).watch()?.0 == Some(0), "stage {stage} failed");
        cluster.write_kubeconfig()?;
        writer.await_write()
    };

    refused(rotate("promote").text(), "no rotation has begun")?;
    reach("trust")?;
    // It trusts both CAs, and has a certificate from the old one.
    fs::copy(cluster.kubeconfig(), &old_admin)?;
    let as_old_admin = || cluster.kubectl(&["get", "nodes", &format!("--kubeconfig={}", old_admin.display())]);
    refused(rotate("distrust").text(), "would skip a stage")?;
    refused(cluster.berth_in(&stale, &repository(FILE), &["apply", "--yes"]).text(), "that credentials/ lacks")?;

    step("promote stops after etcd, and is taken back");
    let before = cluster.lab.running()?;
    let mut promote = Background::start(&mut rotate("promote"))?;
    eventually("etcd is rolling", || {
        ensure!(cluster.lab.stack(&format!("{}-etcd-0", cluster.name))?["status"] == "UPDATE_IN_PROGRESS");
        Ok(())
    })?;
    cluster.lab.fault("deny --service cloudformation --action ExecuteChangeSet --operator")?;
    let (code, _, told) = promote.wait()?;
    ensure!(code == Some(1) && told.contains("recorded and not fully applied"), "{told}");
    cluster.lab.clear_faults()?;
    writer.await_write()?;
    refused(rotate("distrust").text(), "stage promote has not reached")?;
    reach("trust")?;
    let kept = Vec::from_iter(cluster.lab.running()?.into_iter().filter(|(id, _)| before.contains_key(id)));
    ensure!(kept.len() == 2, "only etcd should have been replaced, and these are left: {kept:?}");
    ensure!(signers(&listing(cluster)?) == old, "the leaves are not those of the old CAs");

    reach("promote")?;
    eventually("the old certificate is still accepted", || as_old_admin().text())?;
    reach("distrust")?;
    eventually("the old certificate is refused", || refused(as_old_admin().text(), "logged in"))?;
    cluster.print(&["certs"])?;
    let now = listing(cluster)?;
    ensure!(fingerprints(&now).is_disjoint(&old) && signers(&now) == fingerprints(&now), "{now:#}");
    checks::a_pod_runs(cluster, "last", &cluster.lab.instance("pool-main")?)?;
    only_the_new_ca_is_published(cluster)?;
    ensure!(cluster.apply()?.is_empty(), "apply had more to do");
    Ok(())
}

fn only_the_new_ca_is_published(cluster: &Cluster) -> Result<()> {
    let new = fs::read_to_string(cluster.folder().join("credentials/cluster-ca.crt"))?;
    for (name, key) in [("kube-root-ca.crt", "ca.crt"), ("extension-apiserver-authentication", "client-ca-file")] {
        eventually("pods and aggregated API servers are told of the new CA alone", || {
            let map = cluster.kubectl(&["get", "configmap", "-n", "kube-system", name, "-o", "json"]).json()?;
            ensure!(map["data"][key] == *new, "{map:#}");
            Ok(())
        })?;
    }
    Ok(())
}

fn listing(cluster: &Cluster) -> Result<Value> {
    cluster.berth(&["certs", "--json"]).json()
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fingerprints(listing: &Value) -> BTreeSet<String> {
    entries(&listing["authorities"]).map(|authority| text(&authority["fingerprint"])).collect()
}

fn signers(listing: &Value) -> BTreeSet<String> {
    entries(&listing["leaves"]).filter_map(|leaf| leaf["signer"].as_str()).map(Into::into).collect()
}
