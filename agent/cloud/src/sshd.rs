//! OpenSSH's files, as text: `authorized_keys` and `sshd_config`.

use base64::prelude::*;
use berth_shared::digest::Digest;

use crate::read;

pub const CONFIG: &str = "/etc/ssh/sshd_config";
pub const DROP_IN: &str = "/etc/ssh/sshd_config.d/50-cloud-init.conf";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key<'a> {
    pub options: &'a str,
    pub kind: &'a str,
    pub blob: &'a str,
    pub comment: &'a str,
}

impl<'a> Key<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let line = Some(line.trim()).filter(|line| !line.starts_with('#'))?;
        Self::without_options(line).or_else(|| {
            let (options, rest) = line.split_at(options_end(line)?);
            Some(Self { options, ..Self::without_options(rest.trim_start())? })
        })
    }

    fn without_options(text: &'a str) -> Option<Self> {
        let (kind, rest) = text.split_once(char::is_whitespace)?;
        let (blob, comment) = rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), ""));
        let is_kind = ["ssh-", "ecdsa-", "sk-"].iter().any(|family| kind.starts_with(family))
            || ["rsa", "ecdsa", "ed25519"].contains(&kind);
        is_kind.then_some(Self { options: "", kind, blob, comment: comment.trim_start() })
    }

    fn line(&self) -> String {
        let words = [self.options, self.kind, self.blob, self.comment];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> Option<String> {
        let blob = read::base64(self.blob.as_bytes())?;
        let hash = BASE64_STANDARD_NO_PAD.encode(hex::decode(Digest::of(&blob).to_string()).ok()?);
        let (bits, name) = match self.kind.split_once("nistp") {
            Some((_, size)) => (size.get(..3)?.parse().ok()?, "ECDSA"),
            None if self.kind.contains("ed25519") => (256, "ED25519"),
            None if self.kind == "ssh-rsa" => (modulus_bits(&blob)?, "RSA"),
            None => return Some(format!("SHA256:{hash} {} ({})", self.comment, self.kind)),
        };
        Some(format!("{bits} SHA256:{hash} {} ({name})", self.comment))
    }
}

/// The modulus is the third of the blob's length-prefixed fields.
fn modulus_bits(mut blob: &[u8]) -> Option<usize> {
    let mut field = blob;
    for _ in 0..3 {
        let (length, rest) = blob.split_first_chunk()?;
        (field, blob) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    }
    let first = field.iter().position(|byte| *byte != 0)?;
    Some((field.len() - first) * 8 - field[first].leading_zeros() as usize)
}

/// Options end at the first blank outside quotes.
fn options_end(line: &str) -> Option<usize> {
    let (mut is_quoted, mut previous) = (false, ' ');
    line.find(|character: char| {
        is_quoted ^= character == '"' && previous != '\\';
        previous = character;
        !is_quoted && character.is_whitespace()
    })
}

/// A key that is there already is replaced where it stands. `options`, if given, replace each new key's own.
pub fn authorize(old: &str, keys: &[String], options: Option<&str>) -> String {
    let mut lines: Vec<_> = old.lines().map(String::from).collect();
    for key in keys.iter().flat_map(|text| text.lines()).filter_map(Key::parse) {
        let new = Key { options: options.unwrap_or(key.options), ..key }.line();
        let mut same =
            lines.iter_mut().filter(|line| Key::parse(line).is_some_and(|old| old.blob == key.blob)).peekable();
        if same.peek().is_some() {
            same.for_each(|line| line.clone_from(&new));
        } else {
            lines.push(new);
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// The first of `AuthorizedKeysFile`'s files that is this user's alone.
pub fn keys_file(config: &str, user: &str, home: &str) -> String {
    let patterns = settings(config).find(|(name, _)| name.eq_ignore_ascii_case("AuthorizedKeysFile"));
    let is_personal = |pattern: &&str| {
        *pattern != "none" && (!pattern.starts_with('/') || pattern.contains("%u") || pattern.contains("%h"))
    };
    let pattern = patterns.and_then(|(_, patterns)| patterns.split_whitespace().find(is_personal));
    let path = pattern.unwrap_or(".ssh/authorized_keys").replace("%h", home).replace("%u", user).replace("%%", "%");
    if path.starts_with('/') { path } else { format!("{}/{path}", home.trim_end_matches('/')) }
}

/// Where settings go: a file of their own, if the main one includes such files.
pub fn settings_file(config: &str) -> &'static str {
    let includes =
        |(name, value): (&str, &str)| name == "Include" && value.starts_with("/etc/ssh/sshd_config.d/*.conf");
    if settings(config).any(includes) { DROP_IN } else { CONFIG }
}

/// Sets an option for everyone: `Match` blocks stay as they are. One that `repeats` is added beside its other values.
pub fn set(config: &str, name: &str, value: &str, repeats: bool) -> String {
    let mut lines: Vec<_> = config.lines().map(String::from).collect();
    let global = lines.iter().position(|line| is_match(line)).unwrap_or(lines.len());
    let mut is_set = false;
    for line in lines[..global].iter_mut().filter(|_| !repeats) {
        let Some((_, old)) = setting(line).filter(|(old, _)| old.eq_ignore_ascii_case(name)) else { continue };
        is_set = true;
        if old != value {
            *line = format!("{name} {value}");
        }
    }
    if !is_set {
        lines.insert(global, format!("{name} {value}"));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn settings(config: &str) -> impl Iterator<Item = (&str, &str)> {
    config.lines().take_while(|line| !is_match(line)).filter_map(setting)
}

fn is_match(line: &str) -> bool {
    setting(line).is_some_and(|(name, _)| name.eq_ignore_ascii_case("Match"))
}

fn setting(line: &str) -> Option<(&str, &str)> {
    let separators = [' ', '\t', '='];
    let (name, value) = line.trim().split_once(separators)?;
    Some((name, value.trim_start_matches(separators)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_merged_by_their_blob_and_other_lines_stay() {
        let old = "# mine\ncommand=\"a \\\" b\" ssh-rsa AAAA old\nssh-ed25519 BBBB kept\n";
        let keys = ["ssh-rsa AAAA new name".into(), "from=\"x\" ssh-rsa CCCC\n".into(), "nonsense".into()];
        let merged = authorize(old, &keys, None);
        assert_eq!(merged, "# mine\nssh-rsa AAAA new name\nssh-ed25519 BBBB kept\nfrom=\"x\" ssh-rsa CCCC\n");
        assert_eq!(authorize(&merged, &keys, None), merged);
        assert_eq!(authorize("", &keys[1..], Some("no-pty")), "no-pty ssh-rsa CCCC\n");
    }

    #[test]
    fn the_keys_file_is_the_first_that_is_the_users_own() {
        let file = |config| keys_file(config, "ann", "/home/ann");
        assert_eq!(file("#AuthorizedKeysFile x"), "/home/ann/.ssh/authorized_keys");
        assert_eq!(file("AuthorizedKeysFile /etc/ssh/all /etc/ssh/keys/%u"), "/etc/ssh/keys/ann");
        assert_eq!(file("Match User bob\n AuthorizedKeysFile /x/%u"), "/home/ann/.ssh/authorized_keys");
    }

    #[test]
    fn a_setting_never_lands_in_a_match_block() {
        let config = "#Pw no\nMatch User bob\n  Pw no\n";
        assert_eq!(set(config, "Pw", "yes", false), "#Pw no\nPw yes\nMatch User bob\n  Pw no\n");
        assert_eq!(set("pw=no\n", "Pw", "yes", false), "Pw yes\n");
        assert_eq!(set("Cert a\n", "Cert", "b", true), "Cert a\nCert b\n");
    }

    #[test]
    fn fingerprints_are_those_of_ssh_keygen() {
        let fingerprint = |line| Key::parse(line).unwrap().fingerprint().unwrap();
        let ed25519 = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINx6pUgUHl4rkyI0PC+qvknYkSLbV/MV8kXrY4vZNLZx test";
        assert_eq!(fingerprint(ed25519), "256 SHA256:ZQUaX/BgCmYiYHGr1AG+9ypWqnu1OmwIh6DZU26xkh0 test (ED25519)");
        let rsa = "ssh-rsa AAAAB3NzaC1yc2EAAAADAQABAAAAgQDL7Vl4mGfq9IjMXofVDReSvHTa2Urlm8ODi34qnoND\
                   XVlj+ypcabldpZuqFkga5jdXxcmPBeSv9PU/7VWhRvz0iEsr7EXMzXLM/3XYI9guiIdYJ3BdcOxc6Wiz\
                   ACvQgSIKyJAquMTqmeUuDobtMyHw3+YBlinGvPd/ezdoLzYBmw== test";
        assert_eq!(fingerprint(rsa), "1024 SHA256:vZIbXI7fVY3PzsdqZ31WbuEF+Vwi7K8TDxvUkFeeFLc test (RSA)");
    }
}
