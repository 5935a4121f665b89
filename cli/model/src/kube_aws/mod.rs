//! Converts a kube-aws cluster file to the native tree. Values keep their lines, so later faults point at the source.
//!
//! Every key gets a verdict from `keys`, and `implied` then writes out what kube-aws took for granted.

mod implied;
mod keys;
mod values;

use self::keys::{Rule, Table};
use crate::{
    diagnostic::{Diagnostic, Severity},
    file::{API_VERSION, SCHEMA},
    read::{
        findings::{Findings, near_match},
        tree::{Kind, Node, Path},
    },
};

/// What became of one key of the source.
enum Verdict {
    Carried,
    Translated(String),
    /// It has no meaning today, or had none in kube-aws.
    Obsolete(&'static str),
    /// The cluster differs, in a way that the operator should know of.
    Replaced(&'static str),
    /// berth has nothing like it, and as it is set it changes nothing.
    Unused,
    Unsupported(&'static str),
    Invalid(&'static str),
}

/// Whether it has a key that only kube-aws has, or the two that kube-aws could not do without.
pub fn recognises(root: &Node) -> bool {
    let is_theirs = |key: &str| keys::TOP.find(key).is_some() && SCHEMA["properties"].get(key).is_none();
    root.entries().iter().any(|(key, _)| is_theirs(key)) || root.get("apiEndpoints").and(root.get("keyName")).is_some()
}

pub fn convert(file: &str, source: &Node, found: &mut Vec<Diagnostic>) -> Node {
    let mut converter = Converter { findings: Findings::new(file, source) };
    let mut native = Node::empty_map(source.place);
    native.put("apiVersion", Node::plain(source.place, API_VERSION));
    converter.map(source, &keys::TOP, &Path::default(), &mut native);
    implied::write_out(source, &mut native, &mut converter);
    found.extend(converter.findings.finish());
    native
}

struct Converter<'a> {
    findings: Findings<'a>,
}

impl Converter<'_> {
    fn map(&mut self, source: &Node, table: &Table, path: &Path, native: &mut Node) {
        if !matches!(source.kind, Kind::Map(_) | Kind::Null) {
            return self.report(path, Verdict::Invalid("takes a map"));
        }
        // An old spelling goes last, because in kube-aws it wins over the new one.
        let mut entries: Vec<_> = source.entries().iter().map(|(key, node)| (key, node, table.find(key))).collect();
        entries.sort_by_key(|(.., rule)| matches!(rule, Some(Rule::Move(_))));
        for (key, node, rule) in entries {
            match rule {
                Some(rule) => self.key(key, node, rule, &path.at(key), native),
                None => self.unknown(key, table, &path.at(key)),
            }
        }
    }

    fn key(&mut self, key: &str, node: &Node, rule: &Rule, path: &Path, native: &mut Node) {
        let verdict = match *rule {
            Rule::Carry => {
                native.put(key, node.clone());
                Verdict::Carried
            }
            Rule::Move(to) => {
                if native.get(to).is_some_and(|other| !other.is_null() && other.kind != node.kind) {
                    self.report(path, Verdict::Replaced("is given under its newer name too, and this one wins"));
                }
                native.put(to, node.clone());
                Verdict::Translated(format!("is now {to}"))
            }
            Rule::Rewrite(rewrite) => rewrite(node, native),
            Rule::Within(_) | Rule::Each(_) if node.is_null() => {
                // Kept, because a key with no value wipes kube-aws's defaults.
                native.slot(key, node.place);
                Verdict::Carried
            }
            Rule::Within(table) => {
                let inner = native.slot(key, node.place);
                if inner.is_null() {
                    *inner = Node::empty_map(node.place);
                }
                return self.map(node, table, path, inner);
            }
            Rule::Inline(table) => return self.map(node, table, path, native),
            Rule::Each(_) if !matches!(node.kind, Kind::List(_)) => Verdict::Invalid("takes a list"),
            Rule::Each(table) => {
                let convert = |(index, item): (usize, &Node)| {
                    let mut converted = Node::empty_map(item.place);
                    self.map(item, table, &path.at(index), &mut converted);
                    converted
                };
                return native.put(key, Node::list(node.place, node.items().iter().enumerate().map(convert).collect()));
            }
            Rule::Implied => return,
            Rule::Obsolete(why) => Verdict::Obsolete(why),
            Rule::Replaced(_) | Rule::Unsupported(_) if values::is_off(node) => Verdict::Unused,
            Rule::Replaced(how) => Verdict::Replaced(how),
            Rule::Unsupported(what) => Verdict::Unsupported(what),
            Rule::Only(harmless, _) if values::is_one_of(node, harmless) => Verdict::Unused,
            Rule::Only(_, what) => Verdict::Unsupported(what),
        };
        self.report(path, verdict);
    }

    /// kube-aws refused unknown keys in some maps and passed over them in the rest.
    fn unknown(&mut self, key: &str, table: &Table, path: &Path) {
        let near = near_match(key, table.names());
        let remedy = near.map_or("remove it".to_owned(), |name| format!("remove it, or did you mean `{name}`?"));
        if table.is_strict {
            self.findings.error(path, "unknown-key", "kube-aws has no such key here", remedy);
        } else {
            self.findings.add(
                Severity::Warning,
                path,
                "ignored",
                "kube-aws ignored this key, and so does berth",
                remedy,
            );
        }
    }

    fn report(&mut self, path: &Path, verdict: Verdict) {
        let (severity, code, message, remedy) = match verdict {
            Verdict::Carried => return,
            Verdict::Translated(how) => (Severity::Note, "translated", how, ""),
            Verdict::Obsolete(why) => (Severity::Note, "obsolete", why.to_owned(), ""),
            Verdict::Unused => {
                (Severity::Note, "unused", "has no counterpart, and is off or at its default".into(), "")
            }
            Verdict::Replaced(how) => (Severity::Warning, "differs", how.to_owned(), ""),
            Verdict::Unsupported(what) => (
                Severity::Error,
                "unsupported",
                format!("berth does not support {what}"),
                "remove the key, if the cluster can do without it",
            ),
            Verdict::Invalid(why) => (Severity::Error, "bad-value", why.to_owned(), "correct it, or remove the key"),
        };
        self.findings.add(severity, path, code, message, remedy);
    }
}
