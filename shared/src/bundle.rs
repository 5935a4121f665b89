//! A [`NodeSpec`] as it travels: gzipped JSON, named by the digest of those bytes.

use crate::{
    digest::Digest,
    encoding::{gunzip, gzip},
    spec::NodeSpec,
    versioned::{FormatError, Versioned},
};

/// The most that a bundle may hold, before compression.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("the bundle is {0} bytes, over the limit of {MAX_BYTES}: put large files in the image")]
    TooLarge(usize),
    #[error("the bundle's digest is {found}, but user-data names {expected}: it has been changed")]
    Changed { expected: Digest, found: Digest },
    #[error("the bundle cannot be unpacked: {0}")]
    Gzip(std::io::Error),
    #[error(transparent)]
    Format(#[from] FormatError),
}

pub fn pack(spec: &NodeSpec) -> Result<Vec<u8>, BundleError> {
    let json = spec.to_json();
    if json.len() > MAX_BYTES {
        return Err(BundleError::TooLarge(json.len()));
    }
    Ok(gzip(&json))
}

pub fn unpack(bundle: &[u8], expected: &Digest) -> Result<NodeSpec, BundleError> {
    let found = Digest::of(bundle);
    if found != *expected {
        return Err(BundleError::Changed { expected: *expected, found });
    }
    Ok(NodeSpec::from_json_whole(&gunzip(bundle, MAX_BYTES).map_err(BundleError::Gzip)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_other_bytes_than_were_named() {
        assert!(matches!(unpack(b"changed", &Digest::of(b"original")), Err(BundleError::Changed { .. })));
    }

    #[test]
    fn refuses_a_bundle_that_expands_past_the_limit() {
        let bomb = gzip(&vec![b' '; MAX_BYTES + 1]);
        let error = unpack(&bomb, &Digest::of(&bomb)).unwrap_err();
        assert!(error.to_string().contains("expands past the limit"), "{error}");
    }
}
