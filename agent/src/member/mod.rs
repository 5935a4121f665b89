//! An etcd member: when it may start, its part in a restore, and what it does for the CLI.
