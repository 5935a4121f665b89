//! A case: one user-data, what surrounds it, and what must come of it.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{gzip::gzip, process::cached, repository};

#[derive(Deserialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
#[serde(rename_all = "snake_case")]
pub enum Boot {
    First,
    Reboot,
    NewId,
}

impl Boot {
    pub const ALL: [Self; 3] = [Self::First, Self::Reboot, Self::NewId];

    pub fn name(self) -> &'static str {
        ["first", "reboot", "new_id"][self as usize]
    }
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    pub shows: String,
    /// Part of `make test`.
    pub quick: bool,
    /// cloud-init has nothing to compare with.
    pub berth_only: bool,
    /// Each new instance reboots once, of its own accord.
    pub reboots_itself: bool,
    /// Make every default type of host key. Other cases make do with Ed25519, as RSA is slow.
    pub all_host_keys: bool,
    pub no_key_pair: bool,
    pub user_data: String,
    /// Applied to the user-data, in order.
    pub saved_as: Vec<Saving>,
    /// Files that the image has, by path. Those that start with `#!` are executable.
    pub image: BTreeMap<String, String>,
    /// Files that the lab's web server has, in a folder named for the case.
    pub web: BTreeMap<String, String>,
    pub disks: BTreeMap<String, Disk>,
    /// A script that runs in the node after each boot. Its output is compared too.
    pub probe: String,
    pub before_reboot: String,
    /// Lines that the observation must have, or after `!` must not have. `*` stands for any text.
    pub expect: BTreeMap<Boot, String>,
    pub deliberate: Vec<Deliberate>,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Saving {
    Crlf,
    Gzip,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Disk {
    Blank,
    /// Labelled `old`, and holding the file `precious`.
    Ext4,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deliberate {
    /// Words of docs/reference/cloud-config.md that list this difference.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test looks for them"))]
    pub manual: String,
    pub boots: Vec<Boot>,
    /// Every line that only cloud-init's node has (`-`), or only berth's (`+`).
    pub lines: String,
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for entry in fs::read_dir(repository("tests/scenarios/cases"))? {
            let path = entry?.path();
            cases.push(Self::read(&path).with_context(|| format!("reading {}", path.display()))?);
        }
        cases.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(cases)
    }

    fn read(path: &Path) -> Result<Self> {
        let name = path.file_stem().context("no name")?.to_string_lossy().into_owned();
        let case = Self { name, ..toml::from_str(&fs::read_to_string(path)?)? };
        let happens = case.expect.get(&Boot::First).is_some_and(|lines| lines.lines().any(|it| !it.starts_with('!')));
        ensure!(happens, "expect.first must name something that happens, or two nodes that do nothing would pass");
        Ok(case)
    }

    pub fn user_data(&self) -> Result<Vec<u8>> {
        let key = serde_json::to_string(&fs::read_to_string(cached("apt/extra/key.asc"))?)?;
        let mut bytes = self.user_data.replace("@APT_KEY@", &key).into_bytes();
        for saving in &self.saved_as {
            bytes = match saving {
                Saving::Crlf => String::from_utf8(bytes)?.replace('\n', "\r\n").into_bytes(),
                Saving::Gzip => gzip(&bytes)?,
            };
        }
        Ok(bytes)
    }

    pub fn declared(&self, boot: Boot) -> Vec<&str> {
        let due = self.deliberate.iter().filter(|difference| difference.boots.contains(&boot));
        due.flat_map(|difference| difference.lines.lines()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_deliberate_difference() {
        let pages = ["docs/reference/cloud-config.md", "docs/testing/cloud-init.md"];
        let manual = pages.map(|page| fs::read_to_string(repository(page)).unwrap()).concat();
        let manual = manual.split_whitespace().collect::<Vec<_>>().join(" ");
        for case in Case::all().unwrap() {
            for Deliberate { manual: words, .. } in &case.deliberate {
                assert!(!words.is_empty() && manual.contains(words), "{}: the manual lacks \"{words}\"", case.name);
            }
        }
    }
}
