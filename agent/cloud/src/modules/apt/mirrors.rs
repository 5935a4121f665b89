//! Which mirrors apt uses: the config's, else the image's, else the distribution's.

use super::sources::Key;
use crate::{
    facts::Facts,
    field::{Field, Result},
    system::Machine,
};

#[derive(Default)]
pub struct Mirror {
    pub is_given: bool,
    pub key: Option<Key>,
    given: Candidates,
    default: Candidates,
}

#[derive(Default)]
struct Candidates {
    /// The first whose host resolves.
    search: Vec<String>,
    otherwise: Option<String>,
}

impl Mirror {
    pub fn is_search(&self) -> bool {
        !self.given.search.is_empty() || self.given.otherwise.is_none() && !self.default.search.is_empty()
    }
}

impl Candidates {
    fn choose(&self, machine: &dyn Machine) -> Option<String> {
        self.search.iter().find(|url| machine.resolves(host(url))).or(self.otherwise.as_ref()).cloned()
    }
}

/// A primary mirror that was asked for serves security updates too, unless another is named for them.
pub fn choose([primary, security]: [&Mirror; 2], machine: &dyn Machine) -> [String; 2] {
    let given = primary.given.choose(machine);
    let for_security = security.given.choose(machine).or(given.clone());
    [(given, primary), (for_security, security)]
        .map(|(given, mirror)| given.or_else(|| mirror.default.choose(machine)).unwrap_or_default())
}

pub fn read(config: &Field<'_>, apt: &Field<'_>, facts: &Facts) -> Result<[Mirror; 2]> {
    let architecture = match facts.instance.system.machine.as_str() {
        "aarch64" => "arm64",
        "x86_64" => "amd64",
        other => other,
    };
    let old = ["apt_mirror", "apt_mirror_search", "apt_mirror_search_dns"].map(|key| config.get(key));
    let image_mirrors = config.get("system_info").get("package_mirrors");
    image_mirrors.settle();
    let image_mirrors = for_architecture(&image_mirrors, architecture)?;
    let mirror = |role: &str| {
        let entry = for_architecture(&apt.get(role), architecture)?;
        let given = match &entry {
            Some(entry) => candidates(["uri", "search", "search_dns"].map(|key| entry.get(key)), role, facts)?,
            None if role == "primary" => candidates(old.clone(), role, facts)?,
            None => Candidates::default(),
        };
        let mut default = standard(role, architecture, facts);
        if let Some(entry) = &image_mirrors {
            default.search = entry.get("search").get(role).texts()?.iter().map(|url| locate(url, facts)).collect();
            default.otherwise = entry.get("failsafe").get(role).text()?.map(String::from).or(default.otherwise);
        }
        let is_given = given.otherwise.is_some() || !given.search.is_empty();
        Ok(Mirror { is_given, key: entry.as_ref().map(Key::read).transpose()?.flatten(), given, default })
    };
    Ok([mirror("primary")?, mirror("security")?])
}

fn for_architecture<'a>(entries: &Field<'a>, architecture: &str) -> Result<Option<Field<'a>>> {
    let (mut exact, mut default) = (None, None);
    for entry in entries.items()? {
        for key in ["uri", "search", "search_dns", "key", "keyid", "keyserver"] {
            entry.map()?.get(key);
        }
        let arches = entry.get("arches").texts()?;
        if arches.iter().any(|name| name == architecture) {
            exact = exact.or(Some(entry));
        } else if arches.iter().any(|name| name == "default") {
            default = Some(entry);
        } else if arches.is_empty() {
            entry.warn("has no effect without `arches`; add `arches: [default]`");
        }
    }
    Ok(exact.or(default))
}

fn candidates([uri, search, search_dns]: [Field<'_>; 3], role: &str, facts: &Facts) -> Result<Candidates> {
    if let Some(uri) = uri.text()?.filter(|uri| !uri.is_empty()) {
        return Ok(Candidates { search: Vec::new(), otherwise: Some(uri.into()) });
    }
    let mut search = search.texts()?;
    if search_dns.flag(false) {
        let (distro, infix) = (&facts.distro.name, if role == "primary" { "" } else { "-security" });
        let hostname = facts.instance.local_hostname();
        let domains = hostname.find('.').map(|dot| &hostname[dot..]).into_iter().chain([".localdomain", ""]);
        search.extend(domains.map(|domain| format!("http://{distro}{infix}-mirror{domain}/{distro}")));
    }
    Ok(Candidates { search, otherwise: None })
}

fn standard(role: &str, architecture: &str, facts: &Facts) -> Candidates {
    let (regional, global) = match (facts.distro.name.as_str(), role, architecture) {
        ("debian", "primary", _) => (None, "https://deb.debian.org/debian"),
        ("debian", ..) => (None, "https://deb.debian.org/debian-security"),
        (_, "primary", "amd64") => (Some("archive.ubuntu.com/ubuntu/"), "http://archive.ubuntu.com/ubuntu"),
        (_, _, "amd64") => (None, "http://security.ubuntu.com/ubuntu"),
        (_, "primary", _) => (Some("ports.ubuntu.com/ubuntu-ports/"), "http://ports.ubuntu.com/ubuntu-ports"),
        _ => (None, "http://ports.ubuntu.com/ubuntu-ports"),
    };
    let search = regional.map(|rest| format!("http://{}.ec2.{rest}", facts.instance.region()));
    Candidates { search: search.into_iter().collect(), otherwise: Some(global.into()) }
}

fn locate(url: &str, facts: &Facts) -> String {
    let (region, zone) = (facts.instance.region(), facts.instance.availability_zone());
    url.replace("%(ec2_region)s", region).replace("%(region)s", region).replace("%(availability_zone)s", zone)
}

fn host(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next().unwrap_or_default();
    authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default()
}
