//! The encodings that user-data comes in, and what editors do to it.

use std::io::Read;

use ::base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use flate2::bufread::GzDecoder;

use super::{
    MAX_BYTES, Notice,
    form::{BOOTHOOK, after_marker},
};
use crate::value::Place;

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

pub fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, String> {
    gunzip_within(bytes, &mut { MAX_BYTES })
}

/// Joins a file's members, and ignores padding after the last, as gzip does. What it unpacks comes off `room`.
pub fn gunzip_within(mut bytes: &[u8], room: &mut usize) -> Result<Vec<u8>, String> {
    // An empty member is work too.
    const LEAST_COST: usize = 1024;
    let mut unpacked = Vec::new();
    loop {
        let before = unpacked.len();
        let outcome = GzDecoder::new(&mut bytes).take(*room as u64 + 1).read_to_end(&mut unpacked);
        spend(room, LEAST_COST.max(unpacked.len() - before))?;
        outcome.map_err(|error| format!("the gzip data is damaged ({error}); pass it as binary, not as text"))?;
        if !is_gzip(bytes) {
            return Ok(unpacked);
        }
    }
}

/// `room` starts as [`MAX_BYTES`].
pub fn spend(room: &mut usize, bytes: usize) -> Result<(), String> {
    let fits = bytes <= *room;
    *room = room.saturating_sub(bytes);
    let refusal = || format!("unpacked, there is over {} MiB in all; put large files in the image", MAX_BYTES >> 20);
    fits.then_some(()).ok_or_else(refusal)
}

/// White space and missing padding are allowed.
pub fn base64(text: &[u8]) -> Option<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let compact: Vec<u8> = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    GeneralPurpose::new(&alphabet::STANDARD, lenient).decode(compact).ok()
}

/// Undoes a byte order mark. What is not text, such as a script with an archive at its end, is kept as it is.
pub fn utf8(bytes: &[u8]) -> Vec<u8> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => text.into_owned().into_bytes(),
        _ => bytes.to_vec(),
    }
}

pub fn text(place: &Place, bytes: &[u8]) -> Result<String, Notice> {
    let not_text = |offset: usize| {
        let line = bytes[..offset].iter().filter(|byte| **byte == b'\n').count() + 1;
        Notice::dropped(&place.at(line), "this is not UTF-8 text; save the file as UTF-8")
    };
    let text = str::from_utf8(bytes).map_err(|error| not_text(error.valid_up_to()))?;
    match text.find('\0') {
        Some(offset) => Err(not_text(offset)),
        None => Ok(without_padding(text.replace("\r\n", "\n").replace('\r', "\n"))),
    }
}

/// Spaces at the end of some lines are content. At the end of every line, a terminal or an editor put them there.
fn without_padding(text: String) -> String {
    let is_padded = |line: &str| line.is_empty() || line.ends_with([' ', '\t']);
    if text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).all(is_padded) {
        let mut trimmed: String =
            text.split('\n').flat_map(|line| [line.trim_end_matches([' ', '\t']), "\n"]).collect();
        trimmed.pop();
        return trimmed;
    }
    text
}

/// A body that the kernel can run. Only a script whose first line ends in CRLF has its line ends changed.
pub fn script(body: &[u8]) -> Vec<u8> {
    let mut body = body.to_vec();
    if body.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n")) {
        let is_kept = |index: &usize| !body[*index..].starts_with(b"\r\n");
        body = (0..body.len()).filter(is_kept).map(|index| body[index]).collect();
    }
    let body = String::from_utf8(body).map_or_else(|error| error.into_bytes(), |text| without_padding(text).into());
    let body = after_marker(&body, BOOTHOOK).unwrap_or(&body).trim_ascii_start();
    if body.starts_with(b"#!") { body.to_vec() } else { [b"#!/bin/sh\n", body].concat() }
}
