//! The real `berth` binary, run with no AWS to talk to.

mod credentials;
mod destroy;
mod files;
mod import;
mod lock;
mod manual;
mod sandbox;
mod streams;
