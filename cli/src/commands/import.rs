//! `berth import`: another system's cluster file as a native one, with a verdict for each key.

use anyhow::Result;
use serde_json::json;

use crate::{
    local::source::{self, SourceArgs},
    terminal::{print, print_json, say},
};

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.num_args(1..)))]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// Print the native file and the verdicts as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let outcome = args.source.read()?;
    let (diagnostics, verdict) = (source::diagnostics(&outcome), source::verdict(&outcome));
    if args.json {
        let (format, file) = verdict.as_ref().ok().map(|reading| (reading.format, &reading.native)).unzip();
        print_json(&json!({ "valid": verdict.is_ok(), "format": format, "file": file, "diagnostics": diagnostics }))?;
        return Ok(verdict.map(drop)?);
    }
    diagnostics.iter().for_each(say);
    print(&verdict?.native)
}
