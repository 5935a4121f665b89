//! The choices that guard data, each a pure function of what a step has observed.

pub mod claim;
pub mod disk;
pub mod member;
