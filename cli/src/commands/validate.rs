//! `berth validate`: every error in a cluster file, at once.

use anyhow::Result;
use serde_json::json;

use crate::{
    local::{folder::FolderArgs, source},
    terminal::{print_json, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the verdict and the diagnostics as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let reading = args.folder.source.read()?;
    let verdict = source::verdict(&reading);
    let diagnostics: Vec<_> = source::diagnostics(&reading).iter().filter(|found| !found.is_plain_verdict()).collect();
    if args.json {
        let cluster = reading.as_ref().ok().map(|reading| &reading.cluster);
        let (name, region) = cluster.map(|cluster| (cluster.name(), cluster.region())).unzip();
        print_json(
            &json!({ "valid": verdict.is_ok(), "cluster": name, "region": region, "diagnostics": diagnostics }),
        )?;
    } else {
        diagnostics.iter().for_each(say);
    }
    verdict?;
    say(format_args!("{} is valid", args.folder.source.names()));
    Ok(())
}
