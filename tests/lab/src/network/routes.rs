//! Who can reach the internet, and under which address.

use std::{collections::BTreeSet, net::Ipv4Addr};

use super::SEEDED_NAT;
use crate::{
    account::{Account, Kind, Resource},
    json::Loose,
};

#[derive(PartialEq)]
enum Exit {
    Gateway,
    Nat(Ipv4Addr),
}

pub fn gateway(subnet: &Resource) -> Ipv4Addr {
    (subnet.cidr().network().to_bits() + 1).into()
}

impl Account {
    pub fn is_attached(&self, gateway: &str, vpc: &str) -> bool {
        let seeded = self.find(Kind::Gateway, gateway);
        seeded.is_some_and(|gateway| gateway.text("VpcId") == vpc || gateway.properties["Adopted"].flag())
            || self
                .having(Kind::GatewayAttachment, "VpcId", vpc)
                .any(|attachment| attachment.text("InternetGatewayId") == gateway)
    }

    pub fn has_gateway(&self, vpc: &str) -> bool {
        self.all(Kind::Gateway).any(|gateway| self.is_attached(&gateway.id, vpc))
            || [Kind::Subnet, Kind::RouteTable]
                .iter()
                .any(|kind| self.having(*kind, "VpcId", vpc).any(|found| found.seeded))
    }

    pub fn zones_of(&self, balancer: &Resource) -> BTreeSet<&str> {
        let subnets = balancer.properties["Subnets"].texts().filter_map(|id| self.find(Kind::Subnet, id));
        subnets.map(|subnet| subnet.text("AvailabilityZone")).collect()
    }

    /// The address under which the internet sees an interface, if it has a way there.
    pub(super) fn public_face(&self, interface: &Resource) -> Option<Ipv4Addr> {
        match self.exit(self.subnet_of(interface)?, true)? {
            Exit::Gateway => self.public_ip(&interface.id),
            Exit::Nat(ip) => Some(ip),
        }
    }

    /// Whether replies from a subnet can reach a client on the internet. An adopted subnet's routes are anyone's guess.
    pub(super) fn is_public(&self, subnet: &Resource) -> bool {
        self.exit(subnet, false) == Some(Exit::Gateway) || subnet.properties["Adopted"].flag()
    }

    fn exit(&self, subnet: &Resource, through_nat: bool) -> Option<Exit> {
        let table = match self.having(Kind::RouteTableAssociation, "SubnetId", &subnet.id).next() {
            Some(association) => self.find(Kind::RouteTable, association.text("RouteTableId"))?,
            None => subnet,
        };
        if table.seeded {
            return Some(if table.properties["Private"].flag() { Exit::Nat(SEEDED_NAT) } else { Exit::Gateway });
        }
        let route = self.having(Kind::Route, "RouteTableId", &table.id).next()?;
        match self.find(Kind::Nat, route.text("NatGatewayId")) {
            None => self.is_attached(route.text("GatewayId"), subnet.text("VpcId")).then_some(Exit::Gateway),
            Some(nat) if nat.seeded => Some(Exit::Nat(SEEDED_NAT)),
            Some(nat) if through_nat && self.is_public(self.subnet_of(nat)?) => self.public_ip(&nat.id).map(Exit::Nat),
            Some(_) => None,
        }
    }
}
