//! The layout of a lab's folder. `state` goes with the lab; `logs` stays.

use std::{fs::File, io, os::fd::AsRawFd, path::PathBuf};

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn state(&self, name: &str) -> PathBuf {
        self.0.join("state").join(name)
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.0.join("logs").join(name)
    }

    pub fn volume(&self, id: &str) -> PathBuf {
        self.state("volumes").join(id)
    }

    pub fn append_to_log(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).open(self.log(name))
    }

    /// A socket's path is limited to 108 bytes, so the control socket is named through its open folder.
    pub fn with_socket<T>(&self, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let state = File::open(self.state(""))?;
        act(format!("/proc/self/fd/{}/control", state.as_raw_fd()))
    }
}
