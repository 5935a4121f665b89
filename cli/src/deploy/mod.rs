//! Changing what is deployed: a command takes the [`lease`] on a [`Target`], which [`converge`]s by a [`plan`] and
//! its [`rollout`]. That runs [`stack`] operations in turn, and looks after [`etcd`] between them.

pub mod addons;
pub mod census;
pub mod checks;
pub mod converge;
pub mod etcd;
mod gate;
pub mod lease;
pub mod plan;
mod prune;
pub mod publish;
pub mod reasons;
mod rebalance;
pub mod recovery;
mod roll;
pub mod rollout;
pub mod stack;
pub mod target;
pub mod versions;

use std::cell::Cell;

use anyhow::Result;

use self::lease::Lease;
pub use self::{converge::Options, target::Target};
use crate::{aws::Aws, deployed::Store};

/// What every stack operation needs.
pub struct Site<'a> {
    pub aws: &'a Aws,
    /// Absent while the bucket is being made, and for deletions.
    store: Option<&'a Store>,
    /// How many stacks are being watched, which sets the pace of polling.
    watched: Cell<usize>,
    lease: Option<&'a Lease>,
    /// A group that fails is not rolled back.
    keeps_failed: bool,
}

impl<'a> Site<'a> {
    pub fn new(aws: &'a Aws, store: Option<&'a Store>) -> Self {
        Self { aws, store, watched: Cell::new(0), lease: None, keeps_failed: false }
    }

    pub fn under(self, lease: Option<&'a Lease>) -> Self {
        Self { lease, ..self }
    }

    pub fn keeping_failed(self, keeps_failed: bool) -> Self {
        Self { keeps_failed, ..self }
    }

    async fn confirm_lease(&self) -> Result<()> {
        if let Some(lease) = self.lease { lease.confirm().await } else { Ok(()) }
    }
}
