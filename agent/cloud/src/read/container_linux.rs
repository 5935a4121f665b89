//! What Container Linux does to a cloud-config before it reads it.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::{
    instance_data::InstanceData,
    value::{Kind, Value},
};

static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\\?)\$((?:private|public)_ipv[46])").expect("the pattern is valid"));

/// Returns whether the config is Container Linux's.
pub fn adapt(config: &mut Value, instance: &InstanceData) -> bool {
    let is_container_linux = config.get("coreos").is_some();
    if is_container_linux {
        rewrite(config, instance, Keys::Top);
    }
    is_container_linux
}

/// Whose keys a map has. Others may be the user's own names, such as a tag's or a device's, and keep their hyphens.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keys {
    Top,
    ContainerLinux,
    Others,
}

fn rewrite(value: &mut Value, instance: &InstanceData, keys: Keys) {
    match &mut value.kind {
        Kind::Plain(text) | Kind::Quoted(text) => {
            let address = |found: &Captures| match &found[1] {
                "" => instance.address(&found[2]).unwrap_or_default().to_owned(),
                _ => format!("${}", &found[2]),
            };
            *text = ADDRESS.replace_all(text, address).into_owned();
        }
        Kind::List(items) => items.iter_mut().for_each(|item| rewrite(item, instance, keys)),
        Kind::Map(entries) => {
            for (key, mut entry) in std::mem::take(entries) {
                let inner = match keys {
                    Keys::Top if ["coreos", "users"].contains(&key.as_str()) => Keys::ContainerLinux,
                    Keys::Top => Keys::Others,
                    same => same,
                };
                rewrite(&mut entry, instance, inner);
                value.insert(&if keys == Keys::Others { key } else { key.replace('-', "_") }, entry);
            }
        }
        Kind::Null | Kind::Binary(_) => {}
    }
}
