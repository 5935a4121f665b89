//! Which snapshot a restore takes, which members get new volumes, and what the record then says.

use std::collections::BTreeMap;

use berth_model::Version;
use berth_shared::{
    etcd::{Member, MemberState, Record},
    snapshot::{Condition, Restore, Snapshot},
};

use super::resize;
use crate::{
    decide::{rollout::is_member, skew::Versions},
    error::Problem,
};

/// Members that get a new volume, and the subnet if they move.
pub type Renewals = BTreeMap<String, Option<String>>;

/// How the reason starts of a snapshot that holds what a restore is to undo.
pub const BEFORE_RESTORING: &str = "before restoring ";

/// The one with that name, or else the cluster's own furthest. A second try must not pick what the first one saved.
pub fn choose<'a>(stored: &'a [Snapshot], name: Option<&str>, place: &str) -> Result<&'a Snapshot, Problem> {
    let chosen = match name {
        Some(name) => stored.iter().find(|snapshot| snapshot.name == name),
        None => (stored.iter().filter(|it| !it.is_imported() && !it.reason.starts_with(BEFORE_RESTORING)))
            .max_by_key(|snapshot| snapshot.rank()),
    };
    chosen.ok_or_else(|| {
        Problem::failed(format!("{place} has no snapshot {}", name.unwrap_or("at all")))
            .remedy("see berth etcd snapshots. For another cluster's, pass --from s3://BUCKET/CLUSTER/ID")
    })
}

/// The restore that has begun and not ended.
pub fn unfinished(record: &Record) -> Option<&Restore> {
    record.restore.as_ref().filter(|_| record.live().any(|(_, member)| member.state == MemberState::Restoring))
}

/// Quorum may have been lost in the middle of a resize or a replacement. The restore ends that as the file would.
pub fn settle_membership(record: &Record, wanted: &[String]) -> Result<Record, Problem> {
    let (mut next, had) = (record.clone(), record.live().count());
    let is_smaller = had % 2 == 1 && record.live().any(|(name, _)| !wanted.contains(name));
    if is_smaller || wanted.iter().any(|name| !record.members.contains_key(name)) {
        let cause = format!("refused: a restore cannot take etcd from {had} to {} members", wanted.len());
        return Err(Problem::failed(cause)
            .remedy(format!("set etcd.count to {} until it has ended", had.saturating_sub(1) | 1)));
    }
    for (name, member) in &record.members {
        match (wanted.contains(name), member.state == MemberState::Retired) {
            (true, true) => {
                _ = next.members.insert(name.clone(), Member { state: MemberState::Joining, ..member.clone() })
            }
            (false, false) => resize::retire(&mut next, name, None),
            _ => {}
        }
    }
    Ok(next)
}

/// Every member has to take part, so one that shows no working volume is replaced.
pub fn renewals(record: &Record, found: &BTreeMap<&str, Condition>, moves: &Renewals) -> Result<Renewals, Problem> {
    if let Some(unknown) = moves.keys().find(|name| record.live().all(|(member, _)| member != *name)) {
        return Err(Problem::invalid(format!("--move: there is no member {unknown}")));
    }
    let names = record.live().map(|(name, _)| name);
    let has_volume = |name: &str| !record.vacated.contains(name) && found.get(name).is_some_and(|it| it.has_volume);
    Ok(names.filter(|name| !has_volume(name)).map(|name| (name.clone(), None)).chain(moves.clone()).collect())
}

/// A member whose etcd does not answer runs what its stack states.
pub fn check_versions(
    snapshot: &Snapshot,
    found: &BTreeMap<&str, Condition>,
    stated: &Versions,
) -> Result<(), Problem> {
    let stated = stated.iter().filter(|(kind, _)| is_member(kind)).map(|(kind, it)| (kind.suffix(), it.to_string()));
    let answered = found.iter().filter_map(|(name, it)| Some(((*name).to_owned(), it.etcd_version.clone()?)));
    let mut running = BTreeMap::from_iter(stated);
    running.extend(answered);
    running.values().try_for_each(|version| check_version(snapshot, version))
}

/// `uri` is a cluster's place, which ends in its id.
pub fn is_imported_from(snapshot: &Snapshot, uri: &str) -> bool {
    snapshot.is_imported() && uri.trim_end_matches('/').ends_with(&format!("/{}", snapshot.cluster_id))
}

/// etcd reads the data of its own minor version and of the one before.
fn check_version(snapshot: &Snapshot, running: &str) -> Result<(), Problem> {
    match Version::parse(&snapshot.etcd_version).zip(Version::parse(running)) {
        Some((taken, runs)) if taken.0 != runs.0 || !(taken.1..=taken.1 + 1).contains(&runs.1) => {
            let cause = format!("refused: etcd {taken} took this snapshot, and the cluster runs etcd {runs}");
            Err(Problem::failed(cause).remedy(format!("restore it into a new cluster with etcd.version: {taken}")))
        }
        _ => Ok(()),
    }
}

/// The new epoch is what shuts out the old data, on whatever volume it turns up.
pub fn begin(record: &Record, snapshot: &Snapshot, revision: u64, renewals: &Renewals) -> Record {
    let abandoned = renewals.keys().map(|name| record.members[name].volume_id.clone()).collect();
    let restore = Some(Restore { snapshot: snapshot.clone(), revision, abandoned });
    let mut next = Record { epoch: record.epoch + 1, restore, ..with_state(record, MemberState::Restoring) };
    for (name, subnet) in renewals {
        next.renew_berth(name, subnet.as_deref());
    }
    next
}

pub fn finish(record: &Record) -> Record {
    with_state(record, MemberState::Active)
}

fn with_state(record: &Record, state: MemberState) -> Record {
    let mut next = record.clone();
    let live = next.members.values_mut().filter(|member| member.state != MemberState::Retired);
    live.for_each(|member| member.state = state);
    next
}

#[cfg(test)]
mod tests {
    use MemberState::*;
    use berth_shared::{digest::Digest, snapshot::Contents};
    use time::OffsetDateTime;

    use super::*;

    fn snapshot(epoch: u64, revision: u64) -> Snapshot {
        Snapshot {
            name: format!("{epoch}/{revision}"),
            cluster_id: "1f".into(),
            epoch,
            member: "etcd-0".into(),
            taken: OffsetDateTime::UNIX_EPOCH,
            reason: String::new(),
            had_quorum: true,
            revision,
            etcd_version: "3.6.1".into(),
            berth_version: String::new(),
            contents: Contents { bytes: 0, digest: Digest::of(b""), parts: Vec::new() },
        }
    }

    fn record() -> Record {
        let member =
            |(n, state)| (format!("etcd-{n}"), Member { volume_id: format!("vol-{n}"), host: "h".into(), state });
        let members = [Active, Active, Joining, Retired].into_iter().enumerate().map(member).collect();
        Record { epoch: 1, members, ..Record::default() }
    }

    fn with_volumes(names: &[&'static str]) -> BTreeMap<&'static str, Condition> {
        names.iter().map(|name| (*name, Condition { has_volume: true, ..Condition::default() })).collect()
    }

    #[test]
    fn the_default_is_the_clusters_own_furthest_snapshot() {
        let undone = Snapshot { reason: format!("{BEFORE_RESTORING}2/7"), ..snapshot(2, 8) };
        let stored = [undone, snapshot(1, 900), snapshot(2, 7), snapshot(2, 5), snapshot(3, 1).imported()];
        let chosen = |name| choose(&stored, name, "s3://b").map(|snapshot| snapshot.name.as_str());
        assert_eq!((chosen(None), chosen(Some("from-1f/3/1"))), (Ok("2/7"), Ok("from-1f/3/1")));
        assert!(chosen(Some("2/6")).unwrap_err().to_string().starts_with("s3://b has no snapshot 2/6"));
    }

    #[test]
    fn a_restore_takes_in_every_live_member_and_renews_the_silent_and_the_moved() {
        let moves = Renewals::from([("etcd-1".into(), Some("b".into()))]);
        let renewed = renewals(&record(), &with_volumes(&["etcd-0", "etcd-1"]), &moves).unwrap();
        let begun = begin(&record(), &snapshot(1, 9), 99, &renewed);
        let states = |record: &Record| Vec::from_iter(record.members.values().map(|member| member.state));
        assert_eq!((begun.epoch, states(&begun)), (2, vec![Restoring, Restoring, Restoring, Retired]));
        assert_eq!(Vec::from_iter(&unfinished(&begun).unwrap().abandoned), ["vol-1", "vol-2"]);
        assert_eq!(Vec::from_iter(begun.places.values().map(|it| it.subnet.as_deref())), [Some("b"), None]);

        // Their berths are renewed already, so starting over cannot take the old volumes back.
        let again = renewals(&begun, &with_volumes(&["etcd-0", "etcd-1", "etcd-2"]), &Renewals::new()).unwrap();
        assert_eq!(Vec::from_iter(again.keys()), ["etcd-1", "etcd-2"]);
        assert_eq!(states(&finish(&begun)), [Active, Active, Active, Retired]);
        assert!(unfinished(&begun).is_some() && unfinished(&finish(&begun)).is_none());
        assert!(renewals(&record(), &with_volumes(&[]), &[("etcd-3".into(), None)].into()).is_err());
    }

    #[test]
    fn an_unfinished_change_of_members_is_ended_and_no_new_one_is_begun() {
        let settled = |record: &Record, count| {
            let settled = settle_membership(record, &Vec::from_iter((0..count).map(|n| format!("etcd-{n}"))));
            settled.map_or_else(|problem| problem.to_string(), |it| crate::text::list(it.live().map(|(name, _)| name)))
        };
        let (mut replacing, mut shrinking) = (record(), record());
        resize::retire(&mut replacing, "etcd-1", None);
        shrinking.members.get_mut("etcd-3").unwrap().state = Active;
        for record in [&record(), &replacing, &shrinking] {
            assert_eq!(settled(record, 3), "etcd-0, etcd-1, etcd-2");
        }
        assert!(settled(&record(), 1).contains("set etcd.count to 3") && settled(&shrinking, 5).contains("count to 3"));
    }

    // ETCD-6
    #[test]
    fn an_older_etcd_is_never_given_a_newer_ones_data() {
        let allowed = ["3.5.21", "3.6.0", "3.7.2", "3.8.0"].map(|runs| check_version(&snapshot(1, 1), runs).is_ok());
        assert_eq!(allowed, [false, true, true, false]);
    }

    #[test]
    fn a_member_that_is_down_counts_with_the_version_of_its_stack() {
        let stated = Versions::from([(berth_model::StackKind::Etcd(0), Version::parse("3.5.21").unwrap())]);
        let answer = Condition { etcd_version: Some("3.6.0".into()), ..Condition::default() };
        assert!(check_versions(&snapshot(1, 1), &BTreeMap::new(), &stated).is_err());
        assert!(check_versions(&snapshot(1, 1), &BTreeMap::from([("etcd-0", answer)]), &stated).is_ok());
    }

    #[test]
    fn a_member_that_answers_counts_even_if_no_stack_states_its_version() {
        let answer = Condition { etcd_version: Some("3.5.21".into()), ..Condition::default() };
        assert!(check_versions(&snapshot(1, 1), &BTreeMap::from([("etcd-0", answer)]), &Versions::new()).is_err());
    }

    #[test]
    fn an_imported_snapshot_is_from_one_cluster() {
        let own = snapshot(1, 1);
        let source = format!("s3://bucket/old/{}/", own.cluster_id);
        assert!(is_imported_from(&own.imported(), &source));
        assert!(!is_imported_from(&own.imported(), "s3://bucket/old/another") && !is_imported_from(&own, &source));
    }
}
