//! What differs between two views of a stack, a node or a set of manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value as Json;
use similar::{Algorithm, ChangeTag};

use super::mask::{self, HIDDEN, Line};

/// More would bury the rest of the plan.
const MOST_LINES: usize = 60;
const MOST_CHARACTERS: usize = 240;
const CONTEXT: usize = 2;

/// Lines by subject. A subject that starts with `/` is a file, whose changes are shown in their context.
pub type View = BTreeMap<String, Vec<Line>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub subject: String,
    /// Each starts with `-`, `+` or a space.
    pub lines: Vec<String>,
}

pub fn between(old: &View, new: &View) -> Vec<Difference> {
    let subjects: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let difference = |subject: &String| {
        let [old, new] = [old, new].map(|view| view.get(subject).map_or(&[][..], Vec::as_slice));
        let lines = changed_lines(old, new, if subject.starts_with('/') { CONTEXT } else { 0 });
        (!lines.is_empty()).then(|| Difference { subject: subject.clone(), lines })
    };
    subjects.into_iter().filter_map(difference).collect()
}

fn changed_lines(old: &[Line], new: &[Line], context: usize) -> Vec<String> {
    let [before, after] = [old, new].map(|lines| lines.iter().map(|line| &line.real).collect::<Vec<_>>());
    let operations = similar::capture_diff_slices(Algorithm::Myers, &before, &after);
    let mut lines = Vec::new();
    for hunk in similar::group_diff_ops(operations, context) {
        lines.extend((context > 0 && !lines.is_empty()).then(|| "  ...".to_owned()));
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&before, &after)) {
            let sides = [change.old_index().map(|at| &old[at]), change.new_index().map(|at| &new[at])];
            // A line may be a secret on one side only.
            let line = sides.into_iter().flatten().max_by_key(|line| line.shown != line.real).map(|line| &line.shown);
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            lines.extend(line.map(|line| match line.char_indices().nth(MOST_CHARACTERS) {
                Some((end, _)) => format!("{sign} {}...", &line[..end]),
                None => format!("{sign} {line}"),
            }));
        }
    }
    if lines.len() > MOST_LINES + 1 {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("  ... and {more} more lines"));
    }
    lines
}

/// A line for each value, with its path. Items of lists go by name, so that a new one does not move the others.
pub fn flatten(value: &Json) -> Vec<Line> {
    let mut lines = Vec::new();
    walk(value, "", false, &mut lines);
    lines
}

fn walk(value: &Json, path: &str, is_secret: bool, lines: &mut Vec<Line>) {
    match value {
        Json::Null => {}
        Json::Object(map) => {
            let holds_secret = value["kind"] == "Secret" || label(value).is_some_and(mask::is_secret_name);
            for (key, inner) in map {
                let is_payload = matches!(key.as_str(), "data" | "stringData" | "value" | "Value");
                // The key of a tag or a taint.
                let is_named_so = mask::is_secret_name(key) && !key.eq_ignore_ascii_case("key");
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                walk(inner, &path, is_secret || is_named_so || (holds_secret && is_payload), lines);
            }
        }
        Json::Array(items) => {
            let mut previous = "";
            for item in items {
                let text = item.as_str().unwrap_or_default();
                let is_secret = is_secret | mask::follows_secret_flag(std::mem::replace(&mut previous, text), text);
                walk(item, &format!("{path}[{}]", label(item).unwrap_or_default()), is_secret, lines);
            }
        }
        Json::String(text) if !text.is_empty() => lines.extend(mask::text(text, &[]).into_iter().map(|line| {
            Line::new(
                format!("{path}: {}", line.real),
                format!("{path}: {}", if is_secret { HIDDEN } else { &line.shown }),
            )
        })),
        Json::Number(_) if is_secret => lines.push(Line::new(format!("{path}: {value}"), format!("{path}: {HIDDEN}"))),
        _ => lines.push(Line::plain(format!("{path}: {value}"))),
    }
}

fn label(item: &Json) -> Option<&str> {
    ["/name", "/metadata/name", "/Key", "/DeviceName"].into_iter().find_map(|pointer| item.pointer(pointer)?.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(subject: &str, old: Vec<Line>, new: Vec<Line>) -> Vec<String> {
        let [old, new] = [old, new].map(|lines| View::from([(subject.to_owned(), lines)]));
        between(&old, &new).into_iter().flat_map(|difference| difference.lines).collect()
    }

    #[test]
    fn a_changed_secret_is_reported_and_not_shown() {
        let file = |secret: &str| mask::text(&format!("1\n2\n3\npassword={secret}\n4"), &[]);
        assert_eq!(
            lines("/a", file("x"), file("y")),
            ["  2", "  3", "- password=(hidden)", "+ password=(hidden)", "  4"]
        );
        assert!(lines("/a", file("x"), file("x")).is_empty());
    }

    #[test]
    fn a_new_item_of_a_list_is_all_that_shows() {
        let tags =
            |keys: &[&str]| flatten(&json!({ "Tags": keys.iter().map(|key| json!({ "Key": key })).collect::<Json>() }));
        assert_eq!(lines("Group", tags(&["b", "c"]), tags(&["a", "b", "c"])), ["+ Tags[a].Key: a"]);
    }

    #[test]
    fn secrets_in_objects_are_known_by_kind_key_or_name() {
        let objects = json!([
            { "kind": "Secret", "metadata": { "name": "a" }, "stringData": { "config.file": "hunter2" } },
            { "env": [{ "name": "DB_PASSWORD", "value": "hunter2" }, { "name": "LEVEL", "value": "debug" }] },
            { "MasterUserPassword": "hunter2", "args": ["--token=hunter2", "--password", "hunter2"] },
        ]);
        let shown = lines("manifest", Vec::new(), flatten(&objects)).join("\n");
        assert!(!shown.contains("hunter2") && shown.contains("env[LEVEL].value: debug"), "{shown}");
    }

    #[test]
    fn a_long_change_is_cut_short() {
        let shown = lines(
            "/a",
            Vec::new(),
            mask::text(&"é".repeat(300).chars().chain("\n1".repeat(99).chars()).collect::<String>(), &[]),
        );
        assert!(shown[0].ends_with("é..."));
        assert_eq!(shown[MOST_LINES..], ["  ... and 40 more lines"]);
    }
}
