//! Values that kube-aws writes in another form than berth does.

use super::Verdict;
use crate::read::tree::{Kind, Node};

/// Whether a setting asks for nothing. A map with an `enabled` key goes by that.
pub fn is_off(node: &Node) -> bool {
    match &node.kind {
        Kind::Null => true,
        Kind::Plain(text) | Kind::Quoted(text) => matches!(&**text, "" | "0") || node.boolean() == Some(false),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => node.child("enabled").map_or_else(|| entries.iter().all(|(_, v)| is_off(v)), is_off),
    }
}

/// A key with no value is false where a boolean is wanted, and otherwise leaves the setting empty.
pub fn is_one_of(node: &Node, values: &[&str]) -> bool {
    match values {
        ["true"] => node.boolean() == Some(true),
        _ => node.is_null() || node.text().is_some_and(|text| values.contains(&text)),
    }
}

pub fn kubernetes_version(node: &Node, native: &mut Node) -> Verdict {
    let upstream = node.text().and_then(|text| text.split_once(['_', '+']));
    native.put("kubernetesVersion", upstream.map_or_else(|| node.clone(), |(text, _)| Node::plain(node.place, text)));
    upstream.map_or(Verdict::Carried, |_| Verdict::Translated("loses its CoreOS suffix".into()))
}

/// kube-aws reads an integer: octal with a leading zero, and otherwise decimal.
pub fn permissions(node: &Node, native: &mut Node) -> Verdict {
    match node.text().filter(|text| !text.starts_with('0')).and_then(|text| text.parse::<u32>().ok()) {
        Some(mode) if mode <= 0o777 => {
            native.put("permissions", Node::plain(node.place, format!("0{mode:o}")));
            Verdict::Translated(format!("is decimal, so the mode is 0{mode:o}"))
        }
        _ => {
            native.put("permissions", node.clone());
            Verdict::Carried
        }
    }
}

/// A label with no value is an empty one.
pub fn node_labels(node: &Node, native: &mut Node) -> Verdict {
    copy_entries(node, native, "nodeLabels", |value| match value.kind {
        Kind::Null => Some(Kind::Quoted(String::new())),
        _ => Some(value.kind.clone()),
    })
    .map_or(Verdict::Invalid("takes a map"), |()| Verdict::Carried)
}

pub fn feature_gates(node: &Node, native: &mut Node) -> Verdict {
    let to = "kubelet.config.featureGates";
    copy_entries(node, native, to, |value| value.boolean().map(|is_on| Kind::Plain(is_on.to_string())))
        .map_or(Verdict::Invalid("takes a map of true or false"), |()| Verdict::Translated(format!("is now {to}")))
}

pub fn kubelet_flags(node: &Node, native: &mut Node) -> Verdict {
    let flag = |item: &Node| Some((item.name()?.to_owned(), item.child("value")?.clone()));
    let is_list = matches!(node.kind, Kind::List(_) | Kind::Null);
    let flags = node.items().iter().map(flag).collect::<Option<_>>().filter(|_| is_list);
    put_flags(flags, native).unwrap_or(Verdict::Invalid("takes a list of name and value"))
}

pub fn kubelet_options(node: &Node, native: &mut Node) -> Verdict {
    let flag = |word: &String| {
        let flag = word.strip_prefix("--")?;
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        Some((name.to_owned(), Node { place: node.place, kind: Kind::Quoted(value.to_owned()) }))
    };
    // In kube-aws these went into a unit, where `$` was expanded.
    let text = if node.is_null() { Some("") } else { node.text().filter(|text| !text.contains('$')) };
    let flags = text.and_then(shlex::split).and_then(|words| words.iter().map(flag).collect());
    put_flags(flags, native).unwrap_or(Verdict::Invalid("takes flags of the form --name=value, with no variables"))
}

fn put_flags(flags: Option<Vec<(String, Node)>>, native: &mut Node) -> Option<Verdict> {
    for (name, value) in flags? {
        let place = value.place;
        *native.slot("kubelet.flags", place).entry(&name, place) = value;
    }
    Some(Verdict::Translated("is now kubelet.flags".into()))
}

fn copy_entries(node: &Node, native: &mut Node, to: &str, convert: fn(&Node) -> Option<Kind>) -> Option<()> {
    for (key, value) in node.entries() {
        native.slot(to, node.place).entry(key, value.place).kind = convert(value)?;
    }
    matches!(node.kind, Kind::Map(_) | Kind::Null).then_some(())
}
