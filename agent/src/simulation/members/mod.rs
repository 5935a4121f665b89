//! etcd's members are founded, resized, replaced and restored while everything goes wrong, and then nothing does.

mod etcd;
mod gateway;
mod machine;
mod node;
mod operator;
mod world;

use std::{rc::Rc, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};

use self::{operator::Operator, world::World};
use super::{
    chance, pause,
    region::Faults,
    seeds::{self, Outcome},
    simulate,
};

const SEEDS: u64 = 300;
/// In a debug build a call through the SDK costs as much as dozens without it.
const ONE_THROUGH_THE_SDK_IN: u64 = 100;
const STORM: Duration = Duration::from_secs(150);
/// Time for a restore, and then for a member to be replaced.
const RECOVERY: Duration = Duration::from_secs(600);

async fn strike(world: &Rc<World>) {
    // Each seed has its own mix, in which some blows are missing.
    let blows: Vec<_> = (0..6).map(|_| fastrand::u8(..9)).collect();
    let longest_lull = fastrand::u64(8_000..80_000);
    loop {
        pause(0..longest_lull).await;
        let nodes = world.nodes();
        let Some(node) = fastrand::choice(&nodes) else { continue };
        match fastrand::choice(&blows).unwrap() {
            0 => node.reboot(),
            1 => node.replace(),
            2 => node.stop(),
            3 => node.crash_etcd(),
            4 => node.lose_data(),
            5 => node.lose_volume(),
            6 => world.cut_off(node),
            _ => world.part(nodes.iter().filter(|other| other.id() == node.id() || chance(25))),
        }
    }
}

fn weather(seed: u64) -> Outcome {
    simulate(seed, async |folder| {
        let most = Faults {
            throttle: 20,
            late_request: 8,
            lost_reply: 12,
            partition: 2,
            stale_read: 60,
            stuck_attachment: 30,
        };
        let world = &World::new(folder, most.some(), seed.is_multiple_of(ONE_THROUGH_THE_SDK_IN));
        let operators = ["first operator", "second operator"].map(|name| Operator { world, name });
        operators[0].found();

        let storm = async { tokio::join!(strike(world), operators[0].work(), operators[1].work()) };
        let _ = timeout_at(Instant::now() + STORM, storm).await;
        world.calm();
        if timeout(RECOVERY, operators[0].apply()).await.is_err() {
            world.breach("etcd", "does not recover");
        }
        world.end()
    })
}

// ETCD-1, ETCD-5, CFN-3
#[test]
fn under_faults_etcd_stays_one_cluster_keeps_its_data_and_serves_again() {
    seeds::check(SEEDS, weather);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(ONE_THROUGH_THE_SDK_IN, weather);
    seeds::check_replay(1, weather);
}
