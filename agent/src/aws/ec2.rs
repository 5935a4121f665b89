//! EC2: finds and takes volumes, network interfaces and Elastic IPs. Nothing here detaches or forces.

use std::net::Ipv4Addr;

use aws_sdk_ec2::{
    Client,
    types::{self, AttachmentStatus, Filter, NetworkInterfaceStatus, Tag, VolumeAttachmentState, VolumeState},
};
use berth_plan::decide::claim::{Candidate, Hold};
use berth_shared::{spec::BERTH_DEVICE, tags};
use serde::{Deserialize, Serialize};

use super::{Aws, failed};
use crate::problem::{Context, Problem, Result};

pub type Tags<'a> = [(&'a str, &'a str)];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub id: String,
    /// The berth's name, which its address carries too.
    pub berth: String,
    /// The name that it is, or will be, attached under.
    pub device: String,
    pub snapshot: Option<String>,
    pub formatted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    pub id: String,
    pub mac: String,
    pub ip: Ipv4Addr,
}

impl Aws {
    pub async fn volumes(&self, zone: &str, tags: &Tags<'_>) -> Result<Vec<(Candidate, Volume)>> {
        let request = self.ec2().describe_volumes().set_filters(Some(filters(Some(zone), tags)));
        let volumes = request.into_paginator().items().send().try_collect().await;
        Ok(volumes.map_err(failed("ec2:DescribeVolumes"))?.iter().map(volume).collect())
    }

    pub async fn attach_volume(&self, volume_id: &str, instance_id: &str) -> Result<()> {
        let request = self.ec2().attach_volume().volume_id(volume_id).instance_id(instance_id).device(BERTH_DEVICE);
        request.send().await.map(drop).map_err(failed(&format!("attaching {volume_id}")))
    }

    pub async fn tag_as_formatted(&self, volume_id: &str) -> Result<()> {
        let tag = Tag::builder().key(tags::FORMATTED).value("true").build();
        let reply = self.ec2().create_tags().resources(volume_id).tags(tag).send().await;
        reply.map(drop).map_err(failed(&format!("tagging {volume_id}")))
    }

    pub async fn interfaces(&self, zone: &str, tags: &Tags<'_>) -> Result<Vec<(Candidate, Interface)>> {
        // Unpaged, a search by tag can fail in a large account.
        let request = self.ec2().describe_network_interfaces().set_filters(Some(filters(Some(zone), tags)));
        let interfaces = request.into_paginator().page_size(1000).items().send().try_collect().await;
        interfaces.map_err(failed("ec2:DescribeNetworkInterfaces"))?.iter().map(interface).collect()
    }

    pub async fn attach_interface(&self, interface_id: &str, instance_id: &str) -> Result<()> {
        let request = self.ec2().attach_network_interface().network_interface_id(interface_id);
        let reply = request.instance_id(instance_id).device_index(1).send().await;
        reply.map(drop).map_err(failed(&format!("attaching {interface_id}")))
    }

    pub async fn elastic_ips(&self, tags: &Tags<'_>) -> Result<Vec<(Candidate, Ipv4Addr)>> {
        let reply = self.ec2().describe_addresses().set_filters(Some(filters(None, tags))).send().await;
        reply.map_err(failed("ec2:DescribeAddresses"))?.addresses().iter().map(elastic_ip).collect()
    }

    /// Left out, `AllowReassociation` would take the address from its holder.
    pub async fn associate_address(&self, allocation_id: &str, interface_id: &str) -> Result<()> {
        let request = self.ec2().associate_address().allocation_id(allocation_id).network_interface_id(interface_id);
        request
            .allow_reassociation(false)
            .send()
            .await
            .map(drop)
            .map_err(failed(&format!("associating {allocation_id}")))
    }

    fn ec2(&self) -> Client {
        Client::new(&self.0)
    }
}

fn filters(zone: Option<&str>, tags: &Tags<'_>) -> Vec<Filter> {
    let exactly = |name: String, value: &str| {
        let literal = value.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
        Filter::builder().name(name).values(literal).build()
    };
    let zone = zone.map(|zone| exactly("availability-zone".into(), zone));
    tags.iter().map(|(key, value)| exactly(format!("tag:{key}"), value)).chain(zone).collect()
}

fn text(value: Option<&str>) -> String {
    value.unwrap_or_default().to_owned()
}

fn volume(volume: &types::Volume) -> (Candidate, Volume) {
    use VolumeAttachmentState::{Attached, Attaching, Detached};
    let tag = |key| volume.tags().iter().find(|tag| tag.key() == Some(key)).map(|tag| text(tag.value()));
    let attachment = volume.attachments().iter().find(|attachment| attachment.state() != Some(&Detached));
    let hold = match (attachment, volume.state()) {
        (Some(held), _) if matches!(held.state(), Some(Attaching | Attached)) => Hold::By(text(held.instance_id())),
        (Some(held), _) => Hold::Busy(format!("detaching from {}", text(held.instance_id()))),
        (None, Some(VolumeState::Available)) => Hold::Free,
        (None, state) => Hold::Busy(text(state.map(VolumeState::as_str))),
    };
    let found = Volume {
        id: text(volume.volume_id()),
        berth: tag(tags::NAME).unwrap_or_default(),
        device: attachment.and_then(|attachment| attachment.device()).unwrap_or(BERTH_DEVICE).to_owned(),
        snapshot: volume.snapshot_id().filter(|id| !id.is_empty()).map(str::to_owned),
        formatted: tag(tags::FORMATTED).is_some(),
    };
    (Candidate { id: found.id.clone(), hold }, found)
}

fn interface(interface: &types::NetworkInterface) -> Result<(Candidate, Interface)> {
    use AttachmentStatus::{Attached, Attaching};
    let id = text(interface.network_interface_id());
    let hold = match (interface.attachment(), interface.status()) {
        (_, Some(NetworkInterfaceStatus::Available)) => Hold::Free,
        (Some(held), _) if matches!(held.status(), Some(Attaching | Attached)) => {
            Hold::By(text(held.instance_id().or(held.instance_owner_id())))
        }
        (_, status) => Hold::Busy(text(status.map(NetworkInterfaceStatus::as_str))),
    };
    let ip = address(&id, interface.private_ip_address())?;
    Ok((Candidate { id: id.clone(), hold }, Interface { id, mac: text(interface.mac_address()), ip }))
}

fn elastic_ip(elastic_ip: &types::Address) -> Result<(Candidate, Ipv4Addr)> {
    let id = text(elastic_ip.allocation_id());
    let holders = [elastic_ip.instance_id(), elastic_ip.network_interface_id(), elastic_ip.association_id()];
    let holder = holders.into_iter().flatten().find(|holder| !holder.is_empty());
    let ip = address(&id, elastic_ip.public_ip())?;
    Ok((Candidate { id, hold: holder.map_or(Hold::Free, |holder| Hold::By(holder.into())) }, ip))
}

fn address(id: &str, ip: Option<&str>) -> Result<Ipv4Addr> {
    ip.ok_or_else(|| Problem::fatal("it has no IPv4 address")).and_then(|ip| Ok(ip.parse()?)).context(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_value_is_never_a_wildcard() {
        assert_eq!(filters(None, &[("k", r"a*?\")])[0].values(), [r"a\*\?\\"]);
    }

    // EBS-1
    #[test]
    fn a_volume_is_free_only_when_available_and_unattached() {
        let hold = |state, attachment: Option<VolumeAttachmentState>| {
            let attached = |state| vec![types::VolumeAttachment::builder().instance_id("i-1").state(state).build()];
            volume(&types::Volume::builder().state(state).set_attachments(attachment.map(attached)).build()).0.hold
        };
        assert_eq!(hold(VolumeState::Available, None), Hold::Free);
        assert_eq!(hold(VolumeState::Creating, None), Hold::Busy("creating".into()));
        assert_eq!(hold(VolumeState::InUse, Some(VolumeAttachmentState::Attaching)), Hold::By("i-1".into()));
        assert_eq!(
            hold(VolumeState::InUse, Some(VolumeAttachmentState::Busy)),
            Hold::Busy("detaching from i-1".into())
        );
    }
}
