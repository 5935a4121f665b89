//! How long to wait between two looks at AWS.

use std::time::Duration;

/// The number of stacks that can be watched at full speed without being throttled.
const STACKS_AT_FULL_SPEED: usize = 6;

/// A second at first, five after four minutes, and longer in proportion when many stacks are watched.
pub fn pause(waited: Duration, stacks: usize) -> Duration {
    let single = (Duration::from_secs(1) + waited / 60).min(Duration::from_secs(5));
    single.mul_f64(stacks.max(STACKS_AT_FULL_SPEED) as f64 / STACKS_AT_FULL_SPEED as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_the_wait_and_the_number_of_stacks() {
        let seconds = |waited, stacks| pause(Duration::from_secs(waited), stacks).as_secs_f64();
        assert_eq!([seconds(0, 1), seconds(0, 6), seconds(60, 6), seconds(3600, 6)], [1.0, 1.0, 2.0, 5.0]);
        assert_eq!(seconds(0, 60), 10.0);
    }
}
