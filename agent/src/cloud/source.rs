//! Gets the instance's metadata, user-data and includes, and keeps them for later stages and boots.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use berth_cloud::{
    facts::Distro,
    instance_data::InstanceData,
    paths,
    read::{self, Sources, UserData},
};
use berth_shared::{digest::Digest, versioned::Versioned};
use serde::{Deserialize, Serialize};

use super::{compat::crawl, fetch, files::read_text, log::Log, state};
use crate::{
    aws::imds::Imds,
    host::files::{self, PRIVATE},
    problem::{Context, Problem, Result, retry_for},
};

const FIRST_PATIENCE: Duration = Duration::from_secs(120);
const LATER_PATIENCE: Duration = Duration::from_secs(10);
const INCLUDE_ATTEMPTS: u32 = 11;
const SAVED: &str = "berth-metadata.json";
const USER_DATA: &str = "user-data.txt";

pub struct Source {
    pub instance: InstanceData,
    user_data: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    instance: InstanceData,
}

impl Versioned for Saved {
    const NAME: &'static str = "saved metadata";
    const VERSION: u32 = 1;
}

impl Source {
    /// With the metadata service down, an instance that has booted before is the instance that it was.
    pub async fn identify(imds: &Imds, log: &Log) -> Result<Self> {
        let saved = Self::saved().inspect_err(|problem| log.note(problem)).ok().flatten();
        let patience = if saved.is_some() { LATER_PATIENCE } else { FIRST_PATIENCE };
        let ask = async || {
            let (instance, user_data) = tokio::try_join!(crawl::instance_data(imds), imds.user_data())?;
            Ok(Self { instance, user_data: user_data.unwrap_or_default() })
        };
        let source = match (retry_for(patience, ask).await, saved) {
            (Ok(source), _) => source,
            (Err(problem), None) => return Err(problem).remedy("enable the metadata service, and reboot"),
            (Err(problem), Some(saved)) => {
                log.warn(format_args!("{}; going on as {}", problem.cause, saved.instance.instance_id()));
                saved
            }
        };
        let folder = paths::instance(source.instance.instance_id());
        files::write(format!("{folder}/{USER_DATA}"), &source.user_data, PRIVATE)?;
        files::write(format!("{folder}/{SAVED}"), Saved { instance: source.instance.clone() }.to_json(), PRIVATE)?;
        state::enter(source.instance.instance_id())?;
        crawl::publish(Path::new("/"), &source.instance)?;
        Ok(source)
    }

    pub fn saved() -> Result<Option<Self>> {
        let saved = files::read_document::<Saved>(format!("{}/{SAVED}", paths::CURRENT))?;
        let user_data = files::read(format!("{}/{USER_DATA}", paths::CURRENT))?;
        Ok(saved.zip(user_data).map(|(saved, user_data)| Self { instance: saved.instance, user_data }))
    }

    /// Brings the saved copy of each include up to date. If a server is down, an earlier boot's copy will do.
    pub async fn fetch_and_read(&self, log: &Log) -> Result<UserData> {
        let (image, mut included) = (image_config(Path::new("/"))?, BTreeMap::new());
        loop {
            let found = self.read_with(&image, &included);
            if found.wanted.is_empty() {
                return Ok(found);
            }
            for include in found.wanted {
                let path = self.copy_of(&include.url);
                let body = match files::read(&path)? {
                    Some(copy) if include.once => copy,
                    copy => match (fetch::get(&include.url, &[], INCLUDE_ATTEMPTS).await, copy) {
                        (Ok(body), _) => body,
                        (Err(problem), None) => return Err(problem).context(format!("including {include}")),
                        (Err(problem), Some(copy)) => {
                            log.warn(format_args!("including {include}: {problem}; using an earlier boot's copy"));
                            copy
                        }
                    },
                };
                files::write(path, &body, PRIVATE)?;
                included.insert(include.url, body);
                // The next reading refuses this much.
                if included.values().map(Vec::len).sum::<usize>() > read::MAX_BYTES {
                    break;
                }
            }
        }
    }

    /// With the includes that have been saved.
    pub fn read(&self) -> Result<UserData> {
        let (image, mut included) = (image_config(Path::new("/"))?, BTreeMap::new());
        loop {
            let (found, known) = (self.read_with(&image, &included), included.len());
            for include in &found.wanted {
                included.extend(files::read(self.copy_of(&include.url))?.map(|body| (include.url.clone(), body)));
            }
            if included.len() == known {
                return Ok(found);
            }
        }
    }

    fn read_with(&self, image: &[(String, Vec<u8>)], included: &BTreeMap<String, Vec<u8>>) -> UserData {
        read::read(&Sources { user_data: &self.user_data, image, instance: &self.instance, included })
    }

    fn copy_of(&self, url: &str) -> String {
        format!("{}/data/urlcache/{}", paths::instance(self.instance.instance_id()), Digest::of(url.as_bytes()))
    }
}

/// `cloud.cfg`, then `cloud.cfg.d/*.cfg` by name. An image may have none.
pub fn image_config(root: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let folder = root.join("etc/cloud/cloud.cfg.d");
    let entries = files::if_present(fs::read_dir(&folder)).context(folder.display())?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "cfg") && path.is_file());
    paths.sort();
    paths.insert(0, root.join("etc/cloud/cloud.cfg"));
    let read = |path: &Path| Ok(files::read(path)?.map(|bytes| (path.display().to_string(), bytes)));
    paths.iter().filter_map(|path| read(path).transpose()).collect()
}

pub fn distro(root: &Path) -> Result<Distro> {
    let text = read_text(root.join("etc/os-release"))?.or(read_text(root.join("usr/lib/os-release"))?);
    Distro::from_os_release(&text.unwrap_or_default()).ok_or_else(|| {
        Problem::fatal("/etc/os-release names no distribution of the Debian or Red Hat family")
            .remedy("use cloud-init on this image")
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::open::{opens_whole, sample};

    #[test]
    fn what_the_first_release_stored_opens_whole() {
        opens_whole::<super::Saved>(&sample("node/berth-metadata.json"));
    }
}
