//! Local files, written so that a crash leaves the old content or the new.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

const TEMPORARY: &str = ".berth-";

/// At most `limit + 1` bytes, so that the caller can tell a file that is over the limit.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || stage(path, bytes)?.persist(path).map(drop).map_err(io::Error::from);
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// False if the file exists, in which case it is left alone.
pub fn create(path: &Path, bytes: &[u8]) -> Result<bool> {
    match stage(path, bytes).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.symlink_metadata().is_ok() => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// All of the files appear, or none. Fails if the folder exists and holds anything.
pub fn create_folder(path: &Path, files: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    let write = || -> io::Result<()> {
        let staged = Builder::new().prefix(TEMPORARY).tempdir_in(made_parent(path)?)?;
        for (name, bytes) in files {
            let mut file = File::create_new(staged.path().join(name))?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        File::open(staged.path())?.sync_all()?;
        fs::rename(staged.path(), path)?;
        File::open(parent(path))?.sync_all()
    };
    write().with_context(|| format!("cannot create {}", path.display()))
}

/// An empty file in `folder`, which goes away unless it is persisted.
pub fn temporary(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    Builder::new().prefix(TEMPORARY).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn made_parent(path: &Path) -> io::Result<&Path> {
    fs::create_dir_all(parent(path)).map(|()| parent(path))
}

fn stage(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = temporary(parent(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_holds_anything_is_never_replaced_and_nothing_is_left_beside_it() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("credentials");
        let files = |content: &str| BTreeMap::from([("ca.pem".to_owned(), content.as_bytes().to_vec())]);
        create_folder(&path, &files("first")).unwrap();
        assert!(create_folder(&path, &files("second")).is_err());
        assert_eq!(fs::read_to_string(path.join("ca.pem")).unwrap(), "first");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_finished_does_not_appear() {
        let root = tempfile::tempdir().unwrap();
        let files = BTreeMap::from([("a".to_owned(), Vec::new()), ("no/such/folder".to_owned(), Vec::new())]);
        assert!(create_folder(&root.path().join("credentials"), &files).is_err());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
