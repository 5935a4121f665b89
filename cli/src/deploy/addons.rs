//! Add-ons: checked before anything changes, and applied from here where EKS leaves no controller to do it.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_credential_types::provider::ProvideCredentials;
use base64::prelude::*;
use berth_model::{Cluster, Lock};
use berth_shared::{
    digest::Digest,
    manifests::{Api, Application, Method, Outcome, Prepared, Reply},
    spec::Manifest,
};
use berth_token::Token;
use futures::future::try_join_all;
use time::OffsetDateTime;
use tokio::time::{Instant, sleep};

use crate::{
    aws::Aws,
    deployed::{Deployed, Store},
    error::{Problem, causes},
    local::cache::Cache,
    terminal::say,
};

const REMEDY: &str = "correct or remove it under `addons` or `manifests`";
/// Long enough for a new pool to come up and run a manifest's webhook.
const PATIENCE: Duration = Duration::from_secs(600);

/// Refuses a download that is no manifest, or that berth cannot adapt. Each file must be in the cache or the bucket.
pub async fn prepare(store: &Store, cluster: &Cluster, lock: &Lock) -> Result<Vec<Prepared>> {
    let cache = Cache::locate()?;
    let read = async |digest: &Digest| {
        if cache.has(*digest).await? {
            return Ok(tokio::fs::read(cache.path(digest)).await?);
        }
        let key = store.layout.binary(digest);
        let file = store.bucket.get(&key).await?.filter(|object| Digest::of(&object.bytes) == *digest);
        let changed = || Problem::failed(format!("{} has been changed", store.bucket.uri(&key)));
        anyhow::Ok(file.ok_or_else(|| changed().remedy("delete it, and run berth apply again"))?.bytes)
    };
    let prepare = async |manifest: &Manifest| {
        let files = try_join_all(manifest.files.iter().map(&read)).await?;
        let refuse = |error| Problem::invalid(format!("the manifest {}: {error}", manifest.name)).remedy(REMEDY);
        anyhow::Ok(Prepared::new(manifest, &files).map_err(refuse)?)
    };
    try_join_all(cluster.manifests(lock).iter().map(prepare)).await
}

/// An EKS control plane's API, as whoever runs berth.
pub struct Eks<'a> {
    aws: &'a Aws,
    cluster: &'a Cluster,
    client: reqwest::Client,
    url: String,
}

impl<'a> Eks<'a> {
    /// `None` for a cluster with controllers. The EKS stack must be deployed.
    pub fn find(aws: &'a Aws, cluster: &'a Cluster, deployed: &Deployed) -> Result<Option<Self>> {
        let Some((url, authority)) = cluster.eks_endpoint() else { return Ok(None) };
        let authority = BASE64_STANDARD.decode(deployed.resolve(&authority)?).context("reading EKS's CA")?;
        let client = reqwest::Client::builder()
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority)?)
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(30));
        Ok(Some(Self { aws, cluster, client: client.build()?, url: deployed.resolve(&url)? }))
    }

    pub async fn apply(&self, manifests: Vec<Prepared>) -> Result<()> {
        // With nothing to apply, berth needs no way into the cluster, and only looks for what to remove.
        let is_needed = !manifests.is_empty();
        let deadline = Instant::now() + if is_needed { PATIENCE } else { Duration::ZERO };
        let (mut application, mut obstacle) = (Application::new(manifests), String::new());
        let error = loop {
            match application.run(self).await {
                Ok(outcome) => {
                    if outcome != Outcome::default() {
                        say(format_args!("add-ons: {outcome}"));
                    }
                    return Ok(());
                }
                Err(error) if error.may_pass && Instant::now() < deadline => {
                    if error.cause != obstacle {
                        obstacle = error.cause;
                        say(format_args!("add-ons: waiting: {obstacle}"));
                    }
                    sleep(Duration::from_secs(2)).await;
                }
                Err(error) => break error,
            }
        };
        if !is_needed {
            say(format_args!("warning: could not look for add-ons to remove: {error}"));
            return Ok(());
        }
        let remedy = format!("run berth as a cluster administrator who can reach {}; or {REMEDY}", self.url);
        Err(Problem::failed(format!("add-ons: {error}")).remedy(remedy).into())
    }

    async fn token(&self) -> Result<String> {
        let keys =
            self.aws.config().credentials_provider().context("no AWS credentials")?.provide_credentials().await?;
        Ok(Token::new(keys, self.cluster.region(), self.cluster.kubernetes_name(), OffsetDateTime::now_utc())?.text)
    }
}

impl Api for Eks<'_> {
    async fn send(&self, method: Method<'_>, path: &str) -> Result<Reply, String> {
        let exchange = async {
            let request = self.client.request(method.name().parse()?, format!("{}{path}", self.url));
            let mut request = request.bearer_auth(self.token().await?);
            if let Method::Apply(object) = method {
                request = request.header("content-type", Method::APPLY_TYPE).body(object.to_string());
            }
            let response = request.send().await?;
            anyhow::Ok(Reply::new(response.status().as_u16(), &response.bytes().await?))
        };
        exchange.await.map_err(|error| causes(error.as_ref()))
    }
}
