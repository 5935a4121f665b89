//! cloud-init's rules for merging one config into another.

use std::collections::HashMap;

use super::Notice;
use crate::value::{Kind, Value};

const RECURSIONS: [&str; 4] = ["recurse_list", "recurse_array", "recurse_dict", "recurse_str"];
/// Several times the length of all the settings that there are.
const MAX_TEXT_BYTES: usize = 1024;

/// The settings for each type of value. A type that has no entry is never changed.
pub struct Rules(Vec<(String, Vec<String>)>);

impl Rules {
    /// A later top-level key replaces the earlier value whole.
    pub fn between_parts() -> Self {
        Self(vec![("dict".into(), vec!["replace".into()])])
    }

    /// What is there stays, and maps gain the keys that they lack, at every depth.
    pub fn under() -> Self {
        Self(vec![("dict".into(), Vec::new())])
    }

    /// Removes the keys by which a config chooses its rules. They come before the header's.
    pub fn take(config: &mut Value, header: Option<&str>) -> Result<Option<Self>, Notice> {
        let chosen = [config.remove("merge_how"), config.remove("merge_type")];
        let chosen = chosen.into_iter().flatten().find(|value| !value.is_null());
        let rules = match &chosen {
            None => Some(Vec::new()),
            Some(Value { kind: Kind::List(items), .. }) => items.iter().map(from_item).collect(),
            Some(value) => value.text().and_then(from_text),
        };
        let rules = rules.zip(from_text(header.unwrap_or_default())).map(|(own, header)| [own, header].concat());
        let place = chosen.map_or_else(|| config.place.at(0), |value| value.place);
        let example = "write them like `list(append)+dict(no_replace,recurse_list)+str()`";
        match rules.filter(|rules| rules.iter().all(|(name, _)| ["dict", "list", "str"].contains(&name.as_str()))) {
            None => Err(Notice::dropped(&place, format!("the merge rules are malformed; {example}"))),
            Some(rules) if rules.is_empty() => Ok(None),
            Some(rules) if rules.iter().all(|(name, _)| name != "dict") => Err(Notice::dropped(
                &place,
                format!("merge rules with no `dict()` take nothing from a part; {example}"),
            )),
            Some(rules) => Ok(Some(Self(rules))),
        }
    }

    /// The settings that mean nothing, such as a misspelt `append`.
    pub fn unknown_settings(&self) -> Vec<String> {
        let known = ["replace", "no_replace", "append", "prepend", "allow_delete"];
        let settings = self.0.iter().flat_map(|(_, settings)| settings);
        let unknown = settings.filter(|it| !known.contains(&it.as_str()) && !RECURSIONS.contains(&it.as_str()));
        unknown.map(|setting| format!("{setting:.40}")).collect()
    }

    pub fn merge(&self, old: &mut Value, new: Value) {
        let name = match old.kind {
            Kind::Map(_) => "dict",
            Kind::List(_) => "list",
            _ if is_text(old) => "str",
            _ => return,
        };
        let Some((_, settings)) = self.0.iter().find(|(other, _)| other == name) else { return };
        let has = |setting: &str| settings.iter().any(|other| other == setting);
        let recurses_into = |new: &Value| match new.kind {
            Kind::Map(_) => name == "dict" || has("recurse_dict"),
            Kind::List(_) => has("recurse_list") || has("recurse_array"),
            _ => is_text(new) && has("recurse_str"),
        };
        match (&mut old.kind, new.kind) {
            (Kind::Map(entries), Kind::Map(more)) => {
                let positions: HashMap<_, _> = entries.iter().map(|(key, _)| key.clone()).zip(0_usize..).collect();
                let mut deleted = Vec::new();
                for (key, new) in more {
                    match positions.get(&key).map(|position| &mut entries[*position].1) {
                        None => entries.push((key, new)),
                        Some(_) if new.is_null() && has("allow_delete") => deleted.push(key),
                        Some(old) if has("replace") => *old = new,
                        Some(old) if recurses_into(&new) => self.merge(old, new),
                        Some(_) => {}
                    }
                }
                entries.retain(|(key, _)| !deleted.contains(key));
            }
            (Kind::List(items), Kind::List(more)) if has("append") => items.extend(more),
            (Kind::List(items), Kind::List(more)) if has("prepend") => drop(items.splice(..0, more)),
            (Kind::List(_), _) if has("append") || has("prepend") || (has("no_replace") && !has("replace")) => {}
            // Item by item, and no further than the old list goes.
            (Kind::List(items), Kind::List(more)) => {
                for (old, new) in items.iter_mut().zip(more) {
                    if recurses_into(&new) { self.merge(old, new) } else { *old = new }
                }
            }
            (Kind::Map(_), _) => {}
            (Kind::Plain(text) | Kind::Quoted(text), Kind::Plain(more) | Kind::Quoted(more)) if has("append") => {
                old.kind = Kind::Quoted(format!("{text}{more}"));
            }
            (_, kind) => *old = Value { place: new.place, kind },
        }
    }
}

fn is_text(value: &Value) -> bool {
    value.text().is_some() && value.to_json().is_string()
}

fn from_text(text: &str) -> Option<Vec<(String, Vec<String>)>> {
    if text.len() > MAX_TEXT_BYTES {
        return None;
    }
    let rule = |rule: &str| {
        let (name, settings) = rule.strip_suffix(')')?.split_once('(')?;
        Some((word(name), settings.split(',').map(word).filter(|setting| !setting.is_empty()).collect()))
    };
    text.split('+').map(str::trim).filter(|rule| !rule.is_empty()).map(rule).collect()
}

/// `{name: list, settings: [append]}`, or `[list, append]`.
fn from_item(item: &Value) -> Option<(String, Vec<String>)> {
    let (name, settings) = match item.get("settings") {
        Some(settings) => (item.get("name")?, settings.list().unwrap_or(std::slice::from_ref(settings))),
        None => item.items().split_first()?,
    };
    Some((word(name.text()?), settings.iter().map(|setting| setting.text().map(word)).collect::<Option<_>>()?))
}

fn word(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace('-', "_")
}
