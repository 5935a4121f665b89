//! The wall clock, which unlike the monotonic one runs on while a laptop sleeps.

#[cfg(test)]
pub use crate::simulation::now;

#[cfg(not(test))]
pub fn now() -> time::OffsetDateTime {
    time::OffsetDateTime::now_utc()
}
