//! Carries out the `berth:` key.

use berth_cloud::modules::berth::BerthOp;

use super::host::Host;
use crate::{
    berth::standalone::Claimant,
    problem::{Problem, Result},
};

pub async fn execute(host: &Host, op: &BerthOp) -> Result<()> {
    let claimant = Claimant::new().await?;
    match op {
        BerthOp::Claim(request) => claimant.claim(request).await,
        BerthOp::Conclude { readiness, timeout_seconds } => {
            let so_far =
                if host.failures().is_empty() { Ok(()) } else { Err(Problem::fatal("an earlier module failed")) };
            claimant.conclude(readiness, *timeout_seconds, so_far).await
        }
    }
}
