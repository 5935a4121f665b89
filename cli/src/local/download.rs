//! Upstream files, streamed into the cache from their own hosts or from a mirror.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result};
use backon::{ExponentialBuilder, Retryable};
use berth_shared::{digest::Digest, programs::mirrored};
use reqwest::{Client, Url};

use super::cache::Cache;
use crate::{
    error::{Problem, causes},
    terminal::progress::Task,
};

/// How many files are downloaded, or uploaded, at a time.
pub const AT_ONCE: usize = 4;

#[derive(Clone, Default, clap::Args)]
pub struct Downloads {
    /// Download from <URL>/<upstream host>/<path> instead of from upstream
    #[arg(long, env = "BERTH_DOWNLOAD_BASE", hide_env_values = true, value_name = "URL", value_parser = http_url)]
    download_base: Option<Url>,
}

impl Downloads {
    pub async fn fetch(&self, cache: &Cache, name: &str, upstream: &str) -> Result<Digest> {
        let url = self.address(upstream);
        let task = Task::start(name, &format!("downloading {upstream}"));
        let client = client()?;
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(3);
        let digest = (|| stream(&client, &url, cache)).retry(pauses).when(may_pass).await.map_err(|error| {
            // The URL is left out, because a mirror's may hold a password.
            let error = match error.downcast::<reqwest::Error>() {
                Ok(error) => error.without_url(),
                Err(other) => return other,
            };
            let via = self.download_base.as_ref().and_then(Url::host_str).map(|host| format!(" from {host}"));
            Problem::failed(format!("cannot download {upstream}{}: {}", via.unwrap_or_default(), causes(&error)))
                .remedy("check the version in the cluster file and the network, or name a mirror with --download-base")
                .into()
        })?;
        task.finish("downloaded");
        Ok(digest)
    }

    /// A small file that may change, so it is not cached. `None` if there is no such file.
    pub async fn text(&self, upstream: &str) -> Result<Option<String>> {
        let read = async {
            let response = client()?.get(self.address(upstream)).send().await?;
            match response.status() {
                reqwest::StatusCode::NOT_FOUND => Ok(None),
                _ => response.error_for_status()?.text().await.map(Some),
            }
        };
        read.await.map_err(reqwest::Error::without_url).with_context(|| format!("cannot read {upstream}"))
    }

    fn address(&self, upstream: &str) -> String {
        mirrored(self.download_base.as_ref().map(Url::as_str), upstream)
    }
}

fn client() -> reqwest::Result<Client> {
    let client = Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(60));
    client.user_agent(concat!("berth/", env!("CARGO_PKG_VERSION"))).build()
}

async fn stream(client: &Client, url: &str, cache: &Cache) -> Result<Digest> {
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut incoming = cache.begin()?;
    while let Some(chunk) = response.chunk().await? {
        incoming.write_all(&chunk).with_context(|| cache.unwritable())?;
    }
    incoming.finish()
}

fn may_pass(error: &anyhow::Error) -> bool {
    let is_passing = |status: reqwest::StatusCode| status.is_server_error() || status.as_u16() == 429;
    error.downcast_ref::<reqwest::Error>().is_some_and(|error| error.status().is_none_or(is_passing))
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("give a URL that starts with http:// or https://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_asked_for_the_upstream_host_and_path() {
        let upstream = "https://dl.k8s.io/release/v1.34.3/kubelet";
        let address = |base: Option<&str>| {
            Downloads { download_base: base.map(|base| http_url(base).unwrap()) }.address(upstream)
        };
        assert_eq!(address(None), upstream);
        for base in ["http://127.0.0.1:9/files", "http://127.0.0.1:9/files/"] {
            assert_eq!(address(Some(base)), "http://127.0.0.1:9/files/dl.k8s.io/release/v1.34.3/kubelet");
        }
    }
}
