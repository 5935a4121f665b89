//! The cluster's certificate authorities, and the leaves that they sign.

mod foreign;
pub mod inventory;
pub mod leaves;
pub mod renewal;

use std::{fmt, net::IpAddr};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

pub use self::foreign::*;
use crate::{digest::Digest, sealed::Secret};

/// Certificates start this long before they are made, for clocks that disagree.
const BACKDATE: Duration = Duration::HOUR;

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("cannot make a certificate: {0}")]
    Make(#[from] rcgen::Error),
    #[error("not a PEM certificate")]
    NotACertificate,
    #[error("the private key does not belong to the CA certificate")]
    WrongKey,
    #[error("the certificate expired on {0}")]
    Expired(time::Date),
    #[error("the certificate is not valid before {0}")]
    NotYetValid(time::Date),
    #[error("not a PEM private key (RSA of 2048 bits or more, ECDSA or Ed25519)")]
    NotAKey,
    #[error("not an RSA key")]
    NotRsa,
    #[error("not the certificate of a CA")]
    NotAnAuthority,
    #[error("berth cannot sign as this CA, whose subject repeats an attribute")]
    Subject,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Authority {
    /// Signs the API server, its clients and the kubelets.
    Cluster,
    /// Signs the API server as a client of aggregated API servers.
    FrontProxy,
    /// Signs etcd members. The only one that members trust as peers.
    Etcd,
    /// Signs etcd's clients, so that a controller can never pass as a member.
    EtcdClient,
}

impl Authority {
    pub const ALL: [Self; 4] = [Self::Cluster, Self::FrontProxy, Self::Etcd, Self::EtcdClient];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster-ca",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd-ca",
            Self::EtcdClient => "etcd-client-ca",
        }
    }

    /// The name of the sealed asset that holds its private key.
    pub fn key_asset(self) -> String {
        format!("{}.key", self.name())
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A certificate and its key, both in PEM. The keys that berth makes are ECDSA P-384.
#[derive(Debug, Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaf {
    pub common_name: String,
    /// The Kubernetes group.
    pub organization: Option<String>,
    /// Host names and IP addresses.
    pub hosts: Vec<String>,
    pub usage: Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Usage {
    Client,
    Server,
    Both,
}

impl Leaf {
    pub fn client(common_name: &str, organization: Option<&str>) -> Self {
        Self {
            common_name: common_name.to_owned(),
            organization: organization.map(str::to_owned),
            hosts: Vec::new(),
            usage: Usage::Client,
        }
    }

    /// Whether `pem` still does this leaf's job: it names every host, and is not due on this instance.
    pub fn is_met_by(&self, pem: &[u8], instance_id: &str, now: OffsetDateTime) -> bool {
        let names_all = inspect(pem, |certificate| {
            let names = alternative_names(certificate);
            self.hosts.iter().all(|host| names.iter().any(|name| is_host(name, host)))
        });
        names_all.unwrap_or(false) && renewal::due(pem, instance_id).is_ok_and(|due| now < due)
    }
}

pub fn new_authority(common_name: &str, now: OffsetDateTime, lifetime: Duration) -> Result<Identity, PkiError> {
    let mut params = params(common_name, Vec::new(), now, now + lifetime)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    let key = KeyPair::generate()?;
    Ok(Identity { certificate: params.self_signed(&key)?.pem(), key: Secret::new(key.serialize_pem()) })
}

/// Of a bundle of CAs, the one that signs: the first.
pub fn signer(bundle: &str) -> &str {
    bundle.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap_or_default()
}

/// SHA-256, of the first certificate in `pem`.
pub fn fingerprint(pem: &str) -> Result<Digest, PkiError> {
    inspect(pem.as_bytes(), |certificate| Digest::of(certificate.as_raw()))
}

/// The leaf never outlives its authority.
pub fn issue(authority: &Identity, leaf: &Leaf, now: OffsetDateTime, lifetime: Duration) -> Result<Identity, PkiError> {
    let authority_key = KeyPair::from_pem(&String::from_utf8_lossy(authority.key.expose()))?;
    let (matches, (_, expiry)) = inspect(authority.certificate.as_bytes(), |certificate| {
        (*certificate.public_key().subject_public_key.data == *authority_key.public_key_raw(), validity(certificate))
    })?;
    if !matches {
        return Err(PkiError::WrongKey);
    }
    if expiry <= now {
        return Err(PkiError::Expired(expiry.date()));
    }

    let mut params = params(&leaf.common_name, leaf.hosts.clone(), now, expiry.min(now + lifetime))?;
    if let Some(organization) = &leaf.organization {
        params.distinguished_name.push(DnType::OrganizationName, organization.as_str());
    }
    params.use_authority_key_identifier_extension = true;
    params.extended_key_usages = match leaf.usage {
        Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
        Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
        Usage::Both => vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
    };
    let key = KeyPair::generate()?;
    let issuer = Issuer::from_ca_cert_pem(signer(&authority.certificate), authority_key)?;
    Ok(Identity { certificate: params.signed_by(&key, &issuer)?.pem(), key: Secret::new(key.serialize_pem()) })
}

pub fn expiry(pem: &[u8]) -> Result<OffsetDateTime, PkiError> {
    inspect(pem, |certificate| validity(certificate).1)
}

fn params(
    common_name: &str,
    hosts: Vec<String>,
    now: OffsetDateTime,
    expiry: OffsetDateTime,
) -> Result<CertificateParams, PkiError> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - BACKDATE;
    params.not_after = expiry;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn inspect<T>(pem: &[u8], read: impl FnOnce(&X509Certificate<'_>) -> T) -> Result<T, PkiError> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem).map_err(|_| PkiError::NotACertificate)?;
    Ok(read(&pem.parse_x509().map_err(|_| PkiError::NotACertificate)?))
}

fn validity(certificate: &X509Certificate<'_>) -> (OffsetDateTime, OffsetDateTime) {
    (certificate.validity().not_before.to_datetime(), certificate.validity().not_after.to_datetime())
}

fn alternative_names<'a>(certificate: &'a X509Certificate<'a>) -> &'a [GeneralName<'a>] {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.map_or(&[], |extension| &extension.value.general_names)
}

fn is_host(name: &GeneralName<'_>, host: &str) -> bool {
    match (name, host.parse()) {
        (GeneralName::DNSName(name), Err(_)) => *name == host,
        (GeneralName::IPAddress(bytes), Ok(IpAddr::V4(ip))) => *bytes == ip.octets(),
        (GeneralName::IPAddress(bytes), Ok(IpAddr::V6(ip))) => *bytes == ip.octets(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::*;

    const NOW: OffsetDateTime = datetime!(2026-01-01 0:00 UTC);

    fn authority() -> Identity {
        new_authority("ca", NOW, Duration::days(100)).unwrap()
    }

    fn server(hosts: &[&str]) -> Leaf {
        let hosts = hosts.iter().map(ToString::to_string).collect();
        Leaf { hosts, usage: Usage::Server, ..Leaf::client("server", None) }
    }

    #[test]
    fn a_leaf_is_signed_by_its_authority_and_backdated_an_hour() {
        let authority = authority();
        let leaf = issue(&authority, &Leaf::client("ann", Some("admins")), NOW, Duration::DAY).unwrap();
        let check = |ca: &X509Certificate<'_>| {
            inspect(leaf.certificate.as_bytes(), |leaf| {
                leaf.verify_signature(Some(ca.public_key())).unwrap();
                assert_eq!(leaf.subject().to_string(), "CN=ann, O=admins");
                assert_eq!(validity(leaf), (NOW - Duration::HOUR, NOW + Duration::DAY));
                assert!(!leaf.is_ca());
            })
        };
        inspect(authority.certificate.as_bytes(), check).unwrap().unwrap();
    }

    #[test]
    fn a_leaf_never_outlives_its_authority() {
        let leaf = issue(&authority(), &server(&[]), NOW, Duration::days(365)).unwrap();
        assert_eq!(expiry(leaf.certificate.as_bytes()).unwrap(), NOW + Duration::days(100));
    }

    // CERT-1
    #[test]
    fn an_expired_or_mismatched_authority_signs_nothing() {
        let late = issue(&authority(), &server(&[]), NOW + Duration::days(101), Duration::DAY);
        assert!(matches!(late, Err(PkiError::Expired(_))));
        let mixed = Identity { key: authority().key, ..authority() };
        assert!(matches!(issue(&mixed, &server(&[]), NOW, Duration::DAY), Err(PkiError::WrongKey)));
    }

    // CERT-1
    #[test]
    fn a_leaf_is_due_when_a_host_is_missing_or_two_thirds_of_its_life_are_gone() {
        let wanted = server(&["10.0.0.1", "api.example.com"]);
        let pem = issue(&authority(), &wanted, NOW, Duration::days(30)).unwrap().certificate.into_bytes();
        assert!(wanted.is_met_by(&pem, "i-1", NOW + Duration::days(14)));
        assert!(!wanted.is_met_by(&pem, "i-1", NOW + Duration::days(21)));
        assert!(!server(&["10.0.0.2"]).is_met_by(&pem, "i-1", NOW));
        assert!(!server(&["other.example.com"]).is_met_by(&pem, "i-1", NOW));
        assert!(!wanted.is_met_by(b"", "i-1", NOW));
    }
}
