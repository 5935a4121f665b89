//! Snapshots of etcd in the bucket: how each is described and named, and which ones stay.

mod contents;
mod restore;

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use time::{OffsetDateTime, macros::format_description};

pub use self::{contents::*, restore::*};
use crate::{mailbox::Ask, versioned::Versioned};

/// Stored last, so a snapshot that has a description is whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// Where it is under the cluster's snapshots, such as `1/20260102T030405Z-9f3a`.
    pub name: String,
    pub cluster_id: String,
    pub epoch: u64,
    pub member: String,
    #[serde(with = "time::serde::rfc3339")]
    pub taken: OffsetDateTime,
    /// [`SCHEDULED`], or why someone asked for it.
    pub reason: String,
    /// If not, it may lack writes that were acknowledged before it.
    pub had_quorum: bool,
    pub revision: u64,
    pub etcd_version: String,
    pub berth_version: String,
    #[serde(flatten)]
    pub contents: Contents,
}

impl Versioned for Snapshot {
    const NAME: &str = "snapshot's description";
    const VERSION: u32 = 1;
}

pub const SCHEDULED: &str = "scheduled";
const IMPORTED: &str = "from-";
const LONGEST_UPLOAD_SECONDS: i64 = 86_400;

impl Snapshot {
    /// `salt` parts two that are taken in the same second.
    pub fn new_name(epoch: u64, taken: OffsetDateTime, salt: u16) -> String {
        let time = taken.format(format_description!("[year][month][day]T[hour][minute][second]Z"));
        format!("{epoch}/{}-{salt:04x}", time.expect("a date has all of these"))
    }

    /// As a copy in another cluster's bucket, where no retention reaches it.
    pub fn imported(&self) -> Self {
        let name =
            if self.is_imported() { self.name.clone() } else { format!("{IMPORTED}{}/{}", self.cluster_id, self.name) };
        Self { name, ..self.clone() }
    }

    pub fn is_imported(&self) -> bool {
        self.name.starts_with(IMPORTED)
    }

    /// How far along the cluster's history it is. Clocks only break ties.
    pub fn rank(&self) -> (u64, u64, OffsetDateTime) {
        (self.epoch, self.revision, self.taken)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// `None` if snapshots are taken only on request.
    pub every_seconds: Option<u64>,
    pub keep: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self { every_seconds: Some(3600), keep: 48 }
    }
}

impl Policy {
    /// Those that `new` makes surplus. It displaces only its own kind, scheduled or asked for, in its own epoch.
    pub fn surplus<'a>(&self, stored: &'a [Snapshot], new: &Snapshot) -> Vec<&'a Snapshot> {
        if !new.had_quorum {
            return Vec::new();
        }
        let is_rival = |other: &&Snapshot| {
            (&other.cluster_id, other.epoch) == (&new.cluster_id, new.epoch)
                && (other.reason == SCHEDULED) == (new.reason == SCHEDULED)
                && other.name != new.name
                && other.revision <= new.revision
        };
        let mut rivals: Vec<_> = stored.iter().filter(is_rival).collect();
        rivals.sort_by_key(|other| Reverse(other.rank()));
        rivals.into_iter().skip(self.keep.saturating_sub(1) as usize).collect()
    }
}

/// Of keys and the Unix times at which they were written, the parts that a killed run left without a description.
pub fn leftovers(listed: &[(String, i64)], now: i64) -> impl Iterator<Item = &str> {
    let is_undescribed = |name: &str| !listed.iter().any(|(key, _)| key.strip_suffix(".json") == Some(name));
    let old = listed.iter().filter(move |(_, written)| now - written > LONGEST_UPLOAD_SECONDS);
    old.map(|(key, _)| key.as_str()).filter(move |key| {
        let first = key.trim_end_matches(|letter: char| letter.is_ascii_digit()).trim_end_matches('.');
        first.strip_suffix(".db").is_some_and(is_undescribed)
    })
}

/// Asks a member for a snapshot.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Take {
    pub reason: String,
    pub needs_quorum: bool,
    /// Not before a restore, whose snapshot may be the oldest.
    pub may_prune: bool,
}

impl Ask for Take {
    const KIND: &str = "take-snapshot";
    type Reply = Snapshot;
}

/// Asks a member what it has to take a snapshot from, or to restore one to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Examine {}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Its volume is mounted, and takes writes.
    pub has_volume: bool,
    pub has_quorum: bool,
    /// `None` if etcd does not answer.
    pub revision: Option<u64>,
    pub etcd_version: Option<String>,
}

impl Ask for Examine {
    const KIND: &str = "examine-member";
    type Reply = Condition;
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn snapshot(epoch: u64, revision: u64, reason: &str) -> Snapshot {
        let taken = OffsetDateTime::from_unix_timestamp(revision as i64).unwrap();
        Snapshot {
            name: format!("{epoch}/{revision}"),
            cluster_id: "1f".into(),
            epoch,
            member: "etcd-0".into(),
            taken,
            reason: reason.into(),
            had_quorum: true,
            revision,
            etcd_version: "3.5.21".into(),
            berth_version: "0.1.0".into(),
            contents: Contents { bytes: 0, digest: crate::digest::Digest::of(b""), parts: Vec::new() },
        }
    }

    fn surplus(keep: u32, stored: &[Snapshot], new: &Snapshot) -> Vec<String> {
        let stored = [stored, std::slice::from_ref(new)].concat();
        Policy { keep, ..Policy::default() }.surplus(&stored, new).iter().map(|old| old.name.clone()).collect()
    }

    #[test]
    fn the_oldest_of_a_kind_go_and_the_new_one_never_does() {
        let stored = [(10, SCHEDULED), (30, SCHEDULED), (20, SCHEDULED), (5, "before an upgrade")];
        let stored = stored.map(|(revision, reason)| snapshot(1, revision, reason));
        assert_eq!(surplus(2, &stored, &snapshot(1, 40, SCHEDULED)), ["1/20", "1/10"]);
        assert_eq!(surplus(0, &stored, &snapshot(1, 40, SCHEDULED)), ["1/30", "1/20", "1/10"]);
        assert_eq!(surplus(1, &stored, &snapshot(1, 40, "by hand")), ["1/5"]);
    }

    // ETCD-2
    #[test]
    fn nothing_is_displaced_by_a_lower_revision_another_epoch_or_a_member_without_quorum() {
        let (stored, none) = ([snapshot(1, 500, SCHEDULED)], [""; 0]);
        let emptied = Snapshot { taken: OffsetDateTime::now_utc(), ..snapshot(1, 3, SCHEDULED) };
        assert_eq!(surplus(1, &stored, &emptied), none);
        assert_eq!(surplus(1, &stored, &snapshot(2, 900, SCHEDULED)), none);
        assert_eq!(surplus(1, &stored, &Snapshot { cluster_id: "2e".into(), ..snapshot(1, 900, SCHEDULED) }), none);
        assert_eq!(surplus(1, &stored, &Snapshot { had_quorum: false, ..snapshot(1, 900, SCHEDULED) }), none);
    }

    #[test]
    fn only_old_parts_without_a_description_are_left_over() {
        let listed =
            [("a.json", 0), ("a.db", 0), ("a.db.1", 0), ("b.db", 0), ("b.db.1", 0), ("c.db", 99_000), ("d", 0)];
        let listed = listed.map(|(name, written)| (format!("x.db/1/{name}"), written));
        assert_eq!(Vec::from_iter(leftovers(&listed, 100_000)), ["x.db/1/b.db", "x.db/1/b.db.1"]);
    }

    // ETCD-2
    #[test]
    fn a_description_reads_back_and_its_name_gives_epoch_and_time() {
        let snapshot = snapshot(2, 86_461, SCHEDULED);
        assert_eq!(Snapshot::new_name(2, snapshot.taken, 10), "2/19700102T000101Z-000a");
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
    }
}
