//! A member's instance from power-on to power-off: its three units, and the blows that it takes.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs,
    future::poll_fn,
    ops::Range,
    panic::{AssertUnwindSafe, resume_unwind},
    pin::pin,
    rc::Rc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    task::{AbortHandle, spawn_local},
    time::sleep,
};

use super::world::World;
use crate::simulation::{RESTART, chance, machine::Process, pause};

pub const BOOT: &str = "berth-boot.service";
pub const ETCD: &str = "etcd.service";

pub struct Node {
    pub world: Rc<World>,
    pub name: String,
    pub process: Process,
    pub has_booted: Cell<bool>,
    pub etcd_exits: Cell<u32>,
    /// The member's earlier instance, which may be started again.
    stopped: RefCell<Option<String>>,
    units: RefCell<BTreeMap<&'static str, AbortHandle>>,
}

/// What a process unwinds with.
struct Killed;

impl Node {
    pub fn launch(world: &Rc<World>, name: &str, stopped: Option<String>) {
        world.launched.set(world.launched.get() + 1);
        Self::power_on(world, name, &format!("i-{}", world.launched.get()), stopped, 500..12_000);
    }

    fn power_on(world: &Rc<World>, name: &str, id: &str, stopped: Option<String>, after_millis: Range<u64>) {
        world.note(id, format!("starts as {name}"));
        let process = Process::start(&world.region, &world.folder, id);
        let (has_booted, etcd_exits, units) = Default::default();
        let (world, name, stopped) = (world.clone(), name.to_owned(), stopped.into());
        let node = Rc::new(Self { world, name, process, has_booted, etcd_exits, stopped, units });
        node.world.nodes.borrow_mut().insert(node.name.clone(), node.clone());
        node.start_unit("power", async move |node| {
            pause(after_millis).await;
            node.start_boot();
            node.start_unit("berth-watch.service", async |node| node.watch().await);
        });
    }

    pub fn id(&self) -> &str {
        &self.process.facts.instance_id
    }

    /// In the place of the unit's earlier run.
    pub fn start_unit(self: &Rc<Self>, unit: &'static str, run: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let node = self.clone();
        let task = spawn_local(async move {
            if AssertUnwindSafe(run(&node)).catch_unwind().await.is_err() {
                node.world.breach(node.id(), format!("panics in {unit}"));
            }
        });
        self.stop_unit(unit);
        self.units.borrow_mut().insert(unit, task.abort_handle());
    }

    pub fn stop_unit(&self, unit: &str) {
        if let Some(task) = self.units.borrow_mut().remove(unit) {
            task.abort();
        }
    }

    pub fn runs(&self, unit: &str) -> bool {
        self.units.borrow().contains_key(unit)
    }

    pub fn start_boot(self: &Rc<Self>) {
        self.has_booted.set(false);
        self.start_unit(BOOT, async |node| {
            while !matches!(node.killable(node.boot()).await, Some(Ok(()))) {
                sleep(RESTART).await;
            }
            node.has_booted.set(true);
        });
    }

    /// The agent looks every 30 seconds, or every second once a snapshot is staged.
    async fn watch(self: &Rc<Self>) {
        loop {
            self.killable(self.member().heed_restore()).await;
            pause(1_000..30_000).await;
        }
    }

    pub fn start_etcd(self: &Rc<Self>) {
        self.start_unit(ETCD, async |node| {
            pause(50..2_000).await;
            while let Err(why) = node.run_etcd() {
                node.world.note(node.id(), format!("etcd exits: {why}"));
                node.etcd_exits.set(node.etcd_exits.get() + 1);
                node.world.etcd_changed.notify_waiters();
                sleep(Duration::from_secs(2)).await;
            }
        });
    }

    pub fn stop_etcd(&self) {
        self.stop_unit(ETCD);
        if self.world.etcd.borrow().servers.contains_key(self.id()) {
            self.world.change_etcd(|etcd| etcd.servers.remove(self.id()));
        }
    }

    pub fn risk_death(&self) {
        if fastrand::u32(..1000) < self.world.crashes.get() {
            resume_unwind(Box::new(Killed));
        }
    }

    /// Sometimes the whole instance goes with the process.
    pub async fn killable<T>(self: &Rc<Self>, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let at_risk = poll_fn(|context| {
            self.risk_death();
            work.as_mut().poll(context)
        });
        match AssertUnwindSafe(at_risk).catch_unwind().await {
            Ok(value) => return Some(value),
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            Err(_) => self.world.note(self.id(), "has its agent killed"),
        }
        match fastrand::u8(..8) {
            0 => self.reboot(),
            1 => self.replace(),
            _ => {}
        }
        None
    }

    fn power_off(&self, why: &str) {
        self.world.note(self.id(), why);
        self.stop_etcd();
        self.units.take().values().for_each(AbortHandle::abort);
        let _ = fs::remove_dir_all(self.run_folder());
        self.world.nodes.borrow_mut().remove(&self.name);
    }

    pub fn terminate(&self) {
        self.power_off("is terminated");
        let mut region = self.world.region.lock();
        region.terminated.insert(self.id().into());
        region.release(self.id());
    }

    pub fn reboot(&self) {
        self.power_off("reboots");
        Self::power_on(&self.world, &self.name, self.id(), self.stopped.take(), 2_000..15_000);
    }

    /// By a new instance, or by the one that was stopped, which remembers its volume as it was then.
    pub fn replace(&self) {
        self.terminate();
        match self.stopped.take() {
            Some(earlier) => Self::power_on(&self.world, &self.name, &earlier, None, 35_000..40_000),
            None => Self::launch(&self.world, &self.name, None),
        }
    }

    /// Its berth is released once no request of its own can still be on the way.
    pub fn stop(&self) {
        self.power_off("is stopped");
        let (region, id) = (self.world.region.clone(), self.id().to_owned());
        Self::launch(&self.world, &self.name, Some(id.clone()));
        spawn_local(async move {
            pause(14_000..15_000).await;
            region.lock().release(&id);
        });
    }

    pub fn crash_etcd(self: &Rc<Self>) {
        if self.runs(ETCD) {
            self.world.note(self.id(), "has its etcd killed");
            self.stop_etcd();
            self.start_etcd();
        }
    }

    /// Someone empties the data folder, or the whole volume.
    pub fn lose_data(self: &Rc<Self>) {
        let Some(volume) = self.volume().filter(|volume| self.world.log_in(volume, "data").is_some()) else { return };
        self.empty(&volume, if chance(50) { "data" } else { "" });
        // Until a boot has seen etcd serve, the instance that holds the ticket cannot know that it has used it.
        self.stopped.take();
        match self.process.store.get().served_volume.is_some() && chance(70) {
            true if chance(50) => self.crash_etcd(),
            true => self.reboot(),
            false => self.replace(),
        }
    }

    pub fn lose_volume(&self) {
        let Some(volume) = self.volume() else { return };
        self.empty(&volume, "");
        self.world.region.lock().resource(&volume).group.clear();
        self.replace();
    }

    fn empty(&self, volume: &str, folder: &str) {
        self.world.check_data(volume);
        let _ = fs::remove_dir_all(self.world.folder.join(volume).join(folder));
        self.world.etcd.borrow_mut().logs.iter_mut().for_each(|log| log.is_lost |= log.volume == volume);
        self.world.note(volume, format!("loses /{folder}"));
        self.world.doom(volume, "is of no more use");
    }
}
