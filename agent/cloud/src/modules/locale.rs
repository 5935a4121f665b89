//! `locale`: the machine's `LANG`. With no key, an image that has none gets its family's default.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{decide, provide},
};

const KEYS: &[&str] = &["locale", "locale_configfile"];
pub const MODULE: Module = Module::new("locale", Stage::Config, Frequency::Instance, KEYS, plan);

const DEBIAN_FILE: &str = "/etc/default/locale";

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let (field, is_debian) = (config.get("locale"), facts.distro.is_debian_like());
    let (system_file, default) = if is_debian { (DEBIAN_FILE, "C.UTF-8") } else { ("/etc/locale.conf", "en_US.UTF-8") };
    let file = config.get("locale_configfile").text_or(system_file)?.to_owned();
    let asked = match field.value().and_then(|value| value.boolean()) {
        Some(false) => return Ok(Vec::new()),
        Some(true) => None,
        None => field.text()?.map(|name| name.trim().to_owned()),
    };
    let is_name =
        |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-@".contains(c));
    if !asked.iter().all(is_name) {
        return Err(field.error("must be a name such as en_GB.UTF-8, or false"));
    }
    let proviso = if asked.is_some() { "" } else { "unless the image has a locale" };
    Ok(vec![decide(proviso, move |machine| {
        let current = machine.text(system_file).and_then(|text| lang(&text));
        let name = asked.clone().or(current.clone()).unwrap_or_else(|| default.into());
        if current.is_some_and(|current| current.eq_ignore_ascii_case(&name)) && file == system_file {
            return Ok(Vec::new());
        }
        if !is_debian || ["c", "c.utf-8", "posix"].contains(&name.to_lowercase().as_str()) {
            return Ok(vec![Op::edit(&file, format!("LANG={name}"), move |old| {
                Some(set_lang(old.unwrap_or_default(), &name))
            })]);
        }
        let wanted = name.clone();
        Ok(vec![
            provide("locale-gen", &["locales".into()]),
            // Debian's locale-gen ignores its argument.
            Op::edit("/etc/locale.gen", format!("select {name}"), move |old| select(old?, &wanted)),
            Op::run(["locale-gen", &name]),
            Op::run(["update-locale".into(), format!("--locale-file={file}"), format!("LANG={name}")]),
        ])
    })])
}

fn lang(text: &str) -> Option<String> {
    let value = text.lines().rev().find_map(|line| line.trim().strip_prefix("LANG="))?;
    Some(value.trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty())
}

fn set_lang(text: &str, name: &str) -> String {
    let others = text.lines().filter(|line| !line.trim().starts_with("LANG="));
    others.map(|line| format!("{line}\n")).chain([format!("LANG={name}\n")]).collect()
}

/// Uncomments the locale's line, where `en_GB.utf8` is `en_GB.UTF-8`.
fn select(list: &str, name: &str) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace('-', "");
    let is_wanted = |line: &str| matches!(line.trim_start_matches('#').split_whitespace().collect::<Vec<_>>()[..], [first, _] if plain(first) == plain(name));
    let edit = |line| format!("{}\n", if is_wanted(line) { line.trim_start_matches(['#', ' ']) } else { line });
    list.lines().any(is_wanted).then(|| list.lines().map(edit).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{system::fake::Fake, testing::plan};

    #[test]
    fn with_no_key_only_an_image_with_no_locale_changes_and_no_program_runs() {
        assert!(Fake(&[(DEBIAN_FILE, "LANG=\"de_DE.UTF-8\"\n")]).plan(MODULE, "debian", "{}").ops.is_empty());
        let planned = Fake(&[]).plan(MODULE, "debian", "{}");
        assert_eq!(planned.file(DEBIAN_FILE, Some("# c\n")).unwrap(), "# c\nLANG=C.UTF-8\n");
        assert_eq!(planned.ops.len(), 1);
        assert!(plan(MODULE, "debian", "locale: false").ops.is_empty());
    }

    #[test]
    fn on_debian_the_locale_is_generated_before_it_is_set() {
        let planned = Fake(&[]).plan(MODULE, "debian", "locale: fr_FR.utf8");
        let list = planned.file("/etc/locale.gen", Some("# fr_FR ISO-8859-1\n# fr_FR.UTF-8 UTF-8\n"));
        assert_eq!(list.unwrap(), "# fr_FR ISO-8859-1\nfr_FR.UTF-8 UTF-8\n");
        assert_eq!(planned.lines()[0], "install locales");
        assert_eq!(planned.lines()[3], "run update-locale --locale-file=/etc/default/locale LANG=fr_FR.utf8");
    }

    #[test]
    fn on_red_hat_only_lang_changes() {
        let planned = plan(MODULE, "rhel", "locale: fr_FR.UTF-8");
        let text = planned.file("/etc/locale.conf", Some("LANG=C\nLC_TIME=C\n"));
        assert_eq!(text.unwrap(), "LC_TIME=C\nLANG=fr_FR.UTF-8\n");
        assert!(plan(MODULE, "rhel", "locale: C; reboot").error.is_some());
    }
}
