//! Reads a tree by the JSON Schema of the file's types, so each scalar is read as its field's type.
//!
//! A value that does not fit is reported and left out, and reading goes on.

use std::{collections::HashMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Map, Number, Value};

use super::{
    findings::{Findings, suggest},
    tree::{Kind, Node, Path},
};
use crate::file::{self, File};

/// The file, and the same as JSON, where every value has its one spelling.
pub fn read(root: &Node, findings: &mut Findings<'_>) -> (File, Value) {
    let mut reader = Reader { findings, patterns: HashMap::new() };
    let json = reader.value(root, &file::SCHEMA, &Path::default()).unwrap_or_else(|| Map::new().into());
    (File::deserialize(&json).expect("what fits the schema fits its types"), json)
}

/// What is wrong with a value, and the remedy.
type Misfit = (String, String);

struct Reader<'a, 'f> {
    findings: &'a mut Findings<'f>,
    patterns: HashMap<&'static str, Regex>,
}

impl Reader<'_, '_> {
    fn value(&mut self, node: &Node, schema: &'static Value, path: &Path) -> Option<Value> {
        let forms = forms(schema);
        let choices: Vec<_> = forms.iter().flat_map(|form| choices(form)).collect();
        let schema = forms.iter().copied().find(|form| suits(node, form)).unwrap_or(forms[0]);
        let outcome = match (main_type(schema), &node.kind) {
            _ if self.findings.is_full() => return None,
            (Some("string" | "integer"), Kind::Plain(_) | Kind::Quoted(_)) if !choices.is_empty() => {
                choose(node, &choices)
            }
            (None, _) => return self.free(node, path),
            (Some("object"), Kind::Map(entries)) => return Some(self.object(entries, schema, path)),
            (Some("array"), Kind::List(items)) => return Some(self.array(items, schema, path)),
            (Some("string"), Kind::Plain(text) | Kind::Quoted(text)) => self.string(node, text, schema),
            (Some("integer"), Kind::Plain(text) | Kind::Quoted(text)) => integer(text, schema),
            (Some("object"), Kind::Plain(_) | Kind::Quoted(_)) if schema["type"][1] == "boolean" => node
                .boolean()
                .map(Value::from)
                .ok_or(("is neither true, false nor a map".into(), "write true or false, or its settings".into())),
            (Some("boolean"), Kind::Plain(_) | Kind::Quoted(_)) => node
                .boolean()
                .map(Value::from)
                .ok_or(("is neither true nor false".into(), "write true or false".into())),
            (Some(wanted), _) => {
                let (wanted, remedy) = match wanted {
                    "object" => ("a map", "write `key: value` lines, indented under it"),
                    "array" => ("a list", "start each item with `- `, or write [a, b]"),
                    _ => ("a single value", r#"write one value, in quotes if it is text; "" is the empty text"#),
                };
                self.findings.reject(path, "wrong-type", format!("takes {wanted}, not {}", node.describe()), remedy);
                return None;
            }
        };
        outcome.map_err(|(message, remedy)| self.findings.reject(path, "bad-value", message, remedy)).ok()
    }

    fn object(&mut self, entries: &[(String, Node)], schema: &'static Value, path: &Path) -> Value {
        let mut object = Map::new();
        let fields = schema["properties"].as_object();
        for (key, node) in entries {
            let at = path.at(key);
            let field = match fields {
                _ if self.findings.is_full() => break,
                Some(fields) if !fields.contains_key(key) => {
                    let known: Vec<_> = fields.keys().map(String::as_str).collect();
                    self.findings.error(&at, "unknown-key", "berth has no such key here", suggest(key, &known));
                    continue;
                }
                Some(fields) if node.is_null() => {
                    if is_switched_on_by_presence(&fields[key]) {
                        let remedy = format!("write `{key}: {{}}` to switch it on with its defaults, or remove it");
                        self.findings.reject(&at, "ambiguous", "has no value, so it could be on or off", remedy);
                    }
                    continue;
                }
                Some(fields) => &fields[key],
                None => &schema["additionalProperties"],
            };
            match self.pattern(key, &schema["propertyNames"]) {
                Ok(()) => {
                    let value = self.value(node, field, &at).filter(|value| fields.is_none() || !is_idle(value, field));
                    object.extend(value.map(|value| (key.clone(), value)));
                }
                Err((_, remedy)) => self.findings.reject(&at, "bad-key", "is not a valid name", remedy),
            }
        }
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let at = path.at(key);
            if entries.iter().all(|(name, node)| name != key || node.is_null()) {
                let remedy = format!("add it, or pass --set {}=VALUE", self.findings.spell(&at));
                self.findings.reject(&at, "missing-key", "is required", remedy);
            }
        }
        Value::Object(object)
    }

    fn array(&mut self, items: &[Node], schema: &'static Value, path: &Path) -> Value {
        if let Some(most) = schema["maxItems"].as_u64().filter(|most| items.len() as u64 > *most) {
            self.findings.error(path, "limit", format!("has {} items", items.len()), format!("give at most {most}"));
        }
        // An empty map holds a bad item's place, so that later items keep their index.
        let filler = (main_type(forms(&schema["items"])[0]) == Some("object")).then(|| Value::Object(Map::new()));
        let item = |(index, item)| self.value(item, &schema["items"], &path.at(index)).or_else(|| filler.clone());
        items.iter().enumerate().filter_map(item).collect()
    }

    fn string(&mut self, node: &Node, text: &str, schema: &'static Value) -> Result<Value, Misfit> {
        self.pattern(text, schema)?;
        match schema["format"].as_str() {
            Some("mode") => mode(text, matches!(node.kind, Kind::Quoted(_))),
            Some("cidr") => cidr(text),
            Some("ipv4") if text.parse::<Ipv4Addr>().is_err() => {
                Err(("is not an IPv4 address".into(), "write it like 10.3.0.10".into()))
            }
            _ => Ok(text.into()),
        }
    }

    fn pattern(&mut self, text: &str, schema: &'static Value) -> Result<(), Misfit> {
        let Some(pattern) = schema["pattern"].as_str() else { return Ok(()) };
        let regex = self.patterns.entry(pattern).or_insert_with(|| Regex::new(pattern).expect("a fixed pattern"));
        let too_long = schema["maxLength"].as_u64().filter(|most| text.len() as u64 > *most);
        let is_odd = |c: &char| !(c.is_ascii_graphic() || *c == ' ' && pattern.contains(' '));
        let message = match (too_long, text.chars().find(is_odd)) {
            (Some(most), _) => format!("is longer than {most} bytes"),
            _ if regex.is_match(text) => return Ok(()),
            (_, Some(odd)) => format!("is not valid, and holds the character {odd:?} (U+{:04X})", u32::from(odd)),
            _ => "is not valid".to_owned(),
        };
        Err((message, format!("give {}", schema[file::EXPECTED].as_str().unwrap_or(pattern))))
    }

    /// A value in a free-form map. No field gives its type, so what YAML versions disagree on is refused.
    fn free(&mut self, node: &Node, path: &Path) -> Option<Value> {
        Some(match &node.kind {
            Kind::Null => Value::Null,
            Kind::Quoted(text) => text.as_str().into(),
            Kind::Plain(text) => {
                let refuse = |(message, remedy)| self.findings.reject(path, "ambiguous", message, remedy);
                untyped(text).map_err(refuse).ok()?
            }
            Kind::List(items) => {
                items.iter().enumerate().filter_map(|(i, item)| self.free(item, &path.at(i))).collect()
            }
            Kind::Map(entries) => {
                entries.iter().filter_map(|(key, node)| Some((key.clone(), self.free(node, &path.at(key))?))).collect()
            }
        })
    }
}

/// The shapes that a value may take: one, or those of an `anyOf` or `oneOf` other than null.
fn forms(schema: &'static Value) -> Vec<&'static Value> {
    match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        Some(branches) => branches.iter().filter(|branch| branch["type"] != "null").flat_map(forms).collect(),
        None => vec![schema],
    }
}

fn suits(node: &Node, form: &Value) -> bool {
    match (main_type(form), &node.kind) {
        (Some("boolean"), _) => node.boolean().is_some(),
        (Some("integer"), _) => node.text().is_some_and(|text| text.parse::<f64>().is_ok()),
        (Some("string"), _) => node.text().is_some(),
        (None, _) | (Some("object"), Kind::Map(_)) | (Some("array"), Kind::List(_)) => true,
        _ => false,
    }
}

fn choices(form: &Value) -> impl Iterator<Item = &Value> {
    form["enum"].as_array().into_iter().flatten().chain([&form["const"]]).filter(|choice| !choice.is_null())
}

fn choose(node: &Node, choices: &[&Value]) -> Result<Value, Misfit> {
    let spell = |choice: &&Value| choice.as_str().map_or_else(|| choice.to_string(), str::to_owned);
    let names: Vec<_> = choices.iter().map(spell).collect();
    let index = names.iter().position(|name| Some(name.as_str()) == node.text());
    let misfit = || ("is not one of the choices".into(), format!("use one of: {}", names.join(", ")));
    index.map(|index| choices[index].clone()).ok_or_else(misfit)
}

/// An empty map says nothing, unless its key is optional: then its presence is the setting.
fn is_idle(value: &Value, schema: &Value) -> bool {
    schema["type"] == "object" && value.as_object().is_some_and(Map::is_empty)
}

fn is_switched_on_by_presence(schema: &Value) -> bool {
    schema["type"][0] == "object"
}

fn main_type(schema: &Value) -> Option<&str> {
    schema["type"].as_str().or_else(|| schema["type"][0].as_str())
}

fn integer(text: &str, schema: &Value) -> Result<Value, Misfit> {
    let least = schema["minimum"].as_u64().unwrap_or(0);
    let most = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
    let remedy = format!("give a whole number from {least} to {most}");
    match text.parse::<u64>() {
        Ok(number) if number > 7 && text.starts_with('0') => {
            Err(("starts with a zero, which makes it octal in YAML 1.1".into(), "drop the zero".into()))
        }
        Ok(number) if (least..=most).contains(&number) => Ok(number.into()),
        Ok(_) => Err(("is out of range".into(), remedy)),
        Err(_) => Err(("is not a whole number".into(), remedy)),
    }
}

fn mode(text: &str, quoted: bool) -> Result<Value, Misfit> {
    let remedy = r#"write the octal mode with its leading zero, like "0644""#.to_owned();
    if !quoted && !text.starts_with('0') && text.parse::<u32>().is_ok() {
        return Err(("has no leading zero, so it could be decimal or octal".into(), remedy));
    }
    let mode = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok().filter(|mode| *mode <= 0o7777);
    mode.map(|mode| format!("0{mode:03o}").into()).ok_or(("is not a file mode".into(), remedy))
}

fn cidr(text: &str) -> Result<Value, Misfit> {
    match text.parse::<Ipv4Net>() {
        Ok(range) if range == range.trunc() => Ok(text.into()),
        Ok(range) => Err((
            "has bits set after its prefix".into(),
            format!("write {} for the range, or {}/32 for the one address", range.trunc(), range.addr()),
        )),
        Err(_) => Err(("is not an IPv4 range".into(), "write it like 10.0.0.0/16, or 203.0.113.7/32".into())),
    }
}

fn untyped(text: &str) -> Result<Value, Misfit> {
    let lower = text.to_ascii_lowercase();
    let digits = lower.trim_start_matches(['-', '+']);
    let is_number = (digits.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && digits.replace('_', "").parse::<f64>().is_ok())
        || matches!(digits, ".inf" | ".nan")
        || digits.strip_prefix("0x").or(digits.strip_prefix("0o")).is_some_and(|n| u64::from_str_radix(n, 16).is_ok());
    match lower.as_str() {
        "true" | "false" => Ok((lower == "true").into()),
        "yes" | "no" | "on" | "off" => {
            Err(("could be text or a boolean".into(), "write true or false, or put the text in quotes".into()))
        }
        _ if is_number => {
            let is_whole = digits.chars().all(|c| c.is_ascii_digit());
            let number = text.parse::<Number>().ok().filter(|number| !(is_whole && number.is_f64()));
            let remedy = "write a plain decimal number, or put the text in quotes";
            number.map(Value::Number).ok_or(("could be text or a number".into(), remedy.into()))
        }
        _ => Ok(text.into()),
    }
}
