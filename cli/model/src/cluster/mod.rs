//! A checked cluster: the file with its defaults filled in and its references followed.

mod checks;
mod cloud_config;
pub(crate) mod control_plane;
pub(crate) mod disk;
pub(crate) mod eks;
pub(crate) mod endpoint;
pub(crate) mod etcd;
pub(crate) mod group;
pub(crate) mod host;
pub(crate) mod identity;
pub(crate) mod network;
pub(crate) mod node;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};

use berth_shared::{
    bucket::Layout,
    partition::Partition,
    spec::{Controller, Role},
};

pub(crate) use self::checks::check_unique;
use self::{
    checks::{check_region, check_tag_key},
    eks::Eks,
    endpoint::Endpoints,
    group::Group,
    network::Network,
};
use crate::{
    addons::Addons,
    diagnostic::Severity,
    file::File,
    packages::{self, Catalogue, Download, Version},
    read::{findings::Findings, tree::Path},
};

/// The agent's flags and configuration files need this much.
pub(crate) const OLDEST_KUBERNETES: Version = Version(1, 31, 0);
/// The first whose restore can raise the revision.
const OLDEST_ETCD: Version = Version(3, 5, 10);
/// AWS allows 50 tags on a resource, and berth adds some.
const MAX_STACK_TAGS: usize = 40;

#[derive(Debug, Clone)]
pub struct Cluster {
    name: String,
    region: String,
    is_protected: bool,
    /// `None` where the base stack makes it.
    pub(crate) existing_bucket: Option<String>,
    pub(crate) existing_key: Option<String>,
    folder: String,
    pub(crate) key_name: Option<String>,
    pub(crate) stack_tags: BTreeMap<String, String>,
    pub(crate) service_role: Option<String>,
    pub(crate) catalogue: Catalogue,
    pub(crate) network: Network,
    pub(crate) endpoints: Endpoints,
    pub(crate) plane: control_plane::Plane,
    pub(crate) addons: Addons,
    pub(crate) eks: Option<Eks>,
    /// etcd members, then the controllers, then the pools.
    pub(crate) groups: Vec<Group>,
}

impl Cluster {
    /// The result is fit to use only if no error was found.
    pub(crate) fn resolve(file: File, findings: &mut Findings<'_>) -> Self {
        if let Some(arn) = &file.kms_key_arn {
            check_region(arn, "kms", &file.region, &Path::of("kmsKeyArn"), findings);
        }
        check_tags(&file.stack_tags.entries, findings);
        let network = Network::resolve(&file, findings);
        let mut groups = group::resolve(&file, &network, findings);
        network.check_berths(&groups, findings);
        etcd::amend(&file, &mut groups, findings);
        snapshots::amend(&file, &mut groups, findings);
        host::amend(&file, &network, &mut groups, findings);
        let plane = control_plane::amend(&file, &mut groups, findings);
        identity::amend(&file, &mut groups, findings);
        let addons = Addons::resolve(&file, &network, &mut groups, findings);
        let location = file.s3_uri.as_ref().map(|uri| uri.trim_start_matches("s3://"));
        let location = location.map(|location| location.split_once('/').unwrap_or((location, "")));
        Self {
            name: file.cluster_name.to_string(),
            region: file.region.to_string(),
            is_protected: file.protect,
            existing_bucket: location.map(|(bucket, _)| bucket.to_owned()),
            existing_key: file.kms_key_arn.as_ref().map(ToString::to_string),
            folder: location.unwrap_or_default().1.to_owned(),
            key_name: file.key_name.as_ref().map(ToString::to_string),
            service_role: file.cloud_formation_role_arn.as_ref().map(ToString::to_string),
            catalogue: catalogue(&file, findings),
            endpoints: Endpoints::resolve(&file, &network, &groups, findings),
            eks: Eks::resolve(&file, &network, findings),
            network,
            stack_tags: file.stack_tags.entries,
            plane,
            addons,
            groups,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name by which Kubernetes and its add-ons know it.
    pub fn kubernetes_name(&self) -> &str {
        self.eks.as_ref().map_or(&self.name, |eks| &eks.name)
    }

    pub fn is_protected(&self) -> bool {
        self.is_protected
    }

    pub fn is_eks(&self) -> bool {
        self.eks.is_some()
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn kubernetes_version(&self) -> String {
        self.catalogue.kubernetes.to_string()
    }

    pub fn layout(&self, cluster_id: &str) -> Layout {
        Layout::new(&self.folder, &self.name, cluster_id)
    }

    /// The upstream files that nodes need and the image lacks.
    pub fn downloads(&self) -> Vec<Download> {
        let releases = self.groups.iter().flat_map(|group| self.catalogue.releases(&group.role, group.architecture));
        let downloads = releases.filter_map(|release| Some(Download { name: release.name.into(), url: release.url? }));
        downloads.chain(self.addons.downloads()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// `None` on EKS.
    pub(crate) fn controller(&self) -> Option<&Controller> {
        self.groups.iter().find_map(|group| match &group.role {
            Role::Controller(controller) => Some(&**controller),
            _ => None,
        })
    }

    pub(crate) fn partition(&self) -> Partition {
        Partition::of(&self.region)
    }
}

fn catalogue(file: &File, findings: &mut Findings<'_>) -> Catalogue {
    let mut version = |text: Option<&str>, key: &str, default: Version, oldest: Version| {
        let Some(version) = text.and_then(Version::parse) else { return default };
        let (path, remedy) = (Path::of(key), format!("use a current one: --set {key}={default}"));
        if version < oldest || version.0 != default.0 {
            findings.error(&path, "version", format!("berth runs {oldest} and later, not {version}"), remedy);
        } else if version.1 > default.1 + 1 {
            let message = format!("{version} is newer than this berth, whose settings it may not take");
            findings.add(Severity::Warning, &path, "version", message, remedy);
        }
        version
    };
    let (kubernetes, etcd) = (file.kubernetes_version.as_deref(), file.etcd.version.as_deref());
    Catalogue {
        kubernetes: version(kubernetes, "kubernetesVersion", packages::KUBERNETES, OLDEST_KUBERNETES),
        etcd: version(etcd, "etcd.version", packages::ETCD, OLDEST_ETCD),
        baked: file.binaries.baked.clone(),
    }
}

fn check_tags(tags: &BTreeMap<String, String>, findings: &mut Findings<'_>) {
    let path = Path::of("stackTags");
    if tags.len() > MAX_STACK_TAGS {
        findings.error(&path, "limit", format!("has {} tags", tags.len()), format!("give at most {MAX_STACK_TAGS}"));
    }
    tags.keys().for_each(|key| check_tag_key(key, &["aws:", "berth:"], &path, findings));
}
