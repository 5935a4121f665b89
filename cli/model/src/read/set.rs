//! `--set path=value`: changes the native tree before it is checked.

use super::{
    findings::{diagnostic, suggest},
    tree::{Kind, Node, Place},
    yaml,
};
use crate::diagnostic::Diagnostic;

/// Under this key, maps are free-form and `null` is a value: it removes a generated setting.
pub const FREE_MAP: &str = "config";

pub fn apply(root: &mut Node, setting: &str, found: &mut Vec<Diagnostic>) {
    let fault = |message: String, remedy: String| diagnostic(&[], Place::Set, "bad-set", message, remedy);
    let Some((steps, text)) = split(setting) else {
        let remedy = r#"write it like etcd.count=3, with a key that holds dots in quotes: stackTags."a.b"=c"#;
        return found.push(fault("this is not of the form path=value".into(), remedy.into()));
    };
    let outcome = yaml::value(text, found)
        .and_then(|value| set(root, &steps, value, false).map_err(|(message, remedy)| fault(message, remedy).into()));
    if let Err(error) = outcome {
        found.push(Diagnostic { path: setting[..setting.len() - text.len() - 1].to_owned(), ..*error });
    }
}

fn split(setting: &str) -> Option<(Vec<String>, &str)> {
    let (mut steps, mut step, mut quoted) = (Vec::new(), String::new(), false);
    for (index, c) in setting.char_indices() {
        match c {
            '"' => quoted = !quoted,
            '.' | '=' if !quoted => {
                if step.is_empty() || steps.len() >= berth_shared::yaml::MAX_DEPTH {
                    return None;
                }
                steps.push(std::mem::take(&mut step));
                if c == '=' {
                    return Some((steps, &setting[index + 1..]));
                }
            }
            c => step.push(c),
        }
    }
    None
}

fn set(node: &mut Node, steps: &[String], value: Node, free: bool) -> Result<(), (String, String)> {
    let Some((step, rest)) = steps.split_first() else {
        return merge(node, value, free);
    };
    let removes = rest.is_empty() && value.is_null();
    if node.is_null() && step == "0" && !free {
        node.kind = Kind::List(Vec::new());
    }
    if removes && !free && node.remove(step).is_some() {
        return Ok(());
    }
    // A key that is true or false may take a map of settings instead.
    let is_switch = node.boolean().is_some() && !free;
    match &mut node.kind {
        Kind::List(items) => {
            let index = find_item(items, step)?;
            if index == items.len() {
                items.push(Node { place: Place::Set, kind: Kind::Null });
            }
            if removes {
                items.remove(index);
                return Ok(());
            }
            set(&mut items[index], rest, value, free)
        }
        Kind::Plain(_) | Kind::Quoted(_) if !is_switch => {
            Err((format!("`{step}` is looked for inside a single value"), "shorten the path".into()))
        }
        _ if removes && !free => Ok(()),
        _ => set(node.entry(step, Place::Set), rest, value, free || step == FREE_MAP),
    }
}

/// The index one past the end adds an item.
fn find_item(items: &[Node], step: &str) -> Result<usize, (String, String)> {
    let by_name = items.iter().position(|item| item.name() == Some(step));
    let by_index = step.parse().ok().filter(|index| *index <= items.len());
    by_index.or(by_name).ok_or_else(|| {
        let names: Vec<_> = items.iter().filter_map(Node::name).collect();
        let remedy = match names.is_empty() || step.parse::<usize>().is_ok() {
            true => format!("indices start at 0, and {} adds an item", items.len()),
            false => suggest(step, &names),
        };
        (format!("the list has no item `{step}`"), remedy)
    })
}

fn merge(node: &mut Node, value: Node, free: bool) -> Result<(), (String, String)> {
    match (&node.kind, value.kind) {
        (Kind::Map(_), Kind::Map(entries)) => {
            entries.into_iter().try_for_each(|(key, value)| set(node, &[key], value, free))
        }
        (_, kind) => {
            *node = Node { place: Place::Set, kind };
            Ok(())
        }
    }
}
