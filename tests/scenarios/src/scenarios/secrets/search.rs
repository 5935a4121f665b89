//! Looks for secrets in bytes, and in whatever those hide in hex, base64 and gzip, one inside another.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
};

use anyhow::{Context, Result};
use base64::{
    alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::*,
};
use flate2::read::GzDecoder;

/// A secret is known by this many of its bytes.
const PIECE: usize = 16;
const DEPTH: u32 = 6;
const GZIP: [u8; 3] = [0x1f, 0x8b, 8];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The names of secrets, by a piece of each.
#[derive(Default)]
pub struct Secrets(BTreeMap<Vec<u8>, String>);

impl Secrets {
    /// Of a PEM key, a piece of its private numbers. Of anything else, its end.
    pub fn add(&mut self, name: impl Into<String>, secret: &[u8]) -> Result<()> {
        let name = name.into();
        let piece = match String::from_utf8_lossy(secret).split_once("PRIVATE KEY-----") {
            Some((_, rest)) => {
                let der = BASE64.decode(String::from_iter(rest.lines().take_while(|line| !line.starts_with('-'))))?;
                let is_rsa = der.len() > 500;
                der.get(if is_rsa { der.len() / 2 } else { 32 }..).and_then(<[u8]>::first_chunk::<PIECE>).copied()
            }
            None => secret.last_chunk().copied(),
        };
        self.0.entry(piece.with_context(|| format!("{name} is too short to look for"))?.into()).or_insert(name);
        Ok(())
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.0.values().map(String::as_str).collect()
    }

    pub fn found_in(&self, bytes: &[u8]) -> BTreeSet<&str> {
        // Two bytes rule out nearly every place, which keeps an unoptimised build quick.
        let (mut starts, start) =
            (vec![false; 1 << 16], |piece: &[u8]| usize::from(piece[0]) << 8 | usize::from(piece[1]));
        self.0.keys().for_each(|piece| starts[start(piece)] = true);
        let (mut found, mut layers) = (BTreeSet::new(), vec![(bytes.to_vec(), DEPTH)]);
        while let Some((layer, depth)) = layers.pop() {
            let likely = layer.windows(PIECE).filter(|window| starts[start(window)]);
            found.extend(likely.filter_map(|window| Some(self.0.get(window)?.as_str())));
            if depth > 0 {
                layers.extend(hidden_in(&layer).into_iter().map(|inner| (inner, depth - 1)));
            }
        }
        found
    }
}

fn hidden_in(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut inner = Vec::new();
    for (offset, _) in bytes.windows(GZIP.len()).enumerate().filter(|(_, window)| *window == GZIP) {
        let mut unpacked = Vec::new();
        // What comes out before an error counts too.
        GzDecoder::new(&bytes[offset..]).read_to_end(&mut unpacked).ok();
        inner.push(unpacked);
    }
    let unwrapped = String::from_utf8_lossy(bytes).replace("\\n", "").replace(['\n', '\r'], "");
    let runs = unwrapped.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    for run in runs.filter(|run| run.len() > PIECE * 4 / 3).collect::<BTreeSet<_>>() {
        // A word may have run into it, so it can begin anywhere in a group of four.
        for rest in (0..4).map(|skipped| &run[skipped..]) {
            inner.extend(BASE64.decode(&rest[..rest.len() - usize::from(rest.len() % 4 == 1)]));
        }
        for digits in run.split(|byte| !byte.is_ascii_hexdigit()).filter(|digits| digits.len() >= 2 * PIECE) {
            let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
            inner.extend([digits, &digits[1..]].map(|digits| digits.chunks(2).filter_map(byte).collect()));
        }
    }
    inner
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gzip::gzip;

    #[test]
    fn a_secret_is_found_in_every_form_and_only_there() {
        let (key, other) = (rcgen::KeyPair::generate().unwrap(), rcgen::KeyPair::generate().unwrap());
        let samples = [("token", "0123456789-ghijkl".to_owned()), ("key", key.serialize_pem())];
        let mut secrets = Secrets::default();
        samples.iter().for_each(|(name, secret)| secrets.add(*name, secret.as_bytes()).unwrap());

        let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
        for (name, plain) in &samples {
            let packed = base64(&gzip(plain.as_bytes()).unwrap());
            let wrapped = Vec::from_iter(packed.as_bytes().chunks(20).map(String::from_utf8_lossy)).join("\n");
            let hex = plain.bytes().map(|byte| format!("{byte:02x}")).collect();
            let nested = base64(&gzip(format!("{{\"content\": \"{packed}\"}}").as_bytes()).unwrap());
            for form in [plain.clone(), format!("{plain:?}"), base64(plain.as_bytes()), hex, packed, wrapped, nested] {
                for before in ["", "a", "ab", "abc\n", "key="] {
                    let text = format!("{before}{form}\nand so on");
                    assert_eq!(secrets.found_in(text.as_bytes()), [*name].into(), "{text}");
                }
            }
        }
        assert_eq!(secrets.found_in(&key.serialize_der()), ["key"].into());
        assert_eq!(secrets.found_in((other.serialize_pem() + &key.public_key_pem()).as_bytes()), [].into());
    }
}
