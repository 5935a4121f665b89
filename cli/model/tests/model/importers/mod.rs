//! The files of Cortex, Crossplane and Pharmer.

mod cortex;
mod crossplane;
mod pharmer;

use std::io::Write;

use serde_json::json;

use super::*;

/// The native file that a source gives, once it has been seen to render as the source does.
#[track_caller]
fn imported(text: &str, sets: &[&str]) -> Value {
    let reading = read(text, sets).unwrap_or_else(|found| panic!("{found}"));
    assert_eq!(changed(&berth_model::preview(&reading.cluster).unwrap(), &preview(&reading.native, &[])), "");
    serde_saphyr::from_str(&reading.native).unwrap()
}

/// The `--set`s that the errors ask for, as a shell would pass them. Any other error fails the test.
#[track_caller]
fn asked(text: &str) -> Vec<String> {
    let setting = |error: Diagnostic| {
        assert_eq!(error.code, "needs-value", "{error:?}");
        shlex::split(error.remedy.split_once("--set ").unwrap().1).unwrap().concat()
    };
    errors(text, &[]).into_iter().map(setting).collect()
}

#[track_caller]
fn imported_as_asked(text: &str) -> Value {
    imported(text, &asked(text).iter().map(String::as_str).collect::<Vec<_>>())
}

/// `code path` of each warning.
fn warnings(text: &str) -> Vec<String> {
    let found = read(text, &[]).map_or_else(|found| found.0, |reading| reading.notes);
    let warnings = found.iter().filter(|finding| finding.severity == Severity::Warning);
    warnings.map(|warning| format!("{} {}", warning.code, warning.path)).collect()
}

#[test]
fn every_published_sample_imports_with_the_sets_that_it_asks_for() {
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples");
    if !samples.exists() {
        // Past the harness, which would hide it.
        return writeln!(std::io::stderr(), "SKIPPED: {} is absent", samples.display()).unwrap();
    }
    let mut count = 0;
    for format in ["cortex", "crossplane", "pharmer"] {
        let paths = std::fs::read_dir(samples.join(format)).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")) {
            let text = std::fs::read_to_string(&path).unwrap();
            let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(imported_as_asked(&text), imported_as_asked(&saved_on_windows), "{}", path.display());
            count += 1;
        }
    }
    assert_eq!(count, 9);
}
