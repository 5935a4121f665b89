//! KMS: unwraps a role's data key.

use berth_shared::sealed::{Scope, SealedAssets, Secret};

use super::{Aws, failed};
use crate::problem::{Context, Problem, Result};

impl Aws {
    pub async fn data_key(&self, sealed: &SealedAssets, scope: Scope<'_>) -> Result<Secret> {
        let key = &sealed.kms_key_arn;
        let context = scope.encryption_context().map(|(name, value)| (name.to_owned(), value));
        let reply = aws_sdk_kms::Client::new(&self.0)
            .decrypt()
            .key_id(key)
            .ciphertext_blob(sealed.wrapped_key.clone().into())
            .set_encryption_context(Some(context.into()))
            .send()
            .await
            .map_err(failed(&format!("kms:Decrypt with {key}")))
            .remedy(format!(
                "check that the key is enabled, and that its policy lets the {} role decrypt",
                scope.role
            ))?;
        reply.plaintext.map(|key| Secret::new(key.into_inner())).ok_or_else(|| Problem::fatal("KMS returned no key"))
    }
}
