//! Runs a simulation's seeds on all cores. `BERTH_SEEDS=5000` runs more, and `BERTH_SEED=17` replays one with its trace.

use std::{env, num::NonZero, ops::Range, panic::catch_unwind, sync::Mutex, thread, time::Duration};

/// Enough failures to look into.
const ENOUGH: usize = 5;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The promises that were broken.
    pub breaches: Vec<String>,
    pub trace: Vec<String>,
}

pub fn check(usual_count: u64, weather: fn(u64) -> Outcome) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let replayed = number("BERTH_SEED");
    let seeds = Mutex::new(replayed.map_or(0..number("BERTH_SEEDS").unwrap_or(usual_count), |seed| seed..seed + 1));
    let failing = Mutex::new(Vec::new());
    let next = || seeds.lock().unwrap().next().filter(|_| failing.lock().unwrap().len() < ENOUGH);
    let work = || {
        while let Some(seed) = next() {
            let panicked = |_| Outcome { breaches: vec!["a panic".into()], trace: Vec::new() };
            let Outcome { breaches, trace } = catch_unwind(|| weather(seed)).unwrap_or_else(panicked);
            if replayed.is_some() {
                println!("{}", trace.join("\n"));
            }
            let failure = breaches.first().map(|breach| format!("BERTH_SEED={seed}: {breach}"));
            failing.lock().unwrap().extend(failure.inspect(|failure| println!("{failure}")));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let failing = failing.into_inner().unwrap();
    assert!(failing.is_empty(), "\n{}", failing.join("\n"));
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

pub fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

pub fn check_replay(seed: u64, weather: fn(u64) -> Outcome) {
    let first = weather(seed);
    assert_ne!(weather(seed + 1), first);
    assert_eq!(weather(seed), first);
}
