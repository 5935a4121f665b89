//! Every command but `boot`.

pub mod install;
pub mod preview;
pub mod signal;
pub mod status;
