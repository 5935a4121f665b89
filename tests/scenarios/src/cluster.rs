//! A cluster in a lab, as its operator sees it: through `berth` and `kubectl`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    lab::{self, Lab},
    process::{Run, built, eventually, show, step, text, tool},
    settings,
};

pub struct Cluster {
    pub lab: Lab,
    pub name: String,
    file: PathBuf,
    settings: Vec<String>,
    /// Tells its folder and kubeconfig from a predecessor's.
    suffix: String,
}

impl Cluster {
    /// Starts a lab for the file. Its lock and credentials go in the lab's folder, never beside the file.
    pub fn new(scenario: &str, file: &Path, options: lab::Options) -> Result<Self> {
        Self::with(scenario, file, options, &[])
    }

    /// With settings that the file needs in order to be valid.
    pub fn with(scenario: &str, file: &Path, options: lab::Options, needed: &[&str]) -> Result<Self> {
        let mut settings = settings::for_lab(options.pods);
        settings.extend(needed.iter().map(ToString::to_string));
        let mut validate = Command::new(built("berth"));
        validate.args(["validate", "--json", "-f"]).arg(file).args(settings.iter().map(|set| format!("--set={set}")));
        let summary = validate.json()?;
        let lab = Lab::up(scenario, &text(&summary["region"]), options)?;
        fs::create_dir_all(lab.folder.join("cluster"))?;
        Ok(Self { lab, name: text(&summary["cluster"]), file: file.to_owned(), settings, suffix: String::new() })
    }

    /// On an image with the agent, Kubernetes and etcd baked in. The cheapest, as nothing is downloaded.
    pub fn baked(scenario: &str, file: &Path, options: lab::Options) -> Result<Self> {
        let mut cluster = Self::new(scenario, file, options)?;
        cluster.set(format!("amiId={}", cluster.lab.variables["BERTH_LAB_FULL_AMI"]));
        cluster.set(settings::ALL_BAKED);
        cluster.settings.retain(|setting| setting != settings::MIRRORED_ETCD);
        Ok(cluster)
    }

    /// On an image with only the agent baked in, not the stock one that the file would get.
    pub fn downloading(scenario: &str, file: &Path, options: lab::Options) -> Result<Self> {
        let mut cluster = Self::new(scenario, file, options)?;
        cluster.set(format!("amiId={}", cluster.lab.variables["BERTH_LAB_BAKED_AMI"]));
        Ok(cluster)
    }

    /// Another cluster from the same file and settings, in the same lab, with a folder of its own.
    pub fn successor(mut self, name: &str) -> Result<Self> {
        self.set(format!("clusterName={name}"));
        (self.name, self.suffix) = (name.into(), format!("-{name}"));
        fs::create_dir_all(self.folder())?;
        Ok(self)
    }

    /// Where its lock and credentials are.
    pub fn folder(&self) -> PathBuf {
        self.lab.folder.join(format!("cluster{}", self.suffix))
    }

    pub fn set(&mut self, setting: impl Into<String>) {
        self.settings.push(setting.into());
    }

    /// For a baked cluster, whose members then fetch etcd from the bucket.
    pub fn download_etcd(&mut self) {
        self.set("binaries.baked=[containerd, runc, cni, kubernetes]");
        self.set(settings::MIRRORED_ETCD);
    }

    /// One that is not the image's. Bytes after the end of an ELF file change its digest and nothing else.
    pub fn another_agent(&self) -> Result<PathBuf> {
        let agent = self.lab.folder.join("berth-agent");
        fs::write(&agent, [fs::read(built("berth-agent"))?, b"another build".into()].concat())?;
        Ok(agent)
    }

    /// Leaves the pools without the settings that a shared kernel needs.
    pub fn override_only_controllers(&mut self) {
        let is_override = |setting: &&mut String| {
            ["kubelet.", "containerd.", "kubeProxy."].iter().any(|key| setting.starts_with(key))
        };
        self.settings.iter_mut().filter(is_override).for_each(|setting| setting.insert_str(0, "controller."));
    }

    pub fn undo_last_setting(&mut self) {
        self.settings.pop();
    }

    pub fn berth(&self, arguments: &[&str]) -> Command {
        self.berth_in(&self.folder(), &self.file, arguments)
    }

    pub fn berth_in(&self, folder: &Path, file: &Path, arguments: &[&str]) -> Command {
        let mut command = self.lab.client(&built("berth"));
        command.args(arguments).arg("-f").arg(file).arg("--dir").arg(folder);
        command.args(self.settings.iter().map(|set| format!("--set={set}")));
        command
    }

    pub fn lock(&self, agent: &Path) -> Result<()> {
        step("berth lock");
        succeed(self.berth(&["lock"]).arg("--agent").arg(agent)).map(drop)
    }

    /// Returns the stacks that changed, without the cluster's name.
    pub fn apply(&self) -> Result<Vec<String>> {
        step("berth apply");
        let mut apply = self.berth(&["apply", "--yes", "--json"]);
        // What the lab invents for an id is a guess, which doctor would find wrong.
        apply.args(self.lab.adopts.then_some("--skip-doctor"));
        let summary: Value = serde_json::from_str(&succeed(&mut apply)?)?;
        let changed = summary["stacks"].as_array().into_iter().flatten().filter(|stack| stack["action"] != "unchanged");
        Ok(changed.map(|stack| text(&stack["name"]).replacen(&format!("{}-", self.name), "", 1)).collect())
    }

    /// Returns what the operator is told.
    pub fn apply_must_fail(&self, saying: &[&str]) -> Result<String> {
        step("berth apply, which must fail");
        let (code, _, told) = self.berth(&["apply", "--yes"]).watch()?;
        ensure!(code == Some(1), "apply exited with {code:?}, not 1");
        // The verdict, not the progress lines before it.
        let verdict = &told[told.rfind("error:").context("apply printed no error")?..];
        for words in saying {
            ensure!(verdict.contains(words), "apply's error does not say {words:?}");
        }
        Ok(told)
    }

    /// The whole way from a file to a kubeconfig.
    pub fn create(&self) -> Result<()> {
        self.lock(&built("berth-agent"))?;
        step("berth credentials");
        succeed(&mut self.berth(&["credentials"]))?;
        self.apply()?;
        self.write_kubeconfig()
    }

    pub fn write_kubeconfig(&self) -> Result<()> {
        Ok(fs::write(self.kubeconfig(), self.berth(&["kubeconfig"]).text()?)?)
    }

    pub fn destroy(&self) -> Result<()> {
        step("berth destroy");
        succeed(&mut self.berth(&["destroy", "--yes"])).map(drop)
    }

    pub fn print(&self, arguments: &[&str]) -> Result<()> {
        step(format!("berth {}", arguments.join(" ")));
        show(&self.berth(arguments).text()?);
        Ok(())
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.lab.folder.join(format!("kubeconfig{}", self.suffix))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab.client(&tool("kubectl"));
        // The kubeconfig's exec plugin is `berth`.
        command.env("PATH", built("berth").with_file_name(""));
        command.env("KUBECONFIG", self.kubeconfig()).arg("--request-timeout=20s").args(arguments);
        command
    }

    /// The report that the instance has left in the bucket.
    pub fn report(&self, instance: &str) -> Result<Value> {
        self.berth(&["logs", "--json", instance]).list()?.pop().context("no report")
    }

    /// Terminates the group's instance, and returns the one that takes its place.
    pub fn replace(&self, group: &str) -> Result<String> {
        let old = self.lab.instance(group)?;
        step(format!("terminate {old}, of {group}"));
        self.lab.run(&["terminate", &old])?;
        eventually("the group has launched another", || {
            let new = self.lab.instance(group)?;
            ensure!(new != old, "{old} is still running");
            Ok(new)
        })
    }

    /// Fails, with the node's timeline, unless its boot succeeds.
    pub fn await_boot(&self, instance: &str) -> Result<()> {
        self.lab.shell(instance, "timeout 300 berth-agent status --wait").map(drop)
    }

    /// Runs `berth`, which must end with `exit` and have `saying` on standard error.
    pub fn tells(&self, arguments: &[&str], exit: i32, saying: &str) -> Result<()> {
        step(format!("berth {}", arguments.join(" ")));
        let (code, _, told) = self.berth(arguments).watch()?;
        ensure!(code == Some(exit), "berth exited with {code:?}, not {exit}");
        ensure!(told.contains(saying), "berth does not say {saying:?}");
        Ok(())
    }

    /// Runs etcdctl on a member, against itself.
    pub fn etcdctl(&self, instance: &str, arguments: &str) -> Result<String> {
        let pki = "/etc/berth/pki";
        let tls = format!("--cacert {pki}/etcd-ca.crt --cert {pki}/etcd-member.pem --key {pki}/etcd-member.pem");
        self.lab
            .shell(instance, &format!("/opt/berth/bin/etcdctl --endpoints https://127.0.0.1:2379 {tls} {arguments}"))
    }
}

fn succeed(command: &mut Command) -> Result<String> {
    let (code, output, _) = command.watch()?;
    ensure!(code == Some(0), "berth exited with {code:?}");
    Ok(output)
}
