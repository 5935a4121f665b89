//! A cluster file, checked and turned into stacks. Nothing here calls AWS or touches a file.
//!
//! [`read`] gives a [`Cluster`]. With a [`Lock`] and [`Credentials`], [`render`] gives its stacks and bundles.

pub mod credentials;
pub mod demands;
pub mod outputs;

mod addons;
mod cluster;
mod diagnostic;
mod error;
mod file;
mod import;
mod lock;
mod packages;
mod read;
mod reference;
mod render;
mod stacks;

pub use cluster::{Cluster, group::Architecture};
pub use credentials::{CREDENTIALS_DIR, Credentials, DataKey};
pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use error::Error;
pub use file::{ETCD_COUNTS, json_schema};
pub use import::Format;
pub use lock::{ExistingEks, Image, ImageSource, LOCK_FILE, Lock, LockedAgent, Need};
pub use packages::{Download, Version};
pub use read::{Beside, MAX_FILE_BYTES, Reading, init_text, read, read_files};
pub use reference::reference;
pub use render::{Binary, Group, Origin, Rendered, preview, render};
pub use stacks::{Stack, StackKind, Value, claim_policy, member_stem};
