//! `cloud-init status`

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use berth_cloud::paths;
use serde::Serialize;
use serde_json::{Map, Value};
use time::{OffsetDateTime, format_description::well_known::Rfc2822};

use super::under;
use crate::{
    host::{files, programs},
    print,
    problem::{Context, Result},
};

const MARKER: &str = "/etc/cloud/cloud-init.disabled";
const POLL: Duration = Duration::from_millis(25);
/// A dot, and a question to systemd, four times a second.
const POLLS_PER_DOT: u64 = 10;

#[derive(clap::Args)]
pub struct Options {
    /// Wait until the boot has ended
    #[arg(short, long)]
    wait: bool,
    /// Show errors and warnings too
    #[arg(short, long)]
    long: bool,
    #[arg(long, value_enum, default_value = "tabular")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Tabular,
    Json,
    Yaml,
}

#[derive(Default, Serialize)]
struct Status {
    boot_status_code: &'static str,
    datasource: String,
    detail: String,
    errors: Vec<String>,
    extended_status: String,
    last_update: String,
    recoverable_errors: BTreeMap<String, Vec<String>>,
    status: &'static str,
    /// The current stage, and each stage's record.
    #[serde(flatten)]
    stages: Map<String, Value>,
    #[serde(skip)]
    has_ended: bool,
}

pub fn run(root: &Path, options: &Options) -> Result<u8> {
    let mut status = Status::read(root, last_stage_has_failed)?;
    let mut polls = 0;
    while options.wait && !status.has_ended {
        let is_due = polls % POLLS_PER_DOT == 0;
        if is_due && options.format == Format::Tabular {
            print(".")?;
            io::stdout().flush()?;
        }
        thread::sleep(POLL);
        status = Status::read(root, || is_due && last_stage_has_failed())?;
        polls += 1;
    }
    print(match options.format {
        Format::Tabular => status.table(options.long),
        Format::Json => format!("{:#}\n", serde_json::to_value(&status)?),
        Format::Yaml => format!("---\n{}...\n", serde_saphyr::to_string(&serde_json::to_value(&status)?)?),
    })?;
    Ok(status.exit_code())
}

/// The last stage runs whatever became of the others, so only its death leaves a boot without a result.
fn last_stage_has_failed() -> bool {
    let ask = |program| Command::new(program).args(["is-failed", "cloud-final.service"]).output();
    programs::find("systemctl").is_ok_and(|program| ask(program).is_ok_and(|output| output.status.success()))
}

/// The boot status code and, if no stage will run, why.
pub fn enablement(root: &Path) -> Result<(&'static str, Option<String>)> {
    let command_line = files::read(under(root, "/proc/cmdline"))?.unwrap_or_default();
    let has = |word: &str| command_line.split(u8::is_ascii_whitespace).any(|other| other == word.as_bytes());
    Ok(if under(root, MARKER).exists() {
        ("disabled-by-marker-file", Some(format!("Cloud-init disabled by {MARKER}")))
    } else if has("cloud-init=disabled") {
        ("disabled-by-kernel-command-line", Some("Cloud-init disabled by kernel parameter cloud-init=disabled".into()))
    } else {
        ("enabled-by-generator", None)
    })
}

impl Status {
    fn read(root: &Path, last_stage_has_failed: impl Fn() -> bool) -> Result<Self> {
        let folder = under(root, paths::RUN);
        // Looked for first: once it is there, the status is the final one.
        let has_result = folder.join("result.json").exists();
        let json = files::read(folder.join("status.json"))?.map(|bytes| serde_json::from_slice::<Value>(&bytes));
        let json = json.transpose().context(folder.join("status.json").display())?;
        let (boot_status_code, disabled) = enablement(root)?;
        let mut status = Self { boot_status_code, ..Self::of_stages(json.as_ref().unwrap_or(&Value::Null)) };
        let progress = if let Some(reason) = disabled {
            status.detail = reason;
            "disabled"
        } else if has_result {
            "done"
        } else if last_stage_has_failed() && !folder.join("result.json").exists() {
            status.errors.push("cloud-final.service failed and left no result. See its journal.".into());
            "done"
        } else if json.is_some() {
            "running"
        } else {
            "not started"
        };
        status.has_ended = ["done", "disabled"].contains(&progress);
        (status.status, status.extended_status) = match status.exit_code() {
            1 => ("error", format!("error - {progress}")),
            2 if progress != "disabled" => (progress, format!("degraded {progress}")),
            _ => (progress, progress.into()),
        };
        Ok(status)
    }

    fn of_stages(json: &Value) -> Self {
        let mut stages = json["v1"].as_object().cloned().unwrap_or_default();
        let source = stages.remove("datasource").and_then(|source| source.as_str().map(String::from));
        let texts = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or_default();
        let mut recoverable_errors = BTreeMap::<_, Vec<_>>::new();
        for (level, list) in stages.values().filter_map(|stage| stage["recoverable_errors"].as_object()).flatten() {
            recoverable_errors.entry(level.clone()).or_default().extend(texts(list));
        }
        recoverable_errors.retain(|_, list| !list.is_empty());
        let times = stages.values().flat_map(|stage| [&stage["start"], &stage["finished"]]).filter_map(Value::as_f64);
        let latest = times.reduce(f64::max).and_then(|time| OffsetDateTime::from_unix_timestamp(time as i64).ok());
        let name = source.as_deref().and_then(|source| source.split(' ').next()).unwrap_or_default();
        let stage = stages.get("stage").and_then(Value::as_str).map(|stage| format!("Running in stage: {stage}"));
        Self {
            datasource: name.to_lowercase().replace("datasource", ""),
            detail: source.or(stage).unwrap_or_else(|| "No stage has found the instance's metadata yet".into()),
            errors: stages.values().flat_map(|stage| texts(&stage["errors"])).collect(),
            last_update: latest.and_then(|time| time.format(&Rfc2822).ok()).unwrap_or_default(),
            recoverable_errors,
            stages,
            ..Self::default()
        }
    }

    fn exit_code(&self) -> u8 {
        if !self.errors.is_empty() { 1 } else { 2 * u8::from(!self.recoverable_errors.is_empty()) }
    }

    fn table(&self, long: bool) -> String {
        let Self { status, extended_status, boot_status_code, last_update, detail, .. } = self;
        if !long {
            return format!("status: {status}\n");
        }
        let list = |items: &[String]| items.iter().map(|item| format!("\n\t- {}", item.replace('\n', " "))).collect();
        let or = |text: String, empty: &str| if text.is_empty() { empty.to_owned() } else { text };
        let levels = self.recoverable_errors.iter().map(|(level, items)| format!("\n{level}:") + &or(list(items), ""));
        let (errors, warnings) = (or(list(&self.errors), " []"), or(levels.collect(), " {}"));
        let last_update = if last_update.is_empty() { String::new() } else { format!("last_update: {last_update}\n") };
        format!(
            "status: {status}\nextended_status: {extended_status}\nboot_status_code: {boot_status_code}\n\
             {last_update}detail: {detail}\nerrors:{errors}\nrecoverable_errors:{warnings}\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STATUS: &str = "/run/cloud-init/status.json";
    const RESULT: (&str, &str) = ("/run/cloud-init/result.json", "{}");

    fn read(present: &[(&str, &str)], failed: bool) -> Status {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in present {
            files::write(under(root.path(), path), text, files::PUBLIC).unwrap();
        }
        Status::read(root.path(), || failed).unwrap()
    }

    fn stages(errors: &[&str], warnings: &[&str]) -> String {
        let stage =
            json!({"start": 1.5, "finished": 62.5, "errors": errors, "recoverable_errors": {"WARNING": warnings}});
        json!({"v1": {"datasource": "DataSourceEc2", "stage": null, "init": stage}}).to_string()
    }

    #[test]
    fn each_state_has_cloud_init_s_words_and_exit_code() {
        let summary = |files: &[(&str, &str)], failed| {
            let status = read(files, failed);
            format!("{}, {}, {}, {}", status.status, status.extended_status, status.exit_code(), status.has_ended)
        };
        let (fine, warned, broken) = (stages(&[], &[]), stages(&[], &["w"]), stages(&["e"], &["w"]));
        assert_eq!(summary(&[], false), "not started, not started, 0, false");
        assert_eq!(summary(&[(STATUS, &fine)], false), "running, running, 0, false");
        assert_eq!(summary(&[(STATUS, &broken)], false), "error, error - running, 1, false");
        assert_eq!(summary(&[(STATUS, &fine)], true), "error, error - done, 1, true");
        assert_eq!(summary(&[(STATUS, &fine), RESULT], false), "done, done, 0, true");
        assert_eq!(summary(&[(STATUS, &warned), RESULT], false), "done, degraded done, 2, true");
        assert_eq!(summary(&[(STATUS, &broken), RESULT], true), "error, error - done, 1, true");
        assert_eq!(summary(&[(MARKER, "")], false), "disabled, disabled, 0, true");
        assert_eq!(summary(&[("/proc/cmdline", "ro cloud-init=disabled\n")], false), "disabled, disabled, 0, true");
    }

    #[test]
    fn the_long_form_and_json_list_the_faults() {
        let status = read(&[(STATUS, &stages(&[], &["a\nb"])), RESULT], false);
        let expected = "status: done\nextended_status: degraded done\nboot_status_code: enabled-by-generator\n\
                        last_update: Thu, 01 Jan 1970 00:01:02 +0000\ndetail: DataSourceEc2\nerrors: []\n\
                        recoverable_errors:\nWARNING:\n\t- a b\n";
        assert_eq!(status.table(true), expected);
        let json = serde_json::to_value(status).unwrap();
        assert_eq!((&json["datasource"], &json["init"]["start"]), (&json!("ec2"), &json!(1.5)));
        assert_eq!(json["recoverable_errors"], json!({"WARNING": ["a\nb"]}));
    }
}
