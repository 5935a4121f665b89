//! A swap file: its size, and whether what is already at its path may be replaced.

use std::fmt;

use crate::op::Op;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Covers the signature, which ends the first page, for every page size.
pub const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct SwapFile {
    pub path: String,
    /// `None` is `auto`.
    pub size: Option<u64>,
    pub max_size: Option<u64>,
    /// Once the file is ready.
    pub then: Vec<Op>,
}

impl SwapFile {
    pub fn bytes(&self, memory: u64, free: u64) -> u64 {
        let suggested = match memory {
            _ if memory < 16 * GIB => memory.min(4 * GIB),
            _ => (memory as f64 / GIB as f64).sqrt().round() as u64 * GIB,
        };
        let cap = self.max_size.map_or(free / 4, |max_size| max_size.min(free / 10 * 9));
        self.size.unwrap_or(suggested.min(cap)) / MIB * MIB
    }
}

impl fmt::Display for SwapFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.size.map_or("sized by memory".into(), |size| format!("{} MiB", size / MIB));
        write!(f, "make the swap file {} ({size})", self.path)?;
        self.then.iter().try_for_each(|op| write!(f, "\n{op}"))
    }
}

/// A file is expendable if it starts as swap does, or with nothing but zeros.
pub fn is_expendable(head: &[u8]) -> bool {
    head.iter().all(|byte| *byte == 0) || head.chunks_exact(4096).any(|page| page.ends_with(b"SWAPSPACE2"))
}

/// `1024`, `512M`, `1.5G`, `2GB` or `2GiB`, all in powers of two.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let text = text.strip_suffix("iB").or(text.strip_suffix('B')).unwrap_or(text);
    let unit = text.chars().last().and_then(|unit| "KMGT".find(unit.to_ascii_uppercase()));
    let (number, shift) = unit.map_or((text, 0), |index| (&text[..text.len() - 1], 10 * (index + 1)));
    let number = number.trim().parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0)?;
    Some((number * (1u64 << shift) as f64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_follows_memory_and_leaves_room_on_the_disk() {
        let auto = |max_size, memory, free| {
            SwapFile { path: String::new(), size: None, max_size, then: vec![] }.bytes(memory * GIB, free * GIB) / MIB
        };
        assert_eq!([1, 8, 64].map(|memory| auto(None, memory, 100)), [1024, 4096, 8192]);
        assert_eq!([auto(None, 8, 4), auto(Some(2 * GIB), 8, 4), auto(Some(9 * GIB), 8, 1)], [1024, 2048, 921]);
    }

    #[test]
    fn sizes_are_in_powers_of_two() {
        assert_eq!(["1.5G", "1536MB", "1.5GiB", "1610612736"].map(parse_size), [Some(1536 * MIB); 4]);
        assert_eq!(["", "G", "-1", "lots", "inf", "2é"].map(parse_size), [None; 6]);
    }

    #[test]
    fn a_file_with_data_is_not_expendable() {
        assert!(is_expendable(b"") && is_expendable(&[0; 8192]));
        assert!(is_expendable(&[&[1; 4086][..], b"SWAPSPACE2"].concat()));
        assert!(!is_expendable(b"SQLite format 3\0"));
    }
}
