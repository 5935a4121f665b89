//! A YAML document that remembers where each value came from, with its scalars still as text.

/// Where a value was written. For a value in a map, that is the line of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// The index of a file among those that are read together, and a line in it.
    Line(usize, usize),
    Set,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub place: Place,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Null,
    /// Unquoted, so its type is up to the field that it fills.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn empty_map(place: Place) -> Self {
        Self { place, kind: Kind::Map(Vec::new()) }
    }

    pub fn plain(place: Place, text: impl ToString) -> Self {
        Self { place, kind: Kind::Plain(text.to_string()) }
    }

    /// Text that stays text in a free-form map too.
    pub fn quoted(place: Place, text: impl ToString) -> Self {
        Self { place, kind: Kind::Quoted(text.to_string()) }
    }

    /// A map of these values, each under its dotted path.
    pub fn map<'k>(place: Place, entries: impl IntoIterator<Item = (&'k str, Node)>) -> Self {
        let mut map = Self::empty_map(place);
        entries.into_iter().for_each(|(dotted, value)| map.put(dotted, value));
        map
    }

    /// A value that the code spells out as YAML.
    pub fn constant(place: Place, text: &str) -> Self {
        super::yaml::value(text, &mut Vec::new()).expect("a fixed value").placed(place)
    }

    /// The same value, with every part of it at this place.
    pub fn placed(self, place: Place) -> Self {
        let kind = match self.kind {
            Kind::List(items) => Kind::List(items.into_iter().map(|item| item.placed(place)).collect()),
            Kind::Map(entries) => Kind::Map(entries.into_iter().map(|(key, node)| (key, node.placed(place))).collect()),
            scalar => scalar,
        };
        Self { place, kind }
    }

    /// Takes in another value: maps merge, lists grow, and a single value that is here stays.
    pub fn absorb(&mut self, other: &Node) {
        match (&mut self.kind, &other.kind) {
            (Kind::Null, _) => *self = other.clone(),
            (Kind::List(items), Kind::List(more)) => items.extend(more.iter().cloned()),
            (Kind::Map(_), Kind::Map(more)) => {
                more.iter().for_each(|(key, node)| self.entry(key, node.place).absorb(node));
            }
            _ => {}
        }
    }

    pub fn from_json(place: Place, json: &serde_json::Value) -> Self {
        use serde_json::Value;
        let kind = match json {
            Value::Null => Kind::Null,
            Value::String(text) => Kind::Quoted(text.clone()),
            Value::Bool(_) | Value::Number(_) => Kind::Plain(json.to_string()),
            Value::Array(items) => Kind::List(items.iter().map(|item| Self::from_json(place, item)).collect()),
            Value::Object(map) => Kind::Map(map.iter().map(|(k, v)| (k.clone(), Self::from_json(place, v))).collect()),
        };
        Self { place, kind }
    }

    pub fn list(place: Place, items: Vec<Node>) -> Self {
        Self { place, kind: Kind::List(items) }
    }

    pub fn is_null(&self) -> bool {
        self.kind == Kind::Null
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// With YAML 1.1's spellings.
    pub fn boolean(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<u32> {
        self.text()?.parse().ok()
    }

    pub fn items(&self) -> &[Node] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn items_mut(&mut self) -> &mut [Node] {
        if let Kind::List(items) = &mut self.kind { items } else { &mut [] }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    /// A map's value by key, or a list's item by index or name.
    pub fn child(&self, step: &str) -> Option<&Node> {
        match &self.kind {
            Kind::List(items) => match step.parse::<usize>() {
                Ok(index) => items.get(index),
                Err(_) => items.iter().find(|item| matches!(item.kind, Kind::Map(_)) && item.name() == Some(step)),
            },
            _ => self.entries().iter().find(|(key, _)| key == step).map(|(_, node)| node),
        }
    }

    pub fn get(&self, dotted: &str) -> Option<&Node> {
        dotted.split('.').try_fold(self, Self::child)
    }

    /// [`Self::get`], but a key with no value or the empty text counts as absent.
    pub fn given(&self, dotted: &str) -> Option<&Node> {
        self.get(dotted).filter(|node| !node.is_null() && node.text() != Some(""))
    }

    pub fn get_mut(&mut self, dotted: &str) -> Option<&mut Node> {
        dotted.split('.').try_fold(self, |node, step| match &mut node.kind {
            Kind::Map(entries) => entries.iter_mut().find(|(key, _)| key == step).map(|(_, node)| node),
            _ => None,
        })
    }

    /// The value under `key`, added as null if it is absent. Whatever is not a map becomes one.
    pub fn entry(&mut self, key: &str, place: Place) -> &mut Node {
        if !matches!(self.kind, Kind::Map(_)) {
            self.kind = Kind::Map(Vec::new());
        }
        let Kind::Map(entries) = &mut self.kind else { unreachable!("it was just made a map") };
        let index = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            entries.push((key.to_owned(), Node { place, kind: Kind::Null }));
            entries.len() - 1
        });
        &mut entries[index].1
    }

    /// [`Self::entry`], through several maps. The empty path is this node.
    pub fn slot(&mut self, dotted: &str, place: Place) -> &mut Node {
        dotted.split('.').filter(|key| !key.is_empty()).fold(self, |node, key| node.entry(key, place))
    }

    pub fn put(&mut self, dotted: &str, value: Node) {
        let place = value.place;
        *self.slot(dotted, place) = value;
    }

    /// [`Self::put`], unless a value is there.
    pub fn fill(&mut self, dotted: &str, value: Node) {
        if self.get(dotted).is_none_or(Self::is_null) {
            self.put(dotted, value);
        }
    }

    /// [`Self::fill`] with a single value that has no line of its own.
    pub fn fill_text(&mut self, dotted: &str, text: impl ToString) {
        self.fill(dotted, Self::plain(self.place, text));
    }

    /// Adds an item to the list under this path. Whatever is not a list becomes one.
    pub fn push(&mut self, dotted: &str, item: Node) {
        match &mut self.slot(dotted, item.place).kind {
            Kind::List(items) => items.push(item),
            other => *other = Kind::List(vec![item]),
        }
    }

    /// The items of the list under this path, if there is one.
    pub fn each(&self, dotted: &str) -> &[Node] {
        self.get(dotted).map(Self::items).unwrap_or_default()
    }

    pub fn each_mut(&mut self, dotted: &str) -> &mut [Node] {
        self.get_mut(dotted).map(Self::items_mut).unwrap_or_default()
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Kind::Map(entries) = &mut self.kind else { return None };
        Some(entries.remove(entries.iter().position(|(name, _)| name == key)?).1)
    }

    pub fn name(&self) -> Option<&str> {
        self.child("name")?.text()
    }

    /// Roughly the memory that a copy takes.
    pub fn weight(&self) -> usize {
        let entries = self.entries().iter().map(|(key, node)| key.len() + node.weight());
        32 + self.text().map_or(0, str::len) + self.items().iter().map(Self::weight).chain(entries).sum::<usize>()
    }

    pub fn describe(&self) -> &'static str {
        match self.kind {
            Kind::Null => "nothing",
            Kind::Plain(_) | Kind::Quoted(_) => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }
}

/// The keys and list indices that lead to a value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Path(Vec<String>);

impl Path {
    pub fn of(dotted: &str) -> Self {
        Self(dotted.split('.').map(str::to_owned).collect())
    }

    pub fn at(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
    }

    /// This path and all that lead to it, down from the root's.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..=self.0.len()).map(|length| Self(self.0[..length].to_vec()))
    }

    /// [`Self::at`], through several keys.
    pub fn down(&self, dotted: &str) -> Self {
        dotted.split('.').fold(self.clone(), |path, step| path.at(step))
    }

    pub fn find<'n>(&self, root: &'n Node) -> Option<&'n Node> {
        self.0.iter().try_fold(root, |node, step| node.child(step))
    }

    /// The same path, with each list item that it names given by its index.
    pub fn by_index(mut self, root: &Node) -> Self {
        let mut node = Some(root);
        for step in &mut self.0 {
            let index = node.and_then(|list| list.items().iter().position(|item| item.name() == Some(step)));
            node = node.and_then(|node| node.child(step));
            index.into_iter().for_each(|index| *step = index.to_string());
        }
        self
    }

    /// Whether one of the two is inside the other.
    pub fn touches(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| ours == theirs)
    }

    /// The path as `--set` takes it, and the place of the deepest part of it that exists.
    pub fn locate(&self, root: &Node) -> (String, Place) {
        let (mut node, mut place, mut steps) = (Some(root), root.place, Vec::new());
        for step in &self.0 {
            let siblings = node.map(Node::items).unwrap_or_default();
            node = node.and_then(|node| node.child(step));
            place = node.map_or(place, |node| node.place);
            let is_unique = |name: &&str| siblings.iter().filter(|item| item.name() == Some(name)).count() == 1;
            let name = node.and_then(Node::name).filter(|name| is_bare(name) && name.parse::<usize>().is_err());
            let step = name.filter(is_unique).unwrap_or(step);
            steps.push(if is_bare(step) { step.to_owned() } else { format!("{step:.80?}") });
        }
        (steps.join("."), place)
    }
}

fn is_bare(step: &str) -> bool {
    (1..=80).contains(&step.len()) && step.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
