//! EKS's own user-data, `NodeConfig`, as the spec of an ordinary worker that has no bucket, bundle or stack.

mod containerd;
mod instance;
mod kubelet;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use berth_shared::{
    bucket::Layout,
    bundle,
    digest::Digest,
    sealed::SealedAssets,
    spec::{BIN_DIR, Join, Node, NodeGoal, NodeSpec, Overrides, Package, Role, Source, Tuning},
    user_data::Launch,
};
use ipnet::Ipv4Net;

use self::{containerd::Containerd, instance::Instance, kubelet::Kubelet};
use crate::{
    field::{Field, Ledger, Result},
    read::{self, Notice, Severity},
    value::{Place, Value},
};

pub const API_VERSION: &str = "node.eks.aws/v1alpha1";
/// Each `.yaml`, `.yml` or `.json` file here is one more NodeConfig, merged by name after the user-data's.
pub const DROP_INS: &str = "/etc/eks/nodeadm.d";
pub const DEADLINE_SECONDS: u64 = 900;

/// What the documents say so far. A later one overrides an earlier one, key by key.
#[derive(Default)]
struct Settings {
    name: Option<String>,
    endpoint: Option<String>,
    /// As PEM.
    authority: Option<String>,
    services: Option<Ipv4Net>,
    is_named_by_id: bool,
    kubelet: Kubelet,
    containerd: Containerd,
    instance: Instance,
}

#[derive(Debug)]
pub struct Worker {
    pub spec: NodeSpec,
    /// It carries the spec as its bundle.
    pub launch: Launch,
    /// Each key that has no effect.
    pub warnings: Vec<Notice>,
}

/// Only the merged documents need be complete. With `awaits_scripts`, the kubelet starts after the user-data's.
pub fn worker(documents: &[Result<Value>], instance_id: &str, awaits_scripts: bool) -> Result<Worker> {
    let (mut settings, ledger, mut last) = (Settings::default(), Ledger::default(), Place::default());
    for document in documents {
        let document = document.as_ref().map_err(|fault| Notice { severity: Severity::Error, ..fault.clone() })?;
        let root = ledger.root(document);
        settings.add(&root)?;
        root.leftovers().iter().for_each(|leftover| leftover.report(&[]));
        last = Place::of(&document.place.part);
    }
    let fault = |message: String| Notice { severity: Severity::Error, place: last.clone(), message };
    let missing = |key: &str| fault(format!("no NodeConfig gives `spec.cluster.{key}`"));
    let name = settings.name.take().ok_or_else(|| missing("name"))?;
    let endpoint = settings.endpoint.take().ok_or_else(|| missing("apiServerEndpoint"))?;
    let authority = settings.authority.take().ok_or_else(|| missing("certificateAuthority"))?;
    let services = settings.services.ok_or_else(|| missing("cidr"))?;

    let spec = settings.spec(name, services, instance_id);
    let packed = bundle::pack(&spec).map_err(|error| fault(error.to_string()))?;
    let launch = Launch {
        group: "eks".into(),
        stack: None,
        resource: String::new(),
        bucket: String::new(),
        layout: Layout::from_prefix(String::new()),
        agent: Digest::of(b""),
        bundle: Digest::of(&packed),
        inline_bundle: Some(packed),
        api_host: None,
        api_target_group: None,
        proxy: None,
        eks_endpoint: Some(endpoint),
        eks_authority: Some(authority),
        expressions: Vec::new(),
        has_cloud_config: awaits_scripts,
    };
    Ok(Worker { spec, launch, warnings: ledger.take_notices() })
}

impl Settings {
    fn add(&mut self, document: &Field<'_>) -> Result<()> {
        for (key, wanted) in [("apiVersion", API_VERSION), ("kind", "NodeConfig")] {
            if document.get(key).text()? != Some(wanted) {
                return Err(document.get(key).error(format!("must be {wanted}")));
            }
        }
        document.get("metadata").settle();
        let spec = document.get("spec").map()?;
        self.add_cluster(&spec.get("cluster").map()?)?;
        self.kubelet.add(&spec.get("kubelet").map()?)?;
        self.containerd.add(&spec.get("containerd").map()?)?;
        self.instance.add(&spec.get("instance").map()?)?;

        let gates = spec.get("featureGates").map()?;
        self.is_named_by_id = gates.get("InstanceIdNodeName").flag(self.is_named_by_id);
        if gates.get("FastImagePull").flag(false) {
            gates.get("FastImagePull").unsupported();
        }
        Ok(())
    }

    fn add_cluster(&mut self, cluster: &Field<'_>) -> Result<()> {
        let is_plain = |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        let name = |text: &str| is_plain(text, "-_").then(|| text.to_owned());
        set(&mut self.name, &cluster.get("name"), "letters, digits, hyphens and underscores", name)?;
        let url = |text: &str| (text.starts_with("https://") && is_plain(text, "-.:/")).then(|| text.to_owned());
        set(&mut self.endpoint, &cluster.get("apiServerEndpoint"), "an https:// URL", url)?;
        let pem = |text: &str| {
            String::from_utf8(read::base64(text.as_bytes())?).ok().filter(|pem| pem.contains("-----BEGIN CERTIFICATE"))
        };
        set(&mut self.authority, &cluster.get("certificateAuthority"), "a PEM certificate in base64", pem)?;
        let range = |text: &str| text.parse().ok().filter(|range: &Ipv4Net| range.prefix_len() <= 28);
        set(&mut self.services, &cluster.get("cidr"), "the Services' IPv4 range, such as 10.100.0.0/16", range)?;

        if cluster.get("enableOutpost").flag(false) {
            return Err(cluster
                .get("enableOutpost")
                .error("must be false: berth joins no local cluster on an Outpost"));
        }
        if given(&cluster.get("id"))?.is_some() {
            cluster.get("id").warn("is only for Outposts, and has no effect");
        }
        Ok(())
    }

    fn spec(self, name: String, services: Ipv4Net, instance_id: &str) -> NodeSpec {
        let Kubelet { config, mut flags, labels } = self.kubelet;
        if self.is_named_by_id {
            flags.entry("hostname-override".into()).or_insert(instance_id.into());
        }
        let mut host = self.instance.host();
        let node = Node {
            pod_cidr: Ipv4Net::default(),
            dns_service_ip: Ipv4Addr::from_bits(services.network().to_bits() + 10),
            labels,
            taints: Vec::new(),
            // No stack waits, and whether there is a pod network is the cluster's affair.
            wait_until: NodeGoal::Registered,
            join: Join::Eks { cluster: name.clone() },
            tuning: Tuning { pods_take_vpc_addresses: true, ecr_credentials: true, ..Tuning::default() },
            kubelet_flags: flags,
            kubelet_config: config,
            kube_proxy_config: Overrides::new(),
            containerd_config: self.containerd.config(&mut host),
        };
        NodeSpec {
            cluster_id: name.clone(),
            cluster_name: name,
            role: Role::Worker(node.into()),
            deadline_seconds: DEADLINE_SECONDS,
            packages: packages(),
            authorities: Default::default(),
            leaves: Default::default(),
            secrets: SealedAssets::new(String::new(), Vec::new()),
            host,
        }
    }
}

/// The VPC CNI brings its own plugins.
fn packages() -> Vec<Package> {
    let package = |programs: &[&str]| Package {
        name: programs[0].into(),
        source: Source::Image,
        directory: BIN_DIR.into(),
        programs: programs.iter().map(ToString::to_string).collect(),
    };
    vec![package(&["containerd", "containerd-shim-runc-v2"]), package(&["runc"]), package(&["kubelet"])]
}

/// Generators write `""` for what they leave unsaid.
fn given<'a>(field: &Field<'a>) -> Result<Option<&'a str>> {
    Ok(field.text()?.map(str::trim).filter(|text| !text.is_empty()))
}

fn set<T>(slot: &mut Option<T>, field: &Field<'_>, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<()> {
    if let Some(text) = given(field)? {
        *slot = Some(parse(text).ok_or_else(|| field.error(format!("must be {wanted}")))?);
    }
    Ok(())
}

/// Takes a map whose keys are for another program to judge.
fn inline(field: &Field<'_>) -> Result<Overrides> {
    field.map()?.settle();
    Ok(field.value().and_then(|map| map.to_json().as_object().cloned()).unwrap_or_default())
}

/// Maps merge, and anything else replaces. A null stays, to remove one of berth's own keys later.
fn merge(under: &mut Overrides, over: Overrides) {
    for (key, value) in over {
        match (under.get_mut(&key), value) {
            (Some(serde_json::Value::Object(old)), serde_json::Value::Object(new)) => merge(old, new),
            (_, value) => drop(under.insert(key, value)),
        }
    }
}
