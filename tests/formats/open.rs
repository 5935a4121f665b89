//! Opens the frozen samples beside it. Each crate that owns a format includes this file in its tests.

use std::{fs, path::Path};

use berth_shared::versioned::Versioned;
use serde_json::Value;

pub fn sample(name: &str) -> Vec<u8> {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|root| root.join("tests/formats/v1"));
    fs::read(folders.find(|folder| folder.is_dir()).unwrap().join(name)).expect(name)
}

/// Requires that every value of the sample is read, and that a later version is refused by name.
#[track_caller]
pub fn opens_whole<T: Versioned>(json: &[u8]) -> T {
    let document = T::from_json(json).unwrap();
    let mut stored: Value = serde_json::from_slice(json).unwrap();
    let kept: Value = serde_json::from_slice(&document.to_json()).unwrap();
    stored["version"] = T::VERSION.into();
    assert_kept(T::NAME, &stored, &kept);

    stored["version"] = (T::VERSION + 1).into();
    let refusal = T::from_json(stored.to_string().as_bytes()).err().unwrap().to_string();
    assert!(refusal.starts_with(&format!("the {} is in format version {},", T::NAME, T::VERSION + 1)), "{refusal}");
    document
}

/// `kept` may have more keys, which later releases have added.
#[track_caller]
pub fn assert_kept(path: &str, stored: &Value, kept: &Value) {
    match (stored, kept) {
        (Value::Object(map), Value::Object(_)) => {
            map.iter().for_each(|(key, value)| assert_kept(&format!("{path}.{key}"), value, &kept[key]));
        }
        (Value::Array(list), Value::Array(kept)) if list.len() == kept.len() => {
            list.iter().zip(kept).for_each(|(item, kept)| assert_kept(&format!("{path}[]"), item, kept));
        }
        _ => assert_eq!(stored, kept, "{path}"),
    }
}
