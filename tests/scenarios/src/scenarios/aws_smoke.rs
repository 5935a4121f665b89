//! A rehearsal of `make test-aws`, with the lab as its only AWS and its only network.

use std::{env, process::Command};

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    lab::{self, Lab},
    process::{Run, built, show, step, text, tool},
    repository,
    settings::{self, Pods},
};

const REGION: &str = "eu-west-1";
const ACCOUNT: &str = "123456789012";

pub fn run() -> Result<Outcome> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    if !path.iter().any(|folder| folder.join("aws").exists()) {
        return Ok(Outcome::Skipped("the AWS CLI is not on the PATH".into()));
    }
    let path = env::join_paths([tool("")].into_iter().chain(path))?;
    let lab = Lab::up("aws-smoke", REGION, lab::Options { pods: Pods::StandIns, ..Default::default() })?;
    let mut sets = settings::for_lab(Pods::StandIns);
    sets.extend([format!("amiId={}", lab.variables["BERTH_LAB_FULL_AMI"]), settings::ALL_BAKED.into()]);
    let smoke = |account: &str| -> Command {
        let mut smoke = lab.client(&repository("tests/aws/smoke.sh"));
        smoke.arg("run").args(sets.iter().map(|set| format!("--set={set}")));
        smoke.env("PATH", &path).env("TMPDIR", &lab.folder).env("BINARIES", built("berth").with_file_name(""));
        smoke.envs([("BILL_ACCOUNT", account), ("REGION", REGION), ("POD_IMAGE", "localhost/busybox:lab")]);
        smoke
    };

    for (account, calls) in [("", ""), ("210987654321", "GetCallerIdentity")] {
        step(format!("with BILL_ACCOUNT={account}, it does nothing"));
        let (code, ..) = smoke(account).watch()?;
        let made: String = lab.list("calls")?.iter().map(|call| text(&call["action"])).collect();
        ensure!(code == Some(2) && made == calls, "it exited with {code:?}, after the calls {made:?}");
    }

    step("with the lab's account, it passes and leaves nothing");
    let (code, said, _) = smoke(ACCOUNT).watch()?;
    show(&said);
    ensure!(code == Some(0), "it exited with {code:?}");
    for what in ["stacks", "volumes", "addresses"] {
        let left = lab.list(what)?;
        ensure!(left.is_empty(), "it has left {what}: {left:?}");
    }
    let calls = lab.list("calls")?;
    for action in ["DeleteBucket", "ScheduleKeyDeletion"] {
        ensure!(calls.iter().any(|call| call["action"] == action && call["outcome"] == "ok"), "it made no {action}");
    }
    Ok(Outcome::Passed)
}
