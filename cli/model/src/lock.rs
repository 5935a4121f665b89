//! `berth.lock`: what would otherwise drift between two renderings of one file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use berth_shared::{
    digest::Digest, etcd::Place, partition::Partition, programs::Programs, user_data::Late, versioned::Versioned,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Cluster, group::Architecture, network::DEFAULT_ZONES},
    credentials::random,
    error::Error,
    packages::Download,
    read::without_bom,
    render::{Binary, Origin},
};

pub const LOCK_FILE: &str = "berth.lock";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lock {
    pub cluster_name: String,
    pub region: String,
    /// Tells this cluster from any earlier or later one of the same name.
    pub cluster_id: String,
    /// By [`Architecture::name`].
    pub agents: BTreeMap<String, LockedAgent>,
    /// The zones of the default subnets.
    pub zones: Vec<String>,
    /// By [`ImageSource::key`].
    pub images: BTreeMap<String, Image>,
    /// By upstream URL.
    pub downloads: BTreeMap<String, Digest>,
    /// By upstream URL. Only `berth-agent prefetch` reads it.
    #[serde(default)]
    pub programs: BTreeMap<String, Programs>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eks: Option<ExistingEks>,
    /// The IAM principal that administers a new EKS cluster whose file has no `access`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub administrator: Option<String>,
    /// A copy of the etcd record's, by member.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub etcd: BTreeMap<String, Place>,
}

impl Versioned for Lock {
    const NAME: &str = "lock file";
    const VERSION: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockedAgent {
    pub version: String,
    pub sha256: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub id: String,
    /// A mapping under any other name would add a disk, and leave the root as it is.
    pub root_device: String,
}

/// What nodes must know of an EKS cluster that berth did not create.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExistingEks {
    pub name: String,
    pub endpoint: String,
    /// The CA's certificate, in base64.
    pub authority: String,
    pub service_cidr: Ipv4Net,
    pub security_group: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImageSource {
    Id(String),
    SsmParameter(String),
}

impl ImageSource {
    pub fn key(&self) -> &str {
        let (Self::Id(key) | Self::SsmParameter(key)) = self;
        key
    }
}

/// Something that the cluster uses and the lock does not pin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Need {
    Agent(Architecture),
    Zones,
    Image(ImageSource),
    Download(Download),
    /// An existing cluster, by name.
    Eks(String),
    Administrator,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(architecture) => write!(f, "the agent for {}", architecture.name()),
            Self::Eks(name) => write!(f, "the EKS cluster {name}"),
            Self::Administrator => f.write_str("the EKS cluster's administrator"),
            Self::Zones => f.write_str("the availability zones"),
            Self::Image(source) => write!(f, "the image {}", source.key()),
            Self::Download(download) => f.write_str(&download.url),
        }
    }
}

impl Lock {
    /// With a new cluster id, and nothing pinned.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster_name: cluster.name().to_owned(),
            region: cluster.region().to_owned(),
            cluster_id: hex::encode(random::<8>()),
            agents: BTreeMap::new(),
            eks: None,
            administrator: None,
            etcd: BTreeMap::new(),
            zones: Vec::new(),
            images: BTreeMap::new(),
            downloads: BTreeMap::new(),
            programs: cluster.programs(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let lock = Self::from_json_whole(without_bom(bytes)).map_err(|cause| Error::stored(LOCK_FILE, cause))?;
        // The id goes into user-data, object keys and IAM patterns, where a symbol would mean something.
        if lock.cluster_id.is_empty() || !lock.cluster_id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(Error::Damaged { file: LOCK_FILE.into(), cause: "the clusterId is not hexadecimal".into() });
        }
        Ok(lock)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_json()
    }

    pub fn needs(&self, cluster: &Cluster) -> Result<Vec<Need>, Error> {
        let locked = format!("{} in {}", self.cluster_name, self.region);
        let wanted = format!("{} in {}", cluster.name(), cluster.region());
        if locked != wanted {
            return Err(Error::ForeignLock { locked, wanted });
        }
        let mut needs = Vec::new();
        let agents = cluster.architectures().into_iter().filter(|wanted| !self.agents.contains_key(wanted.name()));
        needs.extend(agents.map(Need::Agent));
        if let Some(eks) = &cluster.eks {
            let is_pinned = eks.new.is_some() || self.eks.as_ref().is_some_and(|pinned| pinned.name == eks.name);
            needs.extend((!is_pinned).then(|| Need::Eks(eks.name.clone())));
            needs.extend((eks.needs_administrator() && self.administrator.is_none()).then_some(Need::Administrator));
        }
        needs.extend((self.zones.is_empty() && cluster.network.needs_pinned_zones()).then_some(Need::Zones));
        let images = images(cluster).into_iter().filter(|source| !self.images.contains_key(source.key()));
        needs.extend(images.cloned().map(Need::Image));
        let downloads = cluster.downloads().into_iter().filter(|file| !self.downloads.contains_key(&file.url));
        needs.extend(downloads.map(Need::Download));
        Ok(needs)
    }

    /// What nodes fetch from the bucket, agents first. The lock must lack nothing.
    pub fn binaries(&self, cluster: &Cluster) -> Vec<Binary> {
        let agent = |architecture: Architecture| Binary {
            name: "berth-agent".into(),
            digest: self.agents[architecture.name()].sha256,
            origin: Origin::Agent(architecture),
        };
        let file = |Download { name, url }| Binary { name, digest: self.downloads[&url], origin: Origin::Url(url) };
        cluster.architectures().into_iter().map(agent).chain(cluster.downloads().into_iter().map(file)).collect()
    }

    /// Drops the images and downloads that the cluster no longer uses, and names them. The programs follow the cluster.
    ///
    /// Zones stay: to choose them again could move the volumes.
    pub fn prune(&mut self, cluster: &Cluster) -> Vec<String> {
        self.programs = cluster.programs();
        let (images, downloads) = (images(cluster), cluster.downloads());
        let stale_images = self.images.extract_if(.., |key, _| images.iter().all(|source| source.key() != key));
        let stale_downloads = self.downloads.extract_if(.., |url, _| downloads.iter().all(|file| file.url != *url));
        stale_images.map(|(key, _)| key).chain(stale_downloads.map(|(url, _)| url)).collect()
    }

    /// Pins a marked stand-in, from which no node can boot.
    pub fn stand_in(&mut self, need: Need) {
        let zeros: Digest = "0".repeat(64).parse().expect("64 hex digits");
        match need {
            Need::Agent(architecture) => {
                let agent = LockedAgent { version: "preview".into(), sha256: zeros };
                self.agents.insert(architecture.name().into(), agent);
            }
            Need::Zones => self.set_zones(["a", "b", "c"].map(|letter| format!("{}{letter}", self.region)).into()),
            Need::Image(source) => {
                let id = if let ImageSource::Id(id) = &source { id } else { "ami-00000000000000000" };
                self.images.insert(source.key().into(), Image { id: id.into(), root_device: "/dev/sda1".into() });
            }
            Need::Download(file) => drop(self.downloads.insert(file.url, zeros)),
            Need::Eks(name) => {
                self.eks = Some(ExistingEks {
                    name,
                    endpoint: Late::EksEndpoint.stand_in(),
                    authority: Late::EksAuthority.stand_in(),
                    service_cidr: Ipv4Net::new_assert([172, 20, 0, 0].into(), 16),
                    security_group: "sg-00000000000000000".into(),
                });
            }
            Need::Administrator => {
                let partition = Partition::of(&self.region).name;
                self.administrator = Some(format!("arn:{partition}:iam::000000000000:role/preview"));
            }
        }
    }

    pub fn set_zones(&mut self, mut available: Vec<String>) {
        available.sort();
        available.truncate(DEFAULT_ZONES);
        self.zones = available;
    }
}

impl Cluster {
    pub fn architectures(&self) -> BTreeSet<Architecture> {
        self.groups.iter().map(|group| group.architecture).collect()
    }

    fn programs(&self) -> BTreeMap<String, Programs> {
        let mut all = BTreeMap::new();
        for group in &self.groups {
            for release in self.catalogue.releases(&group.role, group.architecture) {
                let programs = Programs {
                    architecture: group.architecture.name().into(),
                    is_archive: release.is_archive,
                    names: release.programs.iter().map(ToString::to_string).collect(),
                };
                all.extend(release.url.map(|url| (url, programs)));
            }
        }
        all
    }
}

fn images(cluster: &Cluster) -> BTreeSet<&ImageSource> {
    cluster.groups.iter().map(|group| &group.image).collect()
}
