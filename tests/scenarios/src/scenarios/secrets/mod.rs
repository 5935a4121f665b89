//! No secret leaks, no role has another's rights, and nothing that has been changed is used.

mod leaks;
mod rights;
mod search;

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use self::{leaks::Places, search::Secrets};
use super::Outcome;
use crate::{
    cluster::Cluster,
    lab::{self, Lab},
    process::{Run, built, eventually, show, step, text},
    repository,
};

const STATIC_TOKEN: &str = "MARKER-static-5d1b7e03c9a4f268";
const NEXT_TOKEN: &str = "MARKER-second-e47a20c6b19d5f83";
const WEBHOOK_TOKEN: &str = "MARKER-webhook-90f3c7a15e28b6d4";
const KUBERNETES_SECRET: &str = "MARKER-secret-2b8e6d41f07c93a5";

// KMS-3
pub fn run() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/secrets.yaml");
    let mut cluster = Cluster::baked("secrets", &file, lab::Options::default())?;
    cluster.download_etcd();
    // Too much for user-data, so that these two bundles are in the bucket. The pool's stays inline.
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..20_000).map(|_| random.alphabetic()).collect();
    for role in ["etcd", "controller"] {
        cluster.set(format!("{role}.customFiles=[{{path: /etc/noise, content: {noise}}}]"));
    }
    cluster.lock(&built("berth-agent"))?;

    let (mut places, mut secrets) = (Places::default(), Secrets::default());
    live_with_markers(&cluster, &mut places)?;
    for (name, marker) in [
        ("the static token", STATIC_TOKEN),
        ("the next static token", NEXT_TOKEN),
        ("the webhook's token", WEBHOOK_TOKEN),
        ("a Kubernetes Secret", KUBERNETES_SECRET),
    ] {
        secrets.add(name, marker.as_bytes())?;
    }
    let roles = [("etcd", "etcd-0"), ("controller", "controllers"), ("worker", "pool-main")];
    let nodes = roles.into_iter().map(|(role, group)| Node::of(&cluster.lab, role, group));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    leaks::add_keys(&mut secrets, &cluster, &nodes)?;

    rights::each_keeps_to_its_own(&cluster, &nodes)?;
    a_changed_object_is_refused(&cluster, "/bundles/etcd-0/", "/var/lib/berth/bundle", "read bundle")?;
    a_changed_object_is_refused(&cluster, "/binaries/", "/opt/berth/packages/*", "install etcd")?;
    places.gather(&cluster)?;
    places.hold_none_of(secrets)?;
    a_changed_asset_is_refused(&cluster)?;
    Ok(Outcome::Passed)
}

/// Takes each marker through the commands and the services that handle it.
fn live_with_markers(cluster: &Cluster, places: &mut Places) -> Result<()> {
    let option = |name: &str, content: String| {
        let file = cluster.lab.folder.join(name);
        fs::write(&file, content).map(|()| format!("--{name}={}", file.display()))
    };
    let tokens = |token: &str| option("tokens", format!("{token},robot,1\n"));
    places.listen(cluster, &["credentials", &tokens(STATIC_TOKEN)?, &option("webhook", WEBHOOK_TOKEN.into())?], 0)?;
    // A complaint about a file must not quote it.
    places.listen(cluster, &["credentials", &option("tokens", format!("{STATIC_TOKEN}\n"))?], 2)?;
    places.listen(cluster, &["plan"], 0)?;
    places.listen(cluster, &["apply", "--yes"], 0)?;

    cluster.write_kubeconfig()?;
    let literal = format!("--from-literal=word={KUBERNETES_SECRET}");
    cluster.kubectl(&["create", "secret", "generic", "marked", &literal]).text()?;
    places.listen(cluster, &["etcd", "snapshot"], 0)?;
    for command in ["status", "logs", "certs"] {
        places.listen(cluster, &[command, "--json"], 0)?;
    }

    places.listen(cluster, &["credentials", &tokens(NEXT_TOKEN)?], 0)?;
    places.listen(cluster, &["plan"], 0)?;
    places.listen(cluster, &["plan", "--json"], 0)?;
    places.listen(cluster, &["credentials", &tokens(STATIC_TOKEN)?], 0)
}

/// The member loses its copy of an object that it has fetched, and finds one bit changed in the bucket.
fn a_changed_object_is_refused(cluster: &Cluster, part: &str, copy: &str, failing_step: &str) -> Result<()> {
    step(format!("change one bit under {part}"));
    let (lab, member) = (&cluster.lab, &cluster.lab.instance("etcd-0")?);
    let calls = lab.calls_by(member)?.into_iter().filter(|call| call["outcome"] == "ok");
    let path = calls.map(|call| text(&call["path"])).find(|path| path.contains(part)).context("it fetched none")?;
    let original = lab.read_object(&path)?;
    // In gzip's header, where only the digest can tell.
    let mut changed = original.clone();
    changed[4] ^= 1;
    lab.write_object(&path, &changed)?;

    lab.shell(member, &format!("rm -r {copy}; systemctl restart berth-boot"))?;
    let failure = eventually("the boot has failed", || {
        let report: Value = serde_json::from_str(&lab.shell(member, "berth-agent status --json || true")?)?;
        ensure!(report["failure"]["step"] == failing_step, "{report}");
        Ok(text(&report["failure"]["cause"]))
    })?;
    show(&failure);
    ensure!(failure.contains("has been changed"), "it failed for another reason");
    lab.shell(member, &format!("! test -e {copy}"))?;

    lab.write_object(&path, &original)?;
    lab.shell(member, "systemctl restart berth-boot")?;
    eventually("the boot has succeeded", || lab.shell(member, &format!("berth-agent status; test -e {copy}"))).map(drop)
}

/// Changed before it is rendered, so every digest is right and only the seal can tell.
fn a_changed_asset_is_refused(cluster: &Cluster) -> Result<()> {
    step("change one bit of a sealed asset");
    let mut sealed = Sealed::of(cluster, "worker")?;
    let asset = &mut sealed.document["assets"]["bootstrap.token"];
    let mut bytes = BASE64_STANDARD.decode(text(asset))?;
    bytes[20] ^= 1;
    *asset = BASE64_STANDARD.encode(bytes).into();
    fs::write(&sealed.file, sealed.document.to_string())?;
    cluster.apply_must_fail(&["unseal secrets", "bootstrap.token does not open"]).map(drop)
}

/// A running node, and its role's credentials as the lab's metadata service gives them to it.
struct Node {
    role: &'static str,
    group: &'static str,
    instance: String,
    key_id: String,
    secret_key: String,
    token: String,
}

impl Node {
    fn of(lab: &Lab, role: &'static str, group: &'static str) -> Result<Self> {
        let script = r#"url=${AWS_EC2_METADATA_SERVICE_ENDPOINT:?}/latest
            token=$(curl -fsS -X PUT -H 'x-aws-ec2-metadata-token-ttl-seconds: 60' "$url/api/token")
            get() { curl -fsS -H "x-aws-ec2-metadata-token: $token" "$url/meta-data/iam/security-credentials/$1"; }
            get "$(get '')""#;
        let instance = lab.instance(group)?;
        let credentials: Value = serde_json::from_str(&lab.shell(&instance, script)?)?;
        let [key_id, secret_key, token] = ["AccessKeyId", "SecretAccessKey", "Token"].map(|it| text(&credentials[it]));
        Ok(Self { role, group, instance, key_id, secret_key, token })
    }

    fn aws(&self, lab: &Lab, service: &str, path: &str) -> Command {
        let mut curl = lab.aws_as((&self.key_id, &self.secret_key), service, path);
        curl.arg(format!("-Hx-amz-security-token: {}", self.token));
        curl
    }
}

/// A role's file in `credentials/`.
struct Sealed {
    file: PathBuf,
    document: Value,
    cluster_id: String,
}

impl Sealed {
    fn of(cluster: &Cluster, role: &str) -> Result<Self> {
        let file = cluster.folder().join(format!("credentials/{role}.sealed.json"));
        let lock: Value = serde_json::from_slice(&fs::read(cluster.folder().join("berth.lock"))?)?;
        Ok(Self { document: serde_json::from_slice(&fs::read(&file)?)?, file, cluster_id: text(&lock["clusterId"]) })
    }

    /// Asks KMS for the data key, saying that it is `role`'s.
    fn unwrap_key(&self, curl: Command, role: &str) -> Result<Value> {
        let context = json!({ "cluster": self.cluster_id, "role": role });
        let request = json!({ "CiphertextBlob": self.document["wrappedKey"], "EncryptionContext": context });
        lab::kms(curl, "Decrypt", &request).json()
    }
}
