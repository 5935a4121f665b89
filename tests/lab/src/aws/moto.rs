//! The moto server that keeps objects and keys. The lab has decided by then whether a call is allowed.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    args::Settings,
    error::{Error, Result},
    folder::Folder,
    json::Loose,
};

const PORT: &str = "5000";

pub struct Moto {
    client: reqwest::Client,
    /// Buckets and keys are made on first use.
    buckets: Mutex<BTreeSet<String>>,
    /// Moto picks its own key ids, here by the lab's.
    pub keys: Mutex<BTreeMap<String, String>>,
    /// Moto's conditional writes are not atomic.
    pub conditional_write: Mutex<()>,
}

impl Moto {
    pub async fn start(folder: &Folder, settings: &Settings) -> anyhow::Result<Self> {
        let log = folder.append_to_log("moto.log")?;
        let mut command = Command::new(settings.cache.join("venv/bin/moto_server"));
        command
            .args(["-H", "127.0.0.1", "-p", PORT])
            .env_clear()
            .env("TMPDIR", folder.state(""))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let mut server =
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn().context("starting moto")?;
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?;
        let moto =
            Self { client, buckets: Mutex::default(), keys: Mutex::default(), conditional_write: Mutex::default() };
        // Moto loads a service at its first call, which would otherwise slow down a node's.
        while moto.request("s3", Method::GET, "/").send().await.is_err() {
            ensure!(server.try_wait()?.is_none(), "moto ended; see logs/moto.log");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        moto.kms("ListKeys", &json!({})).await?;
        Ok(moto)
    }

    /// Moto finds the service in the signature's scope, and checks nothing else of it.
    pub fn request(&self, service: &str, method: Method, path: &str) -> RequestBuilder {
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=lab/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        self.client.request(method, format!("http://127.0.0.1:{PORT}{path}")).header("authorization", signature)
    }

    pub async fn kms(&self, action: &str, input: &Value) -> Result<Value> {
        let request = self.request("kms", Method::POST, "/").header("x-amz-target", format!("TrentService.{action}"));
        let reply = request
            .header("content-type", "application/x-amz-json-1.1")
            .body(input.to_string())
            .send()
            .await
            .map_err(Error::internal)?;
        let succeeded = reply.status().is_success();
        let output: Value = reply.json().await.map_err(Error::internal)?;
        if succeeded { Ok(output) } else { Err(Error::new(output["__type"].text(), output["message"].text())) }
    }

    pub async fn key(&self, id: &str) -> Result<String> {
        let mut keys = self.keys.lock().await;
        if !keys.contains_key(id) {
            keys.insert(id.into(), self.kms("CreateKey", &json!({})).await?["KeyMetadata"]["KeyId"].text().into());
        }
        Ok(keys[id].clone())
    }

    pub async fn ensure_bucket(&self, name: &str, versioned: bool) -> Result<()> {
        let mut buckets = self.buckets.lock().await;
        if !buckets.contains(name) {
            s3(self.request("s3", Method::PUT, &format!("/{name}"))).await?;
            if versioned {
                let setting = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
                s3(self.request("s3", Method::PUT, &format!("/{name}?versioning")).body(setting)).await?;
            }
            buckets.insert(name.into());
        }
        Ok(())
    }

    pub async fn delete_bucket(&self, name: &str) -> Result<()> {
        let mut buckets = self.buckets.lock().await;
        if buckets.contains(name) {
            s3(self.request("s3", Method::DELETE, &format!("/{name}"))).await?;
            buckets.remove(name);
        }
        Ok(())
    }
}

/// Sends a request to S3, and reads the error if it gets one.
pub async fn s3(request: RequestBuilder) -> Result<Response> {
    let reply = request.send().await.map_err(Error::internal)?;
    let status = reply.status().as_u16();
    if status < 400 {
        return Ok(reply);
    }
    let body = reply.text().await.map_err(Error::internal)?;
    let element = |name| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let code = element("Code").unwrap_or(if status == 404 { "NotFound" } else { "Failed" });
    Err(Error::new(code, element("Message").unwrap_or_default()).status(status))
}
