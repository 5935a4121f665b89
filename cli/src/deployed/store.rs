//! The cluster's place in its bucket.

use berth_model::Cluster;
use berth_shared::bucket::Layout;

use super::Deployed;
use crate::{
    aws::{Aws, Bucket},
    error::Problem,
};

#[derive(Clone)]
pub struct Store {
    pub bucket: Bucket,
    pub layout: Layout,
}

impl Store {
    pub fn find(aws: &Aws, cluster: &Cluster, cluster_id: &str, deployed: &Deployed) -> Result<Self, Problem> {
        Ok(Self { bucket: aws.bucket(&deployed.resolve(&cluster.bucket())?), layout: cluster.layout(cluster_id) })
    }
}
