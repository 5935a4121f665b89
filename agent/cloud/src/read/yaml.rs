//! YAML text to a value: anchors and `<<` are resolved, and size, depth and expansion are capped.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{MAX_BYTES, Notice, decode, repair::repair};
use crate::value::{Kind, Place, Value};

pub const MAX_DEPTH: usize = 64;
pub const MAX_VALUES: usize = 100_000;
const MAX_KEYS: usize = 2_000;
const MAX_EXPANDED_BYTES: usize = 2 * MAX_BYTES;

/// Shared by all parts, so that many small ones cannot do what one large one may not.
#[derive(Default)]
pub struct Budget {
    values: usize,
    bytes: usize,
}

impl Budget {
    pub fn spend(&mut self, place: &Place, values: usize, bytes: usize) -> Result<(), Notice> {
        self.values += values;
        self.bytes += bytes;
        if self.values > MAX_VALUES || self.bytes > MAX_EXPANDED_BYTES {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(Notice::dropped(place, format!("user-data expands to over {limit}; use fewer aliases")));
        }
        Ok(())
    }
}

pub fn parse(part: &Place, text: &str) -> Result<Value, Notice> {
    parse_within(part, text, &mut Budget::default())
}

pub fn parse_within(part: &Place, text: &str, budget: &mut Budget) -> Result<Value, Notice> {
    build(part, text, budget).or_else(|notice| build(part, &repair(text).ok_or(notice)?, budget))
}

fn build(part: &Place, text: &str, budget: &mut Budget) -> Result<Value, Notice> {
    let mut builder = Builder {
        text,
        parser: Parser::new_from_str(text),
        place: part.at(1),
        anchors: HashMap::new(),
        open_end: open_end(text),
        budget,
    };
    let mut document = Value::new(part, Kind::Null);
    loop {
        match builder.next()? {
            Event::StreamEnd => return Ok(document),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing => {}
            event => match builder.value(event, 0)? {
                value if value.is_null() => {}
                value if document.is_null() => document = value,
                value => return Err(Notice::dropped(&value.place, "a second YAML document starts; remove the `---`")),
            },
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    place: Place,
    anchors: HashMap<usize, Value>,
    open_end: Option<(usize, usize)>,
    budget: &'a mut Budget,
}

/// The line and column where the text ends, if its last line has no line end.
fn open_end(text: &str) -> Option<(usize, usize)> {
    let last = text.rsplit('\n').next().filter(|line| !line.trim().is_empty())?;
    Some((text.split('\n').count(), last.chars().count()))
}

impl<'a> Builder<'a> {
    fn fault(&self, message: impl Into<String>) -> Notice {
        Notice::dropped(&self.place, message)
    }

    fn next(&mut self) -> Result<Event<'a>, Notice> {
        match self.parser.next_event() {
            None => Ok(Event::StreamEnd),
            Some(Ok((mut event, span))) => {
                // The parser adds a line end there, and cloud-init's does not.
                if let Event::Scalar(text, ScalarStyle::Literal | ScalarStyle::Folded, ..) = &mut event
                    && self.open_end == Some((span.end.line(), span.end.col()))
                    && text.ends_with('\n')
                {
                    text.to_mut().pop();
                }
                self.place.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.place.line = error.marker().line();
                let mut nearby = self.text.lines().skip(self.place.line.saturating_sub(2)).take(2);
                let remedy = if nearby.any(|line| line.contains('\u{a0}')) {
                    "this line or the one before has a no-break space, so type a plain one in its place"
                } else {
                    "indent with spaces, and quote text that holds `: ` or starts with a symbol"
                };
                Err(self.fault(format!("this is not valid YAML ({}); {remedy}", error.info())))
            }
        }
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Notice> {
        let place = self.place.clone();
        self.spend(0, depth)?;
        let (kind, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.budget.spend(&place, 0, text.len())?;
                (self.scalar(text.into(), style, tag.as_deref())?, anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                self.tag(tag.as_deref())?;
                (self.list(depth)?, anchor)
            }
            Event::MappingStart(anchor, tag) => {
                self.tag(tag.as_deref())?;
                (self.map(depth)?, anchor)
            }
            Event::Alias(anchor) => {
                let circular = || self.fault("this alias is inside its own anchor; write the value out");
                let original = self.anchors.get(&anchor).ok_or_else(circular)?.clone();
                self.spend_on_copy(&original, depth)?;
                (original.kind, 0)
            }
            _ => return Err(self.fault("a value is missing; check the indentation")),
        };
        let value = Value { place, kind };
        if anchor != 0 {
            self.spend_on_copy(&value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn scalar(&self, text: String, style: ScalarStyle, tag: Option<&Tag>) -> Result<Kind, Notice> {
        Ok(match (self.tag(tag)?, text.as_str()) {
            ("binary", _) => {
                Kind::Binary(decode::base64(text.as_bytes()).ok_or_else(|| self.fault("`!!binary` takes base64"))?)
            }
            ("str", _) => Kind::Quoted(text),
            ("", _) if style != ScalarStyle::Plain => Kind::Quoted(text),
            ("null", _) | (_, "" | "~" | "null" | "Null" | "NULL") => Kind::Null,
            _ => Kind::Plain(text),
        })
    }

    fn tag<'t>(&self, tag: Option<&'t Tag>) -> Result<&'t str, Notice> {
        let Some(tag) = tag else { return Ok("") };
        match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
            (true, "str") => Ok("str"),
            (true, name @ ("binary" | "int" | "float" | "bool" | "null" | "timestamp" | "map" | "seq")) => Ok(name),
            _ => Err(self.fault("this YAML tag is unknown; quote text that starts with `!`")),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Kind, Notice> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Kind::List(items)),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    /// Of two equal keys the later wins, and either wins over one that `<<` brings.
    fn map(&mut self, depth: usize) -> Result<Kind, Notice> {
        let mut map = Value::empty_map(&self.place);
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(map.kind),
                event => self.value(event, depth + 1)?,
            };
            let Some(name) = key.text() else {
                let remedy = "quote it or, for `{{ }}`, make the first line `## template: jinja`";
                return Err(self.fault(format!("a key must be text, and this is {}; {remedy}", key.describe())));
            };
            let event = self.next()?;
            let value = Value { place: key.place.clone(), ..self.value(event, depth + 1)? };
            if matches!(&key.kind, Kind::Plain(text) if text == "<<") {
                for source in value.list().unwrap_or(std::slice::from_ref(&value)) {
                    for (name, value) in source.map().ok_or_else(|| self.fault("`<<` takes a map or a list of maps"))? {
                        if map.get(name).is_none() {
                            self.insert(&mut map, name, value.clone())?;
                        }
                    }
                }
            } else {
                self.insert(&mut map, name, value)?;
            }
        }
    }

    fn insert(&self, map: &mut Value, key: &str, value: Value) -> Result<(), Notice> {
        map.insert(key, value);
        if map.entries().len() > MAX_KEYS {
            return Err(self.fault(format!("a map has over {MAX_KEYS} keys; shorten it")));
        }
        Ok(())
    }

    fn spend_on_copy(&mut self, value: &Value, depth: usize) -> Result<(), Notice> {
        self.spend(value.bytes().map_or(0, <[u8]>::len), depth)?;
        value.items().iter().try_for_each(|item| self.spend_on_copy(item, depth + 1))?;
        value.entries().iter().try_for_each(|(key, value)| {
            self.spend(key.len(), depth)?;
            self.spend_on_copy(value, depth + 1)
        })
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<(), Notice> {
        if depth > MAX_DEPTH {
            return Err(self.fault(format!("the YAML nests over {MAX_DEPTH} deep; flatten it")));
        }
        self.budget.spend(&self.place, 1, bytes)
    }
}
