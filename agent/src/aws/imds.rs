//! The instance metadata service, version 2.

use std::{
    env,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError, future},
};
use ipnet::Ipv4Net;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use time::OffsetDateTime;

use crate::problem::{Context, Problem, Result};

#[derive(Clone)]
pub struct Imds {
    endpoint: String,
    client: reqwest::Client,
    token: Arc<Mutex<Option<String>>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdentityDocument {
    pub instance_id: String,
    pub instance_type: String,
    pub region: String,
    pub availability_zone: String,
    pub private_ip: Ipv4Addr,
    pub image_id: Option<String>,
}

impl Imds {
    pub fn from_environment() -> Result<Self> {
        Self::new(endpoint(|name| env::var(name).ok())?)
    }

    pub fn new(endpoint: String) -> Result<Self> {
        // Through a proxy, this instance would take on the proxy's identity.
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2)).build()?;
        Ok(Self { endpoint, client, token: Arc::default() })
    }

    pub async fn identity(&self) -> Result<IdentityDocument> {
        let document = self.required("dynamic/instance-identity/document").await?;
        serde_json::from_str(&document).context("reading the instance identity document")
    }

    /// `None` only if the service says that there is none.
    pub async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        self.optional("user-data").await
    }

    pub async fn primary_interface_id(&self) -> Result<String> {
        let mac = self.required("meta-data/mac").await?;
        self.required(&format!("meta-data/network/interfaces/macs/{mac}/interface-id")).await
    }

    /// One on each line.
    pub async fn vpc_ranges(&self) -> Result<String> {
        let mac = self.required("meta-data/mac").await?;
        self.required(&format!("meta-data/network/interfaces/macs/{mac}/vpc-ipv4-cidr-blocks")).await
    }

    pub async fn subnet_of(&self, mac: &str) -> Result<Ipv4Net> {
        let path = format!("meta-data/network/interfaces/macs/{mac}/subnet-ipv4-cidr-block");
        self.required(&path).await?.parse().context(path)
    }

    async fn credentials(&self) -> Result<Credentials> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Keys {
            access_key_id: String,
            secret_access_key: String,
            token: String,
            #[serde(with = "time::serde::rfc3339")]
            expiration: OffsetDateTime,
        }
        let roles = "meta-data/iam/security-credentials/";
        let role = self.required(roles).await.context("the instance profile may be missing")?;
        let keys: Keys = serde_json::from_str(&self.required(&format!("{roles}{role}")).await?)?;
        let expiry = Some(keys.expiration.into());
        Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.token), expiry, "imds"))
    }

    /// Items can appear a moment after boot, so a missing or empty one is "not yet".
    async fn required(&self, path: &str) -> Result<String> {
        let text = String::from_utf8(self.optional(path).await?.unwrap_or_default())?.trim().to_owned();
        if text.is_empty() { Err(Problem::waiting(format!("instance metadata has no {path}"))) } else { Ok(text) }
    }

    pub async fn optional(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let request = self.client.get(format!("{}/latest/{path}", self.endpoint));
        match send(request.header("X-aws-ec2-metadata-token", self.token().await?)).await? {
            (StatusCode::OK, body) => Ok(Some(body)),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, _) => {
                if status == StatusCode::UNAUTHORIZED {
                    self.keep_token(None);
                }
                Err(Problem::waiting(format!("instance metadata answered {status} for {path}")))
            }
        }
    }

    async fn token(&self) -> Result<String> {
        if let Some(token) = self.token.lock().expect("never poisoned").clone() {
            return Ok(token);
        }
        let request = self.client.put(format!("{}/latest/api/token", self.endpoint));
        let (status, body) =
            send(request.header("X-aws-ec2-metadata-token-ttl-seconds", 21_600).header("content-length", 0)).await?;
        if status != StatusCode::OK || body.is_empty() {
            return Err(Problem::waiting(format!("instance metadata answered {status} and gave no token")));
        }
        let token = String::from_utf8(body)?;
        self.keep_token(Some(token.clone()));
        Ok(token)
    }

    fn keep_token(&self, token: Option<String>) {
        *self.token.lock().expect("never poisoned") = token;
    }
}

impl std::fmt::Debug for Imds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Imds({})", self.endpoint)
    }
}

impl ProvideCredentials for Imds {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.credentials().await.map_err(|problem| CredentialsError::provider_error(problem.cause))
        })
    }
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
    let reply = async {
        let response = request.send().await?;
        Ok::<_, reqwest::Error>((response.status(), response.bytes().await?.into()))
    };
    reply.await.context("instance metadata").map_err(Problem::transient)
}

fn endpoint(variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let is = |name, value| variable(name).is_some_and(|text| text.eq_ignore_ascii_case(value));
    if is("AWS_EC2_METADATA_DISABLED", "true") {
        return Err(Problem::fatal("instance metadata is switched off").remedy("unset AWS_EC2_METADATA_DISABLED"));
    }
    Ok(match variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        Some(endpoint) => endpoint.trim_end_matches('/').to_owned(),
        None if is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ipv6") => "http://[fd00:ec2::254]".to_owned(),
        None => "http://169.254.169.254".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread::{self, JoinHandle},
    };

    use super::*;
    use crate::problem::retry_for;

    /// Gives these replies in turn, and returns each request's method and token.
    fn serve(replies: &'static [(u16, &'static str)]) -> (Imds, JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let imds = Imds::new(format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let answer = move |(status, body): &(u16, &str)| {
            let (mut stream, _) = listener.accept().unwrap();
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
            write!(stream, "HTTP/1.1 {status} x\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
            let token = head.iter().find_map(|line| line.strip_prefix("x-aws-ec2-metadata-token:"));
            format!("{}{}", &head[0][..3], token.unwrap_or_default())
        };
        (imds, thread::spawn(move || replies.iter().map(answer).collect()))
    }

    // IMDS-1, IMDS-2, IMDS-3
    #[tokio::test]
    async fn bad_replies_are_retried_and_the_token_is_renewed_only_after_a_401() {
        let (imds, server) =
            serve(&[(503, ""), (200, "a"), (404, ""), (200, ""), (401, ""), (200, "b"), (200, "value")]);
        let value = retry_for(Duration::from_secs(60), async || imds.required("item").await).await;
        assert_eq!(value.unwrap(), "value");
        assert_eq!(server.join().unwrap(), ["PUT", "PUT", "GET a", "GET a", "GET a", "PUT", "GET b"]);
    }

    // IMDS-3
    #[tokio::test]
    async fn user_data_that_cannot_be_fetched_is_not_absent_user_data() {
        let (imds, _server) = serve(&[(200, "a"), (500, ""), (404, "")]);
        assert!(imds.user_data().await.is_err());
        assert_eq!(imds.user_data().await, Ok(None));
    }

    #[test]
    fn the_standard_variables_choose_the_endpoint() {
        let with = |key: &str, value: &str| endpoint(|name| (name == key).then(|| value.to_owned()));
        assert_eq!(with("", "").unwrap(), "http://169.254.169.254");
        assert_eq!(with("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6").unwrap(), "http://[fd00:ec2::254]");
        assert_eq!(with("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1/").unwrap(), "http://127.0.0.1:1");
        assert!(with("AWS_EC2_METADATA_DISABLED", "TRUE").is_err());
    }
}
