//! Checks that several parts of a cluster file share.

use std::collections::BTreeSet;

use berth_shared::partition::Partition;

use crate::read::{findings::Findings, tree::Path};

/// Reports each item of the list at `path` whose `key` repeats that of an earlier one.
pub fn check_unique<T: Ord>(values: impl IntoIterator<Item = T>, path: &Path, key: &str, findings: &mut Findings<'_>) {
    let mut seen = BTreeSet::new();
    for (index, value) in values.into_iter().enumerate() {
        if !seen.insert(value) {
            let message = "clashes with an earlier item of the list";
            findings.error(&path.at(index).at(key), "duplicate", message, "change or remove one of the two");
        }
    }
}

/// For the ARN of something that has no region, as in IAM. An empty `region` is one that could not be read.
pub fn check_partition(arn: &str, region: &str, path: &Path, findings: &mut Findings<'_>) {
    let prefix = format!("arn:{}:", Partition::of(region).name);
    if !region.is_empty() && !arn.starts_with(&prefix) {
        let remedy = format!("name one that starts with {prefix}");
        findings.error(path, "partition", format!("is not in {region}'s partition"), remedy);
    }
}

/// Likewise, for the ARN of something that `service` keeps in one region.
pub fn check_region(arn: &str, service: &str, region: &str, path: &Path, findings: &mut Findings<'_>) {
    let prefix = format!("arn:{}:{service}:{region}:", Partition::of(region).name);
    if !region.is_empty() && !arn.starts_with(&prefix) {
        let remedy = format!("name one that starts with {prefix}");
        findings.error(path, "region", format!("is not in {region}"), remedy);
    }
}

pub fn check_tag_key(key: &str, reserved: &[&str], tags: &Path, findings: &mut Findings<'_>) {
    if let Some(prefix) = reserved.iter().find(|prefix| key.to_lowercase().starts_with(*prefix)) {
        findings.error(&tags.at(key), "reserved", format!("tags that start with {prefix} are reserved"), "rename it");
    }
}
