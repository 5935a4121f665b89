//! What systemd calls the unit that mounts a path.

use std::fmt::Write;

const MOST_NAME_BYTES: usize = 255;

/// As `systemd-escape --path --suffix=mount` gives it.
pub fn unit_name(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() {
        return "-.mount".into();
    }
    let mut name = String::new();
    for byte in parts.join("/").bytes() {
        match byte {
            b'/' => name.push('-'),
            b'.' if !name.is_empty() => name.push('.'),
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b':' | b'_' => name.push(byte.into()),
            _ => write!(name, "\\x{byte:02x}").expect("writing to a string"),
        }
    }
    name + ".mount"
}

pub fn fits_a_unit_name(path: &str) -> bool {
    unit_name(path).len() <= MOST_NAME_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    // UNIT-1. The right-hand sides are what systemd-escape prints.
    #[test]
    fn mount_units_are_named_as_systemd_names_them() {
        for (path, name) in [
            ("/var/lib/etcd", "var-lib-etcd.mount"),
            ("/srv/my-data", r"srv-my\x2ddata.mount"),
            ("//srv/./a.b//", "srv-a.b.mount"),
            ("/.hidden/two words", r"\x2ehidden-two\x20words.mount"),
            ("/é", r"\xc3\xa9.mount"),
            ("/", "-.mount"),
        ] {
            assert_eq!(unit_name(path), name);
        }
    }
}
