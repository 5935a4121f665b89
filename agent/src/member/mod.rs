//! An etcd member: when it may start, its part in a restore, and what it does for the CLI.

pub mod machine;

mod admission;
mod peers;
mod restore;

use std::{fs, path::Path};

use berth_plan::{decide::member::RecordLookup, paths};
use berth_shared::{
    bucket::Layout,
    etcd::{Record, Stamp},
    spec::NodeSpec,
    versioned::Versioned,
};

use self::machine::{Machine, ThisMachine};
use crate::{
    aws::s3::{self, Bucket},
    boot::{identity::Instance, state::Store},
    host::files,
    problem::{Context, Problem, Result},
};

pub struct Member<'a, M = ThisMachine<'a>> {
    pub machine: M,
    pub name: &'a str,
    pub cluster_id: &'a str,
    pub instance_id: &'a str,
    pub layout: &'a Layout,
    pub store: &'a Store,
}

impl<'a> Member<'a> {
    pub fn new(instance: &'a Instance, spec: &'a NodeSpec, bucket: &'a Bucket) -> Self {
        let Instance { launch, facts, store, .. } = instance;
        let (name, layout, machine) = (&launch.group, &launch.layout, ThisMachine { bucket, layout: &launch.layout });
        Self { machine, name, cluster_id: &spec.cluster_id, instance_id: &facts.instance_id, layout, store }
    }
}

impl<M: Machine> Member<'_, M> {
    fn volume_id(&self) -> Result<String> {
        let id = self.store.get().volume.as_ref().map(|volume| volume.id.clone());
        id.ok_or_else(|| Problem::fatal("no volume has been claimed"))
    }

    fn stamp(&self) -> Result<Option<Stamp>> {
        files::read_document(self.machine.locate(paths::ETCD_STAMP))
    }

    fn write_stamp(&self, stamp: &Stamp) -> Result<()> {
        files::write(self.machine.locate(paths::ETCD_STAMP), stamp.to_json(), files::PUBLIC).map(drop)
    }

    fn has_data(&self) -> Result<bool> {
        has_write_ahead_log(&self.machine.locate(paths::ETCD_DATA)).context(format!("reading {}", paths::ETCD_DATA))
    }
}

fn has_write_ahead_log(data: &Path) -> std::io::Result<bool> {
    for entry in files::if_present(fs::read_dir(data.join("member/wal")))?.into_iter().flatten() {
        if entry?.path().extension() == Some("wal".as_ref()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What the bucket's answer says of the record.
pub fn record_in(answer: Result<Vec<u8>>) -> RecordLookup {
    match answer.map(|json| Record::from_json(&json)) {
        Ok(Ok(record)) => RecordLookup::Found(record.into()),
        Ok(Err(unusable)) => RecordLookup::Missing(unusable.to_string()),
        Err(problem) if s3::is_missing(&problem) => RecordLookup::Missing(problem.cause),
        Err(problem) => RecordLookup::Unreachable(problem.cause),
    }
}

fn required(lookup: RecordLookup) -> Result<Record> {
    match lookup {
        RecordLookup::Found(record) => Ok(*record),
        RecordLookup::Unreachable(cause) => Err(Problem::waiting(format!("the etcd record is out of reach: {cause}"))),
        RecordLookup::Missing(cause) => Err(Problem::waiting(format!("there is no etcd record: {cause}"))
            .remedy("run `berth apply` again, which writes the etcd record")),
    }
}

impl Instance {
    pub async fn etcd_record(&self) -> Result<Record> {
        required(record_in(self.bucket.get(&self.launch.layout.etcd_record()).await))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // EBS-5
    #[test]
    fn only_a_write_ahead_log_makes_a_volume_a_member_s() {
        let volume = tempfile::tempdir().unwrap();
        let data = volume.path().join("data");
        for name in ["lost+found/#12", "berth-stamp.json", "data/lost+found/#13", "data/member/wal/0.tmp"] {
            files::write(volume.path().join(name), "", files::PRIVATE).unwrap();
            assert!(!has_write_ahead_log(&data).unwrap(), "{name}");
        }
        files::write(data.join("member/wal/0.wal"), "", files::PRIVATE).unwrap();
        assert!(has_write_ahead_log(&data).unwrap());
    }
}
