//! The region, the record, etcd and its members' instances, and what an onlooker knows of them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use berth_shared::{
    bucket::Layout,
    etcd::{Member, MemberState, Record},
    spec::AddressKind,
    versioned::Versioned,
};
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_local,
    time::Instant,
};

use super::{etcd::Etcd, node::Node};
use crate::simulation::{
    millis, pause,
    region::{Faults, Region, Surface},
    seeds::Outcome,
};

/// In a data folder. It holds the number of one of the model's logs.
pub const WRITE_AHEAD_LOG: &str = "member/wal/0.wal";

pub struct World {
    pub region: Region,
    /// Has a folder for each volume, and for each instance's `/run`.
    pub folder: PathBuf,
    pub layout: Layout,
    pub uses_sdk: bool,
    /// Per thousand, at each await and each use of a file.
    pub crashes: Cell<u32>,
    pub is_calm: Cell<bool>,

    pub etcd: RefCell<Etcd>,
    pub etcd_changed: Notify,
    /// Each version with its JSON, which is then not parsed at every look.
    pub records: RefCell<Vec<(Vec<u8>, Rc<Record>)>>,
    /// By member.
    pub nodes: RefCell<BTreeMap<String, Rc<Node>>>,
    pub launched: Cell<u32>,
    /// What the member on each volume advertises.
    pub hosts: RefCell<BTreeMap<String, String>>,
    /// Volumes from which a boot has succeeded.
    pub signalled: RefCell<BTreeSet<String>>,
    /// Volumes that will not serve in this epoch, for a good reason. The operators mend no others.
    pub doomed: RefCell<BTreeSet<String>>,

    /// The cluster file's `etcd.count`.
    pub count: Cell<usize>,
    pub lease: Mutex<()>,
}

impl World {
    pub fn new(folder: &Path, faults: Faults, uses_sdk: bool) -> Rc<Self> {
        let (region, crashes) = (Region::new(), fastrand::u32(..40).saturating_sub(10));
        region.lock().faults = faults;
        region.lock().note("region", format!("{faults:?}, crashes: {crashes}, SDK: {uses_sdk}"));
        Rc::new(Self {
            etcd: Etcd::new(region.clone()).into(),
            region,
            folder: folder.into(),
            layout: Layout::from_prefix(String::new()),
            uses_sdk,
            crashes: crashes.into(),
            is_calm: false.into(),
            etcd_changed: Notify::new(),
            records: RefCell::default(),
            nodes: RefCell::default(),
            launched: 0.into(),
            hosts: RefCell::default(),
            signalled: RefCell::default(),
            doomed: RefCell::default(),
            count: 0.into(),
            lease: Mutex::default(),
        })
    }

    pub fn note(&self, who: &str, event: impl Display) {
        self.region.lock().note(who, event);
    }

    pub fn breach(&self, who: &str, what: impl Display) {
        self.region.lock().breach(who, what);
    }

    pub fn record(&self) -> Rc<Record> {
        self.records.borrow().last().unwrap().1.clone()
    }

    pub fn write_record(&self, record: Record) {
        let describe = |(name, it): (&String, &Member)| format!("{name} {} {}", it.volume_id, it.state.name());
        let members: Vec<_> = record.members.iter().map(describe).collect();
        self.note("record", format!("epoch {}: {}", record.epoch, members.join(", ")));
        let json = record.to_json();
        self.region.lock().objects.insert(self.layout.etcd_record(), json.clone());
        self.records.borrow_mut().push((json, record.into()));
    }

    pub fn nodes(&self) -> Vec<Rc<Node>> {
        self.nodes.borrow().values().cloned().collect()
    }

    pub fn node(&self, name: &str) -> Option<Rc<Node>> {
        self.nodes.borrow().get(name).cloned()
    }

    /// A blank volume. Without a `host` the member also gets a new address.
    pub fn new_berth(&self, name: &str, host: Option<String>, state: MemberState) -> Member {
        let volume_id = self.region.lock().add_berth(name, AddressKind::Eni, Surface::Blank, false);
        let host = host.unwrap_or_else(|| format!("{name}.{volume_id}"));
        self.hosts.borrow_mut().insert(volume_id.clone(), host.clone());
        Member { volume_id, host, state }
    }

    pub fn is_doomed(&self, member: &Member) -> bool {
        self.doomed.borrow().contains(&member.volume_id)
    }

    pub fn doom(&self, volume: &str, why: &str) {
        if self.doomed.borrow_mut().insert(volume.into()) {
            self.note(volume, why);
        }
    }

    /// The log in one of the volume's data folders.
    pub fn log_in(&self, volume: &str, folder: impl AsRef<Path>) -> Option<usize> {
        fs::read_to_string(self.folder.join(volume).join(folder).join(WRITE_AHEAD_LOG)).ok()?.parse().ok()
    }

    pub fn change_etcd<T>(&self, change: impl FnOnce(&mut Etcd) -> T) -> T {
        let mut etcd = self.etcd.borrow_mut();
        let result = change(&mut etcd);
        etcd.converge();
        self.etcd_changed.notify_waiters();
        result
    }

    /// As a voter with quorum, in the record's epoch.
    pub fn serves(&self, name: &str) -> bool {
        let (etcd, epoch) = (self.etcd.borrow(), self.record().epoch);
        let log = self.node(name).and_then(|node| etcd.serving(node.id()));
        log.is_some_and(|log| etcd.clusters[log.cluster].epoch == epoch)
    }

    pub fn cut_off(&self, node: &Node) {
        self.note(node.id(), "is cut off from AWS");
        self.region.lock().cut_off.insert(node.id().into(), Instant::now() + millis(5_000..60_000));
    }

    pub fn part<'n>(self: &Rc<Self>, nodes: impl Iterator<Item = &'n Rc<Node>>) {
        let (world, apart): (_, BTreeSet<_>) = (self.clone(), nodes.map(|node| node.id().to_owned()).collect());
        self.note("network", format!("parts {apart:?} from the rest"));
        self.change_etcd(|etcd| etcd.apart = apart);
        spawn_local(async move {
            pause(3_000..40_000).await;
            world.note("network", "is whole");
            world.change_etcd(|etcd| etcd.apart.clear());
        });
    }

    pub fn calm(&self) {
        self.note("region", "is calm");
        self.region.lock().faults = Faults::default();
        self.crashes.set(0);
        self.is_calm.set(true);
    }

    /// Only a fault may take a log from its volume.
    pub fn check_data(&self, volume: &str) {
        let folders = fs::read_dir(self.folder.join(volume)).into_iter().flatten();
        let found: Vec<_> = folders.filter_map(|folder| self.log_in(volume, folder.unwrap().file_name())).collect();
        let etcd = self.etcd.borrow();
        for (number, log) in etcd.logs.iter().enumerate().filter(|(_, log)| log.volume == volume && !log.is_lost) {
            if etcd.has_promised(number) && !found.contains(&number) {
                self.breach(volume, format!("no longer has the data of member {}", log.member));
            }
        }
    }

    pub fn end(&self) -> Outcome {
        self.hosts.borrow().keys().for_each(|volume| self.check_data(volume));
        // Each holds the world.
        self.nodes.take();
        self.region.lock().outcome()
    }
}
