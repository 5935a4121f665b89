//! Downloads and agents on this machine, each in a file named by its digest.

use std::{
    env,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use berth_shared::digest::{Digest, Hasher};
use tempfile::NamedTempFile;

use super::files;
use crate::error::Problem;

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn locate() -> Result<Self, Problem> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let users = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(in_home)));
        let root = variable("BERTH_CACHE_DIR").or_else(|| Some(users()?.join("berth")));
        let root = root.ok_or_else(|| Problem::failed("there is no home folder").remedy("set BERTH_CACHE_DIR"))?;
        Ok(Self { folder: root.join("sha256") })
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    /// A file that cannot be read, or no longer has its digest, counts as absent.
    pub async fn has(&self, digest: Digest) -> Result<bool> {
        let path = self.path(&digest);
        let found = tokio::task::spawn_blocking(|| Digest::of_reader(File::open(path)?)).await?;
        Ok(found.is_ok_and(|found| found == digest))
    }

    pub fn begin(&self) -> Result<Incoming<'_>> {
        let file = files::temporary(&self.folder).with_context(|| self.unwritable())?;
        Ok(Incoming { cache: self, file, hasher: Hasher::default() })
    }

    pub fn add(&self, path: &Path) -> Result<Digest> {
        let mut incoming = self.begin()?;
        let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut incoming));
        copied.with_context(|| format!("cannot copy {} to {}", path.display(), self.folder.display()))?;
        incoming.finish()
    }

    pub fn unwritable(&self) -> String {
        format!("cannot write to the cache {} (set BERTH_CACHE_DIR to use another)", self.folder.display())
    }
}

/// A file on its way into the cache.
pub struct Incoming<'a> {
    cache: &'a Cache,
    file: NamedTempFile,
    hasher: Hasher,
}

impl Incoming<'_> {
    /// Not synced: a file that a crash cut short fails its check when it is next used.
    pub fn finish(self) -> Result<Digest> {
        let digest = self.hasher.finish();
        self.file.persist(self.cache.path(&digest)).with_context(|| self.cache.unwritable())?;
        Ok(digest)
    }
}

impl Write for Incoming<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cached_file_counts_only_while_it_has_its_digest() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache { folder: root.path().join("cache") };
        let (source, digest) = (root.path().join("source"), Digest::of(b"program"));
        std::fs::write(&source, "program").unwrap();
        assert!(!cache.has(digest).await.unwrap());
        assert_eq!(cache.add(&source).unwrap(), digest);
        assert!(cache.has(digest).await.unwrap());
        std::fs::write(cache.path(&digest), "changed").unwrap();
        assert!(!cache.has(digest).await.unwrap());
    }
}
