//! The commands that have no folder of their own.

pub mod cfn_signal;
pub mod claim;
pub mod ecr_credentials;
pub mod eks_bootstrap;
pub mod install;
pub mod preview;
pub mod ship_logs;
pub mod signal;
pub mod status;
