//! From bytes to a checked [`Cluster`]: parse, convert, apply `--set`, read by type, check.

pub(crate) mod findings;
mod set;
mod shape;
pub(crate) mod tree;
pub(crate) mod write;
pub(crate) mod yaml;

use std::{cmp::Reverse, io};

use berth_shared::yaml::Budget;
use serde_json::json;

use self::{
    findings::{Findings, cap_errors, diagnostic},
    tree::{Kind, Node, Path, Place},
};
use crate::{
    cluster::Cluster,
    diagnostic::{Diagnostic, Diagnostics, Severity},
    file::API_VERSION,
    import::{self, Converter, Format, Question},
    packages,
};

pub const MAX_FILE_BYTES: usize = berth_shared::yaml::MAX_BYTES;
/// For the settings that all pools inherit, times the number of pools.
const MAX_INHERITED_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub struct Reading {
    pub cluster: Cluster,
    pub format: Format,
    /// The same cluster as one native file, with every `--set` in it.
    pub native: String,
    /// Warnings, notes and verdicts.
    pub notes: Vec<Diagnostic>,
}

/// The folder that the cluster file is in, where kube-aws keeps its plugins. Paths are relative to it.
pub trait Beside {
    /// The names in a folder. One that does not exist has none.
    fn list(&self, _folder: &str) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn read(&self, _file: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// Nothing is beside the file.
impl Beside for () {}

/// Reads one cluster file, of any format. `file` is only its name in diagnostics.
pub fn read(file: &str, bytes: &[u8], sets: &[String]) -> Result<Reading, Diagnostics> {
    read_files(&[(file, bytes)], sets, &())
}

/// Reads the files, each a name and its bytes, that together describe one cluster. There is at least one.
pub fn read_files(files: &[(&str, &[u8])], sets: &[String], beside: &dyn Beside) -> Result<Reading, Diagnostics> {
    let (mut names, mut documents, mut found) = (Vec::new(), Vec::new(), Vec::new());
    let (mut budget, alone) = (Budget::default(), |fault: Box<Diagnostic>| Diagnostics(vec![*fault]));
    for (name, bytes) in files {
        names.push((*name).to_owned());
        documents.extend(parse(&names, bytes, &mut budget, &mut found).map_err(alone)?);
    }
    check_inheritance(&names, &documents).map_err(alone)?;
    let (format, mut root, questions) = convert(&mut names, documents, beside, budget, &mut found).map_err(alone)?;
    let unanswered: Vec<_> = questions.iter().map(|question| root.get(&question.key).cloned()).collect();
    for setting in sets {
        set::apply(&mut root, setting, &mut found);
    }
    check_inheritance(&names, std::slice::from_ref(&root)).map_err(alone)?;

    let mut findings = Findings::new(&names, &root);
    for (Question { key, open, answered }, before) in questions.into_iter().zip(unanswered) {
        if root.get(&key) != before.as_ref() {
            found.extend(answered);
            continue;
        }
        if open.severity == Severity::Error {
            findings.pass_over(Path::of(&key).by_index(&root));
        }
        found.push(open);
    }
    let (file, json) = shape::read(&root, &mut findings);
    let cluster = Cluster::resolve(file, &mut findings);
    found.extend(findings.finish());
    // Errors go last, where a terminal leaves them in view.
    let file_index = |finding: &Diagnostic| names.iter().position(|name| *name == finding.file).unwrap_or(usize::MAX);
    found.sort_by_key(|finding| (Reverse(finding.severity), file_index(finding), finding.line));
    found.dedup();
    cap_errors(&mut found);
    if found.iter().any(|finding| finding.severity == Severity::Error) {
        return Err(Diagnostics(found));
    }
    Ok(Reading { cluster, format, native: write::yaml(&json, &root), notes: found })
}

/// The file that `berth init` writes.
pub fn init_text(cluster_name: &str, region: &str) -> Result<String, Diagnostics> {
    let file = json!({
        "apiVersion": API_VERSION,
        "clusterName": cluster_name,
        "region": region,
        "kubernetesVersion": packages::KUBERNETES.to_string(),
        "etcd": { "count": 3 },
        "worker": { "nodePools": [{ "name": "main", "count": 2 }] },
    });
    let text = write::yaml(&file, &Node::empty_map(Place::Set));
    read("cluster.yaml", text.as_bytes(), &[]).map(|_| text)
}

/// The documents in the last of `files`.
pub(crate) fn parse(
    files: &[String],
    bytes: &[u8],
    budget: &mut Budget,
    found: &mut Vec<Diagnostic>,
) -> Result<Vec<Node>, Box<Diagnostic>> {
    let line = |line| Place::Line(files.len() - 1, line);
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(diagnostic(files, line(1), "limit", message, "put large files in the image").into());
    }
    let text = str::from_utf8(without_bom(bytes)).map_err(|error| {
        let number = without_bom(bytes)[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        diagnostic(files, line(number), "encoding", "the file is not UTF-8 text", "save it as UTF-8")
    })?;
    yaml::documents(files, text, budget, found)
}

/// Each pool gets a copy of the top-level settings, so a small file could otherwise fill the memory.
fn check_inheritance(files: &[String], documents: &[Node]) -> Result<(), Box<Diagnostic>> {
    const POOLS: [&str; 2] = ["worker.nodePools", "node_groups"];
    const NOT_INHERITED: [&str; 5] = ["cloudformation", "controller", "etcd", "kubernetes.manifests", "manifests"];
    let pools: usize =
        documents.iter().map(|root| POOLS.map(|key| root.each(key).len()).iter().sum::<usize>().max(1)).sum();
    let inherited = |root: &Node| {
        let own = POOLS.iter().chain(&NOT_INHERITED).filter_map(|key| root.get(key));
        root.weight() - own.map(Node::weight).sum::<usize>()
    };
    match documents.iter().find(|root| inherited(root).saturating_mul(pools) > MAX_INHERITED_BYTES) {
        None => Ok(()),
        Some(root) => {
            let most = MAX_INHERITED_BYTES >> 20;
            let message = format!("copied to each of {pools} pools, the top-level settings come to over {most} MiB");
            Err(diagnostic(files, root.place, "limit", message, "give large settings only to the pools that need them")
                .into())
        }
    }
}

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn convert(
    files: &mut Vec<String>,
    mut documents: Vec<Node>,
    beside: &dyn Beside,
    budget: Budget,
    found: &mut Vec<Diagnostic>,
) -> Result<(Format, Node, Vec<Question>), Box<Diagnostic>> {
    let is_native = |root: &Node| root.child("apiVersion").and_then(Node::text) == Some(API_VERSION);
    match &documents[..] {
        [root] if is_native(root) => return Ok((Format::Native, documents.remove(0), Vec::new())),
        [_, second, ..] if documents.iter().any(is_native) => {
            let (message, remedy) = ("a second document starts here", "keep a cluster in one document of one file");
            return Err(diagnostic(files, second.place, "syntax", message, remedy).into());
        }
        _ => {}
    }
    let importer = import::importer(&documents).ok_or_else(|| unrecognised(files, documents.first()))?;
    let place = documents[0].place;
    let mut native = Node::map(place, [("apiVersion", Node::plain(place, API_VERSION))]);
    let mut converter = Converter::new(importer.format, files, beside, budget, &documents[0]);
    (importer.convert)(&documents, &mut native, &mut converter);
    drop_nulls(&mut native);
    let (verdicts, questions) = converter.finish();
    found.extend(verdicts);
    Ok((importer.format, native, questions))
}

/// A conversion leaves keys with no value behind, and they mean nothing. In a component's `config` they do.
fn drop_nulls(node: &mut Node) {
    node.items_mut().iter_mut().for_each(drop_nulls);
    if let Kind::Map(entries) = &mut node.kind {
        entries.retain(|(_, value)| !value.is_null());
        entries.iter_mut().filter(|(key, _)| key != set::FREE_MAP).for_each(|(_, value)| drop_nulls(value));
    }
}

fn unrecognised(files: &[String], root: Option<&Node>) -> Diagnostic {
    let others = "kube-aws, Cortex, Crossplane or Pharmer";
    let nothing = Node { place: Place::Line(0, 1), kind: Kind::Null };
    let root = root.unwrap_or(&nothing);
    let (place, message) = match (root.child("apiVersion"), &root.kind) {
        (Some(version), _) => (version.place, format!("this berth reads {API_VERSION}, and the files of {others}")),
        (None, Kind::Map(_)) => (root.place, format!("the file has no apiVersion, and is not one of {others}")),
        (None, _) => (root.place, format!("a cluster file is a map of keys, and this holds {}", root.describe())),
    };
    let remedy = format!("start the file with `apiVersion: {API_VERSION}`; `berth init` writes one");
    diagnostic(files, place, "format", message, remedy)
}
