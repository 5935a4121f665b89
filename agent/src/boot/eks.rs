//! An instance that EKS's own user-data launched: with a NodeConfig, or with a script that runs `bootstrap.sh`.

use std::{fs, path::Path, time::Duration};

use berth_cloud::{
    eks::{self, DEADLINE_SECONDS, Worker},
    field,
    paths::RESULT,
    read,
    value::Value,
};
use berth_shared::user_data::Launch;

use super::{progress::StepLog, state::State};
use crate::{
    host::files,
    problem::{Context, Pace, Problem, Result},
};

/// `None` if this is no such instance.
pub async fn launch(state: &State, log: &StepLog<'_>) -> Result<Option<Launch>> {
    if documents(state).is_empty() {
        return Ok(None);
    }
    // A script that has run bootstrap.sh is waiting for this boot. Any other may yet write a drop-in.
    if state.eks_bootstrap.is_none() && state.provisioned_with.is_none() {
        await_scripts(log).await?;
    }
    let worker = on_disk(state)?;
    let warnings: Vec<_> = worker.warnings.iter().map(ToString::to_string).collect();
    if !warnings.is_empty() {
        log.note(format!("degraded: {}", warnings.join("; ")));
    }
    Ok(Some(worker.launch))
}

pub fn saved_launch(state: &State) -> Result<Launch> {
    Ok(on_disk(state)?.launch)
}

fn documents(state: &State) -> Vec<field::Result<Value>> {
    match &state.eks_bootstrap {
        Some(text) => vec![read::node_config("bootstrap.sh", text.as_bytes())],
        None => read::node_configs(state.user_data.as_bytes()),
    }
}

fn on_disk(state: &State) -> Result<Worker> {
    let mut documents = documents(state);
    documents.extend(drop_ins(Path::new("/"))?);
    worker(&documents, &state.facts.instance_id, state.eks_bootstrap.is_none())
}

pub fn drop_ins(root: &Path) -> Result<Vec<field::Result<Value>>> {
    let folder = root.join(eks::DROP_INS.trim_start_matches('/'));
    let entries = files::if_present(fs::read_dir(&folder)).context(folder.display())?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json"));
    paths.sort();
    let read = |path: &Path| Ok(read::node_config(&path.to_string_lossy(), &fs::read(path).context(path.display())?));
    paths.iter().map(|path| read(path)).collect()
}

pub fn worker(documents: &[field::Result<Value>], instance_id: &str, awaits_scripts: bool) -> Result<Worker> {
    eks::worker(documents, instance_id, awaits_scripts).map_err(|fault| Problem::fatal(fault.to_string()).bad_input())
}

async fn await_scripts(log: &StepLog<'_>) -> Result<()> {
    let running =
        || Problem::waiting("the user-data's scripts have not finished").remedy("none may wait for the kubelet");
    let finished = log.retry(Pace::Local, async || files::read(RESULT)?.map(drop).ok_or_else(running));
    tokio::time::timeout(Duration::from_secs(DEADLINE_SECONDS), finished).await.map_err(|_| running())?
}
