//! The berths stack: the volumes and addresses that outlive instances.

use std::collections::BTreeMap;

use berth_shared::{
    etcd::{Member, MemberState, elastic_ip_host},
    spec::{AddressKind, Role},
    tags,
};
use serde_json::json;

use super::{
    Context, Stack, StackKind, firewall, logical_id,
    network::{subnet_parameter, zone_parameter},
    template::{Template, attribute, tag_list},
};
use crate::{cluster::Cluster, error::Error};

pub fn berths(context: Context<'_>, zones: &[String]) -> Stack {
    let mut template = Template::default();
    for group in &context.cluster.groups {
        let Some(berth) = &group.berth else { continue };
        let (name, subnet) = (group.name(), &group.subnets[0]);
        let mut tags = context.group_tags(&name);
        tags.insert(tags::NAME.into(), name.clone());
        let tags = tag_list(&tags);

        let properties = json!({
            "AvailabilityZone": zone_parameter(&mut template, &subnet.zone, zones),
            "Size": berth.volume.gib,
            "VolumeType": berth.volume.kind,
            "Iops": berth.volume.iops,
            "Encrypted": true,
            "Tags": tags,
        });
        let volume = template.resource(&id(&name, "Volume"), "EC2::Volume", properties);
        template.retain(&id(&name, "Volume"));
        template.output(&id(&name, "Volume"), volume);

        let address = match berth.address {
            AddressKind::Eni => {
                let properties = json!({
                    "SubnetId": subnet_parameter(&mut template, context.cluster, subnet),
                    "GroupSet": [firewall::group_parameter(&mut template, context.cluster, group.role.kind())],
                    "Tags": tags,
                });
                template.resource(&id(&name, "Interface"), "EC2::NetworkInterface", properties);
                attribute(&id(&name, "Interface"), "PrimaryPrivateIpAddress")
            }
            AddressKind::Eip => {
                template.resource(&id(&name, "ElasticIp"), "EC2::EIP", json!({ "Domain": "vpc", "Tags": tags }))
            }
        };
        template.output(&id(&name, "Address"), address);
    }
    template.finish(context, StackKind::Berths)
}

impl Cluster {
    /// The members of a new etcd record, from the outputs of the berths stack.
    pub fn etcd_members(&self, berths_outputs: &BTreeMap<String, String>) -> Result<BTreeMap<String, Member>, Error> {
        let mut members = BTreeMap::new();
        for group in &self.groups {
            let Role::Etcd(etcd) = &group.role else { continue };
            let name = group.name();
            let output = |part| berths_outputs.get(&id(&name, part));
            let missing = |part| Error::Output { stack: self.stack_name(&StackKind::Berths), key: id(&name, part) };
            let volume_id = output("Volume").ok_or_else(|| missing("Volume"))?.clone();
            let address = output("Address").and_then(|text| text.parse().ok()).ok_or_else(|| missing("Address"))?;
            let host = match etcd.address {
                AddressKind::Eip => elastic_ip_host(address, self.region()),
                AddressKind::Eni => address.to_string(),
            };
            members.insert(name, Member { volume_id, host, state: MemberState::Founding });
        }
        Ok(members)
    }
}

/// The logical id of one part of a berth, or the key of its output.
fn id(berth: &str, part: &str) -> String {
    logical_id(berth) + part
}
