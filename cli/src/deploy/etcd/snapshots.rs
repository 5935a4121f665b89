//! The snapshots in a bucket: asking for one, listing, verifying and copying them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_shared::{
    bucket::Layout,
    snapshot::{Condition, Examine, Inspector, Snapshot, Take},
    versioned::Versioned,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    aws::Aws,
    deployed::Store,
    error::Problem,
    terminal::{progress::Task, say},
};

const EXAMINE_PATIENCE: Duration = Duration::from_secs(45);
const TAKE_PATIENCE: Duration = Duration::from_secs(1800);
const READS_AT_ONCE: usize = 16;

impl Store {
    /// Another cluster's place, as `s3://BUCKET/NAME/ID`. Its bucket may be in another region.
    pub async fn at(aws: &Aws, uri: &str) -> Result<Self> {
        let malformed = || Problem::invalid(format!("{uri} is not s3://BUCKET/CLUSTER/ID"));
        let (bucket, prefix) = uri.strip_prefix("s3://").and_then(|rest| rest.split_once('/')).ok_or_else(malformed)?;
        let region = aws.bucket(bucket).region().await?;
        let region = region.ok_or_else(|| Problem::failed(format!("there is no bucket {bucket}")))?;
        let layout = Layout::from_prefix(format!("{}/", prefix.trim_matches('/')));
        Ok(Self { bucket: Aws::new(&region).await.bucket(bucket), layout })
    }

    /// From a member with quorum. It is verified and stored when this returns.
    pub async fn snapshot_now(&self, reason: &str) -> Result<Snapshot> {
        self.take_snapshot(&Take { reason: reason.into(), needs_quorum: true, may_prune: true }).await
    }

    /// Around a step that deletes no data, and that a broken cluster may need. So a failure is only a warning.
    pub async fn try_snapshot(&self, reason: String) {
        let take = Take { reason, needs_quorum: false, may_prune: false };
        if let Err(error) = self.take_snapshot(&take).await {
            say(format_args!("warning: going on without the snapshot {}: {error:#}", take.reason));
        }
    }

    /// From the first member with quorum, or if `take` allows it, from the one that has come furthest.
    pub async fn take_snapshot(&self, take: &Take) -> Result<Snapshot> {
        let mut task = Task::start("snapshot", "looking for a member with quorum");
        let record = self.etcd_record().await?.ok_or_else(|| self.no_etcd_record())?;
        let mut answers =
            stream::iter(record.live()).map(|(name, _)| self.examine(name)).buffer_unordered(READS_AT_ONCE);
        let mut found = BTreeMap::new();
        while !found.values().any(|condition: &Condition| condition.has_quorum)
            && let Some((name, condition)) = answers.try_next().await?
        {
            found.insert(name, condition);
        }
        drop(answers);
        found.retain(|_, it| it.has_quorum || (it.revision.is_some() && !take.needs_quorum));
        let (member, _) = found.into_iter().max_by_key(|(_, it)| (it.has_quorum, it.revision)).ok_or_else(|| {
            let (cause, remedy) = match take.needs_quorum {
                true => {
                    ("has quorum", "see berth etcd status. berth etcd snapshot --without-quorum saves what is left")
                }
                false => ("answers", "see berth etcd status"),
            };
            Problem::failed(format!("no snapshot was taken: no etcd member {cause}")).remedy(remedy)
        })?;
        task.show(&format!("asking {member}"));
        let snapshot = self.ask(member, take, TAKE_PATIENCE).await?;
        task.finish(&format!("stored {}, at revision {}", snapshot.name, snapshot.revision));
        Ok(snapshot)
    }

    /// A member that does not answer has nothing to offer.
    pub async fn examine<'m>(&self, member: &'m str) -> Result<(&'m str, Condition)> {
        let replies = self.ask_all(member, &Examine {}, 1, EXAMINE_PATIENCE).await?;
        Ok((member, replies.into_values().next().transpose()?.unwrap_or_default()))
    }

    /// Oldest first. A damaged description hides no other snapshot.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let read = async |key: String| {
            let described = self.bucket.get(&key).await?.map(|object| Snapshot::from_json(&object.bytes)).transpose();
            let warn = |error: &_| say(format_args!("warning: {}: {error}", self.bucket.uri(&key)));
            anyhow::Ok(described.inspect_err(warn).ok().flatten())
        };
        let keys = self.bucket.list(&self.layout.snapshots()).await?.into_iter().map(|entry| entry.key);
        let reads = stream::iter(keys.filter(|key| key.ends_with(".json"))).map(read).buffer_unordered(READS_AT_ONCE);
        let mut snapshots: Vec<_> = reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.is_imported(), snapshot.rank()));
        Ok(snapshots)
    }

    /// Reads all of it, and keeps none.
    pub async fn verify(&self, snapshot: &Snapshot) -> Result<()> {
        let (task, mut seen) = (Task::start("snapshot", &format!("verifying {}", snapshot.name)), Inspector::default());
        let damaged = |cause: String| {
            Problem::failed(format!("refused: snapshot {} is damaged: {cause}. Nothing was changed", snapshot.name))
                .remedy("name another from berth etcd snapshots, or put back an earlier version of the object")
        };
        for part in 0..snapshot.contents.parts.len() {
            let key = self.layout.snapshot_part(&snapshot.name, part);
            if !self.bucket.download(&key, &mut seen).await? {
                return Err(damaged(format!("{} is missing", self.bucket.uri(&key))).into());
            }
        }
        snapshot.contents.confirm(seen).map_err(|damage| damaged(damage.to_string()))?;
        task.finish("verified");
        Ok(())
    }

    /// Copies another cluster's snapshot here, since members may read only their own cluster's objects.
    pub async fn import(&self, source: &Self, snapshot: &Snapshot) -> Result<Snapshot> {
        let (task, copy) = (Task::start("snapshot", "copying it to this cluster's bucket"), snapshot.imported());
        for (index, part) in snapshot.contents.parts.iter().enumerate() {
            let mut file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
            let key = source.layout.snapshot_part(&snapshot.name, index);
            ensure!(
                source.bucket.download(&key, &mut file).await?,
                "{} has been deleted meanwhile",
                source.bucket.uri(&key)
            );
            self.bucket.upload(&self.layout.snapshot_part(&copy.name, index), file.path(), &part.digest).await?;
        }
        self.bucket.store(&self.layout.snapshot(&copy.name), &copy.to_json()).await?;
        task.finish(&format!("copied to {}", copy.name));
        Ok(copy)
    }
}
