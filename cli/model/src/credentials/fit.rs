//! Whether a folder of credentials has all that a cluster file asks for.

use berth_shared::{sealed::STATIC_TOKENS, spec::RoleKind};

use super::{Credentials, own_pki};
use crate::{
    cluster::{Cluster, control_plane::Signer},
    error::Error,
    render::PREVIEW_ID,
};

impl Cluster {
    /// False on EKS.
    pub fn has_credentials(&self) -> bool {
        self.plane.signer != Signer::Eks
    }

    pub fn has_own_pki(&self) -> bool {
        self.plane.signer == Signer::Operator
    }

    pub fn accepts_static_tokens(&self) -> bool {
        self.controller().is_some_and(|controller| controller.plane.static_tokens)
    }
}

impl Credentials {
    /// Refuses what would otherwise fail on a node, in the middle of a roll.
    pub fn check(&self, cluster: &Cluster) -> Result<(), Error> {
        let Some(controller) = cluster.controller().filter(|_| self.cluster_id() != PREVIEW_ID) else { return Ok(()) };
        // Which key an alias names is for KMS to say.
        if let Some(wanted) = cluster.existing_key.as_ref().filter(|arn| !arn.contains(":alias/"))
            && let Some(sealed) = self.sealed.values().find(|sealed| sealed.kms_key_arn != *wanted)
        {
            return Err(Error::OtherKey { sealed: sealed.kms_key_arn.clone(), wanted: wanted.clone() });
        }
        if cluster.has_own_pki() == self.record.leaves.is_empty() {
            return Err(Error::OtherSigner { was_managed: self.record.leaves.is_empty() });
        }

        let plane = &controller.plane;
        let webhook = plane.token_webhook.as_ref().and_then(|webhook| webhook.credential);
        let needs = [
            plane.static_tokens.then_some((STATIC_TOKENS, "apiServer.staticTokens", "--tokens")),
            webhook.map(|credential| (credential.asset(), "apiServer.tokenWebhook.credential", "--webhook")),
        ];
        let held = &self.sealed(RoleKind::Controller).assets;
        if let Some((_, key, option)) = needs.into_iter().flatten().find(|(asset, ..)| !held.contains_key(*asset)) {
            return Err(Error::NotSealed { key, option });
        }

        for (name, _, leaf) in own_pki::wanted(cluster).into_iter().filter(|_| cluster.has_own_pki()) {
            let certificate = self.record.leaves.get(name).map_or("", String::as_str);
            if let Some(cause) = leaf.unnamed_hosts(certificate)? {
                return Err(Error::StaleLeaf { name, cause });
            }
        }
        Ok(())
    }
}
