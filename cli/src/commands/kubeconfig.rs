//! `berth kubeconfig`: an entry that signs in by IAM, or a short-lived admin certificate that is signed in memory.

use anyhow::Result;
use base64::prelude::*;
use berth_shared::{
    pki::{self, Authority, Identity},
    sealed::Scope,
    spec::{Principal, RoleKind},
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    aws::Aws,
    deployed::Deployed,
    error::Problem,
    local::folder::{Folder, FolderArgs, NOT_APPLIED_HERE},
    terminal::{print, print_json, say},
};

const USER: &str = "berth-admin";
const USUAL: Duration = Duration::hours(8);
/// Kubernetes cannot revoke a certificate.
const LONGEST: Duration = Duration::days(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Make an admin certificate, even though the file lists people under `access`
    #[arg(long)]
    admin: bool,
    /// How long the certificate lasts, such as 15m, 1h30m or 2d. Implies --admin. Default 8h, at most 30d
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    ttl: Option<Duration>,
    /// Print the kubeconfig as JSON, which kubectl reads too
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let wants_certificate = args.admin || args.ttl.is_some();
    let config = match folder.cluster.eks_endpoint() {
        Some(_) if wants_certificate => {
            let problem = Problem::failed("berth cannot make a certificate for EKS, which keeps its CA's key");
            return Err(problem.remedy("leave out --admin and --ttl").into());
        }
        Some(endpoint) => for_eks(&folder, endpoint).await?,
        None => for_controllers(&folder, wants_certificate, args.ttl.unwrap_or(USUAL)).await?,
    };
    if args.json { print_json(&config) } else { print(serde_saphyr::to_string(&config)?) }
}

async fn for_eks(folder: &Folder, (url, authority): (berth_model::Value, berth_model::Value)) -> Result<Value> {
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let deployed = Deployed::read(&Aws::new(cluster.region()).await, cluster).await?;
    deployed.check_id(cluster, Some(&cluster_id))?;
    let login = by_iam(cluster.kubernetes_name(), cluster.region());
    Ok(kubeconfig(cluster.name(), &deployed.resolve(&url)?, &deployed.resolve(&authority)?, login))
}

async fn for_controllers(folder: &Folder, wants_certificate: bool, ttl: Duration) -> Result<Value> {
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let credentials = folder.require_credentials(&cluster_id, NOT_APPLIED_HERE)?;
    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    deployed.check_folder(cluster, &cluster_id, &credentials)?;
    let server = deployed.api_url(cluster)?;

    let login = if wants_certificate || cluster.access().is_empty() {
        let scope = Scope { cluster_id: &cluster_id, role: RoleKind::Controller };
        let data_key = aws.kms.unwrap_data_key(credentials.sealed(scope.role), scope).await?;
        let admin = credentials.admin(&data_key, USER, OffsetDateTime::now_utc(), ttl).map_err(Problem::failed)?;
        let expiry = pki::expiry(admin.certificate.as_bytes())?.format(&Rfc3339)?;
        say(format_args!("the certificate expires at {expiry}"));
        by_certificate(&admin)
    } else {
        let caller = aws.sts.caller().await?.arn;
        if cluster.access().iter().all(|entry| Principal::of(&entry.arn) != Principal::of(&caller)) {
            say(format_args!("warning: {caller} is not listed under access; list it, or use --admin"));
        }
        by_iam(&cluster_id, cluster.region())
    };
    let authority = BASE64_STANDARD.encode(credentials.certificate(Authority::Cluster));
    Ok(kubeconfig(cluster.name(), &server, &authority, login))
}

/// A word for the user's name, and the user's entry.
type Login = (&'static str, Value);

fn by_certificate(admin: &Identity) -> Login {
    let (certificate, key) = (BASE64_STANDARD.encode(&admin.certificate), BASE64_STANDARD.encode(admin.key.expose()));
    ("admin", json!({ "client-certificate-data": certificate, "client-key-data": key }))
}

/// Holds no secret. It keeps the AWS profile that it was made with.
fn by_iam(cluster: &str, region: &str) -> Login {
    let profile = std::env::var("AWS_PROFILE").map(|name| json!({ "name": "AWS_PROFILE", "value": name }));
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "berth",
        "args": ["token", format!("--cluster={cluster}"), format!("--region={region}")],
        "env": Vec::from_iter(profile),
        "interactiveMode": "IfAvailable",
        "installHint": "Put berth on the PATH: it signs you in with your AWS credentials.",
    });
    ("iam", json!({ "exec": exec }))
}

/// Every name holds the cluster's, so that several clusters' files can be merged. The authority is in base64.
fn kubeconfig(name: &str, server: &str, authority: &str, (kind, login): Login) -> Value {
    let user = format!("{name}-{kind}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": authority } }],
        "users": [{ "name": user, "user": login }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": user } }],
        "current-context": name,
    })
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let part = |part: &str| {
        let units = [('s', Duration::SECOND), ('m', Duration::MINUTE), ('h', Duration::HOUR), ('d', Duration::DAY)];
        units.into_iter().find_map(|(letter, unit)| Some(unit * part.strip_suffix(letter)?.parse::<u32>().ok()?))
    };
    let mut parts = text.split_inclusive(|letter: char| letter.is_ascii_alphabetic());
    match parts.try_fold(Duration::ZERO, |sum, text| sum.checked_add(part(text)?)) {
        None => Err("give whole numbers with the units s, m, h or d, such as 1h30m"),
        Some(total) if total.is_zero() || total > LONGEST => Err("it must be from 1s to 30d"),
        Some(total) => Ok(total),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_needs_units_and_is_short() {
        assert_eq!(lifetime("1h30m"), Ok(Duration::minutes(90)));
        assert_eq!(lifetime("30d"), Ok(LONGEST));
        for text in ["", "8", "h", "1.5h", "-1h", "1w", "0s", "30d1s", "99999999999d", "1é"] {
            assert!(lifetime(text).is_err(), "{text}");
        }
    }

    // PARSE-3
    #[test]
    fn the_yaml_reads_back_whole_even_for_a_name_that_looks_like_a_boolean() {
        let admin = pki::new_authority("ca", OffsetDateTime::now_utc(), Duration::DAY).unwrap();
        let config = kubeconfig("off", "https://api.example.com", "Y2E=", by_certificate(&admin));
        let yaml = serde_saphyr::to_string(&config).unwrap();
        assert!(!yaml.contains(": off\n"), "{yaml}");
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), config);
    }
}
