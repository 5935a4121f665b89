//! Each node's role asks the lab's AWS for what is another's. `changes` shows who can reach etcd.

use anyhow::{Context, Result};

use super::{Node, Sealed};
use crate::{
    cluster::Cluster,
    process::{Run, refused, show, step, text},
};

const DENIED: &str = "AccessDenied";

pub fn each_keeps_to_its_own(cluster: &Cluster, nodes: &[Node]) -> Result<()> {
    step("each role asks for what is its own, and for what is another's");
    let mut refusals = 0;
    for caller in nodes {
        for owner in nodes {
            for (what, outcome, refusal) in attempts(cluster, caller, owner)? {
                let question = format!("{} may {what} {}", caller.role, owner.role);
                match outcome {
                    outcome if caller.role != owner.role => refused(outcome, refusal).map(|()| refusals += 1),
                    // IAM has let it through, and it has the thing already.
                    Err(error) if error.to_string().contains("InUse<") => Ok(()),
                    outcome => outcome,
                }
                .context(question)?;
            }
        }
        refusals += none_has_the_operators_rights(cluster, caller)?;
    }
    show(&format!("{refusals} calls were refused, and the same calls for a role's own things were allowed"));
    Ok(())
}

/// What was tried, how it ended, and how it must end for a stranger.
type Attempt = (&'static str, Result<()>, &'static str);

fn attempts(cluster: &Cluster, caller: &Node, owner: &Node) -> Result<Vec<Attempt>> {
    let (lab, sealed) = (&cluster.lab, Sealed::of(cluster, owner.role)?);
    let unwrap_as = |role| sealed.unwrap_key(caller.aws(lab, "kms", "/"), role).map(drop);
    let mut attempts = vec![
        ("unseal for", unwrap_as(owner.role), DENIED),
        ("unseal, under its own name, for", unwrap_as(caller.role), "InvalidCiphertext"),
    ];
    if let Some(bundle) = lab.objects_written(&format!("/bundles/{}/", owner.group))?.pop() {
        attempts.push(("read the bundle of", caller.aws(lab, "s3", &bundle).text().map(drop), DENIED));
    }
    let report = object(cluster, &format!("/reports/{}/", owner.group))?;
    attempts.push(("write the report of", rewrite(cluster, caller, &report), DENIED));

    let ec2 = |form: String| caller.aws(lab, "ec2", "/").arg(format!("-dVersion=2016-11-15&{form}")).text().map(drop);
    let held = |kind| anyhow::Ok(lab.list(kind)?.into_iter().find(|part| part["holder"] == *owner.instance));
    if let Some((volume, interface)) = held("volumes")?.zip(held("addresses")?) {
        let (volume, interface, me) = (text(&volume["id"]), text(&interface["id"]), &caller.instance);
        let mark = "Tag.1.Key=berth:formatted&Tag.1.Value=true";
        let calls = [
            ("attach the volume of", format!("AttachVolume&VolumeId={volume}&InstanceId={me}&Device=/dev/sdz")),
            ("tag the volume of", format!("CreateTags&ResourceId.1={volume}&{mark}")),
            (
                "attach the interface of",
                format!("AttachNetworkInterface&NetworkInterfaceId={interface}&InstanceId={me}&DeviceIndex=2"),
            ),
        ];
        attempts.extend(calls.map(|(what, call)| (what, ec2(format!("Action={call}")), "UnauthorizedOperation")));
    }
    Ok(attempts)
}

/// Returns the number of refusals.
fn none_has_the_operators_rights(cluster: &Cluster, caller: &Node) -> Result<usize> {
    let lab = &cluster.lab;
    let mut outcomes = Vec::new();
    for part in ["/etcd/record.json", "/bundles/etcd-0/", "/mailbox/", "/binaries/"] {
        let mut write = caller.aws(lab, "s3", &object(cluster, part)?);
        outcomes.push((part, write.args(["-X", "PUT", "--data-binary", "changed"]).text().map(drop)));
    }
    let unreadable = match caller.role {
        "etcd" => &["/folder/"][..],
        "controller" => &["/folder/", "/etcd/snapshots/"],
        _ => &["/folder/", "/etcd/snapshots/", "/etcd/record.json"],
    };
    for part in unreadable {
        outcomes.push((part, caller.aws(lab, "s3", &object(cluster, part)?).text().map(drop)));
    }
    let count = outcomes.len();
    for (part, outcome) in outcomes {
        refused(outcome, DENIED).with_context(|| format!("{} and {part}", caller.role))?;
    }
    Ok(count)
}

/// It has to exist: S3 also says "denied" of what is not there.
pub fn object(cluster: &Cluster, part: &str) -> Result<String> {
    cluster.lab.objects_written(part)?.pop().with_context(|| format!("the bucket has nothing under {part}"))
}

/// Writes back what is there, so that an allowed call changes nothing.
fn rewrite(cluster: &Cluster, caller: &Node, path: &str) -> Result<()> {
    let content = String::from_utf8(cluster.lab.read_object(path)?)?;
    caller.aws(&cluster.lab, "s3", path).args(["-X", "PUT", "--data-binary", &content]).text().map(drop)
}
