//! How the etcd record follows the cluster file's count, one member at a time.

use std::collections::BTreeMap;

use berth_model::{ETCD_COUNTS, StackKind, member_stem};
use berth_shared::etcd::{Member, MemberState, Record};

use crate::{error::Problem, text::list};

/// How the members in the file differ from those in the record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resize {
    /// Names that the record does not have.
    pub added: Vec<String>,
    /// In the order in which they go, unless one is down.
    pub surplus: Vec<String>,
    /// For the plan.
    pub lines: Vec<String>,
    /// How the logical ids start that the berths stack may remove or replace.
    pub freed: Vec<String>,
}

pub fn resize(record: &Record, wanted: &[String]) -> Result<Resize, Problem> {
    let added: Vec<_> = wanted.iter().filter(|name| !record.members.contains_key(*name)).cloned().collect();
    let mut surplus: Vec<_> =
        record.live().map(|(name, _)| name.clone()).filter(|name| !wanted.contains(name)).collect();
    surplus.reverse();

    // Founders and restored members each start from a list of all the others, which has to stay as it is.
    let is_unsettled = |member: &Member| matches!(member.state, MemberState::Founding | MemberState::Restoring);
    if let Some((name, member)) = record.live().find(|(_, member)| is_unsettled(member))
        && !(added.is_empty() && surplus.is_empty())
    {
        let (had, state) = (record.members.len(), member.state.name());
        let cause = format!("refused: etcd cannot go from {had} to {} members while {name} is {state}", wanted.len());
        return Err(Problem::failed(cause).remedy(format!("set etcd.count back to {had} until every member serves")));
    }

    let is_active = |name: &&String| record.members.get(*name).is_some_and(|it| it.state != MemberState::Joining);
    let arriving = wanted.iter().filter(|name| !is_active(name) || record.vacated.contains(*name));
    let arrivals = arriving.map(|name| format!("etcd: {name} joins, on a new volume"));
    let departures = (surplus.iter())
        .map(|name| format!("etcd: {name} leaves, and its volume {} is kept", record.members[name].volume_id));
    let freed = record.vacated.iter().map(|name| member_stem(name)).chain(unwanted_stems(wanted)).collect();
    Ok(Resize { lines: departures.chain(arrivals).collect(), freed, added, surplus })
}

/// Whether some `etcd.count` gives just these members. In the middle of a resize none may.
pub fn fits_a_count(record: &Record) -> bool {
    let count = record.members.len();
    ETCD_COUNTS.contains(&count) && member_names(count).all(|name| record.members.contains_key(&name))
}

/// Not only the record's: a run may have made a berth, and not lived to record it.
pub fn unwanted_stems(wanted: &[String]) -> Vec<String> {
    let [.., most] = ETCD_COUNTS;
    member_names(most).filter(|name| !wanted.contains(name)).map(|name| member_stem(&name)).collect()
}

fn member_names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| StackKind::Etcd(index).suffix())
}

/// For a member that is out of etcd's list. Whoever has the name next gets another volume.
pub fn retire(record: &mut Record, name: &str, subnet: Option<&str>) {
    record.members.entry(name.to_owned()).and_modify(|member| member.state = MemberState::Retired);
    record.renew_berth(name, subnet);
}

/// Drops the retired members that have no successor in the file, once their stacks are gone.
pub fn forget(record: &mut Record, wanted: &[String]) {
    let is_gone = |name: &String, member: &mut Member| member.state == MemberState::Retired && !wanted.contains(name);
    for (name, _) in record.members.extract_if(.., is_gone) {
        record.places.entry(name).and_modify(|place| place.subnet = None);
    }
}

/// Refuses a run that would update one of them and not renew its berth: no node could ever start on the old one.
/// `only` is empty for a run of all stacks.
pub fn retired_stacks(record: &Record, only: &[StackKind]) -> Result<Vec<StackKind>, Problem> {
    let retired: Vec<_> = record.vacated.iter().filter_map(|name| StackKind::from_suffix(name)).collect();
    match retired.iter().find(|kind| only.contains(kind) && !only.contains(&StackKind::Berths)) {
        Some(kind) => {
            check_not_restoring(record)?;
            let problem = Problem::failed(format!("refused: {} has left etcd, and has no new berth", kind.suffix()));
            Err(problem.remedy("first run berth apply without --only"))
        }
        None => Ok(retired),
    }
}

/// Gives the new berths among the berths stack's `members` to their names, and checks the others.
pub fn enrol(record: &mut Record, members: &BTreeMap<String, Member>) -> Result<(), String> {
    for (name, now) in members {
        let (was, is_vacated) = (record.members.get(name), record.vacated.remove(name));
        let state = match was {
            Some(was) if !is_vacated && (&was.volume_id, &was.host) == (&now.volume_id, &now.host) => continue,
            Some(was) if !is_vacated || was.volume_id == now.volume_id => {
                let place = |member: &Member| format!("{} at {}", member.volume_id, member.host);
                return Err(format!("gives {name} {}, and the berths stack gives it {}", place(was), place(now)));
            }
            Some(Member { state: MemberState::Restoring, .. }) => MemberState::Restoring,
            _ => MemberState::Joining,
        };
        record.members.insert(name.clone(), Member { state, ..now.clone() });
    }
    Ok(())
}

/// Where API servers should find etcd now.
pub fn endpoints(record: &Record) -> Vec<String> {
    let voters = record.live().filter(|(_, member)| member.state != MemberState::Joining);
    voters.map(|(_, member)| member.client_url()).collect()
}

/// Those of `failed`, whose stacks could not be created, that get their tickets back.
///
/// A joiner asks etcd itself whether it has run before. Founders have no one to ask, so theirs are given back only
/// while nothing has ever reported the cluster as serving.
pub fn ticket_refunds<'a>(record: &Record, failed: &'a [String], has_controllers: bool) -> Vec<&'a String> {
    let never_served = !has_controllers && record.members.values().all(|member| member.state == MemberState::Founding);
    let is_refunded = |name: &&String| {
        record.members.get(*name).is_some_and(|member| never_served || member.state == MemberState::Joining)
    };
    failed.iter().filter(is_refunded).collect()
}

pub fn check_not_restoring(record: &Record) -> Result<(), Problem> {
    let restoring = record.live().filter(|(_, member)| member.state == MemberState::Restoring);
    match list(restoring.map(|(name, _)| name)) {
        names if names.is_empty() => Ok(()),
        names => Err(Problem::failed(format!("refused: a restore of {names} has not ended"))
            .remedy("run berth etcd restore to finish it")),
    }
}

#[cfg(test)]
mod tests {
    use MemberState::*;

    use super::*;

    fn names(count: usize) -> Vec<String> {
        member_names(count).collect()
    }

    /// What the berths stack gives once it has been updated for this record.
    fn berths(record: &Record, count: usize) -> BTreeMap<String, Member> {
        let berth = |name: String| {
            let place = record.places.get(&name).cloned().unwrap_or_default();
            let host = format!("{name}.{}", place.subnet.unwrap_or_default());
            (name.clone(), Member { volume_id: format!("{name}/{}", place.generation), host, state: Founding })
        };
        names(count).into_iter().map(berth).collect()
    }

    fn record(states: &[MemberState]) -> Record {
        let mut record = Record { members: berths(&Record::default(), states.len()), ..Record::default() };
        record.members.values_mut().zip(states).for_each(|(member, state)| member.state = *state);
        record
    }

    fn after_berths(mut record: Record, count: usize) -> Record {
        let berths = berths(&record, count);
        enrol(&mut record, &berths).unwrap();
        record
    }

    #[test]
    fn newcomers_join_and_api_servers_are_not_sent_to_them_until_they_vote() {
        let one = record(&[Active]);
        let growth = resize(&one, &names(3)).unwrap();
        assert_eq!(growth.added, names(3)[1..]);
        let growing = after_berths(one.clone(), 3);
        assert_eq!(growing, record(&[Active, Joining, Joining]));
        assert_eq!(endpoints(&growing), endpoints(&one));
        assert_eq!(after_berths(growing.clone(), 3), growing);
        assert_eq!(resize(&growing, &names(3)).unwrap().lines.len(), 2);
    }

    #[test]
    fn only_the_berths_that_the_file_lacks_are_freed() {
        let five = record(&[Active; 5]);
        assert_eq!(
            resize(&five, &names(5)),
            Ok(Resize { freed: vec!["Etcd5".into(), "Etcd6".into()], ..Resize::default() })
        );
        let shrinking = resize(&five, &names(3)).unwrap();
        assert_eq!(shrinking.surplus, ["etcd-4", "etcd-3"]);
        assert_eq!(shrinking.freed, ["Etcd3", "Etcd4", "Etcd5", "Etcd6"]);
    }

    #[test]
    fn a_name_that_comes_back_gets_another_volume_wherever_the_removal_stopped() {
        for is_forgotten in [false, true] {
            let mut record = record(&[Active; 3]);
            retire(&mut record, "etcd-2", None);
            if is_forgotten {
                forget(&mut record, &names(1));
            }
            assert_eq!(resize(&record, &names(3)).unwrap().freed, ["Etcd2", "Etcd3", "Etcd4", "Etcd5", "Etcd6"]);
            let back = &after_berths(record, 3).members["etcd-2"];
            assert_eq!((back.volume_id.as_str(), back.state), ("etcd-2/1", Joining));
        }
    }

    #[test]
    fn a_retired_member_s_stack_is_never_updated_without_a_new_berth() {
        let (mut record, member) = (record(&[Active; 3]), StackKind::Etcd);
        retire(&mut record, "etcd-1", None);
        for only in [vec![], vec![member(0)], vec![StackKind::Berths, member(1)]] {
            assert_eq!(retired_stacks(&record, &only), Ok(vec![member(1)]));
        }
        assert!(retired_stacks(&record, &[member(0), member(1)]).unwrap_err().to_string().contains("etcd-1 has left"));
    }

    #[test]
    fn a_retired_volume_is_never_enrolled_again() {
        let mut record = record(&[Active; 3]);
        let old = record.members.clone();
        retire(&mut record, "etcd-1", None);
        assert!(enrol(&mut record, &old).is_err());
    }

    #[test]
    fn a_move_outlives_the_next_replacement_and_repeating_one_spends_no_volume() {
        let mut record = record(&[Active; 3]);
        retire(&mut record, "etcd-1", Some("c"));
        retire(&mut record, "etcd-1", Some("c"));
        let mut record = after_berths(record, 3);
        assert_eq!(record.members["etcd-1"].volume_id, "etcd-1/1");
        retire(&mut record, "etcd-1", None);
        let again = &after_berths(record, 3).members["etcd-1"];
        assert_eq!((again.volume_id.as_str(), again.host.as_str()), ("etcd-1/2", "etcd-1.c"));
    }

    #[test]
    fn a_member_that_is_being_restored_stays_so_on_its_new_berth() {
        let mut record = record(&[Restoring]);
        record.renew_berth("etcd-0", Some("c"));
        let record = after_berths(record, 1);
        assert_eq!(record.members["etcd-0"].state, Restoring);
        assert_eq!(endpoints(&record), ["https://etcd-0.c:2379"]);
        assert!(check_not_restoring(&record).is_err());
    }

    #[test]
    fn the_count_cannot_change_during_a_founding_or_a_restore() {
        for state in [Founding, Restoring] {
            let record = record(&[Active, state, Active]);
            assert!(resize(&record, &names(3)).is_ok());
            assert!(resize(&record, &names(5)).unwrap_err().to_string().contains("from 3 to 5"));
            assert!(resize(&record, &names(1)).is_err());
        }
    }

    // ETCD-1
    #[test]
    fn a_founders_ticket_comes_back_only_if_the_cluster_never_served() {
        let refunds = |states: &[_], failed: &[String], has_controllers| {
            list(ticket_refunds(&record(states), failed, has_controllers))
        };
        assert_eq!(refunds(&[Founding; 3], &names(3), false), "etcd-0, etcd-1, etcd-2");
        assert_eq!(refunds(&[Founding; 3], &names(3), true), "");
        assert_eq!(refunds(&[Founding, Active, Joining], &names(3), false), "etcd-2");
        assert_eq!(refunds(&[Active, Joining, Joining], &names(2), true), "etcd-1");
    }
}
