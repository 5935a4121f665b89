//! The agent's choices, each a pure function of what it has observed.

pub mod array;
pub mod caller;
pub mod claim;
pub mod disk;
pub mod eviction;
pub mod journal;
pub mod member;
pub mod restore;
pub mod serving;
