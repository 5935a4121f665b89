//! The cluster folder on disk: the cluster file, `berth.lock` and `credentials/`.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use berth_model::{CREDENTIALS_DIR, Cluster, Credentials, Diagnostics, LOCK_FILE, Lock, MAX_FILE_BYTES, Severity};
use berth_shared::{digest::Digest, pki::Authority};

use crate::{
    decide::ownership,
    error::Problem,
    files,
    terminal::{count, say},
};

#[derive(clap::Args)]
pub struct FolderArgs {
    /// The cluster file, in berth's format or kube-aws's
    #[arg(short, long, default_value = "cluster.yaml")]
    pub file: PathBuf,
    /// Supply or override a key of the file, such as etcd.count=3
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Where berth.lock and credentials/ are [default: beside the file]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

impl FolderArgs {
    pub fn source(&self) -> Result<Vec<u8>, Problem> {
        files::read(&self.file, MAX_FILE_BYTES).map_err(|error| {
            unreadable(&self.file, &error).remedy("name the cluster file with -f, or make one with berth init")
        })
    }

    pub fn open(&self) -> Result<Folder> {
        let source = self.source()?;
        let reading =
            berth_model::read(&self.file.to_string_lossy(), &source, &self.set).map_err(|all| reject(&all))?;
        reading.notes.iter().for_each(say);
        let dir = self.dir.clone().unwrap_or_else(|| files::parent(&self.file).to_owned());
        Ok(Folder { cluster: reading.cluster, source, sets: self.set.clone(), dir })
    }
}

/// Prints every diagnostic, and returns the error that ends the command.
pub fn reject(diagnostics: &Diagnostics) -> Problem {
    diagnostics.0.iter().for_each(say);
    tally(diagnostics)
}

pub fn tally(diagnostics: &Diagnostics) -> Problem {
    let errors = diagnostics.0.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
    Problem::invalid(format!("the cluster's settings have {}", count(errors, "error")))
}

pub struct Folder {
    pub cluster: Cluster,
    /// The cluster file as it was read.
    pub source: Vec<u8>,
    pub sets: Vec<String>,
    dir: PathBuf,
}

impl Folder {
    pub fn lock_path(&self) -> PathBuf {
        self.dir.join(LOCK_FILE)
    }

    pub fn credentials_path(&self) -> PathBuf {
        self.dir.join(CREDENTIALS_DIR)
    }

    /// Refuses the lock of a cluster with another name or region.
    pub fn lock(&self) -> Result<Option<Lock>> {
        let path = self.lock_path();
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        let lock = Lock::parse(&bytes).map_err(invalid_at(&path))?;
        lock.needs(&self.cluster).map_err(invalid_at(&path))?;
        Ok(Some(lock))
    }

    pub fn require_lock(&self, remedy: &str) -> Result<Lock> {
        Ok(self.lock()?.ok_or_else(|| missing(&self.lock_path(), remedy))?)
    }

    /// For commands that look at a cluster that has been applied.
    pub fn cluster_id(&self) -> Result<String> {
        Ok(self.require_lock(NOT_APPLIED_HERE)?.cluster_id)
    }

    /// An empty folder counts as none. Refuses credentials that were not made with `cluster_id`.
    pub fn credentials(&self, cluster_id: Option<&str>) -> Result<Option<Credentials>> {
        let path = self.credentials_path();
        match fs::read_dir(&path).map(|mut entries| entries.next()) {
            Ok(Some(_)) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(unreadable(&path, &error).into()),
            _ => return Ok(None),
        }
        let mut files = BTreeMap::new();
        for name in Credentials::file_names() {
            files.extend(read_if_present(&path.join(&name))?.map(|bytes| (name, bytes)));
        }
        let credentials = Credentials::from_files(&files).map_err(invalid_at(&path))?;
        if cluster_id != Some(credentials.cluster_id()) {
            let lock = cluster_id.map_or("is missing".to_owned(), |id| format!("has id {id}"));
            let (theirs, lock_path) = (credentials.cluster_id(), self.lock_path());
            let cause = format!("{} is for cluster id {theirs}, and {} {lock}", path.display(), lock_path.display());
            let remedy = "bring back the berth.lock that goes with it, or for a new cluster move both away";
            return Err(Problem::invalid(cause).remedy(remedy).into());
        }
        Ok(Some(credentials))
    }

    pub fn require_credentials(&self, cluster_id: &str, remedy: &str) -> Result<Credentials> {
        Ok(self.credentials(Some(cluster_id))?.ok_or_else(|| missing(&self.credentials_path(), remedy))?)
    }
}

pub const NOT_APPLIED_HERE: &str = "name the folder that the cluster was applied from with --dir, or run berth apply";

pub fn ca_digest(credentials: &Credentials) -> Digest {
    ownership::ca_digest(Authority::ALL.map(|authority| credentials.certificate(authority)))
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, Problem> {
    match files::read(path, MAX_FILE_BYTES) {
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => {
            Err(Problem::invalid(format!("{} is over the limit of {MAX_FILE_BYTES} bytes", path.display())))
        }
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(path, &error)),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::invalid(format!("cannot read {}: {error}", path.display()))
}

fn missing(path: &Path, remedy: &str) -> Problem {
    Problem::invalid(format!("there is no {}", path.display())).remedy(remedy)
}

fn invalid_at(path: &Path) -> impl FnOnce(berth_model::Error) -> Problem {
    move |error| Problem::invalid(format!("{}: {error}", path.display()))
}
