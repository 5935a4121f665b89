//! Why a stack changes: the deployed template and bundle, set against those that the folder renders to.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_model::{Cluster, Lock, Rendered, Stack};
use berth_shared::{bundle, digest::Digest, user_data::Launch, versioned::Versioned};
use serde_json::json;

use super::{Site, publish::AppliedManifests};
use crate::{
    aws::cloudformation,
    decide::plan::{
        changes,
        diff::{self, Difference, View},
        entry::{Entry, Flag, Verb},
        view::{self, Template},
    },
    deployed::{Deployed, Store},
};

/// The bundles that are yet to be uploaded.
pub type Bundles = BTreeMap<Digest, Vec<u8>>;

pub fn bundles(rendered: &Rendered) -> Bundles {
    rendered.groups.iter().map(|group| (group.bundle_digest, group.bundle.clone())).collect()
}

#[derive(Default)]
pub struct Reasons {
    pub differences: Vec<Difference>,
    pub flags: Vec<Flag>,
    /// Whether they alone show that nodes will be replaced.
    pub rolls: bool,
}

/// Refuses what a comparison of the templates shows to be impossible.
pub async fn find(
    site: &Site<'_>,
    wanted: &Stack,
    found: &cloudformation::Stack,
    deployed: &Deployed,
    bundles: &Bundles,
) -> Result<Reasons> {
    let body = site.aws.cloudformation.template(found).await?;
    let parameters = deployed.known_parameters(wanted);
    if (body.as_bytes(), &found.parameters, &found.tags) == (&*wanted.template, &parameters, &wanted.tags) {
        return Ok(Reasons::default());
    }
    let old =
        Template::new(body.as_bytes(), &found.parameters).with_context(|| format!("the template of {}", found.name))?;
    let new = Template::new(&wanted.template, &parameters)?;
    let mut flags = changes::check_volumes(&old, &new)?;

    let mut differences = Vec::new();
    if let Some((before, after)) = old.user_data().zip(new.user_data()).filter(|(before, after)| before != after) {
        match tokio::try_join!(node(site, &before, bundles), node(site, &after, bundles)) {
            Ok((before, after)) => differences = diff::between(&before, &after),
            Err(error) => flags.push(Flag::Note(format!("the nodes' files cannot be compared: {error:#}"))),
        }
        differences.extend(diff::between(&view::user_data(&before), &view::user_data(&after)));
    }
    let [mut before, mut after] = [old.view(&new), new.view(&old)];
    before.insert("stack tags".into(), diff::flatten(&json!(found.tags)));
    after.insert("stack tags".into(), diff::flatten(&json!(wanted.tags)));
    differences.extend(diff::between(&before, &after));
    Ok(Reasons { differences, flags, rolls: old.launch_template() != new.launch_template() })
}

async fn node(site: &Site<'_>, user_data: &str, bundles: &Bundles) -> Result<View> {
    let launch = Launch::parse(user_data.as_bytes())?;
    let packed = match launch.inline_bundle.as_ref().or(bundles.get(&launch.bundle)) {
        Some(packed) => packed.clone(),
        None => {
            let (bucket, key) = (site.aws.bucket(&launch.bucket), launch.layout.bundle(&launch.group, &launch.bundle));
            bucket.get(&key).await?.with_context(|| format!("there is no {}", bucket.uri(&key)))?.bytes
        }
    };
    view::node(&bundle::unpack(&packed, &launch.bundle)?, &launch)
}

/// On EKS the CLI applies the manifests, so no stack shows a change to them.
pub async fn eks_addons(store: &Store, cluster: &Cluster, lock: &Lock) -> Result<Option<Entry>> {
    let (key, wanted) = (store.layout.applied_manifests(), cluster.manifests(lock));
    let applied = store.bucket.get(&key).await?.map(|object| AppliedManifests::from_json(&object.bytes));
    let Some(applied) = applied.transpose().with_context(|| store.bucket.uri(&key))? else {
        return Ok((!wanted.is_empty()).then(|| Entry::new("add-ons", Verb::Add)));
    };
    let differences = diff::between(&view::manifests(&applied.manifests), &view::manifests(&wanted));
    let gone = applied.manifests.iter().filter(|old| wanted.iter().all(|new| new.name != old.name));
    let flags = gone.map(|old| Flag::Destructive(format!("deletes the objects of {}", old.name))).collect();
    Ok((!differences.is_empty()).then(|| Entry { differences, flags, ..Entry::new("add-ons", Verb::Update) }))
}
