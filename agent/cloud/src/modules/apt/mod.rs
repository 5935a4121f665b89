//! `apt`, and the top-level keys that came before it: mirrors, proxies, sources, keys and debconf answers.

mod mirrors;
mod sources;
mod suites;

use serde_json::json;

use self::{mirrors::Mirror, sources::Source};
use crate::{
    facts::{Distro, Facts},
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    modules::packages::Packages,
    op::{Op, Program},
    system::{Machine, decide, decide_checked, sorted},
    template,
};

const KEYS: &[&str] = &[
    "apt",
    "apt_sources",
    "apt_mirror",
    "apt_mirror_search",
    "apt_mirror_search_dns",
    "apt_proxy",
    "apt_http_proxy",
    "apt_https_proxy",
    "apt_ftp_proxy",
    "apt_preserve_sources_list",
    "apt_custom_sources_list",
];
pub const MODULE: Module = Module::new("apt_configure", Stage::Config, Frequency::Instance, KEYS, plan);

const SOURCES_LIST: &str = "/etc/apt/sources.list";
const PROXY_FILE: &str = "/etc/apt/apt.conf.d/90cloud-init-aptproxy";
const CONF_FILE: &str = "/etc/apt/apt.conf.d/94cloud-init-config";

/// What becomes of the distribution's own sources.
enum Archive {
    Preserve,
    MirrorLists,
    Rewrite { template: Option<String>, disabled: Vec<String> },
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    if !facts.distro.is_debian_like() {
        // As in cloud-init, one document can serve both families.
        KEYS.iter().for_each(|key| config.get(key).settle());
        return Ok(Vec::new());
    }
    KEYS[1..].iter().for_each(|old| config.get(old).deprecated("apt"));
    let apt = config.get("apt").map()?;
    let setting = |new: &str, old: &str| {
        let (new, old) = (apt.get(new), config.get(old));
        let is_overridden = new.value().is_some() && !new.place().in_image;
        if is_overridden && old.value().is_some() {
            old.warn(format!("has no effect, because `{}` is given", new.path()));
        }
        if is_overridden || old.value().is_none() { new } else { old }
    };
    let mut ops = debconf(&apt.get("debconf_selections"))?;

    let [primary, security] = mirrors::read(config, &apt, facts)?;
    let template = setting("sources_list", "apt_custom_sources_list").text()?.map(String::from);
    let disabled = apt.get("disable_suites").texts()?;
    // Debian's cloud.cfg keeps the image's sources. Elsewhere they are kept unless something about them is asked for.
    let is_asked = primary.is_given || security.is_given || template.is_some() || !disabled.is_empty();
    let preserve = setting("preserve_sources_list", "apt_preserve_sources_list");
    let archive = match (
        apt.get("generate_mirrorlists").flag(false),
        preserve.flag(facts.distro.name == "debian" || !is_asked),
    ) {
        (true, _) => Archive::MirrorLists,
        (_, true) => Archive::Preserve,
        (_, false) => Archive::Rewrite { template, disabled },
    };

    let mut proxies = String::new();
    for (key, scheme) in [("proxy", "http"), ("http_proxy", "http"), ("ftp_proxy", "ftp"), ("https_proxy", "https")] {
        let proxy = setting(key, &format!("apt_{key}"));
        match proxy.text_or("")? {
            "" => {}
            url if url.contains(['"', '\n']) => return Err(proxy.error("must be a URL")),
            url => proxies += &format!("Acquire::{scheme}::Proxy \"{url}\";\n"),
        }
    }
    ops.push(decide("drop any settings that an earlier instance gave apt", |machine| {
        let stale = [PROXY_FILE, CONF_FILE].into_iter().filter(|path| machine.exists(path));
        Ok(stale.map(|path| Op::Remove(path.into())).collect())
    }));
    let files = [(PROXY_FILE, proxies.as_str()), (CONF_FILE, apt.get("conf").text_or("")?)];
    ops.extend(files.into_iter().filter(|(_, text)| !text.is_empty()).map(|(path, text)| Op::write(path, text, 0o644)));

    let sources = setting("sources", "apt_sources");
    let has_sources = sources.value().is_some();
    let sources = sources::read(&sources, &apt.get("add_apt_repo_match"))?;
    if matches!(archive, Archive::Preserve) && !has_sources {
        return Ok(ops);
    }
    let is_searched = [&primary, &security]
        .iter()
        .any(|mirror| mirror.is_search() && (mirror.is_given || !matches!(archive, Archive::Preserve)));
    let proviso = if is_searched { "with the first mirror that resolves" } else { "" };
    let distro = facts.distro.clone();
    ops.push(decide_checked(&apt, proviso, move |machine| {
        write(&archive, [&primary, &security], &sources, &distro, machine)
    })?);
    ops.extend(has_sources.then(|| Op::from(Packages::Refresh { again: true }).or_warn()));
    Ok(ops)
}

fn debconf(sets: &Field<'_>) -> Result<Vec<Op>> {
    let sets = sorted(sets)?.iter().map(|(_, set)| set.required_text()).collect::<Result<Vec<_>>>()?;
    if sets.is_empty() {
        return Ok(Vec::new());
    }
    let answers = sets.join("\n") + "\n";
    let set = Op::Run(Program::new(["debconf-set-selections"]).input(answers.as_str()));
    let check = decide("warn of answers for a package that is already installed", move |machine| {
        let is_answered = |name: &&str| answers.lines().any(|line| line.split([':', ' ', '\t']).next() == Some(name));
        let status = machine.text("/var/lib/dpkg/status").unwrap_or_default();
        let installed = status.split("\n\n").filter(|entry| entry.contains(" ok installed"));
        let names = installed.filter_map(|entry| entry.lines().next()?.strip_prefix("Package: "));
        match names.filter(is_answered).collect::<Vec<_>>().join(", ") {
            late if late.is_empty() => Ok(Vec::new()),
            late => Err(format!("`apt.debconf_selections` comes too late for {late}; add dpkg-reconfigure to runcmd")),
        }
    });
    Ok(vec![set, check.or_warn()])
}

fn write(
    archive: &Archive,
    mirrors: [&Mirror; 2],
    sources: &[Source],
    distro: &Distro,
    machine: &dyn Machine,
) -> Result<Vec<Op>, String> {
    let (Distro { name, release, .. }, [primary, security]) = (distro, mirrors::choose(mirrors, &distro.name, machine));
    let mut variables = json!({"RELEASE": release, "MIRROR": primary, "PRIMARY": primary, "SECURITY": security});
    let mut ops = Vec::new();
    match archive {
        Archive::Preserve => {}
        Archive::MirrorLists => {
            for (suffix, mirror) in [("", &primary), ("-security", &security)] {
                ops.push(Op::write(format!("/etc/apt/mirrors/{name}{suffix}.list"), format!("{mirror}\n"), 0o644));
            }
        }
        Archive::Rewrite { template, disabled } => {
            let mut variables = variables.clone();
            for (key, value) in
                [("codename", release), ("mirror", &primary), ("primary", &primary), ("security", &security)]
            {
                variables[key] = value.as_str().into();
            }
            for (role, mirror) in ["primary", "security"].into_iter().zip(mirrors) {
                if let Some(key) = &mirror.key {
                    let path = format!("{}/{role}.gpg", sources::TRUSTED);
                    ops.extend(key.save(&path));
                    variables[format!("{role}_key")] = path.into();
                }
            }
            let template =
                template.clone().or_else(|| template::of_image(machine, &format!("sources.list.{name}.deb822")));
            let text = match template {
                Some(template) => template::render(&template, &variables)?,
                None => suites::standard(distro, &variables),
            };
            ops.extend(replace_sources(name, &suites::disable(&text, disabled, release)));
        }
    }
    for source in sources {
        ops.extend(source.add(&mut variables)?);
    }
    Ok(ops)
}

fn replace_sources(distro: &str, text: &str) -> Vec<Op> {
    if !suites::is_deb822(text) {
        return vec![Op::write(SOURCES_LIST, text, 0o644)];
    }
    let path = format!("{SOURCES_LIST}.d/{distro}.sources");
    let pointer = format!("# The sources are in {path}.\n");
    // Ubuntu's packages expect the old file to be there.
    let retire = match distro {
        "ubuntu" => Op::write(SOURCES_LIST, pointer, 0o644),
        _ => Op::Remove(SOURCES_LIST.into()),
    };
    vec![Op::write(path, text, 0o644), retire]
}

#[cfg(test)]
mod tests;
