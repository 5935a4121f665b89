//! The rules that need a whole group to decide.

use super::Group;
use crate::{
    cluster::checks::{check_region, check_tag_key},
    file::File,
    read::{findings::Findings, tree::Path},
};

/// AWS allows 50 tags on a resource, and berth gives each group 5.
const MOST_TAGS: usize = 45;
const LONGEST_TAG_KEY: usize = 128;

pub fn group(group: &Group, file: &File, path: &Path, findings: &mut Findings<'_>) {
    if !group.host.root.can_boot() {
        findings.error(&path.at("rootVolume").at("type"), "conflict", "cannot be booted from", "use gp3");
    }
    let added = group.host.disks().into_iter().map(|(_, disk)| disk);
    let disks = added.chain([&group.host.root]).chain(group.berth.as_ref().map(|berth| &berth.volume));
    for key in disks.filter_map(|disk| disk.kms_key_arn.as_ref()) {
        check_region(key, "kms", &file.region, path, findings);
    }
    tags(group, file, path, findings);
}

fn tags(group: &Group, file: &File, path: &Path, findings: &mut Findings<'_>) {
    let own = path.at("instanceTags");
    for key in group.tags.keys() {
        check_tag_key(key, &["aws:", "berth:", "kubernetes.io/cluster/"], &own, findings);
    }
    let for_autoscaler = group.autoscaler_tags(file.kubernetes_name());
    let count = group.tags.len().max(for_autoscaler.len()) + file.stack_tags.entries.len();
    if count > MOST_TAGS && count > file.stack_tags.entries.len() {
        let message = format!("would have {count} tags besides berth's, and there is room for {MOST_TAGS}");
        let remedy = "give fewer stackTags, instanceTags or, with autoscaler, labels and taints";
        findings.error(path, "limit", message, remedy);
    }
    for key in for_autoscaler.keys().filter(|key| key.len() > LONGEST_TAG_KEY) {
        let message = format!("needs the tag {key}, which is over {LONGEST_TAG_KEY} characters");
        findings.error(&path.at("autoscaler"), "limit", message, "shorten the label's or taint's key");
    }
}
