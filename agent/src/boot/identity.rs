//! Which instance this is, and what it was launched to be.

use std::{fs, path::Path, time::Duration};

use berth_plan::{facts::Facts, paths};
use berth_shared::{
    report::BootKind,
    user_data::{Launch, LaunchError},
};

use super::state::Store;
use crate::{
    aws::{Aws, imds::Imds, s3::Bucket},
    host::files,
    problem::{Context, Problem, Result, retry_for},
};

const STATE: &str = "/var/lib/berth/node.json";
/// systemd-resolved's list of the servers behind its stub.
const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";

pub struct Instance {
    pub facts: Facts,
    pub launch: Launch,
    pub boot: BootKind,
    pub store: Store,
    pub imds: Imds,
    pub aws: Aws,
    pub bucket: Bucket,
}

impl Instance {
    /// `None` if the user-data is not a cluster node's, or there is none.
    pub async fn identify() -> Result<Option<Self>> {
        let imds = Imds::from_environment()?;
        let store = recall(&imds, Path::new(STATE), forget_secrets).await?;
        let state = store.get().clone();
        if Launch::parse(state.user_data.as_bytes()) == Err(LaunchError::Foreign) {
            return Ok(None);
        }
        let launch = parse(&state.user_data)?;
        let boot = if state.provisioned_with == Some(launch.bundle) { BootKind::Reboot } else { BootKind::First };
        let aws = Aws::new(&state.facts.region, imds.clone()).await;
        Ok(Some(Self { bucket: aws.bucket(&launch.bucket), facts: state.facts, launch, boot, store, imds, aws }))
    }
}

/// With the metadata service down, a node that has booted before is the node that it was.
pub async fn recall(imds: &Imds, path: &Path, forget: impl FnOnce() -> Result<()>) -> Result<Store> {
    let saved = Store::saved(path)?;
    let patience = Duration::from_secs(if saved.is_some() { 10 } else { 120 });
    match (read_metadata(imds, patience).await, saved) {
        (Ok((facts, user_data)), saved) => Store::for_instance(path, saved, facts, user_data, forget),
        (Err(_), Some(saved)) => Ok(saved),
        (Err(problem), None) => Err(problem),
    }
}

fn forget_secrets() -> Result<()> {
    for file in [&paths::config("kubelet.kubeconfig"), paths::ETCD_SERVERS] {
        files::if_present(fs::remove_file(file)).context(format!("removing {file}"))?;
    }
    for folder in [paths::PKI, paths::KUBELET_PKI] {
        files::if_present(fs::remove_dir_all(folder)).context(format!("removing {folder}"))?;
    }
    Ok(())
}

pub async fn read_metadata(imds: &Imds, patience: Duration) -> Result<(Facts, String)> {
    let read = async || Ok((imds.identity().await?, imds.user_data().await?));
    let (identity, user_data) = retry_for(patience, read).await?;
    let resolv_conf = if Path::new(UPSTREAM_RESOLV_CONF).exists() { UPSTREAM_RESOLV_CONF } else { "/etc/resolv.conf" };
    let facts = Facts {
        instance_id: identity.instance_id,
        instance_type: identity.instance_type,
        region: identity.region,
        zone: identity.availability_zone,
        private_ip: identity.private_ip,
        resolv_conf: resolv_conf.into(),
    };
    Ok((facts, String::from_utf8_lossy(&user_data.unwrap_or_default()).into_owned()))
}

pub fn parse(user_data: &str) -> Result<Launch> {
    Launch::parse(user_data.as_bytes()).map_err(|error| Problem::from(error).bad_input())
}
