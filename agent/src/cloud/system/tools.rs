//! The disk and network tools, run with their output held back.

use std::{path::PathBuf, process::Stdio};

use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    host::programs,
    problem::{Context, Problem, Result},
};

pub fn find(name: &str) -> Result<PathBuf> {
    programs::find(name).map_err(|problem| Problem::fatal(problem.cause).remedy(format!("add {name} to the image")))
}

/// Gives the standard output. `input` must fit in a pipe.
pub async fn run(name: &str, arguments: &[impl AsRef<str>], input: &str) -> Result<String> {
    let mut command = Command::new(find(name)?);
    command
        .args(arguments.iter().map(AsRef::as_ref))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().context(format!("running {name}"))?;
    if let Some(mut pipe) = child.stdin.take() {
        // A program that stops reading says why in its exit status.
        let _ = pipe.write_all(input.as_bytes()).await;
    }
    let output = child.wait_with_output().await.context(format!("running {name}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Problem::fatal(format!("{name} ended with {}: {}", output.status, complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Waits for udev to name devices. If it cannot, whatever needs one of them will say so.
pub async fn settle() {
    let _ = run("udevadm", &["settle"], "").await;
}
