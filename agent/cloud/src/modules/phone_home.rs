//! `phone_home`: posts the instance's name and public host keys to a URL.

use std::fmt;

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{SystemOp, or_skip},
    template,
};

pub const MODULE: Module = Module::new("phone_home", Stage::Final, Frequency::Instance, &["phone_home"], plan);

const FIELDS: [&str; 6] = ["pub_key_rsa", "pub_key_ecdsa", "pub_key_ed25519", "instance_id", "hostname", "fqdn"];
/// Sent for what cannot be had.
pub const ABSENT: &str = "N/A";

#[derive(Clone)]
pub struct Call {
    pub url: String,
    pub fields: Vec<(String, Source)>,
    pub tries: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Text(String),
    File(String),
}

impl Call {
    /// The rest of the URL may hold a token.
    pub fn host(&self) -> &str {
        let rest = self.url.split_once("://").map_or("", |(_, rest)| rest);
        rest.split(['/', '?', '#']).next().and_then(|authority| authority.rsplit('@').next()).unwrap_or_default()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.fields.iter().map(|(name, _)| name.as_str()).collect();
        write!(f, "post {} to {}", names.join(", "), self.host())
    }
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let config = config.get("phone_home");
    let call = config.is_present().then(|| or_skip(&config, call(&config, facts))).flatten();
    Ok(call.map(|call| Op::from(SystemOp::PhoneHome(call)).or_warn()).into_iter().collect())
}

fn call(config: &Field<'_>, facts: &Facts) -> Result<Call> {
    let (url, post, tries) = (config.map()?.get("url"), config.get("post"), config.get("tries"));
    let (id, fqdn) = (facts.instance.instance_id(), facts.instance.local_hostname());
    let mut names = post.texts()?;
    if post.value().is_none() || names == ["all"] {
        names = FIELDS.map(String::from).into();
    }
    let source = |name: &str| match name {
        "instance_id" => Source::Text(id.into()),
        "hostname" => Source::Text(fqdn.split('.').next().unwrap_or_default().into()),
        "fqdn" => Source::Text(fqdn.into()),
        _ if FIELDS.contains(&name) => Source::File(format!("/etc/ssh/ssh_host_{}_key.pub", &name["pub_key_".len()..])),
        _ => {
            post.warn(format!("may name only {}", FIELDS.join(", ")));
            Source::Text(ABSENT.into())
        }
    };
    let fields = names.iter().map(|name| (name.clone(), source(name))).collect();
    let tries = tries.integer().unwrap_or_else(|_| {
        tries.warn("is not a whole number, and counts as 10");
        None
    });
    let address = template::render(url.required_text()?, &serde_json::json!({"INSTANCE_ID": id}));
    let url = address.map_err(|fault| url.error(format!("is not valid: {fault}")))?;
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    Ok(Call { url, fields, tries: tries.unwrap_or(10).clamp(1, u32::MAX.into()) as u32 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{facts::Distro, field::Ledger, read, testing::plan};

    #[test]
    fn the_call_carries_what_was_asked_for() {
        let facts = Facts::example(Distro::named("rhel").unwrap());
        let config = read::config("{url: 'http://h/$INSTANCE_ID/', post: [pub_key_ecdsa, instance_id], tries: '3'}");
        let call = call(&Ledger::default().root(&config), &facts).unwrap();
        let id = facts.instance.instance_id();
        assert_eq!((call.url, call.tries), (format!("http://h/{id}/"), 3));
        assert_eq!(call.fields[0].1, Source::File("/etc/ssh/ssh_host_ecdsa_key.pub".into()));
        assert_eq!(call.fields[1].1, Source::Text(id.into()));
    }

    // LOG-1
    #[test]
    fn the_plan_shows_only_the_host() {
        let planned = plan(MODULE, "debian", "phone_home: {url: 'https://me:secret@h:8/secret?secret', post: [fqdn]}");
        assert_eq!(planned.lines(), ["post fqdn to h:8"]);
    }

    #[test]
    fn faults_are_warnings() {
        for (yaml, calls) in [("{post: all}", 0), ("{url: h, post: [ip]}", 1), ("{url: h, tries: many}", 1)] {
            let planned = plan(MODULE, "debian", &format!("phone_home: {yaml}"));
            assert_eq!((planned.notices.len(), planned.ops.len()), (1, calls), "{yaml}");
        }
    }
}
