//! The agent's one error type: a cause, a remedy, and whether trying again can help.

use std::{fmt, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// How long a denial is put down to a role or resource that AWS has not finished creating.
const BRIEF: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub cause: String,
    pub remedy: Option<String>,
    pub patience: Patience,
    /// The error code, if AWS gave one.
    pub code: Option<String>,
    pub is_bad_input: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Brief,
    UntilDeadline,
}

impl Problem {
    pub fn fatal(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: None, patience: Patience::None, code: None, is_bad_input: false }
    }

    pub fn waiting(cause: impl Into<String>) -> Self {
        Self::fatal(cause).transient()
    }

    pub fn transient(self) -> Self {
        Self { patience: Patience::UntilDeadline, ..self }
    }

    pub fn bad_input(self) -> Self {
        Self { is_bad_input: true, ..self }
    }

    /// Keeps a remedy that was given closer to the cause.
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: self.remedy.or_else(|| Some(remedy.into())), ..self }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::fatal(format!("{:#}", anyhow::Error::new(error)))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\nremedy: {remedy}"))
    }
}

pub trait Context<T> {
    /// Puts what was being done, and to which object, before the cause.
    fn context(self, action: impl fmt::Display) -> Result<T>;
    fn remedy(self, remedy: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<Problem>> Context<T> for Result<T, E> {
    fn context(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|problem| Problem { cause: format!("{action}: {}", problem.cause), ..problem })
    }

    fn remedy(self, remedy: impl Into<String>) -> Result<T> {
        self.map_err(|error| error.into().remedy(remedy))
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// For this machine, where asking costs nothing.
    Local,
    /// For services that a whole fleet shares.
    Remote,
}

/// Tries until it works or patience runs out. The caller sets the deadline.
pub async fn retry<T>(
    pace: Pace,
    mut on_wait: impl FnMut(&Problem),
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let (shortest, longest) = match pace {
        Pace::Local => (20, 150),
        Pace::Remote => (100, 1000),
    };
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(shortest))
        .with_max_delay(Duration::from_millis(longest))
        .with_jitter()
        .without_max_times()
        .build();
    let mut denied_since = None;
    loop {
        let problem = match attempt().await {
            Ok(value) => return Ok(value),
            Err(problem) => problem,
        };
        match problem.patience {
            Patience::UntilDeadline => {}
            Patience::Brief if denied_since.get_or_insert_with(Instant::now).elapsed() < BRIEF => {}
            Patience::Brief | Patience::None => return Err(problem),
        }
        on_wait(&problem);
        sleep(delays.next().unwrap_or_default()).await;
    }
}

/// As [`retry`], outside a plan. When the time is up, the last problem is the error.
pub async fn retry_for<T>(limit: Duration, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut last = Problem::waiting("no answer");
    let result = tokio::time::timeout(limit, retry(Pace::Remote, |problem| last = problem.clone(), attempt)).await;
    result.unwrap_or_else(|_| Err(last).context(format!("gave up after {} s", limit.as_secs())))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_spent_on(patience: Patience) -> (u64, String) {
        let start = Instant::now();
        let problem = Problem { patience, ..Problem::fatal("no") };
        let result = retry_for(Duration::from_secs(100), async || Err::<(), _>(problem.clone())).await;
        (start.elapsed().as_secs(), result.unwrap_err().cause)
    }

    #[tokio::test(start_paused = true)]
    async fn each_problem_is_tried_for_as_long_as_it_deserves() {
        assert_eq!(seconds_spent_on(Patience::None).await, (0, "no".into()));
        assert!(matches!(seconds_spent_on(Patience::Brief).await, (15..=17, cause) if cause == "no"));
        assert_eq!(seconds_spent_on(Patience::UntilDeadline).await, (100, "gave up after 100 s: no".into()));
    }
}
