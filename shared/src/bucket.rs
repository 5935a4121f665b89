//! Where each object lives in the cluster's bucket.

use crate::digest::Digest;

/// The keys of one cluster. Folders end in `/`, so that IAM can scope a role to `<folder>*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    prefix: String,
}

impl Layout {
    /// The id is in the prefix, so a later cluster of the same name sees nothing of this one.
    pub fn new(directory: &str, cluster_name: &str, cluster_id: &str) -> Self {
        let parts = directory.split('/').chain([cluster_name, cluster_id]);
        Self { prefix: parts.filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect() }
    }

    pub fn from_prefix(prefix: String) -> Self {
        Self { prefix }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn binaries(&self) -> String {
        format!("{}binaries/", self.prefix)
    }

    pub fn binary(&self, digest: &Digest) -> String {
        format!("{}{digest}", self.binaries())
    }

    pub fn bundles(&self, group: &str) -> String {
        format!("{}bundles/{group}/", self.prefix)
    }

    pub fn bundle(&self, group: &str, digest: &Digest) -> String {
        format!("{}{digest}", self.bundles(group))
    }

    pub fn template(&self, digest: &Digest) -> String {
        format!("{}templates/{digest}.json", self.prefix)
    }

    pub fn all_reports(&self) -> String {
        format!("{}reports/", self.prefix)
    }

    pub fn reports(&self, group: &str) -> String {
        format!("{}{group}/", self.all_reports())
    }

    pub fn report(&self, group: &str, instance_id: &str) -> String {
        format!("{}{instance_id}.json", self.reports(group))
    }

    pub fn all_drains(&self) -> String {
        format!("{}drains/", self.prefix)
    }

    pub fn drains(&self, group: &str) -> String {
        format!("{}{group}/", self.all_drains())
    }

    pub fn drain(&self, group: &str, instance_id: &str) -> String {
        format!("{}{instance_id}.json", self.drains(group))
    }

    pub fn all_mailboxes(&self) -> String {
        format!("{}mailbox/", self.prefix)
    }

    pub fn mailbox(&self, group: &str) -> String {
        format!("{}{group}.json", self.all_mailboxes())
    }

    pub fn all_answers(&self) -> String {
        format!("{}answers/", self.prefix)
    }

    pub fn answers(&self, group: &str) -> String {
        format!("{}{group}/", self.all_answers())
    }

    pub fn answers_to(&self, group: &str, request: &str) -> String {
        format!("{}{request}/", self.answers(group))
    }

    pub fn answer(&self, group: &str, request: &str, instance_id: &str) -> String {
        format!("{}{instance_id}.json", self.answers_to(group, request))
    }

    pub fn etcd_record(&self) -> String {
        format!("{}etcd/record.json", self.prefix)
    }

    pub fn etcd_tickets(&self, member: &str) -> String {
        format!("{}etcd/tickets/{member}/", self.prefix)
    }

    /// One ticket for each volume that a member has, in each epoch.
    pub fn etcd_ticket(&self, member: &str, epoch: u64, volume_id: &str) -> String {
        format!("{}{epoch}-{volume_id}.json", self.etcd_tickets(member))
    }

    pub fn snapshots(&self) -> String {
        format!("{}etcd/snapshots/", self.prefix)
    }

    /// Its description.
    pub fn snapshot(&self, name: &str) -> String {
        format!("{}{name}.json", self.snapshots())
    }

    pub fn snapshot_part(&self, name: &str, part: usize) -> String {
        let suffix = if part == 0 { String::new() } else { format!(".{part}") };
        format!("{}{name}.db{suffix}", self.snapshots())
    }

    pub fn all_acknowledgements(&self) -> String {
        format!("{}etcd/restores/", self.prefix)
    }

    pub fn acknowledgements(&self, member: &str) -> String {
        format!("{}{member}/", self.all_acknowledgements())
    }

    pub fn acknowledgement(&self, member: &str, epoch: u64, volume_id: &str) -> String {
        format!("{}{epoch}-{volume_id}.json", self.acknowledgements(member))
    }

    pub fn lease(&self) -> String {
        format!("{}lease.json", self.prefix)
    }

    /// The manifests that the CLI last applied to an EKS cluster.
    pub fn applied_manifests(&self) -> String {
        format!("{}manifests.json", self.prefix)
    }

    /// The copy of the cluster folder that was last applied.
    pub fn folder(&self) -> String {
        format!("{}folder/", self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // ETCD-2
    #[test]
    fn a_key_has_the_cluster_s_id_and_no_stray_slash() {
        assert_eq!(Layout::new("", "demo", "1f").etcd_record(), "demo/1f/etcd/record.json");
        assert_eq!(Layout::new("/a//b/", "demo", "1f").report("pool-a", "i-1"), "a/b/demo/1f/reports/pool-a/i-1.json");
    }
}
