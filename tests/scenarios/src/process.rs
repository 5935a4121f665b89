//! Running programs, and waiting for things.

use std::{
    env,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The folder of berth and berth-agent, where they are not those beside this program.
pub static UNDER_TEST: OnceLock<PathBuf> = OnceLock::new();

/// A binary of this workspace.
pub fn built(name: &str) -> PathBuf {
    match UNDER_TEST.get() {
        Some(folder) if ["berth", "berth-agent"].contains(&name) => folder.join(name),
        _ => env::current_exe().unwrap_or_default().with_file_name(name),
    }
}

/// A tool that the lab's set-up installed.
pub fn tool(name: &str) -> PathBuf {
    cached("bin").join(name)
}

/// A file that the lab's set-up made.
pub fn cached(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("BERTH_LAB_CACHE").unwrap_or("/var/cache/berth-lab".into())).join(path)
}

pub trait Run {
    /// Standard output, of a program that must succeed.
    fn text(&mut self) -> Result<String>;

    /// The exit code, standard output and standard error. The last is also shown as it comes.
    fn watch(&mut self) -> Result<(Option<i32>, String, String)>;

    fn json(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }

    fn list(&mut self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.json()?)?)
    }
}

impl Run for Command {
    fn text(&mut self) -> Result<String> {
        let line = self
            .get_args()
            .fold(self.get_program().display().to_string(), |line, word| format!("{line} {}", word.display()));
        let output = self.stdin(Stdio::null()).output().with_context(|| format!("running {line}"))?;
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        ensure!(output.status.success(), "{line} ended with {}:\n{stdout}{stderr}", output.status);
        Ok(stdout.into_owned())
    }

    fn watch(&mut self) -> Result<(Option<i32>, String, String)> {
        let mut child = self.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stderr = BufReader::new(child.stderr.take().context("no standard error")?);
        let echo = thread::spawn(|| {
            let lines = stderr.lines().map_while(Result::ok).inspect(|line| println!("    {line}"));
            lines.collect::<Vec<_>>().join("\n")
        });
        let output = child.wait_with_output()?;
        Ok((output.status.code(), String::from_utf8(output.stdout)?, echo.join().unwrap_or_default()))
    }
}

/// Returns what it printed on both streams.
pub fn ends(command: &mut Command, exit: i32, saying: &[&str]) -> Result<String> {
    let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).take_while(|word| word != "-f").collect();
    step(format!("berth {}", words.join(" ")));
    let (code, output, told) = command.watch()?;
    show(&output);
    ensure!(code == Some(exit), "berth exited with {code:?}, not {exit}");
    let all = output + &told;
    for words in saying {
        ensure!(all.contains(words), "berth does not say {words:?}");
    }
    Ok(all)
}

pub fn refused<T>(outcome: Result<T>, saying: &str) -> Result<()> {
    let told = outcome.err().with_context(|| format!("nothing was refused with {saying:?}"))?.to_string();
    // The first line is the command's, which may hold the same words.
    let said = told.split_once(":\n").map_or(told.as_str(), |(_, said)| said);
    ensure!(said.contains(saying), "it does not say {saying:?}: {told}");
    Ok(())
}

pub fn step(title: impl std::fmt::Display) {
    println!("\n--- {title}");
}

pub fn show(text: &str) {
    text.lines().for_each(|line| println!("    {line}"));
}

/// Tries until it works. The limit is far above any healthy run: it ends a hang, and measures nothing.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_secs(1)),
            result => return result.with_context(|| format!("waiting until {what}")),
        }
    }
}

/// The text of a JSON string, or nothing.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
