//! JSON documents that start with the version of their format.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("the {name} is in format version {found}, and this program reads version {known}: use a newer berth")]
    Version { name: &'static str, found: u32, known: u32 },
    #[error("the {name} has the key {key}, which this program does not know: use a newer berth")]
    Key { name: &'static str, key: String },
    #[error("the {name} is damaged: {cause}")]
    Damaged { name: &'static str, cause: serde_json::Error },
}

#[derive(Serialize)]
struct Tagged<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

pub trait Versioned: Serialize + DeserializeOwned {
    /// What an error message calls the document.
    const NAME: &'static str;
    const VERSION: u32;

    fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(&Tagged { version: Self::VERSION, body: self })
            .expect("stored formats have only text keys");
        json.push(b'\n');
        json
    }

    /// The version is read first, so that a newer document is never reported as a damaged one.
    fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let damaged = |cause| FormatError::Damaged { name: Self::NAME, cause };
        let found = serde_json::from_slice::<Header>(json).map_err(damaged)?.version;
        if found != Self::VERSION {
            return Err(FormatError::Version { name: Self::NAME, found, known: Self::VERSION });
        }
        serde_json::from_slice(json).map_err(damaged)
    }

    /// For a reader that writes the document back, or must act on all of it. A key from a later release is refused,
    /// where [`Self::from_json`] passes over it.
    fn from_json_whole(json: &[u8]) -> Result<Self, FormatError> {
        let document = Self::from_json(json)?;
        let tree =
            |json| serde_json::from_slice(json).map_err(|cause| FormatError::Damaged { name: Self::NAME, cause });
        match dropped_key(&tree(json)?, &tree(&document.to_json())?) {
            Some(path) => Err(FormatError::Key { name: Self::NAME, key: path.join(".") }),
            None => Ok(document),
        }
    }
}

/// A key that is off or empty says nothing, so a feature that nobody uses needs no newer reader.
fn dropped_key(stored: &Value, kept: &Value) -> Option<Vec<String>> {
    let below = |step: String, stored, kept| Some([vec![step], dropped_key(stored, kept)?].concat());
    match stored {
        Value::Object(map) => map.iter().find_map(|(key, value)| below(key.clone(), value, &kept[key])),
        Value::Array(list) => list.iter().enumerate().find_map(|(at, item)| below(at.to_string(), item, &kept[at])),
        Value::Null | Value::Bool(false) => None,
        _ => kept.is_null().then(Vec::new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    impl Versioned for Note {
        const NAME: &str = "note";
        const VERSION: u32 = 1;
    }

    #[test]
    fn writes_the_version_first_and_reads_it_back() {
        let note = Note { text: "hi".into() };
        assert_eq!(note.to_json(), b"{\n  \"version\": 1,\n  \"text\": \"hi\"\n}\n");
        assert_eq!(Note::from_json(&note.to_json()).unwrap(), note);
    }

    #[test]
    fn tells_a_newer_document_from_a_damaged_one() {
        assert!(matches!(Note::from_json(br#"{"version":2}"#), Err(FormatError::Version { found: 2, .. })));
        assert!(matches!(Note::from_json(br#"{"version":1}"#), Err(FormatError::Damaged { .. })));
    }

    #[test]
    fn a_key_from_a_later_release_is_passed_over_or_refused_by_name_as_the_reader_needs() {
        let with = |more: &str| format!(r#"{{"version":1,"text":"hi","more":{more}}}"#).into_bytes();
        for (more, key) in [("0", "more"), ("true", "more"), (r#"[null,{"a":""}]"#, "more.1.a")] {
            assert!(Note::from_json(&with(more)).is_ok());
            let refusal = Note::from_json_whole(&with(more)).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("the note has the key {key},")), "{refusal}");
        }
        for unused in ["null", "false", "[]", r#"{"a":{}}"#] {
            assert!(Note::from_json_whole(&with(unused)).is_ok(), "{unused}");
        }
    }
}
