//! Which mirrors apt uses: the config's, else those of the image's cloud.cfg, else those already in use.

use super::sources::Key;
use crate::{
    facts::Facts,
    field::{Field, Result},
    system::Machine,
};

/// In a plan, and on an image with no sources at all.
const UNKNOWN_MIRROR: &str = "http://mirror-of-the-image.invalid";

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
pub fn choose([primary, security]: [&Mirror; 2], distro: &str, machine: &dyn Machine) -> [String; 2] {
    let given = primary.given.choose(machine);
    let for_security = security.given.choose(machine).or(given.clone());
    let [primary_in_use, security_in_use] = in_use(distro, machine);
    [(given, primary, primary_in_use), (for_security, security, security_in_use)]
        .map(|(given, mirror, in_use)| given.or_else(|| mirror.default.choose(machine)).unwrap_or(in_use))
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
        let mut default = Candidates::default();
        if let Some(entry) = &image_mirrors {
            default.search = entry.get("search").get(role).texts()?.iter().map(|url| locate(url, facts)).collect();
            default.otherwise = entry.get("failsafe").get(role).text()?.map(String::from);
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

/// The primary and security mirrors that the image's own sources name.
fn in_use(distro: &str, machine: &dyn Machine) -> [String; 2] {
    let files = [
        format!("mirrors/{distro}.list"),
        format!("mirrors/{distro}-security.list"),
        format!("sources.list.d/{distro}.sources"),
        "sources.list".to_owned(),
    ];
    let texts: Vec<_> = files.iter().filter_map(|file| machine.text(&format!("/etc/apt/{file}"))).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| !line.trim_start().starts_with('#'));
    let is_url = |word: &&str| word.starts_with("http://") || word.starts_with("https://");
    let urls: Vec<_> = lines.flat_map(str::split_whitespace).filter(is_url).collect();
    let primary = urls.iter().find(|url| !url.contains("security")).unwrap_or(&UNKNOWN_MIRROR);
    [primary, urls.iter().find(|url| url.contains("security")).unwrap_or(primary)].map(ToString::to_string)
}

fn locate(url: &str, facts: &Facts) -> String {
    let (region, zone) = (facts.instance.region(), facts.instance.availability_zone());
    url.replace("%(ec2_region)s", region).replace("%(region)s", region).replace("%(availability_zone)s", zone)
}

fn host(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next().unwrap_or_default();
    authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default()
}
