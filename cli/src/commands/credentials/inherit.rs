//! Taking over the keys of an earlier berth cluster, so that its snapshots can be restored here.

use std::path::Path;

use anyhow::{Context, Result};
use berth_model::credentials::{Credentials, Material};
use berth_shared::{sealed::Scope, spec::RoleKind};

use crate::{aws::Aws, error::Problem, local::folder::read_files, terminal::say};

pub async fn inherit(from: &Path, material: &mut Material) -> Result<()> {
    let old = Credentials::from_files(&read_files(from, Credentials::file_names())?).map_err(Problem::invalid);
    let old = old.with_context(|| format!("{} is not a berth cluster's credentials folder", from.display()))?;
    let scope = Scope { cluster_id: old.cluster_id(), role: RoleKind::Controller };
    let sealed = old.sealed(scope.role);
    // The old cluster may have been in another region.
    let region = sealed.kms_key_arn.split(':').nth(3).context("the old credentials name no KMS key")?;
    let data_key = Aws::new(region).await.kms.unwrap_data_key(sealed, scope).await?;
    material.inherit(&old, &data_key).map_err(Problem::invalid)?;
    say(format_args!(
        "took over the encryption key of cluster {}, and its service-account key unless --from brought one",
        old.cluster_id()
    ));
    Ok(())
}
