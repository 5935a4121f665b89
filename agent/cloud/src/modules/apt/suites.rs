//! The distribution's list of sources, in either of apt's formats, and suites left out of it.

use crate::facts::Distro;

pub fn standard(distro: &Distro, variables: &serde_json::Value) -> String {
    let Distro { name, release, .. } = distro;
    let text = |key: &str| variables[key].as_str();
    let (types, components) =
        if name == "debian" { ("deb deb-src", "main") } else { ("deb", "main universe restricted multiverse") };
    let keyring = format!("/usr/share/keyrings/{name}-archive-keyring.gpg");
    let stanza = |mirror: &str, suites: String, key: Option<&str>| {
        let (mirror, key) = (text(mirror).unwrap_or_default(), key.unwrap_or(&keyring));
        format!("Types: {types}\nURIs: {mirror}\nSuites: {suites}\nComponents: {components}\nSigned-By: {key}\n")
    };
    [
        "# Written by berth for each new instance, from the `apt` key of its cloud-config.\n".into(),
        stanza("primary", format!("{release} {release}-updates {release}-backports"), text("primary_key")),
        stanza("security", format!("{release}-security"), text("security_key").or(text("primary_key"))),
    ]
    .join("\n")
}

pub fn is_deb822(text: &str) -> bool {
    let starts = |prefixes: &[&str]| text.lines().any(|line| prefixes.iter().any(|prefix| line.starts_with(prefix)));
    !starts(&["deb ", "deb-src "]) && starts(&["Types: ", "URIs: ", "Suites: ", "Components: "])
}

pub fn disable(text: &str, suites: &[String], release: &str) -> String {
    let full_name = |suite: &String| match suite.as_str() {
        "release" => release.to_owned(),
        "updates" | "backports" | "security" | "proposed" => format!("{release}-{suite}"),
        _ => suite.replace("${RELEASE}", release).replace("$RELEASE", release),
    };
    let suites: Vec<_> = suites.iter().map(full_name).collect();
    let is_disabled = |suite: &str| suites.iter().any(|disabled| disabled == suite);
    if is_deb822(text) {
        return text.split_inclusive("\n\n").map(|stanza| disable_in_stanza(stanza, &is_disabled)).collect();
    }
    let line = |line: &str| {
        // deb [options] URI suite components
        let after_options = line.split_once(" [").and_then(|(_, rest)| rest.split_once("] ")).map(|(_, rest)| rest);
        let suite = after_options.map_or(line.split_whitespace().nth(2), |rest| rest.split_whitespace().nth(1));
        format!("{}{line}", if line.starts_with("deb") && suite.is_some_and(is_disabled) { "# disabled: " } else { "" })
    };
    text.split_inclusive('\n').map(line).collect()
}

fn disable_in_stanza(stanza: &str, is_disabled: &dyn Fn(&str) -> bool) -> String {
    let Some(line) = stanza.lines().find(|line| line.starts_with("Suites:")) else { return stanza.into() };
    let (gone, kept): (Vec<_>, Vec<_>) =
        line["Suites:".len()..].split_whitespace().partition(|suite| is_disabled(suite));
    let edit = |old: &str| match old.trim_end() {
        "" => old.to_owned(),
        _ if gone.is_empty() => old.to_owned(),
        // apt refuses a stanza with no suite.
        _ if kept.is_empty() => format!("# disabled: {old}"),
        text if text == line.trim_end() => format!("# disabled: {}\nSuites: {}\n", gone.join(" "), kept.join(" ")),
        _ => old.to_owned(),
    };
    stanza.split_inclusive('\n').map(edit).collect()
}
