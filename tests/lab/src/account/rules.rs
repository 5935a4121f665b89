//! What AWS demands of a resource before it creates or changes it.

use std::net::Ipv4Addr;

use base64::prelude::*;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::{Account, Kind, Resource, kinds, lifecycle::BALANCER_ZONE};
use crate::{
    aws::iam,
    error::{Error, INVALID, Result, check},
    json::{Loose, among},
    network::dns::canonical,
};

const BAD_VALUE: &str = "InvalidParameterValue";

impl Account {
    pub(super) fn check(&mut self, new: &Resource) -> Result<()> {
        let properties = &new.properties;
        self.check_references(properties)?;
        check!(
            new.tags.keys().filter(|key| !key.starts_with("aws:")).count() <= 50,
            "TagLimitExceeded",
            "More than 50 tags"
        );
        for (key, value) in properties["Tags"].tags() {
            let fits = !key.starts_with("aws:") && key.chars().count() <= 128 && value.chars().count() <= 256;
            check!(fits, BAD_VALUE, "The tag {key} is reserved or too long");
        }
        if let Some(zone) = properties["AvailabilityZone"].as_str() {
            check!(
                zone.strip_prefix(&self.region).is_some_and(|rest| rest.len() == 1),
                BAD_VALUE,
                "Invalid availability zone: [{zone}]"
            );
        }
        for key in ["KmsKeyId", "TargetKeyId"].iter().filter_map(|name| properties[name].as_str()) {
            self.key(key)?;
        }
        match new.kind {
            Kind::Vpc | Kind::Subnet => self.check_range(new)?,
            Kind::Route => self.check_route(new)?,
            Kind::Record => self.check_record(new)?,
            Kind::Group => self.check_group(new)?,
            Kind::Ingress => check_ingress(properties)?,
            Kind::SecurityGroup => properties["SecurityGroupIngress"].items().iter().try_for_each(check_ingress)?,
            Kind::LaunchTemplate => drop(user_data(&properties["LaunchTemplateData"])?),
            Kind::Role => iam::check_role(properties)?,
            Kind::Key => iam::check_key_policy(&properties["KeyPolicy"])?,
            Kind::Volume => {
                let fits = properties["Size"].number().is_some_and(|size| (1..16_384).contains(&size));
                check!(fits, BAD_VALUE, "Invalid volume size {}", properties["Size"]);
            }
            Kind::Nat => {
                let holder = &self.get(Kind::Address, new.text("AllocationId"))?.associated;
                check!(
                    holder.as_ref().is_none_or(|id| *id == new.id),
                    "Resource.AlreadyAssociated",
                    "The address is in use"
                );
            }
            Kind::Interface => {
                self.check_same_vpc(new, "GroupSet")?;
                if let Ok(ip) = new.text("PrivateIpAddress").parse::<Ipv4Addr>() {
                    let range = self.get(Kind::Subnet, new.text("SubnetId"))?.cidr();
                    check!(range.hosts().skip(3).any(|host| host == ip), BAD_VALUE, "{ip} is not usable in {range}");
                    let free = self.resources.values().all(|other| other.ip != Some(ip) || other.id == new.id);
                    check!(free, "InvalidIPAddress.InUse", "{ip} is in use");
                }
            }
            Kind::Balancer => {
                only(new, "Type", "network")?;
                self.check_same_vpc(new, "SecurityGroups")?;
                let distinct = self.zones_of(new).len() == properties["Subnets"].items().len();
                check!(distinct, "InvalidConfigurationRequest", "A load balancer cannot have two subnets in one zone");
                let reachable = new.text("Scheme") == "internal" || self.has_gateway(self.vpc_of(new));
                check!(reachable, "InvalidSubnet", "VPC {} has no internet gateway", self.vpc_of(new));
            }
            Kind::TargetGroup => only(new, "Protocol", "TCP").and(only(new, "TargetType", "instance"))?,
            Kind::Listener => only(new, "Protocol", "TCP")?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_references(&mut self, properties: &Value) -> Result<()> {
        kinds::references(properties).into_iter().try_for_each(|(kind, id)| self.require(kind, id).map(drop))
    }

    fn check_same_vpc(&self, new: &Resource, groups: &str) -> Result<()> {
        for id in new.properties[groups].texts() {
            let group = self.get(Kind::SecurityGroup, id)?;
            let same = group.seeded || group.text("VpcId") == self.vpc_of(new);
            check!(same, "InvalidParameter", "Security group {id} and the subnet belong to different networks");
        }
        Ok(())
    }

    fn check_range(&self, new: &Resource) -> Result<()> {
        let range = new.cidr();
        let sound = (16..=28).contains(&range.prefix_len()) && range == range.trunc();
        check!(sound, BAD_VALUE, "The CIDR '{}' is invalid", new.text("CidrBlock"));
        let Some(vpc) = self.find(Kind::Vpc, new.text("VpcId")) else { return Ok(()) };
        let inside = vpc.cidr().contains(&range) || vpc.properties["Adopted"].flag();
        check!(inside, "InvalidSubnet.Range", "The CIDR '{range}' is outside the VPC's {}", vpc.cidr());
        for other in self.having(Kind::Subnet, "VpcId", &vpc.id).filter(|other| other.id != new.id) {
            let apart = !other.cidr().contains(&range) && !range.contains(&other.cidr());
            check!(apart, "InvalidSubnet.Conflict", "The CIDR '{range}' conflicts with {}", other.id);
        }
        Ok(())
    }

    fn check_route(&self, new: &Resource) -> Result<()> {
        only(new, "DestinationCidrBlock", "0.0.0.0/0")?;
        let table = self.get(Kind::RouteTable, new.text("RouteTableId"))?;
        let first =
            !table.seeded && self.having(Kind::Route, "RouteTableId", &table.id).all(|route| route.id == new.id);
        check!(first, "RouteAlreadyExists", "{} already has a default route", table.id);
        let gateway = new.text("GatewayId");
        check!(
            gateway.is_empty() != new.text("NatGatewayId").is_empty(),
            BAD_VALUE,
            "A route needs exactly one target"
        );
        let attached = gateway.is_empty() || self.is_attached(gateway, table.text("VpcId"));
        check!(
            attached,
            BAD_VALUE,
            "route table {} and network gateway {gateway} belong to different networks",
            table.id
        );
        Ok(())
    }

    fn check_record(&mut self, new: &Resource) -> Result<()> {
        only(new, "Type", "A CNAME")?;
        let zone = match new.properties["HostedZoneId"].as_str() {
            Some(id) => self.require(Kind::HostedZone, id)?.text("Name").to_owned(),
            None => {
                let name = canonical(new.text("HostedZoneName"));
                let exists = self.adopt || self.having(Kind::HostedZone, "Name", &name).next().is_some();
                check!(
                    exists && new.text("HostedZoneName").ends_with('.'),
                    "NoSuchHostedZone",
                    "No hosted zones named {name} found"
                );
                name
            }
        };
        let name = canonical(new.text("Name"));
        let inside = zone.is_empty() || name == zone || name.ends_with(&format!(".{zone}"));
        check!(inside, "InvalidChangeBatch", "RRSet with DNS name {name} is not permitted in zone {zone}");
        let alias = &new.properties["AliasTarget"];
        let whole = match alias {
            Value::Null => {
                new.properties["TTL"].number().is_some() && !new.properties["ResourceRecords"].items().is_empty()
            }
            _ => alias["HostedZoneId"] == BALANCER_ZONE && new.properties["TTL"].is_null() && new.text("Type") == "A",
        };
        check!(
            whole,
            "InvalidChangeBatch",
            "{name} needs either TTL and ResourceRecords, or an alias to a load balancer"
        );
        Ok(())
    }

    fn check_group(&self, new: &Resource) -> Result<()> {
        only(new, "HealthCheckType", "EC2")?;
        let (least, most) = new.size_limits();
        let desired = new.properties["DesiredCapacity"].number().unwrap_or(least);
        check!(
            (least..=most).contains(&desired),
            INVALID,
            "Desired capacity {desired} must be between {least} and {most}"
        );
        check!(!new.properties["VPCZoneIdentifier"].items().is_empty(), INVALID, "A group needs a subnet");
        self.role_in(self.launch_data(new)?).map(drop)
    }
}

/// Refuses a value that the lab does not model.
fn only(resource: &Resource, property: &str, values: &str) -> Result<()> {
    match resource.properties[property].as_str() {
        Some(value) if !among(values, value) => Err(Error::unknown(format!("{property} {value}"))),
        _ => Ok(()),
    }
}

fn check_ingress(rule: &Value) -> Result<()> {
    let has_source = rule["CidrIp"].text().parse::<Ipv4Net>().is_ok() != rule["SourceSecurityGroupId"].is_string();
    check!(has_source, BAD_VALUE, "A rule needs exactly one valid source: {rule}");
    let port = |name: &str| rule[name].text().parse::<u16>().ok();
    let sound = match rule["IpProtocol"].text() {
        "tcp" | "udp" | "6" | "17" => port("FromPort").is_some() && port("FromPort") <= port("ToPort"),
        other => other == "-1" || other == "icmp" || other.parse::<u8>().is_ok(),
    };
    check!(sound, BAD_VALUE, "Invalid protocol or ports: {rule}");
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || ". _-:/()#,@[]+=&;{}!$*".contains(letter);
    check!(
        rule["Description"].text().chars().all(allowed),
        BAD_VALUE,
        "Invalid rule description: {}",
        rule["Description"]
    );
    Ok(())
}

pub fn user_data(launch_data: &Value) -> Result<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(launch_data["UserData"].text());
    let bytes = decoded.map_err(|_| Error::new("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data"))?;
    check!(bytes.len() <= 16_384, "InvalidUserData.Malformed", "User data is limited to 16384 bytes");
    Ok(bytes)
}
