//! Clusters that run on credentials that berth did not make.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{Outcome, control_plane};
use crate::{
    checks,
    cluster::Cluster,
    lab::{self, Lab},
    process::{Run, built, eventually, refused, show, step, text},
    repository,
};

const OLD_KEY: &str = "arn:aws:kms:eu-west-1:123456789012:key/00000000-0000-4000-8000-000000000000";

pub fn imported() -> Result<Outcome> {
    let mut cluster =
        Cluster::baked("imported-credentials", &repository(control_plane::FILE), lab::Options::default())?;
    let provider = control_plane::trust_provider(&mut cluster)?;
    let (plain, old) = (cluster.lab.folder.join("plain"), cluster.lab.folder.join("cluster/credentials"));
    in_folder(&plain, &mut Command::new(repository("tests/scenarios/fixtures/kube-aws-credentials.sh")))?;
    keep_only_ciphertext(&cluster.lab, &plain, &old)?;
    let listing = || in_folder(&old, Command::new("sh").args(["-c", "ls -lA --full-time; cat ./*.pem* 2>&1 | cksum"]));
    let before = listing()?;

    cluster.lock(&built("berth-agent"))?;
    refused(cluster.berth(&["apply", "--yes"]).text(), "is kube-aws's, and has not been imported")?;
    step("berth credentials --from");
    let (code, _, told) = cluster.berth(&["credentials", &format!("--from={}", old.display())]).watch()?;
    ensure!(code == Some(0) && told.contains("Here that is admin.pem"), "it did not warn of the old certificates");
    cluster.apply()?;
    cluster.write_kubeconfig()?;
    ensure!(listing()? == before, "kube-aws's folder has changed");
    no_key_in_clear(&cluster)?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    checks::a_pod_runs(&cluster, "hello", &cluster.lab.instance("pool-main")?)?;

    step("kube-aws's admin certificate and static token");
    let file = |name: &str| plain.join(name).display().to_string();
    let admin =
        [format!("--client-certificate={}", file("admin.pem")), format!("--client-key={}", file("admin-key.pem"))];
    let tokens = fs::read_to_string(plain.join("tokens.csv"))?;
    let token = [format!("--token={}", tokens.split(',').next().unwrap_or_default())];
    for (credential, user, group) in [(&admin[..], "kube-admin", "system:masters"), (&token, "deploy-bot", "readers")] {
        let found = who_is(&cluster, credential)?;
        ensure!(found["username"] == user && found["groups"].to_string().contains(group), "{found}");
        show(&format!("{user} got in"));
    }
    let member = cluster.lab.instance("etcd-0")?;
    let trusted = cluster.lab.shell(&member, "cat /etc/berth/pki/*.crt")?;
    ensure!(!trusted.contains(&fs::read_to_string(plain.join("ca.pem"))?), "etcd trusts kube-aws's CA");

    control_plane::keys_have_their_effects(&cluster, &provider)?;
    ensure!(cluster.apply()?.is_empty(), "a second apply changed something");
    checks::destroy_keeps_only_the_data(&cluster)?;
    Ok(Outcome::Passed)
}

pub fn own_pki() -> Result<Outcome> {
    let cluster =
        Cluster::baked("own-pki", &repository("tests/scenarios/fixtures/own-pki.yaml"), lab::Options::default())?;
    cluster.lab.seed(&["hosted-zone Z1 --name example.com"])?;
    let pki = cluster.lab.folder.join("pki");
    let issue = |api| in_folder(&pki, Command::new(repository("examples/own-pki.sh")).args([api, "etcd.internal"]));
    let seal = || cluster.berth(&["credentials", &format!("--from={}", pki.display())]);
    cluster.lock(&built("berth-agent"))?;
    issue("wrong.example.com")?;
    refused(seal().text(), "kube-apiserver.crt: its subject alternative names lack api.example.com")?;
    issue("api.example.com")?;
    seal().text()?;
    cluster.apply()?;
    cluster.write_kubeconfig()?;
    no_key_in_clear(&cluster)?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    checks::a_pod_runs(&cluster, "hello", &cluster.lab.instance("pool-main")?)?;
    for instance in cluster.lab.running()?.keys() {
        let files = cluster.lab.shell(instance, "ls /etc/berth/pki /run/berth")?;
        ensure!(files.contains("-ca.crt") && !files.contains("-ca.key"), "{instance} has {files}");
    }

    step("renew the leaves");
    checks::write_object(&cluster, "written-before")?;
    issue("api.example.com")?;
    seal().text()?;
    let changed = cluster.apply()?;
    ensure!(changed == ["etcd-0", "etcd-1", "etcd-2", "controllers"], "{changed:?} changed");
    checks::object_is_there(&cluster, "written-before")?;
    let held = || cluster.lab.shell(&cluster.lab.instance("controllers")?, "cat /etc/berth/pki/kube-apiserver.pem");
    let renewed = fs::read_to_string(pki.join("kube-apiserver.crt"))?;
    ensure!(eventually("the controller answers", held)?.starts_with(&renewed), "the controller has another leaf");
    Ok(Outcome::Passed)
}

/// As people committed the folder: certificates, links, and for each secret that nodes got, its ciphertext.
fn keep_only_ciphertext(lab: &Lab, plain: &Path, old: &Path) -> Result<()> {
    lab.seed(&[&format!("kms-key {OLD_KEY}")])?;
    Command::new("cp").arg("-a").arg(plain).arg(old).text()?;
    for entry in fs::read_dir(plain)? {
        let name = entry?.file_name().display().to_string();
        if !name.ends_with("-key.pem") && name != "tokens.csv" {
            continue;
        }
        if !old.join(&name).is_symlink() {
            fs::remove_file(old.join(&name))?;
        }
        if name == "ca-key.pem" || name == "admin-key.pem" {
            continue;
        }
        let request = json!({ "KeyId": OLD_KEY, "Plaintext": BASE64_STANDARD.encode(fs::read(plain.join(&name))?) });
        let reply = lab::kms(lab.aws("kms", "/"), "Encrypt", &request).json()?;
        fs::write(old.join(format!("{name}.enc")), BASE64_STANDARD.decode(text(&reply["CiphertextBlob"]))?)?;
        let digest = Command::new("sha256sum").arg(plain.join(&name)).text()?;
        fs::write(old.join(format!("{name}.fingerprint")), &digest[..64])?;
    }
    Ok(())
}

fn no_key_in_clear(cluster: &Cluster) -> Result<()> {
    let found = Command::new("grep").args(["-rl", "PRIVATE KEY"]).arg(cluster.lab.folder.join("cluster")).output()?;
    ensure!(found.status.code() == Some(1), "{}", String::from_utf8_lossy(&found.stdout));
    Ok(())
}

fn in_folder(folder: &Path, command: &mut Command) -> Result<String> {
    fs::create_dir_all(folder)?;
    command.current_dir(folder).text()
}

/// Asks the API server who has this credential, and shows it no other. It trusts only kube-aws's CA.
pub fn who_is(cluster: &Cluster, credential: &[String]) -> Result<Value> {
    let server = cluster.kubectl(&["config", "view", "-o=jsonpath={.clusters[0].cluster.server}"]).text()?;
    let authority = cluster.lab.folder.join("cluster/credentials/ca.pem");
    let mut kubectl = cluster.kubectl(&["auth", "whoami", "-o=json", "--server", &server, "--kubeconfig=/dev/null"]);
    Ok(kubectl.arg("--certificate-authority").arg(authority).args(credential).json()?["status"]["userInfo"].take())
}
