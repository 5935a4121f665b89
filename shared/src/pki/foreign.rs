//! Certificates and keys that others made: reading them, and checking that they can do their job.

use base64::prelude::*;
use rcgen::{KeyPair, PKCS_RSA_SHA256, PublicKeyData};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, pem::Pem, prelude::FromDer, public_key::PublicKey,
    x509::SubjectPublicKeyInfo,
};

use super::{Identity, Leaf, PkiError, Usage, alternative_names, inspect, is_host, issue, validity};
use crate::sealed::Secret;

/// Each certificate in `pem`, in one spelling and without the text around it.
pub fn certificates(pem: &[u8]) -> Result<Vec<String>, PkiError> {
    let blocks: Result<Vec<_>, _> = Pem::iter_from_buffer(pem).collect();
    let mut blocks = blocks.map_err(|_| PkiError::NotACertificate)?;
    blocks.retain(|block| block.label == "CERTIFICATE");
    if blocks.is_empty() || blocks.iter().any(|block| block.parse_x509().is_err()) {
        return Err(PkiError::NotACertificate);
    }
    Ok(blocks.iter().map(encode).collect())
}

pub fn from_der(certificate: &[u8]) -> String {
    encode(&Pem { label: "CERTIFICATE".into(), contents: certificate.to_vec() })
}

/// The first private key in `pem`: PKCS#1, SEC1 or PKCS#8.
pub fn private_key(pem: &[u8]) -> Result<Secret, PkiError> {
    let block = Pem::iter_from_buffer(pem).map_while(Result::ok).find(|block| block.label.ends_with("PRIVATE KEY"));
    let key = Secret::new(encode(&block.ok_or(PkiError::NotAKey)?));
    key_pair(&key).map(|_| key)
}

/// Whether `pem` holds a key that only its passphrase opens.
pub fn has_passphrase(pem: &[u8]) -> bool {
    let marks: [&[u8]; 2] = [b"Proc-Type: 4,ENCRYPTED", b"BEGIN ENCRYPTED PRIVATE KEY"];
    marks.iter().any(|mark| pem.windows(mark.len()).any(|window| window == *mark))
}

pub fn is_key_of(certificate: &str, key: &Secret) -> bool {
    let Ok(key) = key_pair(key) else { return false };
    inspect(certificate.as_bytes(), |it| *it.public_key().subject_public_key.data == *key.public_key_raw())
        .unwrap_or(false)
}

pub fn is_same_key(one: &str, other: &str) -> bool {
    let key = |pem: &str| inspect(pem.as_bytes(), |certificate| certificate.public_key().raw.to_vec()).ok();
    key(one) == key(other)
}

/// Verifiers compare the two names byte by byte.
pub fn is_signed_by(certificate: &str, authority: &str) -> bool {
    let check = |leaf: &X509Certificate<'_>| {
        inspect(authority.as_bytes(), |authority| {
            leaf.issuer().as_raw() == authority.subject().as_raw()
                && leaf.verify_signature(Some(authority.public_key())).is_ok()
        })
    };
    matches!(inspect(certificate.as_bytes(), check), Ok(Ok(true)))
}

pub fn check_authority(certificate: &str, now: OffsetDateTime) -> Result<(), PkiError> {
    inspect(certificate.as_bytes(), |certificate| {
        let may_sign = certificate.key_usage().ok().flatten().is_none_or(|usage| usage.value.key_cert_sign());
        if !(certificate.is_ca() && may_sign) {
            return Err(PkiError::NotAnAuthority);
        }
        check_dates(certificate, now)
    })?
}

/// Signs a leaf as a node would, and verifies it.
pub fn check_signer(authority: &Identity, now: OffsetDateTime) -> Result<(), PkiError> {
    check_authority(&authority.certificate, now)?;
    let trial = issue(authority, &Leaf::client("trial", None), now, Duration::HOUR)?;
    if is_signed_by(&trial.certificate, &authority.certificate) { Ok(()) } else { Err(PkiError::Subject) }
}

impl Leaf {
    /// Each way in which `certificate` cannot do this leaf's job. An empty common name stands for any.
    pub fn shortfalls(&self, certificate: &str, now: OffsetDateTime) -> Result<Vec<String>, PkiError> {
        inspect(certificate.as_bytes(), |certificate| {
            let mut found = Vec::from_iter(check_dates(certificate, now).err().map(|error| error.to_string()));
            let subject = certificate.subject();
            let name = subject.iter_common_name().last().and_then(|name| name.as_str().ok());
            if name.is_none_or(|name| name != self.common_name) && !self.common_name.is_empty() {
                found.push(format!("its common name must be {}", self.common_name));
            }
            if let Some(group) = &self.organization
                && (name.is_none() || !subject.iter_organization().any(|it| it.as_str().is_ok_and(|it| it == group)))
            {
                found.push(format!("it needs a common name, and the organisation {group}"));
            }
            if let Ok(Some(usage)) = certificate.extended_key_usage() {
                let wanted = [
                    ("serverAuth", self.usage != Usage::Client, usage.value.server_auth),
                    ("clientAuth", self.usage != Usage::Server, usage.value.client_auth),
                ];
                let lacking = wanted.iter().filter(|(_, needs, has)| *needs && !has);
                found.extend(lacking.map(|(usage, ..)| format!("it lacks the extended key usage {usage}")));
            }
            found.extend(self.lacking_hosts(certificate));
            found
        })
    }

    /// Says which hosts `certificate` does not name, if any.
    pub fn unnamed_hosts(&self, certificate: &str) -> Result<Option<String>, PkiError> {
        inspect(certificate.as_bytes(), |certificate| self.lacking_hosts(certificate))
    }

    fn lacking_hosts(&self, certificate: &X509Certificate<'_>) -> Option<String> {
        let names = alternative_names(certificate);
        let is_named = |host: &str| {
            let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
            names.iter().any(|name| {
                is_host(name, host) || matches!(name, GeneralName::DNSName(name) if Some(*name) == wildcard.as_deref())
            })
        };
        let lacking: Vec<_> = self.hosts.iter().map(String::as_str).filter(|host| !is_named(host)).collect();
        (!lacking.is_empty()).then(|| format!("its subject alternative names lack {}", lacking.join(", ")))
    }
}

/// The public half of an RSA key, as a JSON Web Key with the id that the API server puts in its tokens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebKey {
    pub kid: String,
    pub n: String,
    pub e: String,
}

impl WebKey {
    pub fn of(key: &Secret) -> Result<Self, PkiError> {
        let key = Some(key_pair(key)?).filter(|key| key.is_compatible(&PKCS_RSA_SHA256)).ok_or(PkiError::NotRsa)?;
        let der = key.subject_public_key_info();
        let (_, info) = SubjectPublicKeyInfo::from_der(&der).map_err(|_| PkiError::NotRsa)?;
        let Ok(PublicKey::RSA(public)) = info.parsed() else { return Err(PkiError::NotRsa) };
        // DER puts a zero before a number whose first bit is set.
        let number = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes.strip_prefix(&[0]).unwrap_or(bytes));
        let kid = BASE64_URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &der));
        Ok(Self { kid, n: number(public.modulus), e: number(public.exponent) })
    }
}

fn check_dates(certificate: &X509Certificate<'_>, now: OffsetDateTime) -> Result<(), PkiError> {
    match validity(certificate) {
        (start, _) if now < start => Err(PkiError::NotYetValid(start.date())),
        (_, end) if end <= now => Err(PkiError::Expired(end.date())),
        _ => Ok(()),
    }
}

fn key_pair(key: &Secret) -> Result<KeyPair, PkiError> {
    KeyPair::from_pem(&String::from_utf8_lossy(key.expose())).map_err(|_| PkiError::NotAKey)
}

fn encode(Pem { label, contents }: &Pem) -> String {
    let lines: String = contents.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
