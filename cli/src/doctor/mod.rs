//! Checks a cluster against its AWS account, and changes nothing.
//!
//! [`survey`] asks AWS. The other modules judge its answers, and make no call.

mod instances;
mod names;
mod network;
mod quotas;
mod resources;
mod survey;

use std::fmt::Display;

use berth_model::{Cluster, Lock};
use serde::Serialize;

use crate::{aws::Aws, deployed::Deployed, error::Problem, terminal::say, text::count};

/// What AWS said, or why it did not.
pub type Answer<T> = Result<T, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Passed,
    Warning,
    Failed,
    Skipped,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Passed, Self::Warning, Self::Failed, Self::Skipped];

    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Warning => "warning",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub check: &'static str,
    pub subject: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    /// Skipped, with the reason, if there is no verdict.
    fn new(check: &'static str, subject: impl Display, verdict: Answer<Verdict>) -> Self {
        let verdict = verdict.unwrap_or_else(|detail| Verdict { outcome: Outcome::Skipped, detail, remedy: None });
        Self { check, subject: subject.to_string(), verdict }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Verdict { outcome, detail, remedy } = &self.verdict;
        write!(f, "{:7}  {} {}: {detail}", outcome.name(), self.check, self.subject)?;
        remedy.iter().try_for_each(|remedy| write!(f, "\n         remedy: {remedy}"))
    }
}

fn pass(detail: impl Into<String>) -> Verdict {
    Verdict { outcome: Outcome::Passed, detail: detail.into(), remedy: None }
}

fn warn(detail: impl Into<String>, remedy: impl Into<String>) -> Verdict {
    Verdict { outcome: Outcome::Warning, detail: detail.into(), remedy: Some(remedy.into()) }
}

fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Verdict {
    Verdict { outcome: Outcome::Failed, ..warn(detail, remedy) }
}

/// Borrows an answer that several checks share.
fn seen<T>(answer: &Answer<T>) -> Answer<&T> {
    answer.as_ref().map_err(Clone::clone)
}

pub use self::survey::{ask, examine};

/// Says what did not pass, and refuses if anything failed.
pub async fn before_apply(
    aws: &Aws,
    cluster: &Cluster,
    lock: Option<&Lock>,
    deployed: &Deployed,
) -> Result<(), Problem> {
    let checks = examine(aws, cluster, lock, Ok(deployed)).await;
    checks.iter().filter(|check| matches!(check.verdict.outcome, Outcome::Warning | Outcome::Failed)).for_each(say);
    say(format_args!("doctor: {}", summary(&checks)));
    conclude(&checks).map_err(|problem| problem.remedy("mend what is listed above, or pass --skip-doctor"))
}

pub fn summary(checks: &[Check]) -> String {
    let [passed, warnings, failed, skipped] = Outcome::ALL.map(|outcome| total(checks, outcome));
    format!("{passed} passed, {}, {failed} failed, {skipped} skipped", count(warnings, "warning"))
}

pub fn conclude(checks: &[Check]) -> Result<(), Problem> {
    match total(checks, Outcome::Failed) {
        0 => Ok(()),
        failed => Err(Problem::failed(format!("{} failed", count(failed, "check")))),
    }
}

fn total(checks: &[Check], outcome: Outcome) -> usize {
    checks.iter().filter(|check| check.verdict.outcome == outcome).count()
}

#[cfg(test)]
#[track_caller]
fn assert_is(verdict: &Verdict, outcome: Outcome, text: &str) {
    assert!(verdict.outcome == outcome && verdict.detail.contains(text), "{verdict:?}");
}
