//! A token bucket, by which AWS limits the rate of one action.

use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub burst: f64,
    pub per_second: f64,
}

impl Rate {
    /// As EC2 publishes them for a new account. A Describe call gets the smaller size of the two that it may have.
    pub fn of_ec2(action: &str) -> Self {
        let (burst, per_second) = match action {
            "CreateTags" => (100.0, 10.0),
            _ if action.starts_with("Describe") => (50.0, 10.0),
            _ => (50.0, 5.0),
        };
        Self { burst, per_second }
    }
}

#[derive(Clone)]
pub struct Bucket {
    rate: Rate,
    tokens: f64,
    counted: Instant,
}

impl Bucket {
    pub fn full(rate: Rate, now: Instant) -> Self {
        Self { rate, tokens: rate.burst, counted: now }
    }

    /// A call that is turned away costs nothing.
    pub fn admits(&mut self, now: Instant) -> bool {
        let earned = (now - self.counted).as_secs_f64() * self.rate.per_second;
        (self.tokens, self.counted) = ((self.tokens + earned).min(self.rate.burst), now);
        let has_token = self.tokens >= 1.0;
        self.tokens -= f64::from(has_token);
        has_token
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_admits_its_burst_and_then_its_rate_and_saves_up_no_more_than_a_burst() {
        let start = Instant::now();
        let mut bucket = Bucket::full(Rate::of_ec2("AttachVolume"), start);
        let mut admitted = |second| (0..200).filter(|_| bucket.admits(start + Duration::from_secs(second))).count();
        assert_eq!([admitted(0), admitted(2), admitted(1000)], [50, 10, 50]);
    }
}
