//! The contract between the CLI and the agent: every format that one writes and the other reads, and the logic
//! that both run.
//!
//! Nothing here calls AWS or touches a file. Each stored format carries a version.

pub mod bucket;
pub mod bundle;
pub mod census;
pub mod digest;
pub mod drain;
pub mod encoding;
pub mod etcd;
pub mod mailbox;
pub mod manifests;
pub mod membership;
pub mod mount;
pub mod nss;
pub mod partition;
pub mod pki;
pub mod programs;
pub mod report;
pub mod sealed;
pub mod snapshot;
pub mod spec;
pub mod tags;
pub mod user_data;
pub mod versioned;
pub mod yaml;
