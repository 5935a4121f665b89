//! The agent binary that a cluster ships. It is read and checked here, and never run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_model::Architecture;
use berth_shared::digest::Digest;

use super::{cache::Cache, files};
use crate::error::Problem;

const NAME: &str = "berth-agent";

/// Enough for the ELF header and the program headers that follow it.
const HEAD_BYTES: usize = 64 << 10;

pub fn beside_the_cli(wanted: Architecture) -> Option<PathBuf> {
    let cli = std::env::current_exe().and_then(std::fs::canonicalize).ok()?;
    let candidates = [format!("{NAME}-{}", wanted.name()), NAME.to_owned()].map(|name| cli.with_file_name(name));
    candidates.into_iter().find(|path| files::read(path, HEAD_BYTES).is_ok_and(|head| check(&head) == Ok(wanted)))
}

/// Copies the file into the cache.
pub fn adopt(cache: &Cache, path: &Path) -> Result<(Architecture, Digest)> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Problem::invalid(format!("{} cannot be the agent: {cause}", path.display()))
            .remedy("pass berth lock --agent a statically linked berth-agent for Linux")
    };
    let head = files::read(path, HEAD_BYTES).map_err(|error| refuse(&error))?;
    Ok((check(&head).map_err(|cause| refuse(&cause))?, cache.add(path)?))
}

fn check(head: &[u8]) -> Result<Architecture, &'static str> {
    const CLASS_64_LITTLE_ENDIAN: usize = 0x0102;
    const X86_64: usize = 62;
    const AARCH64: usize = 183;
    const INTERPRETER: usize = 3;

    let number = |offset: usize, length: usize| {
        let bytes = head.get(offset..).and_then(|rest| rest.get(..length)).ok_or("its ELF headers are cut short")?;
        Ok::<_, &str>(bytes.iter().rfold(0, |value, byte| value << 8 | usize::from(*byte)))
    };
    if !head.starts_with(b"\x7fELF") {
        return Err("it is not an ELF program");
    }
    let architecture = match (number(4, 2)?, number(18, 2)?) {
        (CLASS_64_LITTLE_ENDIAN, X86_64) => Architecture::Amd64,
        (CLASS_64_LITTLE_ENDIAN, AARCH64) => Architecture::Arm64,
        _ => return Err("it is built for neither x86-64 nor arm64"),
    };
    let (entry_point, table, entry_size, entries) = (number(24, 8)?, number(32, 8)?, number(54, 2)?, number(56, 2)?);
    if entry_point == 0 {
        return Err("it is a library, not a program");
    }
    for index in 0..entries {
        if number(table.saturating_add(index * entry_size), 4)? == INTERPRETER {
            return Err("it is dynamically linked, so it would depend on the image's libraries");
        }
    }
    Ok(architecture)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A header, then two program headers.
    fn program(edits: &[(usize, u8)]) -> Vec<u8> {
        let mut bytes = b"\x7fELF\x02\x01".to_vec();
        bytes.resize(64 + 2 * 56, 0);
        for (offset, value) in [(18, 62), (24, 1), (32, 64), (54, 56), (56, 2), (64, 1), (120, 1)].iter().chain(edits) {
            bytes[*offset] = *value;
        }
        bytes
    }

    #[test]
    fn only_a_static_program_for_ec2_passes() {
        assert_eq!(check(&program(&[])), Ok(Architecture::Amd64));
        assert_eq!(check(&program(&[(18, 183)])), Ok(Architecture::Arm64));
        for (bytes, cause) in [
            (b"#!/bin/sh\n".to_vec(), "not an ELF"),
            (program(&[(18, 243)]), "x86-64"),
            (program(&[(4, 1)]), "x86-64"),
            (program(&[(24, 0)]), "library"),
            (program(&[(120, 3)]), "dynamically linked"),
            (program(&[(39, 255)]), "cut short"),
            (program(&[])[..100].to_vec(), "cut short"),
        ] {
            assert!(check(&bytes).unwrap_err().contains(cause), "{cause}");
        }
    }
}
