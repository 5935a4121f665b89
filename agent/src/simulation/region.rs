//! What is true in the simulated region, what used to be, and the promises that must hold throughout.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard},
};

use berth_shared::spec::{AddressKind, Filesystem};
use tokio::time::Instant;

use super::{chance, millis, quotas::Quotas, seeds::Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Volume,
    Address(AddressKind),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    Free,
    Attaching(String),
    Attached(String),
    Detaching(String),
}

impl Hold {
    pub fn holder(&self) -> Option<&str> {
        match self {
            Self::Free => None,
            Self::Attaching(holder) | Self::Attached(holder) | Self::Detaching(holder) => Some(holder),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Surface {
    Blank,
    /// mkfs has begun, and not ended.
    HalfMade,
    Empty,
    Used,
    /// Has data, but has lost its signature.
    Damaged,
    /// Likewise, and is known to have had one only because it was made from a snapshot.
    DamagedCopy,
}

/// A volume, an interface or an Elastic IP.
pub struct Resource {
    pub id: String,
    pub kind: Kind,
    pub group: String,
    pub berth: u8,
    /// The one filter that tells a stranger's berth from ours.
    pub differs_in: Option<&'static str>,
    pub surface: Surface,
    pub tagged_formatted: Option<Instant>,
    /// Each hold and its start. Those of the past serve stale reads, and those of the future are on their way.
    holds: Vec<(Instant, Hold)>,
}

impl Resource {
    pub fn hold_at(&self, time: Instant) -> &Hold {
        self.holds.iter().rfind(|(since, _)| *since <= time).map_or(&Hold::Free, |(_, hold)| hold)
    }

    pub fn hold(&self) -> &Hold {
        self.hold_at(Instant::now())
    }

    pub fn is_attached_to(&self, instance: &str) -> bool {
        matches!(self.hold(), Hold::Attached(holder) if holder == instance)
    }

    /// Replaces whatever was on its way.
    pub fn change(&mut self, now: Hold, after_millis: std::ops::Range<u64>, then: Hold) {
        self.holds.retain(|(since, _)| *since <= Instant::now());
        self.holds.extend([(Instant::now(), now), (Instant::now() + millis(after_millis), then)]);
    }

    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 1, self.berth)
    }
}

/// How often each goes wrong, in percent of calls.
#[derive(Debug, Default, Clone, Copy)]
pub struct Faults {
    pub throttle: u8,
    pub late_request: u8,
    pub lost_reply: u8,
    pub partition: u8,
    pub stale_read: u8,
    pub stuck_attachment: u8,
}

impl Faults {
    /// At most these. Each seed leaves some faults out, so that the rest get further.
    pub fn some(self) -> Self {
        let up_to = |percent| if chance(60) { fastrand::u8(..=percent) } else { 0 };
        Self {
            throttle: up_to(self.throttle),
            late_request: up_to(self.late_request),
            lost_reply: up_to(self.lost_reply),
            partition: up_to(self.partition),
            stale_read: up_to(self.stale_read),
            stuck_attachment: up_to(self.stuck_attachment),
        }
    }
}

pub struct State {
    pub started: Instant,
    pub faults: Faults,
    pub quotas: Quotas,
    pub resources: Vec<Resource>,
    /// That of every volume that has one.
    pub filesystem: Filesystem,
    pub objects: BTreeMap<String, Vec<u8>>,
    /// Each instance's signal: whether it was of success, and when it came.
    pub signals: BTreeMap<String, (bool, Instant)>,
    pub terminated: BTreeSet<String>,
    /// Instances that cannot reach AWS, and until when.
    pub cut_off: BTreeMap<String, Instant>,
    /// Instances whose service runs, with the volume that it writes and the address that it advertises.
    pub serving: BTreeMap<String, (String, Ipv4Addr)>,
    /// The promises that were broken.
    pub breaches: Vec<String>,
    pub trace: Vec<String>,
}

#[derive(Clone)]
pub struct Region(Arc<Mutex<State>>);

impl Region {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            started: Instant::now(),
            faults: Faults::default(),
            quotas: Quotas::default(),
            resources: Vec::new(),
            filesystem: Filesystem::Ext4,
            objects: BTreeMap::new(),
            signals: BTreeMap::new(),
            terminated: BTreeSet::new(),
            cut_off: BTreeMap::new(),
            serving: BTreeMap::new(),
            breaches: Vec::new(),
            trace: Vec::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    /// Returns the volume's id.
    pub fn add_berth(&mut self, group: &str, address: AddressKind, surface: Surface, is_tagged: bool) -> String {
        let berth = u8::try_from(self.resources.len() / 2).unwrap();
        let address_prefix = if address == AddressKind::Eni { "eni" } else { "eipalloc" };
        for (prefix, kind) in [("vol", Kind::Volume), (address_prefix, Kind::Address(address))] {
            let (id, group, tagged_formatted) =
                (format!("{prefix}-{berth}"), group.into(), is_tagged.then_some(self.started));
            let (differs_in, holds) = (None, Vec::new());
            self.resources.push(Resource { id, kind, group, berth, differs_in, surface, tagged_formatted, holds });
        }
        format!("vol-{berth}")
    }

    pub fn resource(&mut self, id: &str) -> &mut Resource {
        self.resources.iter_mut().find(|resource| resource.id == id).unwrap()
    }

    pub fn note(&mut self, instance: &str, event: impl Display) {
        self.trace.push(format!("{:8.3} {instance} {event}", self.started.elapsed().as_secs_f64()));
    }

    pub fn breach(&mut self, instance: &str, what: impl Display) {
        self.note(instance, format!("BREACH: {what}"));
        self.breaches.push(format!("{instance} {what}"));
    }

    pub fn outcome(&mut self) -> Outcome {
        Outcome { breaches: mem::take(&mut self.breaches), trace: mem::take(&mut self.trace) }
    }

    /// As termination does, or an operator with a stopped instance. Each part takes its own time.
    pub fn release(&mut self, instance: &str) {
        for resource in self.resources.iter_mut().filter(|resource| resource.hold().holder() == Some(instance)) {
            resource.change(Hold::Detaching(instance.into()), 500..10_000, Hold::Free);
        }
    }

    pub fn serve(&mut self, instance: &str, volume: &str, address: Ipv4Addr) {
        self.note(instance, format!("serves {volume} at {address}"));
        let disk = self.resource(volume);
        if disk.tagged_formatted.is_some() && matches!(disk.surface, Surface::Empty | Surface::Used) {
            disk.surface = Surface::Used;
        } else {
            let flaw =
                format!("mounts {volume}, which is {:?} and tagged: {}", disk.surface, disk.tagged_formatted.is_some());
            self.breach(instance, flaw);
        }
        self.serving.insert(instance.into(), (volume.into(), address));
        self.check_holder(instance);
    }

    /// EC2 gives a thing one holder, so if each service's instance has its whole berth, no berth has two.
    pub fn check_holder(&mut self, instance: &str) {
        let Some((volume, address)) = self.serving.get(instance).cloned() else { return };
        let berth = self.resource(&volume).berth;
        let mut parts = self.resources.iter().filter(|resource| resource.berth == berth);
        if !parts.all(|part| part.is_attached_to(instance) && part.ip() == address) {
            self.breach(instance, format!("serves {volume} at {address} without holding that berth"));
        }
    }
}
