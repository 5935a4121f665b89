//! The cluster folder on disk: the cluster file, `berth.lock` and `credentials/`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use berth_model::{
    CREDENTIALS_DIR, Cluster, Credentials, LOCK_FILE, Lock, MAX_FILE_BYTES,
    credentials::{Files, kube_aws},
};

use super::{files, source::SourceArgs};
use crate::error::Problem;

/// Where berth keeps its own, when `credentials/` is kube-aws's.
const BESIDE_KUBE_AWS: &str = "berth-credentials";

#[derive(clap::Args)]
pub struct FolderArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// Where berth.lock and credentials/ are [default: beside the file]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

impl FolderArgs {
    pub fn open(&self) -> Result<Folder> {
        let (cluster, source) = self.source.open()?;
        let dir = self.dir.clone().unwrap_or_else(|| self.source.dir().to_owned());
        Ok(Folder { cluster, source, dir })
    }
}

pub struct Folder {
    pub cluster: Cluster,
    /// One native file that describes the cluster.
    pub source: Vec<u8>,
    pub dir: PathBuf,
}

impl Folder {
    pub fn lock_path(&self) -> PathBuf {
        self.dir.join(LOCK_FILE)
    }

    pub fn credentials_path(&self) -> PathBuf {
        let beside = self.dir.join(BESIDE_KUBE_AWS);
        if beside.exists() || self.kube_aws_credentials().is_some() { beside } else { self.dir.join(CREDENTIALS_DIR) }
    }

    pub fn kube_aws_credentials(&self) -> Option<PathBuf> {
        Some(self.dir.join(CREDENTIALS_DIR)).filter(|path| file_names(path).is_ok_and(|it| kube_aws::is_folder(&it)))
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
        if !self.cluster.has_credentials() {
            return Ok(cluster_id.map(Credentials::none));
        }
        let path = self.credentials_path();
        match fs::read_dir(&path).map(|mut entries| entries.next()) {
            Ok(Some(_)) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(unreadable(&path, &error).into()),
            _ => return Ok(None),
        }
        let files = read_files(&path, Credentials::file_names())?;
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

/// Sorted. A link to nothing has a name too.
pub fn file_names(dir: &Path) -> Result<Vec<String>, Problem> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names: io::Result<Vec<_>> = fs::read_dir(dir).and_then(|entries| entries.map(name).collect());
    let mut names = names.map_err(|error| unreadable(dir, &error))?;
    names.sort();
    Ok(names)
}

/// Those of `names` that `dir` has.
pub fn read_files(dir: &Path, names: impl IntoIterator<Item = String>) -> Result<Files, Problem> {
    fs::metadata(dir).map_err(|error| unreadable(dir, &error))?;
    let read = |name: String| Some(read_if_present(&dir.join(&name)).transpose()?.map(|bytes| (name, bytes)));
    names.into_iter().filter_map(read).collect()
}

pub fn read_required(path: &Path) -> Result<Vec<u8>, Problem> {
    read_if_present(path)?.ok_or_else(|| missing(path, "check its name"))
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
