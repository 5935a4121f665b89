//! The commands that other software expects where cloud-init was, and the instance data that they show.

mod clean;
pub mod crawl;
mod per;
mod query;
mod status;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;
use serde::Serialize;
use serde_json::{Serializer, Value, ser::PrettyFormatter};

pub use self::status::enablement;
use crate::problem::Result;

/// berth-agent, answering to cloud-init's commands.
#[derive(Parser)]
#[command(name = "cloud-init", version = concat!("25.1 (berth-agent ", env!("CARGO_PKG_VERSION"), ")"))]
#[command(disable_version_flag = true)]
struct CloudInit {
    /// Print the version of cloud-init that berth follows, and its own
    #[arg(short = 'v', long, action = clap::ArgAction::Version)]
    version: (),
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how this boot went. Exits 0 if well, 1 after an error, 2 after warnings
    Status(status::Options),
    /// Show instance data
    Query(query::Options),
    /// Forget this instance, so that the next boot is a first boot
    Clean(clean::Options),
}

pub fn cloud_init(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let root = Path::new("/");
    conclude(match CloudInit::parse_from(arguments).command {
        Command::Status(options) => status::run(root, &options),
        Command::Query(options) => query::run(root, &options),
        Command::Clean(options) => clean::run(root, &options),
    })
}

pub fn cloud_init_per(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    match per::Options::try_parse_from(arguments) {
        Ok(options) => conclude(per::run(Path::new("/"), &options)),
        Err(error) => conclude(error.print().map(|()| error.use_stderr().into()).map_err(Into::into)),
    }
}

fn conclude(outcome: Result<u8>) -> ExitCode {
    ExitCode::from(outcome.unwrap_or_else(|problem| {
        let _ = writeln!(io::stderr(), "error: {problem}");
        1
    }))
}

/// Indented by one space, as cloud-init writes instance data: scripts pick at the text.
fn pretty(json: &Value) -> Result<String> {
    let mut text = Vec::new();
    json.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b" ")))?;
    Ok(String::from_utf8(text)?)
}

fn under(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}
