//! A plan as the operator reads it: an entry for each stack.

use std::fmt;

use berth_model::StackKind;
use serde::Serialize;

use super::diff::Difference;
use crate::text::{count, list};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Add,
    Update,
    Delete,
    #[default]
    NoChange,
    /// No longer in the file, and not to be pruned.
    Keep,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", tag = "kind", content = "text")]
pub enum Flag {
    Destructive(String),
    OneWay(String),
    Note(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub action: &'static str,
    pub logical_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub properties: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    pub action: Verb,
    pub replaced_nodes: usize,
    pub resources: Vec<Resource>,
    pub differences: Vec<Difference>,
    pub flags: Vec<Flag>,
}

impl Entry {
    pub fn new(name: &str, action: Verb) -> Self {
        Self { name: name.to_owned(), action, ..Self::default() }
    }

    pub fn dropped(name: &str, kind: &StackKind, action: Verb, nodes: usize) -> Self {
        let flag = match (action, kind) {
            (Verb::Keep, _) => Flag::Note("it is no longer in the file. berth apply --prune deletes it".into()),
            (_, StackKind::Issuer) => Flag::Destructive("IAM stops trusting the cluster's service accounts".into()),
            (_, StackKind::Berths) => Flag::Destructive("its addresses are released. Its volumes stay".into()),
            _ => Flag::Destructive(format!("terminates {}", count(nodes, "node"))),
        };
        Self { flags: vec![flag], ..Self::new(name, action) }
    }

    pub fn is_change(&self) -> bool {
        matches!(self.action, Verb::Add | Verb::Update | Verb::Delete)
    }
}

pub fn tally(entries: &[Entry]) -> String {
    let total = |verb| entries.iter().filter(|entry| entry.action == verb).count();
    let [add, update, delete, same, kept] =
        [Verb::Add, Verb::Update, Verb::Delete, Verb::NoChange, Verb::Keep].map(total);
    let nodes = count(entries.iter().map(|entry| entry.replaced_nodes).sum(), "node");
    format!(
        "plan: {add} to add, {update} to update, {delete} to delete, {} with no change; {nodes} to replace",
        same + kept
    )
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Verb::Add => "add",
            Verb::Update => "update",
            Verb::Delete => "delete",
            Verb::NoChange => "no change",
            Verb::Keep => "keep",
        };
        write!(f, "{verb:9} {}", self.name)?;
        if self.replaced_nodes > 0 {
            write!(f, ": its {} will be replaced", count(self.replaced_nodes, "node"))?;
        }
        self.resources.iter().try_for_each(|resource| write!(f, "\n    {} {resource}", resource.action))?;
        for Difference { subject, lines } in &self.differences {
            write!(f, "\n    {subject}")?;
            lines.iter().try_for_each(|line| write!(f, "\n      {line}"))?;
        }
        self.flags.iter().try_for_each(|flag| match flag {
            Flag::Destructive(text) => write!(f, "\n    DESTRUCTIVE: {text}"),
            Flag::OneWay(text) => write!(f, "\n    ONE-WAY: {text}"),
            Flag::Note(text) => write!(f, "\n    note: {text}"),
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.properties.as_slice() {
            [] => write!(f, "{} ({})", self.logical_id, self.kind),
            properties => write!(f, "{} ({}: {})", self.logical_id, self.kind, list(properties)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_says_which_nodes_go_and_why() {
        let pool = StackKind::Pool("b".into());
        let roll = Entry {
            replaced_nodes: 2,
            differences: vec![Difference { subject: "/etc/a".into(), lines: vec!["- 1".into(), "+ 2".into()] }],
            flags: vec![Flag::OneWay("no way back".into())],
            ..Entry::new("demo-pool-a", Verb::Update)
        };
        let entries =
            [roll, Entry::dropped("demo-pool-b", &pool, Verb::Delete, 1), Entry::dropped("c", &pool, Verb::Keep, 1)];
        assert_eq!(
            format!("{}\n{}\n{}", entries[0], entries[1], tally(&entries)),
            "update    demo-pool-a: its 2 nodes will be replaced
    /etc/a
      - 1
      + 2
    ONE-WAY: no way back
delete    demo-pool-b
    DESTRUCTIVE: terminates 1 node
plan: 0 to add, 1 to update, 1 to delete, 1 with no change; 2 nodes to replace"
        );
        assert_eq!(entries.map(|entry| entry.is_change()), [true, true, false]);
    }
}
