//! `berth init`: a new cluster file.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    error::Problem,
    local::{files, source::reject},
    terminal::say,
};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name, which starts the name of each of its stacks
    #[arg(long)]
    name: String,
    /// The AWS region, such as eu-west-1
    #[arg(long)]
    region: String,
    /// The file to write
    #[arg(short, long, default_value = "cluster.yaml")]
    file: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let text = berth_model::init_text(&args.name, &args.region).map_err(|all| reject(&all))?;
    if !files::create(&args.file, text.as_bytes())? {
        let problem = Problem::invalid(format!("{} exists, and was left as it is", args.file.display()));
        return Err(problem.remedy("name another file with -f").into());
    }
    say(format_args!("wrote {}. Edit it, then run berth apply", args.file.display()));
    Ok(())
}
