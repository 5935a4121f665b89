//! `berth validate`: every error in a cluster file, at once.

use anyhow::Result;
use serde_json::json;

use crate::{
    error::Problem,
    folder::{FolderArgs, tally},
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
    let file = args.folder.file.to_string_lossy();
    let reading = berth_model::read(&file, &args.folder.source()?, &args.folder.set);
    let (diagnostics, verdict) = match &reading {
        // Some limits, such as the size of a bundle, show only in what is rendered.
        Ok(reading) => (&reading.notes, berth_model::preview(&reading.cluster).map(drop).map_err(Problem::invalid)),
        Err(all) => (&all.0, Err(tally(all))),
    };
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
    say(format_args!("{file} is valid"));
    Ok(())
}
