//! One operation on one stack: starting it, following it and its nodes, and saying why it failed.

pub mod blockers;
pub(super) mod change_set;
pub mod drains;
mod nodes;
pub mod operation;
mod watch;
