//! Instances as records. `host::node` makes them real.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::PathBuf,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    Account, Attachment, Credentials, Kind, Resource,
    departures::{Departure, Outcome},
    now, rules,
};
use crate::{
    aws::iam,
    error::{Error, INVALID, Result, check},
    json::{Loose, Tags, among},
};

const ATTACH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum State {
    Pending,
    Running,
    ShuttingDown,
    Terminated,
}

impl State {
    pub fn name(self) -> &'static str {
        ["pending", "running", "shutting-down", "terminated"][self as usize]
    }
}

pub struct Instance {
    pub id: String,
    /// Its place in the order of launches.
    pub number: usize,
    pub state: State,
    pub launched: String,
    pub since: Instant,
    /// The launch template's data.
    pub data: Value,
    pub user_data: Vec<u8>,
    pub tags: Tags,
    pub zone: String,
    pub subnet: String,
    pub ip: Ipv4Addr,
    pub interface: String,
    pub role: Option<String>,
    pub credentials: Credentials,
    pub metadata_tokens: Vec<(String, Instant)>,
    pub membership: Option<Membership>,
    pub departure: Option<Departure>,
    /// When EC2 will take a spot instance back.
    pub interruption: Option<time::OffsetDateTime>,
    pub boots: usize,
    pub reboot_wanted: bool,
    /// The reboot begins with no shutdown.
    pub power_cut: bool,
    /// The host's id for the node's first process.
    pub init: Option<u32>,
    /// Why the lab itself could not run it.
    pub failure: Option<String>,
    pub extras: Extras,
}

/// What `launch` and `relaunch` can give an instance. A template can give only the key.
#[derive(Clone, Default)]
pub struct Extras {
    pub public_key: Option<String>,
    /// A folder that is laid over the image.
    pub files: Option<PathBuf>,
    /// The names of disks that can be partitioned, by volume.
    pub disks: BTreeMap<String, String>,
    /// The instance whose root disk it boots.
    pub root_of: Option<String>,
    /// Its root disk outlives it.
    pub keeps_root: bool,
}

pub struct Membership {
    pub group: String,
    /// The id and version of the launch template.
    pub template: Value,
    /// How much of its group's capacity it is.
    pub weight: usize,
    pub spot: bool,
}

impl Instance {
    pub fn is_live(&self) -> bool {
        self.state <= State::Running
    }

    pub fn stack(&self) -> Option<&str> {
        self.tags.get("aws:cloudformation:stack-name").map(String::as_str)
    }

    pub fn is_spot(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.spot)
    }

    pub fn weight(&self) -> usize {
        self.membership.as_ref().map_or(1, |membership| membership.weight)
    }

    pub fn is_xen(&self) -> bool {
        let family = self.data["InstanceType"].text().split('.').next().unwrap_or_default();
        among("t1 t2 m1 m2 m3 m4 c1 c3 c4 r3 r4 i2 i3 d2 h1 x1 x1e p2 p3 g2 g3 g3s f1", family)
    }

    pub fn hostname(&self) -> String {
        format!("ip-{}", self.ip).replace('.', "-")
    }

    pub fn terminate(&mut self) {
        if self.is_live() {
            self.state = State::ShuttingDown;
        }
        if let Some(wait) = self.open_wait() {
            wait.outcome = Outcome::Released;
        }
    }

    /// Returns the number of boots so far.
    pub fn reboot(&mut self, power_cut: bool) -> Result<usize> {
        check!(self.state == State::Running, "IncorrectInstanceState", "{} is {}", self.id, self.state.name());
        (self.reboot_wanted, self.power_cut) = (true, power_cut);
        Ok(self.boots)
    }

    pub fn is_outdated(&self, group: &Resource) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.template != *group.launch_template())
            || !group.properties["VPCZoneIdentifier"].texts().any(|subnet| subnet == self.subnet)
    }
}

impl Attachment {
    pub fn new(instance: &str, slot: &str) -> Self {
        let (instance, slot, due) = (instance.into(), slot.into(), Instant::now() + ATTACH_TIME);
        Self { instance, slot, due, done: false, appeared: None, delete_on_termination: false, built_in: false }
    }

    pub fn complete(&mut self) {
        (self.done, self.appeared) = (true, Some(super::now()));
    }
}

/// `/dev/sdf` and `/dev/xvdf` are the same slot.
pub fn drive_letters(device: &str) -> Option<&str> {
    let name = device.trim_start_matches("/dev/");
    let letters = name.strip_prefix("sd").or(name.strip_prefix("xvd"))?.trim_end_matches(char::is_numeric);
    ((1..=2).contains(&letters.len()) && letters.bytes().all(|letter| letter.is_ascii_lowercase())).then_some(letters)
}

pub fn no_instance(id: &str) -> Error {
    Error::new("InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"))
}

impl Account {
    pub fn instance_mut(&mut self, id: &str) -> Result<&mut Instance> {
        self.instances.get_mut(id).ok_or_else(|| no_instance(id))
    }

    pub fn members<'a>(&'a self, group: &str) -> impl Iterator<Item = &'a Instance> {
        self.instances.values().filter(move |instance| instance.membership.as_ref().is_some_and(|of| of.group == group))
    }

    pub fn attached<'a>(&'a self, kind: Kind, instance: &str) -> impl Iterator<Item = (&'a Resource, &'a Attachment)> {
        let pairs = self.all(kind).filter_map(|resource| Some((resource, resource.attachment.as_ref()?)));
        pairs.filter(move |(_, attachment)| attachment.instance == instance)
    }

    pub(super) fn role_in(&mut self, data: &Value) -> Result<Option<String>> {
        let profile = match ["Name", "Arn"].map(|key| data["IamInstanceProfile"][key].as_str()) {
            [Some(name), _] => self.get(Kind::Profile, name)?,
            [_, Some(arn)] => self.by_iam_arn(Kind::Profile, arn)?,
            _ => return Ok(None),
        };
        let role = profile.properties["Roles"][0].text().to_owned();
        check!(iam::trusts(self.get(Kind::Role, &role)?, "ec2"), INVALID, "EC2 cannot assume the role {role}");
        Ok(Some(role))
    }

    pub fn launch(
        &mut self,
        id: String,
        data: &Value,
        subnet: &str,
        tags: Tags,
        membership: Option<Membership>,
    ) -> Result<String> {
        self.check_references(data)?;
        let (role, user_data) = (self.role_in(data)?, rules::user_data(data)?);
        let subnet = self.require(Kind::Subnet, subnet)?.clone();
        let zone = subnet.text("AvailabilityZone");
        let tags_for = |kind: &str| -> Tags {
            let specifications = data["TagSpecifications"].items().iter();
            specifications.filter(|of| of["ResourceType"] == kind).flat_map(|of| of["Tags"].tags()).collect()
        };
        let at_launch = |slot: &str, delete_on_termination, built_in| {
            Some(Attachment {
                done: true,
                due: Instant::now(),
                delete_on_termination,
                built_in,
                ..Attachment::new(&id, slot)
            })
        };

        let card = &data["NetworkInterfaces"][0];
        let both = !card.is_null() && !data["SecurityGroupIds"].is_null();
        check!(
            !both,
            "InvalidParameterCombination",
            "Network interfaces and instance-level security groups may not both be given"
        );
        let mappings = data["BlockDeviceMappings"].items();
        let named = mappings.iter().all(|mapping| drive_letters(mapping["DeviceName"].text()).is_some());
        check!(named, "InvalidBlockDeviceMapping", "Invalid device name");
        let image = self.get(Kind::Image, data["ImageId"].text())?;
        check!(image.text("Architecture") == "x86_64", INVALID, "The lab runs x86-64 instances only");
        let root = image.text("RootDeviceName").to_owned();
        for device in mappings.iter().map(|mapping| mapping["DeviceName"].text()) {
            let clashes = device != root && drive_letters(device) == drive_letters(&root);
            check!(!clashes, INVALID, "{device} is not this image's root device, which is {root}");
        }

        let groups = if card.is_null() { &data["SecurityGroupIds"] } else { &card["Groups"] };
        let mut properties = json!({ "SubnetId": subnet.id, "GroupSet": groups });
        if let Some(ip) = card["PrivateIpAddress"].as_str() {
            properties["PrivateIpAddress"] = ip.into();
        }
        let interface = self.create(Kind::Interface, properties, "", tags_for("network-interface"))?;
        let public = card.get("AssociatePublicIpAddress").unwrap_or(&subnet.properties["MapPublicIpOnLaunch"]).flag();
        let public_ip = public.then(|| self.new_public_ip()).transpose()?;
        let primary = self.get_mut(Kind::Interface, &interface)?;
        (primary.public_ip, primary.attachment) = (public_ip, at_launch("0", true, true));
        let ip = primary.ip.unwrap_or(Ipv4Addr::UNSPECIFIED);

        let default_root = json!({ "DeviceName": root });
        let lacks_root = mappings.iter().all(|mapping| mapping["DeviceName"] != root);
        for mapping in mappings.iter().chain(lacks_root.then_some(&default_root)) {
            let (device, disk) = (mapping["DeviceName"].text(), &mapping["Ebs"]);
            let size = disk["VolumeSize"].number().unwrap_or(8);
            let properties = json!({ "AvailabilityZone": zone, "Size": size, "Encrypted": disk["Encrypted"],
                "VolumeType": disk["VolumeType"], "Iops": disk["Iops"], "Throughput": disk["Throughput"], "KmsKeyId": disk["KmsKeyId"] });
            let bootable = device != root || !among("st1 sc1", disk["VolumeType"].text());
            check!(bootable, "InvalidParameterCombination", "{} cannot be a boot volume", disk["VolumeType"]);
            let volume = self.create(Kind::Volume, properties, "", tags_for("volume"))?;
            let delete = disk.get("DeleteOnTermination").is_none_or(Loose::flag);
            self.get_mut(Kind::Volume, &volume)?.attachment = at_launch(device, delete, device == root);
        }

        let key_pair = self.find(Kind::KeyPair, data["KeyName"].text());
        let public_key = key_pair.and_then(|pair| pair.properties["PublicKeyMaterial"].as_str()).map(String::from);
        let instance = Instance {
            id: id.clone(),
            number: self.instances.len(),
            state: State::Pending,
            launched: now(),
            since: Instant::now(),
            data: data.clone(),
            user_data,
            tags: tags_for("instance").into_iter().chain(tags).collect(),
            zone: zone.into(),
            subnet: subnet.id.clone(),
            ip,
            interface,
            role,
            credentials: Credentials::new(true),
            metadata_tokens: Vec::new(),
            membership,
            departure: None,
            interruption: None,
            boots: 0,
            reboot_wanted: false,
            power_cut: false,
            init: None,
            failure: None,
            extras: Extras { public_key, ..Extras::default() },
        };
        self.instances.insert(id.clone(), instance);
        Ok(id)
    }

    /// Frees or deletes what an instance held, once it has shut down.
    pub fn finish_termination(&mut self, id: &str) {
        let mut doomed = Vec::new();
        for resource in self.resources.values_mut() {
            let attachment = resource.attachment.take_if(|attachment| attachment.instance == id);
            if attachment.is_some_and(|attachment| attachment.delete_on_termination) {
                doomed.push((resource.kind, resource.id.clone()));
            }
        }
        for (kind, id) in doomed {
            self.remove(kind, &id);
        }
        self.hold_volumes();
        if let Some(instance) = self.instances.get_mut(id) {
            instance.state = State::Terminated;
        }
    }
}
