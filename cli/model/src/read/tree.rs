//! A YAML document that remembers where each value came from, with its scalars still as text.

/// Where a value was written. For a value in a map, that is the line of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Line(usize),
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

    pub fn items(&self) -> &[Node] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn items_mut(&mut self) -> &mut [Node] {
        if let Kind::List(items) = &mut self.kind { items } else { &mut [] }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    /// A map's value by key, or a list's item by index.
    pub fn child(&self, step: &str) -> Option<&Node> {
        match &self.kind {
            Kind::List(items) => items.get(step.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(key, _)| key == step).map(|(_, node)| node),
        }
    }

    pub fn get(&self, dotted: &str) -> Option<&Node> {
        dotted.split('.').try_fold(self, Self::child)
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

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Kind::Map(entries) = &mut self.kind else { return None };
        Some(entries.remove(entries.iter().position(|(name, _)| name == key)?).1)
    }

    pub fn name(&self) -> Option<&str> {
        self.child("name")?.text()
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
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Path(Vec<String>);

impl Path {
    pub fn of(dotted: &str) -> Self {
        Self(dotted.split('.').map(str::to_owned).collect())
    }

    pub fn at(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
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
