//! The `credentials/` folder: public certificates, and each role's secrets sealed under its own data key.

use std::collections::BTreeMap;

use berth_shared::{
    pki::{self, Authority, Identity, Leaf, PkiError},
    sealed::{BOOTSTRAP_TOKEN, ENCRYPTION_KEY, SERVICE_ACCOUNT_KEY, Scope, SealedAssets, Secret},
    spec::RoleKind,
    versioned::Versioned,
};
use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::{error::Error, read::without_bom};

pub const CREDENTIALS_DIR: &str = "credentials";

const OWNER_FILE: &str = "cluster.json";
const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
const EXPIRY_WARNING: Duration = Duration::days(365);

/// A reply from KMS's GenerateDataKey.
#[derive(Debug, Clone)]
pub struct DataKey {
    pub kms_key_arn: String,
    pub plaintext: Secret,
    pub wrapped: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credentials {
    owner: Owner,
    certificates: BTreeMap<Authority, String>,
    sealed: BTreeMap<RoleKind, SealedAssets>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owner {
    cluster_id: String,
}

impl Versioned for Owner {
    const NAME: &str = "credentials' record of their cluster";
    const VERSION: u32 = 1;
}

impl Credentials {
    pub fn generate(
        cluster_name: &str,
        cluster_id: &str,
        keys: &BTreeMap<RoleKind, DataKey>,
        now: OffsetDateTime,
    ) -> Result<Self, Error> {
        let (mut certificates, mut secrets) = (BTreeMap::new(), BTreeMap::new());
        for authority in Authority::ALL {
            let identity = pki::new_authority(&format!("{cluster_name} {authority}"), now, AUTHORITY_LIFETIME)?;
            certificates.insert(authority, identity.certificate);
            secrets.insert(authority.key_asset(), identity.key);
        }
        let signing_key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048).map_err(PkiError::from)?;
        secrets.insert(SERVICE_ACCOUNT_KEY.to_owned(), Secret::new(signing_key.serialize_pem()));
        secrets.insert(ENCRYPTION_KEY.to_owned(), Secret::new(random::<32>()));
        secrets.insert(BOOTSTRAP_TOKEN.to_owned(), bootstrap_token());

        let mut sealed = BTreeMap::new();
        for role in RoleKind::ALL {
            let key = keys.get(&role).ok_or(Error::MissingDataKey(role))?;
            let mut assets = SealedAssets::new(key.kms_key_arn.clone(), key.wrapped.clone());
            for name in secrets_of(role) {
                assets.seal(&key.plaintext, Scope { cluster_id, role }, &name, &secrets[&name])?;
            }
            sealed.insert(role, assets);
        }
        Ok(Self { owner: Owner { cluster_id: cluster_id.to_owned() }, certificates, sealed })
    }

    /// For a preview: marked text in place of each certificate, and no secrets.
    pub(crate) fn stand_in(cluster_id: &str, kms_key_arn: &str) -> Self {
        Self {
            owner: Owner { cluster_id: cluster_id.to_owned() },
            certificates: Authority::ALL.map(|authority| (authority, format!("PREVIEW {authority}\n"))).into(),
            sealed: RoleKind::ALL.map(|role| (role, SealedAssets::new(kms_key_arn.into(), b"PREVIEW".into()))).into(),
        }
    }

    pub fn file_names() -> Vec<String> {
        let certificates = Authority::ALL.map(certificate_file);
        [OWNER_FILE.to_owned()].into_iter().chain(certificates).chain(RoleKind::ALL.map(sealed_file)).collect()
    }

    pub fn to_files(&self) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::from([(OWNER_FILE.to_owned(), self.owner.to_json())]);
        files.extend(
            self.certificates.iter().map(|(authority, pem)| (certificate_file(*authority), pem.clone().into())),
        );
        files.extend(self.sealed.iter().map(|(role, assets)| (sealed_file(*role), assets.to_json())));
        files
    }

    pub fn from_files(files: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let shown = |name: &str| format!("{CREDENTIALS_DIR}/{name}");
        let damaged = |name: &str, cause: String| Error::Damaged { file: shown(name), cause };
        let bytes = |name: &str| {
            files.get(name).map(|bytes| without_bom(bytes)).ok_or_else(|| Error::MissingCredential(name.to_owned()))
        };

        let owner = Owner::from_json(bytes(OWNER_FILE)?).map_err(|cause| Error::stored(&shown(OWNER_FILE), cause))?;
        let mut credentials = Self { owner, certificates: BTreeMap::new(), sealed: BTreeMap::new() };
        for authority in Authority::ALL {
            let name = certificate_file(authority);
            // A checkout that changes line endings must not roll the nodes.
            let pem: String = String::from_utf8_lossy(bytes(&name)?).lines().map(|line| format!("{line}\n")).collect();
            pki::expiry(pem.as_bytes()).map_err(|cause| damaged(&name, cause.to_string()))?;
            credentials.certificates.insert(authority, pem);
        }
        for role in RoleKind::ALL {
            let name = sealed_file(role);
            let assets = SealedAssets::from_json(bytes(&name)?).map_err(|cause| Error::stored(&shown(&name), cause))?;
            if let Some(missing) = secrets_of(role).iter().find(|secret| !assets.assets.contains_key(*secret)) {
                return Err(damaged(&name, format!("the {role} role's secrets lack {missing}")));
            }
            credentials.sealed.insert(role, assets);
        }
        Ok(credentials)
    }

    pub fn cluster_id(&self) -> &str {
        &self.owner.cluster_id
    }

    pub fn certificate(&self, authority: Authority) -> &str {
        &self.certificates[&authority]
    }

    pub fn sealed(&self, role: RoleKind) -> &SealedAssets {
        &self.sealed[&role]
    }

    pub(crate) fn authorities(&self, role: RoleKind) -> BTreeMap<Authority, String> {
        let needed: &[_] = match role {
            RoleKind::Etcd => &[Authority::Etcd, Authority::EtcdClient],
            RoleKind::Controller => &Authority::ALL,
            RoleKind::Worker => &[Authority::Cluster],
        };
        needed.iter().map(|authority| (*authority, self.certificate(*authority).to_owned())).collect()
    }

    /// Fails if an authority has expired, and warns of each that will within a year.
    pub fn check_expiry(&self, now: OffsetDateTime) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        for (authority, pem) in &self.certificates {
            let (file, expiry) = (certificate_file(*authority), pki::expiry(pem.as_bytes())?);
            if expiry <= now {
                return Err(Error::Expired { file, date: expiry.date() });
            }
            if expiry <= now + EXPIRY_WARNING {
                warnings.push(format!("{CREDENTIALS_DIR}/{file} expires on {}", expiry.date()));
            }
        }
        Ok(warnings)
    }

    /// A client certificate in `system:masters`. Nothing can revoke it, so keep its life short.
    pub fn admin(
        &self,
        controller_data_key: &Secret,
        user: &str,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<Identity, Error> {
        let scope = Scope { cluster_id: self.cluster_id(), role: RoleKind::Controller };
        let key = self.sealed(scope.role).open(controller_data_key, scope, &Authority::Cluster.key_asset())?;
        let authority = Identity { certificate: self.certificate(Authority::Cluster).to_owned(), key };
        Ok(pki::issue(&authority, &Leaf::client(user, Some("system:masters")), now, lifetime)?)
    }
}

fn secrets_of(role: RoleKind) -> Vec<String> {
    let (authorities, others): (&[Authority], &[&str]) = match role {
        RoleKind::Etcd => (&[Authority::Etcd], &[]),
        RoleKind::Controller => (
            &[Authority::Cluster, Authority::FrontProxy, Authority::EtcdClient],
            &[SERVICE_ACCOUNT_KEY, ENCRYPTION_KEY, BOOTSTRAP_TOKEN],
        ),
        RoleKind::Worker => (&[], &[BOOTSTRAP_TOKEN]),
    };
    authorities.iter().map(|authority| authority.key_asset()).chain(others.iter().map(ToString::to_string)).collect()
}

fn certificate_file(authority: Authority) -> String {
    format!("{authority}.crt")
}

fn sealed_file(role: RoleKind) -> String {
    format!("{role}.sealed.json")
}

fn bootstrap_token() -> Secret {
    // 32 characters, so that each is as likely as any other.
    let mut token = random::<23>().map(|byte| b"abcdefghijklmnopqrstuvwxyz234567"[usize::from(byte % 32)]);
    token[6] = b'.';
    Secret::new(token)
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
