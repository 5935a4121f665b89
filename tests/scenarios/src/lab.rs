//! The lab, through its command line.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use serde_json::Value;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    process::{Run, built, text},
    repository,
    settings::Pods,
};

/// For [`Lab::unit_time`]: when a service's program was last started.
pub const EXEC: &str = "ExecMainStart";

/// A time in one of the lab's lists.
pub fn moment(time: &Value) -> Result<SystemTime> {
    Ok(OffsetDateTime::parse(&text(time), &Rfc3339).with_context(|| format!("{time} is no time"))?.into())
}

/// Makes a signed curl a call to KMS.
pub fn kms(mut curl: Command, action: &str, request: &Value) -> Command {
    curl.args([&format!("-Hx-amz-target: TrentService.{action}"), "-Hcontent-type: application/x-amz-json-1.1"]);
    curl.args(["--data", &request.to_string()]);
    curl
}

/// The deb to bake into images, where it is not one made from the agent under test.
pub static AGENT_PACKAGE: OnceLock<PathBuf> = OnceLock::new();

pub struct Lab {
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
    pub adopts: bool,
    is_kept: bool,
}

#[derive(Default, Clone, Copy)]
pub struct Options {
    /// Let whatever a file names exist in the account.
    pub adopt: bool,
    /// Outlive this process.
    pub keep: bool,
    pub pods: Pods,
    /// A script of this repository that bakes the agent into the image, in place of the usual one.
    pub bake: Option<&'static str>,
}

/// A berth as AWS sees it.
#[derive(Debug, PartialEq)]
pub struct Berth {
    pub volume: String,
    pub address: String,
    pub holder: String,
}

impl Lab {
    /// Its logs stay in the folder until the scenario's next run.
    pub fn at(name: &str) -> Self {
        let runs = PathBuf::from(env::var_os("BERTH_LAB_RUNS").unwrap_or("/var/tmp/berth-lab".into()));
        Self { folder: runs.join(name), variables: BTreeMap::new(), adopts: false, is_kept: true }
    }

    pub fn up(name: &str, region: &str, options: Options) -> Result<Self> {
        let mut lab = Self::at(name);
        ensure!(
            lab.list("instances").is_err(),
            "a lab is running in {}; `make demo-down` ends a demo",
            lab.folder.display()
        );
        lab.down()?;
        if lab.folder.exists() {
            fs::remove_dir_all(&lab.folder)?;
        }
        let mut up = lab.command(&["up", "--region", region]);
        up.arg("--agent").arg(AGENT_PACKAGE.get().unwrap_or(&built("berth-agent")));
        up.arg("--bake").arg(repository(options.bake.unwrap_or("tests/scenarios/bake.sh")));
        up.args(options.adopt.then_some("--adopt"));
        up.args((options.pods != Pods::Bridge).then_some("--stand-ins"));
        up.args((!options.keep).then(|| format!("--owner={}", std::process::id())));
        up.text()?;
        (lab.adopts, lab.is_kept) = (options.adopt, options.keep);
        lab.variables = serde_json::from_value(lab.command(&["env", "--json"]).json()?)?;
        Ok(lab)
    }

    pub fn down(&self) -> Result<()> {
        self.run(&["down"])
    }

    pub fn run(&self, arguments: &[&str]) -> Result<()> {
        self.command(arguments).text().map(drop)
    }

    /// Makes things exist in the account.
    pub fn seed(&self, things: &[&str]) -> Result<()> {
        things.iter().try_for_each(|thing| self.command(&["seed"]).args(thing.split(' ')).text().map(drop))
    }

    pub fn fault(&self, fault: &str) -> Result<()> {
        self.command(&["fault", "add"]).args(fault.split(' ')).text().map(drop)
    }

    pub fn clear_faults(&self) -> Result<()> {
        self.run(&["fault", "clear"])
    }

    pub fn list(&self, what: &str) -> Result<Vec<Value>> {
        self.command(&[what]).list()
    }

    /// Runs a shell script in a node.
    pub fn shell(&self, instance: &str, script: &str) -> Result<String> {
        self.command(&["exec", instance, "--", "sh", "-ec", script]).text()
    }

    /// The script must print these words, however it spaces them.
    pub fn says(&self, instance: &str, script: &str, expected: &str) -> Result<()> {
        let said = self.shell(instance, script)?;
        ensure!(said.split_whitespace().eq(expected.split_whitespace()), "`{script}` gave {said:?}, not {expected:?}");
        Ok(())
    }

    /// One of systemd's timestamps for a unit. Nodes share this machine's clocks.
    pub fn unit_time(&self, instance: &str, unit: &str, event: &str) -> Result<SystemTime> {
        let micros = self.shell(instance, &format!("systemctl show --value -p {event}TimestampMonotonic {unit}"))?;
        let since_boot = Duration::from_micros(micros.trim().parse()?);
        ensure!(!since_boot.is_zero(), "{unit} has had no {event}");
        Ok(SystemTime::now() - Duration::from(ClockId::CLOCK_MONOTONIC.now()?) + since_boot)
    }

    /// A program whose only AWS, and only network, is this lab.
    pub fn client(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).env("HOME", &self.folder);
        command
    }

    /// The running instances, and the group of each.
    pub fn running(&self) -> Result<BTreeMap<String, String>> {
        let instances = self.list("instances")?.into_iter().filter(|instance| instance["state"] == "running");
        Ok(instances.map(|instance| (text(&instance["id"]), text(&instance["tags"]["berth:group"]))).collect())
    }

    pub fn instances(&self, group: &str) -> Result<Vec<String>> {
        Ok(self.running()?.into_iter().filter(|(_, its_group)| its_group == group).map(|(id, _)| id).collect())
    }

    pub fn instance(&self, group: &str) -> Result<String> {
        self.instances(group)?.into_iter().next().with_context(|| format!("{group} has no running instance"))
    }

    /// An instance's row in the lab's list, whatever its state.
    pub fn describe(&self, instance: &str) -> Result<Value> {
        let found = self.list("instances")?.into_iter().find(|found| found["id"] == instance);
        found.with_context(|| format!("there is no instance {instance}"))
    }

    pub fn part_of_berth(&self, what: &str, name: &str) -> Result<Value> {
        let found = self.list(what)?.into_iter().find(|part| part["tags"]["berth:name"] == name);
        found.with_context(|| format!("none of the {what} is {name}'s"))
    }

    pub fn berth(&self, name: &str) -> Result<Berth> {
        let (volume, address) = (self.part_of_berth("volumes", name)?, self.part_of_berth("addresses", name)?);
        ensure!(volume["holder"] == address["holder"], "the berth is split: {volume} and {address}");
        Ok(Berth { volume: text(&volume["id"]), address: text(&address["ip"]), holder: text(&volume["holder"]) })
    }

    pub fn stack(&self, name: &str) -> Result<Value> {
        self.list("stacks")?.into_iter().find(|stack| stack["name"] == name).with_context(|| format!("no stack {name}"))
    }

    /// What an instance has asked of AWS, metadata aside.
    pub fn calls_by(&self, instance: &str) -> Result<Vec<Value>> {
        Ok(self
            .list("calls")?
            .into_iter()
            .filter(|call| call["caller"] == instance && call["service"] != "imds")
            .collect())
    }

    /// The objects written so far whose path, `/BUCKET/KEY`, has `part` in it. The latest comes last.
    pub fn objects_written(&self, part: &str) -> Result<Vec<String>> {
        let writes =
            self.list("calls")?.into_iter().filter(|call| call["action"] == "PutObject" && call["outcome"] == "ok");
        Ok(writes.map(|call| text(&call["path"])).filter(|path| path.contains(part)).collect())
    }

    pub fn read_object(&self, path: &str) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new()?;
        self.aws("s3", path).arg("-o").arg(file.path()).text()?;
        Ok(fs::read(file)?)
    }

    pub fn write_object(&self, path: &str, content: &[u8]) -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, content)?;
        self.aws("s3", path)
            .args(["-X", "PUT", "--data-binary", &format!("@{}", file.path().display())])
            .text()
            .map(drop)
    }

    /// A call to AWS by the operator, with curl.
    pub fn aws(&self, service: &str, path: &str) -> Command {
        let variable = |name| self.variables[name].as_str();
        self.aws_as((variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")), service, path)
    }

    pub fn aws_as(&self, (key, secret): (&str, &str), service: &str, path: &str) -> Command {
        let variable = |name| &self.variables[name];
        let mut curl = self.client(Path::new("/usr/bin/curl"));
        curl.args(["-sS", "--fail-with-body", "--aws-sigv4", &format!("aws:amz:{}:{service}", variable("AWS_REGION"))]);
        curl.args(["--user", &format!("{key}:{secret}")]);
        curl.args((service == "s3").then_some("-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"));
        curl.arg(format!("{}{path}", variable("AWS_ENDPOINT_URL")));
        curl
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(built("berth-lab"));
        command.arg("--dir").arg(self.folder.join("lab")).args(arguments);
        command
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !self.is_kept
            && let Err(error) = self.down()
        {
            eprintln!("the lab did not go down: {error:#}");
        }
    }
}
