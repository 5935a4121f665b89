//! Copies of the report on disk and in the bucket. Each has its own task, so none holds up another.

use std::time::Duration;

use berth_shared::{
    report::{Outcome, Report},
    versioned::Versioned,
};
use sd_notify::NotifyState;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{
    aws::s3::Bucket,
    host::{blocking, files},
    problem::Result,
};

/// This boot's report. It goes with the reboot, so that nobody takes the last boot for this one.
pub const CURRENT_REPORT: &str = "/run/berth/report.json";
const LAST_REPORT: &str = "/var/lib/berth/report.json";

#[derive(Default)]
pub struct Sinks(JoinSet<()>);

impl Sinks {
    pub fn add_local(&mut self, reports: watch::Receiver<Report>) {
        self.0.spawn(copy(reports, Duration::from_millis(50), |report| {
            blocking(move || {
                let _ = sd_notify::notify(&[NotifyState::Status(&report.summary().replace('\n', " "))]);
                let json = report.to_json();
                files::write(CURRENT_REPORT, &json, files::PUBLIC)?;
                if report.outcome != Outcome::Running {
                    files::write(LAST_REPORT, &json, files::PUBLIC)?;
                }
                Ok(())
            })
        }));
    }

    pub fn add_bucket(&mut self, reports: watch::Receiver<Report>, bucket: Bucket, key: String) {
        self.0.spawn(copy(reports, Duration::from_secs(1), move |report| {
            let (bucket, key) = (bucket.clone(), key.clone());
            async move { bucket.put(&key, report.to_json()).await }
        }));
    }

    /// Returns whether every copy of the final report was made in time.
    pub async fn flush(&mut self, limit: Duration) -> bool {
        tokio::time::timeout(limit, async { while self.0.join_next().await.is_some() {} }).await.is_ok()
    }
}

/// Writes the newest report at most once in each `interval`, but the final one at once, until that is written.
async fn copy<W>(mut reports: watch::Receiver<Report>, interval: Duration, write: impl Fn(Report) -> W)
where
    W: Future<Output = Result<()>>,
{
    let is_final = |report: &Report| report.outcome != Outcome::Running;
    loop {
        let report = reports.borrow_and_update().clone();
        let was_final = is_final(&report);
        match write(report).await {
            Ok(()) if was_final => return,
            Ok(()) if reports.changed().await.is_err() => return,
            Ok(()) => drop(tokio::time::timeout(interval, reports.wait_for(is_final)).await),
            Err(_) => sleep(interval).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::{boot::progress::Progress, problem::Problem};

    // CFN-2
    #[tokio::test(start_paused = true)]
    async fn a_sink_that_was_down_still_gets_the_final_report() {
        let progress = Progress::new(None);
        let written = RefCell::new(Vec::new());
        let sink = copy(progress.watch(), Duration::from_secs(1), async |report| {
            if progress.started.elapsed() < Duration::from_secs(5) {
                return Err(Problem::waiting("down"));
            }
            written.borrow_mut().push(report.outcome);
            Ok(())
        });
        tokio::join!(sink, async {
            sleep(Duration::from_secs(2)).await;
            progress.finish(None);
        });
        assert_eq!(written.into_inner(), [Outcome::Succeeded]);
    }
}
