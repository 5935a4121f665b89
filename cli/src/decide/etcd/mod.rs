//! etcd's health, and the steps that its record may take.

pub mod health;
pub mod record;
pub mod resize;
pub mod restore;
