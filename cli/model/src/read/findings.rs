//! Collects diagnostics, and finds the line for each from its path.

use super::tree::{Node, Path, Place};
use crate::diagnostic::{Diagnostic, Severity};

/// A file with more errors than this is not a cluster file, and listing them all helps nobody.
pub const MAX_ERRORS: usize = 100;

pub fn diagnostic(
    files: &[String],
    place: Place,
    code: &'static str,
    message: impl Into<String>,
    remedy: impl Into<String>,
) -> Diagnostic {
    let (file, line) = match place {
        Place::Line(file, line) => (files[file].clone(), Some(line)),
        Place::Set => ("--set".to_owned(), None),
    };
    let (message, remedy) = (message.into(), remedy.into());
    Diagnostic { severity: Severity::Error, file, line, path: String::new(), code, message, remedy }
}

pub struct Findings<'a> {
    files: &'a [String],
    root: &'a Node,
    found: Vec<Diagnostic>,
    errors: usize,
    /// Values that could not be read. Defaults stand in for them, so anything more said about them would mislead.
    unread: Vec<Path>,
}

impl<'a> Findings<'a> {
    pub fn new(files: &'a [String], root: &'a Node) -> Self {
        Self { files, root, found: Vec::new(), errors: 0, unread: Vec::new() }
    }

    pub fn add(
        &mut self,
        severity: Severity,
        path: &Path,
        code: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        if self.is_full() || !self.is_read(path) {
            return;
        }
        self.errors += usize::from(severity == Severity::Error);
        let (path, place) = path.locate(self.root);
        self.found.push(Diagnostic { severity, path, ..diagnostic(self.files, place, code, message, remedy) });
    }

    pub fn error(&mut self, path: &Path, code: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Error, path, code, message, remedy);
    }

    pub fn no_effect(&mut self, path: &Path, why: &str) {
        self.add(Severity::Warning, path, "no-effect", format!("has no effect: {why}"), "remove it");
    }

    /// An error that leaves the value unread.
    pub fn reject(&mut self, path: &Path, code: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.error(path, code, message, remedy);
        if !self.is_full() {
            self.unread.push(path.clone());
        }
    }

    /// For a value whose fault has been reported elsewhere.
    pub fn pass_over(&mut self, path: Path) {
        self.unread.push(path);
    }

    /// Whether the key is there, with a value.
    pub fn is_given(&self, path: &Path) -> bool {
        path.find(self.root).is_some_and(|node| !node.is_null())
    }

    pub fn is_read(&self, path: &Path) -> bool {
        !self.unread.iter().any(|unread| unread.touches(path))
    }

    pub fn is_full(&self) -> bool {
        self.errors >= MAX_ERRORS
    }

    /// The path as `--set` takes it, for use in a remedy.
    pub fn spell(&self, path: &Path) -> String {
        path.locate(self.root).0
    }

    pub fn finish(self) -> Vec<Diagnostic> {
        self.found
    }
}

/// Keeps the first errors, wherever they were found, and says so if there may be more.
pub fn cap_errors(found: &mut Vec<Diagnostic>) {
    let mut errors = 0;
    found.retain(|finding| {
        errors += usize::from(finding.severity == Severity::Error);
        finding.severity != Severity::Error || errors <= MAX_ERRORS
    });
    if let Some(last) = found.last().filter(|_| errors >= MAX_ERRORS) {
        let (message, remedy) = (format!("stopped after {MAX_ERRORS} errors"), "fix these, and run it again".into());
        found.push(Diagnostic { path: String::new(), code: "limit", message, remedy, ..last.clone() });
    }
}

/// The known name that `typed` is most likely a slip for.
pub fn near_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(80).collect::<String>().to_lowercase();
    let distance = |name: &str| strsim::damerau_levenshtein(&typed, &name.to_lowercase());
    let (distance, name) = known.into_iter().map(|name| (distance(name), name)).min()?;
    (distance <= (name.len() / 3).max(1)).then_some(name)
}

/// A remedy for a name that is not among the known ones.
pub fn suggest(typed: &str, known: &[&str]) -> String {
    match near_match(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("use one of: {}", known.join(", ")),
    }
}
