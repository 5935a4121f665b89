//! Waits for a pool's cloud-config, whether cloud-init applies it or the agent does.

use berth_cloud::paths::RESULT;
use serde_json::Value;

use crate::{
    boot::progress::StepLog,
    host::files,
    problem::{Context, Pace, Problem, Result},
};

pub async fn wait(log: &StepLog<'_>) -> Result<()> {
    let read = async || {
        let unfinished = Problem::waiting("cloud-final.service has not finished");
        files::read(RESULT)?.ok_or_else(|| unfinished.remedy("no command in cloudConfig may wait for the kubelet"))
    };
    let result: Value = serde_json::from_slice(&log.retry(Pace::Local, read).await?).context(RESULT)?;
    let lines =
        |list: &Value| list.as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>().join("; ");
    let errors = lines(&result["v1"]["errors"]);
    if !errors.is_empty() {
        return Err(Problem::fatal(errors).remedy("mend the pool's cloudConfig"));
    }
    // Such as a key that nothing understood.
    let status: Value =
        serde_json::from_slice(&files::read("/run/cloud-init/status.json")?.unwrap_or_default()).unwrap_or_default();
    let stages = status["v1"].as_object().into_iter().flat_map(|stages| stages.values());
    let warnings: std::collections::BTreeSet<_> =
        stages.map(|stage| lines(&stage["recoverable_errors"]["WARNING"])).filter(|text| !text.is_empty()).collect();
    if !warnings.is_empty() {
        log.note(format!("degraded: {}", Vec::from_iter(warnings).join("; ")));
    }
    Ok(())
}
