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
        rewrite(config, instance);
    }
    is_container_linux
}

fn rewrite(value: &mut Value, instance: &InstanceData) {
    match &mut value.kind {
        Kind::Plain(text) | Kind::Quoted(text) => {
            let address = |found: &Captures| match &found[1] {
                "" => instance.address(&found[2]).unwrap_or_default().to_owned(),
                _ => format!("${}", &found[2]),
            };
            *text = ADDRESS.replace_all(text, address).into_owned();
        }
        Kind::List(items) => items.iter_mut().for_each(|item| rewrite(item, instance)),
        Kind::Map(entries) => {
            for (key, mut entry) in std::mem::take(entries) {
                rewrite(&mut entry, instance);
                value.insert(&key.replace('-', "_"), entry);
            }
        }
        Kind::Null | Kind::Binary(_) => {}
    }
}
