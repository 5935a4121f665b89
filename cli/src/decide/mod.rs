//! The CLI's decisions, as pure functions of what it has read.

pub mod changes;
pub mod etcd_record;
pub mod failure;
pub mod ownership;
pub mod polling;
pub mod rollout;
pub mod stack_state;
pub mod versions;
