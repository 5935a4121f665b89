//! Makes the groups from the file's `etcd`, `controller` and pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use berth_shared::spec::{self, Role, RoleKind};

use super::{Architecture, Berth, Group, Iam, Size, address_kind, check, iam, instances, pool};
use crate::{
    ETCD_COUNTS,
    cluster::{
        check_unique,
        disk::Disk,
        host::Host,
        network::{Network, Subnet},
        node,
    },
    file::{File, Machine, Nodes, Pool},
    lock::ImageSource,
    read::{findings::Findings, tree::Path},
    stacks::StackKind,
};

const DEFAULT_TIMEOUT: u64 = 15 * 60;
/// CloudFormation waits at most an hour for one batch of a roll.
const TIMEOUTS: RangeInclusive<u64> = 10..=3600;
/// A stack holds 200 outputs, a berth has two, and etcd may need 7 berths.
const MOST_POOL_BERTHS: u32 = 90;

pub fn resolve(file: &File, network: &Network, findings: &mut Findings<'_>) -> Vec<Group> {
    let mut resolver = Resolver { file, network, findings, roles: Vec::new(), images: BTreeMap::new() };
    node::check_overrides(&file.overrides, &Path::default(), resolver.findings);
    let mut groups = Vec::new();
    if file.eks.is_none() {
        groups.extend(resolver.etcd());
        groups.push(resolver.controllers());
    }
    groups.extend(resolver.pools());
    iam::check_sharing(&resolver.roles, file.eks.is_some(), resolver.findings);
    groups
}

struct Resolver<'a, 'f> {
    file: &'a File,
    network: &'a Network,
    findings: &'a mut Findings<'f>,
    roles: Vec<(RoleKind, &'a crate::file::Iam, Path)>,
    /// The architecture of the first group to use each named image.
    images: BTreeMap<&'a str, Architecture>,
}

impl<'a> Resolver<'a, '_> {
    fn etcd(&mut self) -> Vec<Group> {
        let (etcd, path) = (&self.file.etcd, Path::of("etcd"));
        let count = etcd.count.unwrap_or(3);
        if !ETCD_COUNTS.contains(&(count as usize)) {
            let message = "must be 1, 3, 5 or 7: an even member adds risk and no tolerance";
            self.findings.error(&path.at("count"), "etcd-count", message, "--set etcd.count=3");
        }
        let address = address_kind(etcd.member_identity_provider);
        let volume = Disk::resolve(&etcd.data_volume, 1, &path.at("dataVolume"), self.findings);
        let role = Role::Etcd(spec::Etcd { address, volume_gib: volume.gib, settings: Default::default() });
        let mut shared = self.group(StackKind::Etcd(0), role, &etcd.machine, None, None, &path);
        shared.berth = Some(Berth { volume, address: Some(address), count: 1 });
        check::group(&shared, self.file, &path, self.findings);
        let member = |(index, subnet): (usize, &Subnet)| Group {
            kind: StackKind::Etcd(index),
            subnets: vec![subnet.clone()],
            iam: Iam {
                role_name: shared.iam.role_name.as_ref().map(|name| format!("{name}-{index}")),
                ..shared.iam.clone()
            },
            ..shared.clone()
        };
        shared.subnets.iter().cycle().take(count.min(7) as usize).enumerate().map(member).collect()
    }

    fn controllers(&mut self) -> Group {
        let (controller, path) = (&self.file.controller, Path::of("controller"));
        let role = Role::Controller(Box::new(spec::Controller {
            node: node::resolve(self.file, self.network, &controller.nodes, &[], &path, self.findings),
            service_cidr: self.network.service_cidr,
            api_names: self
                .file
                .network
                .api_endpoints
                .iter()
                .flat_map(|e| &e.dns_name)
                .map(ToString::to_string)
                .collect(),
            plane: spec::ControlPlane::default(),
            authenticator: spec::Authenticator::default(),
            addons: spec::Addons::default(),
        }));
        let group = self.group(StackKind::Controllers, role, &controller.machine, Some(&controller.nodes), None, &path);
        if group.size.min == 0 {
            let key = if controller.nodes.count.is_some() { "count" } else { "autoScalingGroup" };
            self.findings.error(&path.at(key), "size", "a cluster needs a controller", "allow no fewer than 1");
        }
        check::group(&group, self.file, &path, self.findings);
        group
    }

    fn pools(&mut self) -> Vec<Group> {
        let (pools, path) = (&self.file.worker.node_pools, Path::of("worker.nodePools"));
        check_unique(pools.iter().map(|pool| pool.name.to_lowercase()), &path, "name", self.findings);
        let (mut groups, mut berths) = (Vec::new(), 0);
        for (index, pool) in pools.iter().enumerate() {
            let path = path.at(index);
            let node = node::resolve(self.file, self.network, &pool.nodes, &pool.taints, &path, self.findings);
            let (kind, role) = (StackKind::Pool(pool.name.to_string()), Role::Worker(node.into()));
            let mut group = self.group(kind, role, &pool.machine, Some(&pool.nodes), Some(pool), &path);
            pool::amend(&mut group, self.file, pool, &path, self.findings);
            check::group(&group, self.file, &path, self.findings);
            berths += group.berth.as_ref().map_or(0, |berth| berth.count);
            if group.berth.is_some() && berths > MOST_POOL_BERTHS {
                let (message, remedy) =
                    (format!("brings the pools' berths to {berths}"), "give them at most 90 in all");
                self.findings.error(&path.at("count"), "limit", message, remedy);
            }
            groups.push(group);
        }
        groups
    }

    fn group(
        &mut self,
        kind: StackKind,
        role: Role,
        machine: &'a Machine,
        nodes: Option<&Nodes>,
        pool: Option<&Pool>,
        path: &Path,
    ) -> Group {
        let choices = instances::choices(machine, pool, path, self.findings);
        let architecture = Architecture::of(&choices[0].name);
        let heaviest = choices.iter().map(|choice| choice.weight).max().unwrap_or(1);
        let timeout_seconds = machine.create_timeout.as_ref().map_or(DEFAULT_TIMEOUT, |timeout| timeout.seconds());
        if !TIMEOUTS.contains(&timeout_seconds) {
            self.findings.error(&path.at("createTimeout"), "range", "is out of range", "give PT10S to PT1H");
        }
        self.roles.push((role.kind(), &machine.iam, path.at("iam")));
        let private = self.network.of_kind(true);
        Group {
            size: nodes.map_or(Size::MEMBER, |nodes| Size::resolve(nodes, pool, heaviest, path, self.findings)),
            host: Host::resolve(self.file, machine, role.kind() == RoleKind::Etcd, path, self.findings),
            image: self.image(machine, architecture, path),
            subnets: match machine.subnets.as_slice() {
                [] if private.is_empty() => self.network.subnets.clone(),
                [] => private,
                names => self.network.find(names, &path.at("subnets"), self.findings),
            },
            instance_type: choices[0].name.clone(),
            tenancy: machine.tenancy,
            security_groups: distinct(&machine.security_group_ids),
            tags: machine.instance_tags.entries.clone(),
            iam: Iam::resolve(self.file, &machine.iam, role.kind(), &path.at("iam"), self.findings),
            rights: iam::statements(&machine.iam),
            managed_policies: distinct(&machine.iam.managed_policies),
            spot: None,
            gpu: false,
            rolls_alone: false,
            autoscaler: None,
            public_ip: None,
            target_groups: Vec::new(),
            classic_balancers: Vec::new(),
            berth: None,
            cloud_config: None,
            pods_use_node_role: false,
            kind,
            role,
            choices,
            architecture,
            timeout_seconds,
        }
    }

    fn image(&mut self, machine: &'a Machine, architecture: Architecture, path: &Path) -> ImageSource {
        let Some(id) = machine.ami_id.as_deref().or(self.file.ami_id.as_deref()) else {
            return architecture.default_image(false);
        };
        let first = *self.images.entry(id).or_insert(architecture);
        if first != architecture && self.findings.is_read(path) {
            let message = format!("{id} cannot serve both {} and {} instances", first.name(), architecture.name());
            self.findings.error(&path.at("amiId"), "architecture", message, "give this group an amiId of its own");
        }
        ImageSource::Id(id.to_owned())
    }
}

fn distinct(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect::<BTreeSet<_>>().into_iter().collect()
}
