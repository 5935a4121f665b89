//! One command at a time changes a cluster: it holds a lease in the bucket, written only by compare-and-swap.

mod term;

use std::time::Duration;

use anyhow::{Context, Result};
use berth_shared::versioned::Versioned;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use self::term::{Moment, Renewal, Term};
use crate::{
    clock,
    decide::lease::{Holder, RUNS_OUT_AFTER, Stored, Turn, turn},
    deployed::Store,
    error::{FAILURE, Problem},
    terminal::{interruption, say},
};

const POLL: Duration = Duration::from_millis(500);
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);
const GOES_ON: &str = "What CloudFormation has begun goes on. Run the command again to pick it up";

#[derive(Clone)]
pub struct Lease {
    pub store: Store,
    id: String,
}

/// Runs `work` under the lease. If the lease is lost or the operator interrupts, `work` is dropped where it stands.
pub async fn hold<T>(
    store: &Store,
    caller: &str,
    command: &str,
    work: impl AsyncFnOnce(Lease) -> Result<T>,
) -> Result<T> {
    let (lease, term) = Lease::take(store, introduce(caller, command)?).await?;
    let ((halt, mut halted), (done, is_done)) = (mpsc::channel(1), oneshot::channel());
    // A task of its own, so that it goes on while a question blocks this one.
    let keeper = tokio::spawn(lease.clone().keep(term.clone(), interruption()?, halt, is_done));
    let outcome = tokio::select! {
        biased;
        Some(problem) = halted.recv() => Err(problem.into()),
        outcome = term.while_sure(Box::pin(work(lease))) => outcome,
    };
    drop(done);
    keeper.await?;
    outcome
}

pub async fn holder(store: &Store) -> Result<Option<Holder>> {
    Ok(read(store).await?.0)
}

/// Frees the lease, unless it has passed to another holder than the one with this id.
pub async fn release(store: &Store, id: &str) -> Result<()> {
    loop {
        let (holder, etag) = read(store).await?;
        if holder.is_none_or(|holder| holder.id != id) || write(store, etag, None).await? {
            return Ok(());
        }
    }
}

impl Lease {
    /// For just before a change: a laptop that has slept may not know yet that its lease has gone.
    pub async fn confirm(&self) -> Result<()> {
        Ok(self.own(holder(&self.store).await?).map(drop)?)
    }

    async fn take(store: &Store, ours: Holder) -> Result<(Self, Term)> {
        let (mut holder, mut etag) = read(store).await?;
        let (first, started) = (holder.clone(), Instant::now());
        if let Some(first) = &first {
            let seconds = RUNS_OUT_AFTER.as_secs();
            say(format_args!("the lease is held by {first}. Waiting up to {seconds} s to see if that still runs"));
        }
        let mut wrote = Moment::now();
        loop {
            match turn(&ours.id, holder.as_ref(), first.as_ref(), started.elapsed()) {
                Turn::Ours => break,
                Turn::Take => {
                    wrote = Moment::now();
                    if write(store, etag, Some(ours.clone())).await? {
                        holder.iter().for_each(|_| say("that lease has run out: taking over"));
                        break;
                    }
                    sleep(POLL).await;
                }
                Turn::Wait => sleep(POLL).await,
                Turn::Refuse => {
                    let cause = format!("refused: the cluster is being changed by {}", holder.context("no holder")?);
                    return Err(Problem::failed(cause).remedy("let it finish, or stop it with berth unlock").into());
                }
            }
            (holder, etag) = read(store).await?;
        }
        Ok((Self { store: store.clone(), id: ours.id }, Term::new(wrote)))
    }

    async fn keep(
        self,
        term: Term,
        interruption: impl Future,
        halt: mpsc::Sender<Problem>,
        mut is_done: oneshot::Receiver<()>,
    ) {
        let is_stuck = tokio::select! {
            biased;
            _ = &mut is_done => false,
            lost = term.extend_until_lost(|| self.renew()) => return drop(halt.send(lost).await),
            _ = interruption => {
                drop(halt.send(Problem::failed(format!("interrupted. {GOES_ON}"))).await);
                timeout(POLL, is_done).await.is_err()
            }
        };
        if !matches!(timeout(RELEASE_PATIENCE, release(&self.store, &self.id)).await, Ok(Ok(()))) && !is_stuck {
            say("warning: could not release the lease. The next command waits for it to run out");
        }
        // The command is waiting for an answer, and cannot notice.
        if is_stuck {
            std::process::exit(FAILURE.into());
        }
    }

    async fn renew(&self) -> Result<Renewal> {
        loop {
            let (holder, etag) = read(&self.store).await?;
            let renewed = match self.own(holder) {
                Ok(ours) => Holder { renewed: clock::now(), renewals: ours.renewals + 1, ..ours },
                Err(lost) => return Ok(Renewal::Lost(lost)),
            };
            let began = Moment::now();
            if write(&self.store, etag, Some(renewed)).await? {
                return Ok(Renewal::Written { began });
            }
        }
    }

    fn own(&self, holder: Option<Holder>) -> Result<Holder, Problem> {
        match holder {
            Some(ours) if ours.id == self.id => Ok(ours),
            Some(other) => Err(Problem::failed(format!("stopped: the lease has passed to {other}"))),
            None => Err(Problem::failed(format!("stopped: the lease was taken away. {GOES_ON}"))),
        }
    }
}

fn introduce(caller: &str, command: &str) -> Result<Holder> {
    let now = clock::now();
    Ok(Holder {
        id: format!("{:032x}", fastrand::u128(..)),
        command: command.to_owned(),
        caller: caller.to_owned(),
        host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        process: std::process::id(),
        since: now,
        renewed: now,
        renewals: 0,
    })
}

async fn read(store: &Store) -> Result<(Option<Holder>, Option<String>)> {
    let key = store.layout.lease();
    let Some(object) = store.bucket.get(&key).await? else { return Ok((None, None)) };
    let stored = Stored::from_json(&object.bytes).map_err(|error| {
        let problem = Problem::failed(format!("{}: {error}", store.bucket.uri(&key)));
        problem.remedy("if no berth command is running, delete that object")
    })?;
    Ok((stored.holder, Some(object.etag)))
}

async fn write(store: &Store, etag: Option<String>, holder: Option<Holder>) -> Result<bool> {
    store.bucket.swap(&store.layout.lease(), etag.as_deref(), Stored { holder }.to_json()).await
}
