//! All that a member asks of the machine that it runs on, and through it of the bucket and of etcd.

use std::path::{Path, PathBuf};

use berth_plan::decide::member::RecordLookup;
use berth_shared::{bucket::Layout, snapshot::Snapshot, spec::UnitCommand};

use super::record_in;
use crate::{
    aws::s3::Bucket,
    host::{
        etcd::{Gateway, Https},
        snapshot,
        systemd::Systemd,
    },
    problem::Result,
};

pub trait Machine {
    type Gateway: Gateway;

    async fn record(&self) -> RecordLookup;
    async fn get(&self, key: &str) -> Result<Vec<u8>>;
    async fn put(&self, key: &str, body: Vec<u8>) -> Result<()>;
    /// False if the object was there already.
    async fn create(&self, key: &str, body: Vec<u8>) -> Result<bool>;

    fn gateway(&self) -> Self::Gateway;

    /// Where a file is that has this path on a node.
    fn locate(&self, path: &str) -> PathBuf;
    async fn run_unit(&self, command: UnitCommand, unit: &str) -> Result<()>;
    fn journal(&self, line: &str);

    /// Puts a verified copy on the volume.
    async fn stage(&self, snapshot: &Snapshot) -> Result<PathBuf>;
    /// Makes a data folder of it, with these arguments to `etcdutl`.
    async fn unpack(&self, staged: &Path, arguments: Vec<String>) -> Result<PathBuf>;
}

pub struct ThisMachine<'a> {
    pub bucket: &'a Bucket,
    pub layout: &'a Layout,
}

impl Machine for ThisMachine<'_> {
    type Gateway = Https;

    async fn record(&self) -> RecordLookup {
        record_in(self.get(&self.layout.etcd_record()).await)
    }

    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.bucket.get(key).await
    }

    async fn put(&self, key: &str, body: Vec<u8>) -> Result<()> {
        self.bucket.put(key, body).await
    }

    async fn create(&self, key: &str, body: Vec<u8>) -> Result<bool> {
        self.bucket.create(key, body).await
    }

    fn gateway(&self) -> Https {
        Https::AS_MEMBER
    }

    fn locate(&self, path: &str) -> PathBuf {
        path.into()
    }

    async fn run_unit(&self, command: UnitCommand, unit: &str) -> Result<()> {
        Systemd::connect().await?.run(command, unit).await
    }

    fn journal(&self, line: &str) {
        eprintln!("{line}");
    }

    async fn stage(&self, snapshot: &Snapshot) -> Result<PathBuf> {
        snapshot::stage(self.bucket, self.layout, snapshot).await
    }

    async fn unpack(&self, staged: &Path, arguments: Vec<String>) -> Result<PathBuf> {
        snapshot::unpack(staged, arguments).await
    }
}
