//! Files and links, replaced atomically and durably: a kill or a power cut leaves the old or the new.

use std::{
    ffi::OsString,
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use berth_shared::versioned::Versioned;

use crate::problem::{Context, Result};

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// Returns whether anything changed. A file that is already right is not touched.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<bool> {
    let (path, content) = (path.as_ref(), content.as_ref());
    let has_mode = fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o7777 == mode);
    if has_mode && fs::read(path).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    replace(path, |draft| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(draft)?;
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    })?;
    Ok(true)
}

pub fn link(path: impl AsRef<Path>, target: &Path) -> Result<()> {
    if fs::read_link(&path).is_ok_and(|old| old == target) {
        return Ok(());
    }
    replace(path.as_ref(), |draft| std::os::unix::fs::symlink(target, draft))
}

/// `None` only if the file is not there. One that cannot be read is an error.
pub fn read(path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(&path)).context(format!("reading {}", path.as_ref().display()))
}

pub fn read_document<T: Versioned>(path: impl AsRef<Path>) -> Result<Option<T>> {
    read(&path)?.map(|json| T::from_json(&json)).transpose().context(path.as_ref().display())
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Always the same name, so that a run clears what a killed one left.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = [".".as_ref(), path.file_name().unwrap_or_default(), ".berth-draft".as_ref()];
    path.with_file_name(name.into_iter().collect::<OsString>())
}

/// Renames `draft` into place, durably.
pub fn publish(draft: &Path, path: &Path) -> io::Result<()> {
    fs::rename(draft, path)?;
    File::open(folder_of(path))?.sync_all()
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let draft = draft_of(path);
    fs::create_dir_all(folder_of(path))
        .and_then(|()| if_present(fs::remove_file(&draft)))
        .and_then(|_| make(&draft))
        .and_then(|()| publish(&draft, path))
        .context(format!("writing {}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    // KMS-3, BOOT-1
    #[test]
    fn a_file_is_replaced_whole_and_only_when_it_differs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/key");
        assert!(write(&path, "one", PRIVATE).unwrap());
        let old = File::open(&path).unwrap();
        assert!(!write(&path, "one", PRIVATE).unwrap());
        assert_eq!(fs::metadata(&path).unwrap().ino(), old.metadata().unwrap().ino());

        fs::write(draft_of(&path), "left by a kill").unwrap();
        assert!(write(&path, "two", PRIVATE).unwrap());
        assert_eq!(io::read_to_string(old).unwrap(), "one");
        assert!(write(&path, "two", 0o640).unwrap());
        assert_eq!((fs::read(&path).unwrap(), fs::metadata(&path).unwrap().mode() & 0o7777), (b"two".into(), 0o640));
        assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn an_unreadable_file_is_not_a_missing_one() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(read(folder.path().join("absent")), Ok(None));
        assert!(read(folder.path()).is_err());
    }
}
