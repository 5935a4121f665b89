//! URLs that user-data names. Unlike the metadata service, they are reached through the proxy, if there is one.

use std::{fs::File, io::Read, time::Duration};

use backon::{ConstantBuilder, Retryable};
use berth_cloud::read::MAX_BYTES;
use reqwest::Client;

use crate::problem::{Problem, Result};

const SILENCE: Duration = Duration::from_secs(5);
const WHOLE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);

pub fn client() -> Result<Client> {
    let builder = || Client::builder().connect_timeout(SILENCE).read_timeout(SILENCE).timeout(WHOLE);
    // An image with no certificate authorities can still speak plain HTTP.
    Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?)
}

/// Errors leave out the URL, which may be signed.
pub async fn get(url: &str, headers: &[(String, String)], attempts: u32) -> Result<Vec<u8>> {
    if let Some(path) = url.strip_prefix("file://").or(url.starts_with('/').then_some(url)) {
        let mut body = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut body)?;
        return if body.len() > MAX_BYTES { Err(too_large()) } else { Ok(body) };
    }
    let client = client()?;
    (|| once(&client, url, headers)).retry(evenly(attempts, PAUSE)).when(|problem| !problem.is_bad_input).await
}

pub fn evenly(attempts: u32, pause: Duration) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(pause).with_max_times(attempts.saturating_sub(1) as usize)
}

async fn once(client: &Client, url: &str, headers: &[(String, String)]) -> Result<Vec<u8>> {
    let problem = |error: reqwest::Error| {
        let is_bad_input = error.is_builder();
        Problem { is_bad_input, ..error.without_url().into() }
    };
    let request = headers.iter().fold(client.get(url), |request, (name, value)| request.header(name, value));
    let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(problem)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(problem)? {
        body.extend(chunk);
        if body.len() > MAX_BYTES {
            return Err(too_large());
        }
    }
    Ok(body)
}

fn too_large() -> Problem {
    Problem::fatal(format!("it is over the limit of {MAX_BYTES} bytes")).bad_input()
}
