//! What a boot applies to the cluster.

use base64::prelude::*;
use berth_shared::{sealed::Secret, spec::Manifest};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Only these are in printed plans: a manifest may hold anything.
pub(super) fn names<S: Serializer>(manifests: &[Manifest], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(manifests.iter().map(|manifest| &manifest.name))
}

/// A Kubernetes object, and its path in the API.
#[derive(Debug, Serialize)]
pub struct Object {
    pub path: String,
    pub body: Value,
}

impl Object {
    /// `None` if the token is not `<id>.<secret>`.
    pub fn bootstrap_token(token: &Secret) -> Option<Self> {
        let (id, secret) = str::from_utf8(token.expose()).ok()?.split_once('.')?;
        let name = format!("bootstrap-token-{id}");
        let data = |text: &str| BASE64_STANDARD.encode(text);
        Some(Self {
            path: format!("/api/v1/namespaces/kube-system/secrets/{name}"),
            body: json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "namespace": "kube-system"},
                "type": "bootstrap.kubernetes.io/token",
                "data": {"token-id": data(id), "token-secret": data(secret), "usage-bootstrap-authentication": data("true")},
            }),
        })
    }
}
