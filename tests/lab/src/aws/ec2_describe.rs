//! EC2's Describe calls.

use std::time::Instant;

use serde_json::{Value, json};

use super::{Call, iam::like, past::Past};
use crate::{
    account::{
        ACCOUNT, Account, Kind, Resource,
        instances::{Instance, no_instance},
        principals::unique_id,
    },
    error::{Error, Result, check},
    json::{Loose, Tags},
    network::dns,
    server::{Lab, POLL},
};

struct Listing {
    action: &'static str,
    /// None for instances and zones.
    kind: Option<Kind>,
    /// The parameter that lists ids, and the field that holds one.
    id: (&'static str, &'static str),
    set: &'static str,
    /// Each filter's name, and the path of the field that it tests.
    filters: &'static [(&'static str, &'static str)],
}

#[rustfmt::skip]
const LISTINGS: &[Listing] = &[
    Listing { action: "DescribeVolumes", kind: Some(Kind::Volume), id: ("VolumeId", "volumeId"), set: "volumeSet", filters: &[
        ("volume-id", "volumeId"), ("availability-zone", "availabilityZone"), ("status", "status"),
        ("attachment.instance-id", "attachmentSet/instanceId")] },
    Listing { action: "DescribeAddresses", kind: Some(Kind::Address), id: ("AllocationId", "allocationId"), set: "addressesSet", filters: &[
        ("allocation-id", "allocationId"), ("instance-id", "instanceId"), ("public-ip", "publicIp")] },
    Listing { action: "DescribeNetworkInterfaces", kind: Some(Kind::Interface), id: ("NetworkInterfaceId", "networkInterfaceId"),
        set: "networkInterfaceSet", filters: &[
        ("network-interface-id", "networkInterfaceId"), ("subnet-id", "subnetId"), ("vpc-id", "vpcId"), ("group-id", "groupSet/groupId"),
        ("availability-zone", "availabilityZone"), ("status", "status"), ("attachment.instance-id", "attachment/instanceId")] },
    Listing { action: "DescribeImages", kind: Some(Kind::Image), id: ("ImageId", "imageId"), set: "imagesSet", filters: &[] },
    Listing { action: "DescribeSubnets", kind: Some(Kind::Subnet), id: ("SubnetId", "subnetId"), set: "subnetSet", filters: &[
        ("subnet-id", "subnetId"), ("vpc-id", "vpcId"), ("availability-zone", "availabilityZone")] },
    Listing { action: "DescribeVpcs", kind: Some(Kind::Vpc), id: ("VpcId", "vpcId"), set: "vpcSet", filters: &[("vpc-id", "vpcId")] },
    Listing { action: "DescribeKeyPairs", kind: Some(Kind::KeyPair), id: ("KeyName", "keyName"), set: "keySet", filters: &[("key-name", "keyName")] },
    Listing { action: "DescribeInternetGateways", kind: Some(Kind::Gateway), id: ("InternetGatewayId", "internetGatewayId"),
        set: "internetGatewaySet", filters: &[("attachment.vpc-id", "attachmentSet/vpcId")] },
    Listing { action: "DescribeNatGateways", kind: Some(Kind::Nat), id: ("NatGatewayId", "natGatewayId"), set: "natGatewaySet", filters: &[
        ("state", "state"), ("vpc-id", "vpcId")] },
    Listing { action: "DescribeSecurityGroups", kind: Some(Kind::SecurityGroup), id: ("GroupId", "groupId"), set: "securityGroupInfo",
        filters: &[("group-id", "groupId"), ("vpc-id", "vpcId")] },
    Listing { action: "DescribeInstances", kind: None, id: ("InstanceId", "instanceId"), set: "reservationSet", filters: &[
        ("instance-id", "instanceId"), ("instance-state-name", "instanceState/name"), ("private-dns-name", "privateDnsName"),
        ("subnet-id", "subnetId"), ("vpc-id", "vpcId")] },
    Listing { action: "DescribeAvailabilityZones", kind: None, id: ("ZoneName", "zoneName"), set: "availabilityZoneInfo", filters: &[
        ("state", "zoneState"), ("zone-type", "zoneType"), ("opt-in-status", "optInStatus")] },
];

impl Listing {
    fn is_of_instances(&self) -> bool {
        self.set == "reservationSet"
    }

    fn can_be_stale(&self) -> bool {
        self.is_of_instances() || matches!(self.kind, Some(Kind::Volume | Kind::Address | Kind::Interface))
    }

    fn rows(&self, account: &Account) -> Vec<Value> {
        match self.kind {
            Some(kind) => account.all(kind).map(|resource| describe(account, resource)).collect(),
            None if self.is_of_instances() => {
                account.instances.values().map(|instance| describe_instance(account, instance)).collect()
            }
            None => account.zones().map(|zone| describe_zone(&account.region, &zone)).into(),
        }
    }
}

pub async fn keep_past(lab: &Lab) {
    loop {
        tokio::time::sleep(POLL).await;
        remember(&mut lab.account());
    }
}

/// Records the account, for as long as a fault asks for stale reads.
pub fn remember(account: &mut Account) {
    let Some(longest) = account.longest_lag() else {
        account.past = Past::default();
        return;
    };
    let changing = LISTINGS.iter().filter(|listing| listing.can_be_stale());
    let rows = changing.map(|listing| (listing.action, listing.rows(account))).collect();
    account.past.record(Instant::now(), rows, longest);
}

pub fn answer(call: &Call, account: &mut Account) -> Result<Value> {
    let (params, listing) =
        (&call.params, LISTINGS.iter().find(|listing| listing.action == call.action).ok_or_else(|| call.unknown())?);
    params.only(&format!("{} Filter MaxResults NextToken", listing.id.0))?;
    call.authorize_everywhere(account)?;
    let (ids, size) = (params.list(listing.id.0, ""), params.text("MaxResults").parse::<usize>().ok());
    check!(
        ids.is_empty() || size.is_none(),
        "InvalidParameterCombination",
        "Ids cannot be used with the parameter maxResults"
    );
    check!(size.is_none_or(|size| size >= 5), "InvalidParameterValue", "maxResults must be at least 5");

    if let Some(kind) = listing.kind {
        ids.iter().try_for_each(|id| account.require(kind, id).map(drop))?;
        // Under `--adopt`, a filter may be the first sight of an id.
        let adoptable = [("key-name", Kind::KeyPair), ("vpc-id", Kind::Vpc)];
        if let Some((_, kind)) = adoptable.iter().find(|(name, _)| *name == params.text("Filter.1.Name")) {
            account.require(*kind, params.text("Filter.1.Value.1")).ok();
        }
    }
    let stale = call.lag.get().and_then(|lag| account.past.rows(listing.action, Instant::now(), *lag));
    let mut rows = stale.unwrap_or_else(|| listing.rows(account));
    if let Some(id) = ids.iter().find(|id| rows.iter().all(|row| row[listing.id.1] != **id)) {
        return Err(listing.kind.map_or_else(|| no_instance(id), |kind| kind.not_found(id)));
    }
    rows.retain(|row| ids.is_empty() || ids.contains(&row[listing.id.1].text()));
    for (name, index) in params.list("Filter", ".Name").into_iter().zip(1..) {
        let patterns = params.list(&format!("Filter.{index}.Value"), "");
        let path = listing.filters.iter().find(|(known, _)| *known == name).map(|(_, path)| *path);
        let tag = name.strip_prefix("tag:");
        let path = path.or((name == "tag-key").then_some("tagSet/key")).or(tag.map(|_| "tagSet/value"));
        let path = path.ok_or_else(|| Error::unknown(format!("the filter {name}")))?;
        rows.retain(|row| {
            values_at(row, path, tag).iter().any(|value| patterns.iter().any(|pattern| like(pattern, value)))
        });
    }
    if listing.is_of_instances() {
        rows = rows.into_iter().map(|row| json!({ "ownerId": ACCOUNT, "instancesSet": [row] })).collect();
    }
    let (rows, token) = params.page(rows, size.unwrap_or(usize::MAX));
    Ok(json!({ listing.set: rows, "nextToken": token }))
}

fn values_at<'a>(row: &'a Value, path: &str, tag: Option<&str>) -> Vec<&'a str> {
    let Some((list, field)) = path.split_once('/') else { return row[path].texts().collect() };
    let entries = row[list].items().iter().filter(|entry| tag.is_none_or(|tag| entry["key"] == tag));
    entries.map(|entry| entry[field].text()).collect()
}

fn tag_set(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect()
}

fn group_set(interface: &Resource) -> Value {
    interface.properties["GroupSet"].texts().map(|group| json!({ "groupId": group })).collect()
}

fn describe(account: &Account, resource: &Resource) -> Value {
    let Resource { id, properties, .. } = resource;
    let attachment = resource.attachment.as_ref().map(|attachment| {
        json!({
            "instanceId": attachment.instance, "status": if attachment.done { "attached" } else { "attaching" },
            "deleteOnTermination": attachment.delete_on_termination,
            (if resource.kind == Kind::Volume { "device" } else { "deviceIndex" }): attachment.slot,
        })
    });
    let mut row = match resource.kind {
        Kind::Volume => json!({
            "volumeId": id, "size": properties["Size"], "availabilityZone": properties["AvailabilityZone"], "snapshotId": "",
            "status": resource.state(), "encrypted": properties["Encrypted"].flag(), "volumeType": properties["VolumeType"],
            "attachmentSet": Value::from_iter(attachment),
        }),
        Kind::Address => {
            let interface = resource.associated.as_ref().and_then(|id| account.find(Kind::Interface, id));
            json!({
                "allocationId": id, "publicIp": resource.public_ip, "domain": "vpc",
                "associationId": resource.associated.as_ref().map(|id| id.replace("eni-", "eipassoc-")),
                "networkInterfaceId": interface.map(|interface| &interface.id), "instanceId": interface.and_then(Resource::holder),
                "privateIpAddress": interface.and_then(|interface| interface.ip),
            })
        }
        Kind::Interface => json!({
            "networkInterfaceId": id, "subnetId": properties["SubnetId"], "vpcId": account.vpc_of(resource),
            "availabilityZone": account.subnet_of(resource).map(|subnet| subnet.text("AvailabilityZone")),
            "status": resource.state(), "macAddress": resource.mac(), "privateIpAddress": resource.ip, "attachment": attachment,
            "privateDnsName": resource.ip.map(|ip| dns::private_name(&account.region, ip)), "description": properties["Description"],
            "groupSet": group_set(resource),
            "privateIpAddressesSet": [{ "privateIpAddress": resource.ip, "primary": true }],
            "association": account.public_ip(id).map(|ip| json!({ "publicIp": ip })),
        }),
        Kind::Image => json!({
            "imageId": id, "imageState": "available", "architecture": properties["Architecture"], "rootDeviceType": "ebs",
            "rootDeviceName": properties["RootDeviceName"],
            "blockDeviceMapping": [{ "deviceName": properties["RootDeviceName"], "ebs": { "volumeSize": 8 } }],
        }),
        Kind::Subnet => json!({
            "subnetId": id, "vpcId": properties["VpcId"], "cidrBlock": properties["CidrBlock"], "state": "available",
            "availabilityZone": properties["AvailabilityZone"], "mapPublicIpOnLaunch": properties["MapPublicIpOnLaunch"].flag(),
        }),
        Kind::KeyPair => json!({ "keyName": id }),
        Kind::Gateway => {
            let vpcs = account.all(Kind::Vpc).filter(|vpc| account.is_attached(id, &vpc.id));
            let attachments = vpcs.map(|vpc| json!({ "vpcId": vpc.id, "state": "available" }));
            json!({ "internetGatewayId": id, "attachmentSet": Value::from_iter(attachments) })
        }
        Kind::Nat => {
            json!({ "natGatewayId": id, "subnetId": properties["SubnetId"], "vpcId": account.vpc_of(resource), "state": "available" })
        }
        Kind::SecurityGroup => {
            json!({ "groupId": id, "groupName": properties.get("GroupName").unwrap_or(&json!(id)), "vpcId": properties["VpcId"] })
        }
        _ => json!({
            "vpcId": id, "cidrBlock": properties["CidrBlock"], "state": "available",
            "cidrBlockAssociationSet": [{ "cidrBlock": properties["CidrBlock"], "cidrBlockState": { "state": "associated" } }],
        }),
    };
    row["tagSet"] = tag_set(&resource.tags);
    row
}

fn describe_instance(account: &Account, instance: &Instance) -> Value {
    // As on AWS, an instance's addresses and profile go with it.
    let interface = account.find(Kind::Interface, &instance.interface);
    let named = &instance.data["IamInstanceProfile"];
    let profile = named["Name"].as_str().or(named["Arn"].text().rsplit('/').next());
    let profile = interface.and(profile).and_then(|name| account.find(Kind::Profile, name));
    let public = account.public_ip(&instance.interface);
    json!({
        "iamInstanceProfile": profile.map(|profile| json!({ "arn": account.iam_arn(profile), "id": unique_id(Kind::Profile, &profile.id) })),
        "instanceLifecycle": instance.is_spot().then_some("spot"), "architecture": "x86_64",
        "groupSet": interface.map(group_set), "dnsName": public.map(|ip| dns::public_name(&account.region, ip)).unwrap_or_default(),
        "networkInterfaceSet": Value::from_iter(account.attached(Kind::Interface, &instance.id).map(|(interface, _)| describe(account, interface))),
        "instanceId": instance.id, "imageId": instance.data["ImageId"], "instanceType": instance.data["InstanceType"],
        "instanceState": { "code": instance.state as usize * 16, "name": instance.state.name() }, "launchTime": instance.launched,
        "placement": { "availabilityZone": instance.zone, "tenancy": instance.data["Placement"]["Tenancy"].as_str().unwrap_or("default") }, "subnetId": instance.subnet,
        "vpcId": account.find(Kind::Subnet, &instance.subnet).map(|subnet| subnet.text("VpcId")),
        "privateIpAddress": interface.map(|_| instance.ip),
        "privateDnsName": interface.map(|_| dns::private_name(&account.region, instance.ip)).unwrap_or_default(),
        "ipAddress": public, "tagSet": tag_set(&instance.tags),
    })
}

pub fn zone_id(zone: &str) -> String {
    format!("lab1-az{}", zone.bytes().last().map_or(0, |letter| letter % 32))
}

fn describe_zone(region: &str, zone: &str) -> Value {
    json!({
        "zoneName": zone, "zoneId": zone_id(zone), "zoneState": "available", "zoneType": "availability-zone",
        "regionName": region, "optInStatus": "opt-in-not-required",
    })
}
