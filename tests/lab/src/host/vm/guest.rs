//! Runs a command in a machine through QEMU's guest agent, which needs no network.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::json::Loose;

/// In the instance's folder.
pub const SOCKET: &str = "guest";
const BOOT_TIME: Duration = Duration::from_secs(600);
const ANSWER_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(300);

/// Prints the command's output once it has ended, and returns its exit code.
pub fn run(home: &Path, command: &[String]) -> Result<i32> {
    let arguments = [&["HOME=/root".into()], command].concat();
    let started = call(home, "guest-exec", json!({ "path": "env", "arg": arguments, "capture-output": true }))?;
    let since = Instant::now();
    loop {
        // Each look takes time from the emulated machine, so a long command gets fewer.
        sleep(POLL + since.elapsed() / 20);
        let status = call(home, "guest-exec-status", json!({ "pid": started["pid"] }))?;
        if status["exited"] == true {
            io::stdout().write_all(&BASE64_STANDARD.decode(status["out-data"].text())?)?;
            io::stderr().write_all(&BASE64_STANDARD.decode(status["err-data"].text())?)?;
            io::stdout().flush()?;
            return Ok(status["exitcode"].as_i64().unwrap_or(1).try_into()?);
        }
    }
}

/// The agent has one line, so each call gives it up again for other callers.
fn call(home: &Path, name: &str, arguments: Value) -> Result<Value> {
    let deadline = Instant::now() + BOOT_TIME;
    let mut line = loop {
        let folder = File::open(home).context("the instance is gone")?;
        match connect(&folder) {
            Ok(line) => break line,
            Err(error) => ensure!(Instant::now() < deadline, "the machine does not answer ({error}); see its console"),
        }
        sleep(POLL);
    };
    line.get_ref().set_read_timeout(Some(BOOT_TIME))?;
    writeln!(line.get_ref(), "{}", json!({ "execute": name, "arguments": arguments }))?;
    let mut reply = String::new();
    line.read_line(&mut reply)?;
    let mut reply: Value = serde_json::from_str(&reply).context("the machine has stopped")?;
    ensure!(reply.get("error").is_none(), "the machine refused {name}: {}", reply["error"]);
    Ok(reply["return"].take())
}

/// Returns once the agent has echoed a number, and so has no older answer left to give.
fn connect(folder: &File) -> Result<BufReader<UnixStream>> {
    // A socket's path is limited to 108 bytes.
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    socket.set_read_timeout(Some(ANSWER_TIME))?;
    let number = fastrand::u32(..);
    // The first byte is no JSON, and makes the agent drop any half-read request.
    let request = json!({ "execute": "guest-sync", "arguments": { "id": number } }).to_string();
    (&socket).write_all(&[b"\xff", request.as_bytes(), b"\n"].concat())?;
    let mut line = BufReader::new(socket);
    for reply in (&mut line).lines() {
        if serde_json::from_str::<Value>(&reply?).is_ok_and(|reply| reply["return"] == number) {
            return Ok(line);
        }
    }
    bail!("it hung up")
}
