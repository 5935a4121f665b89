//! YAML text as a flat stream of values, with aliases expanded and limits enforced. Each program builds its own tree.

use std::{collections::HashMap, ops::Range};

use serde_saphyr::granit_parser::{self, ErrorKind, Event as Raw, Parser, ScalarStyle, ScanError, StrInput, Tag};

pub const MAX_BYTES: usize = 4 << 20;
pub const MAX_DEPTH: usize = 32;
pub const MAX_KEYS: usize = 2_000;
pub const MAX_VALUES: usize = 100_000;
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_KEY_BYTES: usize = 1024;
/// Each respelling means parsing again.
const MAX_REPARSED_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Null,
    /// Unquoted, so its type is up to the field that it fills.
    Plain(String),
    /// Quoted, a block, or tagged `!!str`.
    Quoted(String),
    /// Tagged `!!binary`, and still in base64.
    Binary(String),
    List,
    Map,
    /// Of a list, a map, or the text, whose items are its documents.
    End,
}

pub enum Key {
    Name(String),
    /// `<<`
    Merge,
}

/// It never quotes a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub line: usize,
    pub code: &'static str,
    pub cause: String,
    pub remedy: &'static str,
}

/// Shared by all that is read together, so that many small texts cannot do what one large one may not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Budget {
    text: usize,
    reparsed: usize,
    values: usize,
    bytes: usize,
}

impl Budget {
    pub fn spend(&mut self, values: usize, bytes: usize) -> Result<(), Fault> {
        self.values += values;
        self.bytes += bytes;
        if self.values > MAX_VALUES || self.bytes > MAX_EXPANDED_BYTES {
            let cause = format!("the input expands to over {MAX_VALUES} values or {} MiB", MAX_EXPANDED_BYTES >> 20);
            let remedy = "use fewer aliases, and put large files in the image";
            return Err(Fault { line: 0, code: "limit", cause, remedy });
        }
        Ok(())
    }
}

/// `build` is called a second time if the text has to be respelled.
pub fn read<T>(text: &str, budget: &mut Budget, build: impl Fn(&mut Events) -> Result<T, Fault>) -> Result<T, Fault> {
    budget.text += text.len();
    if budget.text > MAX_BYTES {
        let cause = format!("there is over {} MiB of YAML", MAX_BYTES >> 20);
        return Err(Fault { line: 1, code: "limit", cause, remedy: "put large files in the image" });
    }
    // The parser would take a NUL for the end of the text.
    if let Some((before, _)) = text.split_once('\0') {
        let (line, cause) = (before.split('\n').count(), "the text holds a NUL byte".into());
        return Err(Fault { line, code: "encoding", cause, remedy: "save it as UTF-8, not UTF-16" });
    }
    let mut before = *budget;
    let mut events = Events::new(text, budget);
    build(&mut events).or_else(|fault| {
        let respelled = events.stumble.and_then(|error| respell(text, error, &mut before.reparsed));
        events.budget.reparsed = before.reparsed;
        let respelled = respelled.ok_or(fault)?;
        *events.budget = before;
        build(&mut Events::new(&respelled, events.budget))
    })
}

/// Reads it to its end, and builds nothing.
pub fn check(text: &str) -> Result<(), Fault> {
    read(text, &mut Budget::default(), |events| {
        loop {
            let is_outside = events.open.is_empty();
            if events.take()? == Event::End && is_outside {
                return Ok(());
            }
        }
    })
}

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    // As libyaml reads, which cloud-init uses.
    let options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        bom_inside_document_as_content: true,
        emit_comments: false,
    };
    Parser::new_from_str_with_options(text, options)
}

/// Mends what YAML 1.1 accepts and 1.2 refuses, with no change to a value or a line number.
fn respell(text: &str, mut error: ScanError, reparsed: &mut usize) -> Option<String> {
    let mut text = text.to_owned();
    while *reparsed < MAX_REPARSED_BYTES {
        let at = error.marker().byte_offset()?;
        match (error.kind(), text.as_bytes().get(at)) {
            // As in `[wget, -O, -, URL]`.
            (ErrorKind::PlainScalarStartsWithDashFlowIndicator, Some(b'-')) => text.replace_range(at..=at, "'-'"),
            (ErrorKind::CommentNotSeparated, Some(b'#')) => text.insert(at, ' '),
            _ => return None,
        }
        *reparsed += text.len();
        let next = parser(&text).take(2 * MAX_VALUES).find_map(Result::err);
        let Some(next) = next else { return Some(text) };
        error = next;
    }
    None
}

pub struct Events<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    budget: &'a mut Budget,
    line: usize,
    /// The events under anchors, with their lines.
    log: Vec<(Event, usize)>,
    anchors: HashMap<usize, Range<usize>>,
    /// For each open list or map: its anchor or 0, and where it starts in the log.
    open: Vec<(usize, usize)>,
    /// What an alias has still to repeat.
    replay: Range<usize>,
    stumble: Option<ScanError>,
}

impl<'a> Events<'a> {
    fn new(text: &'a str, budget: &'a mut Budget) -> Self {
        let (log, anchors, open, replay, stumble) = Default::default();
        Self { text, parser: parser(text), budget, line: 1, log, anchors, open, replay, stumble }
    }

    /// That of the last event.
    pub fn line(&self) -> usize {
        self.line
    }

    pub fn fault(&self, code: &'static str, cause: impl Into<String>, remedy: &'static str) -> Fault {
        Fault { line: self.line, code, cause: cause.into(), remedy }
    }

    pub fn bad_merge(&self) -> Fault {
        self.fault("syntax", "`<<` takes a map or a list of maps", "write `<<: *anchor`")
    }

    /// The next key of a map that has `length` entries so far. `None` at its end.
    pub fn key(&mut self, length: usize) -> Result<Option<Key>, Fault> {
        if length > MAX_KEYS {
            return Err(self.fault("limit", format!("a map has over {MAX_KEYS} keys"), "shorten it"));
        }
        match self.take()? {
            Event::End => Ok(None),
            Event::Plain(name) if name == "<<" => Ok(Some(Key::Merge)),
            Event::Plain(name) | Event::Quoted(name) if name.len() <= MAX_KEY_BYTES => Ok(Some(Key::Name(name))),
            Event::Plain(_) | Event::Quoted(_) => {
                Err(self.fault("limit", format!("a key is over {MAX_KEY_BYTES} bytes"), "shorten it"))
            }
            _ => Err(self.fault("key", "a key must be text", "quote it, or fill in the `{{ }}` placeholder")),
        }
    }

    pub fn take(&mut self) -> Result<Event, Fault> {
        let (event, anchor) = match self.replay.next() {
            Some(index) => {
                self.line = self.log[index].1;
                (self.log[index].0.clone(), 0)
            }
            None => self.parse()?,
        };
        let (values, bytes) = match &event {
            Event::Plain(text) | Event::Quoted(text) | Event::Binary(text) => (1, text.len()),
            other => (usize::from(*other != Event::End), 0),
        };
        self.budget.spend(values, bytes).map_err(|fault| Fault { line: self.line, ..fault })?;

        let start = self.log.len();
        if anchor != 0 || self.open.iter().any(|(anchor, _)| *anchor != 0) {
            self.log.push((event.clone(), self.line));
        }
        let complete = match event {
            Event::List | Event::Map if self.open.len() == MAX_DEPTH => return Err(too_deep(self.line)),
            Event::List | Event::Map => {
                self.open.push((anchor, start));
                None
            }
            Event::End => self.open.pop(),
            _ => Some((anchor, start)),
        };
        if let Some((anchor @ 1.., start)) = complete {
            self.anchors.insert(anchor, start..self.log.len());
        }
        Ok(event)
    }

    /// The next event in the text, and its anchor or 0.
    fn parse(&mut self) -> Result<(Event, usize), Fault> {
        while let Some(next) = self.parser.next_event() {
            let (raw, span) = next.map_err(|error| self.explain(error))?;
            self.line = span.start.line();
            let (tag, anchor) = (self.tag(raw.tag())?, raw.anchor_id().unwrap_or(0));
            let event = match raw {
                Raw::Scalar { value, style, .. } => match (tag, &*value) {
                    ("binary", _) => Event::Binary(value.into()),
                    ("str", _) => Event::Quoted(value.into()),
                    ("", _) if !matches!(style, ScalarStyle::Plain { .. }) => Event::Quoted(value.into()),
                    ("null", _) | (_, "" | "~" | "null" | "Null" | "NULL") => Event::Null,
                    _ => Event::Plain(value.into()),
                },
                Raw::SequenceStart { .. } => Event::List,
                Raw::MappingStart { .. } => Event::Map,
                Raw::SequenceEnd { .. } | Raw::MappingEnd { .. } => Event::End,
                Raw::Alias { anchor_id, .. } => {
                    let circular =
                        || self.fault("syntax", "this alias is inside its own anchor", "write the value out");
                    let Range { start, end } = *self.anchors.get(&anchor_id).ok_or_else(circular)?;
                    self.replay = start + 1..end;
                    return Ok((self.log[start].0.clone(), 0));
                }
                _ => continue,
            };
            return Ok((event, anchor));
        }
        Ok((Event::End, 0))
    }

    fn tag(&self, tag: Option<&Tag>) -> Result<&'static str, Fault> {
        let Some(tag) = tag else { return Ok("") };
        let name = tag.suffix_in_namespace("tag:yaml.org,2002:");
        let known = ["binary", "bool", "float", "int", "map", "merge", "null", "seq", "str", "timestamp"];
        let unknown = || self.fault("syntax", "berth does not read this YAML tag", "quote text that starts with `!`");
        known.into_iter().find(|known| name.as_deref() == Some(known)).ok_or_else(unknown)
    }

    fn explain(&mut self, error: ScanError) -> Fault {
        let (line, lines) = (error.marker().line(), || self.text.lines().zip(1..));
        // Pasted from a web page, it looks like a space. The parser stumbles there or a line later.
        let space = lines().take(line).skip(line.saturating_sub(2)).find(|(text, _)| text.contains('\u{a0}'));
        let (line, cause, remedy) = match (space, lines().find(|(text, _)| text.starts_with("```"))) {
            (Some((_, line)), _) => (line, "this line has a no-break space (U+00A0)".into(), "type a plain space"),
            (_, Some((_, line))) => (line, "this line is a Markdown fence".into(), "remove it, and its partner"),
            _ if *error.kind() == ErrorKind::RecursionLimitExceeded => return too_deep(line),
            _ => {
                let remedy = "indent with spaces, and quote text that holds `: ` or starts with a symbol";
                (line, format!("this is not valid YAML: {}", error.info()), remedy)
            }
        };
        self.stumble = Some(error);
        Fault { line, code: "syntax", cause, remedy }
    }
}

fn too_deep(line: usize) -> Fault {
    Fault { line, code: "limit", cause: format!("the YAML nests over {MAX_DEPTH} deep"), remedy: "flatten it" }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events of the first document, with their lines.
    fn events(text: &str, budget: &mut Budget) -> Result<Vec<(Event, usize)>, Fault> {
        read(text, budget, |events| {
            let mut taken = vec![(events.take()?, events.line())];
            while !events.open.is_empty() {
                taken.push((events.take()?, events.line()));
            }
            Ok(taken)
        })
    }

    fn values(text: &str) -> Vec<Event> {
        events(text, &mut Budget::default()).unwrap().into_iter().map(|(event, _)| event).collect()
    }

    #[test]
    fn an_alias_repeats_its_anchor_with_the_anchors_and_aliases_inside_it() {
        assert_eq!(values("[&a [&b x, *b], &c {k: *a}, *c, *b]"), values("[[x, x], {k: [x, x]}, {k: [x, x]}, x]"));
        let lines: Vec<_> = events("- &a [x]\n- *a", &mut Budget::default()).unwrap();
        assert_eq!(lines[4..6], [(Event::List, 2), (Event::Plain("x".into()), 1)]);
    }

    #[test]
    fn respelled_text_is_paid_for_once() {
        let dashes = format!("[{}-]#c", "a,".repeat(MAX_VALUES - 10));
        assert_eq!(values(&dashes)[MAX_VALUES - 9], Event::Quoted("-".into()));
    }

    #[test]
    fn texts_that_are_read_together_share_the_limits() {
        for (text, words) in [
            (format!("[{}]", "a,".repeat(MAX_VALUES / 2)), "over 100000 values"),
            ("#".repeat(MAX_BYTES / 2 + 1), "over 4 MiB"),
        ] {
            let mut budget = Budget::default();
            assert!(events(&text, &mut budget).is_ok());
            assert!(events(&text, &mut budget).unwrap_err().cause.contains(words));
        }
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit() {
        let nested = |depth| events(&("[".repeat(depth) + &"]".repeat(depth)), &mut Budget::default());
        assert!(nested(MAX_DEPTH).is_ok());
        for depth in [MAX_DEPTH + 1, 5000] {
            assert_eq!(nested(depth).unwrap_err().cause, "the YAML nests over 32 deep");
        }
    }
}
