//! Gathers every secret that a cluster has, and looks for each wherever people and logs can see.

use std::{collections::BTreeMap, io::Read, process::Command};

use anyhow::{Result, anyhow, ensure};
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use base64::prelude::*;
use flate2::read::GzDecoder;
use serde_json::json;

use super::{Node, Sealed, search::Secrets};
use crate::{
    cluster::Cluster,
    process::{Run, show, step, text},
};

/// In a unit of the fixture's.
const DECOY: &str = "DECOY-7c1e90b3f5a2d846";
/// Where that unit's text must turn up.
const DECOY_PLACES: [&str; 8] =
    ["journals", "CloudWatch", "processes", "open files", "templates", "user-data", "bundles", "the bucket"];

const PROCESSES: &str = "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null || true";
const FOLDERS: &str = "/etc/berth /etc/kubernetes /etc/systemd /run/berth /var/lib/berth /var/lib/kubelet /tmp";

/// Bytes, by the kind of place that they come from.
#[derive(Default)]
pub struct Places(BTreeMap<&'static str, Vec<Vec<u8>>>);

impl Places {
    fn add(&mut self, place: &'static str, bytes: impl Into<Vec<u8>>) {
        self.0.entry(place).or_default().push(bytes.into());
    }

    /// Runs `berth`, and keeps all that it says.
    pub fn listen(&mut self, cluster: &Cluster, arguments: &[&str], exit: i32) -> Result<()> {
        step(format!("berth {}", arguments.join(" ")));
        let (code, output, told) = cluster.berth(arguments).watch()?;
        ensure!(code == Some(exit), "berth exited with {code:?}, not {exit}");
        self.add("berth's output", output + &told);
        Ok(())
    }

    pub fn gather(&mut self, cluster: &Cluster) -> Result<()> {
        let (lab, rendered) = (&cluster.lab, cluster.lab.folder.join("rendered"));
        self.listen(cluster, &["render", &format!("--out={}", rendered.display())], 0)?;
        let folders = [("templates", "stacks"), ("user-data", "user-data"), ("bundles", "bundles")];
        let folders = folders.map(|(place, name)| (place, rendered.join(name)));
        for (place, folder) in folders.into_iter().chain([("the cluster folder", cluster.folder())]) {
            for file in Command::new("find").arg(folder).args(["-type", "f"]).text()?.lines() {
                self.add(place, std::fs::read(file)?);
            }
        }
        let mut objects = lab.objects_written("/")?;
        objects.sort();
        objects.dedup();
        for object in objects.iter().filter(|object| !object.contains("/binaries/")) {
            match lab.read_object(object) {
                Err(deleted) if deleted.to_string().contains("returned error: 404") => {}
                read => self.add("the bucket", read?),
            }
        }
        for instance in lab.running()?.keys() {
            self.add("journals", lab.command(&["journal", instance]).text()?);
            self.add("consoles", lab.command(&["console", instance]).text()?);
            self.add("processes", lab.shell(instance, PROCESSES)?);
            self.add("log files", lab.shell(instance, "find /var/log -name '*.log' -type f -exec cat {} +")?);
            let open = format!("find {FOLDERS} -type f -perm /044 -exec cat {{}} + 2>/dev/null || true");
            self.add("open files", lab.shell(instance, &open)?);
        }
        self.add("CloudWatch", lab.command(&["log-events"]).text()?);
        Ok(())
    }

    pub fn hold_none_of(&self, mut secrets: Secrets) -> Result<()> {
        step(format!("look for {} secrets", secrets.names().len()));
        show(&Vec::from_iter(secrets.names()).join(", "));
        secrets.add(DECOY, DECOY.as_bytes())?;
        for (place, texts) in &self.0 {
            let (decoys, leaks): (Vec<_>, Vec<_>) =
                texts.iter().flat_map(|text| secrets.found_in(text)).partition(|name| *name == DECOY);
            let bytes: usize = texts.iter().map(Vec::len).sum();
            show(&format!("{place}: {} kB in {} pieces, {} with the decoy", bytes / 1000, texts.len(), decoys.len()));
            ensure!(leaks.is_empty(), "{leaks:?} can be read in {place}");
            ensure!(
                bytes > 0 && !(DECOY_PLACES.contains(place) && decoys.is_empty()),
                "the search is blind to {place}"
            );
        }
        Ok(())
    }
}

/// The data keys and all that they seal, the nodes' own keys, and the credentials of their roles.
pub fn add_keys(secrets: &mut Secrets, cluster: &Cluster, nodes: &[Node]) -> Result<()> {
    for node in nodes {
        let (sealed, role) = (Sealed::of(cluster, node.role)?, node.role);
        let data_key =
            BASE64_STANDARD.decode(text(&sealed.unwrap_key(cluster.lab.aws("kms", "/"), role)?["Plaintext"]))?;
        secrets.add(format!("{role}'s data key"), &data_key)?;
        for name in sealed.document["assets"].as_object().into_iter().flat_map(|assets| assets.keys()) {
            let asset = open(&sealed, role, name, &data_key)?;
            let token = asset.split(|byte| *byte == b',').next().filter(|_| name.ends_with(".csv"));
            secrets.add(name, token.unwrap_or(&asset))?;
        }
        secrets.add(format!("{role}'s AWS key"), node.secret_key.as_bytes())?;
        secrets.add(format!("{role}'s AWS token"), node.token.as_bytes())?;

        let keys = "grep -rlE 'BEGIN (EC |RSA )?PRIVATE KEY' /etc/berth /run/berth /var/lib/kubelet/pki || true";
        for file in cluster.lab.shell(&node.instance, keys)?.lines() {
            let (name, pem) = (file.rsplit('/').next(), cluster.lab.shell(&node.instance, &format!("cat {file}"))?);
            secrets.add(name.unwrap_or(file), pem.as_bytes())?;
        }
    }
    // The search knows real keys when it meets them: here, where they belong.
    let held = cluster.lab.shell(&cluster.lab.instance("controllers")?, "cat /etc/berth/pki/* /run/berth/*.key")?;
    let found = secrets.found_in(held.as_bytes());
    let expected = ["cluster-ca.key", "service-account.key", "encryption.key", "admin.pem", "the static token"];
    ensure!(expected.iter().all(|name| found.contains(name)), "on the controller, the search found only {found:?}");
    Ok(())
}

/// Written from the format's description, since no command of berth's prints a CA's key.
fn open(sealed: &Sealed, role: &str, name: &str, data_key: &[u8]) -> Result<Vec<u8>> {
    let subkey = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, data_key), b"berth cipher");
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, subkey.as_ref())?);
    let associated = json!([sealed.document["version"], sealed.cluster_id, role, name]).to_string();
    let mut bytes = BASE64_STANDARD.decode(text(&sealed.document["assets"][name]))?;
    let (nonce, body) = bytes.split_at_mut(NONCE_LEN);
    let packed = cipher.open_in_place(Nonce::try_assume_unique_for_key(nonce)?, Aad::from(associated), body);
    let mut plain = Vec::new();
    GzDecoder::new(&*packed.map_err(|_| anyhow!("{name} does not open"))?).read_to_end(&mut plain)?;
    Ok(plain)
}
