//! What `fixtures/control-plane.yaml` sets, as the running control plane shows it.

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::Value;

use super::credentials::who_is;
use crate::{
    cluster::Cluster,
    process::{Run, eventually, refused, show, step, text},
    repository,
};

pub const FILE: &str = "tests/scenarios/fixtures/control-plane.yaml";

/// Makes the cluster trust a new OpenID Connect provider, and returns that one's certificate and key.
pub fn trust_provider(cluster: &mut Cluster) -> Result<String> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    cluster.set(format!("apiServer.oidc.certificateAuthority={:?}", made.cert.pem()));
    Ok(made.cert.pem() + &made.signing_key.serialize_pem())
}

pub fn keys_have_their_effects(cluster: &Cluster, provider: &str) -> Result<()> {
    let controller = cluster.lab.instance("controllers")?;
    flags_and_gates(cluster, &controller)?;
    admission(cluster)?;
    sign_in(cluster, &controller, provider)?;
    issuer(cluster)?;

    step("the audit log");
    cluster.kubectl(&["create", "secret", "generic", "audited", "--from-literal=a=marker"]).text()?;
    let logged = || cluster.lab.shell(&controller, r#"grep '"name":"audited"' /var/log/kube-apiserver-audit.log"#);
    let entry: Value = serde_json::from_str(&eventually("the request is logged", logged)?)?;
    ensure!(entry["verb"] == "create" && entry["requestObject"].is_null(), "{entry}");
    Ok(())
}

fn flags_and_gates(cluster: &Cluster, controller: &str) -> Result<()> {
    step("flags, feature gates and names");
    let service = cluster.kubectl(&["create", "service", "nodeport", "one", "--tcp=80", "-o=json"]).json()?;
    ensure!(service["spec"]["ports"][0]["nodePort"] == 20000, "{service}");
    let node = cluster.kubectl(&["get", "node", controller, "-o=json"]).json()?;
    ensure!(text(&node["spec"]["podCIDR"]).ends_with("/25"), "{}", node["spec"]);
    cluster.kubectl(&["get", "lease", "our-scheduler", "-n=kube-system"]).text()?;

    let worker = cluster.lab.instance("pool-main")?;
    for metrics in ["/metrics".to_owned(), format!("/api/v1/nodes/{worker}/proxy/metrics")] {
        let metrics = eventually("the metrics are served", || cluster.kubectl(&["get", "--raw", &metrics]).text())?;
        let gate = metrics.lines().find(|line| line.starts_with(r#"kubernetes_feature_enabled{name="ImageVolume""#));
        ensure!(gate.is_some_and(|line| line.ends_with(" 1")), "{gate:?}");
    }

    cluster.kubectl(&["get", "namespaces", "--tls-server-name=other.example.com"]).text()?;
    refused(
        cluster.kubectl(&["get", "namespaces", "--tls-server-name=third.example.com"]).text(),
        "not third.example",
    )?;
    let lasts = |days| format!("openssl x509 -in /etc/berth/pki/kube-apiserver.pem -checkend $(({days} * 86400))");
    cluster.lab.shell(controller, &format!("{} && ! {}", lasts(89), lasts(91))).map(drop)
}

fn admission(cluster: &Cluster) -> Result<()> {
    step("admission");
    let privileged = |namespace| {
        cluster.kubectl(&["run", "root", "--image=none", "--privileged", "--dry-run=server", "-o=json", namespace])
    };
    refused(privileged("-n=default").text(), "violates PodSecurity \"baseline")?;
    let pod = privileged("-n=kube-system").json()?;
    ensure!(pod["spec"]["tolerations"].is_null(), "DefaultTolerationSeconds is still on: {pod}");
    let external = r#"-p={"spec": {"externalIPs": ["192.0.2.1"]}}"#;
    refused(cluster.kubectl(&["patch", "service", "one", external]).text(), "external IPs")?;
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]).text()?;
    ensure!(metrics.contains(r#"name="EventRateLimit""#), "EventRateLimit has seen no event");
    Ok(())
}

fn sign_in(cluster: &Cluster, controller: &str, provider: &str) -> Result<()> {
    step("OpenID Connect, and the operator's webhook behind the agent's");
    let script = fs::read_to_string(repository("tests/scenarios/fixtures/sign-in-services.sh"))?;
    let id_token = cluster.lab.shell(controller, &format!("PROVIDER_PEM='{provider}'\n{script}"))?;
    for (token, user) in [(id_token.as_str(), "oidc:ann"), ("open-sesame", "webhook-user")] {
        let found = eventually(&format!("{user} gets in"), || who_is(cluster, &[format!("--token={token}")]))?;
        ensure!(found["username"] == user, "{found}");
        show(&format!("{user} got in"));
    }
    refused(who_is(cluster, &["--token=open-barley".into()]), "Unauthorized")
}

/// What STS would read must be what the API server itself says.
fn issuer(cluster: &Cluster) -> Result<()> {
    step("the service-account issuer");
    let token = cluster.kubectl(&["create", "token", "default", "--audience=sts.amazonaws.com"]).text()?;
    let claims = token.split('.').nth(1).context("not a token")?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims)?)?;
    let url = text(&claims["iss"]);
    let bucket = url.strip_prefix("https://").and_then(|host| host.strip_suffix(".s3.eu-west-1.amazonaws.com"));
    let bucket = bucket.with_context(|| format!("the issuer is {url}"))?;
    for path in ["/.well-known/openid-configuration", "/openid/v1/jwks"] {
        let published = cluster.lab.aws("s3", &format!("/{bucket}{path}")).json()?;
        let served = cluster.kubectl(&["get", "--raw", path]).json()?;
        ensure!(published == served, "the bucket has {published}, and the API server {served}");
        show(&format!("{url}{path} is what the API server serves"));
    }
    let token = cluster.kubectl(&["create", "token", "default"]).text()?;
    who_is(cluster, &[format!("--token={}", token.trim())]).map(drop)
}
