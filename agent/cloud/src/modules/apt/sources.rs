//! `apt.sources`: a line for apt, a PPA, or a key, each under a name.

use regex_lite::Regex;

use crate::{
    field::{Field, Result},
    op::{File, Op},
    read,
    system::{SystemOp, provide, sorted},
    template,
};

pub const TRUSTED: &str = "/etc/apt/trusted.gpg.d";
/// Keys here vouch only for the source that names them.
const NAMED: &str = "/etc/apt/cloud-init.gpg.d";

pub struct Source {
    /// For messages.
    field: String,
    filename: String,
    line: Option<String>,
    key: Option<Key>,
    append: bool,
    /// Matches what goes to add-apt-repository.
    shorthand: Regex,
}

pub enum Key {
    Keyring(Vec<u8>),
    Fetch { id: String, server: String },
}

pub fn read(sources: &Field<'_>, shorthand: &Field<'_>) -> Result<Vec<Source>> {
    let shorthand =
        Regex::new(shorthand.text_or(r"^[\w-]+:\w")?).map_err(|_| shorthand.error("must be a regular expression"))?;
    let entries = if sources.is_list() {
        sources.items()?.into_iter().map(|entry| ("cloud_config_sources.list", entry)).collect()
    } else {
        sorted(sources)?
    };
    let source = |(name, entry): (&str, Field<'_>)| {
        Ok(Source {
            field: entry.path().into(),
            filename: entry.map()?.get("filename").text()?.unwrap_or(name).into(),
            line: entry.get("source").text()?.map(String::from),
            key: Key::read(&entry)?,
            append: entry.get("append").flag(true),
            shorthand: shorthand.clone(),
        })
    };
    entries.into_iter().map(source).collect()
}

impl Source {
    pub fn add(&self, variables: &mut serde_json::Value) -> Result<Vec<Op>, String> {
        let is_named =
            self.line.as_ref().is_some_and(|line| line.contains("$KEY_FILE") || line.contains("${KEY_FILE}"));
        let mut ops = Vec::new();
        if let Some(key) = &self.key {
            let stem = std::path::Path::new(&self.filename).file_stem().unwrap_or_default().display();
            let path = format!("{}/{stem}.gpg", if is_named { NAMED } else { TRUSTED });
            ops = key.save(&path);
            variables["KEY_FILE"] = path.into();
        } else if is_named {
            return Err(format!("`{}` uses $KEY_FILE, but has no `key` or `keyid`", self.field));
        }
        let Some(line) = &self.line else { return Ok(ops) };
        let line = template::render(line, variables).map_err(|fault| format!("in `{}.source`, {fault}", self.field))?;
        if self.shorthand.is_match(&line) {
            ops.push(provide("add-apt-repository", &["software-properties-common".into()]));
            let program = crate::op::Program::new(["add-apt-repository", "--yes", "--no-update", &line]);
            // A private archive's URL holds its password.
            ops.push(Op::Run(if line.contains('@') {
                program.label(format!("add-apt-repository for `{}`", self.field))
            } else {
                program
            }));
            return Ok(ops);
        }
        let folder = if self.filename.starts_with('/') { "" } else { "/etc/apt/sources.list.d/" };
        let path = format!("{folder}{}.list", self.filename.strip_suffix(".list").unwrap_or(&self.filename));
        ops.push(Op::Write(File { append: self.append, ..File::new(path, line + "\n", 0o644) }));
        Ok(ops)
    }
}

impl Key {
    pub fn read(entry: &Field<'_>) -> Result<Option<Self>> {
        let (key, id) = (entry.get("key"), entry.get("keyid"));
        let server = entry.get("keyserver").text_or("keyserver.ubuntu.com")?.into();
        if let Some(armour) = key.text()? {
            let keyring = dearmour(armour);
            if keyring.is_none() {
                key.warn("is not a PGP public key block, and is left out");
            }
            return Ok(Some(Self::Keyring(keyring.unwrap_or_default())));
        }
        Ok(id.text()?.map(|id| Self::Fetch { id: id.into(), server }))
    }

    pub fn save(&self, path: &str) -> Vec<Op> {
        match self {
            Self::Keyring(bytes) if bytes.is_empty() => Vec::new(),
            Self::Keyring(bytes) => vec![Op::write(path, bytes.as_slice(), 0o644)],
            Self::Fetch { id, server } => vec![
                provide("gpg", &["gnupg".into()]),
                SystemOp::FetchKey { id: id.clone(), server: server.clone(), path: path.into() }.into(),
            ],
        }
    }
}

/// What `gpg --dearmor` gives: the base64 of each block, without its headers and checksum.
fn dearmour(armour: &str) -> Option<Vec<u8>> {
    let blocks = armour.split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1).map(|block| {
        let (body, _) = block.split_once("-----END PGP")?;
        let is_checksum = |line: &str| line.len() == 5 && line.starts_with('=');
        let lines = body.lines().map(str::trim).filter(|line| !line.contains(':') && !is_checksum(line));
        read::base64(lines.collect::<String>().as_bytes())
    });
    Some(blocks.collect::<Option<Vec<_>>>()?.concat()).filter(|bytes| !bytes.is_empty())
}
