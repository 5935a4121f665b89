//! From a rendered stack to a change set that is ready to run.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use berth_shared::digest::Digest;
use tokio::time::Instant;

use crate::{
    aws::cloudformation::{Change, ChangeSet, ChangeSetState, Request, Template},
    decide::plan::changes::fits_inline,
    deploy::Site,
    error::Problem,
    terminal::say,
};

const DEADLINE: Duration = Duration::from_secs(600);

/// `None` if nothing would change. No change set is left behind unless it is returned.
pub async fn prepare(
    site: &Site<'_>,
    stack: &berth_model::Stack,
    parameters: &BTreeMap<String, String>,
    creates: bool,
) -> Result<Option<(ChangeSet, Vec<Change>)>> {
    let template = template(site, stack).await?;
    let service_role = stack.service_role.as_deref();
    let request = Request { stack: &stack.name, creates, template, parameters, tags: &stack.tags, service_role };
    let Some(change_set) = site.aws.cloudformation.create_change_set(request).await? else { return Ok(None) };
    let changes = changes(site, &stack.name, &change_set).await;
    if !matches!(changes, Ok(Some(_))) {
        discard(site, &change_set).await;
    }
    Ok(changes?.map(|changes| (change_set, changes)))
}

/// A change set that stays behind does no harm, so failing to delete one stops nothing.
pub async fn discard(site: &Site<'_>, change_set: &ChangeSet) {
    if let Err(error) = site.aws.cloudformation.delete_change_set(change_set).await {
        say(format_args!("warning: {error:#}"));
    }
}

async fn template(site: &Site<'_>, stack: &berth_model::Stack) -> Result<Template> {
    if fits_inline(&stack.template) {
        return Ok(Template::Body(String::from_utf8(stack.template.clone())?));
    }
    let store = site.store.with_context(|| format!("the template of {} is too large to send inline", stack.name))?;
    let key = store.layout.template(&Digest::of(&stack.template));
    store.bucket.store(&key, &stack.template).await?;
    Ok(Template::Url(store.bucket.https_url(&key)?))
}

async fn changes(site: &Site<'_>, name: &str, change_set: &ChangeSet) -> Result<Option<Vec<Change>>> {
    let started = Instant::now();
    let reason = loop {
        match site.aws.cloudformation.change_set_state(change_set).await? {
            ChangeSetState::Ready(changes) => return Ok(Some(changes)),
            ChangeSetState::Empty => return Ok(None),
            ChangeSetState::Failed(reason) => break reason,
            ChangeSetState::Pending if started.elapsed() > DEADLINE => break "it took over 10 minutes".to_owned(),
            ChangeSetState::Pending => {}
        }
        tokio::time::sleep((started.elapsed() / 2).clamp(Duration::from_millis(250), Duration::from_secs(3))).await;
    };
    Err(Problem::failed(format!("CloudFormation could not plan the changes to {name}: {reason}")).into())
}
