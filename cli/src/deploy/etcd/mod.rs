//! Looking after etcd. Here is its record in the bucket, from which all the rest starts.

mod health;
mod members;
mod places;
mod replace;
mod restore;
mod snapshots;

use anyhow::{Context, Result};
use berth_model::{Cluster, StackKind};
use berth_shared::{etcd::Record, versioned::Versioned};

use crate::{
    aws::{Aws, cloudformation::Stack, ec2::Volume},
    decide::{
        etcd::{
            record::{self, Evidence},
            resize::{self, Resize},
        },
        rollout::is_member,
    },
    deployed::{Deployed, Store},
    error::Problem,
};

impl Store {
    pub async fn etcd_record(&self) -> Result<Option<Record>> {
        let key = self.layout.etcd_record();
        let stored = self.bucket.get(&key).await?;
        stored.map(|object| Record::from_json(&object.bytes)).transpose().with_context(|| self.bucket.uri(&key))
    }

    fn no_etcd_record(&self) -> Problem {
        let uri = self.bucket.uri(&self.layout.etcd_record());
        Problem::failed(format!("there is no etcd record {uri}")).remedy("run berth apply, which says more")
    }
}

pub struct Etcd<'a> {
    pub aws: &'a Aws,
    pub store: &'a Store,
    pub cluster: &'a Cluster,
    pub cluster_id: &'a str,
}

impl Etcd<'_> {
    /// Changes nothing.
    pub async fn check(&self, deployed: &Deployed) -> Result<Resize> {
        let (record, volumes) = tokio::try_join!(self.store.etcd_record(), self.volumes())?;
        let resize = record::check(evidence(record.as_ref(), &self.uri(), deployed, &volumes), &self.names())?;
        if let Some(record) = &record {
            record::check_names(record, &self.cluster.etcd_dns_names(), &resize.surplus)?;
        }
        Ok(resize)
    }

    /// Creates the record of a new cluster. An existing one gets the berths stack's new berths, and is checked
    /// against the others.
    pub async fn found(&self, deployed: &Deployed) -> Result<()> {
        let berths = deployed.created(&StackKind::Berths).context("the berths stack is not deployed")?;
        let (volumes, uri) = (self.volumes().await?, self.uri());
        self.change(|record| {
            let places = record.map(|record| record.places.clone()).unwrap_or_default();
            let mut members = self.cluster.etcd_members(&berths.outputs, &places).map_err(Problem::failed)?;
            for (member, host) in self.cluster.etcd_dns_names() {
                members.entry(member).and_modify(|member| member.host = host);
            }
            record::found(evidence(record, &uri, deployed, &volumes), self.cluster_id, &members)
        })
        .await?;
        self.activate_created(deployed).await?;
        self.refund_tickets(deployed).await
    }

    /// Makes active the members whose stacks were created while no run was watching.
    pub async fn activate_created(&self, deployed: &Deployed) -> Result<()> {
        self.activate(deployed.stacks.keys().filter(|kind| deployed.created(kind).is_some())).await
    }

    /// Makes active the members among `completed`, whose stacks have been created.
    pub async fn activate<'k>(&self, completed: impl IntoIterator<Item = &'k StackKind>) -> Result<()> {
        let names: Vec<_> = completed.into_iter().filter(|kind| is_member(kind)).map(StackKind::suffix).collect();
        if names.is_empty() {
            return Ok(());
        }
        self.edit(|record| record::activate(record, &names)).await
    }

    /// A node that took its ticket, and failed before etcd wrote anything, would otherwise bar its successor.
    async fn refund_tickets(&self, deployed: &Deployed) -> Result<()> {
        let has_failed = |(kind, stack): &(&StackKind, &Stack)| is_member(kind) && stack.status.creation_failed();
        let failed: Vec<_> = deployed.stacks.iter().filter(has_failed).map(|(kind, _)| kind.suffix()).collect();
        if failed.is_empty() {
            return Ok(());
        }
        let (record, has_controllers) = (self.record().await?, deployed.created(&StackKind::Controllers).is_some());
        for name in resize::ticket_refunds(&record, &failed, has_controllers) {
            let ticket = self.store.layout.etcd_ticket(name, record.epoch, &record.members[name].volume_id);
            self.store.bucket.delete(&ticket).await?;
        }
        Ok(())
    }

    pub async fn record(&self) -> Result<Record> {
        Ok(self.store.etcd_record().await?.ok_or_else(|| self.no_record())?)
    }

    /// Changes the record that exists, and writes it only if it then differs.
    pub async fn edit(&self, edit: impl Fn(&mut Record)) -> Result<()> {
        self.change(|record| {
            let mut next = record.ok_or_else(|| self.no_record())?.clone();
            edit(&mut next);
            Ok((Some(&next) != record).then_some(next))
        })
        .await
    }

    /// `decide` returns the record to write, if any, and is asked again after a lost race.
    pub async fn change(&self, decide: impl Fn(Option<&Record>) -> Result<Option<Record>, Problem>) -> Result<()> {
        let revision = |stored: Option<&[u8]>| {
            let record = stored.map(Record::from_json_whole).transpose().with_context(|| self.uri())?;
            Ok(decide(record.as_ref())?.map(|next| next.to_json()))
        };
        self.store.revise(&self.store.layout.etcd_record(), revision).await
    }

    /// Without those of stateful pools, and with those that members have given up.
    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        let mut volumes = self.aws.ec2.berth_volumes(self.cluster_id).await?;
        volumes.retain(|volume| volume.berth.starts_with("etcd-"));
        Ok(volumes)
    }

    /// The members in the file.
    pub fn names(&self) -> Vec<String> {
        self.cluster.stack_kinds().iter().filter(|kind| is_member(kind)).map(StackKind::suffix).collect()
    }

    fn no_record(&self) -> Problem {
        if self.cluster.is_eks() {
            Problem::invalid("EKS runs this cluster's etcd")
        } else {
            self.store.no_etcd_record()
        }
    }

    fn uri(&self) -> String {
        self.store.bucket.uri(&self.store.layout.etcd_record())
    }
}

fn evidence<'a>(record: Option<&'a Record>, uri: &'a str, deployed: &Deployed, volumes: &'a [Volume]) -> Evidence<'a> {
    Evidence {
        record,
        uri,
        has_berths_stack: deployed.created(&StackKind::Berths).is_some(),
        has_member_stacks: deployed.groups().any(|(kind, _)| is_member(kind)),
        volumes,
    }
}
