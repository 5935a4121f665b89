//! What a plan says: what changes, why, and what must not.

pub mod changes;
pub mod diff;
pub mod entry;
pub mod mask;
pub mod view;
