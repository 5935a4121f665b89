//! One node of a pair, through its three boots.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{
    case::{Boot, Case, Disk},
    normal::{Change, Normaliser},
};
use crate::{
    lab::Lab,
    process::{Run, eventually, text},
};

/// Nobody has its private half.
const KEY_PAIR: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGtleS1wYWlyLWtleS1wYWlyLWtleS1wYWlyLWtleS1w key-pair";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    CloudInit,
    Berth,
}

pub struct Node<'a> {
    lab: &'a Lab,
    kind: Kind,
    case: &'a Case,
    /// Gives the case its own instance ids and addresses, which are the same in both labs.
    number: usize,
    id: String,
    boots: u64,
    requests_seen: usize,
    normaliser: Normaliser,
}

impl<'a> Node<'a> {
    pub fn new(lab: &'a Lab, kind: Kind, case: &'a Case, number: usize) -> Result<Self> {
        let normaliser = Normaliser::new(case.user_data.clone())?;
        Ok(Self { lab, kind, case, number, id: String::new(), boots: 0, requests_seen: 0, normaliser })
    }

    /// Boots, and writes what is then seen to a file named for the boot.
    pub fn go_through(&mut self, boot: Boot) -> Result<()> {
        match boot {
            Boot::First => self.launch()?,
            Boot::Reboot => {
                if !self.case.before_reboot.is_empty() {
                    self.lab.shell(&self.id, &self.case.before_reboot)?;
                }
                self.lab.run(&["reboot", &self.id])?;
                self.boots += 1;
            }
            Boot::NewId => {
                let mut relaunch = self.lab.command(&["relaunch", &self.id]);
                self.start(&mut relaunch, 2)?;
            }
        }
        eventually("the node has rebooted", || {
            let boots = &self.lab.describe(&self.id)?["boots"];
            ensure!(boots.as_u64() >= Some(self.boots), "it has booted {boots} times");
            Ok(())
        })?;
        Ok(fs::write(self.folder().join(boot.name()), self.observe()?)?)
    }

    pub fn folder(&self) -> PathBuf {
        self.lab.folder.join("cases").join(&self.case.name)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn launch(&mut self) -> Result<()> {
        let (folder, case) = (self.folder(), self.case);
        let image = folder.join("image");
        write(&image, "etc/hostname", "image\n")?;
        if !case.all_host_keys {
            write(&image, "etc/cloud/cloud.cfg.d/10-quick.cfg", "ssh_genkeytypes: [ed25519]\n")?;
        }
        case.image.iter().try_for_each(|(path, content)| write(&image, path, content))?;
        let web = self.lab.folder.join("lab/web").join(&case.name);
        case.web.iter().try_for_each(|(path, content)| write(&web, path, content))?;
        fs::write(folder.join("user-data"), case.user_data()?)?;

        let ami = if self.kind == Kind::Berth { "BERTH_LAB_BAKED_AMI" } else { "BERTH_LAB_STOCK_AMI" };
        let mut launch = self.lab.command(&["launch", "--image", &self.lab.variables[ami]]);
        launch.arg("--user-data").arg(folder.join("user-data")).arg("--files").arg(image);
        launch.args((!case.no_key_pair).then(|| format!("--public-key={KEY_PAIR}")));
        for (name, disk) in &case.disks {
            launch.arg(format!("--disk={name}={}", make_disk(&folder, name, *disk)?.display()));
        }
        self.start(&mut launch, 1)
    }

    fn start(&mut self, command: &mut Command, generation: usize) -> Result<()> {
        self.id = format!("i-0{generation}{:015}", self.number);
        self.boots = 1 + u64::from(self.case.reboots_itself);
        command.args(["--id", &self.id, "--private-ip", &format!("172.31.{generation}.{}", self.number)]);
        command.text().map(drop)
    }

    pub fn observe(&mut self) -> Result<String> {
        let script = include_str!("observe.sh");
        let state = self.lab.command(&["exec", &self.id, "--", "sh", "-c", script, "sh", &self.case.probe]).text()?;
        let mut lines: Vec<_> = state.lines().map(String::from).collect();
        for change in serde_json::from_value::<Vec<Change>>(self.lab.command(&["changes", &self.id]).json()?)? {
            lines.extend(self.normaliser.lines(&change));
        }
        let mut requests = self.lab.list("requests")?;
        requests.retain(|request| text(&request["path"]).starts_with(&format!("/{}/", self.case.name)));
        let seen = std::mem::replace(&mut self.requests_seen, requests.len());
        let describe = |request: &serde_json::Value| {
            let [method, path, token, body] = ["method", "path", "token", "body"].map(|field| text(&request[field]));
            let words = [method, path, token, body].into_iter().filter(|word| !word.is_empty());
            format!("request: {}", words.collect::<Vec<_>>().join(" "))
        };
        lines.extend(requests[seen..].iter().map(describe).collect::<BTreeSet<_>>());

        // So that what a case expects does not depend on its number.
        let mut all = lines.join("\n") + "\n";
        for generation in [1, 2] {
            let number = self.number;
            all = all.replace(&format!("i-0{generation}{number:015}"), &format!("ID{generation}"));
            all = all.replace(&format!("ip-172-31-{generation}-{number}"), &format!("HOST{generation}"));
            all = all.replace(&format!("172.31.{generation}.{number}"), &format!("IP{generation}"));
        }
        Ok(all)
    }

    /// Keeps the node's own logs beside its observations.
    pub fn save_logs(&self) -> Result<()> {
        let script = "tail -n +1 /var/log/cloud-init*.log /run/cloud-init/status.json 2>&1 || true";
        Ok(fs::write(self.folder().join("log"), self.lab.shell(&self.id, script)?)?)
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        if !self.id.is_empty()
            && let Err(error) = self.lab.run(&["terminate", &self.id])
        {
            eprintln!("{}: {error:#}", self.case.name);
        }
    }
}

pub fn write(root: &Path, path: &str, content: &str) -> Result<()> {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().context("no parent")?)?;
    fs::write(&path, content)?;
    let mode = if content.starts_with("#!") { 0o755 } else { 0o644 };
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

fn make_disk(folder: &Path, name: &str, disk: Disk) -> Result<PathBuf> {
    let file = folder.join(name);
    fs::File::create(&file)?.set_len(if disk == Disk::Blank { 512 << 20 } else { 16 << 20 })?;
    if disk == Disk::Ext4 {
        write(&folder.join("old"), "precious", "data\n")?;
        Command::new("mkfs.ext4").args(["-q", "-L", "old", "-d"]).arg(folder.join("old")).arg(&file).text()?;
    }
    Ok(file)
}
