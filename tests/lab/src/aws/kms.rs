//! KMS: checks the key and the caller's rights, then lets moto do the cryptography.

use axum::response::Response;
use base64::prelude::*;
use serde_json::{Value, json};

use super::{Call, wire};
use crate::{
    account::{Kind, Resource},
    error::{Error, Result, check},
    json::{Loose, Tags},
};

pub async fn answer(call: &Call) -> Result<Response> {
    match call.action.as_str() {
        "DescribeKey" => describe(call),
        "ScheduleKeyDeletion" => delete(call),
        "GenerateDataKey" | "Encrypt" | "Decrypt" => use_key(call).await,
        _ => Err(call.unknown()),
    }
}

async fn use_key(call: &Call) -> Result<Response> {
    let mut input: Value =
        serde_json::from_slice(&call.body).map_err(|error| Error::new("SerializationException", error))?;
    check!(input.is_object(), "SerializationException", "The request is not an object");
    let named = input["KeyId"].as_str().map(|name| call.lab.account().key(name)).transpose()?;
    let id = if call.action == "Decrypt" {
        // Moto's ciphertext starts with its id for the key.
        let blob = BASE64_STANDARD.decode(input["CiphertextBlob"].text()).unwrap_or_default();
        let keys = call.lab.moto.keys.lock().await;
        let used = keys.iter().find(|(_, theirs)| blob.starts_with(theirs.as_bytes()));
        let (used, _) =
            used.ok_or_else(|| Error::new("InvalidCiphertextException", "No key of this lab made the ciphertext"))?;
        check!(
            named.is_none_or(|named| named.id == *used),
            "IncorrectKeyException",
            "The key ID in the request is not the key that encrypted the ciphertext"
        );
        used.clone()
    } else {
        named.ok_or_else(|| Error::new("ValidationException", "KeyId is required"))?.id
    };

    let arn = {
        let mut account = call.lab.account();
        let (key, arn) = (account.key(&id)?, account.arn("kms", &format!("key/{id}")));
        let context: Tags =
            input["EncryptionContext"].entries().map(|(name, value)| (name.clone(), value.text().into())).collect();
        let request = call.on(&arn, &key.tags).tagged("kms:EncryptionContext:", &context);
        call.authorize(&account, request.with("kms:EncryptionContextKeys", context.keys()))?;
        arn
    };
    input["KeyId"] = call.lab.moto.key(&id).await?.into();
    let mut output = call.lab.moto.kms(&call.action, &input).await?;
    output["KeyId"] = arn.into();
    Ok(wire::json_reply(&output))
}

/// The key that a call names, and its ARN, if the caller may act on it and gives only these fields.
fn named_key(call: &Call, fields: &str) -> Result<(Resource, String)> {
    let mut account = call.lab.account();
    let key = account.key(call.input(fields)?["KeyId"].text())?;
    let arn = account.arn("kms", &format!("key/{}", key.id));
    call.authorize(&account, call.on(&arn, &key.tags))?;
    Ok((key, arn))
}

/// With no waiting period.
fn delete(call: &Call) -> Result<Response> {
    let (key, arn) = named_key(call, "KeyId PendingWindowInDays")?;
    call.lab.account().remove(Kind::Key, &key.id);
    Ok(wire::json_reply(&json!({ "KeyId": arn, "KeyState": "PendingDeletion" })))
}

fn describe(call: &Call) -> Result<Response> {
    let (key, arn) = named_key(call, "KeyId")?;
    Ok(wire::json_reply(&json!({ "KeyMetadata": {
        "KeyId": key.id, "Arn": arn, "Enabled": true, "KeyState": "Enabled", "KeyManager": "CUSTOMER",
        "KeyUsage": "ENCRYPT_DECRYPT", "KeySpec": "SYMMETRIC_DEFAULT",
    } })))
}
