//! `status`: shows this boot's report.

use std::process::ExitCode;

use berth_shared::{
    report::{Outcome, Report},
    versioned::Versioned,
};

use crate::{
    boot::sinks::CURRENT_REPORT,
    host::files,
    print,
    problem::{Pace, Problem, Result, retry},
};

pub async fn run(wait: bool, json: bool) -> Result<ExitCode> {
    let read = async || match files::read_document::<Report>(CURRENT_REPORT)? {
        Some(report) if wait && report.outcome == Outcome::Running => Err(Problem::waiting("the boot is running")),
        Some(report) => Ok(report),
        None => Err(Problem::waiting("the agent has not run since this machine started")
            .remedy("see `systemctl status berth-boot.service`")),
    };
    let report = if wait { retry(Pace::Local, |_| (), read).await? } else { read().await? };
    print(if json { report.to_json() } else { report.to_string().into_bytes() })?;
    Ok(if report.outcome == Outcome::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
