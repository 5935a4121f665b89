//! Compact assets: one role's secrets, compressed and encrypted under one KMS data key.
//!
//! Sealing is repeatable, so an unchanged secret never rolls a node.

use std::{collections::BTreeMap, fmt};

use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    encoding::{base64_bytes, gunzip, gzip},
    spec::RoleKind,
    versioned::Versioned,
};

/// PEM private key that signs service-account tokens.
pub const SERVICE_ACCOUNT_KEY: &str = "service-account.key";
/// 32 raw bytes with which the API server encrypts Secrets in etcd.
pub const ENCRYPTION_KEY: &str = "encryption.key";
/// A Kubernetes bootstrap token, `[a-z0-9]{6}.[a-z0-9]{16}`.
pub const BOOTSTRAP_TOKEN: &str = "bootstrap.token";
/// The API server's token file: lines of `token,user,uid[,"groups"]`.
pub const STATIC_TOKENS: &str = "tokens.csv";

const MAX_ASSET_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("there is no sealed asset called {0}")]
    Missing(String),
    #[error("the sealed asset {0} does not open: it was changed, or belongs to another cluster or role")]
    Rejected(String),
    #[error("the asset {0} is over the limit of {MAX_ASSET_BYTES} bytes")]
    TooLarge(String),
}

/// Whose secrets these are.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    pub cluster_id: &'a str,
    pub role: RoleKind,
}

impl Scope<'_> {
    /// The KMS encryption context, which IAM tests to keep each role to its own key.
    pub fn encryption_context(&self) -> [(&'static str, String); 2] {
        [("cluster", self.cluster_id.to_owned()), ("role", self.role.to_string())]
    }

    fn associated_data(&self, name: &str) -> Vec<u8> {
        serde_json::to_vec(&(SealedAssets::VERSION, self.cluster_id, self.role, name)).expect("a tuple of text")
    }
}

/// Bytes that are wiped when dropped and never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SealedAssets {
    pub kms_key_arn: String,
    /// The data key, as KMS wrapped it.
    #[serde(with = "base64_bytes")]
    pub wrapped_key: Vec<u8>,
    pub assets: BTreeMap<String, SealedAsset>,
}

impl Versioned for SealedAssets {
    const NAME: &str = "set of sealed assets";
    const VERSION: u32 = 1;
}

/// The nonce, then the AES-256-GCM-SIV ciphertext of the gzipped secret, then the tag.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedAsset(#[serde(with = "base64_bytes")] pub Vec<u8>);

impl SealedAssets {
    pub fn new(kms_key_arn: String, wrapped_key: Vec<u8>) -> Self {
        Self { kms_key_arn, wrapped_key, assets: BTreeMap::new() }
    }

    pub fn seal(&mut self, data_key: &Secret, scope: Scope<'_>, name: &str, secret: &Secret) -> Result<(), SealError> {
        if secret.expose().len() > MAX_ASSET_BYTES {
            return Err(SealError::TooLarge(name.to_owned()));
        }
        let associated = scope.associated_data(name);
        let mut body = Zeroizing::new(gzip(secret.expose()));

        let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, subkey(data_key, "nonce").as_ref()));
        mac.update(&associated);
        mac.update(&body);
        let nonce: [u8; NONCE_LEN] = *mac.sign().as_ref().first_chunk().expect("a digest is longer than a nonce");

        let tag = cipher(data_key)
            .seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(associated), &mut body)
            .expect("the size was checked");
        self.assets.insert(name.to_owned(), SealedAsset([&nonce, body.as_slice(), tag.as_ref()].concat()));
        Ok(())
    }

    pub fn open(&self, data_key: &Secret, scope: Scope<'_>, name: &str) -> Result<Secret, SealError> {
        let rejected = || SealError::Rejected(name.to_owned());
        let sealed = self.assets.get(name).ok_or_else(|| SealError::Missing(name.to_owned()))?;
        let (nonce, body) = sealed.0.split_first_chunk::<NONCE_LEN>().ok_or_else(rejected)?;
        let mut body = Zeroizing::new(body.to_vec());
        let packed = cipher(data_key)
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(scope.associated_data(name)), &mut body)
            .map_err(|_| rejected())?;
        gunzip(packed, MAX_ASSET_BYTES).map(Secret::new).map_err(|_| SealError::TooLarge(name.to_owned()))
    }

    pub fn open_all(&self, data_key: &Secret, scope: Scope<'_>) -> Result<BTreeMap<String, Secret>, SealError> {
        self.assets.keys().map(|name| Ok((name.clone(), self.open(data_key, scope, name)?))).collect()
    }
}

fn subkey(data_key: &Secret, purpose: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, data_key.expose()), format!("berth {purpose}").as_bytes())
}

fn cipher(data_key: &Secret) -> LessSafeKey {
    let key = UnboundKey::new(&AES_256_GCM_SIV, subkey(data_key, "cipher").as_ref());
    LessSafeKey::new(key.expect("an HMAC-SHA-256 tag is 256 bits"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ETCD: Scope<'static> = Scope { cluster_id: "c1", role: RoleKind::Etcd };

    fn key() -> Secret {
        Secret::new([7; 32])
    }

    fn sealed(secret: &Secret) -> SealedAssets {
        let mut assets = SealedAssets::new("arn".into(), vec![1]);
        assets.seal(&key(), ETCD, "a", secret).unwrap();
        assets
    }

    // KMS-1
    #[test]
    fn secrets_of_any_size_come_back() {
        for size in [0, 4096, 4097, 1 << 20] {
            let mut bytes = vec![0; size];
            aws_lc_rs::rand::fill(&mut bytes).unwrap();
            let secret = Secret::new(bytes);
            let stored = SealedAssets::from_json(&sealed(&secret).to_json()).unwrap();
            assert_eq!(stored.open(&key(), ETCD, "a").unwrap(), secret);
        }
    }

    // NOOP-1
    #[test]
    fn the_same_secret_seals_to_the_same_bytes_and_another_gets_another_nonce() {
        let nonce = |text: &str| sealed(&Secret::new(text)).assets["a"].0[..NONCE_LEN].to_vec();
        assert_eq!(sealed(&Secret::new("one")), sealed(&Secret::new("one")));
        assert_ne!(nonce("one"), nonce("two"));
    }

    #[test]
    fn an_asset_opens_only_under_its_own_key_cluster_role_and_name() {
        let mut assets = sealed(&Secret::new("secret"));
        assets.assets.insert("b".into(), assets.assets["a"].clone());
        for result in [
            assets.open(&Secret::new([8; 32]), ETCD, "a"),
            assets.open(&key(), Scope { cluster_id: "c2", ..ETCD }, "a"),
            assets.open(&key(), Scope { role: RoleKind::Worker, ..ETCD }, "a"),
            assets.open(&key(), ETCD, "b"),
        ] {
            assert!(matches!(result, Err(SealError::Rejected(_))), "{result:?}");
        }
    }

    #[test]
    fn a_change_to_any_byte_is_refused() {
        let original = sealed(&Secret::new("secret"));
        for index in 0..original.assets["a"].0.len() {
            let mut changed = original.clone();
            changed.assets.get_mut("a").unwrap().0[index] ^= 1;
            assert!(changed.open(&key(), ETCD, "a").is_err(), "byte {index}");
        }
    }

    // LOG-1
    #[test]
    fn a_secret_does_not_print() {
        assert_eq!(format!("{:?}", Secret::new("marker")), "<secret>");
    }
}
