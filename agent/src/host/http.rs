//! Requests to etcd, the Kubernetes API and health endpoints.

use std::{fs, time::Duration};

use berth_plan::step::{Credential, Probe};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder};

use crate::problem::{Context, Problem, Result};

pub async fn get(probe: &Probe) -> Result<String> {
    send(probe, Method::GET, |request| request).await
}

/// Any failure may pass: the server, and even the files that name us to it, may not be there yet.
pub async fn send(
    probe: &Probe,
    method: Method,
    finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<String> {
    let attempt = async {
        let response = finish(request(probe, method)?).send().await.map_err(root_cause)?;
        let (status, body) = (response.status(), response.text().await?);
        if status.is_success() { Ok(body) } else { Err(Problem::fatal(format!("{status}: {:.200}", gist(&body)))) }
    };
    attempt.await.context(&probe.url).map_err(Problem::transient)
}

/// The layers above it only say that a request was being sent.
fn root_cause(error: reqwest::Error) -> Problem {
    Problem::fatal(anyhow::Error::new(error).root_cause().to_string())
}

fn request(probe: &Probe, method: Method) -> Result<RequestBuilder> {
    let read = |path: &String| fs::read_to_string(path).context(path);
    let trusted =
        probe.authority.as_ref().map(|path| Ok::<_, Problem>(Certificate::from_pem_bundle(read(path)?.as_bytes())?));
    let mut client = Client::builder()
        .no_proxy()
        .tls_certs_only(trusted.transpose()?.unwrap_or_default())
        .connect_timeout(Duration::from_secs(2))
        .timeout(Duration::from_secs(10));
    if let Credential::Certificate(path) = &probe.credential {
        client = client.identity(Identity::from_pem(read(path)?.as_bytes())?);
    }
    let request = client.build()?.request(method, &probe.url);
    Ok(match &probe.credential {
        Credential::Token(path) => request.bearer_auth(read(path)?),
        Credential::Certificate(_) | Credential::None => request,
    })
}

/// A Kubernetes status's message, etcd's reason, or a health report's failing checks.
fn gist(body: &str) -> String {
    let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    match json["message"].as_str().or(json["reason"].as_str()) {
        Some(message) => message.to_owned(),
        None => body.lines().filter(|line| !line.starts_with("[+]")).collect::<Vec<_>>().join("; "),
    }
}
