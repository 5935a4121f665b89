//! The operator's machine: the cluster folder, and the cache of downloads and agents.

pub mod agent_binary;
pub mod cache;
pub mod download;
pub mod files;
pub mod folder;
pub mod source;
