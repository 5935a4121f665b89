//! The CLI's decisions, as pure functions of what it has read.

pub mod etcd;
pub mod failure;
pub mod fixed;
pub mod lease;
pub mod ownership;
pub mod phase;
pub mod plan;
pub mod polling;
pub mod rollout;
pub mod rotation;
pub mod skew;
pub mod stack_state;
pub mod upgrade;
