//! YAML text to trees. A key that is given twice is an error, and reading goes on.

use std::collections::HashSet;

use berth_shared::yaml::{self, Budget, Event, Events, Fault, Key};

use super::{
    findings::diagnostic,
    tree::{Kind, Node, Place},
};
use crate::diagnostic::Diagnostic;

const MAX_ITEMS: usize = 2_000;

type Parsed<T> = Result<T, Box<Diagnostic>>;

/// One value that comes from no file, as that of a `--set`.
pub fn value(text: &str, found: &mut Vec<Diagnostic>) -> Parsed<Node> {
    let mut documents = documents(&[], text, &mut Budget::default(), found)?;
    if documents.len() > 1 {
        return Err(diagnostic(&[], Place::Set, "syntax", "this holds several documents", "give one value").into());
    }
    Ok(documents.pop().unwrap_or(Node { place: Place::Set, kind: Kind::Null }))
}

/// The documents that are not empty. `text` is that of the last of `files`, or of no file if there are none.
/// Faults that do not stop the parser go to `found`.
pub fn documents(files: &[String], text: &str, budget: &mut Budget, found: &mut Vec<Diagnostic>) -> Parsed<Vec<Node>> {
    let file = files.len().checked_sub(1);
    let report = |Fault { line, code, cause, remedy }| diagnostic(files, place(file, line), code, cause, remedy);
    // A block that ends the file is the same whether or not the editor ends the last line.
    let text = [text, if text.ends_with('\n') { "" } else { "\n" }].concat();
    let build = |events: &mut Events<'_>| {
        let mut builder = Builder { file, events, duplicates: Vec::new() };
        Ok((builder.list()?, builder.duplicates))
    };
    let (mut documents, duplicates) = yaml::read(&text, budget, build).map_err(report)?;
    found.extend(duplicates.into_iter().map(report));
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn place(file: Option<usize>, line: usize) -> Place {
    file.map_or(Place::Set, |file| Place::Line(file, line))
}

struct Builder<'a, 't> {
    file: Option<usize>,
    events: &'a mut Events<'t>,
    duplicates: Vec<Fault>,
}

impl Builder<'_, '_> {
    /// `None` at the end of a list.
    fn node(&mut self) -> Result<Option<Node>, Fault> {
        let (event, place) = (self.events.take()?, place(self.file, self.events.line()));
        let kind = match event {
            Event::End => return Ok(None),
            Event::Null => Kind::Null,
            Event::Plain(text) => Kind::Plain(text),
            Event::Quoted(text) => Kind::Quoted(text),
            Event::Binary(_) => return Err(self.events.fault("syntax", "this is `!!binary`", "give it as text")),
            Event::List => Kind::List(self.list()?),
            Event::Map => Kind::Map(self.map()?),
        };
        Ok(Some(Node { place, kind }))
    }

    fn list(&mut self) -> Result<Vec<Node>, Fault> {
        let mut items = Vec::new();
        while let Some(item) = self.node()? {
            if items.len() == MAX_ITEMS {
                return Err(self.events.fault("limit", format!("a list has over {MAX_ITEMS} items"), "shorten it"));
            }
            items.push(item);
        }
        Ok(items)
    }

    fn map(&mut self) -> Result<Vec<(String, Node)>, Fault> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = self.events.key(entries.len() + merged.len())? {
            let line = self.events.line();
            let kind = self.node()?.map_or(Kind::Null, |node| node.kind);
            let value = Node { place: place(self.file, line), kind };
            match key {
                Key::Name(name) if seen.insert(name.clone()) => entries.push((name, value)),
                Key::Name(name) => {
                    let cause = format!("{name:.80?} is given twice in this map");
                    self.duplicates.push(Fault { line, code: "duplicate-key", cause, remedy: "keep one of the two" });
                }
                Key::Merge => {
                    for source in if let Kind::List(items) = value.kind { items } else { vec![value] } {
                        let Kind::Map(more) = source.kind else { return Err(self.events.bad_merge()) };
                        merged.extend(more);
                    }
                }
            }
        }
        entries.extend(merged.into_iter().filter(|(name, _)| seen.insert(name.clone())));
        Ok(entries)
    }
}
