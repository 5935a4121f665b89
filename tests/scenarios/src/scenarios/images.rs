//! A cluster that needs no download site, and the commands that bake an image, on a real node.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    cluster::Cluster,
    lab,
    process::{Run, built, cached, eventually, show, step, text},
    repository,
};

const HOST_KEY: &str = "cat /etc/ssh/ssh_host_ed25519_key.pub";
/// A bind mount from the same filesystem, in the midst of what `clean` removes.
const MOUNT_IN_STATE: &str = "mkdir -p /srv/mine /var/lib/cloud/instances/old/mine; echo mine >/srv/mine/file
    mount --bind /srv/mine /var/lib/cloud/instances/old/mine";

pub fn run() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/small.yaml");
    let mut cluster = Cluster::baked("images", &file, lab::Options::default())?;
    cluster.download_etcd();
    applies_from_the_bucket_alone(&cluster)?;

    let (lab, node) = (&cluster.lab, &cluster.lab.instance("etcd-0")?);
    let downloads =
        || anyhow::Ok(lab.calls_by(node)?.iter().filter(|it| text(&it["path"]).contains("/binaries/")).count());
    ensure!(downloads()? == 1, "on an image without it, the node should have fetched etcd");
    cluster.etcdctl(node, "put kept yes")?;
    let (host_key, started) = (lab.shell(node, HOST_KEY)?, cluster.report(node)?["started"].clone());

    step("prefetch");
    lab.shell(node, "rm -r /opt/berth/packages")?;
    prefetch(&cluster, node)?;

    step("check-image names what a boot has left, and a missing program");
    lab.shell(node, "mv /usr/sbin/resize2fs /root/")?;
    let failed = failures(&cluster, node)?;
    ensure!(failed == "programs host-keys machine-id state secrets network-files", "check-image failed for: {failed}");
    lab.shell(node, "mv /root/resize2fs /usr/sbin/")?;

    step("clean refuses a running node, and by force leaves its volume and other mounts alone");
    let refusal = lab.shell(node, "berth-agent clean").err().context("clean ran on a running node")?;
    ensure!(format!("{refusal:#}").contains("this is a running cluster node"), "{refusal:#}");
    lab.shell(node, MOUNT_IN_STATE)?;
    show(&lab.shell(node, "systemctl stop berth-watch etcd; berth-agent clean --force; test -e /srv/mine/file")?);
    lab.shell(node, "umount /var/lib/cloud/instances/old/mine; berth-agent clean --force")?;
    show(&lab.shell(node, "berth-agent check-image")?);

    // BOOT-2
    step("the next boot is a first boot, and downloads nothing");
    lab.run(&["reboot", node])?;
    let report = eventually("it has booted again", || {
        let report = cluster.report(node)?;
        ensure!(report["started"] != started && report["outcome"] == "succeeded", "{report}");
        Ok(report)
    })?;
    ensure!(report["boot"] == "first", "{report}");
    ensure!(downloads()? == 1, "the node fetched what had been prefetched");
    ensure!(eventually("it has host keys", || lab.shell(node, HOST_KEY))? != host_key, "it has its old host key");
    ensure!(cluster.etcdctl(node, "get kept --print-value-only")? == "yes\n", "etcd has lost its data");
    Ok(Outcome::Passed)
}

fn applies_from_the_bucket_alone(cluster: &Cluster) -> Result<()> {
    step("berth lock --mirror");
    let (code, ..) = cluster.berth(&["lock", "--mirror"]).arg("--agent").arg(built("berth-agent")).watch()?;
    ensure!(code == Some(0), "berth exited with {code:?}");
    let uploads = || anyhow::Ok(cluster.lab.objects_written("/binaries/")?.len());
    ensure!(uploads()? == 2, "the agent and etcd should be in the bucket");

    step("another operator applies, with no agent, no cache and no download site");
    let home = cluster.lab.folder.join("second");
    fs::create_dir_all(&home)?;
    fs::copy(built("berth"), home.join("berth"))?;
    let mut apply = cluster.lab.client(&home.join("berth"));
    apply.args(cluster.berth(&["apply", "--yes"]).get_args()).env("BERTH_CACHE_DIR", home.join("cache"));
    apply.env("BERTH_DOWNLOAD_BASE", format!("{}/gone", cluster.lab.variables["BERTH_DOWNLOAD_BASE"]));
    let (code, ..) = apply.watch()?;
    ensure!(code == Some(0), "berth exited with {code:?}");
    ensure!(uploads()? == 2 && !home.join("cache").exists(), "apply fetched or uploaded a binary");

    step("a cluster that is deployed can be mirrored too");
    cluster.berth(&["lock", "--mirror"]).text()?;
    Ok(fs::remove_dir_all(home)?)
}

/// From the lab's web server, which is given the lock and its downloads.
fn prefetch(cluster: &Cluster, node: &str) -> Result<()> {
    let (web, lock) = (cluster.lab.folder.join("lab/web"), fs::read(cluster.folder().join("berth.lock"))?);
    for url in serde_json::from_slice::<Value>(&lock)?["downloads"].as_object().context("no downloads")?.keys() {
        let path = url.trim_start_matches("https://");
        fs::create_dir_all(web.join(path).parent().context("no folder")?)?;
        fs::copy(cached("mirror").join(path), web.join(path))?;
    }
    fs::write(web.join("berth.lock"), lock)?;
    let script = "curl -fsS http://web.lab.test/berth.lock -o /tmp/berth.lock
        berth-agent prefetch /tmp/berth.lock --download-base http://web.lab.test";
    let said = cluster.lab.shell(node, script)?;
    ensure!(said == "fetched etcd, etcdctl, etcdutl\nalready has berth-agent\n", "{said}");
    Ok(())
}

/// The checks that fail, given that some do.
fn failures(cluster: &Cluster, node: &str) -> Result<String> {
    let script = "status=0; berth-agent check-image --json || status=$?; test $status = 1";
    let report: Value = serde_json::from_str(&cluster.lab.shell(node, script)?)?;
    let failed = report["findings"].as_array().into_iter().flatten().filter(|finding| finding["level"] == "failure");
    Ok(failed.map(|finding| text(&finding["check"])).collect::<Vec<_>>().join(" "))
}
