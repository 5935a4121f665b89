//! `write_files`. A file whose owner does not exist yet waits until the users, and then the packages, are there.

use std::fmt;

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage, Standing},
    op::{File, Op, Owner},
    read,
};

const KEYS: &[&str] = &["write_files"];
pub const MODULE: Module =
    Module::new("write_files", Stage::Network, Frequency::Instance, KEYS, |config, facts| plan(config, facts, false));
pub const DEFERRED: Module =
    Module::new("write_files_deferred", Stage::Final, Frequency::Instance, KEYS, |config, facts| {
        plan(config, facts, true)
    });
pub const WAITING: Module = Module::new("write_files_waiting", Stage::Final, Frequency::Always, &[], last_call)
    .standing(Standing::After("package_update_upgrade_install"));

#[derive(Clone)]
pub enum FileOp {
    Write {
        file: File,
        source: Option<Source>,
        may_wait: bool,
    },
    /// Writes the waiting files whose owners now exist. At the last call, any other is an error.
    WriteWaiting {
        is_last_call: bool,
    },
}

#[derive(Clone)]
pub struct Source {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// Whether the file has a content to fall back on.
    pub has_fallback: bool,
}

impl fmt::Display for FileOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write { file, source: None, .. } => file.fmt(f),
            Self::Write { file, .. } => write!(f, "{file}, from its source if that can be fetched"),
            Self::WriteWaiting { .. } => f.write_str("write any file that waited for its owner"),
        }
    }
}

/// The operation for a point at which new accounts may have appeared, if any file could be waiting for one.
pub fn write_waiting(config: &Field<'_>, is_last_call: bool) -> Option<Op> {
    let entries = config.get("write_files").items().unwrap_or_default();
    let could_wait =
        |entry: &Field<'_>| !entry.get("defer").flag(false) && owner(entry).is_ok_and(|owner| !owner.is_root());
    entries.iter().any(could_wait).then_some(Op::File(FileOp::WriteWaiting { is_last_call }))
}

fn last_call(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    Ok(write_waiting(config, true).into_iter().collect())
}

fn plan(config: &Field<'_>, facts: &Facts, deferred: bool) -> Result<Vec<Op>> {
    let (mut ops, mut room) = (Vec::new(), read::MAX_BYTES);
    for entry in config.get("write_files").items()?.iter().filter(|entry| entry.get("defer").flag(false) == deferred) {
        ops.extend(write(entry, facts, !deferred, &mut room).unwrap_or_else(|error| {
            entry.settle();
            Some(Op::Fail(error))
        }));
    }
    Ok(if ops.is_empty() { ops } else { vec![Op::Each(ops)] })
}

/// `room` is how much more the files may unpack to.
fn write(entry: &Field<'_>, facts: &Facts, may_wait: bool, room: &mut usize) -> Result<Option<Op>> {
    let Some(path) = entry.map()?.get("path").text()?.filter(|path| !path.is_empty()) else {
        entry.warn("has no `path`, and is skipped");
        return Ok(None);
    };
    let file = File {
        path: absolute(path),
        content: content(&entry.get("content"), &entry.get("encoding"), room)?,
        mode: mode(&entry.get("permissions"), facts),
        owner: owner(entry)?,
        append: entry.get("append").flag(false),
    };
    let source = entry.get("source").map()?;
    let headers = source.get("headers").entries()?;
    let headers = headers.iter().map(|(name, value)| Ok((name.to_string(), value.required_text()?.to_owned())));
    let (headers, has_fallback) = (headers.collect::<Result<_>>()?, entry.get("content").value().is_some());
    let source = source.get("uri").text()?.map(|url| Source { url: url.to_owned(), headers, has_fallback });
    Ok(Some(Op::File(FileOp::Write { file, source, may_wait })))
}

/// From the root, with `.` and `..` resolved.
fn absolute(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

fn content(content: &Field<'_>, encoding: &Field<'_>, room: &mut usize) -> Result<Vec<u8>> {
    let (is_base64, is_gzip) = match encoding.text_or("")?.trim().to_lowercase().as_str() {
        "" | "text/plain" => (false, false),
        "b64" | "base64" => (true, false),
        "gz" | "gzip" => (false, true),
        "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => (true, true),
        _ => {
            encoding.warn("is none of b64, gz, gz+b64 and text/plain, so the content is written as it is");
            (false, false)
        }
    };
    let Some(value) = content.value() else { return Ok(Vec::new()) };
    let mut bytes = value.bytes().ok_or_else(|| content.error("must be text: start it with `|`"))?.to_vec();
    if is_base64 {
        bytes = read::base64(&bytes).ok_or_else(|| content.error("is not base64"))?;
    }
    if is_gzip {
        bytes =
            read::gunzip_within(&bytes, room).map_err(|cause| content.error(format!("cannot be unpacked: {cause}")))?;
    }
    Ok(bytes)
}

fn mode(permissions: &Field<'_>, facts: &Facts) -> u32 {
    let Some(value) = permissions.value() else { return 0o644 };
    let Some(mode) = (if facts.container_linux { value.octal() } else { value.mode() }) else {
        permissions.warn("is not a file mode, so 0644 is used");
        return 0o644;
    };
    if value.is_decimal() && !facts.container_linux {
        permissions.warn(format!("has no leading zero, so it is decimal and means {mode:04o}: write it as '0644' is"));
    }
    mode
}

fn owner(entry: &Field<'_>) -> Result<Owner> {
    let text = entry.get("owner").text_or("root:root")?;
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let name = |name: &str| {
        Some(name.trim().to_owned()).filter(|name| !["", "-1", "none"].contains(&name.to_lowercase().as_str()))
    };
    Ok(Owner { user: name(user), group: name(group) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    // PARSE-3
    #[test]
    fn modes_agree_quoted_or_not_and_a_decimal_one_is_flagged() {
        let yaml = "write_files:\n- {path: a, permissions: 0744}\n- {path: /x/../b, permissions: '744', owner: ann}\n\
                    - {path: /c, permissions: 644, append: yes}\n- {path: /d, defer: true}\n";
        let planned = plan(MODULE, "debian", yaml);
        let lines = ["write /a (0744, 0 bytes)", "write /b (0744, ann, 0 bytes)", "append to /c (1204, 0 bytes)"];
        assert_eq!(planned.lines(), lines);
        assert!(planned.notices[0].starts_with("`write_files[2].permissions` has no leading zero"));
        assert_eq!(plan(DEFERRED, "debian", yaml).lines(), ["write /d (0644, 0 bytes)"]);
    }

    #[test]
    fn content_is_decoded_and_a_bad_entry_costs_only_itself() {
        let packed = "H4sIAAAAAAAAA8tIzcnJBwCGphA2BQAAAA==";
        let yaml = format!(
            "write_files:\n- {{path: /a, encoding: b64, content: '*'}}\n- {{path: /b, encoding: GZ+b64, content: {packed}}}"
        );
        let planned = plan(MODULE, "debian", &yaml);
        assert_eq!(planned.lines()[0], "fail: part-001:2: `write_files[0].content` is not base64");
        assert_eq!(planned.file("/b", None).unwrap(), "hello");
    }
}
