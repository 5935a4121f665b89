//! A member's boot on a simulated instance. Its files are real, and systemd, etcd and `etcdutl` are not.

use std::{
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use berth_plan::{
    decide::member::RecordLookup,
    paths,
    step::{Disk, DiskOrigin},
};
use berth_shared::{
    report::Failure,
    snapshot::Snapshot,
    spec::{AddressKind, ETCD_MOUNT, Filesystem, UnitCommand},
};
use tokio::time::Instant;

use super::{
    gateway::Network,
    node::{BOOT, ETCD, Node},
    world::WRITE_AHEAD_LOG,
};
use crate::{
    aws::{ec2::Volume, s3::Bucket},
    boot::progress::StepLog,
    host::{files, snapshot::STAGE},
    member::{Member, machine::Machine, record_in},
    problem::{Pace, Problem, Result},
    simulation::{ec2::CLUSTER_ID, pause, region::Surface, wire::Call},
};

const DEADLINE: Duration = Duration::from_secs(780);

impl Node {
    pub fn member<'a>(self: &'a Rc<Self>) -> Member<'a, &'a Rc<Self>> {
        let (name, layout, store) = (&self.name, &self.world.layout, &self.process.store);
        Member { machine: self, name, cluster_id: CLUSTER_ID, instance_id: self.id(), layout, store }
    }

    /// The steps of a member's plan that bear on its membership, in their order.
    pub async fn boot(self: &Rc<Self>) -> Result<(), Failure> {
        let (member, log) = (self.member(), self.process.progress.add("boot"));
        let steps = async {
            if self.world.uses_sdk {
                self.claim(&log).await?
            } else {
                self.attach(&log).await?
            }
            let volume = self.volume().unwrap();
            let host = self.world.hosts.borrow()[&volume].clone();
            member.admit(&log, &host).await?;
            self.serve().await?;
            member.settle(&log, &host).await?;

            let etcd = self.world.etcd.borrow();
            if etcd.servers.get(self.id()).and_then(|server| etcd.peer(server.log)).is_some_and(|it| it.is_learner) {
                self.world.breach(self.id(), "signals success as a learner");
            }
            self.world.signalled.borrow_mut().insert(volume);
            Ok(())
        };
        log.run(Instant::now() + DEADLINE, steps).await
    }

    async fn claim(self: &Rc<Self>, log: &StepLog<'_>) -> Result<()> {
        let (member, berth) = (self.member(), self.process.berth(&self.name));
        berth.claim_wanted_volume(log, "", async || member.wanted_volume().await.map(Some)).await?;
        if self.world.region.lock().resource(&berth.volume()?.id).surface == Surface::Blank {
            member.accept_blank_volume(log).await?;
        }
        berth.claim_address(log, AddressKind::Eni).await?;
        let disk = Disk { link: String::new(), filesystem: Filesystem::Ext4, label: None, origin: DiskOrigin::Berth };
        berth.prepare_disk(log, &disk).await?;
        self.process.serve();
        Ok(())
    }

    /// What a claim amounts to, without its calls to EC2.
    async fn attach(self: &Rc<Self>, log: &StepLog<'_>) -> Result<()> {
        let attempt = async || {
            if self.volume().is_some() {
                return Ok(());
            }
            let id = self.member().wanted_volume().await?.id;
            if self.world.region.lock().resource(&id).group == self.name {
                let _ = self.world.region.lock().attach(&id, self.id(), "VolumeInUse");
            }
            pause(2_500..6_000).await;
            if !self.world.region.lock().resource(&id).is_attached_to(self.id()) {
                return Err(Problem::waiting("the volume is not attached"));
            }
            let volume = Volume { id, berth: String::new(), device: String::new(), snapshot: None, formatted: true };
            self.process.store.update(|state| state.volume = Some(volume))
        };
        log.retry(Pace::Remote, attempt).await
    }

    /// Starts etcd, and waits until it is healthy or keeps exiting.
    async fn serve(self: &Rc<Self>) -> Result<()> {
        if !self.runs(ETCD) {
            self.start_etcd();
        }
        let before = self.etcd_exits.get();
        while self.world.etcd.borrow().servers.get(self.id()).is_none_or(|server| server.in_touch_since.is_none()) {
            if self.etcd_exits.get() >= before + 3 {
                return Err(Problem::fatal("etcd keeps exiting"));
            }
            self.world.etcd_changed.notified().await;
        }
        Ok(())
    }

    pub fn run_etcd(&self) -> Result<(), &'static str> {
        let environment = fs::read_to_string(self.path(paths::ETCD_ADMISSION)).or(Err("it has not been admitted"))?;
        let volume = self.volume().ok_or("its volume is not mounted")?;
        let log = match self.world.log_in(&volume, "data") {
            Some(log) => log,
            None => self.world.etcd.borrow_mut().bootstrap(self.id(), &volume, &environment)?,
        };
        write_log(&self.path(paths::ETCD_DATA), log);
        let host = &self.world.hosts.borrow()[&volume];
        self.world.change_etcd(|etcd| etcd.start(self.id(), &self.name, host, log));
        Ok(())
    }

    /// The agent could die here, and systemd would restart etcd with the file as it is.
    fn check_confinement(&self) {
        let has_served = self.volume().is_some_and(|it| self.process.store.get().served_volume == Some(it));
        let environment = fs::read_to_string(self.path(paths::ETCD_ADMISSION)).unwrap_or_default();
        if has_served && environment.contains("ETCD_INITIAL_CLUSTER=") {
            self.world.breach(self.id(), "has served, and could still start anew");
        }
    }

    /// The one that it has claimed, if that is still attached.
    pub fn volume(&self) -> Option<String> {
        let id = self.process.store.get().volume.as_ref()?.id.clone();
        self.world.region.lock().resource(&id).is_attached_to(self.id()).then_some(id)
    }

    pub fn run_folder(&self) -> PathBuf {
        self.world.folder.join(format!("run-{}", self.id()))
    }

    fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix(ETCD_MOUNT) {
            Some(rest) => self.world.folder.join(self.volume().unwrap_or_else(|| "unmounted".into()) + rest),
            None => self.run_folder().join(&path[paths::RUN.len() + 1..]),
        }
    }

    fn bucket(&self) -> Option<Bucket> {
        self.world.uses_sdk.then(|| self.process.aws.bucket("bucket"))
    }

    async fn s3(&self, action: &str, key: &str, body: Vec<u8>, is_create_only: bool) -> Result<Vec<u8>> {
        self.world.region.without_sdk(self.id(), Call::s3(action, key, body, is_create_only)).await
    }
}

impl Machine for &Rc<Node> {
    type Gateway = Network;

    async fn record(&self) -> RecordLookup {
        let answer = self.get(&self.world.layout.etcd_record()).await;
        let records = self.world.records.borrow();
        match records.iter().rfind(|(json, _)| !self.world.uses_sdk && answer.as_ref() == Ok(json)) {
            Some((_, record)) => RecordLookup::Found(Box::new((**record).clone())),
            None => record_in(answer),
        }
    }

    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        match self.bucket() {
            Some(bucket) => bucket.get(key).await,
            None => self.s3("GetObject", key, Vec::new(), false).await,
        }
    }

    async fn put(&self, key: &str, body: Vec<u8>) -> Result<()> {
        match self.bucket() {
            Some(bucket) => bucket.put(key, body).await,
            None => self.s3("PutObject", key, body, false).await.map(drop),
        }
    }

    async fn create(&self, key: &str, body: Vec<u8>) -> Result<bool> {
        match self.bucket() {
            Some(bucket) => bucket.create(key, body).await,
            None => match self.s3("PutObject", key, body, true).await {
                Err(problem) if problem.has_code("PreconditionFailed") => Ok(false),
                result => result.map(|_| true),
            },
        }
    }

    fn gateway(&self) -> Network {
        Network { world: self.world.clone(), instance: self.id().into() }
    }

    fn locate(&self, path: &str) -> PathBuf {
        if path == paths::ETCD_ADMISSION {
            self.check_confinement();
        }
        self.risk_death();
        self.path(path)
    }

    async fn run_unit(&self, command: UnitCommand, unit: &str) -> Result<()> {
        self.risk_death();
        match (command, unit) {
            (UnitCommand::Restart, BOOT) => self.start_boot(),
            (UnitCommand::Stop, ETCD) => {
                if self.world.serves(&self.name) {
                    self.world.breach(self.id(), "stops a member that serves in the record's epoch");
                }
                self.stop_etcd();
            }
            _ => panic!("{command:?} {unit} is not simulated"),
        }
        Ok(())
    }

    fn journal(&self, line: &str) {
        self.world.note(self.id(), line.replace(&*self.world.folder.to_string_lossy(), ""));
    }

    async fn stage(&self, snapshot: &Snapshot) -> Result<PathBuf> {
        self.get(&self.world.layout.snapshot_part(&snapshot.name, 0)).await?;
        let _ = fs::remove_dir_all(self.path(STAGE));
        Ok(self.path(STAGE).join("snapshot.db"))
    }

    async fn unpack(&self, staged: &Path, arguments: Vec<String>) -> Result<PathBuf> {
        pause(100..5_000).await;
        // An instance that was stopped can start again just before its berth is released.
        let volume = self.volume().ok_or_else(|| Problem::fatal("the volume is gone"))?;
        let flag = |name| arguments.iter().find_map(|argument| argument.strip_prefix(name)).unwrap();
        let mut etcd = self.world.etcd.borrow_mut();
        let cluster = etcd.cluster_of(flag("--initial-cluster="), flag("--initial-cluster-token="));
        let log = etcd.new_log(cluster, flag("--initial-advertise-peer-urls="), &volume);
        let draft = staged.with_file_name("data");
        write_log(&draft, log.map_err(Problem::fatal)?);
        Ok(draft)
    }
}

fn write_log(data: &Path, log: usize) {
    files::write_unflushed(data.join(WRITE_AHEAD_LOG), log.to_string(), files::PRIVATE).unwrap();
}
