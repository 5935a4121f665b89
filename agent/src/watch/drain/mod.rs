//! Moving a node's pods elsewhere before its instance goes, and then letting it go.

mod evict;
mod hook;
mod node;
mod notice;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, time::Duration};

use berth_plan::Inputs;
use berth_shared::{
    drain::{Cause, Drain, State},
    report::{BootKind, Outcome, Report},
    versioned::Versioned,
};
use time::OffsetDateTime;
use tokio::{sync::watch::Sender, time::sleep};

use super::{
    Watch,
    metrics::{self, Gauge},
};
use crate::{
    boot::{identity::Instance, sinks::CURRENT_REPORT},
    host::files,
    problem::{Result, retry_for},
};

/// Lets a restarted `watch` keep to the first deadline. It goes with a reboot.
const SAVED: &str = "/run/berth/drain.json";
/// Long enough for a load balancer to drop a failed controller.
const API_PATIENCE: Duration = Duration::from_secs(60);
const LAST_WORDS: Duration = Duration::from_secs(5);

pub async fn run(watch: &Watch) -> Result<()> {
    let Watch { instance, spec, .. } = watch;
    let Instance { launch, facts, boot, .. } = instance;
    let allowed = Duration::from_secs(spec.role.node().map_or(0, |node| node.tuning.drain_seconds));
    let own = berth_plan::own_node(Inputs { spec, launch, facts, boot: *boot })?;
    let Some(node) = own.filter(|_| !allowed.is_zero()) else { return Ok(()) };

    let drain = match files::read_document(SAVED).ok().flatten() {
        Some(drain) => drain,
        None => {
            export(None);
            await_notice(instance, allowed).await
        }
    };
    let drain = Sender::new(drain);
    let work = async {
        if drain.borrow().state == State::Draining {
            evict::empty(&node, &drain, if has_served() { API_PATIENCE } else { Duration::ZERO }).await;
        }
        let ended = drain.borrow().clone();
        if let Err(problem) = retry_for(LAST_WORDS, async || publish(instance, &ended).await).await {
            eprintln!("drain: {problem}");
        }
    };
    tokio::select! {
        () = work => {}
        never = hook::keep_open(instance, &drain) => match never {},
        never = heed_spot_notice(instance, &drain) => match never {},
        never = publish_changes(instance, &drain) => match never {},
    }
    hook::complete(instance).await
}

async fn await_notice(Instance { imds, facts, launch, .. }: &Instance, allowed: Duration) -> Drain {
    loop {
        let (spot, is_terminating) = (notice::spot_deadline(imds, facts).await, notice::is_terminating(imds).await);
        let now = OffsetDateTime::now_utc();
        match spot {
            Some(deadline) => return Drain::new(&facts.instance_id, &launch.group, Cause::SpotNotice, now, deadline),
            None if is_terminating => {
                return Drain::new(&facts.instance_id, &launch.group, Cause::Termination, now, now + allowed);
            }
            None => sleep(notice::POLL).await,
        }
    }
}

/// No hook delays an interruption.
async fn heed_spot_notice(Instance { imds, facts, .. }: &Instance, drain: &Sender<Drain>) -> Infallible {
    loop {
        sleep(notice::POLL).await;
        if let Some(deadline) = notice::spot_deadline(imds, facts).await.filter(|at| *at < drain.borrow().deadline) {
            drain.send_modify(|drain| drain.deadline = deadline);
        }
    }
}

/// A node that never joined has no pods that are worth waiting for the API.
fn has_served() -> bool {
    let report = files::read_document::<Report>(CURRENT_REPORT).ok().flatten();
    report.is_none_or(|report| report.boot == BootKind::Reboot || report.outcome == Outcome::Succeeded)
}

/// The last state is [`run`]'s to publish, so that no earlier one can land after it.
async fn publish_changes(instance: &Instance, drain: &Sender<Drain>) -> Infallible {
    let mut published = None;
    loop {
        let current = drain.borrow().clone();
        let is_news = current.state == State::Draining && published.as_ref() != Some(&current);
        if is_news && publish(instance, &current).await.is_ok() {
            published = Some(current);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// A full disk must not stop a drain, or its report.
async fn publish(instance: &Instance, drain: &Drain) -> Result<()> {
    if files::write(SAVED, drain.to_json(), files::PUBLIC).unwrap_or(true) {
        eprintln!("{}", drain.summary());
        export(Some(drain));
    }
    instance.bucket.put(&instance.launch.layout.drain(&drain.group, &drain.instance_id), drain.to_json()).await
}

fn export(drain: Option<&Drain>) {
    let of = |count: fn(&Drain) -> usize| drain.map_or(0, count) as f64;
    let gauges = [
        Gauge::new("berth_drain_in_progress", "1 during a drain.", of(|drain| (drain.state == State::Draining).into())),
        Gauge::new("berth_drain_evicted_pods", "Pods that the drain has evicted.", of(|drain| drain.evicted.len())),
        Gauge::new("berth_drain_blocked_pods", "Pods whose eviction is refused.", of(|drain| drain.blocked.len())),
    ];
    metrics::write("drain", &gauges).unwrap_or_else(|problem| eprintln!("drain: {problem}"));
}

/// Sets or clears one of the report's problems.
fn note<T>(drain: &Sender<Drain>, problem: fn(&mut Drain) -> &mut Option<String>, result: &Result<T>) {
    drain.send_modify(|drain| *problem(drain) = result.as_ref().err().map(|problem| problem.cause.clone()));
}
