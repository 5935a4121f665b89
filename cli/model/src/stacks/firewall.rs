//! The security groups: one for each role and one for the load balancer. None depends on which pools there are.

use std::collections::BTreeSet;

use berth_shared::spec::{API_PORT, API_SERVER_PORT, ETCD_CLIENT_PORT, ETCD_PEER_PORT, RoleKind};
use ipnet::Ipv4Net;
use serde_json::{Value as Json, json};

use super::{
    Context, StackKind, logical_id,
    template::{Template, attribute, tag_list},
};
use crate::cluster::Cluster;

const SSH_PORT: u16 = 22;
const BALANCER: &str = "api";

/// A parameter of another stack that holds the role's security group.
pub fn group_parameter(template: &mut Template, cluster: &Cluster, role: RoleKind) -> Json {
    template.parameter("SecurityGroup", cluster.output(&StackKind::Network, &group_id(role.name())))
}

pub fn balancer_group() -> Json {
    group(BALANCER)
}

pub fn add(template: &mut Template, context: Context<'_>, vpc: &Json, nat_addresses: &[Json]) {
    let (network, endpoint) = (&context.cluster.network, &context.cluster.endpoint);
    let mut add_group = |name: &str, port: u16, sources: Vec<Json>| {
        let rule = |source| json!({ "IpProtocol": "tcp", "FromPort": port, "ToPort": port, "CidrIp": source });
        let rules: Vec<_> = sources.iter().map(rule).collect();
        let properties = json!({
            "GroupDescription": format!("berth cluster {}: {name}", context.cluster.name()),
            "VpcId": vpc,
            "SecurityGroupIngress": (!rules.is_empty()).then_some(rules),
            "Tags": tag_list(&context.display_name(name)),
        });
        template.resource(&group_id(name), "EC2::SecurityGroup", properties);
        template.output(&group_id(name), group(name));
    };
    for role in RoleKind::ALL {
        add_group(role.name(), SSH_PORT, ranges(network.ssh_sources.iter().copied()));
    }
    let mut api_sources = ranges(endpoint.sources.iter().copied());
    if endpoint.needs_node_addresses() {
        let egress = network.subnets.iter().filter_map(|subnet| subnet.egress);
        api_sources = ranges(endpoint.sources.iter().copied().chain(egress));
        api_sources.extend_from_slice(nat_addresses);
    }
    add_group(BALANCER, API_PORT, api_sources);

    let [etcd, controller, worker] = RoleKind::ALL.map(RoleKind::name);
    allow(template, etcd, etcd, Some((ETCD_CLIENT_PORT, ETCD_PEER_PORT)));
    allow(template, controller, etcd, Some((ETCD_CLIENT_PORT, ETCD_CLIENT_PORT)));
    allow(template, BALANCER, controller, Some((API_SERVER_PORT, API_SERVER_PORT)));
    for node in [controller, worker] {
        // The kubelet's port, and whichever protocol the operator's pod network speaks.
        allow(template, node, controller, None);
        allow(template, node, worker, None);
        if endpoint.private {
            allow(template, node, BALANCER, Some((API_PORT, API_PORT)));
        }
    }
}

/// A range of TCP ports, or all traffic. Rules between groups stand apart, since groups name each other.
fn allow(template: &mut Template, from: &str, to: &str, ports: Option<(u16, u16)>) {
    let properties = json!({
        "GroupId": group(to),
        "SourceSecurityGroupId": group(from),
        "IpProtocol": if ports.is_some() { "tcp" } else { "-1" },
        "FromPort": ports.map(|ports| ports.0),
        "ToPort": ports.map(|ports| ports.1),
    });
    template.resource(&logical_id(&format!("allow-{from}-to-{to}")), "EC2::SecurityGroupIngress", properties);
}

/// EC2 refuses a rule that is given twice.
fn ranges(ranges: impl Iterator<Item = Ipv4Net>) -> Vec<Json> {
    ranges.collect::<BTreeSet<_>>().iter().map(|range| json!(range)).collect()
}

fn group_id(name: &str) -> String {
    format!("{}SecurityGroup", logical_id(name))
}

fn group(name: &str) -> Json {
    attribute(&group_id(name), "GroupId")
}
