//! `groups`, `users` and `user`: accounts, their sudo and doas rules, and their keys.

pub mod roster;
#[cfg(test)]
mod tests;

use std::fmt;

use self::roster::Entry;
use super::{ssh, write_files};
use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage, Standing},
    op::{Edit, Op},
};

pub const MODULE: Module =
    Module::new("users_groups", Stage::Network, Frequency::Instance, &["users", "user", "groups"], plan);

/// Container Linux applies its users at every boot. The default user is not one of them, and may have been removed.
pub const CONTAINER_LINUX: Module = Module::new("coreos_users", Stage::Network, Frequency::Always, &[], again)
    .standing(Standing::After("users_groups"));

/// Each key, and the option of `useradd` that takes its value.
const OPTIONS: [(&str, &str); 8] = [
    ("expiredate", "--expiredate"),
    ("gecos", "--comment"),
    ("homedir", "--home-dir"),
    ("inactive", "--inactive"),
    ("primary_group", "--gid"),
    ("selinux_user", "--selinux-user"),
    ("shell", "--shell"),
    ("uid", "--uid"),
];
const SWITCHES: [(&str, &str); 3] =
    [("no_log_init", "--no-log-init"), ("no_user_group", "--no-user-group"), ("system", "--system")];
/// The keys that also have a spelling with hyphens.
#[rustfmt::skip]
const KEYS: [&str; 12] = [
    "create_groups", "hashed_passwd", "lock_passwd", "no_create_home", "no_log_init", "no_user_group",
    "plain_text_passwd", "primary_group", "selinux_user", "ssh_authorized_keys", "ssh_import_id", "ssh_redirect_user",
];
const SUDOERS_FOLDER: &str = "/etc/sudoers.d";
const SUDOERS: &str = "/etc/sudoers.d/90-cloud-init-users";

#[derive(Clone)]
pub enum AccountOp {
    Group(String),
    User(User),
    Join { group: String, user: String },
}

#[derive(Clone)]
pub struct User {
    pub name: String,
    /// For `useradd`. An account that exists keeps what it has.
    pub options: Vec<String>,
    /// To be made first, if they are missing.
    pub groups: Vec<String>,
    /// Whether the document makes a group of the user's name, which `useradd` would refuse to make again.
    pub has_own_group: bool,
    /// A hash, for a new account only.
    pub first_hash: Option<String>,
    pub password: Option<Password>,
    pub is_locked: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    Text(String),
    Hash(String),
    Random,
}

impl fmt::Display for AccountOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(name) => write!(f, "add the group {name}"),
            Self::Join { group, user } => write!(f, "put {user} in the group {group}"),
            Self::User(user) => {
                let has_password = if user.first_hash.is_some() || user.password.is_some() { "set" } else { "not set" };
                let lock = if user.is_locked { ", locked" } else { "" };
                write!(f, "add the user {} ({}; password {has_password}{lock})", user.name, user.options.join(" "))
            }
        }
    }
}

/// Accounts come first, then whatever needs them. One user's failure does not cost the others their logins.
fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let (mut ops, mut joins, mut keys, mut made) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let join = |(group, user): (String, String)| Op::Account(AccountOp::Join { group, user });
    match groups(&config.get("groups")) {
        Ok(groups) => {
            for (name, mut members) in groups {
                members.sort();
                joins.extend(members.into_iter().map(|user| (name.clone(), user)));
                if !made.contains(&name) {
                    ops.push(Op::Account(AccountOp::Group(name.clone())));
                    made.push(name);
                }
            }
        }
        Err(error) => {
            config.get("groups").settle();
            ops.push(Op::Fail(error));
        }
    }
    roster::with(config, facts, |entries| {
        let default = entries.iter().find(|entry| entry.is_default).map(|entry| entry.name.as_str());
        let is_the_images = |(_, user): &mut (String, String)| entries.iter().all(|entry| entry.name != *user);
        ops.extend(joins.extract_if(.., is_the_images).map(join));
        for entry in entries {
            match account(entry, &made, facts).and_then(|account| Ok((account, logins(entry, default, config, facts)?)))
            {
                Ok((account, logins)) => {
                    ops.push(Op::Sequence(account));
                    keys.extend(logins);
                }
                Err(error) => {
                    entry.settle();
                    ops.push(Op::Fail(error));
                }
            }
        }
        Ok(())
    })?;
    let ops: Vec<_> = ops
        .into_iter()
        .chain(joins.into_iter().map(join))
        .chain(write_files::write_waiting(config, false))
        .chain(keys)
        .collect();
    Ok(if ops.is_empty() { ops } else { vec![Op::Each(ops)] })
}

/// A faulty entry is `users_groups`'s to report.
fn again(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    if !facts.container_linux {
        return Ok(Vec::new());
    }
    let user = |entry: &Entry<'_>| Ok([account(entry, &[], facts)?, logins(entry, None, config, facts)?].concat());
    let users = |entries: &[Entry<'_>]| {
        Ok(entries
            .iter()
            .filter(|entry| !entry.is_default)
            .flat_map(|entry| -> Result<_> { user(entry) })
            .map(Op::Sequence)
            .collect())
    };
    Ok(vec![Op::Each(roster::with(config, facts, users).unwrap_or_default())])
}

fn groups(field: &Field<'_>) -> Result<Vec<(String, Vec<String>)>> {
    let mut groups = Vec::new();
    for item in field.one_or_more() {
        if item.is_map() {
            for (name, members) in item.entries()? {
                groups.push((checked(name, &item)?, roster::names(&members)?));
            }
        } else {
            for name in roster::names(&item)? {
                groups.push((checked(&name, &item)?, Vec::new()));
            }
        }
    }
    Ok(groups)
}

/// A name goes into command lines, `sudoers` and the input of `chpasswd`.
pub fn checked(name: &str, field: &Field<'_>) -> Result<String> {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || [':', ',', '/'].contains(&c);
    if name.is_empty() || name.starts_with('-') || name.contains(is_odd) {
        return Err(field.error("has a name that no account can have"));
    }
    Ok(name.to_owned())
}

/// A password goes to `chpasswd` as one line.
pub fn secret(field: &Field<'_>) -> Result<Option<String>> {
    let text = field.text()?.map(|text| text.trim_end_matches('\n'));
    if text.is_some_and(|text| text.contains('\n')) {
        return Err(field.error("must be one line"));
    }
    Ok(text.map(String::from))
}

fn account(entry: &Entry<'_>, declared_groups: &[String], facts: &Facts) -> Result<Vec<Op>> {
    let name = checked(&entry.name, &entry.origin)?;
    let (mut options, mut groups) = (Vec::new(), entry.groups()?);
    for (key, option) in OPTIONS {
        let value = entry.get(key).text()?.filter(|value| !value.is_empty());
        options.extend(value.into_iter().flat_map(|value| [option.to_owned(), value.to_owned()]));
    }
    if !groups.is_empty() {
        options.extend(["--groups".to_owned(), groups.join(",")]);
    }
    options.extend(SWITCHES.iter().filter(|(key, _)| entry.get(key).flag(false)).map(|(_, switch)| switch.to_string()));
    options.push(if entry.has_home() { "--create-home" } else { "--no-create-home" }.into());

    let primary = entry.get("primary_group").text()?;
    groups.extend(primary.map(String::from));
    groups.retain(|group| group.parse::<u32>().is_err());
    if !entry.get("create_groups").flag(true) {
        groups.clear();
    }
    let has_own_group = primary.is_none()
        && !entry.get("no_user_group").flag(false)
        && (groups.contains(&name) || declared_groups.contains(&name));
    let (hash, text) = (secret(&entry.get("hashed_passwd"))?, secret(&entry.get("plain_text_passwd"))?);
    let (first_hash, password) = (secret(&entry.get("passwd"))?, hash.map(Password::Hash).or(text.map(Password::Text)));
    let lock = entry.get("lock_passwd");
    let is_locked = if lock.value().is_some_and(|value| value.boolean().is_none()) {
        lock.warn("is neither true nor false, so the password is locked");
        true
    } else {
        lock.flag(!(facts.container_linux && first_hash.is_some()))
    };
    for key in ["ssh_import_id", "snapuser", "coreos_ssh_import_github", "coreos_ssh_import_url"] {
        entry.get(key).unsupported();
    }
    entry.get("name");

    let rules = [sudo(&name, &entry.get("sudo"))?, doas(&name, &entry.get("doas"))?].concat();
    let user = User { name, options, groups, has_own_group, first_hash, password, is_locked };
    Ok([Op::Account(AccountOp::User(user))].into_iter().chain(rules).collect())
}

fn logins(entry: &Entry<'_>, default: Option<&str>, config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let (own, redirect) = (entry.get("ssh_authorized_keys"), entry.get("ssh_redirect_user"));
    let is_redirected = redirect.text()? == Some("default") || redirect.flag(false);
    let mut keys = ssh::keys(&own)?;
    if facts.container_linux && entry.name == "core" {
        keys.extend([facts.instance.public_keys(), ssh::keys(&config.get("ssh_authorized_keys"))?].concat());
    }
    if !entry.has_home() && (is_redirected || !keys.is_empty()) {
        return Err(entry.origin.error("has SSH keys, but `system` or `no_create_home` leaves no home for them"));
    }
    if !is_redirected {
        return Ok((own.is_present() || !keys.is_empty())
            .then(|| ssh::authorize(&entry.name, keys, None))
            .into_iter()
            .collect());
    }
    if own.is_present() {
        return Err(redirect.error("cannot go with `ssh_authorized_keys`"));
    }
    let keys = facts.instance.public_keys();
    let Some(default) = default.filter(|_| !keys.is_empty()) else {
        redirect.warn("needs a default user and a key pair, and has no effect");
        return Ok(Vec::new());
    };
    Ok(vec![ssh::authorize(&entry.name, keys, Some(ssh::redirection(ssh::REDIRECTION, &entry.name, default)))])
}

fn sudo(user: &str, field: &Field<'_>) -> Result<Vec<Op>> {
    let is_false = |rule: &Field<'_>| rule.value().is_some_and(|value| value.bare_boolean() == Some(false));
    let mut rules = String::new();
    for rule in field.one_or_more() {
        match rule.text()?.filter(|text| !text.is_empty()) {
            _ if is_false(&rule) => rule.deprecated("null"),
            Some(_) if rule.value().is_some_and(|value| value.bare_boolean().is_some()) => {
                return Err(rule.error("must be a rule, such as \"ALL=(ALL) NOPASSWD:ALL\""));
            }
            Some(text) => rules += &format!("{user} {text}\n"),
            None => {}
        }
    }
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let include = |old: Option<&str>| {
        let includes = |line: &str| {
            matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["#includedir" | "@includedir", folder]
                if folder.trim_end_matches('/') == SUDOERS_FOLDER)
        };
        let old = old.unwrap_or_default();
        (!old.lines().any(includes)).then(|| format!("{old}\n#includedir {SUDOERS_FOLDER}\n"))
    };
    Ok(vec![
        Op::Edit(Edit { mode: 0o440, ..Edit::new("/etc/sudoers", format!("include {SUDOERS_FOLDER}"), include) }),
        append_once(SUDOERS, user, &rules),
        Op::Mode { path: SUDOERS_FOLDER.into(), mode: 0o750 },
    ])
}

fn doas(user: &str, field: &Field<'_>) -> Result<Vec<Op>> {
    let rules = field.texts()?;
    let is_about_user = |rule: &String| {
        let mut words = rule.split_whitespace();
        matches!(words.next(), Some("permit" | "deny"))
            && words.take_while(|word| !["as", "cmd"].contains(word)).last() == Some(user)
    };
    if !rules.iter().all(is_about_user) {
        field.warn("has a rule that does not permit or deny this user, so none is written");
        return Ok(Vec::new());
    }
    Ok((!rules.is_empty())
        .then(|| append_once("/etc/doas.conf", user, &(rules.join("\n") + "\n")))
        .into_iter()
        .collect())
}

fn append_once(path: &str, user: &str, rules: &str) -> Op {
    let block = format!("\n# User rules for {user}\n{rules}");
    let append = move |old: Option<&str>| {
        let old = old.unwrap_or("# Written by berth-agent, from the instance's cloud-config.\n");
        (!old.contains(&block)).then(|| format!("{old}{block}"))
    };
    Op::Edit(Edit { mode: 0o440, ..Edit::new(path, format!("add the rules for {user}"), append) })
}
