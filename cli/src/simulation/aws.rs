//! Stand-ins for the clients in [`crate::aws`], with the calls that a rollout makes.

use std::ops::Deref;

use anyhow::Result;
use berth_shared::{mailbox::Mailbox, versioned::Versioned};

use super::{
    agents::is_change,
    operator::LAYOUT,
    wire::{change, read, write},
    world,
    world::World,
};
use crate::{
    aws::{
        self,
        autoscaling::Instance,
        cloudformation::{ChangeSet, ChangeSetState, Event, Request, Stack, Template},
        ec2::Volume,
        s3::{Entry, Object},
        sts::Caller,
    },
    decide::stack_state::Status,
};

#[derive(Default)]
pub struct Aws {
    pub autoscaling: AutoScaling,
    pub cloudformation: CloudFormation,
    pub ec2: Ec2,
    pub sts: Sts,
}

/// Each borrows the rest of its client's calls, so that every command compiles.
macro_rules! stand_ins {
    ($($name:ident for $real:ty),*) => {$(
        impl Deref for $name {
            type Target = $real;

            fn deref(&self) -> &$real {
                unimplemented!("that call of {} is not simulated", stringify!($name))
            }
        }
    )*};
}

stand_ins!(
    Aws for aws::Clients,
    AutoScaling for aws::autoscaling::AutoScaling,
    Bucket for aws::s3::Bucket,
    CloudFormation for aws::cloudformation::CloudFormation,
    Ec2 for aws::ec2::Ec2
);

impl Aws {
    pub async fn new(_region: &str) -> Self {
        Self::default()
    }

    pub fn bucket(&self, name: &str) -> Bucket {
        Bucket(name.to_owned())
    }
}

#[derive(Default)]
pub struct Sts {}

impl Sts {
    pub async fn caller(&self) -> Result<Caller> {
        read(|world| Caller { account: String::new(), arn: world.run().name.clone() }).await
    }
}

#[derive(Default)]
pub struct Ec2 {}

impl Ec2 {
    pub async fn berth_volumes(&self, _cluster_id: &str) -> Result<Vec<Volume>> {
        read(|world| world.describe_volumes()).await
    }
}

#[derive(Default)]
pub struct AutoScaling {}

impl AutoScaling {
    pub async fn instances(&self, group: &str) -> Result<Vec<Instance>> {
        read(|world| world.describe_group(group)).await
    }

    pub async fn capacity(&self, _group: &str) -> Result<u32> {
        read(|_| 1).await
    }
}

#[derive(Clone)]
pub struct Bucket(String);

impl Bucket {
    pub fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.0)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Object>> {
        read(|world| {
            if key == LAYOUT.etcd_record() {
                world.run().read_record_at = world.now;
            }
            world.objects.get(key).map(|object| Object { bytes: object.bytes.clone(), etag: object.etag.clone() })
        })
        .await
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        read(|world| {
            let found = world.objects.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
            found.map(|(key, it)| Entry { key: key.clone(), etag: it.etag.clone(), modified: it.modified }).collect()
        })
        .await
    }

    pub async fn store(&self, key: &str, bytes: &[u8]) -> Result<()> {
        // The rest is named by its digest, so it does no harm whoever sends it.
        if key.starts_with(&LAYOUT.folder()) {
            world(|world| world.check_holder("overwrites the copy of the folder"));
        }
        let (key, bytes) = (key.to_owned(), bytes.to_vec());
        write(move |world| {
            if world.objects.get(&key).is_none_or(|object| object.bytes != bytes) {
                world.put(&key, bytes.clone());
            }
            Ok(())
        })
        .await
    }

    pub async fn swap(&self, key: &str, etag: Option<&str>, bytes: Vec<u8>) -> Result<bool> {
        let what = match key.starts_with(&LAYOUT.all_mailboxes()) {
            true => world(|world| world.newly_asked(&Mailbox::from_json(&bytes).unwrap()))
                .filter(|kind| is_change(kind))
                .map(|kind| format!("asks for {kind}")),
            false => (key == LAYOUT.etcd_record()).then(|| "writes the record".to_owned()),
        };
        let (key, etag) = (key.to_owned(), etag.map(str::to_owned));
        let swap = move |world: &mut World| {
            let matches = world.objects.get(&key).map(|object| &object.etag) == etag.as_ref();
            if matches {
                world.put(&key, bytes.clone());
            }
            Ok(matches)
        };
        match what {
            Some(what) => change(what, swap).await,
            None => write(swap).await,
        }
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let (is_answer, what, key) = (key.starts_with(&LAYOUT.all_answers()), format!("deletes {key}"), key.to_owned());
        let delete = move |world: &mut World| Ok(world.objects.remove(&key).is_some());
        if is_answer { write(delete).await } else { change(what, delete).await }.map(drop)
    }
}

#[derive(Default)]
pub struct CloudFormation {}

impl CloudFormation {
    pub async fn stack(&self, name_or_id: &str) -> Result<Option<Stack>> {
        let is_it = |stack: &&Stack| stack.id == name_or_id || (stack.name == name_or_id && !stack.status.is_deleted());
        read(|world| world.describe_stacks().find(is_it).cloned()).await
    }

    pub async fn all_stacks(&self) -> Result<Vec<Stack>> {
        read(|world| world.describe_stacks().filter(|stack| !stack.status.is_deleted()).cloned().collect()).await
    }

    pub async fn events(&self, stack_id: &str, is_last: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
        read(|world| {
            let (until, events) = (world.date() - (world.now - world.as_of()), &world.stack(stack_id).events);
            let events = &events[..events.partition_point(|event| event.time <= until)];
            events[events.iter().rposition(&is_last).unwrap_or(0)..].to_vec()
        })
        .await
    }

    /// A group has the name of its stack's suffix.
    pub async fn physical_id(&self, stack_id: &str, _logical_id: &str) -> Result<Option<String>> {
        read(|world| Some(world.stack(stack_id).group.clone())).await
    }

    pub async fn template(&self, stack: &Stack) -> Result<String> {
        read(|world| world.stack(&stack.id).version.template.body.clone()).await
    }

    pub async fn create_change_set(&self, request: Request<'_>) -> Result<Option<ChangeSet>> {
        let Request { stack, creates, template: Template::Body(body), parameters, tags, .. } = request else {
            unimplemented!("templates in the bucket are not simulated")
        };
        let (token, stack) = (format!("change-{}", world(World::serial)), stack.to_owned());
        let version = super::template::Version::new(body, parameters.clone(), tags.clone());
        write(move |world| world.create_change_set(&token, &stack, creates, version.clone()).map(Some)).await
    }

    pub async fn change_set_state(&self, change_set: &ChangeSet) -> Result<ChangeSetState> {
        read(|world| world.change_set_state(&change_set.id)).await
    }

    pub async fn delete_change_set(&self, change_set: &ChangeSet) -> Result<()> {
        let id = change_set.id.clone();
        write(move |world| Ok(world.change_sets.remove(&id))).await.map(drop)
    }

    pub async fn execute(&self, change_set: &ChangeSet, rolls_back: bool) -> Result<()> {
        assert!(rolls_back, "updates that are kept when they fail are not simulated");
        let id = change_set.id.clone();
        change(format!("executes a change to {}", change_set.stack_id), move |world| world.execute(&id)).await
    }

    pub async fn roll_back(&self, Stack { id, status, .. }: &Stack) -> Result<()> {
        let (Status(from), id, token) = (status.clone(), id.clone(), format!("rollback-{}", world(World::serial)));
        if !["UPDATE_IN_PROGRESS", "UPDATE_ROLLBACK_FAILED"].contains(&from.as_str()) {
            return Ok(());
        }
        change(format!("rolls back {id}"), move |world| world.roll_back(&id, &from, &token)).await
    }

    pub async fn delete(&self, stack: &Stack) -> Result<()> {
        let id = stack.id.clone();
        change(format!("deletes {id}"), move |world| world.delete_stack(&id)).await
    }
}
