//! The cluster's add-ons: berth's own manifests, upstream's, and the operator's.

mod cloud_controller;
mod coredns;
mod flannel;
mod objects;
mod rights;
mod templates;
mod upstream;

use std::{collections::BTreeMap, net::Ipv4Addr};

use berth_shared::{
    manifests,
    spec::{self, RoleKind},
};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use self::templates::Additions;
use crate::{
    cluster::{Cluster, check_unique, group::Group, network::Network},
    diagnostic::Severity,
    file::{File, PodNetwork, Switch},
    lock::Lock,
    packages::{self, Download, Version},
    read::{findings::Findings, tree::Path},
};

const SYSTEM: &str = "kube-system";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// On EKS, marks the pool that runs the add-ons that call AWS.
const ADDON_POOL: &str = "berth/addons";

#[derive(Debug, Clone)]
pub struct Addons {
    manifests: Vec<Unpinned>,
    pub templates: Additions,
}

/// A manifest, before the lock has given the digests of its files.
#[derive(Debug, Clone)]
struct Unpinned {
    urls: Vec<String>,
    manifest: spec::Manifest,
}

impl Unpinned {
    fn own(name: &str, objects: Vec<Value>) -> Self {
        let manifest = spec::Manifest { name: name.into(), namespace: SYSTEM.into(), objects, ..Default::default() };
        Self { urls: Vec::new(), manifest }
    }
}

/// What add-ons must know about the cluster.
struct Setting<'a> {
    file: &'a File,
    /// The cluster's name in Kubernetes's tags.
    name: String,
    minor: u32,
    pod_cidr: Ipv4Net,
    dns_service_ip: Ipv4Addr,
}

impl Addons {
    /// Also gives the groups the kubelet settings and the rights that the add-ons need.
    pub fn resolve(file: &File, network: &Network, groups: &mut [Group], findings: &mut Findings<'_>) -> Self {
        let version = file.kubernetes_version.as_deref().and_then(Version::parse).unwrap_or(packages::KUBERNETES);
        let setting = Setting {
            file,
            name: file.kubernetes_name().to_string(),
            minor: version.1,
            pod_cidr: network.pod_cidr,
            dns_service_ip: network.dns_service_ip,
        };
        check_pod_network(file, findings);
        if file.pod_network() == PodNetwork::AmazonVpc {
            use_vpc_addresses(&setting, groups);
        }
        let mut manifests = match file.eks {
            Some(_) => Vec::new(),
            None => setting.defaults(groups),
        };
        manifests.extend(upstream::optional(&setting, groups, findings));
        manifests.extend(operator_s(file, findings));
        Self { manifests, templates: Additions::resolve(file, groups, findings) }
    }

    /// What the lock must pin, and `apply` must mirror to the bucket.
    pub fn downloads(&self) -> Vec<Download> {
        let download = |name: &str, url: &String| Download { name: format!("{name} manifest"), url: url.clone() };
        self.manifests.iter().flat_map(|it| it.urls.iter().map(move |url| download(&it.manifest.name, url))).collect()
    }

    pub fn pinned(&self, lock: &Lock) -> spec::Addons {
        let pin = |unpinned: &Unpinned| spec::Manifest {
            files: unpinned.urls.iter().map(|url| lock.downloads[url]).collect(),
            ..unpinned.manifest.clone()
        };
        spec::Addons { manifests: self.manifests.iter().map(pin).collect() }
    }
}

impl Cluster {
    /// The lock must lack nothing.
    pub fn manifests(&self, lock: &Lock) -> Vec<spec::Manifest> {
        self.addons.pinned(lock).manifests
    }
}

impl Setting<'_> {
    /// The add-ons that EKS would bring itself.
    fn defaults(&self, groups: &mut [Group]) -> Vec<Unpinned> {
        let addons = &self.file.addons.addons;
        let mut manifests = Vec::from_iter(match self.file.pod_network() {
            PodNetwork::Flannel => Some(flannel::manifest(self, &addons.flannel.clone().unwrap_or_default())),
            PodNetwork::Canal => Some(upstream::canal(self)),
            PodNetwork::AmazonVpc => Some(upstream::amazon_vpc(self)),
            PodNetwork::None | PodNetwork::Preinstalled => None,
        });
        if let Some(settings) = Switch::settings(&addons.cloud_controller, true) {
            cloud_controller::amend(self, groups);
            manifests.push(cloud_controller::manifest(self, &settings));
        }
        manifests.extend(Switch::settings(&addons.coredns, true).map(|settings| coredns::manifest(self, &settings)));
        manifests
    }

    /// The environment of a container that calls AWS.
    fn aws_environment(&self) -> BTreeMap<String, String> {
        let mut environment = BTreeMap::from([("AWS_REGION".to_owned(), self.file.region.to_string())]);
        let Some(proxy) = &self.file.host.proxy else { return environment };
        let urls = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)];
        environment.extend(urls.iter().filter_map(|(name, url)| Some((name.to_string(), url.as_ref()?.to_string()))));
        // Instance metadata, and the API by whichever address.
        let direct = ["127.0.0.1", "169.254.169.254", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"];
        let direct: Vec<_> = direct.into_iter().chain(proxy.no_proxy.iter().map(|host| &**host)).collect();
        environment.insert("NO_PROXY".into(), direct.join(","));
        environment
    }
}

fn check_pod_network(file: &File, findings: &mut Findings<'_>) {
    let (addons, chosen, path) = (&file.addons.addons, file.pod_network(), Path::of("addons"));
    let networks = [
        ("flannel", PodNetwork::Flannel, addons.flannel.is_some()),
        ("canal", PodNetwork::Canal, addons.canal.is_some()),
        ("amazonVpc", PodNetwork::AmazonVpc, addons.amazon_vpc.is_some()),
    ];
    for (key, ..) in networks.iter().filter(|(_, network, is_given)| *is_given && *network != chosen) {
        findings.no_effect(&path.at(*key), &format!("podNetwork is not {key}"));
    }
    if file.eks.is_none() {
        return;
    }
    if matches!(chosen, PodNetwork::Flannel | PodNetwork::Canal) {
        let message = "needs a range of pod addresses on each Node, which EKS does not give";
        findings.error(&Path::of("podNetwork"), "eks", message, "--set podNetwork=amazonVpc");
    } else if chosen != PodNetwork::AmazonVpc && file.eks.as_ref().is_some_and(|eks| !eks.existing) {
        let message = "EKS still installs its own pod network, for which the nodes now have no rights";
        findings.add(
            Severity::Warning,
            &Path::of("podNetwork"),
            "eks",
            message,
            "delete the DaemonSet kube-system/aws-node once the cluster exists",
        );
    }
    let of_eks = [
        ("amazonVpc", addons.amazon_vpc.is_some() && chosen == PodNetwork::AmazonVpc),
        ("coredns", addons.coredns.as_ref().is_some_and(|switch| !matches!(switch, Switch::Plain(true)))),
        ("cloudController", addons.cloud_controller.as_ref().is_some_and(|it| !matches!(it, Switch::Plain(true)))),
    ];
    for (key, _) in of_eks.iter().filter(|(_, is_given)| *is_given) {
        findings.no_effect(&path.at(*key), "EKS runs its own");
    }
}

fn use_vpc_addresses(setting: &Setting<'_>, groups: &mut [Group]) {
    let policy = rights::vpc_cni(setting);
    for group in groups {
        let Some(node) = group.role.node_mut() else { continue };
        // Pods are not in podCIDR, so kube-proxy would take them all for strangers and hide their addresses.
        node.kube_proxy_config.entry("clusterCIDR").or_insert(Value::Null);
        if !group.managed_policies.contains(&policy) {
            group.managed_policies.push(policy.clone());
        }
        group.rights.extend(rights::vpc_cni_limits(setting));
    }
}

/// Gives `rights` to the group that runs the add-ons that call AWS, and returns what places a Deployment there.
///
/// With a hop limit of 1, only a pod on the host's network can use its node's role.
fn place(groups: &mut [Group], rights: Vec<Value>) -> Option<Value> {
    let is_home = |group: &&mut Group| group.role.node().is_some() && group.size.min > 0;
    let group = groups.iter_mut().find(is_home)?;
    group.rights.extend(rights);
    let is_controller = group.role.kind() == RoleKind::Controller;
    let node = group.role.node_mut()?;
    if !is_controller {
        node.labels.insert(ADDON_POOL.into(), String::new());
    }
    let taints = node.taints.iter().map(|taint| taint.key.as_str()).chain(is_controller.then_some(CONTROL_PLANE));
    let tolerations: Vec<_> = taints.map(objects::toleration).collect();
    let label = if is_controller { CONTROL_PLANE } else { ADDON_POOL };
    let pod = json!({ "hostNetwork": true, "nodeSelector": { label: "" }, "tolerations": tolerations });
    // A new pod could not start beside the old one, which holds its ports.
    let strategy = json!({ "type": "Recreate", "rollingUpdate": null });
    Some(json!({ "spec": { "replicas": group.size.min.min(2), "strategy": strategy, "template": { "spec": pod } } }))
}

fn operator_s(file: &File, findings: &mut Findings<'_>) -> Vec<Unpinned> {
    let (listed, path) = (&file.addons.manifests, Path::of("manifests"));
    check_unique(listed.iter().map(|manifest| &manifest.name), &path, "name", findings);
    let mut resolved = Vec::new();
    for (index, manifest) in listed.iter().enumerate() {
        let path = path.at(index);
        if manifest.content.is_some() == manifest.url.is_some() {
            findings.error(&path, "manifest", "needs either content or url", "give one of the two");
        }
        let objects = manifest.content.as_ref().map(|text| read_inline(text, &path.at("content"), findings));
        let mut unpinned = Unpinned::own(&manifest.name, objects.unwrap_or_default());
        unpinned.manifest.namespace = "default".into();
        unpinned.urls.extend(manifest.url.as_ref().map(ToString::to_string));
        resolved.push(unpinned);
    }
    resolved
}

fn read_inline(text: &str, path: &Path, findings: &mut Findings<'_>) -> Vec<Value> {
    let refuse = |error: manifests::ManifestError| {
        findings.error(path, "manifest", error.to_string(), "give Kubernetes objects, with `---` lines between them");
    };
    let objects = manifests::parse(text.as_bytes()).map_err(refuse).unwrap_or_default();
    if objects.iter().any(|it| it["kind"] == "Secret" && (it["data"].is_object() || it["stringData"].is_object())) {
        let message = "holds a Secret, which berth stores unsealed in the bucket or in user-data";
        findings.add(Severity::Warning, path, "secret", message, "create the Secret with kubectl");
    }
    objects
}
