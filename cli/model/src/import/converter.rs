//! What a conversion has to say: a verdict for each key, the defaults it chose, and the values it must be given.

use std::collections::HashSet;

use berth_shared::yaml::Budget;

use super::Format;
use crate::{
    diagnostic::{Diagnostic, Severity},
    read::{
        self, Beside,
        findings::{MAX_ERRORS, diagnostic, near_match},
        tree::{Node, Path, Place},
    },
};

/// What became of one key of the source, and of all that is under it.
pub enum Verdict {
    Carried,
    Translated(String),
    /// It has no meaning today, or never had one.
    Obsolete(&'static str),
    /// It is off, or at a value that changes nothing.
    Unused,
    /// A warning: the cluster differs, in a way that the operator should know of.
    Replaced(&'static str),
    /// The same warning, with words that are made for the case.
    Differs(String),
    Unsupported(&'static str),
    /// The source system would refuse it too.
    Invalid(&'static str),
}

/// An error or a stated default, which stands until a `--set` changes the native `key`.
pub struct Question {
    pub key: String,
    pub open: Diagnostic,
    /// The verdict that takes its place, if it is about a key that the source has.
    pub answered: Option<Diagnostic>,
}

pub struct Converter<'a> {
    format: Format,
    files: &'a mut Vec<String>,
    pub beside: &'a dyn Beside,
    /// The document that paths start from.
    document: &'a Node,
    found: Vec<Diagnostic>,
    errors: usize,
    unknown_keys: usize,
    /// `None` once it has run out, which has then been reported.
    budget: Option<Budget>,
    questions: Vec<Question>,
    /// Every path with a report on it or under it, by the place of its document.
    reported: HashSet<(Place, Path)>,
    expected: Vec<(&'a Node, Path, Verdict)>,
}

impl<'a> Converter<'a> {
    pub fn new(
        format: Format,
        files: &'a mut Vec<String>,
        beside: &'a dyn Beside,
        budget: Budget,
        document: &'a Node,
    ) -> Self {
        let (found, questions, reported, expected) = Default::default();
        Self {
            format,
            files,
            beside,
            document,
            found,
            errors: 0,
            unknown_keys: 0,
            budget: Some(budget),
            questions,
            reported,
            expected,
        }
    }

    /// Makes later paths start from this document.
    pub fn enter(&mut self, document: &'a Node) {
        self.document = document;
    }

    /// Enters the first document, for a format that has no use for a second.
    pub fn only(&mut self, documents: impl IntoIterator<Item = &'a Node>) -> &'a Node {
        let mut documents = documents.into_iter();
        let first = documents.next().unwrap_or(self.document);
        for extra in documents {
            self.enter(extra);
            self.error(&Path::default(), "syntax", "a second document starts here", "give one cluster at a time");
        }
        self.enter(first);
        first
    }

    /// Converts one more file, which the source refers to. Its verdicts carry its own name.
    pub fn include<T>(
        &mut self,
        name: &str,
        bytes: &[u8],
        convert: impl FnOnce(&Node, &mut Converter<'_>) -> T,
    ) -> Option<T> {
        self.files.push(name.to_owned());
        let parsed = read::parse(self.files, bytes, self.budget.as_mut()?, &mut self.found)
            .map_err(|fault| self.found.push(*fault));
        let documents = parsed.ok().filter(|documents| !documents.is_empty())?;
        let mut inner = Converter::new(self.format, self.files, self.beside, self.budget?, &documents[0]);
        let result = convert(inner.only(&documents), &mut inner);
        self.budget = inner.budget;
        let (found, questions) = inner.finish();
        self.found.extend(found);
        self.questions.extend(questions);
        Some(result)
    }

    /// Whether the conversion may read or copy so many more bytes. The first refusal is an error at `path`.
    pub fn affords(&mut self, path: &Path, bytes: usize) -> bool {
        if let Some(Err(fault)) = self.budget.as_mut().map(|budget| budget.spend(0, bytes)) {
            self.budget = None;
            self.error(path, fault.code, fault.cause, "put large files in the image");
        }
        self.budget.is_some()
    }

    pub fn report(&mut self, path: &Path, verdict: Verdict) {
        let (severity, code, message, remedy) = match verdict {
            Verdict::Carried => (Severity::Note, "carried", "keeps its meaning".into(), ""),
            Verdict::Translated(how) => (Severity::Note, "translated", how, ""),
            Verdict::Obsolete(why) => (Severity::Note, "obsolete", why.into(), ""),
            Verdict::Unused => (Severity::Note, "unused", "is off, or changes nothing".into(), ""),
            Verdict::Replaced(how) => (Severity::Warning, "differs", how.into(), ""),
            Verdict::Differs(how) => (Severity::Warning, "differs", how, ""),
            Verdict::Unsupported(what) => (
                Severity::Error,
                "unsupported",
                format!("berth does not support {what}"),
                "remove the key, if the cluster can do without it",
            ),
            Verdict::Invalid(why) => (Severity::Error, "bad-value", why.into(), "correct it, or remove the key"),
        };
        self.add(severity, path, code, message, remedy);
    }

    /// Reports on a key in place of what its table said of it, and of all that is under it.
    pub fn overrule(&mut self, path: &Path, verdict: Verdict) {
        let Diagnostic { file, path: key, .. } =
            self.diagnostic(Severity::Note, path, "", String::new(), String::new());
        let is_under =
            |other: &str| other.strip_prefix(&key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.found.retain(|earlier| !(earlier.is_plain_verdict() && earlier.file == file && is_under(&earlier.path)));
        self.expected.retain(|(document, other, _)| !(document.place == self.document.place && other.touches(path)));
        self.report(path, verdict);
    }

    /// The verdict that a key gets if nothing else is reported on it or under it.
    pub fn expect(&mut self, path: &Path, verdict: Verdict) {
        self.expected.push((self.document, path.clone(), verdict));
    }

    pub fn unknown(&mut self, path: &Path, key: &str, known: impl Iterator<Item = &'static str>, is_refused: bool) {
        // A suggestion is slow to find, and nobody reads past the first hundred.
        self.unknown_keys += 1;
        let near = (self.unknown_keys <= MAX_ERRORS).then(|| near_match(key, known)).flatten();
        let remedy = near.map_or("remove it".to_owned(), |name| format!("remove it, or did you mean `{name}`?"));
        let format = self.format;
        if is_refused {
            self.error(path, "unknown-key", format!("{format} has no such key here"), remedy);
        } else {
            let message = format!("{format} ignored this key, and so does berth");
            self.add(Severity::Warning, path, "ignored", message, remedy);
        }
    }

    /// States a choice that the conversion made. `setting` is the `key=value` that chooses otherwise.
    pub fn chose(&mut self, severity: Severity, path: &Path, message: impl Into<String>, setting: &str) {
        let remedy = format!("to choose otherwise, --set {}", quote(setting));
        let open = self.diagnostic(severity, path, "default", message.into(), remedy);
        self.question(path, setting.split('=').next().unwrap_or(setting), open);
    }

    /// An error that `--set key=example` clears, for a value that the source lacks or that cannot be used.
    /// Nothing else is said about the native `key` until then.
    pub fn ask(&mut self, path: &Path, message: impl Into<String>, key: &str, example: &str) {
        let remedy = format!("with your own value, add --set {}", quote(&format!("{key}={example}")));
        let open = self.diagnostic(Severity::Error, path, "needs-value", message.into(), remedy);
        self.question(path, key, open);
    }

    fn question(&mut self, path: &Path, key: &str, open: Diagnostic) {
        let is_about_a_key = *path != Path::default() && path.find(self.document).is_some();
        let message = format!("gives way to --set {key}");
        let answered =
            is_about_a_key.then(|| self.diagnostic(Severity::Note, path, "translated", message, String::new()));
        self.questions.push(Question { key: key.to_owned(), open, answered });
        self.reported.extend(path.ancestors().map(|path| (self.document.place, path)));
    }

    /// An error that no `--set` clears.
    pub fn error(&mut self, path: &Path, code: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Error, path, code, message, remedy);
    }

    pub fn add(
        &mut self,
        severity: Severity,
        path: &Path,
        code: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.reported.extend(path.ancestors().map(|path| (self.document.place, path)));
        self.errors += usize::from(severity == Severity::Error);
        // The reader says that the list of errors was cut. Every other key still gets its verdict.
        if severity != Severity::Error || self.errors <= MAX_ERRORS {
            let found = self.diagnostic(severity, path, code, message.into(), remedy.into());
            self.found.push(found);
        }
    }

    fn diagnostic(
        &self,
        severity: Severity,
        path: &Path,
        code: &'static str,
        message: String,
        remedy: String,
    ) -> Diagnostic {
        let (path, place) = path.locate(self.document);
        Diagnostic { severity, path, ..diagnostic(self.files, place, code, message, remedy) }
    }

    pub fn finish(mut self) -> (Vec<Diagnostic>, Vec<Question>) {
        for (document, path, verdict) in std::mem::take(&mut self.expected) {
            if !self.reported.contains(&(document.place, path.clone())) {
                self.enter(document);
                self.report(&path, verdict);
            }
        }
        (self.found, self.questions)
    }
}

/// As a shell takes it.
fn quote(setting: &str) -> String {
    let is_plain = setting.chars().all(|c| c.is_ascii_alphanumeric() || "=.-_/:".contains(c));
    if is_plain { setting.to_owned() } else { format!("'{}'", setting.replace('\'', r"'\''")) }
}
