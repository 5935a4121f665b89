//! `berth kubeconfig`: a short-lived admin certificate, signed in memory.

use anyhow::Result;
use base64::prelude::*;
use berth_shared::{
    pki::{self, Authority, Identity},
    sealed::Scope,
    spec::RoleKind,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    aws::Aws,
    decide::ownership::Claim,
    deployed::Deployed,
    error::Problem,
    folder::{FolderArgs, NOT_APPLIED_HERE, ca_digest},
    terminal::{print, print_json, say},
};

const USER: &str = "berth-admin";
/// Kubernetes cannot revoke a certificate.
const LONGEST: Duration = Duration::days(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// How long the certificate lasts, such as 15m, 1h30m or 2d. At most 30d
    #[arg(long, value_name = "DURATION", default_value = "8h", value_parser = lifetime)]
    ttl: Duration,
    /// Print the kubeconfig as JSON, which kubectl reads too
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let (cluster, cluster_id) = (&folder.cluster, folder.cluster_id()?);
    let credentials = folder.require_credentials(&cluster_id, NOT_APPLIED_HERE)?;
    let aws = Aws::new(cluster.region()).await;
    let deployed = Deployed::read(&aws, cluster).await?;
    deployed.check(cluster, Claim { cluster_id: Some(&cluster_id), ca: Some(ca_digest(&credentials)) })?;
    let host = deployed.resolve(&cluster.api_host())?;

    let scope = Scope { cluster_id: &cluster_id, role: RoleKind::Controller };
    let data_key = aws.kms.unwrap_data_key(credentials.sealed(scope.role), scope).await?;
    let admin = credentials.admin(&data_key, USER, OffsetDateTime::now_utc(), args.ttl).map_err(Problem::failed)?;
    let config = kubeconfig(cluster.name(), &host, credentials.certificate(Authority::Cluster), &admin);
    say(format_args!("the certificate expires at {}", pki::expiry(admin.certificate.as_bytes())?.format(&Rfc3339)?));
    if args.json { print_json(&config) } else { print(serde_saphyr::to_string(&config)?) }
}

/// Every name holds the cluster's, so that several clusters' files can be merged.
fn kubeconfig(name: &str, host: &str, authority: &str, admin: &Identity) -> Value {
    let (user, encode) = (format!("{name}-admin"), |bytes: &[u8]| BASE64_STANDARD.encode(bytes));
    let cluster =
        json!({ "server": format!("https://{host}"), "certificate-authority-data": encode(authority.as_bytes()) });
    let login = json!({
        "client-certificate-data": encode(admin.certificate.as_bytes()),
        "client-key-data": encode(admin.key.expose()),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": cluster }],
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
        let config = kubeconfig("off", "api.example.com", &admin.certificate, &admin);
        let yaml = serde_saphyr::to_string(&config).unwrap();
        assert!(!yaml.contains(": off\n"), "{yaml}");
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), config);
    }
}
