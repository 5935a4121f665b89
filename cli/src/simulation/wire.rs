//! The way from an operator to AWS: it takes time and loses things. Calls are tried again as the SDK is set to.

use std::{rc::Rc, time::Duration};

use anyhow::Result;
use tokio::time::sleep;

use super::{chance, millis, world, world::World};
use crate::{
    aws::{ATTEMPT_TIMEOUT, ATTEMPTS, CONNECT_TIMEOUT, FIRST_BACKOFF, LONGEST_BACKOFF},
    error::Problem,
};

/// What AWS answers, or why it refuses.
pub type Reply<T> = Result<T, String>;

pub async fn read<T>(look: impl Fn(&mut World) -> T) -> Result<T> {
    call(false, |world, is_late| (!is_late).then(|| look(world))).await
}

/// A write that anyone may make at any time.
pub async fn write<T>(act: impl Fn(&mut World) -> Reply<T> + Clone + 'static) -> Result<T> {
    Ok(call(false, |world, is_late| send(world, is_late, act.clone())).await?.map_err(Problem::failed)?)
}

/// A write that only the lease's holder may send.
pub async fn change<T>(what: String, act: impl Fn(&mut World) -> Reply<T> + Clone + 'static) -> Result<T> {
    let attempt = |world: &mut World, is_late| {
        let name = world.run().name.clone();
        world.note(format_args!("{name} {what}{}", if is_late { ", which arrives late" } else { "" }));
        world.check_holder(&what);
        send(world, is_late, act.clone())
    };
    Ok(call(true, attempt).await?.map_err(Problem::failed)?)
}

/// A late request takes effect after its connection has broken, and even if its sender has died.
fn send<T>(world: &mut World, is_late: bool, act: impl Fn(&mut World) -> T + 'static) -> Option<T> {
    if !is_late {
        return Some(act(world));
    }
    let sender = world.current;
    let arrive = move |world: &mut World| {
        world.current = sender;
        act(world);
    };
    world.late.push((world.now + millis(1_000..8_000), Rc::new(arrive)));
    None
}

async fn call<T>(is_change: bool, attempt: impl Fn(&mut World, bool) -> Option<T>) -> Result<T> {
    for number in 0..ATTEMPTS {
        let (reply, takes) = world(|world| exchange(world, is_change, &attempt));
        sleep(takes).await;
        if let Some(reply) = reply {
            return Ok(reply);
        }
        sleep((FIRST_BACKOFF * (1 << number)).min(LONGEST_BACKOFF).mul_f64(fastrand::f64())).await;
    }
    Err(Problem::failed("AWS does not answer").into())
}

fn exchange<T>(
    world: &mut World,
    is_change: bool,
    attempt: impl Fn(&mut World, bool) -> Option<T>,
) -> (Option<T>, Duration) {
    let (faults, usual) = (world.faults, millis(20..100));
    if chance(faults.blow) && (is_change || chance(10)) {
        world.run().halt.notify_one();
    }
    if world.now < world.runs[world.current].cut_off_until {
        return (None, CONNECT_TIMEOUT);
    }
    if chance(faults.throttle) {
        return (None, usual);
    }
    let reply = attempt(world, chance(faults.late_request));
    if chance(faults.lost_reply) {
        (None, if chance(2) { ATTEMPT_TIMEOUT } else { usual })
    } else {
        (reply, if chance(faults.slow_reply) { millis(1_000..20_000) } else { usual })
    }
}
