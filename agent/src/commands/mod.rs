//! Every command but `boot`.

pub mod cfn_signal;
pub mod claim;
pub mod install;
pub mod preview;
pub mod signal;
pub mod status;
