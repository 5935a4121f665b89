//! Which instance this is, and what it was launched to be.

use std::{path::Path, time::Duration};

use berth_plan::facts::Facts;
use berth_shared::{report::BootKind, user_data::Launch};

use super::state::Store;
use crate::{
    aws::{Aws, imds::Imds, s3::Bucket},
    problem::{Problem, Result, retry_for},
};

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
    /// With the metadata service down, a node that has booted before is the node that it was.
    pub async fn identify() -> Result<Self> {
        let root = Path::new("/");
        let imds = Imds::from_environment()?;
        let saved = Store::saved(root)?;
        let patience = Duration::from_secs(if saved.is_some() { 10 } else { 120 });
        let store = match (read_metadata(&imds, patience).await, saved) {
            (Ok((facts, user_data)), saved) => Store::for_instance(root, saved, facts, user_data)?,
            (Err(_), Some(saved)) => saved,
            (Err(problem), None) => return Err(problem),
        };
        let state = store.get().clone();
        let launch = parse(&state.user_data)?;
        let boot = if state.provisioned_with == Some(launch.bundle) { BootKind::Reboot } else { BootKind::First };
        let aws = Aws::new(&state.facts.region, imds.clone()).await;
        Ok(Self { bucket: aws.bucket(&launch.bucket), facts: state.facts, launch, boot, store, imds, aws })
    }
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
