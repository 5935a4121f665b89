//! The base stack: the bucket and the KMS key, unless the file names existing ones.

use berth_shared::bucket::Layout;
use serde_json::{Value as Json, json};

use super::{
    Context, Stack, StackKind, Value,
    template::{Template, attribute, substitute},
};
use crate::{cluster::Cluster, outputs::BUCKET};

const KEY_ARN: &str = "KeyArn";

impl Cluster {
    /// The bucket's name.
    pub fn bucket(&self) -> Value {
        self.existing_bucket.clone().map_or_else(|| self.output(&StackKind::Base, BUCKET), Value::Literal)
    }

    /// The ARN of the key that seals the credentials.
    pub fn kms_key(&self) -> Value {
        self.existing_key.clone().map_or_else(|| self.output(&StackKind::Base, KEY_ARN), Value::Literal)
    }

    pub(super) fn needs_base(&self) -> bool {
        self.existing_bucket.is_none() || self.needs_key()
    }

    fn needs_key(&self) -> bool {
        self.existing_key.is_none() && self.has_credentials()
    }

    /// It stands alone because the credentials need its key, and the other stacks need the credentials.
    pub fn base_stack(&self, cluster_id: &str) -> Option<Stack> {
        let mut template = Template::default();
        if self.existing_bucket.is_none() {
            let properties = json!({
                "BucketEncryption": {
                    "ServerSideEncryptionConfiguration": [{ "ServerSideEncryptionByDefault": { "SSEAlgorithm": "AES256" } }],
                },
                "PublicAccessBlockConfiguration": {
                    "BlockPublicAcls": true,
                    "BlockPublicPolicy": true,
                    "IgnorePublicAcls": true,
                    "RestrictPublicBuckets": true,
                },
                "VersioningConfiguration": { "Status": "Enabled" },
                "LifecycleConfiguration": { "Rules": expiry_rules(&self.layout(cluster_id)) },
            });
            let bucket = template.resource(BUCKET, "S3::Bucket", properties);
            template.retain(BUCKET);
            template.output(BUCKET, bucket);
        }
        if self.needs_key() {
            let account = substitute(format!("arn:{}:iam::${{AWS::AccountId}}:root", self.partition().name));
            let properties = json!({
                "Description": format!("Seals the secrets of the berth cluster {}", self.name()),
                "EnableKeyRotation": true,
                // This leaves it to IAM to say who may use the key.
                "KeyPolicy": {
                    "Version": "2012-10-17",
                    "Statement": [{ "Effect": "Allow", "Principal": { "AWS": account }, "Action": "kms:*", "Resource": "*" }],
                },
            });
            template.resource("Key", "KMS::Key", properties);
            template.retain("Key");
            template.output(KEY_ARN, attribute("Key", "Arn"));
        }
        self.needs_base().then(|| template.finish(Context { cluster: self, cluster_id }, StackKind::Base))
    }
}

/// For versions that have been overwritten or deleted, where that happens all the time, and for answers that came
/// too late to be read.
fn expiry_rules(layout: &Layout) -> Json {
    let rule = |id: &str, prefix: String, days: u32, (current, when): (&str, Json)| {
        json!({
            "Id": id,
            "Status": "Enabled",
            "Prefix": prefix,
            "NoncurrentVersionExpiration": { "NoncurrentDays": days },
            current: when,
        })
    };
    let busy = [
        ("lease", layout.lease(), 1),
        ("mailboxes", layout.all_mailboxes(), 1),
        ("drains", layout.all_drains(), 1),
        ("reports", layout.all_reports(), 7),
        ("snapshots", layout.snapshots(), 7),
    ];
    let busy = busy.map(|(id, prefix, days)| rule(id, prefix, days, ("ExpiredObjectDeleteMarker", json!(true))));
    busy.into_iter().chain([rule("answers", layout.all_answers(), 1, ("ExpirationInDays", json!(1)))]).collect()
}
