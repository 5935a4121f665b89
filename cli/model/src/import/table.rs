//! Tables that say what becomes of each key of a source file, and the walk that follows them.

use super::{Converter, Verdict};
use crate::read::tree::{Kind, Node, Path};

/// Paths are dotted, and start from the native map that the table fills.
pub enum Rule {
    /// The native file has the same key, with the same meaning.
    Carry,
    /// The native file has it under this path. It wins over a key that is carried there.
    Move(&'static str),
    /// The function writes the value's new form into the native map.
    Rewrite(fn(&Node, &mut Node) -> Verdict),
    /// A map that keeps its name.
    Within(&'static Table),
    /// A map whose keys go under this path.
    Under(&'static str, &'static Table),
    /// The rule, with its paths starting from this one.
    At(&'static str, &'static Rule),
    /// Unless the key is off, the path gets this YAML value.
    Sets(&'static str, &'static str),
    /// A list of single values that are added to the list under this path.
    Append(&'static str),
    /// A map whose keys go into the enclosing one.
    Inline(&'static Table),
    /// [`Self::Inline`] if the map's `enabled` is true, and otherwise unused. The table has a row for `enabled`.
    Enabled(&'static Table),
    /// A list of maps that keeps its name.
    Each(&'static Table),
    /// A list of maps that are added to the list under this path.
    EachTo(&'static str, &'static Table),
    /// The format's own code reads it. It is translated, in these words, unless that code reports on it.
    Implied(&'static str),
    Obsolete(&'static str),
    /// A warning that says what berth does instead, unless the key is off.
    Replaced(&'static str),
    /// The same warning, unless the key is empty or has one of these values.
    ReplacedUnless(&'static [&'static str], &'static str),
    /// An error, unless the key is off.
    Unsupported(&'static str),
    /// Unsupported, unless the key is empty or has one of these values.
    Only(&'static [&'static str], &'static str),
}

/// Key names, separated by spaces, and their rule. `*` stands for any name.
pub type Rows = &'static [(&'static str, Rule)];

pub struct Table {
    is_strict: bool,
    /// The first row that names a key applies.
    rows: &'static [Rows],
}

/// For a map in which the source system refused unknown keys.
pub const fn strict(rows: &'static [Rows]) -> Table {
    Table { is_strict: true, rows }
}

/// For a map in which the source system passed over unknown keys.
pub const fn lax(rows: &'static [Rows]) -> Table {
    Table { is_strict: false, rows }
}

impl Table {
    fn rules(&self) -> impl Iterator<Item = (&'static str, &'static Rule)> {
        let rows = self.rows.iter().copied().flatten();
        rows.flat_map(|(names, rule)| names.split_whitespace().map(move |name| (name, rule)))
    }

    pub fn find(&self, key: &str) -> Option<&'static Rule> {
        self.rules().find(|(name, _)| [key, "*"].contains(name)).map(|(_, rule)| rule)
    }
}

/// Whether a setting asks for nothing. A map with an `enabled` key goes by that.
pub fn is_off(node: &Node) -> bool {
    match &node.kind {
        Kind::Null => true,
        Kind::Plain(text) | Kind::Quoted(text) => matches!(&**text, "" | "0") || node.boolean() == Some(false),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => node.child("enabled").map_or_else(|| entries.iter().all(|(_, v)| is_off(v)), is_off),
    }
}

/// Whether it is empty, or one of the values in any spelling.
fn is_among(values: &[&str], node: &Node) -> bool {
    let is_same_switch = node.boolean().is_some_and(|is_on| values.contains(&is_on.to_string().as_str()));
    is_same_switch || node.text().map_or(node.is_null(), |text| text.is_empty() || values.contains(&text))
}

impl Converter<'_> {
    /// Gives each key of `source`, which is at `path` in its document, its verdict and its place in `native`.
    pub fn map(&mut self, source: &Node, table: &Table, path: &Path, native: &mut Node) {
        match &source.kind {
            Kind::Map(entries) if !entries.is_empty() => self.entries(entries.iter(), table, path, native),
            Kind::Map(_) | Kind::Null => self.expect(path, Verdict::Obsolete("is empty")),
            _ => self.report(path, Verdict::Invalid("takes a map")),
        }
    }

    fn entries<'n>(
        &mut self,
        entries: impl Iterator<Item = &'n (String, Node)>,
        table: &Table,
        path: &Path,
        native: &mut Node,
    ) {
        let mut entries: Vec<_> = entries.map(|(key, node)| (key, node, table.find(key))).collect();
        // `enabled` lays down defaults, and an old spelling wins over the new one.
        entries.sort_by_key(|(key, _, rule)| (*key != "enabled", matches!(rule, Some(Rule::Move(_)))));
        for (key, node, rule) in entries {
            match rule {
                Some(rule) => self.key(key, node, rule, &path.at(key), native),
                None => self.unknown(&path.at(key), key, table.rules().map(|(name, _)| name), table.is_strict),
            }
        }
    }

    pub fn key(&mut self, key: &str, node: &Node, rule: &Rule, path: &Path, native: &mut Node) {
        let verdict = match *rule {
            Rule::Carry => {
                native.put(key, node.clone());
                Verdict::Carried
            }
            Rule::Move(_) if node.is_null() || node.text() == Some("") => Verdict::Obsolete("is empty"),
            Rule::Move(to) => {
                let has_rival = native.given(to).is_some_and(|other| other.text() != node.text());
                native.put(to, node.clone());
                match has_rival {
                    true => Verdict::Differs(format!("wins over {to}, which is given too")),
                    false => Verdict::Translated(format!("is now {to}")),
                }
            }
            Rule::Rewrite(rewrite) => rewrite(node, native),
            Rule::Within(table) => return self.map(node, table, path, native.slot(key, node.place)),
            Rule::Under(to, table) => return self.map(node, table, path, native.slot(to, node.place)),
            Rule::Inline(table) => return self.map(node, table, path, native),
            Rule::At(to, rule) => return self.key(key, node, rule, path, native.slot(to, node.place)),
            Rule::Sets(..) if is_off(node) => Verdict::Unused,
            Rule::Sets(to, value) => {
                native.fill(to, Node::constant(node.place, value));
                Verdict::Translated(format!("is now {to}: {value}"))
            }
            Rule::Append(_) if node.text().is_some() || !node.entries().is_empty() => Verdict::Invalid("takes a list"),
            Rule::Append(to) => {
                node.items().iter().for_each(|item| native.push(to, item.clone()));
                if to == key { Verdict::Carried } else { Verdict::Translated(format!("is now in {to}")) }
            }
            Rule::Enabled(table) => return self.enabled(node, table, path, native),
            Rule::Each(table) => return self.each(node, key, table, path, native),
            Rule::EachTo(to, table) => return self.each(node, to, table, path, native),
            Rule::Implied(how) => return self.expect(path, Verdict::Translated(how.into())),
            Rule::Obsolete(why) => Verdict::Obsolete(why),
            Rule::Replaced(_) | Rule::Unsupported(_) if is_off(node) => Verdict::Unused,
            Rule::Only(harmless, _) | Rule::ReplacedUnless(harmless, _) if is_among(harmless, node) => Verdict::Unused,
            Rule::Replaced(how) | Rule::ReplacedUnless(_, how) => Verdict::Replaced(how),
            Rule::Unsupported(what) | Rule::Only(_, what) => Verdict::Unsupported(what),
        };
        self.report(path, verdict);
    }

    fn enabled(&mut self, node: &Node, table: &Table, path: &Path, native: &mut Node) {
        if !matches!(node.kind, Kind::Map(_) | Kind::Null) {
            return self.report(path, Verdict::Invalid("takes a map with the key `enabled`"));
        }
        match node.given("enabled").map_or(Some(false), Node::boolean) {
            None => self.report(&path.at("enabled"), Verdict::Invalid("is neither true nor false")),
            Some(true) => self.map(node, table, path, native),
            Some(false) => {
                // A slip such as `enable: true` must not pass for a choice.
                self.entries(node.entries().iter().filter(|(key, _)| table.find(key).is_none()), table, path, native);
                self.report(path, Verdict::Unused);
            }
        }
    }

    fn each(&mut self, node: &Node, to: &str, table: &Table, path: &Path, native: &mut Node) {
        match &node.kind {
            Kind::List(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    let mut converted = Node::empty_map(item.place);
                    self.map(item, table, &path.at(index), &mut converted);
                    native.push(to, converted);
                }
            }
            Kind::List(_) | Kind::Null => self.expect(path, Verdict::Obsolete("is empty")),
            _ => self.report(path, Verdict::Invalid("takes a list")),
        }
    }
}
