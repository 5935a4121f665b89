//! The agent's own code and the AWS SDK, run against a region in memory, on paused time. No socket is opened.

mod claims;
mod ec2;
mod fleet;
mod machine;
mod members;
mod quotas;
mod region;
#[path = "../../../tests/seeds/mod.rs"]
mod seeds;
mod wire;

use std::{ops::Range, path::Path, time::Duration};

use self::seeds::{chance, millis};

/// As the units' `RestartSec`.
const RESTART: Duration = Duration::from_secs(10);

/// One seed always gives the same run, the agent's own jitter included. The folder is for the agents' files.
fn simulate<T>(seed: u64, run: impl AsyncFnOnce(&Path) -> T) -> T {
    // In memory, as every change to a state file is synced.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, run(folder.path()))
}

async fn pause(range: Range<u64>) {
    tokio::time::sleep(millis(range)).await;
}
