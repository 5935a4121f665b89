//! For how long a holder is sure of its lease. Past that, its work waits for a renewal: one that goes through,
//! however late, proves that nobody has taken over.

use anyhow::Result;
use std::{future::poll_fn, task::Poll};

use time::OffsetDateTime;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::GOES_ON;
use crate::{
    clock,
    decide::lease::{GIVE_UP_AFTER, RENEW_EVERY, SURE_FOR},
    error::Problem,
    terminal::say,
};

/// By both clocks: the monotonic one stops while a laptop sleeps, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, OffsetDateTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), clock::now())
    }

    fn end_of_term(self) -> Instant {
        self.0 + SURE_FOR
    }

    fn is_recent(self) -> bool {
        self.0.elapsed() < SURE_FOR && clock::now() - self.1 < SURE_FOR
    }
}

pub enum Renewal {
    Written { began: Moment },
    Lost(Problem),
}

#[derive(Clone)]
pub struct Term {
    start: watch::Sender<Moment>,
}

impl Term {
    pub fn new(write_began: Moment) -> Self {
        Self { start: watch::Sender::new(write_began) }
    }

    pub async fn extend_until_lost<F: Future<Output = Result<Renewal>>>(&self, renew: impl Fn() -> F) -> Problem {
        let (mut tried, mut trouble) = (Instant::now(), None);
        loop {
            sleep_until(tried + RENEW_EVERY).await;
            tried = Instant::now();
            let deadline = self.start.borrow().end_of_term() + GIVE_UP_AFTER;
            match timeout_at(deadline, renew()).await {
                Ok(Ok(Renewal::Lost(lost))) => return lost,
                Ok(Ok(Renewal::Written { began })) => {
                    trouble = None;
                    if began.is_recent() {
                        self.start.send_replace(began);
                    }
                }
                Ok(Err(error)) => trouble = error.to_string().lines().next().map(str::to_owned),
                Err(_) => {}
            }
            if Instant::now() >= self.start.borrow().end_of_term() + GIVE_UP_AFTER {
                let trouble = trouble.as_deref().unwrap_or("S3 does not answer in time");
                return Problem::failed(format!("stopped: cannot renew the lease: {trouble}. {GOES_ON}"));
            }
        }
    }

    /// Outside the term `work` is not polled, so it sends nothing new. An upload that has begun flows on.
    pub async fn while_sure<T>(&self, mut work: impl Future<Output = T> + Unpin) -> T {
        let mut starts = self.start.subscribe();
        loop {
            let start = *starts.borrow();
            if !start.is_recent() {
                say("paused: the lease is overdue for renewal");
                drop(starts.wait_for(|start| start.is_recent()).await);
                say("the lease is renewed: going on");
                continue;
            }
            let has_slept = poll_fn(|_| if start.is_recent() { Poll::Pending } else { Poll::Ready(()) });
            tokio::select! {
                biased;
                () = sleep_until(start.end_of_term()) => {}
                () = has_slept => {}
                outcome = &mut work => return outcome,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, pin::pin, time::Duration};

    use tokio::time::sleep;

    use super::*;

    /// Runs 100 steps of work, a second apart. `renewal` is given the second in which it starts, and returns how long it
    /// takes and whether it finds the lease. Returns the seconds in which steps ran, and what ended the work early.
    async fn run(renewal: impl Fn(u64) -> (u64, Result<bool>)) -> (Vec<u64>, Option<String>) {
        let (start, steps) = (Instant::now(), RefCell::new(Vec::new()));
        let renew = || async {
            let (began, (seconds, found)) = (Moment::now(), renewal(start.elapsed().as_secs()));
            sleep(Duration::from_secs(seconds)).await;
            Ok(if found? { Renewal::Written { began } } else { Renewal::Lost(Problem::failed("lost")) })
        };
        let work = pin!(async {
            for _ in 0..100 {
                steps.borrow_mut().push(start.elapsed().as_secs());
                sleep(Duration::from_secs(1)).await;
            }
        });
        let term = Term::new(Moment::now());
        let end = tokio::select! {
            problem = term.extend_until_lost(renew) => Some(problem.to_string()),
            () = term.while_sure(work) => None,
        };
        (steps.take(), end)
    }

    #[tokio::test(start_paused = true)]
    async fn slow_renewals_within_the_term_hold_nothing_up() {
        assert_eq!(run(|_| (12, Ok(true))).await, ((0..100).collect(), None));
    }

    #[tokio::test(start_paused = true)]
    async fn work_waits_out_a_renewal_that_outlasts_the_term() {
        let (steps, end) = run(|second| (if second == 4 { 120 } else { 0 }, Ok(true))).await;
        assert_eq!((steps, end), ((0..30).chain(124..194).collect(), None));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_done_past_the_term_of_a_lease_that_is_lost_or_out_of_reach() {
        let ends = async |renewal: fn(u64) -> _, cause: &str| {
            let (steps, end) = run(renewal).await;
            assert_eq!(steps, Vec::from_iter(0..30));
            assert!(end.as_ref().is_some_and(|end| end.contains(cause)), "{end:?}");
        };
        ends(|_| (100, Ok(false)), "lost").await;
        ends(|_| (0, Err(anyhow::anyhow!("denied"))), "cannot renew the lease: denied").await;
        ends(|_| (31, Ok(true)), "S3 does not answer in time").await;
        ends(|_| (10_000, Ok(true)), "S3 does not answer in time").await;
    }
}
