//! Whether etcd may start on a volume. Silence never means "new cluster", and no verdict deletes data.

use berth_shared::{
    etcd::{MemberState, Record, Stamp},
    spec::{ETCD_CLIENT_PORT, ETCD_PEER_PORT},
};

#[derive(Debug, Clone, Copy)]
pub struct Situation<'a> {
    pub cluster_id: &'a str,
    pub member: &'a str,
    pub volume_id: &'a str,
    /// The berth's address, once it is claimed.
    pub host: Option<&'a str>,
    pub stamp: Option<&'a Stamp>,
    /// The volume has etcd's write-ahead log. `lost+found` and the stamp are not data.
    pub has_data: bool,
    /// This instance has run etcd on this volume's data.
    pub served_here: bool,
    pub record: &'a RecordLookup,
}

#[derive(Debug, Clone)]
pub enum RecordLookup {
    Found(Record),
    /// The bucket answered, without a usable record.
    Missing(String),
    Unreachable(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Start on the data that is there.
    Start,
    /// Start without data, provided that this instance gets the ticket.
    Found(Founding),
    /// Touch nothing, report, and look again.
    Hold(String),
    /// As a hold, but waiting will not help.
    Refuse(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Founding {
    pub stamp: Stamp,
    /// etcd's `name=url` list.
    pub peers: String,
}

pub fn admit(situation: Situation<'_>) -> Verdict {
    let Situation { cluster_id, member, volume_id, host, stamp, has_data, served_here, record } = situation;
    if let Some(stamp) = stamp.filter(|stamp| stamp.cluster_id != cluster_id) {
        return Verdict::Refuse(format!("{volume_id} belongs to another cluster, {}", stamp.cluster_id));
    }
    let own_stamp = stamp.filter(|stamp| stamp.member == member && stamp.volume_id == volume_id);
    let record = match record {
        RecordLookup::Found(record) => record,
        RecordLookup::Unreachable(_) if has_data && own_stamp.is_some() && served_here => return Verdict::Start,
        RecordLookup::Unreachable(cause) => return Verdict::Hold(format!("the etcd record is out of reach: {cause}")),
        RecordLookup::Missing(cause) => return Verdict::Hold(format!("there is no etcd record: {cause}")),
    };
    if record.cluster_id != cluster_id {
        return Verdict::Refuse(format!("the etcd record is that of another cluster, {}", record.cluster_id));
    }
    let Some(entry) = record.members.get(member) else {
        return Verdict::Refuse(format!("the etcd record has no member {member}"));
    };
    if entry.volume_id != volume_id {
        return Verdict::Refuse(format!("the etcd record gives {member} {}, not {volume_id}", entry.volume_id));
    }
    if let Some(host) = host.filter(|host| *host != entry.host) {
        return Verdict::Refuse(format!("the etcd record gives {member} the address {}, not {host}", entry.host));
    }
    let is_current = own_stamp.is_some_and(|stamp| stamp.epoch == record.epoch);
    match entry.state {
        MemberState::Retired => Verdict::Refuse(format!("{member} is retired")),
        MemberState::Restoring => Verdict::Hold(format!("{member} is being restored")),
        _ if has_data && is_current => Verdict::Start,
        _ if has_data || (stamp.is_some() && !is_current) => {
            Verdict::Hold(format!("{volume_id} is not stamped as {member}'s for epoch {}", record.epoch))
        }
        MemberState::Founding if !served_here => Verdict::Found(Founding {
            stamp: Stamp {
                cluster_id: cluster_id.into(),
                epoch: record.epoch,
                member: member.into(),
                volume_id: volume_id.into(),
            },
            peers: founders(record),
        }),
        state => Verdict::Hold(format!("{volume_id} has no etcd data, and {member} is {}", state.name())),
    }
}

/// The unit's environment. Without a founding, etcd on an empty folder fails instead of starting anew.
pub fn environment(host: &str, founding: Option<&Founding>) -> String {
    let cluster = match founding {
        None => "ETCD_INITIAL_CLUSTER_STATE=existing\n".to_owned(),
        Some(Founding { stamp, peers }) => format!(
            "ETCD_INITIAL_CLUSTER_STATE=new\nETCD_INITIAL_CLUSTER={peers}\nETCD_INITIAL_CLUSTER_TOKEN={}-{}\n",
            stamp.cluster_id, stamp.epoch
        ),
    };
    format!(
        "ETCD_ADVERTISE_CLIENT_URLS={}\nETCD_INITIAL_ADVERTISE_PEER_URLS={}\n{cluster}",
        client_url(host),
        peer_url(host)
    )
}

/// Where the API server finds etcd.
pub fn client_urls(record: &Record) -> Vec<String> {
    let members = record.members.values().filter(|member| member.state != MemberState::Retired);
    members.map(|member| client_url(&member.host)).collect()
}

/// A late founder must name the same members as those that are already active.
fn founders(record: &Record) -> String {
    let members = record.members.iter();
    let founders = members.filter(|(_, member)| matches!(member.state, MemberState::Founding | MemberState::Active));
    founders.map(|(name, member)| format!("{name}={}", peer_url(&member.host))).collect::<Vec<_>>().join(",")
}

fn client_url(host: &str) -> String {
    format!("https://{host}:{ETCD_CLIENT_PORT}")
}

fn peer_url(host: &str) -> String {
    format!("https://{host}:{ETCD_PEER_PORT}")
}

#[cfg(test)]
mod tests {
    use berth_shared::etcd::{Member, MemberState::*};

    use super::*;

    fn stamp() -> Stamp {
        Stamp { cluster_id: "c1".into(), epoch: 2, member: "etcd-0".into(), volume_id: "vol-0".into() }
    }

    fn record(state: MemberState) -> Record {
        let member = |n, state| {
            (format!("etcd-{n}"), Member { volume_id: format!("vol-{n}"), host: format!("10.0.{n}.5"), state })
        };
        Record {
            cluster_id: "c1".into(),
            epoch: 2,
            members: [member(0, state), member(1, Active), member(2, Retired)].into(),
        }
    }

    fn verdict(stamp: Option<&Stamp>, has_data: bool, served_here: bool, record: &RecordLookup) -> Verdict {
        let host = Some("10.0.0.5");
        admit(Situation {
            cluster_id: "c1",
            member: "etcd-0",
            volume_id: "vol-0",
            host,
            stamp,
            has_data,
            served_here,
            record,
        })
    }

    /// Every combination: those that start or found are listed, and all others must do neither.
    // ETCD-1, EBS-5
    #[test]
    fn etcd_starts_or_founds_in_these_situations_and_no_other() {
        let stamps = [
            ("own", Some(stamp())),
            ("none", None),
            ("old", Some(Stamp { epoch: 1, ..stamp() })),
            ("copied", Some(Stamp { volume_id: "vol-9".into(), ..stamp() })),
            ("peer's", Some(Stamp { member: "etcd-1".into(), ..stamp() })),
            ("foreign", Some(Stamp { cluster_id: "c2".into(), ..stamp() })),
        ];
        let mut other_volume = record(Founding);
        other_volume.members.get_mut("etcd-0").unwrap().volume_id = "vol-9".into();
        let mut other_host = record(Founding);
        other_host.members.get_mut("etcd-0").unwrap().host = "10.0.0.9".into();
        let states = [Founding, Joining, Active, Restoring, Retired];
        let mut records = states.map(|state| (state.name(), RecordLookup::Found(record(state)))).to_vec();
        records.extend([
            ("unreachable", RecordLookup::Unreachable(String::new())),
            ("missing", RecordLookup::Missing(String::new())),
            ("foreign", RecordLookup::Found(Record { cluster_id: "c2".into(), ..record(Founding) })),
            ("empty", RecordLookup::Found(Record { members: [].into(), ..record(Founding) })),
            ("other volume", RecordLookup::Found(other_volume)),
            ("other host", RecordLookup::Found(other_host)),
        ]);

        let mut allowed = Vec::new();
        for (stamp_name, stamp) in &stamps {
            for (record_name, record) in &records {
                for (data, served) in [(true, true), (true, false), (false, true), (false, false)] {
                    let action = match verdict(stamp.as_ref(), data, served, record) {
                        Verdict::Start => "start",
                        Verdict::Found(_) => "found",
                        Verdict::Hold(_) | Verdict::Refuse(_) => continue,
                    };
                    allowed.push(format!("{stamp_name} stamp, {record_name}, data {data}, served {served}: {action}"));
                }
            }
        }
        assert_eq!(
            allowed,
            [
                "own stamp, founding, data true, served true: start",
                "own stamp, founding, data true, served false: start",
                "own stamp, founding, data false, served false: found",
                "own stamp, joining, data true, served true: start",
                "own stamp, joining, data true, served false: start",
                "own stamp, active, data true, served true: start",
                "own stamp, active, data true, served false: start",
                "own stamp, unreachable, data true, served true: start",
                "none stamp, founding, data false, served false: found",
                // Without the record there is no later epoch to compare with.
                "old stamp, unreachable, data true, served true: start",
            ]
        );
    }

    #[test]
    fn what_can_never_start_is_refused_at_once() {
        let foreign = Stamp { cluster_id: "c2".into(), ..stamp() };
        let unreachable = RecordLookup::Unreachable("timeout".into());
        assert_eq!(
            verdict(Some(&foreign), true, true, &unreachable),
            Verdict::Refuse("vol-0 belongs to another cluster, c2".into())
        );
        assert_eq!(
            verdict(Some(&stamp()), true, true, &RecordLookup::Found(record(Retired))),
            Verdict::Refuse("etcd-0 is retired".into())
        );
    }

    // CFN-3
    #[test]
    fn a_founder_names_every_live_member_and_later_starts_cannot_found() {
        let Verdict::Found(founding) = verdict(None, false, false, &RecordLookup::Found(record(Founding))) else {
            panic!("a blank founding member founds");
        };
        assert_eq!(founding.stamp, stamp());
        assert_eq!(founding.peers, "etcd-0=https://10.0.0.5:2380,etcd-1=https://10.0.1.5:2380");
        assert!(environment("h", Some(&founding)).contains("ETCD_INITIAL_CLUSTER_TOKEN=c1-2\n"));
        assert!(environment("h", None).ends_with("ETCD_INITIAL_CLUSTER_STATE=existing\n"));
        assert_eq!(client_urls(&record(Active)), ["https://10.0.0.5:2379", "https://10.0.1.5:2379"]);
    }
}
