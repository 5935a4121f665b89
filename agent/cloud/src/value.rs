//! A YAML 1.1 value that remembers where it was written. Scalars stay text until a field reads them by its own type.

use std::{fmt, sync::Arc};

use base64::Engine;

/// The part or file, and the line in it. For a value in a map, that is the line of its key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub part: Arc<str>,
    /// From 1, or 0 for the part as a whole.
    pub line: usize,
    /// Written in the image's `/etc/cloud`, not in user-data.
    pub in_image: bool,
}

impl Place {
    pub fn of(part: &str) -> Self {
        Self { part: part.into(), line: 0, in_image: false }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { line, ..self.clone() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 { f.write_str(&self.part) } else { write!(f, "{}:{}", self.part, self.line) }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Value {
    pub place: Place,
    pub kind: Kind,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Kind {
    #[default]
    Null,
    /// Unquoted, so its type is up to the field that it fills.
    Plain(String),
    /// Quoted, a block, or tagged `!!str`.
    Quoted(String),
    /// Tagged `!!binary`, and decoded.
    Binary(Vec<u8>),
    List(Vec<Value>),
    /// In written order, with each key once.
    Map(Vec<(String, Value)>),
}

impl Value {
    pub fn new(place: &Place, kind: Kind) -> Self {
        Self { place: place.clone(), kind }
    }

    pub fn empty_map(place: &Place) -> Self {
        Self::new(place, Kind::Map(Vec::new()))
    }

    pub fn is_null(&self) -> bool {
        self.kind == Kind::Null
    }

    /// Any scalar as it was written: `off`, `1.10` and `22:22` stay as they are.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => Some(text),
            Kind::Binary(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Kind::Binary(bytes) = &self.kind { Some(bytes) } else { self.text().map(str::as_bytes) }
    }

    /// For a boolean field: `true yes on 1` or `false no off 0`, in any case, quoted or not.
    pub fn boolean(&self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    /// For a field that takes a boolean or text: only what YAML 1.1 itself makes a boolean.
    pub fn bare_boolean(&self) -> Option<bool> {
        let Kind::Plain(text) = &self.kind else { return None };
        match text.as_str() {
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
            _ => None,
        }
    }

    /// Unquoted, in YAML 1.1's notations (`0644` is 420). Quoted, in decimal.
    pub fn integer(&self) -> Option<i64> {
        let Kind::Plain(text) = &self.kind else { return self.text()?.trim().parse().ok() };
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !digits.starts_with(|c: char| c.is_ascii_digit()) || digits.contains(['-', '+']) {
            return None;
        }
        let digits = digits.replace('_', "");
        let magnitude = match digits.split_at_checked(2) {
            Some(("0x", rest)) => i64::from_str_radix(rest, 16).ok()?,
            Some(("0b", rest)) => i64::from_str_radix(rest, 2).ok()?,
            _ if digits.starts_with('0') => i64::from_str_radix(&digits, 8).ok()?,
            _ => digits.parse().ok()?,
        };
        Some(if text.starts_with('-') { -magnitude } else { magnitude })
    }

    pub fn number(&self) -> Option<f64> {
        let decimal = || self.text()?.trim().parse().ok().filter(|number: &f64| number.is_finite());
        self.integer().map(|integer| integer as f64).or_else(decimal)
    }

    /// A file mode as cloud-init reads it: text is octal, and a bare number is itself. See [`Self::is_decimal`].
    pub fn mode(&self) -> Option<u32> {
        let bare = matches!(self.kind, Kind::Plain(_)).then(|| self.integer()).flatten();
        bare.map_or_else(|| self.octal(), |number| u32::try_from(number).ok()).filter(|mode| *mode <= 0o7777)
    }

    /// A file mode as Container Linux reads it: the digits are octal, however they are written.
    pub fn octal(&self) -> Option<u32> {
        let text = self.text()?.trim();
        u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok().filter(|mode| *mode <= 0o7777)
    }

    /// A bare number with no leading zero, such as `644`: as a mode, rarely what was meant.
    pub fn is_decimal(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if !text.starts_with('0')) && self.integer().is_some()
    }

    pub fn list(&self) -> Option<&[Value]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn map(&self) -> Option<&[(String, Value)]> {
        if let Kind::Map(entries) = &self.kind { Some(entries) } else { None }
    }

    /// A list's items, or none.
    pub fn items(&self) -> &[Value] {
        self.list().unwrap_or_default()
    }

    /// A map's entries, or none.
    pub fn entries(&self) -> &[(String, Value)] {
        self.map().unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        let Kind::Map(entries) = &mut self.kind else { return None };
        entries.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Sets a key, which keeps its position if it was there. Whatever is not a map becomes one.
    pub fn insert(&mut self, key: &str, value: Value) {
        if let Some(old) = self.get_mut(key) {
            *old = value;
        } else if let Kind::Map(entries) = &mut self.kind {
            entries.push((key.to_owned(), value));
        } else {
            self.kind = Kind::Map(vec![(key.to_owned(), value)]);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let Kind::Map(entries) = &mut self.kind else { return None };
        Some(entries.remove(entries.iter().position(|(name, _)| name == key)?).1)
    }

    /// For messages, which never show a value.
    pub fn describe(&self) -> &'static str {
        match self.kind {
            Kind::Null => "nothing",
            Kind::Plain(_) | Kind::Quoted(_) | Kind::Binary(_) => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }

    /// With the types that YAML 1.1 gives, where JSON has them.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.kind {
            Kind::Null => serde_json::Value::Null,
            Kind::Plain(text) => match (self.bare_boolean(), self.integer(), self.number()) {
                (Some(boolean), ..) => boolean.into(),
                (_, Some(integer), _) => integer.into(),
                (.., Some(number)) if text.contains('.') => number.into(),
                _ => text.as_str().into(),
            },
            Kind::Quoted(text) => text.as_str().into(),
            Kind::Binary(bytes) => base64::engine::general_purpose::STANDARD.encode(bytes).into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Map(entries) => entries.iter().map(|(key, value)| (key.as_str(), value.to_json())).collect(),
        }
    }
}
