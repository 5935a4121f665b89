//! The ways to the API: what each is called, what carries it, and who may use it.

use std::collections::BTreeMap;

use berth_shared::spec::RoleKind;
use ipnet::Ipv4Net;

use super::{
    check_unique,
    checks::check_region,
    group::Group,
    network::{Id, Network, Route, Subnet},
};
use crate::{
    file::{self, ApiEndpoint, File},
    read::{
        findings::{Findings, suggest},
        tree::Path,
    },
    stacks::{StackKind, logical_id},
};

const DEFAULT_NAME: &str = "default";
const DEFAULT_TTL: u32 = 300;

/// There are none on EKS.
#[derive(Debug, Clone, Default)]
pub struct Endpoints {
    pub all: Vec<Endpoint>,
    admin: usize,
    nodes: usize,
    /// The pools that name an endpoint of their own.
    pools: BTreeMap<StackKind, usize>,
}

#[derive(Debug, Clone)]
pub struct Endpoint {
    pub name: String,
    pub dns_name: Option<String>,
    pub carrier: Carrier,
    /// These two guard a new load balancer, or else the controllers themselves.
    pub sources: Vec<Ipv4Net>,
    pub security_groups: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Carrier {
    New(Balancer),
    TargetGroup(String),
    Classic(Id),
    /// The operator leads the name to the controllers.
    Unmanaged,
}

#[derive(Debug, Clone)]
pub struct Balancer {
    pub private: bool,
    /// It takes the first of these in each zone.
    pub subnets: Vec<Subnet>,
    pub hosted_zone: Option<Id>,
    pub ttl: u32,
}

impl Endpoints {
    pub fn resolve(file: &File, network: &Network, groups: &[Group], findings: &mut Findings<'_>) -> Self {
        let (listed, list) = (&file.network.api_endpoints, Path::of("apiEndpoints"));
        let admin = (&file.network.admin_endpoint, Path::of("adminAPIEndpointName"));
        let nodes = (&file.worker.api_endpoint_name, Path::of("worker.apiEndpointName"));
        let pools = file.worker.node_pools.iter().enumerate().filter(|(_, pool)| pool.api_endpoint_name.is_some());
        let pools = pools.map(|(index, pool)| {
            let path = Path::of("worker.nodePools").at(index).at("apiEndpointName");
            (StackKind::Pool(pool.name.to_string()), (&pool.api_endpoint_name, path))
        });
        if file.eks.is_some() {
            let choices = [admin, nodes].into_iter().chain(pools.map(|(_, choice)| choice));
            for (_, path) in choices.filter(|(name, _)| name.is_some()) {
                findings.error(&path, "conflict", "EKS has one API endpoint, of its own", "remove it");
            }
            return Self::default();
        }

        let default = [ApiEndpoint::default()];
        let given = if listed.is_empty() { &default } else { listed.as_slice() };
        let resolve = |(index, given)| Endpoint::resolve(given, file, network, &list.at(index), findings);
        let all: Vec<_> = given.iter().enumerate().map(resolve).collect();
        check_unique(all.iter().map(Endpoint::stem), &list, "name", findings);
        for (index, endpoint) in all.iter().enumerate().filter(|(_, endpoint)| endpoint.dns_name.is_some()) {
            if let Some(other) = all[..index].iter().find(|other| other.dns_name == endpoint.dns_name) {
                let message = format!("is also the name of the endpoint {}", other.name);
                findings.error(&list.at(index).at("dnsName"), "duplicate", message, "give each its own");
            }
        }
        let mut pick = |(name, path): (&Option<file::text::Name>, Path)| choose(&all, name.as_deref(), &path, findings);
        let (admin, nodes) = (pick(admin), pick(nodes));
        let pools = pools.map(|(pool, choice)| (pool, pick(choice).unwrap_or_default())).collect();
        let endpoints = Self { all, admin: admin.unwrap_or_default(), nodes: nodes.unwrap_or_default(), pools };
        for (index, given) in given.iter().enumerate().filter(|_| nodes.is_some()) {
            endpoints.check(index, given, network, groups, findings);
        }
        endpoints
    }

    pub fn admin(&self) -> Option<&Endpoint> {
        self.all.get(self.admin)
    }

    /// The controllers', and that of every pool that names no other.
    pub fn nodes(&self) -> Option<&Endpoint> {
        self.all.get(self.nodes)
    }

    pub fn of(&self, group: &Group) -> Option<&Endpoint> {
        self.pools.get(&group.kind).map_or(self.nodes(), |index| self.all.get(*index))
    }

    pub fn serves_nodes(&self, endpoint: &Endpoint) -> bool {
        self.pools.values().chain([&self.nodes]).any(|index| self.all[*index].name == endpoint.name)
    }

    fn check(
        &self,
        index: usize,
        given: &ApiEndpoint,
        network: &Network,
        groups: &[Group],
        findings: &mut Findings<'_>,
    ) {
        let (endpoint, path) = (&self.all[index], Path::of("apiEndpoints").at(index));
        // The controllers learn one load balancer's own name, for their certificate.
        let reason = match endpoint.balancer() {
            None => Some("without a new load balancer"),
            Some(balancer) if balancer.hosted_zone.is_some() => Some("with hostedZone"),
            Some(_) => (index != self.nodes).then_some("on each endpoint but the one of worker.apiEndpointName"),
        };
        if let (Some(reason), None) = (reason, &endpoint.dns_name) {
            let path = path.at("dnsName");
            let remedy = format!("add it, or pass --set {}=HOST", findings.spell(&path));
            findings.error(&path, "missing-key", format!("is required {reason}"), remedy);
        }
        let path = path.at("loadBalancer");
        if let Some(balancer) = endpoint.balancer().filter(|_| Network::is_read(findings) && findings.is_read(&path)) {
            balancer.check_subnets(!given.load_balancer.subnets.is_empty(), groups, &path, findings);
            let uses_it = |group: &&Group| self.of(group).is_some_and(|its| its.name == endpoint.name);
            let users = groups.iter().filter(|group| group.role.kind() != RoleKind::Etcd).filter(uses_it);
            if endpoint.needs_node_addresses() {
                check_nodes_get_in(
                    network,
                    &users.flat_map(|group| &group.subnets).collect::<Vec<_>>(),
                    &path,
                    findings,
                );
            }
        }
    }
}

impl Endpoint {
    fn resolve(given: &ApiEndpoint, file: &File, network: &Network, path: &Path, findings: &mut Findings<'_>) -> Self {
        let (keys, path) = (&given.load_balancer, path.at("loadBalancer"));
        let carrier = match (keys.classic.resolve(&path, findings), &keys.target_group_arn) {
            (Some(name), _) => Carrier::Classic(name),
            (None, Some(arn)) => Carrier::TargetGroup(arn.to_string()),
            (None, None) if keys.managed == Some(false) => Carrier::Unmanaged,
            (None, None) => Carrier::New(Balancer::resolve(keys, network, &path, findings)),
        };
        let is_new = matches!(carrier, Carrier::New(_));
        if !is_new {
            check_existing(keys, &file.region, &path, findings);
        }
        Self {
            name: given.name.as_deref().unwrap_or(DEFAULT_NAME).to_owned(),
            dns_name: given.dns_name.as_ref().map(ToString::to_string),
            carrier,
            sources: match &keys.sources {
                Some(sources) => sources.iter().map(|cidr| cidr.0).collect(),
                None if is_new => vec![Ipv4Net::default()],
                None => Vec::from_iter(keys.security_group_ids.is_empty().then_some(network.vpc_cidr)),
            },
            security_groups: keys.security_group_ids.iter().map(ToString::to_string).collect(),
        }
    }

    /// The stem of its logical ids. It follows the name, so that the order of the list does not matter.
    pub fn stem(&self) -> String {
        format!("Api{}", if self.name == DEFAULT_NAME { String::new() } else { logical_id(&self.name) })
    }

    pub fn balancer(&self) -> Option<&Balancer> {
        if let Carrier::New(balancer) = &self.carrier { Some(balancer) } else { None }
    }

    /// Whether nodes would come in from the internet, and the allow-list alone might not admit them.
    pub fn needs_node_addresses(&self) -> bool {
        self.balancer().is_some_and(|balancer| !balancer.private) && !self.sources.contains(&Ipv4Net::default())
    }
}

impl Balancer {
    fn resolve(keys: &file::LoadBalancer, network: &Network, path: &Path, findings: &mut Findings<'_>) -> Self {
        let hosted_zone = keys.hosted_zone.resolve(&path.at("hostedZone"), findings);
        if hosted_zone.is_none() && keys.record_set_ttl.is_some() && findings.is_read(path) {
            findings.no_effect(&path.at("recordSetTTL"), "without hostedZone there is no record");
        }
        let of_kind = network.of_kind(keys.private);
        let subnets = match keys.subnets.as_slice() {
            // A private load balancer works in a public subnet too.
            [] if keys.private && of_kind.is_empty() => network.subnets.clone(),
            [] => of_kind,
            names => network.find(names, &path.at("subnets"), findings),
        };
        Self { private: keys.private, subnets, hosted_zone, ttl: keys.record_set_ttl.unwrap_or(DEFAULT_TTL) }
    }

    fn check_subnets(&self, are_named: bool, groups: &[Group], balancer: &Path, findings: &mut Findings<'_>) {
        let path = balancer.at("subnets");
        if self.subnets.is_empty() {
            let remedy = format!("add one, or --set {}=true", findings.spell(&balancer.at("private")));
            let message = "the API's load balancer is public, and there is no public subnet";
            return findings.error(&path, "endpoint-subnets", message, remedy);
        }
        for (index, subnet) in self.subnets.iter().enumerate().filter(|_| are_named) {
            if subnet.private && !self.private {
                let message = "is private, so the internet cannot reach it";
                let remedy = "name a public subnet, or make the load balancer private";
                findings.error(&path.at(index), "endpoint-subnets", message, remedy);
            } else if let Some(other) = self.subnets[..index].iter().find(|other| other.zone.is_surely(&subnet.zone)) {
                let message = format!("is in the same zone as {}", other.name);
                findings.error(&path.at(index), "endpoint-subnets", message, "name one subnet in each zone");
            }
        }
        // A load balancer ignores targets outside its zones, so such a controller would never become healthy.
        let controllers = groups.iter().filter(|group| group.role.kind() == RoleKind::Controller);
        let is_uncovered = |subnet: &&Subnet| !self.subnets.iter().any(|ours| ours.zone.may_be(&subnet.zone));
        if let Some(subnet) = controllers.flat_map(|group| &group.subnets).find(is_uncovered) {
            let message = format!("controllers use {}, in a zone where the load balancer has no subnet", subnet.name);
            findings.error(&path, "endpoint-subnets", message, "give it a subnet there, or change controller.subnets");
        }
    }
}

fn choose(all: &[Endpoint], name: Option<&str>, path: &Path, findings: &mut Findings<'_>) -> Option<usize> {
    let known: Vec<_> = all.iter().map(|endpoint| endpoint.name.as_str()).collect();
    let index = name.map_or((all.len() == 1).then_some(0), |name| known.iter().position(|known| *known == name));
    match name {
        _ if index.is_some() || !findings.is_read(&Path::of("apiEndpoints")) => {}
        Some(name) => findings.error(path, "unknown-endpoint", "names no API endpoint", suggest(name, &known)),
        None => {
            let remedy = format!("add it, or pass --set {}={}", findings.spell(path), known[0]);
            findings.error(path, "missing-key", "is required when there are several API endpoints", remedy);
        }
    }
    index
}

/// The keys of an endpoint for which berth makes no load balancer.
fn check_existing(keys: &file::LoadBalancer, region: &str, path: &Path, findings: &mut Findings<'_>) {
    let (classic, targets) = (keys.classic.key(), keys.target_group_arn.as_ref().and(Some("targetGroupArn")));
    let chosen = classic.or(targets);
    let excluded = [
        ("targetGroupArn", classic.and(targets).is_some()),
        ("managed", chosen.is_some() && keys.managed == Some(true)),
        ("private", keys.private),
        ("subnets", !keys.subnets.is_empty()),
        ("hostedZone", keys.hosted_zone.key().is_some()),
        ("recordSetTTL", keys.record_set_ttl.is_some()),
    ];
    for (key, _) in excluded.into_iter().filter(|key| key.1) {
        let message = format!("cannot go with {}: berth makes no load balancer", chosen.unwrap_or("`managed: false`"));
        findings.error(&path.at(key), "conflict", message, "remove one of the two");
    }
    if let Some(arn) = &keys.target_group_arn {
        check_region(arn, "elasticloadbalancing", region, &path.at("targetGroupArn"), findings);
    }
}

fn check_nodes_get_in(network: &Network, used: &[&Subnet], balancer: &Path, findings: &mut Findings<'_>) {
    for subnet in network.subnets.iter().filter(|subnet| used.iter().any(|used| used.name == subnet.name)) {
        if subnet.egress.is_some() || matches!(subnet.route(), Some(Route::NewNat { allocation: None, .. })) {
            continue;
        }
        let name = &subnet.name;
        let fix = match subnet.private {
            true => format!("say where its traffic leaves from: --set subnets.{name}.egressCIDR=ADDRESS/32"),
            false => "keep the nodes to subnets that have `private: true`".to_owned(),
        };
        findings.error(
            &balancer.at("apiAccessAllowedSourceCIDRs"),
            "locked-out",
            format!("would lock out the nodes in {name}, whose public addresses berth cannot know"),
            format!("give the nodes a private load balancer, or {fix}"),
        );
    }
}
