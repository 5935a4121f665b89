//! The cluster's folder in each of its revisions, and the commands that operators run in it.

use std::{cell::RefCell, collections::BTreeMap, sync::LazyLock};

use anyhow::Result;
use berth_model::{Cluster, Credentials, DataKey, Lock, Rendered, credentials::Material};
use berth_shared::{bucket::Layout, sealed::Secret, spec::RoleKind};
use time::OffsetDateTime;

use super::{aws::Aws, say, world};
use crate::{
    deploy::{
        Options, Target,
        recovery::{self, Recovery},
    },
    deployed::Deployed,
    local::folder::Folder,
};

const ID: &str = "0123456789ab";
const KEY: &str = "arn:aws:kms:eu-west-1:111122223333:key/11111111-1111-1111-1111-111111111111";
pub const MACHINES: [&str; 2] = ["m6i.large", "m7i.large"];

pub static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new("", "demo", ID));

pub static LOCK: LazyLock<Lock> = LazyLock::new(|| {
    let cluster = File::default().cluster();
    let mut lock = Lock { cluster_id: ID.into(), ..Lock::new(&cluster) };
    lock.needs(&cluster).unwrap().into_iter().for_each(|need| lock.stand_in(need));
    lock
});

static CREDENTIALS: LazyLock<Credentials> = LazyLock::new(|| {
    let key = |role| (role, DataKey { kms_key_arn: KEY.into(), plaintext: Secret::new(vec![7; 32]), wrapped: vec![7] });
    let (cluster, keys) = (File::default().cluster(), RoleKind::ALL.map(key).into());
    Credentials::generate(&cluster, ID, Material::default(), &keys, OffsetDateTime::now_utc()).unwrap()
});

thread_local! {
    static READ: RefCell<BTreeMap<File, Cluster>> = RefCell::default();
    static RENDERED: RefCell<BTreeMap<(File, String), Rendered>> = RefCell::default();
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub members: usize,
    /// Of every group, so that a change to it rolls them all.
    pub machine: &'static str,
}

#[derive(Debug, Clone)]
pub enum Command {
    Plan,
    Apply,
    Roll(Vec<String>),
    /// With the subnet to move to.
    Replace(Vec<String>, Option<&'static str>),
    Recover(Recovery),
}

impl Default for File {
    fn default() -> Self {
        Self { members: 3, machine: MACHINES[0] }
    }
}

impl File {
    fn text(self) -> String {
        let Self { members, machine } = self;
        format!(
            "{{ apiVersion: berth/v1, clusterName: demo, region: eu-west-1, kubernetesVersion: 1.34.3, \
             s3URI: 's3://bucket', kmsKeyArn: '{KEY}', podNetwork: preinstalled, \
             addons: {{ cloudController: false, coredns: false }}, \
             etcd: {{ count: {members}, instanceType: {machine} }}, controller: {{ instanceType: {machine} }}, \
             worker: {{ nodePools: [{{ name: main, count: 1, instanceType: {machine} }}] }} }}"
        )
    }

    pub fn cluster(self) -> Cluster {
        let read = || berth_model::read("cluster.yaml", self.text().as_bytes(), &[]).unwrap().cluster;
        READ.with_borrow_mut(|known| known.entry(self).or_insert_with(read).clone())
    }
}

/// [`berth_model::render`], remembered: it is pure, and would take most of a seed's time.
pub fn render(cluster: &Cluster, lock: &Lock, credentials: &Credentials) -> Result<Rendered, berth_model::Error> {
    const MOST_REMEMBERED: usize = 500;
    let inputs = (world(|world| world.run().file), format!("{:?}", lock.etcd));
    RENDERED.with_borrow_mut(|known| {
        if known.len() > MOST_REMEMBERED {
            known.clear();
        }
        if !known.contains_key(&inputs) {
            known.insert(inputs.clone(), berth_model::render(cluster, lock, credentials)?);
        }
        Ok(known[&inputs].clone())
    })
}

impl Command {
    /// As the command of that name does once it has read the folder, with `--yes`.
    pub async fn run(self, file: File) -> Result<()> {
        let folder = Folder { cluster: file.cluster(), source: file.text().into(), dir: "/nonexistent".into() };
        let aws = Aws::default();
        let deployed = Deployed::read(&aws, &folder.cluster).await?;
        let mut target = Target::new(folder, aws, LOCK.clone(), CREDENTIALS.clone(), deployed)?;
        let options = Options { assume_yes: true, ..Options::default() };
        let work = async |target: &mut Target| match &self {
            Self::Plan => target.plan(&options).await.map(|entries| entries.iter().for_each(say)),
            Self::Apply => target.converge(&options).await.map(drop),
            Self::Roll(groups) => {
                target.roll(&Options { only: target.groups_named(groups)?, ..options }).await.map(drop)
            }
            Self::Replace(names, subnet) => target.replace_members(names, *subnet, options).await,
            Self::Recover(recovery) => recovery::run(target, *recovery, &options).await.map(drop),
        };
        target.leased("in a simulation", work).await
    }
}
