//! A few instances fight over a few berths while everything goes wrong, and then nothing does.

use std::{future::poll_fn, path::Path, pin::pin, task::Poll, time::Duration};

use berth_plan::claim::{DEFAULT_TIMEOUT_SECONDS, Request};
use berth_shared::{
    spec::{AddressKind, Filesystem},
    tags,
};
use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    RESTART, chance,
    machine::Process,
    millis, pause,
    region::{Faults, Kind, Region, Surface},
    seeds::{self, Outcome},
    simulate,
};

const SEEDS: u64 = 200;
const GROUP: &str = "pool";
const STORM: Duration = Duration::from_secs(90);
/// For what the storm has set going to end. Shorter than a claim's timeout, so that no claim may need a second run.
const RECOVERY: Duration = Duration::from_secs(150);

struct Pool<'a> {
    region: Region,
    folder: &'a Path,
    request: Request,
    calm_at: Instant,
}

impl Pool<'_> {
    /// One place in an Auto Scaling group, filled by one instance after another.
    async fn keep_filled(&self, place: usize) {
        for generation in 0.. {
            self.live(&format!("i-{place}-{generation}")).await;
            pause(0..15_000).await;
        }
    }

    /// Returns when the instance is terminated. It stays down for longer than a read is stale, or a request late.
    async fn live(&self, id: &str) {
        loop {
            let blow_at = Instant::now() + if chance(50) { millis(0..8_000) } else { millis(0..60_000) };
            let never = self.calm_at + 2 * RECOVERY;
            let _ = timeout_at(if blow_at < self.calm_at { blow_at } else { never }, self.run_agent(id)).await;
            self.region.lock().check_holder(id);
            self.region.lock().serving.remove(id);

            let blow = fastrand::choice(["reboots", "is terminated", "is stopped, and its berth released"]).unwrap();
            self.region.lock().note(id, blow);
            if blow == "is terminated" {
                self.region.lock().terminated.insert(id.into());
                return self.region.lock().release(id);
            }
            pause(14_000..25_000).await;
            if blow != "reboots" {
                self.region.lock().release(id);
                pause(20_000..30_000).await;
            }
        }
    }

    async fn run_agent(&self, id: &str) {
        loop {
            let process = Process::start(&self.region, self.folder, id);
            let (berth, deadline) =
                (process.berth(GROUP), Instant::now() + Duration::from_secs(DEFAULT_TIMEOUT_SECONDS));
            let is_damaged = || matches!(process.disk(), Ok((_, Surface::Damaged | Surface::DamagedCopy)));
            match self.killable(berth.take(&process.progress, &self.request, deadline)).await {
                Some(Ok(())) => {
                    process.serve();
                    return std::future::pending().await;
                }
                Some(Err(failure)) if failure.cause.contains("shows no filesystem, but") && is_damaged() => {}
                Some(Err(failure)) => self.region.lock().breach(id, format!("gives up: {failure}")),
                None => self.region.lock().note(id, "has its agent killed"),
            }
            sleep(RESTART).await;
        }
    }

    /// Counts polls, not time, so that a short wait is as likely a place to die as a long one.
    async fn killable<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut polls_left) = (pin!(work), fastrand::i32(1..120));
        poll_fn(|context| {
            polls_left -= 1;
            match polls_left == 0 && Instant::now() < self.calm_at {
                true => Poll::Ready(None),
                false => work.as_mut().poll(context).map(Some),
            }
        })
        .await
    }

    async fn await_recovery(&self) {
        sleep_until(self.calm_at).await;
        self.region.lock().faults = Faults::default();
        loop {
            sleep(Duration::from_secs(1)).await;
            let mut region = self.region.lock();
            let is_served = |id: &String| region.serving.values().any(|(volume, _)| volume == id);
            let ours = region.resources.iter().filter(|it| it.kind == Kind::Volume && it.differs_in.is_none());
            let mut sound = ours.filter(|it| !matches!(it.surface, Surface::Damaged | Surface::DamagedCopy));
            match sound.find(|volume| !is_served(&volume.id)).map(|volume| volume.id.clone()) {
                None => return region.serving.clone().keys().for_each(|id| region.check_holder(id)),
                Some(id) if self.calm_at.elapsed() > RECOVERY => {
                    return region.breach("nobody", format!("serves {id}"));
                }
                Some(_) => {}
            }
        }
    }
}

fn weather(seed: u64) -> Outcome {
    simulate(seed, async |folder| {
        let (address, filesystem) =
            (fastrand::choice(AddressKind::ALL).unwrap(), fastrand::choice(Filesystem::ALL).unwrap());
        let (region, berths) = (Region::new(), fastrand::usize(1..=3));
        let most = Faults {
            throttle: 40,
            late_request: 15,
            lost_reply: 25,
            partition: 5,
            stale_read: 80,
            stuck_attachment: 50,
        };
        let faults = most.some();
        region.lock().faults = faults;
        region.lock().filesystem = filesystem;
        region.lock().note("region", format!("{address:?}, {filesystem:?}, {faults:?}"));
        for _ in 0..berths {
            let (surface, is_tagged) = match fastrand::u8(..16) {
                0 => (Surface::Damaged, true),
                1 => (Surface::DamagedCopy, false),
                2 | 3 => (Surface::Used, false),
                4 | 5 => (Surface::Used, true),
                _ => (Surface::Blank, false),
            };
            region.lock().add_berth(GROUP, address, surface, is_tagged);
        }
        if let Some(filter) = fastrand::choice([None, Some(tags::CLUSTER_ID), Some("availability-zone")]).unwrap() {
            let decoy = region.lock().add_berth(GROUP, address, Surface::Used, true);
            region.lock().resource(&decoy).differs_in = Some(filter);
        }

        let (tags, mount, timeout_seconds) = ([].into(), Some("/data".into()), DEFAULT_TIMEOUT_SECONDS);
        let request = Request { tags, mount, filesystem, address: Some(address), timeout_seconds };
        let pool = Pool { region, folder, request, calm_at: Instant::now() + STORM };
        let places = berths + usize::from(chance(30));
        tokio::select! {
            biased;
            () = pool.await_recovery() => {}
            _ = join_all((0..places).map(|place| pool.keep_filled(place))) => {}
        }
        pool.region.lock().outcome()
    })
}

// EBS-1, EBS-4, NET-1
#[test]
fn under_faults_a_berth_has_one_holder_keeps_its_data_and_is_served_again() {
    seeds::check(SEEDS, weather);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(1, weather);
}
