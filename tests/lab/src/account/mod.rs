//! What exists in the simulated account. Only volumes' backing files touch the machine from here.

mod bucket;
pub mod catalog;
pub mod departures;
pub mod faults;
pub mod groups;
pub mod instances;
pub mod kinds;
mod lifecycle;
pub mod market;
pub mod principals;
pub mod rules;
pub mod seed;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::PathBuf,
    time::Instant,
};

use ipnet::Ipv4Net;
use serde_json::Value;

pub use self::kinds::Kind;
use self::{
    faults::Fault,
    instances::Instance,
    principals::{OPERATOR, Principal},
};
use crate::{
    aws::past::Past,
    eks::Plane,
    error::{Error, Result},
    json::{Loose, Tags},
    stacks::Stack,
};

pub const ACCOUNT: &str = "123456789012";
pub const BAKED_IMAGE: &str = "ami-0ba4ed00000000001";
pub const STOCK_IMAGE: &str = "ami-0570c400000000002";
pub const KUBELET_IMAGE: &str = "ami-0c0be1e7000000003";
pub const ARM_IMAGE: &str = "ami-0a264000000000004";
pub const VM_IMAGE: &str = "ami-0e301000000000006";
pub const STOCK_VM_IMAGE: &str = "ami-0e302000000000007";
pub const FULL_IMAGE: &str = "ami-0f011000000000005";

pub struct Account {
    pub region: String,
    /// The operator, and whoever has signed in since.
    people: Vec<Principal>,
    pub instances: BTreeMap<String, Instance>,
    pub stacks: Vec<Stack>,
    resources: BTreeMap<(Kind, String), Resource>,
    faults: Vec<Fault>,
    pub past: Past,
    lost_zones: BTreeSet<String>,
    adopt: bool,
    volume_folder: PathBuf,
    addresses_given: u32,
}

/// Anything but an instance or a stack: its CloudFormation properties, and the little state that its kind has.
#[derive(Clone)]
pub struct Resource {
    pub kind: Kind,
    pub id: String,
    pub properties: Value,
    pub tags: Tags,
    pub seeded: bool,
    pub ip: Option<Ipv4Addr>,
    pub public_ip: Option<Ipv4Addr>,
    pub attachment: Option<Attachment>,
    /// The interface or NAT gateway that has this Elastic IP.
    pub associated: Option<String>,
    /// A launch template's data, by version.
    pub versions: Vec<Value>,
    /// A group's size.
    pub desired: usize,
    /// The size to which a rolling update has raised a group for the time being.
    pub floor: usize,
    /// A group's termination hook.
    pub hook: Option<Value>,
    /// Whether a group's AZRebalance process is suspended.
    pub unbalanced: bool,
    /// An EKS cluster's control plane.
    pub plane: Option<Plane>,
    /// A target group's latest checks, by instance.
    pub health: BTreeMap<String, &'static str>,
}

#[derive(Clone)]
pub struct Attachment {
    pub instance: String,
    /// A volume's device name, or an interface's index.
    pub slot: String,
    /// When the device is to appear in the node.
    pub due: Instant,
    pub done: bool,
    /// When it did.
    pub appeared: Option<String>,
    pub delete_on_termination: bool,
    /// The root volume or the primary interface.
    pub built_in: bool,
}

#[derive(Clone)]
pub struct Credentials {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Credentials {
    pub fn new(temporary: bool) -> Self {
        let id = format!("{}{}", if temporary { "ASIA" } else { "AKIA" }, random_hex(16).to_uppercase());
        Self { id, secret: format!("{}/+", random_hex(38)), token: temporary.then(|| format!("{}/+=", random_hex(61))) }
    }
}

impl Resource {
    pub fn new(kind: Kind, id: &str, properties: Value) -> Self {
        Self {
            kind,
            id: id.into(),
            properties,
            tags: Tags::new(),
            seeded: false,
            ip: None,
            public_ip: None,
            attachment: None,
            associated: None,
            versions: Vec::new(),
            desired: 0,
            floor: 0,
            hook: None,
            plane: None,
            unbalanced: false,
            health: BTreeMap::new(),
        }
    }

    pub fn text(&self, property: &str) -> &str {
        self.properties[property].text()
    }

    pub fn cidr(&self) -> Ipv4Net {
        self.text("CidrBlock").parse().unwrap_or_default()
    }

    pub fn holder(&self) -> Option<&str> {
        self.attachment.as_ref().map(|attachment| attachment.instance.as_str())
    }

    pub fn is_built_in(&self) -> bool {
        self.attachment.as_ref().is_some_and(|attachment| attachment.built_in)
    }

    pub fn state(&self) -> &'static str {
        if self.attachment.is_some() { "in-use" } else { "available" }
    }

    pub fn size_limits(&self) -> (usize, usize) {
        let limit = |name: &str| self.properties[name].number().unwrap_or(0);
        (limit("MinSize"), limit("MaxSize"))
    }

    pub fn mac(&self) -> String {
        let [a, b, c, d] = self.ip.map_or([0; 4], |ip| ip.octets());
        format!("02:be:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
    }
}

impl Account {
    pub fn new(region: &str, adopt: bool, volume_folder: PathBuf) -> Self {
        let mut account = Self {
            region: region.into(),
            people: vec![Principal::user(OPERATOR)],
            instances: BTreeMap::new(),
            stacks: Vec::new(),
            resources: BTreeMap::new(),
            faults: Vec::new(),
            past: Past::default(),
            lost_zones: BTreeSet::new(),
            adopt,
            volume_folder,
            addresses_given: 0,
        };
        account.seed_defaults();
        account
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.resources
            .range((kind, String::new())..)
            .map(|(_, found)| found)
            .take_while(move |found| found.kind == kind)
    }

    /// The resources of a kind whose property has this value.
    pub fn having<'a>(&'a self, kind: Kind, property: &str, value: &str) -> impl Iterator<Item = &'a Resource> {
        self.all(kind).filter(move |found| found.properties[property].texts().any(|text| text == value))
    }

    pub fn find(&self, kind: Kind, id: &str) -> Option<&Resource> {
        self.resources.get(&(kind, id.into()))
    }

    pub fn get(&self, kind: Kind, id: &str) -> Result<&Resource> {
        self.find(kind, id).ok_or_else(|| kind.not_found(id))
    }

    pub fn get_mut(&mut self, kind: Kind, id: &str) -> Result<&mut Resource> {
        self.resources.get_mut(&(kind, id.into())).ok_or_else(|| kind.not_found(id))
    }

    fn insert(&mut self, resource: Resource) {
        self.resources.insert((resource.kind, resource.id.clone()), resource);
    }

    pub fn arn(&self, service: &str, path: &str) -> String {
        let region = if service == "iam" || service == "sts" { "" } else { &self.region };
        format!("arn:aws:{service}:{region}:{ACCOUNT}:{path}")
    }

    pub fn zones(&self) -> [String; 3] {
        ["a", "b", "c"].map(|letter| format!("{}{letter}", self.region))
    }

    pub fn group_arn(&self, name: &str) -> String {
        let path = format!("autoScalingGroup:00000000-0000-4000-8000-000000000000:autoScalingGroupName/{name}");
        self.arn("autoscaling", &path)
    }

    /// Finds a KMS key by its id, its ARN or an alias.
    pub fn key(&mut self, name: &str) -> Result<Resource> {
        let local = name.strip_prefix(&self.arn("kms", "")).unwrap_or(name);
        let target = self.find(Kind::Alias, local).map_or(local, |alias| alias.text("TargetKeyId"));
        let id = target.trim_start_matches(&self.arn("kms", "")).trim_start_matches("key/").to_owned();
        self.require(Kind::Key, &id).cloned()
    }

    /// The VPC of an interface, a balancer, a cluster or a NAT gateway.
    pub fn vpc_of(&self, resource: &Resource) -> &str {
        self.subnet_of(resource).map_or("", |subnet| subnet.text("VpcId"))
    }

    pub fn subnet_of(&self, resource: &Resource) -> Option<&Resource> {
        let id = resource.properties["Subnets"]
            .texts()
            .chain(resource.properties["ResourcesVpcConfig"]["SubnetIds"].texts())
            .next()
            .unwrap_or(resource.text("SubnetId"));
        self.find(Kind::Subnet, id)
    }

    /// The public address of an interface or a NAT gateway.
    pub fn public_ip(&self, id: &str) -> Option<Ipv4Addr> {
        let elastic = self.all(Kind::Address).find(|address| address.associated.as_deref() == Some(id));
        elastic.or(self.find(Kind::Interface, id))?.public_ip
    }

    pub fn new_public_ip(&mut self) -> Result<Ipv4Addr> {
        let pool = (1..255).map(|last| Ipv4Addr::new(203, 0, 113, last));
        let free = self.next_free(pool.collect(), |resource| resource.public_ip);
        free.ok_or_else(|| Error::new("AddressLimitExceeded", "The lab has no public address left"))
    }

    /// Private addresses are unique in the whole lab, so that one router can serve VPCs that overlap.
    fn new_private_ip(&mut self, subnet: &str) -> Result<Ipv4Addr> {
        let pool = self.get(Kind::Subnet, subnet)?.cidr().hosts().skip(3).take(1024);
        let free = self.next_free(pool.collect(), |resource| resource.ip);
        free.ok_or_else(|| Error::new("InsufficientFreeAddressesInSubnet", format!("{subnet} is full")))
    }

    /// Goes round the pool, so that a replacement does not get its predecessor's address by luck.
    fn next_free(&mut self, pool: Vec<Ipv4Addr>, held: impl Fn(&Resource) -> Option<Ipv4Addr>) -> Option<Ipv4Addr> {
        self.addresses_given += 1;
        let mut candidates = pool.iter().cycle().skip(self.addresses_given as usize + 20).take(pool.len());
        candidates.find(|ip| self.resources.values().all(|resource| held(resource) != Some(**ip))).copied()
    }
}

pub fn random_hex(length: usize) -> String {
    (0..length).map(|_| fastrand::digit(16)).collect()
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}-0{}", random_hex(16))
}

pub fn uuid() -> String {
    [8, 4, 4, 4, 12].map(random_hex).join("-")
}

pub fn timestamp(time: time::OffsetDateTime) -> String {
    let format =
        time::macros::format_description!("[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:3]Z");
    time.format(format).unwrap_or_default()
}

pub fn now() -> String {
    timestamp(time::OffsetDateTime::now_utc())
}
