//! The cgroups that hold every process of a lab, so that it can stop exactly its own.

use std::{
    fs,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::account::random_hex;

const PREFIX: &str = "berth-lab-";

pub struct Cgroup {
    pub name: String,
}

pub fn root() -> Result<&'static str> {
    let mut places = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].into_iter();
    places.find(|place| Path::new(place).join("cgroup.controllers").exists()).context("the lab needs cgroup v2")
}

impl Cgroup {
    pub fn for_new_lab() -> Result<Self> {
        root()?;
        Self::recorded(&format!("{PREFIX}{}", random_hex(12)))
    }

    pub fn recorded(name: &str) -> Result<Self> {
        let ours = name.strip_prefix(PREFIX).is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_hexdigit()));
        ensure!(ours, "{name:?} is not a lab's cgroup");
        Ok(Self { name: name.into() })
    }

    pub fn child(&self, name: &str) -> Self {
        Self { name: format!("{}/{name}", self.name) }
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(Path::new(root()?).join(&self.name))
    }

    pub fn create(&self) -> Result<()> {
        fs::create_dir(self.path()?).with_context(|| format!("making the cgroup {}", self.name))?;
        ensure!(self.path()?.join("cgroup.kill").exists(), "the lab needs Linux 5.14 or later");
        Ok(())
    }

    /// Creates it and moves this process in.
    pub fn enter(&self) -> Result<()> {
        self.create()?;
        Ok(fs::write(self.path()?.join("cgroup.procs"), "0")?)
    }

    /// Kills everything in it and removes it.
    pub fn remove(&self) -> Result<()> {
        let (path, deadline) = (self.path()?, Instant::now() + Duration::from_secs(60));
        while path.exists() {
            if let Err(error) = fs::write(path.join("cgroup.kill"), "1").and_then(|()| remove_tree(&path)) {
                ensure!(Instant::now() < deadline, "removing the cgroup {}: {error}", self.name);
                sleep(Duration::from_millis(20));
            }
        }
        Ok(())
    }
}

fn remove_tree(path: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(path)
}
