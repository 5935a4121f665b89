//! YAML text to a value, by cloud-init's rules for documents, equal keys and `<<`.

pub use berth_shared::yaml::Budget;
use berth_shared::yaml::{self, Event, Events, Fault, Key};

use super::{Notice, decode};
use crate::value::{Kind, Place, Value};

pub fn parse(part: &Place, text: &str) -> Result<Value, Notice> {
    parse_within(part, text, &mut Budget::default())
}

pub fn parse_within(part: &Place, text: &str, budget: &mut Budget) -> Result<Value, Notice> {
    yaml::read(text, budget, |events| document(part, events)).map_err(|fault| notice(part, fault))
}

pub fn notice(part: &Place, Fault { line, code, cause, remedy }: Fault) -> Notice {
    let remedy =
        if code == "key" { "quote it or, for `{{ }}`, make the first line `## template: jinja`" } else { remedy };
    Notice::dropped(&part.at(line), format!("{cause}; {remedy}"))
}

fn document(part: &Place, events: &mut Events) -> Result<Value, Fault> {
    let mut document = Value::new(part, Kind::Null);
    while let Some(value) = value(part, events)? {
        if !value.is_null() && !document.is_null() {
            let fault = events.fault("syntax", "a second YAML document starts", "remove the `---`");
            return Err(Fault { line: value.place.line, ..fault });
        } else if !value.is_null() {
            document = value;
        }
    }
    Ok(document)
}

/// `None` at the end of a list.
fn value(part: &Place, events: &mut Events) -> Result<Option<Value>, Fault> {
    let (event, place) = (events.take()?, part.at(events.line()));
    let kind = match event {
        Event::End => return Ok(None),
        Event::Null => Kind::Null,
        Event::Plain(text) => Kind::Plain(text),
        Event::Quoted(text) => Kind::Quoted(text),
        Event::Binary(text) => {
            let malformed = || events.fault("syntax", "`!!binary` takes base64", "encode it again");
            Kind::Binary(decode::base64(text.as_bytes()).ok_or_else(malformed)?)
        }
        Event::List => Kind::List(std::iter::from_fn(|| value(part, events).transpose()).collect::<Result<_, _>>()?),
        Event::Map => map(part, events)?,
    };
    Ok(Some(Value { place, kind }))
}

/// Of two equal keys the later wins, and either wins over one that `<<` brings.
fn map(part: &Place, events: &mut Events) -> Result<Kind, Fault> {
    let mut map = Value::empty_map(part);
    while let Some(key) = events.key(map.entries().len())? {
        let place = part.at(events.line());
        let value = Value { place, ..value(part, events)?.unwrap_or_default() };
        match key {
            Key::Name(name) => map.insert(&name, value),
            Key::Merge => {
                for source in value.list().unwrap_or(std::slice::from_ref(&value)) {
                    for (name, value) in source.map().ok_or_else(|| events.bad_merge())? {
                        if map.get(name).is_none() && map.entries().len() <= yaml::MAX_KEYS {
                            map.insert(name, value.clone());
                        }
                    }
                }
            }
        }
    }
    Ok(map.kind)
}
