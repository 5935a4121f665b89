//! S3: checks the caller's rights, then hands the call to moto.

use aws_lc_rs::digest;
use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::prelude::*;

use super::{
    Call,
    iam::Request,
    moto,
    wire::{Params, header, percent_decode},
};
use crate::{
    account::{Account, Kind},
    error::{Error, Result, check},
    json::among,
};

/// Headers about the hop to the lab, which moto must not see.
const OF_THIS_HOP: &str = "authorization host connection expect content-length transfer-encoding content-encoding \
    x-amz-content-sha256 x-amz-decoded-content-length x-amz-trailer x-amz-security-token";

fn bucket_and_key(head: &Parts) -> (&str, String) {
    let path = head.uri.path().trim_start_matches('/');
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    (bucket, percent_decode(key))
}

pub fn action(head: &Parts, params: &Params) -> &'static str {
    match (head.method.as_str(), bucket_and_key(head).1.is_empty()) {
        ("GET", true) if params.text("list-type") == "2" => "ListObjectsV2",
        ("GET", true) if params.get("versions").is_some() => "ListObjectVersions",
        ("POST", true) if params.get("delete").is_some() => "DeleteObjects",
        ("DELETE", true) => "DeleteBucket",
        ("HEAD", true) => "HeadBucket",
        ("GET", false) => "GetObject",
        ("HEAD", false) => "HeadObject",
        ("PUT", false) if !head.headers.contains_key("x-amz-copy-source") => "PutObject",
        ("DELETE", false) => "DeleteObject",
        _ => "Unknown",
    }
}

pub async fn answer(call: &Call) -> Result<Response> {
    let (bucket, _) = bucket_and_key(&call.head);
    let may_list = authorize(call, &mut call.lab.account())?;
    let mut headers = call.head.headers.clone();
    let chunked = header(&call.head, "x-amz-content-sha256").starts_with("STREAMING-");
    let body = if chunked { unchunk(&call.body, &mut headers) } else { Some(call.body.clone()) };
    let body = body.ok_or_else(|| Error::new("IncompleteBody", "The aws-chunked body is malformed"))?;
    if let Some(claimed) = headers.get("x-amz-checksum-sha256") {
        let actual = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, &body));
        check!(*claimed == actual, "BadDigest", "The SHA256 you specified did not match the calculated checksum");
    }
    for name in OF_THIS_HOP.split_whitespace() {
        headers.remove(name);
    }
    // Moto would parse such a body, which is what curl sends by default, as a form.
    if header(&call.head, "content-type") == "application/x-www-form-urlencoded" {
        headers.remove("content-type");
    }

    let moto = &call.lab.moto;
    let versioned =
        call.lab.account().get(Kind::Bucket, bucket)?.properties["VersioningConfiguration"]["Status"] == "Enabled";
    moto.ensure_bucket(bucket, versioned).await?;
    if call.action == "DeleteBucket" {
        moto.delete_bucket(bucket).await?;
        call.lab.account().remove(Kind::Bucket, bucket);
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let conditional = headers.contains_key("if-match") || headers.contains_key("if-none-match");
    let _turn = if conditional { Some(moto.conditional_write.lock().await) } else { None };
    let request =
        moto.request("s3", call.head.method.clone(), call.head.uri.path_and_query().map_or("/", |path| path.as_str()));
    match moto::s3(request.headers(headers).header("content-length", body.len()).body(body)).await {
        Err(error) if error.status == 404 && !may_list => Err(Error::new("AccessDenied", "Access Denied").status(403)),
        Err(error) => Err(error),
        Ok(reply) => {
            let mut response =
                Response::builder().status(reply.status()).header("x-amz-bucket-region", &call.lab.settings.region);
            for (name, value) in reply.headers().iter().filter(|(name, _)| {
                !among("connection transfer-encoding server date x-amz-bucket-region", name.as_str())
            }) {
                response = response.header(name, value);
            }
            response.body(Body::from_stream(reply.bytes_stream())).map_err(Error::internal)
        }
    }
}

/// Also says whether the caller may learn that a key is missing.
fn authorize(call: &Call, account: &mut Account) -> Result<bool> {
    let (bucket, key) = bucket_and_key(&call.head);
    let (permission, on_key) = match call.action.as_str() {
        "ListObjectsV2" | "HeadBucket" => ("s3:ListBucket", None),
        "GetObject" | "HeadObject" => ("s3:GetObject", Some("kms:Decrypt")),
        "PutObject" => ("s3:PutObject", Some("kms:GenerateDataKey")),
        "DeleteObject" => ("s3:DeleteObject", None),
        "ListObjectVersions" => ("s3:ListBucketVersions", None),
        // For the whole bucket, where AWS asks for each key.
        "DeleteObjects" => ("s3:DeleteObjectVersion", None),
        "DeleteBucket" => ("s3:DeleteBucket", None),
        _ => return Err(call.unknown()),
    };
    call.params.only(match call.action.as_str() {
        "ListObjectsV2" => "list-type prefix delimiter max-keys continuation-token start-after encoding-type",
        "ListObjectVersions" => "versions encoding-type",
        "DeleteObjects" => "delete",
        _ => "",
    })?;
    let encryption = account.require(Kind::Bucket, bucket)?.properties["BucketEncryption"].clone();
    let arn = format!("arn:aws:s3:::{bucket}");
    let resource = if key.is_empty() { arn.clone() } else { format!("{arn}/{key}") };
    call.authorize(account, Request::new(permission, &resource).with("s3:prefix", call.params.get("prefix")))?;

    let default_key =
        encryption["ServerSideEncryptionConfiguration"][0]["ServerSideEncryptionByDefault"]["KMSMasterKeyID"].as_str();
    if let (Some(permission), Some(name)) = (on_key, default_key) {
        let id = account.key(name)?.id;
        let request = Request::new(permission, &account.arn("kms", &format!("key/{id}")));
        call.authorize(account, request.with("kms:ViaService", [format!("s3.{}.amazonaws.com", account.region)]))?;
    }
    Ok(call.may(account, &Request::new("s3:ListBucket", &arn).with("s3:prefix", [key])))
}

/// Decodes an aws-chunked body, and moves its trailers to `headers`.
fn unchunk(mut rest: &[u8], headers: &mut HeaderMap) -> Option<Bytes> {
    let mut body = Vec::with_capacity(rest.len());
    loop {
        let end = rest.windows(2).position(|pair| pair == b"\r\n")?;
        let size = usize::from_str_radix(str::from_utf8(&rest[..end]).ok()?.split(';').next()?, 16).ok()?;
        rest = &rest[end + 2..];
        if size == 0 {
            break;
        }
        body.extend_from_slice(rest.get(..size)?);
        rest = rest.get(size + 2..)?;
    }
    let trailers = str::from_utf8(rest).ok()?.lines().filter_map(|line| line.split_once(':'));
    for (name, value) in trailers.filter(|(name, _)| name.starts_with("x-amz-checksum-")) {
        headers.insert(name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?);
    }
    Some(body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunked_body_gives_its_bytes_and_checksum_unless_it_is_cut_short() {
        let wire = b"4;chunk-signature=ab\r\nx\r\ny\r\n1\r\nz\r\n0\r\nx-amz-checksum-crc32:AAAA\r\n\r\n";
        let mut headers = HeaderMap::new();
        assert_eq!(unchunk(wire, &mut headers).unwrap(), "x\r\nyz");
        assert_eq!(headers["x-amz-checksum-crc32"], "AAAA");
        assert_eq!(unchunk(&wire[..24], &mut headers), None);
    }
}
