//! The CLI's own rollouts, run against an account in memory, on paused time. No socket is opened.
//!
//! In the test build, [`aws`] stands in for the SDK's clients, and this module for the terminal and the wall clock.

mod agents;
pub mod aws;
mod etcd;
mod moments;
mod nodes;
mod operator;
mod process;
mod promises;
#[path = "../../../tests/seeds/mod.rs"]
mod seeds;
mod stacks;
mod storm;
mod template;
mod wire;
mod world;

use std::{cell::RefCell, fmt::Display};

use anyhow::Result;
use time::OffsetDateTime;

pub use self::operator::render;
use self::{
    seeds::{chance, millis},
    world::World,
};

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

fn world<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| visit(world.as_mut().expect("a simulation is running")))
}

pub fn now() -> OffsetDateTime {
    WORLD.with_borrow(|world| world.as_ref().map_or_else(OffsetDateTime::now_utc, World::date))
}

pub fn say(message: impl Display) {
    WORLD.with_borrow_mut(|world| match world {
        Some(world) => world.note(format_args!("{} says: {message}", world.runs[world.current].name.clone())),
        None => eprintln!("{message}"),
    });
}

pub fn interruption() -> Result<impl Future<Output = ()>> {
    let interrupt = world(|world| world.run().interrupt.clone());
    Ok(async move { interrupt.notified().await })
}
