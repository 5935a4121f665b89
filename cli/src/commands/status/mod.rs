//! `berth status`: the cluster's phase, what it waits for, and its stacks, nodes, berths and authorities.

mod live;
mod view;

use anyhow::Result;
use berth_model::{Cluster, Credentials, StackKind};
use berth_shared::{report::Report, spec::RoleKind, user_data::GROUP_RESOURCE};
use futures::{StreamExt, TryStreamExt, stream};
use time::OffsetDateTime;

use self::{
    live::Live,
    view::{Berth, Expiry, Group, Instance, Stack, Status},
};
use crate::{
    aws::{Aws, cloudformation},
    decide::phase::Phase,
    deploy::lease,
    deployed::{Deployed, Store, reports},
    local::{download::AT_ONCE, folder::FolderArgs},
    terminal::{print, print_json, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let credentials = folder.credentials(Some(&cluster_id))?;
    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    deployed.check_id(cluster, Some(&cluster_id))?;

    let store = Store::find(&aws, cluster, &cluster_id, &deployed).ok();
    let (live, lease, groups) = match store.as_ref().filter(|_| deployed.of_cluster().next().is_some()) {
        Some(store) => {
            let live = Live::ask(&aws, store, cluster, &cluster_id, &deployed).await;
            let groups = stream::iter(deployed.groups()).map(|(kind, stack)| group(&aws, store, kind, stack, &live));
            let groups: Vec<_> = groups.buffered(AT_ONCE).try_collect().await?;
            (live, lease::holder(store).await?, groups)
        }
        None => Default::default(),
    };
    let lacks: Vec<_> = live.lacks.into_iter().chain(groups.iter().flat_map(Group::lacks)).collect();
    let (phase, unsettled) = progress(cluster, &deployed, lacks.is_empty());
    let status = Status {
        cluster: cluster.name().to_owned(),
        region: cluster.region().to_owned(),
        api_endpoint: deployed.api_url(cluster).ok(),
        waiting_for: unsettled.into_iter().chain(lacks).chain(groups.iter().flat_map(Group::drains)).collect(),
        stacks: stacks(cluster, &deployed),
        berths: berths(&aws, &cluster_id).await?,
        authorities: credentials.as_ref().map(authorities).unwrap_or_default(),
        cluster_id,
        phase,
        lease,
        groups,
    };
    if args.json { print_json(&status) } else { print(status) }
}

/// The phase, and a line for each stack that is at work or stuck.
fn progress(cluster: &Cluster, deployed: &Deployed, nodes_are_well: bool) -> (Phase, Vec<String>) {
    let phase = |stack: &cloudformation::Stack| Phase::of_stack(Some(&stack.status));
    let mut missing = cluster.stack_kinds();
    missing.retain(|kind| *kind != StackKind::Base && !deployed.stacks.contains_key(kind));
    let phases = deployed.of_cluster().map(|(_, stack)| phase(stack));
    let phases: Vec<_> = phases.chain(missing.iter().map(|_| Phase::of_stack(None))).collect();
    let unsettled = deployed.stacks.values().filter_map(|stack| match phase(stack) {
        Phase::Failed => Some(format!("you: {} is in {}, and berth apply says what to do", stack.name, stack.status)),
        _ => stack.status.is_busy().then(|| format!("{}: {}", stack.name, stack.status)),
    });
    (Phase::of_cluster(&phases, nodes_are_well), unsettled.collect())
}

fn stacks(cluster: &Cluster, deployed: &Deployed) -> Vec<Stack> {
    let wanted = cluster.stack_kinds();
    let kinds = wanted.iter().chain(deployed.stacks.keys().filter(|kind| !wanted.contains(kind)));
    let stack = |kind| Stack {
        name: cluster.stack_name(kind),
        state: deployed.stacks.get(kind).map(|found| found.status.to_string()),
        reason: deployed.stacks.get(kind).and_then(|found| found.reason.clone()),
        in_file: wanted.contains(kind),
    };
    kinds.map(stack).collect()
}

async fn group(
    aws: &Aws,
    store: &Store,
    kind: &StackKind,
    stack: &cloudformation::Stack,
    live: &Live,
) -> Result<Group> {
    let (Store { bucket, layout }, name) = (store, kind.suffix());
    let Some(group) = aws.cloudformation.physical_id(&stack.id, GROUP_RESOURCE).await? else {
        return Ok(Group { name, desired: 0, instances: Vec::new() });
    };
    let (desired, members) = tokio::try_join!(aws.autoscaling.capacity(&group), aws.autoscaling.instances(&group))?;
    let (boots, drains) = tokio::try_join!(
        reports::read::<Report>(bucket, members.iter().map(|member| layout.report(&name, &member.id))),
        reports::read(bucket, members.iter().map(|member| layout.drain(&name, &member.id))),
    )?;
    let instances = members.into_iter().zip(boots).zip(drains).map(|((member, boot), drain)| Instance {
        node: live.node(&member.id).filter(|_| kind.role() != Some(RoleKind::Etcd)),
        etcd: live.member(&name).filter(|_| member.is_in_service()),
        outcome: boot.as_ref().map(|report| report.outcome),
        summary: boot.as_ref().map(Report::summary),
        id: member.id,
        zone: member.zone,
        lifecycle_state: member.lifecycle_state,
        drain,
    });
    Ok(Group { instances: instances.collect(), name, desired })
}

async fn berths(aws: &Aws, cluster_id: &str) -> Result<Vec<Berth>> {
    let (volumes, addresses) =
        tokio::try_join!(aws.ec2.berth_volumes(cluster_id), aws.ec2.berth_addresses(cluster_id))?;
    let berths = volumes.into_iter().map(|volume| {
        let address = addresses.iter().find(|address| address.berth == volume.berth);
        Berth {
            name: volume.berth,
            zone: volume.zone,
            volume_id: volume.id,
            volume_state: volume.state,
            address_id: address.map(|address| address.id.clone()),
            address: address.map(|address| address.ip.clone()),
            holder: volume.holder,
            address_holder: address.and_then(|address| address.holder.clone()),
        }
    });
    Ok(berths.collect())
}

fn authorities(credentials: &Credentials) -> Vec<Expiry> {
    for warning in credentials.check_expiry(OffsetDateTime::now_utc()).unwrap_or_else(|error| vec![error.to_string()]) {
        say(format_args!("warning: {warning}"));
    }
    credentials.expiries().into_iter().map(|(name, expires)| Expiry { name, expires }).collect()
}
