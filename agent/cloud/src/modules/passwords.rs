//! `password`, `chpasswd` and `ssh_pwauth`.

use std::fmt;

use super::{
    ssh::SshOp,
    users::{self, Password, roster},
};
use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
};

pub const MODULE: Module =
    Module::new("set_passwords", Stage::Network, Frequency::Instance, &["password", "chpasswd", "ssh_pwauth"], plan);

#[derive(Clone)]
pub struct SetPassword {
    pub user: String,
    pub password: Password,
    pub expire: bool,
}

impl fmt::Display for SetPassword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.password {
            Password::Text(_) => "",
            Password::Hash(_) => " from its hash",
            Password::Random => " at random, and show it on the console",
        };
        write!(f, "set the password of {}{kind}{}", self.user, if self.expire { "; expire it" } else { "" })
    }
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let (chpasswd, single) = (config.get("chpasswd").map()?, config.get("password"));
    // One faulty entry must not leave the other passwords, or sshd, as they were.
    let mut passwords: Vec<_> =
        chpasswd.get("users").one_or_more().iter().filter(|item| item.value().is_some()).map(entry).collect();
    let list = chpasswd.get("list");
    list.deprecated("chpasswd.users");
    for line in list.texts()?.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty()) {
        let pair = line.split_once(':').ok_or_else(|| list.error("has a line that is not NAME:PASSWORD"));
        passwords.push(pair.and_then(|(user, text)| Ok((users::checked(user, &list)?, guess(text)))));
    }
    match users::secret(&single) {
        Ok(Some(text)) if !text.is_empty() && passwords.is_empty() => match roster::default_name(config, facts)? {
            Some(user) => passwords.push(Ok((user, guess(&text)))),
            None => single.warn("is for the default user, and there is none"),
        },
        Ok(_) => {}
        Err(fault) => passwords.push(Err(fault)),
    }
    let expire = chpasswd.get("expire").flag(true);
    let set = |(user, password)| Op::Password(SetPassword { user, password, expire });
    let mut ops: Vec<_> = passwords.into_iter().map(|entry| entry.map_or_else(Op::Fail, set)).collect();
    ops.extend(ssh_pwauth(&config.get("ssh_pwauth")));
    Ok(if ops.is_empty() { ops } else { vec![Op::Each(ops)] })
}

fn entry(item: &Field<'_>) -> Result<(String, Password)> {
    let user = users::checked(item.map()?.get("name").required_text()?, item)?;
    let (kind, password) = (item.get("type"), item.get("password"));
    let text = || users::secret(&password)?.ok_or_else(|| password.error("is missing"));
    let password = match kind.text_or("hash")? {
        "hash" => Password::Hash(text()?),
        "text" => Password::Text(text()?),
        "RANDOM" => Password::Random,
        _ => return Err(kind.error("must be hash, text or RANDOM")),
    };
    Ok((user, password))
}

/// Where no type is given, a password that looks like a hash is one.
fn guess(text: &str) -> Password {
    match text.split('$').collect::<Vec<_>>()[..] {
        ["R" | "RANDOM"] => Password::Random,
        ["", "1" | "2a" | "2b" | "2y" | "5" | "6" | "y", _, _, ..] if !text.contains(':') => {
            Password::Hash(text.into())
        }
        _ => Password::Text(text.into()),
    }
}

fn ssh_pwauth(field: &Field<'_>) -> Option<Op> {
    let value = field.value()?;
    if value.to_json().is_string() {
        field.deprecated("true or false, without quotes");
    }
    if value.boolean().is_none() && !value.text().is_some_and(|text| text.eq_ignore_ascii_case("unchanged")) {
        field.warn("is neither true nor false, so sshd is left as it is");
    }
    let value = if value.boolean()? { "yes" } else { "no" }.into();
    Some(Op::Ssh(SshOp::Configure { name: "PasswordAuthentication", value, repeats: false }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    #[test]
    fn every_form_sets_a_password_and_none_is_shown() {
        let yaml = "chpasswd:\n  expire: no\n  users: [{name: a, password: x, type: text}]\n  list: |\n    b:R\n    c:$6$s$h\n";
        let lines = [
            "set the password of a",
            "set the password of b at random, and show it on the console",
            "set the password of c from its hash",
        ];
        assert_eq!(plan(MODULE, "debian", yaml).lines(), lines);
        let lines = ["set the password of ubuntu; expire it", "set sshd's PasswordAuthentication to yes"];
        assert_eq!(plan(MODULE, "ubuntu", "{password: x, ssh_pwauth: true}").lines(), lines);
        assert!(plan(MODULE, "ubuntu", "ssh_pwauth: unchanged").ops.is_empty());
    }

    #[test]
    fn a_faulty_entry_costs_only_itself() {
        let yaml =
            "{ssh_pwauth: false, chpasswd: {users: [{name: a, type: random}, {name: b, password: x, type: text}]}}";
        let lines = plan(MODULE, "debian", yaml).lines();
        assert!(lines[0].starts_with("fail: ") && lines[0].contains("users[0].type"), "{lines:?}");
        assert_eq!(lines[1..], ["set the password of b; expire it", "set sshd's PasswordAuthentication to no"]);
    }
}
