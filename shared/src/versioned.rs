//! JSON documents that start with the version of their format.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("the {name} is in format version {found}, and this program reads version {known}: use a newer berth")]
    Version { name: &'static str, found: u32, known: u32 },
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
}
