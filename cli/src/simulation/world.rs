//! What is true in the simulated account, and how time passes there.

use std::{
    collections::BTreeMap,
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use berth_shared::{bucket::Layout, etcd::Record, mailbox::Mailbox, versioned::Versioned};
use time::{OffsetDateTime, macros::datetime};
use tokio::sync::Notify;

use super::{
    agents::Posted,
    chance,
    etcd::{Peer, Volume},
    millis,
    nodes::Node,
    operator::{self, File},
    stacks::{ChangeSet, Stack},
};
use crate::decide::lease::Stored;

/// How often each goes wrong.
#[derive(Debug, Default, Clone, Copy)]
pub struct Faults {
    /// In percent of calls, as are the next four.
    pub throttle: u8,
    pub slow_reply: u8,
    pub lost_reply: u8,
    pub late_request: u8,
    pub stale_read: u8,
    /// In percent of a member's launches.
    pub stuck_attachment: u8,
    /// In percent of seconds.
    pub node_trouble: u8,
    /// To the operator's process: in percent of changes, and a tenth as often in other calls.
    pub blow: u8,
}

/// One run of a command, as the world knows it.
#[derive(Clone, Default)]
pub struct Run {
    pub name: String,
    pub file: File,
    /// Ends the process's turn, for a blow to fall.
    pub halt: Arc<Notify>,
    pub interrupt: Arc<Notify>,
    pub cut_off_until: Duration,
    pub read_record_at: Duration,
    /// When its latest look at etcd's health began.
    pub looked_at: Option<Duration>,
    pub has_snapshot: bool,
}

#[derive(Clone)]
pub struct Object {
    pub bytes: Vec<u8>,
    pub etag: String,
    pub modified: OffsetDateTime,
}

pub type LateRequest = (Duration, Rc<dyn Fn(&mut World)>);

#[derive(Clone, Default)]
pub struct World {
    pub now: Duration,
    pub faults: Faults,
    pub runs: Vec<Run>,
    /// The run whose turn it is, or whose late request is arriving.
    pub current: usize,
    pub late: Vec<LateRequest>,

    pub objects: BTreeMap<String, Object>,
    /// What three kinds of object say.
    pub lease_holder: Option<String>,
    pub record: Option<Record>,
    pub requests: Vec<Posted>,

    pub stacks: Vec<Stack>,
    pub change_sets: BTreeMap<String, ChangeSet>,
    pub nodes: Vec<Node>,
    /// Instances that have gone, and when, for stale reads.
    pub ended: Vec<(Duration, Node)>,
    pub volumes: Vec<Volume>,

    /// etcd's own member list.
    pub peers: Vec<Peer>,
    pub leader: u64,
    /// The last moment at which no running member had an agent that answers.
    pub unheard_at: Duration,

    serial: u64,
    /// The promises that were broken.
    pub breaches: Vec<String>,
    pub trace: Vec<String>,
}

impl World {
    pub fn date(&self) -> OffsetDateTime {
        datetime!(2030-01-01 0:00 UTC) + self.now
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.runs[self.current]
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn note(&mut self, event: impl Display) {
        self.trace.push(format!("{:7.1} {event}", self.now.as_secs_f64()));
    }

    pub fn breach(&mut self, what: impl Display) {
        self.note(format_args!("BREACH: {what}"));
        self.breaches.push(what.to_string());
    }

    /// The moment that a read of anything but S3 shows.
    pub fn as_of(&self) -> Duration {
        self.now.saturating_sub(if chance(self.faults.stale_read) { millis(0..3_000) } else { Duration::ZERO })
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        let now = self.now;
        for (_, arrive) in self.late.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            arrive(self);
        }
        self.advance_stacks();
        self.advance_nodes(time);
        self.advance_etcd();
        self.answer_requests();
    }

    pub fn put(&mut self, key: &str, bytes: Vec<u8>) {
        let layout: &Layout = &operator::LAYOUT;
        if key == layout.lease() {
            let holder = Stored::from_json(&bytes).unwrap().holder.map(|holder| holder.caller);
            if holder != self.lease_holder {
                self.note(format_args!("the lease passes to {}", holder.as_deref().unwrap_or("nobody")));
            }
            self.lease_holder = holder;
        } else if key == layout.etcd_record() {
            let record = Record::from_json(&bytes).unwrap();
            self.check_step(&record);
            self.record = Some(record);
        } else if let Some(name) = key.strip_prefix(&layout.all_mailboxes()) {
            self.deliver(name.trim_end_matches(".json"), Mailbox::from_json(&bytes).unwrap());
        }
        // As in S3, the same bytes have the same tag.
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        self.objects.insert(key.to_owned(), Object { bytes, etag: hasher.finish().to_string(), modified: self.date() });
    }
}
