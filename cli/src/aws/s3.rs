//! S3: the objects of one bucket.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_s3::{
    config::{Builder, RequestChecksumCalculation, ResponseChecksumValidation, StalledStreamProtectionConfig},
    operation::{get_object::GetObjectOutput, put_object::builders::PutObjectFluentBuilder},
    primitives::ByteStream,
};
use base64::prelude::*;
use berth_shared::{digest::Digest, partition::Partition};
use time::OffsetDateTime;

use super::{
    error::{failed, status, unless_absent},
    text, timestamp,
};

/// A transfer ends when nothing has moved for this long. The SDK's few seconds pass while a slow link empties a buffer.
const STALLED_AFTER: Duration = Duration::from_secs(120);
/// Small, because the SDK sees an upload move only when it takes the next piece.
const UPLOAD_PIECE: usize = 64 << 10;

#[derive(Clone)]
pub struct Bucket {
    client: aws_sdk_s3::Client,
    name: String,
    region: String,
}

pub struct Object {
    pub bytes: Vec<u8>,
    pub etag: String,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub etag: String,
    pub modified: OffsetDateTime,
}

impl Bucket {
    pub fn new(config: &SdkConfig, name: &str) -> Self {
        // Large objects are sent with the SHA-256 that names them, so the SDK need not hash them again.
        let settings = Builder::from(config)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .stalled_stream_protection(StalledStreamProtectionConfig::enabled().grace_period(STALLED_AFTER).build());
        let region = text(config.region().map(AsRef::as_ref));
        Self { client: aws_sdk_s3::Client::from_conf(settings.build()), name: name.to_owned(), region }
    }

    pub fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    pub fn https_url(&self, key: &str) -> Result<String> {
        https_url(&self.region, &self.name, key)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Object>> {
        let Some(reply) = self.open(key).await? else { return Ok(None) };
        let etag = text(reply.e_tag());
        let body = reply.body.collect().await.with_context(|| format!("cannot read {}", self.uri(key)))?;
        Ok(Some(Object { bytes: body.to_vec(), etag }))
    }

    /// Streams the object into `sink`. False if there is none.
    pub async fn download(&self, key: &str, sink: &mut impl std::io::Write) -> Result<bool> {
        let Some(GetObjectOutput { mut body, .. }) = self.open(key).await? else { return Ok(false) };
        while let Some(chunk) = body.try_next().await.with_context(|| format!("cannot read {}", self.uri(key)))? {
            sink.write_all(&chunk).with_context(|| format!("cannot keep {}", self.uri(key)))?;
        }
        Ok(true)
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let pages = self.client.list_objects_v2().bucket(&self.name).prefix(prefix).into_paginator();
        let pages = pages.send().try_collect().await.map_err(failed("s3:ListBucket", self.uri(prefix)))?;
        Ok((pages.iter().flat_map(|page| page.contents()))
            .map(|object| Entry {
                key: text(object.key()),
                etag: text(object.e_tag()),
                modified: timestamp(object.last_modified()),
            })
            .collect())
    }

    /// Leaves an object that already has these bytes untouched.
    pub async fn store(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if self.get(key).await?.is_none_or(|object| object.bytes != bytes) {
            let reply = self.put(key).body(bytes.to_vec().into()).send().await;
            reply.map_err(failed("s3:PutObject", self.uri(key)))?;
        }
        Ok(())
    }

    /// Writes only if the object still has `etag`, or with `None` only if there is no object.
    /// False means that someone else wrote first.
    pub async fn swap(&self, key: &str, etag: Option<&str>, bytes: Vec<u8>) -> Result<bool> {
        let request = match etag {
            Some(etag) => self.put(key).if_match(etag),
            None => self.put(key).if_none_match("*"),
        };
        match request.body(bytes.into()).send().await {
            Ok(_) => Ok(true),
            Err(error) if matches!(status(&error), Some(409 | 412)) => Ok(false),
            Err(error) => Err(failed("s3:PutObject", self.uri(key))(error).into()),
        }
    }

    /// Streams the file. S3 refuses bytes that do not have the digest.
    pub async fn upload(&self, key: &str, path: &Path, digest: &Digest) -> Result<()> {
        let body = ByteStream::read_from().path(path).buffer_size(UPLOAD_PIECE).build().await;
        let body = body.with_context(|| format!("cannot read {}", path.display()))?;
        let checksum = BASE64_STANDARD.encode(hex::decode(digest.to_string())?);
        // A second for each KiB: slower than that is a stall. This only ends the wait for a reply that never comes.
        let limit = STALLED_AFTER + Duration::from_secs(body.size_hint().0 >> 10);
        let patience = TimeoutConfig::builder().operation_attempt_timeout(limit).build();
        let request = self.put(key).checksum_sha256(checksum).body(body).customize();
        let reply = request.config_override(Builder::default().timeout_config(patience)).send().await;
        reply.map_err(failed("s3:PutObject", self.uri(key)))?;
        Ok(())
    }

    /// An object or a bucket that is not there is no failure.
    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.client.delete_object().bucket(&self.name).key(key).send().await {
            Err(error) if status(&error) != Some(404) => Err(failed("s3:DeleteObject", self.uri(key))(error).into()),
            _ => Ok(()),
        }
    }

    /// `None` if there is no such bucket. S3 names the region in a redirect too.
    pub async fn region(&self) -> Result<Option<String>> {
        let error = match self.client.head_bucket().bucket(&self.name).send().await {
            Ok(reply) => return Ok(Some(reply.bucket_region.unwrap_or_else(|| self.region.clone()))),
            Err(error) => error,
        };
        match error.raw_response().and_then(|response| response.headers().get("x-amz-bucket-region")) {
            _ if status(&error) == Some(404) => Ok(None),
            Some(region) if region != self.region => Ok(Some(region.to_owned())),
            _ => Err(failed("s3:ListBucket", self.uri(""))(error).into()),
        }
    }

    async fn open(&self, key: &str) -> Result<Option<GetObjectOutput>> {
        let reply = unless_absent(self.client.get_object().bucket(&self.name).key(key).send().await, "NoSuchKey");
        Ok(reply.map_err(failed("s3:GetObject", self.uri(key)))?)
    }

    fn put(&self, key: &str) -> PutObjectFluentBuilder {
        self.client.put_object().bucket(&self.name).key(key)
    }
}

/// Path style, which also suits a bucket with dots in its name.
fn https_url(region: &str, bucket: &str, key: &str) -> Result<String> {
    let mut url = reqwest::Url::parse(&format!("https://s3.{region}.{}", Partition::of(region).dns_suffix))?;
    url.path_segments_mut().expect("an https URL has a path").push(bucket).extend(key.split('/'));
    Ok(url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    // PART-1
    #[test]
    fn a_url_follows_the_partition_and_escapes_the_key() {
        assert_eq!(
            https_url("eu-west-1", "a.b", "x/y.json").unwrap(),
            "https://s3.eu-west-1.amazonaws.com/a.b/x/y.json"
        );
        assert_eq!(https_url("cn-north-1", "b", "x y#").unwrap(), "https://s3.cn-north-1.amazonaws.com.cn/b/x%20y%23");
    }
}
