//! A control plane that EKS runs: a new one, or one that exists already.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;

use super::network::{Network, Subnet, Zone};
use crate::{
    diagnostic::Severity,
    file::{File, eks},
    read::{findings::Findings, tree::Path},
};

/// On EKS this group is a policy, not a name that an access entry may give.
const MASTERS: &str = "system:masters";
const RESERVED_USERS: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];
const PRIVATE_RANGES: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

#[derive(Debug, Clone)]
pub struct Eks {
    pub name: String,
    /// `None` for a cluster that exists already.
    pub new: Option<NewEks>,
    pub access: Vec<AccessEntry>,
}

#[derive(Debug, Clone)]
pub struct NewEks {
    pub role: Option<String>,
    pub security_groups: Vec<String>,
    pub subnets: Vec<Subnet>,
    pub public_sources: Vec<Ipv4Net>,
}

#[derive(Debug, Clone)]
pub struct AccessEntry {
    pub arn: String,
    pub username: Option<String>,
    pub groups: Vec<String>,
    pub is_admin: bool,
}

impl Eks {
    pub fn resolve(file: &File, network: &Network, findings: &mut Findings<'_>) -> Option<Self> {
        let eks = file.eks.as_ref()?;
        for key in ["etcd", "controller", "apiEndpoints", "podCIDR"] {
            refuse(findings, key, "has no effect, since EKS runs the control plane and the pod network");
        }
        refuse(findings, "dnsServiceIP", "is for EKS to choose; kubelet.config.clusterDNS sends pods elsewhere");
        let pools = (0..file.worker.node_pools.len()).map(|index| format!("worker.nodePools.{index}.kubeProxy"));
        for key in pools.chain(["kubeProxy".to_owned()]) {
            refuse(findings, &key, "has no effect, since kube-proxy is an add-on of EKS's");
        }
        if file.kms_key_arn.is_some() {
            findings.no_effect(&Path::of("kmsKeyArn"), "with EKS, berth has no secret to seal");
        }
        if eks.existing {
            check_existing(network, findings);
        }
        let access = access(file, findings);
        if !eks.existing && !access.is_empty() && !access.iter().any(|entry| entry.is_admin) {
            let message =
                "names no administrator, and the cluster's creator is none: nobody could grant rights or apply add-ons";
            let remedy = format!("add an entry with `groups: [{MASTERS}]` for whoever runs berth apply");
            findings.add(Severity::Warning, &Path::of("access"), "no-admin", message, remedy);
        }
        Some(Self {
            name: file.kubernetes_name().to_owned(),
            new: (!eks.existing).then(|| NewEks::resolve(eks, network, findings)),
            access,
        })
    }

    /// A new cluster that nobody could administer gets an entry for whoever locks it.
    pub fn needs_administrator(&self) -> bool {
        self.new.is_some() && self.access.is_empty()
    }
}

impl NewEks {
    fn resolve(eks: &eks::Eks, network: &Network, findings: &mut Findings<'_>) -> Self {
        let (path, private) = (Path::of("eks.subnets"), network.of_kind(true));
        let subnets = match eks.subnets.as_slice() {
            [] if spans_two_zones(&private) => private,
            [] => network.subnets.clone(),
            names => network.find(names, &path, findings),
        };
        if Network::is_read(findings) && !spans_two_zones(&subnets) {
            findings.error(&path, "zones", "EKS needs subnets in two zones", "add a subnet in another zone");
        }
        let services = network.service_cidr;
        let is_private =
            PRIVATE_RANGES.iter().any(|range| range.parse().is_ok_and(|all: Ipv4Net| all.contains(&services)));
        if !is_private || !(12..=24).contains(&services.prefix_len()) {
            let remedy = format!("give a /12 to a /24 inside one of {}", PRIVATE_RANGES.join(", "));
            findings.error(&Path::of("serviceCIDR"), "range", "is not a range that EKS takes", remedy);
        }
        Self {
            role: eks.role_arn.as_ref().map(ToString::to_string),
            security_groups: eks.security_group_ids.iter().map(ToString::to_string).collect(),
            public_sources: match &eks.public_access {
                Some(sources) => sources.iter().map(|cidr| cidr.0).collect(),
                None => vec![Ipv4Net::default()],
            },
            subnets,
        }
    }
}

/// A subnet that is given by its id alone may be in any zone.
fn spans_two_zones(subnets: &[Subnet]) -> bool {
    subnets.iter().skip(1).any(|subnet| subnet.zone != subnets[0].zone || subnet.zone == Zone::Unknown)
}

fn check_existing(network: &Network, findings: &mut Findings<'_>) {
    for key in ["eks.roleArn", "eks.securityGroupIds", "eks.subnets", "eks.publicAccessCIDRs", "serviceCIDR"] {
        refuse(findings, key, "has no effect, since berth does not change an existing EKS cluster");
    }
    if network.vpc.is_none() && findings.is_read(&Path::of("vpc")) {
        let remedy = "name it and its subnets, starting with --set vpc.id=vpc-…";
        findings.error(&Path::of("eks.existing"), "missing", "the nodes must be in the cluster's own VPC", remedy);
    }
}

fn refuse(findings: &mut Findings<'_>, key: &str, why: &str) {
    if findings.is_given(&Path::of(key)) {
        findings.error(&Path::of(key), "conflict", why, format!("remove it, for instance with --set {key}=null"));
    }
}

fn access(file: &File, findings: &mut Findings<'_>) -> Vec<AccessEntry> {
    let mut entries = Vec::new();
    for (index, person) in file.identity.access.iter().enumerate() {
        let path = Path::of("access").at(index);
        let mut groups: BTreeSet<_> = person.groups.iter().map(ToString::to_string).collect();
        let is_admin = groups.remove(MASTERS);
        let username = person.username.as_ref().map(ToString::to_string);
        if let Some(prefix) = RESERVED_USERS.iter().find(|prefix| username.iter().any(|name| name.starts_with(*prefix)))
        {
            let message = format!("EKS reserves the names that start with {prefix}");
            findings.error(&path.at("username"), "reserved", message, "choose another, or remove it");
        }
        entries.push(AccessEntry {
            arn: person.arn.to_string(),
            username,
            groups: groups.into_iter().collect(),
            is_admin,
        });
    }
    entries
}
