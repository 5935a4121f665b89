//! Checks Signature Version 4 in a request's headers.

use aws_lc_rs::{digest, hmac};
use axum::http::request::Parts;

use super::wire::{header, percent_decode};
use crate::error::{Error, Result, check};

pub struct Signature {
    pub key: String,
    pub region: String,
    pub service: String,
    scope: String,
    headers: String,
    value: String,
}

impl Signature {
    pub fn of(head: &Parts) -> Option<Self> {
        let fields = header(head, "authorization").strip_prefix("AWS4-HMAC-SHA256 ")?;
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let (key, scope) = field("Credential=")?.split_once('/')?;
        let part = |index| scope.split('/').nth(index).map(String::from);
        let (headers, value) = (field("SignedHeaders=")?.into(), field("Signature=")?.into());
        Some(Self { key: key.into(), region: part(1)?, service: part(2)?, scope: scope.into(), headers, value })
    }

    pub fn verify(&self, secret: &str, head: &Parts, body: &[u8]) -> Result<()> {
        let claimed = header(head, "x-amz-content-sha256");
        let is_s3 = self.service == "s3";
        check!(
            !is_s3 || !claimed.is_empty(),
            "InvalidRequest",
            "Missing required header for this request: x-amz-content-sha256"
        );
        let unsigned = is_s3 && (claimed == "UNSIGNED-PAYLOAD" || claimed.starts_with("STREAMING-"));
        let payload = if unsigned { claimed.into() } else { sha256(body) };
        check!(
            claimed.is_empty() || claimed == payload,
            "XAmzContentSHA256Mismatch",
            "The body does not match its digest"
        );

        let path = percent_decode(head.uri.path()).split('/').map(encode).collect::<Vec<_>>().join("/");
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let mut query: Vec<_> = query.map(|(name, value)| (encode(&name), encode(&value))).collect();
        query.sort();
        let query = query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let line = |name| format!("{name}:{}\n", header(head, name).split_whitespace().collect::<Vec<_>>().join(" "));
        let headers: String = self.headers.split(';').map(line).collect();
        let request = format!("{}\n{path}\n{query}\n{headers}\n{}\n{payload}", head.method, self.headers);

        let text =
            format!("AWS4-HMAC-SHA256\n{}\n{}\n{}", header(head, "x-amz-date"), self.scope, sha256(request.as_bytes()));
        let sign = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let expected = self.scope.split('/').chain([text.as_str()]).fold(format!("AWS4{secret}").into_bytes(), sign);
        if hex::encode(expected) != self.value {
            return Err(Error::new(
                "SignatureDoesNotMatch",
                format!("The signature does not match this request:\n{request}"),
            )
            .status(403));
        }
        Ok(())
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
        .replace('*', "%2A")
        .replace("%7E", "~")
}
