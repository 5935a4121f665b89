//! S3: the objects of the cluster's bucket.

use std::path::Path;

use aws_sdk_s3::{
    Client,
    config::{RequestChecksumCalculation, ResponseChecksumValidation},
    primitives::ByteStream,
};
use berth_shared::digest::{Digest, Hasher};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::{Aws, failed};
use crate::problem::{Context, Problem, Result};

#[derive(Clone)]
pub struct Bucket {
    aws: Aws,
    name: String,
}

impl Aws {
    pub fn bucket(&self, name: &str) -> Bucket {
        Bucket { aws: self.clone(), name: name.to_owned() }
    }
}

impl Bucket {
    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        Ok(self.open(key).await?.collect().await.map_err(|error| self.interrupted(key, error))?.to_vec())
    }

    /// Returns the digest of what it wrote.
    pub async fn download(&self, key: &str, path: &Path) -> Result<Digest> {
        let mut body = self.open(key).await?;
        let file = tokio::fs::File::create(path).await.context(path.display())?;
        let mut file = BufWriter::with_capacity(1 << 18, file);
        let mut hasher = Hasher::default();
        while let Some(chunk) = body.try_next().await.map_err(|error| self.interrupted(key, error))? {
            hasher.update(&chunk);
            file.write_all(&chunk).await.context(path.display())?;
        }
        file.flush().await.context(path.display())?;
        Ok(hasher.finish())
    }

    pub async fn put(&self, key: &str, body: Vec<u8>) -> Result<()> {
        self.write(key, body, None).await
    }

    /// False if the object was there already.
    pub async fn create(&self, key: &str, body: Vec<u8>) -> Result<bool> {
        match self.write(key, body, Some("*".into())).await {
            Err(problem) if problem.has_code("PreconditionFailed") => Ok(false),
            result => result.map(|()| true),
        }
    }

    async fn write(&self, key: &str, body: Vec<u8>, if_none_match: Option<String>) -> Result<()> {
        let request = self.client().put_object().bucket(&self.name).key(key).set_if_none_match(if_none_match);
        request.body(body.into()).send().await.map_err(failed(&format!("writing s3://{}/{key}", self.name)))?;
        Ok(())
    }

    async fn open(&self, key: &str) -> Result<ByteStream> {
        let reply = self.client().get_object().bucket(&self.name).key(key).send().await;
        Ok(reply.map_err(failed(&format!("reading s3://{}/{key}", self.name)))?.body)
    }

    fn interrupted(&self, key: &str, error: impl Into<Problem>) -> Problem {
        Problem::waiting(format!("reading s3://{}/{key}: {}", self.name, error.into().cause))
    }

    /// Downloads are checked against their SHA-256, so a second checksum would only cost time.
    fn client(&self) -> Client {
        let config = aws_sdk_s3::config::Builder::from(&self.aws.0)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        Client::from_conf(config.build())
    }
}

/// A caller that may not list the bucket is told "denied" in place of "not found".
pub fn is_missing(problem: &Problem) -> bool {
    ["NoSuchKey", "NoSuchBucket", "AccessDenied"].iter().any(|code| problem.has_code(code))
}
