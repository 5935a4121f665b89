//! Where etcd's members are, what they are called in DNS, and how their databases are tuned.

use std::collections::BTreeMap;

use berth_shared::{
    etcd::{Place, Settings},
    spec::Role,
};

use super::{
    Cluster,
    group::Group,
    network::{Id, Subnet, Zone},
};
use crate::{
    error::Error,
    file::{File, Identity},
    packages::Version,
    read::{findings::Findings, tree::Path},
};

/// Where berth makes the members' records.
#[derive(Debug, Clone)]
pub enum Records {
    InZone(Id),
    /// In a new private zone of this name.
    InNewZone(String),
}

impl Records {
    pub fn resolve(file: &File, findings: &mut Findings<'_>) -> Option<Self> {
        let (etcd, path) = (&file.etcd, Path::of("etcd"));
        let zone = etcd.hosted_zone.resolve(&path.at("hostedZone"), findings);
        let Some(domain) = &etcd.internal_domain_name else {
            let given = [
                ("hostedZone", zone.is_some()),
                ("manageRecordSets", etcd.manage_record_sets.is_some()),
                ("nodes", !etcd.nodes.is_empty()),
            ];
            let is_absent = findings.is_read(&path.at("internalDomainName"));
            for (key, _) in given.into_iter().filter(|key| key.1 && is_absent) {
                findings.no_effect(&path.at(key), "without internalDomainName, members go by their addresses");
            }
            return None;
        };
        if etcd.manage_record_sets == Some(false) {
            if zone.is_some() {
                findings.no_effect(&path.at("hostedZone"), "berth makes no record with `manageRecordSets: false`");
            }
            return None;
        }
        if zone.is_none() {
            check_new_zone(file, domain, findings);
        }
        Some(zone.map_or_else(|| Self::InNewZone(domain.to_string()), Self::InZone))
    }
}

pub fn amend(file: &File, groups: &mut [Group], findings: &mut Findings<'_>) {
    let (etcd, path) = (&file.etcd, Path::of("etcd"));
    let members = groups.iter_mut().filter_map(|group| match (group.name(), &mut group.role) {
        (name, Role::Etcd(member)) => Some((name, member)),
        _ => None,
    });
    let mut names = Vec::new();
    for (index, (name, member)) in members.enumerate() {
        let given = etcd.nodes.get(index).and_then(|node| node.fqdn.as_deref());
        let in_domain = |domain| given.map_or_else(|| format!("{name}.{domain}"), str::to_owned);
        let dns_name = etcd.internal_domain_name.as_deref().map(in_domain);
        names.extend(dns_name.clone());
        let (quota_bytes, compaction_hours) = (etcd.quota_backend_bytes, etcd.auto_compaction_retention);
        let has_only_stable_flags = etcd.version.as_deref().and_then(Version::parse) >= Some(Version(3, 7, 0));
        member.settings =
            Settings { dns_name, quota_bytes, compaction_hours, has_only_stable_flags, ..Settings::default() };
        // etcd stops cleanly at its quota, but not on a full disk.
        if index == 0 && quota_bytes.is_some_and(|quota| quota >= u64::from(member.volume_gib) << 30) {
            let message = format!("does not fit the data volume of {} GiB", member.volume_gib);
            findings.error(&path.at("quotaBackendBytes"), "range", message, "lower it, or raise dataVolume.size");
        }
    }
    if !names.is_empty() {
        check_names(file, &names, findings);
    }
}

impl Cluster {
    /// Whether the file has this member, and a subnet of this name to which it can move.
    pub fn check_member(&self, name: &str, subnet: Option<&str>) -> Result<(), Error> {
        let members = self.groups.iter().filter(|group| matches!(group.role, Role::Etcd(_)));
        let Some(member) = members.clone().find(|member| member.name() == name) else {
            let known = match members.map(Group::name).collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => "EKS runs its etcd".to_owned(),
                names => format!("it has {names}"),
            };
            return Err(Error::NoMember { member: name.into(), known });
        };
        subnet.map_or(Ok(()), |subnet| self.subnet_for(member, subnet).map(drop))
    }

    /// With each member that has moved in its new subnet.
    pub(crate) fn with_places(&self, places: &BTreeMap<String, Place>) -> Result<Self, Error> {
        let mut cluster = self.clone();
        for group in &mut cluster.groups {
            if let Some(subnet) = places.get(&group.name()).and_then(|place| place.subnet.as_ref()) {
                group.subnets = vec![self.subnet_for(group, subnet)?.clone()];
            }
        }
        Ok(cluster)
    }

    fn subnet_for(&self, member: &Group, name: &str) -> Result<&Subnet, Error> {
        let subnets = &self.network.subnets;
        let cause = match subnets.iter().find(|subnet| subnet.name == name) {
            None => {
                let known: Vec<_> = subnets.iter().map(|subnet| subnet.name.as_str()).collect();
                format!("the file has only {}. Keep a subnet in it while a member is there", known.join(", "))
            }
            Some(subnet) if subnet.zone == Zone::Unknown => "give it an availabilityZone, for the volume".into(),
            Some(subnet) => return Ok(subnet),
        };
        Err(Error::MemberSubnet { member: member.name(), subnet: name.into(), cause })
    }

    /// By member, for those that advertise a DNS name in place of their address.
    pub fn etcd_dns_names(&self) -> BTreeMap<String, String> {
        self.groups.iter().filter_map(|group| Some((group.name(), dns_name(group)?.to_owned()))).collect()
    }
}

pub fn dns_name(group: &Group) -> Option<&str> {
    let Role::Etcd(member) = &group.role else { return None };
    member.settings.dns_name.as_deref()
}

fn check_names(file: &File, names: &[String], findings: &mut Findings<'_>) {
    let (etcd, nodes) = (&file.etcd, Path::of("etcd.nodes"));
    if matches!(etcd.member_identity_provider, Identity::Eip) {
        let message = "needs network interfaces: a record cannot follow an Elastic IP to its holder's private address";
        let remedy = "--set etcd.memberIdentityProvider=eni";
        findings.error(&Path::of("etcd.internalDomainName"), "conflict", message, remedy);
    }
    if !etcd.nodes.is_empty() && etcd.nodes.len() != names.len() {
        let message = format!("lists {} of etcd's {} members", etcd.nodes.len(), names.len());
        return findings.error(&nodes, "etcd-count", message, "give one item for each member");
    }
    super::check_unique(names, &nodes, "fqdn", findings);
}

/// A private zone answers for its whole domain in the VPC, and for nothing else.
fn check_new_zone(file: &File, domain: &str, findings: &mut Findings<'_>) {
    let is_inside = |name: &str| name == domain || name.ends_with(&format!(".{domain}"));
    for (index, node) in file.etcd.nodes.iter().enumerate() {
        if node.fqdn.as_deref().is_some_and(|name| !is_inside(name)) {
            let (path, message) = (Path::of("etcd.nodes").at(index).at("fqdn"), format!("is outside {domain}"));
            findings.error(&path, "conflict", message, "name it under internalDomainName, or give etcd.hostedZone");
        }
    }
    let mut api_names = file.network.api_endpoints.iter().filter_map(|endpoint| endpoint.dns_name.as_deref());
    if let Some(hidden) = api_names.find(|name| is_inside(name)) {
        let message = format!("as a new private zone, would hide {hidden} from the VPC");
        let remedy = format!("use etcd.{domain}, or give etcd.hostedZone");
        findings.error(&Path::of("etcd.internalDomainName"), "conflict", message, remedy);
    }
}
