//! The `credentials/` folder: public certificates, and each role's secrets sealed under its own data key.

mod fit;
mod inherit;
pub mod kube_aws;
mod material;
pub mod own_pki;
pub mod rotation;

use std::collections::BTreeMap;

use berth_shared::{
    pki::{self, Authority, Identity, Leaf, WebKey},
    sealed::{SERVICE_ACCOUNT_KEY, Scope, SealedAssets, Secret},
    spec::{DISCOVERY_PATH, Issuer, JWKS_PATH, RoleKind},
    versioned::Versioned,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use time::{Duration, OffsetDateTime};

pub use self::material::Material;
pub(crate) use self::material::random;
use self::material::{holders, required_secrets};
use crate::{cluster::Cluster, error::Error, read::without_bom};

pub const CREDENTIALS_DIR: &str = "credentials";
/// Only berth's own folder has it.
pub const RECORD_FILE: &str = "cluster.json";

const AUTHORITY_WARNING: Duration = Duration::days(365);

/// A folder's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// A reply from KMS's GenerateDataKey.
#[derive(Debug, Clone)]
pub struct DataKey {
    pub kms_key_arn: String,
    pub plaintext: Secret,
    pub wrapped: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credentials {
    record: Record,
    certificates: BTreeMap<Authority, String>,
    sealed: BTreeMap<RoleKind, SealedAssets>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    cluster_id: String,
    /// Its public half.
    service_account_key: Option<WebKey>,
    /// The certificates that the operator issued, by name. Empty if berth holds the CA keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    leaves: BTreeMap<String, String>,
    /// The clusters from which it has its encryption key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ancestors: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotation: Option<rotation::Rotation>,
}

impl Versioned for Record {
    const NAME: &str = "credentials' record of their cluster";
    const VERSION: u32 = 1;
}

impl Credentials {
    /// Makes whatever `material` does not bring.
    pub fn generate(
        cluster: &Cluster,
        cluster_id: &str,
        mut material: Material,
        keys: &BTreeMap<RoleKind, DataKey>,
        now: OffsetDateTime,
    ) -> Result<Self, Error> {
        material.complete(cluster, now)?;
        let mut credentials = Self { certificates: material.authorities.clone(), ..Self::none(cluster_id) };
        let unused = |key: &DataKey| SealedAssets::new(key.kms_key_arn.clone(), key.wrapped.clone());
        credentials.sealed.extend(keys.iter().map(|(role, key)| (*role, unused(key))));
        credentials.take(material, &keys.iter().map(|(role, key)| (*role, key.plaintext.clone())).collect())?;
        Ok(credentials)
    }

    /// Seals `material` over what is there. The CAs and the service-account key cannot change.
    pub fn take(&mut self, material: Material, data_keys: &BTreeMap<RoleKind, Secret>) -> Result<(), Error> {
        if let Some((authority, _)) = material.authorities.iter().find(|(it, pem)| self.certificate(**it) != *pem) {
            return Err(Error::Irreplaceable(certificate_file(*authority)));
        }
        if let Some(key) = material.secrets.get(SERVICE_ACCOUNT_KEY).map(WebKey::of).transpose()?
            && *self.record.service_account_key.get_or_insert_with(|| key.clone()) != key
        {
            return Err(Error::Irreplaceable(SERVICE_ACCOUNT_KEY.into()));
        }
        for (name, secret) in &material.secrets {
            for (&role, assets) in self.sealed.iter_mut().filter(|(role, _)| holders(name).contains(role)) {
                let data_key = data_keys.get(&role).ok_or(Error::MissingDataKey(role))?;
                assets.seal(data_key, Scope { cluster_id: &self.record.cluster_id, role }, name, secret)?;
            }
        }
        self.record.leaves.extend(material.leaves);
        self.record.ancestors.extend(material.ancestors);
        Ok(())
    }

    /// For a cluster on EKS, which has no CA of berth's, no secret and no folder.
    pub fn none(cluster_id: &str) -> Self {
        Self {
            record: Record { cluster_id: cluster_id.to_owned(), ..Record::default() },
            certificates: BTreeMap::new(),
            sealed: RoleKind::ALL.map(|role| (role, SealedAssets::new(String::new(), Vec::new()))).into(),
        }
    }

    /// For a preview: marked text in place of each certificate, and no secrets.
    pub(crate) fn stand_in(cluster_id: &str, kms_key_arn: &str) -> Self {
        Self {
            certificates: Authority::ALL.map(|authority| (authority, format!("PREVIEW {authority}\n"))).into(),
            sealed: RoleKind::ALL.map(|role| (role, SealedAssets::new(kms_key_arn.into(), b"PREVIEW".into()))).into(),
            ..Self::none(cluster_id)
        }
    }

    pub fn file_names() -> Vec<String> {
        let certificates = Authority::ALL.map(certificate_file);
        [RECORD_FILE.to_owned()].into_iter().chain(certificates).chain(RoleKind::ALL.map(sealed_file)).collect()
    }

    pub fn to_files(&self) -> Files {
        if self.certificates.is_empty() {
            return Files::new();
        }
        let mut files = Files::from([(RECORD_FILE.to_owned(), self.record.to_json())]);
        files.extend(
            self.certificates.iter().map(|(authority, pem)| (certificate_file(*authority), pem.clone().into())),
        );
        files.extend(self.sealed.iter().map(|(role, assets)| (sealed_file(*role), assets.to_json())));
        files
    }

    pub fn from_files(files: &Files) -> Result<Self, Error> {
        let shown = |name: &str| format!("{CREDENTIALS_DIR}/{name}");
        let damaged = |name: &str, cause: String| Error::Damaged { file: shown(name), cause };
        let bytes = |name: &str| {
            files.get(name).map(|bytes| without_bom(bytes)).ok_or_else(|| Error::MissingCredential(name.to_owned()))
        };

        let record = Record::from_json_whole(bytes(RECORD_FILE)?);
        let record = record.map_err(|cause| Error::stored(&shown(RECORD_FILE), cause))?;
        let mut credentials = Self { record, certificates: BTreeMap::new(), sealed: BTreeMap::new() };
        for authority in Authority::ALL {
            let name = certificate_file(authority);
            // A checkout that changes line endings must not roll the nodes.
            let pems = pki::certificates(bytes(&name)?).map_err(|cause| damaged(&name, cause.to_string()))?;
            credentials.certificates.insert(authority, pems.concat());
        }
        let required = required_secrets(&credentials.record.leaves);
        for role in RoleKind::ALL {
            let name = sealed_file(role);
            let assets =
                SealedAssets::from_json_whole(bytes(&name)?).map_err(|cause| Error::stored(&shown(&name), cause))?;
            let is_missing = |secret: &&String| holders(secret).contains(&role) && !assets.assets.contains_key(*secret);
            if let Some(missing) = required.iter().find(is_missing) {
                return Err(damaged(&name, format!("the {role} role's secrets lack {missing}")));
            }
            credentials.sealed.insert(role, assets);
        }
        if let Some(rotation) = credentials.record.rotation.clone() {
            if !rotation.is_whole() {
                return Err(damaged(RECORD_FILE, "its rotation lacks a CA".into()));
            }
            credentials.follow(&rotation);
        }
        Ok(credentials)
    }

    pub fn cluster_id(&self) -> &str {
        &self.record.cluster_id
    }

    /// During a rotation a bundle of two, with the one that signs first. Empty on EKS.
    pub fn certificate(&self, authority: Authority) -> &str {
        self.certificates.get(&authority).map_or("", String::as_str)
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
        self.certificates.clone().into_iter().filter(|(authority, _)| needed.contains(authority)).collect()
    }

    /// The certificates that the operator issued, by name.
    pub fn shipped_leaves(&self) -> &BTreeMap<String, String> {
        &self.record.leaves
    }

    /// When each CA that signs expires, and each leaf that the operator issued.
    pub fn expiries(&self) -> Vec<(String, OffsetDateTime)> {
        let authorities = self.certificates.iter().map(|(authority, pem)| (authority.name(), pem));
        let all = authorities.chain(self.record.leaves.iter().map(|(name, pem)| (name.as_str(), pem)));
        all.filter_map(|(name, pem)| Some((name.to_owned(), pki::expiry(pem.as_bytes()).ok()?))).collect()
    }

    /// Fails if a certificate has expired. Warns of a CA a year ahead, and of a leaf 30 days ahead.
    pub fn check_expiry(&self, now: OffsetDateTime) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        let remedy = if self.record.leaves.is_empty() { " (replace it with berth certs rotate-ca)" } else { "" };
        for (name, expiry) in self.expiries() {
            let (what, notice) = match self.record.leaves.contains_key(&name) {
                true => (format!("the leaf {name} (renew it with berth credentials --from)"), pki::renewal::NOTICE),
                false => (format!("{CREDENTIALS_DIR}/{name}.crt{remedy}"), AUTHORITY_WARNING),
            };
            if expiry <= now {
                return Err(Error::Expired { what, date: expiry.date() });
            }
            if expiry <= now + notice {
                warnings.push(format!("{what} expires on {}", expiry.date()));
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
        if !self.record.leaves.is_empty() {
            return Err(Error::NoSigner);
        }
        let scope = Scope { cluster_id: self.cluster_id(), role: RoleKind::Controller };
        let key = self.sealed(scope.role).open(controller_data_key, scope, &Authority::Cluster.key_asset())?;
        let authority = Identity { certificate: self.certificate(Authority::Cluster).to_owned(), key };
        Ok(pki::issue(&authority, &Leaf::client(user, Some("system:masters")), now, lifetime)?)
    }

    /// What STS reads to verify a pod's token, by key in the issuer's bucket. Empty unless berth hosts the issuer.
    pub fn issuer_documents(&self, cluster: &Cluster) -> Files {
        let (Some(Issuer::Hosted), Some(key)) = (&cluster.plane.issuer, &self.record.service_account_key) else {
            return Files::new();
        };
        let url = Issuer::Hosted.url(self.cluster_id(), cluster.region());
        let discovery = json!({
            "issuer": url,
            "jwks_uri": format!("{url}/{JWKS_PATH}"),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        });
        let key = json!({ "use": "sig", "kty": "RSA", "alg": "RS256", "kid": key.kid, "n": key.n, "e": key.e });
        [(DISCOVERY_PATH, discovery), (JWKS_PATH, json!({ "keys": [key] }))]
            .map(|(path, document)| (path.to_owned(), document.to_string().into()))
            .into()
    }
}

fn certificate_file(authority: Authority) -> String {
    format!("{authority}.crt")
}

fn sealed_file(role: RoleKind) -> String {
    format!("{role}.sealed.json")
}
