//! `berth destroy`: deletes the cluster's stacks, and keeps its data unless told otherwise.

use anyhow::Result;
use berth_model::{Cluster, StackKind};
use futures::future::join_all;
use serde_json::json;

use crate::{
    aws::{Aws, cloudformation::Stack, ec2::Volume},
    decide::{
        etcd::record::NEW_CLUSTER,
        ownership,
        rollout::{deletion_waves, is_member},
    },
    deploy::{
        Site,
        lease::{self, Lease},
        publish,
        stack::{blockers, drains, operation},
    },
    deployed::{Deployed, Store},
    local::folder::FolderArgs,
    terminal::{confirm, print_json, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Also delete the volumes of etcd and of stateful pools. Nothing brings them back
    #[arg(long)]
    delete_data: bool,
    /// Do not ask for the cluster's name
    #[arg(short, long)]
    yes: bool,
    /// Print what was deleted and what was kept as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    ownership::check_unprotected(cluster.is_protected(), [])?;
    let aws = Aws::new(cluster.region()).await;
    let (name, region, caller) = (cluster.name(), cluster.region(), aws.sts.caller().await?);
    say(format_args!("cluster {name} (id {cluster_id}) in {region}, account {}", caller.account));

    match Store::find(&aws, cluster, &cluster_id, &Deployed::read(&aws, cluster).await?) {
        Ok(store) if store.bucket.region().await?.is_some() => {
            let work = async |lease| destroy(&aws, Some(&lease), cluster, &cluster_id, args).await;
            lease::hold(&store, &caller.arn, "destroy", work).await
        }
        // With the bucket gone, no other command can run either.
        _ => destroy(&aws, None, cluster, &cluster_id, args).await,
    }
}

async fn destroy(aws: &Aws, lease: Option<&Lease>, cluster: &Cluster, cluster_id: &str, args: &Args) -> Result<()> {
    let site = &Site::new(aws, None).under(lease);
    let (deployed, volumes) = tokio::try_join!(Deployed::read(aws, cluster), aws.ec2.berth_volumes(cluster_id))?;
    let (ours, others): (Vec<_>, Vec<_>) =
        deployed.of_cluster().partition(|(_, stack)| ownership::has_id(stack, cluster_id));
    ownership::check_unprotected(false, ours.iter().map(|(_, stack)| *stack))?;
    let (mut doomed, kept) = if args.delete_data { (volumes, Vec::new()) } else { (Vec::new(), volumes) };
    if ours.is_empty() && doomed.is_empty() {
        // Success would be taken to mean that the cluster of this name is gone.
        deployed.check_id(cluster, Some(cluster_id))?;
    }
    let waves = deletion_waves(&ours.iter().map(|(kind, _)| (*kind).clone()).collect::<Vec<_>>());
    let names: Vec<_> = waves.iter().flatten().map(|kind| &deployed.stacks[kind].name).collect();
    let base = deployed.stacks.get(&StackKind::Base);
    // No later cluster can use the volumes that are kept, but it can restore a snapshot.
    let needs_snapshot =
        !args.delete_data && ours.iter().any(|(kind, stack)| is_member(kind) && stack.status.was_created());

    if !(names.is_empty() && doomed.is_empty()) {
        names.iter().for_each(|name| say(format_args!("delete {name}")));
        name_data("DELETE", &doomed, None);
        others
            .iter()
            .for_each(|(_, stack)| say(format_args!("keep {}: it does not have this cluster's id", stack.name)));
        name_data("keep", &kept, base);
        if needs_snapshot && lease.is_none() {
            say("warning: the cluster's bucket was not found, so etcd gets no last snapshot. Check s3URI");
        }
        if !args.yes {
            let data = if doomed.is_empty() { "" } else { " It DELETES THE DATA on those volumes for good." };
            confirm(&format!("This stops every node, and releases the cluster's addresses.{data}"), cluster.name())?;
        }
    }
    if let Some(Lease { store, .. }) = lease.filter(|_| needs_snapshot) {
        store.try_snapshot("before destroying the cluster".into()).await;
    }
    for (kind, stack) in &ours {
        if **kind == StackKind::Issuer {
            publish::withdraw_issuer(aws, cluster_id).await?;
        } else if kind.role().is_some()
            && !is_member(kind)
            && let Err(error) = drains::forgo(aws, &stack.id).await
        {
            say(format_args!("warning: the nodes of {} will drain first: {error:#}", stack.name));
        }
    }
    for wave in &waves {
        operation::all(join_all(wave.iter().map(|kind| operation::delete(site, kind, &deployed.stacks[kind]))).await)?;
    }
    // A stack that rolled back as it was deleted may have taken a new volume with it.
    let mut kept = aws.ec2.berth_volumes(cluster_id).await?;
    doomed.retain(|volume| kept.iter().any(|left| left.id == volume.id));
    kept.retain(|left| doomed.iter().all(|volume| volume.id != left.id));
    blockers::delete_volumes(site, cluster_id, &doomed).await?;

    say(match (names.is_empty(), doomed.is_empty()) {
        (true, true) => "nothing to delete".to_owned(),
        _ => format!("destroyed {}", cluster.name()),
    });
    name_data("deleted", &doomed, None);
    name_data("kept", &kept, base);
    if !kept.is_empty() {
        say(format_args!("AWS bills these volumes until berth destroy --delete-data. Or, {NEW_CLUSTER}"));
    }
    if args.json {
        let [deleted, kept] = [doomed, kept].map(|volumes| {
            volumes.iter().map(|volume| json!({ "id": volume.id, "berth": volume.berth })).collect::<Vec<_>>()
        });
        let stacks: Vec<_> =
            base.into_iter().chain(others.iter().map(|(_, stack)| *stack)).map(|one| &one.name).collect();
        print_json(
            &json!({ "deletedStacks": names, "deletedVolumes": deleted, "keptStacks": stacks, "keptVolumes": kept }),
        )?;
    }
    Ok(())
}

fn name_data(verb: &str, volumes: &[Volume], base: Option<&Stack>) {
    for volume in volumes {
        say(format_args!("{verb} {}, the data volume of {}", volume.id, volume.berth));
    }
    if let Some(base) = base {
        say(format_args!("{verb} {}: {}", base.name, list(base.outputs.values())));
    }
}
