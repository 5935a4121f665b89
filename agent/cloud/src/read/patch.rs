//! `#cloud-config-jsonp`: a JSON Patch on the config so far.

use berth_shared::yaml::{MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_VALUES};
use json_patch::PatchOperation;
use serde_json::Value as Json;

use super::{
    MAX_PROGRAM_BYTES, Notice,
    form::{PATCH, after_marker},
};
use crate::value::{Kind, Place, Value};

const MAX_OPERATIONS: usize = 256;

/// `done` counts the operations of all the user-data's patches.
pub fn apply(place: &Place, config: &Value, text: &str, done: &mut usize) -> Result<Value, Notice> {
    if text.len() > MAX_PROGRAM_BYTES {
        let message = format!("the patch is over {} MiB; make it a cloud-config", MAX_PROGRAM_BYTES >> 20);
        return Err(Notice::dropped(place, message));
    }
    let json = after_marker(text.as_bytes(), PATCH).unwrap_or(text.as_bytes());
    let operations: Vec<PatchOperation> = serde_json::from_slice(json).map_err(|error| {
        Notice::dropped(&place.at(error.line()), "this is not a JSON Patch: a list of objects with `op` and `path`")
    })?;
    *done += operations.len();
    if *done > MAX_OPERATIONS {
        return Err(Notice::dropped(place, format!("the patches have over {MAX_OPERATIONS} operations; use fewer")));
    }
    let mut document = config.to_json();
    for (operation, number) in operations.into_iter().zip(1..) {
        let fault = |what: String| Notice::dropped(place, format!("operation {number} of the patch {what}"));
        json_patch::patch(&mut document, &[operation]).map_err(|error| fault(format!("failed: {}", error.kind)))?;
        // `copy` can double the document each time.
        if !document.is_object() || !fits(&document, 0, &mut (0, 0)) {
            return Err(fault("leaves a config that is too large, too deep, or not a map".into()));
        }
    }
    Ok(restore(place, document, Some(config)))
}

fn fits(json: &Json, depth: usize, (values, bytes): &mut (usize, usize)) -> bool {
    let mut spent = (*values + 1, *bytes + json.as_str().map_or(0, str::len));
    let children_fit = match json {
        Json::Array(items) => items.iter().all(|item| fits(item, depth + 1, &mut spent)),
        Json::Object(entries) => entries.iter().all(|(key, value)| {
            spent.1 += key.len();
            fits(value, depth + 1, &mut spent)
        }),
        _ => true,
    };
    (*values, *bytes) = spent;
    children_fit && depth <= MAX_DEPTH && *values <= MAX_VALUES && *bytes <= MAX_EXPANDED_BYTES
}

/// What the patch left alone keeps its place and its spelling, such as `0644` or `off`.
fn restore(place: &Place, json: Json, old: Option<&Value>) -> Value {
    if let Some(old) = old.filter(|old| old.to_json() == json) {
        return old.clone();
    }
    let kind = match json {
        Json::Null => Kind::Null,
        Json::Bool(_) | Json::Number(_) => Kind::Plain(json.to_string()),
        Json::String(text) => Kind::Quoted(text),
        Json::Array(items) => {
            let before = old.map(Value::items).unwrap_or_default();
            // An insertion or a removal shifts the items after it.
            let (spelt, shift): (Vec<_>, _) = (before.iter().map(Value::to_json).collect(), items.len());
            let item = |(index, item): (usize, Json)| {
                let from_end = (index + before.len()).checked_sub(shift).filter(|other| spelt[*other] == item);
                restore(place, item, before.get(from_end.unwrap_or(index)))
            };
            Kind::List(items.into_iter().enumerate().map(item).collect())
        }
        Json::Object(entries) => {
            let entry = |(key, value): (String, Json)| {
                let value = restore(place, value, old.and_then(|old| old.get(&key)));
                (key, value)
            };
            Kind::Map(entries.into_iter().map(entry).collect())
        }
    };
    Value::new(place, kind)
}
