//! A cursor over the config that reads values by type, and remembers which keys were asked for.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    ptr,
};

use crate::{
    read::{Notice, Severity},
    report::nearest,
    value::{Place, Value},
};

/// Finding one is slow, and nobody reads so far.
const MAX_HINTS: usize = 100;

/// Fails the module. It names the key and the line, and never a value.
pub type Result<T, E = Notice> = std::result::Result<T, E>;

/// What the modules have read. Values are told apart by address.
#[derive(Default)]
pub struct Ledger {
    asked: RefCell<HashMap<*const Value, HashSet<String>>>,
    settled: RefCell<HashSet<*const Value>>,
    notices: RefCell<Vec<Notice>>,
    deprecations: RefCell<Vec<Notice>>,
}

impl Ledger {
    pub fn root<'a>(&'a self, config: &'a Value) -> Field<'a> {
        Field { value: Some(config), place: &config.place, path: String::new(), ledger: self }
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.notices.take()
    }

    pub fn take_deprecations(&self) -> Vec<Notice> {
        self.deprecations.take()
    }
}

/// A key that no module asked for.
pub struct Leftover<'a> {
    pub field: Field<'a>,
    pub key: &'a str,
    map: *const Value,
}

impl Leftover<'_> {
    /// Suggests the nearest of `more` and the keys that were asked for in the same map.
    pub fn report(&self, more: &[&str]) {
        let ledger = self.field.ledger;
        let hint = {
            let asked = ledger.asked.borrow();
            let known = asked.get(&self.map).into_iter().flatten().map(String::as_str).chain(more.iter().copied());
            let near = (ledger.notices.borrow().len() < MAX_HINTS).then(|| nearest(self.key, known)).flatten();
            near.map(|near| format!(": did you mean `{near}`?")).unwrap_or_default()
        };
        self.field.warn(format!("is not a known key{hint}"));
    }
}

/// A place in the config, which may be empty. An absent key and a null read alike, except to [`Self::is_present`].
#[derive(Clone)]
pub struct Field<'a> {
    value: Option<&'a Value>,
    place: &'a Place,
    path: String,
    ledger: &'a Ledger,
}

impl<'a> Field<'a> {
    /// Takes one key of a map. The keys below it must be taken in their turn.
    pub fn get(&self, key: &str) -> Self {
        if let Some(map) = self.value {
            self.ledger.asked.borrow_mut().entry(map).or_default().insert(key.to_owned());
        }
        self.child(key, self.value.and_then(|map| map.get(key)))
    }

    /// Takes all these spellings, and gives the first that is present.
    pub fn any(&self, keys: &[&str]) -> Self {
        let fields: Vec<_> = keys.iter().map(|key| self.get(key)).collect();
        let chosen = fields.iter().position(Self::is_present).unwrap_or(0);
        fields.iter().enumerate().filter(|(index, _)| *index != chosen).for_each(|(_, other)| other.settle());
        fields[chosen].clone()
    }

    /// As [`Self::get`], with `-` for `_` allowed.
    pub fn loose(&self, key: &str) -> Self {
        let entries = self.value.map(Value::entries).unwrap_or_default();
        let spellings = entries.iter().map(|(name, _)| name.as_str()).filter(|name| name.replace('-', "_") == key);
        self.any(&[key].into_iter().chain(spellings.filter(|name| *name != key)).collect::<Vec<_>>())
    }

    /// Fails unless this is a map or empty. Call it before [`Self::get`], to which anything else is an empty map.
    pub fn map(&self) -> Result<Self> {
        self.typed("a map", Value::map).map(|_| self.clone())
    }

    /// Takes every key of a map whose keys are the user's to choose.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let entries = self.typed("a map", Value::map)?.unwrap_or_default();
        let names = entries.iter().map(|(key, _)| key.clone());
        if let Some(map) = self.value {
            self.ledger.asked.borrow_mut().entry(map).or_default().extend(names);
        }
        Ok(entries.iter().map(|(key, value)| (key.as_str(), self.child(key, Some(value)))).collect())
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let items = self.typed("a list", Value::list)?.unwrap_or_default();
        Ok(items
            .iter()
            .enumerate()
            .map(|(index, item)| self.at(format!("{}[{index}]", self.path), Some(item)))
            .collect())
    }

    /// A list's items, or anything else as the only item.
    pub fn one_or_more(&self) -> Vec<Self> {
        self.items().unwrap_or_else(|_| vec![self.clone()])
    }

    pub fn text(&self) -> Result<Option<&'a str>> {
        self.typed("text", Value::text)
    }

    pub fn text_or(&self, default: &'a str) -> Result<&'a str> {
        Ok(self.text()?.unwrap_or(default))
    }

    pub fn required_text(&self) -> Result<&'a str> {
        self.text()?.ok_or_else(|| self.error("is missing"))
    }

    /// A list of texts, or one alone.
    pub fn texts(&self) -> Result<Vec<String>> {
        self.one_or_more().iter().filter_map(|item| item.text().map(|text| text.map(Into::into)).transpose()).collect()
    }

    /// As in cloud-init, whatever is not a boolean is false. It is also reported.
    pub fn flag(&self, default: bool) -> bool {
        let Some(value) = self.value() else { return default };
        value.boolean().unwrap_or_else(|| {
            self.warn("is neither true nor false, and counts as false");
            false
        })
    }

    pub fn integer(&self) -> Result<Option<i64>> {
        self.typed("a whole number", Value::integer)
    }

    /// `None` if absent or null. Looking takes no key.
    pub fn value(&self) -> Option<&'a Value> {
        self.value.filter(|value| !value.is_null())
    }

    /// True even of a key with nothing after it.
    pub fn is_present(&self) -> bool {
        self.value.is_some()
    }

    pub fn is_map(&self) -> bool {
        self.value.and_then(Value::map).is_some()
    }

    pub fn is_list(&self) -> bool {
        self.value.and_then(Value::list).is_some()
    }

    /// Such as `users[1].sudo`.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn place(&self) -> &'a Place {
        self.place
    }

    /// Takes everything below this field.
    pub fn settle(&self) {
        self.ledger.settled.borrow_mut().extend(self.value.map(ptr::from_ref));
    }

    /// `predicate` follows the key's name: "must be a list".
    pub fn error(&self, predicate: impl AsRef<str>) -> Notice {
        self.notice(Severity::Error, predicate.as_ref())
    }

    /// Makes the status degraded, and fails `plan --strict`. Nothing below the field is reported again.
    pub fn warn(&self, predicate: impl AsRef<str>) {
        self.settle();
        self.ledger.notices.borrow_mut().push(self.notice(Severity::Warning, predicate.as_ref()));
    }

    /// Reports a key of cloud-init's that berth lacks, if it is present.
    pub fn unsupported(&self) {
        if self.is_present() {
            self.warn("is not supported by berth, and has no effect");
        }
    }

    /// Notes an old spelling, if the user-data has it. As in cloud-init, it works and makes the status degraded.
    pub fn deprecated(&self, replacement: &str) {
        if self.is_present() && !self.place.in_image {
            let notice = self.notice(Severity::Warning, &format!("is in a deprecated form: use `{replacement}`"));
            self.ledger.deprecations.borrow_mut().push(notice);
        }
    }

    pub fn leftovers(&self) -> Vec<Leftover<'a>> {
        let Some(value) = self.value.filter(|value| !self.ledger.settled.borrow().contains(&ptr::from_ref(value)))
        else {
            return Vec::new();
        };
        let (all, none) = (self.ledger.asked.borrow(), HashSet::new());
        let asked = all.get(&ptr::from_ref(value)).unwrap_or(&none);
        let items = value.list().and_then(|_| self.items().ok()).unwrap_or_default();
        let mut found: Vec<_> = items.iter().flat_map(Self::leftovers).collect();
        let map = ptr::from_ref(value);
        for (key, value) in value.entries() {
            let field = self.child(key, Some(value));
            if asked.contains(key) {
                found.extend(field.leftovers());
            } else {
                found.push(Leftover { field, key, map });
            }
        }
        found
    }

    fn typed<T>(&self, expected: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let mismatch = |value: &Value| self.error(format!("must be {expected}, not {}", value.describe()));
        self.value().map(|value| read(value).ok_or_else(|| mismatch(value))).transpose()
    }

    fn notice(&self, severity: Severity, predicate: &str) -> Notice {
        Notice { severity, place: self.place.clone(), message: format!("`{}` {predicate}", self.path) }
    }

    fn child(&self, key: &str, value: Option<&'a Value>) -> Self {
        self.at(if self.path.is_empty() { key.to_owned() } else { [&self.path, ".", key].concat() }, value)
    }

    fn at(&self, path: String, value: Option<&'a Value>) -> Self {
        Self { value, place: value.map_or(self.place, |value| &value.place), path, ledger: self.ledger }
    }
}
