//! EC2's answers, in its own XML. It refuses what EC2 refuses, and like EC2 lets a caller do harm.

use berth_shared::{
    spec::{AddressKind, BERTH_DEVICE},
    tags,
};
use tokio::time::Instant;

use super::{
    chance, millis,
    region::{Hold, Kind, Resource, State, Surface},
    wire::{Form, Reply},
};

pub const CLUSTER_ID: &str = "c1";
pub const ZONE: &str = "eu-west-1a";

impl State {
    pub(super) fn ec2(&mut self, caller: &str, action: &str, form: &Form) -> Reply {
        let (interface, elastic_ip) = (Kind::Address(AddressKind::Eni), Kind::Address(AddressKind::Eip));
        let body = match action {
            "DescribeVolumes" => self.describe("volumeSet", Kind::Volume, form),
            "DescribeNetworkInterfaces" => self.describe("networkInterfaceSet", interface, form),
            "DescribeAddresses" => self.describe("addressesSet", elastic_ip, form),
            "DescribeInstances" => describe_instances(form),
            "CreateTags" => {
                self.resource(&form["ResourceId.1"]).tagged_formatted.get_or_insert_with(Instant::now);
                String::new()
            }
            _ if self.terminated.contains(caller) => return Err((400, "IncorrectInstanceState")),
            "AttachVolume" => self.attach(&form["VolumeId"], &form["InstanceId"], "VolumeInUse")?,
            "AttachNetworkInterface" => {
                self.attach(&form["NetworkInterfaceId"], &form["InstanceId"], "InvalidNetworkInterface.InUse")?
            }
            "AssociateAddress" => self.associate(form)?,
            _ => panic!("{action} is not simulated"),
        };
        Ok(format!("<{action}Response>{body}</{action}Response>").into())
    }

    fn describe(&self, set: &str, kind: Kind, form: &Form) -> String {
        let age = if chance(self.faults.stale_read) { millis(0..10_000) } else { millis(0..1) };
        let seen_at = self.started.max(Instant::now().checked_sub(age).unwrap_or(self.started));
        let filter = |n| Some((form.get(&format!("Filter.{n}.Name"))?, &form[&format!("Filter.{n}.Value.1")]));
        let filters: Vec<_> = (1..).map_while(filter).collect();
        let matches = |resource: &&Resource| {
            filters.iter().all(|(name, value)| match name.strip_prefix("tag:").unwrap_or(name) {
                name if resource.differs_in == Some(name) => false,
                tags::GROUP => **value == resource.group,
                tags::NAME => value.parse() == Ok(resource.berth),
                tags::CLUSTER_ID => *value == CLUSTER_ID,
                "availability-zone" => *value == ZONE,
                _ => false,
            })
        };
        let found = self.resources.iter().filter(|resource| resource.kind == kind).filter(matches);
        let mut items: Vec<_> = found.map(|resource| format!("<item>{}</item>", item(resource, seen_at))).collect();
        fastrand::shuffle(&mut items);
        format!("<{set}>{}</{set}>", items.concat())
    }

    pub(super) fn attach(
        &mut self,
        id: &str,
        instance: &str,
        in_use: &'static str,
    ) -> Result<String, (u16, &'static str)> {
        let kind = self.resource(id).kind;
        if *self.resource(id).hold() != Hold::Free {
            return Err((400, in_use));
        }
        // The agent always names the same device, or device index.
        if self.resources.iter().any(|other| other.kind == kind && other.hold().holder() == Some(instance)) {
            return Err((400, "InvalidParameterValue"));
        }
        if let Some(filter) = self.resource(id).differs_in {
            self.breach(instance, format!("takes {id}, which has another {filter}"));
        }
        self.check_order(id, instance);
        let attached = Hold::Attached(instance.into());
        let (millis, outcome) = match chance(self.faults.stuck_attachment) {
            true => (5_000..40_000, if fastrand::bool() { Hold::Free } else { attached }),
            false => (1_500..2_500, attached),
        };
        self.resource(id).change(Hold::Attaching(instance.into()), millis, outcome);
        Ok(String::new())
    }

    fn associate(&mut self, form: &Form) -> Result<String, (u16, &'static str)> {
        let (id, instance) = (&form["AllocationId"], form["NetworkInterfaceId"].trim_start_matches("eni-of-"));
        let holder = self.resource(id).hold().holder().map(str::to_owned);
        if holder.is_some() && form.get("AllowReassociation").is_some_and(|allowed| allowed == "false") {
            return Err((400, "Resource.AlreadyAssociated"));
        }
        if let Some(holder) = holder.filter(|holder| holder != instance && !self.terminated.contains(holder)) {
            self.breach(instance, format!("takes {id} from {holder}, which is alive"));
        }
        self.check_order(id, instance);
        let held = Hold::Attached(instance.into());
        self.resource(id).change(held.clone(), 0..1, held);
        Ok(String::new())
    }

    fn check_order(&mut self, id: &str, instance: &str) {
        let Resource { kind, berth, .. } = *self.resource(id);
        if kind != Kind::Volume && !self.resource(&format!("vol-{berth}")).is_attached_to(instance) {
            self.breach(instance, format!("takes {id} without its volume"));
        }
    }
}

fn item(resource: &Resource, seen_at: Instant) -> String {
    let Resource { id, berth, .. } = resource;
    let (hold, ip) = (resource.hold_at(seen_at), resource.ip());
    let phase = match hold {
        Hold::Attaching(_) => "attaching",
        Hold::Detaching(_) => "detaching",
        _ => "attached",
    };
    let status = if *hold == Hold::Free { "available" } else { "in-use" };
    let holder = hold.holder().map(|holder| format!("<instanceId>{holder}</instanceId>"));
    let attachment = |opening: &str, closing: &str| {
        holder.as_ref().map(|holder| format!("{opening}{holder}<status>{phase}</status>{closing}")).unwrap_or_default()
    };
    match resource.kind {
        Kind::Volume => {
            let tag = |key, value: &str| format!("<item><key>{key}</key><value>{value}</value></item>");
            let mut tags = tag(tags::NAME, &berth.to_string());
            tags.extend(resource.tagged_formatted.filter(|at| *at <= seen_at).map(|_| tag(tags::FORMATTED, "true")));
            let held =
                attachment(&format!("<attachmentSet><item><device>{BERTH_DEVICE}</device>"), "</item></attachmentSet>");
            let snapshot = if resource.surface == Surface::DamagedCopy { "snap-1" } else { "" };
            format!(
                "<volumeId>{id}</volumeId><snapshotId>{snapshot}</snapshotId><status>{status}</status>{held}\
                 <tagSet>{tags}</tagSet>"
            )
        }
        Kind::Address(AddressKind::Eni) => format!(
            "<networkInterfaceId>{id}</networkInterfaceId><status>{status}</status>{}\
             <macAddress>02:00:00:00:00:{berth:02x}</macAddress><privateIpAddress>{ip}</privateIpAddress>",
            attachment("<attachment>", "</attachment>")
        ),
        Kind::Address(AddressKind::Eip) => {
            format!("<allocationId>{id}</allocationId><publicIp>{ip}</publicIp>{}", holder.unwrap_or_default())
        }
    }
}

/// Every instance that is asked about is running.
fn describe_instances(form: &Form) -> String {
    assert_eq!(form["Filter.1.Name"], "instance-id");
    let ids: Vec<_> = (1..).map_while(|n| form.get(&format!("Filter.1.Value.{n}"))).collect();
    assert!(ids.len() <= 200, "EC2 refuses more filter values");
    let item =
        |id| format!("<item><instanceId>{id}</instanceId><instanceState><name>running</name></instanceState></item>");
    let items: String = ids.into_iter().map(item).collect();
    format!("<reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>")
}
