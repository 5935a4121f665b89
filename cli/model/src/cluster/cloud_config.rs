//! A pool's own cloud-config. Its keys are for the node to judge; only its YAML is checked here.

use saphyr_parser::Parser;

use crate::read::{findings::Findings, tree::Path};

const HEADER: &str = "#cloud-config";
const JINJA_HEADER: &str = "## template: jinja";

/// Returns the text with a header by which cloud-init knows it.
pub fn resolve(text: &str, path: &Path, findings: &mut Findings<'_>) -> String {
    if text.starts_with(JINJA_HEADER) {
        return text.to_owned();
    }
    if text.starts_with("#!") {
        findings.error(path, "syntax", "is a script, not cloud-config", "put its commands under runcmd");
    } else if let Some(error) = Parser::new_from_str(text).find_map(Result::err) {
        let message = format!("is not YAML, at its line {}: {}", error.marker().line(), error.info());
        findings.error(path, "syntax", message, "mend that line");
    }
    if text.starts_with(HEADER) { text.to_owned() } else { format!("{HEADER}\n{text}") }
}
