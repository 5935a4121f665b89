//! A pool's own cloud-config. Its keys are for the node to judge; only its YAML is checked here.

use berth_shared::yaml::{self, Fault};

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
    } else if let Err(Fault { line, code, cause, remedy }) = yaml::check(text) {
        findings.error(path, code, format!("at its line {line}, {cause}"), remedy);
    }
    if text.starts_with(HEADER) { text.to_owned() } else { format!("{HEADER}\n{text}") }
}
