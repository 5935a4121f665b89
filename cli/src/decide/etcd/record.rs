//! When the etcd record may be founded, and how it changes. Silence never means "new cluster".

use std::collections::BTreeMap;

use berth_shared::etcd::{Member, MemberState, Record};

use super::resize::{Resize, endpoints, enrol, resize, unwanted_stems};
use crate::{aws::ec2::Volume, error::Problem, text::list};

pub const NEW_CLUSTER: &str = "to start a new cluster under a new id, move berth.lock and credentials/ away and run \
                               berth apply again. It gets new volumes, and the old ones are left as they are";

/// What AWS shows of the cluster's past.
#[derive(Debug, Clone, Copy)]
pub struct Evidence<'a> {
    pub record: Option<&'a Record>,
    /// Where the record is or would be, for messages.
    pub uri: &'a str,
    pub has_berths_stack: bool,
    pub has_member_stacks: bool,
    /// Every berth volume that carries the cluster's id.
    pub volumes: &'a [Volume],
}

/// Whether a cluster with these members may be applied at all.
pub fn check(evidence: Evidence<'_>, members: &[String]) -> Result<Resize, Problem> {
    let Evidence { record, uri, volumes, .. } = evidence;
    if !evidence.has_berths_stack && (record.is_some() || !volumes.is_empty()) {
        let recorded = record.iter().flat_map(|record| &record.members).map(|(name, one)| (&one.volume_id, name));
        let named: BTreeMap<_, _> = recorded.chain(volumes.iter().map(|one| (&one.id, &one.berth))).collect();
        let cause = format!(
            "refused: the cluster with this id was destroyed, and its etcd volumes were kept: {}",
            list(named.iter().map(|(id, berth)| format!("{id} ({berth})")))
        );
        return Err(Problem::failed(cause).remedy(NEW_CLUSTER));
    }
    let Some(record) = record else {
        let formatted = list(volumes.iter().filter(|volume| volume.formatted).map(|volume| &volume.id));
        let sign = match evidence.has_member_stacks {
            _ if !formatted.is_empty() => format!("these volumes have been used: {formatted}"),
            true => "an etcd stack exists".to_owned(),
            false => return Ok(Resize { freed: unwanted_stems(members), ..Resize::default() }),
        };
        let problem = Problem::failed(format!("refused: the etcd record {uri} is missing, but {sign}"));
        return Err(
            problem.remedy("put the record back, from an earlier version of the object, or set s3URI as it was")
        );
    };
    resize(record, members)
}

/// etcd keeps each member's peer URL in its data, so a member under another name would be lost to the rest.
pub fn check_names(record: &Record, wanted: &BTreeMap<String, String>, leaving: &[String]) -> Result<(), Problem> {
    for (name, member) in record.live().filter(|(name, _)| !leaving.contains(name)) {
        let (was, now) = (member.dns_name(), wanted.get(name).map(String::as_str));
        if was != now {
            let (host, now) = (&member.host, now.unwrap_or("its address"));
            let cause = format!("refused: the file changes what {name} advertises from {host} to {now}");
            return Err(Problem::failed(cause).remedy("set etcd.internalDomainName and etcd.nodes back as they were"));
        }
    }
    Ok(())
}

/// The record to write, or `None` if the one that exists already has the berths stack's `members`.
pub fn found(
    evidence: Evidence<'_>,
    cluster_id: &str,
    members: &BTreeMap<String, Member>,
) -> Result<Option<Record>, Problem> {
    check(evidence, &members.keys().cloned().collect::<Vec<_>>())?;
    let Some(record) = evidence.record else {
        let founder = |member: &Member| Member { state: MemberState::Founding, ..member.clone() };
        let members = members.iter().map(|(name, member)| (name.clone(), founder(member))).collect();
        let record = Record { cluster_id: cluster_id.to_owned(), epoch: 1, members, ..Record::default() };
        return Ok(Some(Record { endpoints: endpoints(&record), ..record }));
    };
    let mut next = record.clone();
    let enrolled = match record.cluster_id == cluster_id {
        true => enrol(&mut next, members),
        false => Err(format!("belongs to cluster {}", record.cluster_id)),
    };
    enrolled.map_err(|difference| {
        Problem::failed(format!("refused: the etcd record {} {difference}", evidence.uri))
            .remedy("one of the two was changed outside berth: put it back as it was")
    })?;
    Ok((next != *record).then_some(next))
}

/// For members whose stacks have been created, which they signal only as voters with quorum.
pub fn activate(record: &mut Record, completed: &[String]) {
    for (_, member) in record.members.iter_mut().filter(|(name, _)| completed.contains(name)) {
        if matches!(member.state, MemberState::Founding | MemberState::Joining) {
            member.state = MemberState::Active;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLANK: Evidence<'static> =
        Evidence { record: None, uri: "s3://b/r", has_berths_stack: true, has_member_stacks: false, volumes: &[] };

    fn members(count: usize) -> BTreeMap<String, Member> {
        let member =
            |n| Member { volume_id: format!("vol-{n}"), host: format!("10.0.0.{n}"), state: MemberState::Founding };
        (0..count).map(|n| (format!("etcd-{n}"), member(n))).collect()
    }

    fn record() -> Record {
        let endpoints = (0..3).map(|n| format!("https://10.0.0.{n}:2379")).collect();
        Record { cluster_id: "1f".into(), epoch: 1, members: members(3), endpoints, ..Record::default() }
    }

    fn volume(formatted: bool) -> [Volume; 1] {
        [Volume { id: "vol-0".into(), berth: "etcd-0".into(), formatted, ..Volume::default() }]
    }

    fn refusal(evidence: Evidence<'_>, members: &BTreeMap<String, Member>) -> String {
        found(evidence, "1f", members).unwrap_err().to_string()
    }

    #[test]
    fn unused_berths_found_a_cluster_once() {
        assert_eq!(found(Evidence { volumes: &volume(false), ..BLANK }, "1f", &members(3)), Ok(Some(record())));
        let running = Evidence { record: Some(&record()), has_member_stacks: true, volumes: &volume(true), ..BLANK };
        assert_eq!(found(running, "1f", &members(3)), Ok(None));
    }

    // ETCD-1
    #[test]
    fn a_missing_record_founds_nothing_once_etcd_may_have_run() {
        assert!(refusal(Evidence { has_member_stacks: true, ..BLANK }, &members(3)).contains("an etcd stack exists"));
        assert!(refusal(Evidence { volumes: &volume(true), ..BLANK }, &members(3)).contains("been used: vol-0"));
    }

    #[test]
    fn a_destroyed_cluster_names_its_volumes_and_the_way_to_a_new_one() {
        let gone = Evidence { has_berths_stack: false, ..BLANK };
        let freed = ["Etcd1", "Etcd2", "Etcd3", "Etcd4", "Etcd5", "Etcd6"].map(String::from).into();
        assert_eq!(check(gone, &["etcd-0".into()]), Ok(Resize { freed, ..Resize::default() }));
        let text = refusal(Evidence { record: Some(&record()), ..gone }, &members(3));
        assert!(text.contains("vol-0 (etcd-0), vol-1 (etcd-1), vol-2 (etcd-2)") && text.contains("new id"), "{text}");
        assert!(refusal(Evidence { volumes: &volume(false), ..gone }, &members(3)).contains("vol-0 (etcd-0)"));
    }

    #[test]
    fn a_berth_that_changed_behind_the_record_is_refused() {
        let record = record();
        let evidence = Evidence { record: Some(&record), ..BLANK };
        let mut moved = members(3);
        moved.get_mut("etcd-1").unwrap().volume_id = "vol-9".into();
        assert!(refusal(evidence, &moved).contains("etcd-1 vol-1 at 10.0.0.1, and the berths stack gives it vol-9"));
        assert!(found(evidence, "2e", &members(3)).unwrap_err().to_string().contains("belongs to cluster 1f"));
    }

    #[test]
    fn a_member_can_neither_gain_nor_change_nor_lose_its_dns_name() {
        let outcome = |host: &str, wanted: Option<&str>| {
            let mut record = record();
            record.members.get_mut("etcd-1").unwrap().host = host.into();
            let wanted = wanted.iter().map(|name| ("etcd-1".to_owned(), name.to_string())).collect();
            check_names(&record, &wanted, &[]).map_err(|problem| problem.to_string())
        };
        assert_eq!(outcome("10.0.0.1", None), Ok(()));
        assert_eq!(outcome("ec2-203-0-113-7.compute-1.amazonaws.com", None), Ok(()));
        assert_eq!(outcome("ec2-a.example.com", Some("ec2-a.example.com")), Ok(()));
        assert!(outcome("10.0.0.1", Some("a.example.com")).unwrap_err().contains("from 10.0.0.1 to a.example.com"));
        assert!(outcome("a.example.com", Some("b.example.com")).unwrap_err().contains("etcd-1 advertises"));
        assert!(outcome("a.example.com", None).unwrap_err().contains("to its address"));
    }

    #[test]
    fn only_a_newcomer_whose_stack_completed_becomes_active() {
        let mut record = record();
        record.members.get_mut("etcd-1").unwrap().state = MemberState::Retired;
        let completed = ["etcd-0".to_owned(), "etcd-1".to_owned()];
        activate(&mut record, &completed);
        let states: Vec<_> = record.members.values().map(|member| member.state).collect();
        assert_eq!(states, [MemberState::Active, MemberState::Retired, MemberState::Founding]);
    }
}
