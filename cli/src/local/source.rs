//! The cluster files that a command is given, read from disk and converted.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use berth_model::{Beside, Cluster, Diagnostic, Diagnostics, Format, MAX_FILE_BYTES, Reading, Severity};

use super::files;
use crate::{
    error::Problem,
    terminal::say,
    text::{count, list},
};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The cluster file, in berth's format or one that it imports; repeat it for a cluster in several files
    #[arg(short, long, default_value = "cluster.yaml")]
    file: Vec<PathBuf>,
    /// Supply or override a key of the file, such as etcd.count=3
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl SourceArgs {
    /// The folder of the first file.
    pub fn dir(&self) -> &Path {
        files::parent(&self.file[0])
    }

    pub fn names(&self) -> String {
        list(self.file.iter().map(|file| file.display()))
    }

    /// The outer error is for a file that cannot be read at all.
    pub fn read(&self) -> Result<Result<Reading, Diagnostics>, Problem> {
        Ok(self.convert(&self.contents()?))
    }

    /// Prints what there is to act on. Returns the cluster, and one native file that describes it:
    /// the operator's own, comments and all, if that is enough.
    pub fn open(&self) -> Result<(Cluster, Vec<u8>), Problem> {
        let mut contents = self.contents()?;
        let outcome = self.convert(&contents);
        diagnostics(&outcome).iter().filter(|found| !found.is_plain_verdict()).for_each(say);
        let Reading { cluster, format, native, .. } = outcome.map_err(|all| tally(&all))?;
        if format != Format::Native {
            say(format_args!("converted from {format}: berth import shows what became of each key"));
        }
        let is_enough = format == Format::Native && self.set.is_empty() && contents.len() == 1;
        Ok((cluster, if is_enough { contents.remove(0).1 } else { native.into_bytes() }))
    }

    fn contents(&self) -> Result<Vec<(String, Vec<u8>)>, Problem> {
        let read = |file: &PathBuf| {
            let name = file.to_string_lossy().into_owned();
            let remedy = "name the cluster file with -f, or make one with berth init";
            match files::read(file, MAX_FILE_BYTES) {
                Ok(bytes) => Ok((name, bytes)),
                Err(error) => Err(Problem::invalid(format!("cannot read {name}: {error}")).remedy(remedy)),
            }
        };
        self.file.iter().map(read).collect()
    }

    fn convert(&self, contents: &[(String, Vec<u8>)]) -> Result<Reading, Diagnostics> {
        let files: Vec<_> = contents.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice())).collect();
        berth_model::read_files(&files, &self.set, self)
    }
}

impl Beside for SourceArgs {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        match fs::read_dir(self.dir().join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        }
    }

    fn read(&self, file: &str) -> io::Result<Vec<u8>> {
        files::read(&self.dir().join(file), MAX_FILE_BYTES)
    }
}

pub fn diagnostics(outcome: &Result<Reading, Diagnostics>) -> &[Diagnostic] {
    outcome.as_ref().map_or_else(|all| &all.0, |reading| &reading.notes)
}

/// Prints every diagnostic, and returns the error that ends the command.
pub fn reject(diagnostics: &Diagnostics) -> Problem {
    diagnostics.0.iter().for_each(say);
    tally(diagnostics)
}

fn tally(diagnostics: &Diagnostics) -> Problem {
    let errors = diagnostics.0.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
    Problem::invalid(format!("the cluster's settings have {}", count(errors, "error")))
}

/// Whether the files give a cluster that renders. Some limits, such as the size of a bundle, show only then.
pub fn verdict(outcome: &Result<Reading, Diagnostics>) -> Result<&Reading, Problem> {
    let reading = outcome.as_ref().map_err(tally)?;
    berth_model::preview(&reading.cluster).map(|_| reading).map_err(Problem::invalid)
}
