//! Who the config's users are. One user may be described in several places, and the first to give a key wins.

use crate::{
    facts::{Distro, Facts},
    field::{Field, Ledger, Result},
    read,
    value::Place,
};

/// Container Linux's own user, who gets the top-level keys.
const CORE: &str = "{name: core, shell: /bin/bash, sudo: 'ALL=(ALL) NOPASSWD:ALL'}";
const DEFAULT: &str = "default";

pub struct Entry<'a> {
    pub name: String,
    pub is_default: bool,
    layers: Vec<Field<'a>>,
    /// The `groups` keys that add up.
    groups: Vec<Field<'a>>,
    /// Where the user is named.
    pub origin: Field<'a>,
}

impl<'a> Entry<'a> {
    pub fn get(&self, key: &str) -> Field<'a> {
        let fields: Vec<_> = self.layers.iter().map(|layer| layer.loose(key)).collect();
        fields.iter().skip_while(|field| !field.is_present()).skip(1).for_each(Field::settle);
        fields.into_iter().find(Field::is_present).unwrap_or_else(|| self.origin.get(key))
    }

    pub fn groups(&self) -> Result<Vec<String>> {
        self.get("groups");
        let mut groups = self.groups.iter().map(names).collect::<Result<Vec<_>>>()?.concat();
        if self.is_default {
            groups.sort();
            groups.dedup();
        }
        Ok(groups)
    }

    pub fn has_home(&self) -> bool {
        !(self.get("system").flag(false) | self.get("no_create_home").flag(false))
    }

    pub fn settle(&self) {
        self.layers.iter().for_each(Field::settle);
    }
}

/// Gives `then` the users in the order in which they are made, which puts the default user last.
pub fn with<T>(config: &Field<'_>, facts: &Facts, then: impl FnOnce(&[Entry<'_>]) -> Result<T>) -> Result<T> {
    let parse = |text: &str| read::yaml::parse(&Place { in_image: true, ..Place::of("built-in") }, text);
    let (built_in, core, ledger) = (parse(&built_in(&facts.distro))?, parse(CORE)?, Ledger::default());
    let (users, user) = (config.get("users"), config.get("user"));
    let mut entries = listed(&users)?;
    if facts.container_linux {
        add(&mut entries, "core", &ledger.root(&core));
    }
    if !users.is_present() || user.value().is_some() || facts.container_linux {
        add(&mut entries, DEFAULT, &ledger.root(&built_in).get("absent"));
    }
    let image = config.get("system_info").get("default_user").map()?;
    // The built-in user stands in for the one in `cloud.cfg`, which files in `cloud.cfg.d` only amend.
    let is_in_main_file = |place: &Place| place.in_image && place.part.ends_with("/cloud.cfg");
    let is_in_image =
        image.value().is_some_and(|map| map.entries().iter().any(|(_, value)| is_in_main_file(&value.place)));
    let mut layers = vec![user.clone(), image.clone()];
    layers.extend((!is_in_image).then(|| ledger.root(&built_in)));
    match take(&mut entries, DEFAULT) {
        Some(amendments) => {
            let default = default_user(layers, amendments, &mut entries)?;
            entries.push(default);
        }
        None => image.settle(),
    }
    then(&entries)
}

pub fn default_name(config: &Field<'_>, facts: &Facts) -> Result<Option<String>> {
    with(config, facts, |entries| Ok(entries.iter().find(|entry| entry.is_default).map(|entry| entry.name.clone())))
}

/// A list, a map's keys, or text with commas.
pub fn names(field: &Field<'_>) -> Result<Vec<String>> {
    if field.is_map() {
        field.deprecated("a list");
        return Ok(field.entries()?.into_iter().map(|(name, _)| name.to_owned()).collect());
    }
    let texts = field.texts()?;
    Ok(texts
        .iter()
        .flat_map(|text| text.split(','))
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(Into::into)
        .collect())
}

fn listed<'a>(users: &Field<'a>) -> Result<Vec<Entry<'a>>> {
    let mut entries = Vec::new();
    if users.value().is_some() && !users.is_list() {
        users.deprecated("a list");
    }
    if users.is_map() {
        for (name, item) in users.entries()?.iter().filter(|(_, item)| item.is_map() || item.flag(false)) {
            add(&mut entries, name, item);
        }
        return Ok(entries);
    }
    for item in users.one_or_more() {
        let named =
            if item.is_map() { item.get("name").text_or(DEFAULT).map(|name| vec![name.into()]) } else { names(&item) };
        // An empty name fails when its account is planned, and takes no other account with it.
        named.unwrap_or_else(|_| vec![String::new()]).iter().for_each(|name| add(&mut entries, name, &item));
    }
    Ok(entries)
}

fn add<'a>(entries: &mut Vec<Entry<'a>>, name: &str, item: &Field<'a>) {
    let index = entries.iter().position(|entry| entry.name == name).unwrap_or_else(|| {
        let (layers, groups) = (Vec::new(), Vec::new());
        entries.push(Entry { name: name.to_owned(), is_default: false, layers, groups, origin: item.clone() });
        entries.len() - 1
    });
    let entry = &mut entries[index];
    entry.layers.push(item.clone());
    entry.groups = vec![entry.get("groups")];
    for (key, _) in
        item.value().map(|map| map.entries()).unwrap_or_default().iter().filter(|(key, _)| key.contains('-'))
    {
        // Not through `get`, which would take a misspelt key.
        if super::KEYS.contains(&key.replace('-', "_").as_str()) {
            item.get(key).deprecated(&key.replace('-', "_"));
        }
    }
}

fn take<'a>(entries: &mut Vec<Entry<'a>>, name: &str) -> Option<Entry<'a>> {
    Some(entries.remove(entries.iter().position(|entry| entry.name == name)?))
}

/// `user`, the image and the distribution come first; then an entry with no name; then one with the user's name.
fn default_user<'a>(layers: Vec<Field<'a>>, amendments: Entry<'a>, entries: &mut Vec<Entry<'a>>) -> Result<Entry<'a>> {
    let user = layers[0].clone();
    let mut entry = Entry { name: String::new(), is_default: true, layers, groups: Vec::new(), origin: user.clone() };
    let name = entry.get("name");
    entry.name =
        if user.is_map() || user.value().is_none() { name.required_text()? } else { user.required_text()? }.into();
    if !user.is_map() && user.value().is_some() {
        user.deprecated("user: {name: NAME}");
    }
    let namesake = take(entries, &entry.name);
    entry.groups = if amendments.get("groups").is_present() {
        amendments.groups
    } else {
        namesake.iter().flat_map(|namesake| namesake.groups.clone()).chain([entry.get("groups")]).collect()
    };
    entry.layers.extend(amendments.layers.into_iter().chain(namesake.into_iter().flat_map(|namesake| namesake.layers)));
    Ok(entry)
}

fn built_in(distro: &Distro) -> String {
    let (name, gecos, groups) = match distro.name.as_str() {
        "debian" => ("debian", "Debian", "adm, audio, cdrom, dialout, dip, floppy, plugdev, sudo, video"),
        "ubuntu" => ("ubuntu", "Ubuntu", "adm, cdrom, dip, lxd, sudo"),
        "amazon" => ("ec2-user", "EC2 Default User", "wheel, adm, systemd-journal"),
        "fedora" => ("fedora", "Cloud User", "wheel, adm, systemd-journal"),
        "rocky" => ("rocky", "Cloud User", "adm, systemd-journal"),
        _ => ("ec2-user", "Cloud User", "adm, systemd-journal"),
    };
    format!(
        "{{name: {name}, gecos: {gecos}, groups: [{groups}], lock_passwd: true, shell: /bin/bash, \
         sudo: 'ALL=(ALL) NOPASSWD:ALL'}}"
    )
}
