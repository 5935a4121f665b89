//! Reading JSON as loosely as CloudFormation and IAM do, where `1` is `"1"` and one item is a list.

use std::collections::BTreeMap;

use serde_json::Value;

pub type Tags = BTreeMap<String, String>;

pub trait Loose {
    /// The string, or an empty one.
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn texts(&self) -> impl Iterator<Item = &str>;
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn number(&self) -> Option<usize>;
    fn flag(&self) -> bool;
    /// From a list of `Key` and `Value` pairs.
    fn tags(&self) -> Tags;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) => items,
            Value::Null => &[],
            one => std::slice::from_ref(one),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(Loose::text)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn number(&self) -> Option<usize> {
        self.as_u64().map(|number| number as usize).or_else(|| self.text().parse().ok())
    }

    fn flag(&self) -> bool {
        self == true || self == "true"
    }

    fn tags(&self) -> Tags {
        self.items().iter().map(|tag| (tag["Key"].text().into(), tag["Value"].text().into())).collect()
    }
}

/// Whether a list of words separated by spaces has this one.
pub fn among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}
