//! The EC2 calls that change something.

use serde_json::{Value, json};

use super::{Call, ec2_describe, ec2_market, iam::Request};
use crate::{
    account::{
        Account, Kind,
        instances::{State, drive_letters, no_instance},
    },
    error::{Error, Result, check},
    network,
};

const BAD_VALUE: &str = "InvalidParameterValue";

pub fn answer(call: &Call) -> Result<Value> {
    let act = match call.action.as_str() {
        "AttachVolume" => attach_volume,
        "AttachNetworkInterface" => attach_interface,
        "AssociateAddress" => associate_address,
        "AssignPrivateIpAddresses" => assign_addresses,
        "CreateTags" => create_tags,
        "DeleteVolume" => delete_volume,
        "DescribeInstanceTypes" | "DescribeInstanceTypeOfferings" | "DescribeSpotPriceHistory" => {
            return ec2_market::answer(call, &call.lab.account());
        }
        _ => return ec2_describe::answer(call, &mut call.lab.account()),
    };
    ec2_describe::remember(&mut call.lab.account());
    let result = act(call, &mut call.lab.account())?;
    network::update(call.lab)?;
    Ok(result)
}

fn kind_of(id: &str) -> Result<(Kind, &'static str)> {
    match id.split('-').next() {
        Some("vol") => Ok((Kind::Volume, "volume")),
        Some("eni") => Ok((Kind::Interface, "network-interface")),
        Some("eipalloc") => Ok((Kind::Address, "elastic-ip")),
        _ => Err(Error::new("InvalidID", format!("The ID '{id}' is not valid"))),
    }
}

fn request_on(call: &Call, account: &Account, id: &str) -> Result<Request> {
    let (name, tags) = if id.starts_with("i-") {
        ("instance", &account.instances.get(id).ok_or_else(|| no_instance(id))?.tags)
    } else {
        let (kind, name) = kind_of(id)?;
        (name, &account.get(kind, id)?.tags)
    };
    Ok(call.on(&account.arn("ec2", &format!("{name}/{id}")), tags))
}

/// IAM must allow the call on every resource that it names.
fn authorize<'a>(call: &Call, account: &Account, ids: impl IntoIterator<Item = &'a str>) -> Result<()> {
    ids.into_iter().try_for_each(|id| call.authorize(account, request_on(call, account, id)?))
}

fn zone_of_running(account: &Account, id: &str) -> Result<String> {
    let instance = account.instances.get(id).ok_or_else(|| no_instance(id))?;
    check!(instance.state == State::Running, "IncorrectState", "Instance '{id}' is not 'running'.");
    Ok(instance.zone.clone())
}

fn attach_volume(call: &Call, account: &mut Account) -> Result<Value> {
    let params = &call.params;
    params.only("VolumeId InstanceId Device")?;
    let (id, instance, device) =
        (params.required("VolumeId")?, params.required("InstanceId")?, params.required("Device")?);
    authorize(call, account, [id, instance])?;
    let (zone, volume) = (zone_of_running(account, instance)?, account.get(Kind::Volume, id)?);
    check!(
        volume.text("AvailabilityZone") == zone,
        "InvalidVolume.ZoneMismatch",
        "The volume '{id}' is not in the same availability zone as instance '{instance}'"
    );
    check!(volume.attachment.is_none(), "VolumeInUse", "{id} is already attached to an instance");
    check!(drive_letters(device).is_some(), BAD_VALUE, "Value ({device}) for parameter device is invalid");
    let taken =
        account.attached(Kind::Volume, instance).any(|(_, other)| drive_letters(&other.slot) == drive_letters(device));
    check!(!taken, BAD_VALUE, "Invalid value '{device}' for unixDevice. Attachment point {device} is already in use");
    account.get_mut(Kind::Volume, id)?.attachment = Some(account.start_attachment(instance, device));
    Ok(json!({ "volumeId": id, "instanceId": instance, "device": device, "status": "attaching" }))
}

fn delete_volume(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("VolumeId")?;
    let id = call.params.required("VolumeId")?;
    authorize(call, account, [id])?;
    account.delete(Kind::Volume, id)?;
    Ok(json!({ "return": true }))
}

fn attach_interface(call: &Call, account: &mut Account) -> Result<Value> {
    let params = &call.params;
    params.only("NetworkInterfaceId InstanceId DeviceIndex")?;
    let (id, instance, index) =
        (params.required("NetworkInterfaceId")?, params.required("InstanceId")?, params.required("DeviceIndex")?);
    authorize(call, account, [id, instance])?;
    let (zone, interface) = (zone_of_running(account, instance)?, account.get(Kind::Interface, id)?);
    check!(interface.attachment.is_none(), "InvalidNetworkInterface.InUse", "Interface: [{id}] in use.");
    let same_zone = account.subnet_of(interface).is_some_and(|subnet| subnet.text("AvailabilityZone") == zone);
    check!(
        same_zone,
        "InvalidParameterCombination",
        "The interface and the instance are not in the same availability zone"
    );
    check!(index.parse::<u8>().is_ok_and(|index| index < 16), BAD_VALUE, "Invalid device index '{index}'");
    let taken = account.attached(Kind::Interface, instance).any(|(_, other)| other.slot == index);
    check!(!taken, BAD_VALUE, "Instance '{instance}' already has an interface attached at device index '{index}'.");
    account.get_mut(Kind::Interface, id)?.attachment = Some(account.start_attachment(instance, index));
    Ok(json!({ "attachmentId": id.replace("eni-", "eni-attach-") }))
}

fn associate_address(call: &Call, account: &mut Account) -> Result<Value> {
    let params = &call.params;
    params.only("AllocationId InstanceId NetworkInterfaceId AllowReassociation")?;
    let (id, instance) = (params.required("AllocationId")?, params.get("InstanceId"));
    authorize(call, account, [id].into_iter().chain(instance).chain(params.get("NetworkInterfaceId")))?;
    let interface = match instance {
        None => params.required("NetworkInterfaceId")?.to_owned(),
        Some(instance) => {
            check!(
                params.get("NetworkInterfaceId").is_none(),
                "InvalidParameterCombination",
                "Name an instance or an interface, not both"
            );
            check!(
                account.attached(Kind::Interface, instance).count() == 1,
                "InvalidInstanceID",
                "There are multiple interfaces attached to instance '{instance}'"
            );
            account.instances[instance].interface.clone()
        }
    };
    let vpc = account.vpc_of(account.get(Kind::Interface, &interface)?);
    check!(account.has_gateway(vpc), "Gateway.NotAttached", "Network {vpc} is not attached to any internet gateway");
    // Unless told not to, the call takes the address from its holder.
    let free = account.get(Kind::Address, id)?.associated.is_none();
    check!(
        free || params.text("AllowReassociation") != "false",
        "Resource.AlreadyAssociated",
        "resource {id} is already associated"
    );
    account.disassociate(&interface);
    account.get_mut(Kind::Interface, &interface)?.public_ip = None;
    account.get_mut(Kind::Address, id)?.associated = Some(interface.clone());
    Ok(json!({ "return": true, "associationId": interface.replace("eni-", "eipassoc-") }))
}

/// Only the dry run, by which the VPC CNI's stand-in learns whether it has the right.
fn assign_addresses(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("NetworkInterfaceId DryRun")?;
    authorize(call, account, [call.params.required("NetworkInterfaceId")?])?;
    check!(call.params.text("DryRun") == "true", BAD_VALUE, "The lab does not know secondary addresses");
    Err(Error::new("DryRunOperation", "Request would have succeeded, but DryRun flag is set.").status(412))
}

fn create_tags(call: &Call, account: &mut Account) -> Result<Value> {
    call.params.only("ResourceId Tag")?;
    let (ids, tags) = (call.params.list("ResourceId", ""), call.params.pairs("Tag", "Key", "Value"));
    check!(!ids.is_empty() && !tags.is_empty(), "MissingParameter", "The request must name resources and tags");
    check!(tags.keys().all(|key| !key.starts_with("aws:")), BAD_VALUE, "Tag keys starting with 'aws:' are reserved");
    for id in &ids {
        call.authorize(
            account,
            request_on(call, account, id)?.tagged("aws:RequestTag/", &tags).with("aws:TagKeys", tags.keys()),
        )?;
    }
    for id in ids {
        let held = if id.starts_with("i-") {
            &mut account.instance_mut(id)?.tags
        } else {
            &mut account.get_mut(kind_of(id)?.0, id)?.tags
        };
        held.extend(tags.clone());
    }
    Ok(json!({ "return": true }))
}
