//! What EC2 would have answered a moment ago, for stale reads.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use serde_json::Value;

/// The rows of each Describe call.
pub type Rows = BTreeMap<&'static str, Vec<Value>>;

#[derive(Default)]
pub struct Past(VecDeque<(Instant, Rows)>);

impl Past {
    /// Forgets what no read that lags by `longest` can see.
    pub fn record(&mut self, now: Instant, rows: Rows, longest: Duration) {
        if self.0.back().is_none_or(|(_, last)| *last != rows) {
            self.0.push_back((now, rows));
        }
        while self.0.get(1).is_some_and(|(since, _)| now - *since >= longest) {
            self.0.pop_front();
        }
    }

    /// No further back than the first record.
    pub fn rows(&self, action: &str, now: Instant, lag: Duration) -> Option<Vec<Value>> {
        let (_, rows) = self.0.iter().rfind(|(since, _)| now - *since >= lag).or(self.0.front())?;
        rows.get(action).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_read_sees_what_was_there_then_and_nothing_older_than_the_longest_lag() {
        let (start, mut past, seconds) = (Instant::now(), Past::default(), Duration::from_secs);
        for (second, state) in [(0, "creating"), (1, "available"), (8, "in-use"), (10, "in-use")] {
            past.record(start + seconds(second), [("DescribeVolumes", vec![state.into()])].into(), seconds(5));
        }
        let seen = |lag| past.rows("DescribeVolumes", start + seconds(10), seconds(lag)).unwrap().remove(0);
        assert_eq!([seen(2), seen(3), seen(10)], ["in-use", "available", "available"]);
        assert_eq!(past.rows("DescribeVpcs", start + seconds(10), seconds(1)), None);
    }
}
