//! The network stack: VPC, subnets, gateways, routes, security groups and the API's load balancer.

use std::collections::BTreeSet;

use berth_shared::spec::{API_PORT, API_SERVER_PORT};
use serde_json::{Value as Json, json};

use super::{
    Context, Stack, StackKind, Value, firewall, logical_id,
    template::{Template, attribute, reference, substitute, tag_list},
};
use crate::cluster::{
    Cluster,
    network::{Route, Subnet, SubnetSource, Zone},
};

pub const API_HOST: &str = "ApiHost";
pub const API_TARGET_GROUP: &str = "ApiTargetGroup";
const BALANCER: &str = "ApiLoadBalancer";
const GATEWAY_ATTACHMENT: &str = "GatewayAttachment";

impl Cluster {
    /// The host at which people reach the API.
    pub fn api_host(&self) -> Value {
        self.endpoint.dns_name.clone().map_or_else(|| self.output(&StackKind::Network, API_HOST), Value::Literal)
    }
}

/// A parameter of another stack that holds the subnet's id.
pub fn subnet_parameter(template: &mut Template, cluster: &Cluster, subnet: &Subnet) -> Json {
    let source = match &subnet.source {
        SubnetSource::Existing(id) => Value::Literal(id.clone()),
        SubnetSource::New { .. } => cluster.output(&StackKind::Network, &subnet_id(subnet)),
    };
    template.parameter(&subnet_id(subnet), source)
}

/// Zone names differ between accounts, so they are parameters and not part of the template.
pub fn zone_parameter(template: &mut Template, zone: &Zone, pinned: &[String]) -> Json {
    let name = zone.name(pinned);
    template.parameter(&format!("Zone{}", logical_id(name)), Value::Literal(name.to_owned()))
}

pub fn network(context: Context<'_>, zones: &[String]) -> Stack {
    let mut builder =
        Builder { context, zones, template: Template::default(), vpc: Json::Null, nat_addresses: Vec::new() };
    let gateway = builder.vpc();
    for subnet in &context.cluster.network.subnets {
        builder.subnet(subnet, &gateway);
    }
    firewall::add(&mut builder.template, context, &builder.vpc, &builder.nat_addresses);
    builder.load_balancer();
    builder.template.finish(context, StackKind::Network)
}

struct Builder<'a> {
    context: Context<'a>,
    zones: &'a [String],
    template: Template,
    vpc: Json,
    /// The `/32` of each address that was allocated for a NAT gateway.
    nat_addresses: Vec<Json>,
}

impl Builder<'_> {
    /// Returns the internet gateway.
    fn vpc(&mut self) -> Json {
        let network = &self.context.cluster.network;
        if let Some(id) = &network.vpc {
            self.vpc = json!(id);
            return json!(network.internet_gateway);
        }
        // An Elastic IP's name resolves to its holder's private address only with both DNS settings on.
        let properties = json!({
            "CidrBlock": network.vpc_cidr,
            "EnableDnsHostnames": true,
            "EnableDnsSupport": true,
            "Tags": self.named("vpc"),
        });
        self.vpc = self.template.resource("Vpc", "EC2::VPC", properties);
        let gateway = self.template.resource("Gateway", "EC2::InternetGateway", json!({ "Tags": self.named("vpc") }));
        let properties = json!({ "VpcId": self.vpc, "InternetGatewayId": gateway });
        self.template.resource(GATEWAY_ATTACHMENT, "EC2::VPCGatewayAttachment", properties);
        gateway
    }

    fn subnet(&mut self, subnet: &Subnet, gateway: &Json) {
        let SubnetSource::New { cidr, route } = &subnet.source else { return };
        let stem = subnet.stem();
        let properties = json!({
            "VpcId": self.vpc,
            "CidrBlock": cidr,
            "AvailabilityZone": zone_parameter(&mut self.template, &subnet.zone, self.zones),
            "MapPublicIpOnLaunch": !subnet.private,
            "Tags": self.named(&subnet.name),
        });
        let id = self.template.resource(&subnet_id(subnet), "EC2::Subnet", properties);
        self.template.output(&subnet_id(subnet), id.clone());

        let table = match route {
            Route::ExistingTable(table) => json!(table),
            Route::Internet => self.route_table(subnet, "GatewayId", gateway.clone()),
            Route::ExistingNat(nat) => self.route_table(subnet, "NatGatewayId", json!(nat)),
            Route::NewNat { allocation } => {
                let nat = self.nat_gateway(&subnet.zone, allocation.as_deref());
                self.route_table(subnet, "NatGatewayId", nat)
            }
        };
        let properties = json!({ "SubnetId": id, "RouteTableId": table });
        self.template.resource(&format!("Association{stem}"), "EC2::SubnetRouteTableAssociation", properties);
    }

    fn route_table(&mut self, subnet: &Subnet, target_kind: &str, target: Json) -> Json {
        let properties = json!({ "VpcId": self.vpc, "Tags": self.named(&subnet.name) });
        let table = self.template.resource(&format!("RouteTable{}", subnet.stem()), "EC2::RouteTable", properties);
        let route = format!("DefaultRoute{}", subnet.stem());
        let properties = json!({ "RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0", target_kind: target });
        self.template.resource(&route, "EC2::Route", properties);
        if !subnet.private {
            self.after_gateway(&route);
        }
        table
    }

    /// The zone's NAT gateway, made on first use in the zone's first public subnet.
    fn nat_gateway(&mut self, zone: &Zone, allocation: Option<&str>) -> Json {
        let zone = zone.name(self.zones);
        let (id, address) = (format!("NatGateway{}", logical_id(zone)), format!("NatAddress{}", logical_id(zone)));
        if self.template.has(&id) {
            return reference(&id);
        }
        let allocation = allocation.map(Json::from).unwrap_or_else(|| {
            self.template.resource(&address, "EC2::EIP", json!({ "Domain": "vpc", "Tags": self.named(zone) }));
            self.after_gateway(&address);
            self.nat_addresses.push(substitute(format!("${{{address}}}/32")));
            attribute(&address, "AllocationId")
        });
        let public = self.context.cluster.network.of_kind(false);
        let home = public.iter().find(|subnet| subnet.zone.name(self.zones) == zone).expect("checked when it was read");
        let properties =
            json!({ "AllocationId": allocation, "SubnetId": local_subnet(home), "Tags": self.named(zone) });
        let gateway = self.template.resource(&id, "EC2::NatGateway", properties);
        if !self.template.has(&address) {
            self.after_gateway(&id);
        }
        gateway
    }

    fn load_balancer(&mut self) {
        let endpoint = &self.context.cluster.endpoint;
        let mut zones = BTreeSet::new();
        let subnets = endpoint.subnets.iter().filter(|subnet| zones.insert(subnet.zone.name(self.zones)));
        let properties = json!({
            "Type": "network",
            "Scheme": if endpoint.private { "internal" } else { "internet-facing" },
            "Subnets": subnets.map(local_subnet).collect::<Json>(),
            "SecurityGroups": [firewall::balancer_group()],
            "LoadBalancerAttributes": [{ "Key": "load_balancing.cross_zone.enabled", "Value": "true" }],
        });
        let balancer = self.template.resource(BALANCER, "ElasticLoadBalancingV2::LoadBalancer", properties);
        self.after_gateway(BALANCER);
        self.template.output(API_HOST, attribute(BALANCER, "DNSName"));

        let properties = json!({
            "VpcId": self.vpc,
            "TargetType": "instance",
            "Protocol": "TCP",
            "Port": API_SERVER_PORT,
            "HealthCheckProtocol": "TCP",
            "HealthCheckIntervalSeconds": 10,
            "HealthyThresholdCount": 2,
            "UnhealthyThresholdCount": 2,
            "TargetGroupAttributes": [
                { "Key": "deregistration_delay.timeout_seconds", "Value": "30" },
                // With the client's address kept, a controller could not reach itself through the balancer.
                { "Key": "preserve_client_ip.enabled", "Value": "false" },
            ],
        });
        let targets = self.template.resource(API_TARGET_GROUP, "ElasticLoadBalancingV2::TargetGroup", properties);
        self.template.output(API_TARGET_GROUP, targets.clone());
        let properties = json!({
            "LoadBalancerArn": balancer,
            "Protocol": "TCP",
            "Port": API_PORT,
            "DefaultActions": [{ "Type": "forward", "TargetGroupArn": targets }],
        });
        self.template.resource("ApiListener", "ElasticLoadBalancingV2::Listener", properties);

        if let (Some(zone), Some(name)) = (&endpoint.hosted_zone, &endpoint.dns_name) {
            let properties = json!({
                "HostedZoneId": zone,
                "Name": name,
                "Type": "CNAME",
                "TTL": endpoint.ttl.to_string(),
                "ResourceRecords": [attribute(BALANCER, "DNSName")],
            });
            self.template.resource("ApiRecord", "Route53::RecordSet", properties);
        }
    }

    /// What has a public address needs the gateway attached first, and detached last.
    fn after_gateway(&mut self, id: &str) {
        if self.template.has(GATEWAY_ATTACHMENT) {
            self.template.annotate(id, "DependsOn", [GATEWAY_ATTACHMENT]);
        }
    }

    fn named(&self, what: &str) -> Json {
        tag_list(&self.context.display_name(what))
    }
}

fn subnet_id(subnet: &Subnet) -> String {
    format!("Subnet{}", subnet.stem())
}

fn local_subnet(subnet: &Subnet) -> Json {
    match &subnet.source {
        SubnetSource::Existing(id) => json!(id),
        SubnetSource::New { .. } => reference(&subnet_id(subnet)),
    }
}
