//! Local accounts, read from their files: a static binary has no NSS.

use std::path::PathBuf;

use crate::{host::files, problem::Result};

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

pub fn user(name: &str) -> Result<Option<Account>> {
    let account = |row: Vec<String>| {
        Some(Account { uid: row.get(2)?.parse().ok()?, gid: row.get(3)?.parse().ok()?, home: row.get(5)?.into() })
    };
    Ok(row("/etc/passwd", name)?.and_then(account))
}

pub fn group_id(name: &str) -> Result<Option<u32>> {
    Ok(row("/etc/group", name)?.and_then(|row| row.get(2)?.parse().ok()))
}

/// The second field of `/etc/shadow`, which starts with `!` while the password is locked.
pub fn hash(name: &str) -> Result<Option<String>> {
    Ok(row("/etc/shadow", name)?.and_then(|row| row.into_iter().nth(1)))
}

fn row(path: &str, name: &str) -> Result<Option<Vec<String>>> {
    let table = files::read(path)?.unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let line = table.lines().find(|line| line.split(':').next() == Some(name));
    Ok(line.map(|line| line.split(':').map(String::from).collect()))
}
