//! Measures berth beside its peers, and judges each figure against its target.

mod boots;
mod fleet;
mod refusals;
mod rendering;
mod row;
mod user_data;
mod work;

use std::{fs, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::json;

pub use self::row::{Measure, Row, Target, Unit};
use crate::process::{UNDER_TEST, built};

/// Returns an error if it could not measure, or if the results were wrong. A missed target is a row like any other.
type Bench = fn(&Options) -> Result<Vec<Row>>;

/// They run in this order, one at a time.
const ALL: &[(&str, Bench)] = &[
    ("cloud-init", user_data::run),
    ("ignition", rendering::against_ignition),
    ("growth", rendering::growth),
    ("refusals", refusals::run),
    ("size", boots::size),
    ("boots", boots::run),
    ("fleet", fleet::run),
];

#[derive(clap::Args)]
pub struct Options {
    /// Default: all
    #[arg(value_parser = PossibleValuesParser::new(ALL.iter().map(|(name, _)| name)))]
    names: Vec<String>,
    /// The folder of the berth and berth-agent to measure. Default: this program's
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
    /// The folder of files.yaml and typical.yaml. If it is absent, work of the same shape is generated
    #[arg(long, value_name = "DIR", default_value = "../shared/bench")]
    work: PathBuf,
    /// Take this many samples of everything, in place of each bench's own number
    #[arg(long)]
    runs: Option<std::num::NonZeroUsize>,
    /// Also write the figures, and every sample, to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Options {
    pub fn runs(&self, default: usize) -> usize {
        self.runs.map_or(default, usize::from)
    }
}

/// Fails if a bench does. A missed target is only reported, as it may be the machine's doing.
pub fn run(options: &Options) -> Result<ExitCode> {
    if let Some(folder) = &options.binaries {
        let folder = folder.canonicalize().with_context(|| format!("--binaries {}", folder.display()))?;
        UNDER_TEST.get_or_init(|| folder);
    }
    for program in ["berth", "berth-agent"].map(built) {
        ensure!(program.is_file(), "there is no {}; `make bench` builds it", program.display());
    }
    let machine = machine()?;
    println!("Measuring {} on {machine}", built("berth-agent").display());

    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (name, bench) in
        ALL.iter().filter(|(name, _)| options.names.is_empty() || options.names.iter().any(|it| it == name))
    {
        println!("\n=== {name}");
        let started = Instant::now();
        match bench(options) {
            Ok(found) => rows.extend(found.into_iter().map(|row| (name, row))),
            Err(error) => failures.push(format!("{name}: {error:#}")),
        }
        println!("    took {} s", started.elapsed().as_secs());
    }

    rows.iter().for_each(|(_, row)| println!("\n{row}"));
    failures.iter().for_each(|failure| println!("\nFAILED {failure}"));
    let met = rows.iter().filter(|(_, row)| row.is_met()).count();
    println!("\ntargets: {met} met, {} missed; benches failed: {}", rows.len() - met, failures.len());
    if let Some(file) = &options.json {
        let rows = rows.iter().map(|(bench, row)| {
            let mut fields = json!(row);
            (fields["bench"], fields["ratio"], fields["met"]) = (json!(bench), json!(row.ratio()), json!(row.is_met()));
            fields
        });
        let report = json!({"version": 1, "machine": machine, "rows": rows.collect::<Vec<_>>(), "failures": failures});
        fs::write(file, format!("{report:#}\n")).with_context(|| format!("writing {}", file.display()))?;
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn machine() -> Result<String> {
    let [processors, kernel, load] =
        ["cpuinfo", "sys/kernel/osrelease", "loadavg"].map(|it| fs::read_to_string(format!("/proc/{it}")));
    let (processors, load) = (processors?, load?);
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (cores, model) =
        (std::thread::available_parallelism()?, model.map_or(std::env::consts::ARCH, |(_, name)| name));
    Ok(format!(
        "{cores} cores of {model}, Linux {}, load {}",
        kernel?.trim(),
        load.split(' ').next().unwrap_or_default()
    ))
}
