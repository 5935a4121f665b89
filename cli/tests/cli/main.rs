//! The real `berth` binary, run with no AWS to talk to.

mod files;
mod lock;
mod sandbox;
mod streams;
