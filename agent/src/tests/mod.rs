//! Tests that cross modules.

#[path = "../../../tests/formats/open.rs"]
pub mod open;
pub mod server;

mod claims;
mod formats;
mod metadata;
mod services;

use std::{env, process::Command, thread};

const RERUN: &str = "BERTH_TEST_RERUN";

fn is_rerun() -> bool {
    env::var_os(RERUN).is_some()
}

/// Runs the current test again, in a process of its own that `wrapper` starts.
fn rerun(wrapper: &mut Command) {
    wrapper.env(RERUN, "1").arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    let output = wrapper.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("test result: ok. 1 passed"), "{said}");
}

/// Whether the test has a network, a /run and a /var/lib of its own. If not, it has now been run where it has.
pub fn is_isolated(setup: &str) -> bool {
    if is_rerun() {
        return true;
    }
    let unshare = |script: &str| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net", "--mount", "sh", "-ec", script, "sh"]);
        unshare
    };
    let empty = "ip link set lo up; mount -t tmpfs none /run; mount -t tmpfs none /var/lib";
    match unshare(empty).status().is_ok_and(|status| status.success()) {
        true => rerun(&mut unshare(&format!("{empty}\n{setup}\nexec \"$@\""))),
        false => eprintln!("SKIPPED: this test needs ip, and the right to make namespaces"),
    }
    false
}
