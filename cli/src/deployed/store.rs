//! The cluster's place in its bucket.

use std::time::Duration;

use anyhow::Result;
use berth_model::Cluster;
use berth_shared::bucket::Layout;

use super::Deployed;
use crate::{
    aws::{Aws, Bucket},
    error::Problem,
};

/// How often a compare-and-swap may lose before someone else is clearly at work.
const SWAP_ATTEMPTS: u32 = 10;

#[derive(Clone)]
pub struct Store {
    pub bucket: Bucket,
    pub layout: Layout,
}

impl Store {
    pub fn find(aws: &Aws, cluster: &Cluster, cluster_id: &str, deployed: &Deployed) -> Result<Self, Problem> {
        Ok(Self { bucket: aws.bucket(&deployed.resolve(&cluster.bucket())?), layout: cluster.layout(cluster_id) })
    }

    /// Compare-and-swap. `decide` returns the bytes to write, if any, and is asked again after a lost race.
    pub async fn revise(&self, key: &str, decide: impl Fn(Option<&[u8]>) -> Result<Option<Vec<u8>>>) -> Result<()> {
        for attempt in 1..=SWAP_ATTEMPTS {
            let (bytes, etag) = self.bucket.get(key).await?.map(|object| (object.bytes, object.etag)).unzip();
            let Some(next) = decide(bytes.as_deref())? else { return Ok(()) };
            if self.bucket.swap(key, etag.as_deref(), next).await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50) * attempt).await;
        }
        let problem = Problem::failed(format!("someone else keeps changing {}", self.bucket.uri(key)));
        Err(problem.remedy("let the other berth command finish, and run this one again").into())
    }
}
