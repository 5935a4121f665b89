//! The operator's own plugins, read from plugins/ and written into the native file, as far as they hold no Go template.

use serde_json::Value;

use super::{
    is_on,
    plugin_keys::{CUSTOM, PLUGIN, SWITCHES},
    text,
};
use crate::{
    import::{Converter, Rule, Verdict},
    read::{
        MAX_FILE_BYTES,
        findings::suggest,
        tree::{Node, Path},
        without_bom, yaml,
    },
};

/// Where each stack's additions go. berth has no root stack, and one stack for each etcd member.
const STACKS: [(&str, &str); 5] = [
    ("root", "cloudformation.network"),
    ("network", "cloudformation.network"),
    ("controlPlane", "cloudformation.controllers"),
    ("etcd", "cloudformation.etcd-0"),
    ("nodePool", "poolStack"),
];

/// The parts of a converted plugin that each pool gets a copy of.
const POOL_PARTS: [&str; 2] = ["pool", "poolStack"];
/// CloudFormation's own limit for a template.
const MAX_FRAGMENT_BYTES: usize = 1 << 20;

struct Found {
    /// Its key under `kubeAwsPlugins`.
    key: String,
    folder: String,
    bytes: Vec<u8>,
}

pub fn write_out(source: &Node, native: &mut Node, converter: &mut Converter<'_>) {
    Files { root: source, folder: "." }.manifests(&Path::of("kubernetes.manifests"), "manifest", native, converter);

    let pools = source.each("worker.nodePools");
    let holders = (0..pools.len()).map(|index| Path::of("worker.nodePools").at(index));
    let mut wanted: Vec<(&str, Path)> = Vec::new();
    for path in [Path::default()].into_iter().chain(holders).map(|holder| holder.at("kubeAwsPlugins")) {
        for (key, switch) in path.find(source).map(Node::entries).unwrap_or_default() {
            let is_custom = matches!(SWITCHES.find(key), Some(Rule::Implied(CUSTOM)));
            if is_custom && !is_on(switch, "enabled") {
                converter.report(&path.at(key), Verdict::Unused);
            } else if is_custom && wanted.iter().all(|(other, _)| other != key) {
                wanted.push((key, path.at(key)));
            }
        }
    }
    let found = if wanted.is_empty() { Vec::new() } else { find_all(&wanted[0].1, converter) };
    for (key, path) in wanted {
        let Some(plugin) = found.iter().find(|plugin| plugin.key == key) else {
            let known: Vec<_> = found.iter().map(|plugin| plugin.key.as_str()).collect();
            let remedy = format!("bring its folder, or switch it off ({})", suggest(key, &known));
            converter.error(&path, "no-plugin", "no plugins/*/plugin.yaml beside the file has this name", remedy);
            continue;
        };
        let name = format!("{}/plugin.yaml", plugin.folder);
        let convert =
            |root: &Node, converter: &mut Converter<'_>| Files { root, folder: &plugin.folder }.plugin(converter);
        if let Some((part, is_inherited)) = converter.include(&name, &plugin.bytes, convert)
            && converter.affords(
                &path,
                pools.len() * POOL_PARTS.iter().filter_map(|key| part.get(key)).map(Node::weight).sum::<usize>(),
            )
        {
            add(part, key, is_inherited, source, native);
        }
    }
}

fn find_all(path: &Path, converter: &mut Converter<'_>) -> Vec<Found> {
    let beside = converter.beside;
    let mut folders = beside.list("plugins").unwrap_or_else(|error| {
        converter.error(path, "no-plugin", format!("cannot list plugins/: {error}"), "make it readable");
        Vec::new()
    });
    folders.sort();
    let find = |name: String| {
        let folder = format!("plugins/{name}");
        let bytes = beside.read(&format!("{folder}/plugin.yaml")).ok()?;
        // A file that does not parse goes by its folder's name, so that its fault is reported.
        let root = str::from_utf8(without_bom(&bytes)).ok().and_then(|text| yaml::value(text, &mut Vec::new()).ok());
        let mut words = root.as_ref().and_then(|root| text(root, "metadata.name")).unwrap_or(&name).split('-');
        let capital =
            |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
        let key = words.next().map(str::to_owned).into_iter().chain(words.map(capital)).collect();
        Some(Found { key, folder, bytes })
    };
    folders.into_iter().filter_map(find).collect()
}

/// Adds a converted plugin to the cluster and to each pool that it is switched on for.
fn add(mut part: Node, key: &str, is_inherited: bool, source: &Node, native: &mut Node) {
    let switch = |holder: &Node| holder.child("kubeAwsPlugins")?.child(key).map(|switch| is_on(switch, "enabled"));
    let ([pool_part, stack_part], is_on_at_top) =
        (POOL_PARTS.map(|key| part.remove(key)), switch(source) == Some(true));
    if is_on_at_top {
        native.absorb(&part);
    }
    for (index, pool) in source.each("worker.nodePools").iter().enumerate() {
        if !switch(pool).unwrap_or(is_on_at_top && is_inherited) {
            continue;
        }
        pool_part.iter().for_each(|part| native.each_mut("worker.nodePools")[index].absorb(part));
        if let Some((part, name)) = stack_part.as_ref().zip(pool.name()) {
            native.slot("cloudformation", part.place).entry(&format!("pool-{name}"), part.place).absorb(part);
        }
    }
}

/// A document whose keys hold text, or name files in `folder` that do.
struct Files<'a> {
    root: &'a Node,
    folder: &'a str,
}

impl Files<'_> {
    /// Also says whether pools inherit it, as they do from v0.13, when `configuration` became `cluster`.
    fn plugin(&self, converter: &mut Converter<'_>) -> (Node, bool) {
        let mut part = Node::empty_map(self.root.place);
        converter.map(self.root, &PLUGIN, &Path::default(), &mut part);
        let is_recent = self.root.get("spec.cluster").is_some();
        let spec = Path::of(if is_recent { "spec.cluster" } else { "spec.configuration" });
        let name = text(self.root, "metadata.name").unwrap_or("plugin");
        self.manifests(&spec.down("kubernetes.manifests"), name, &mut part, converter);
        for (from, to) in [("controller", "controller"), ("etcd", "etcd"), ("worker", "pool")] {
            let role = |machines| spec.at(machines).at("roles").at(from);
            let path = ["machine", "node"].map(role).into_iter().find(|path| path.find(self.root).is_some());
            if let Some((path, role)) = path.zip(part.get_mut(to)) {
                self.role(&path, role, converter);
            }
        }
        for (from, to) in STACKS {
            for section in ["resources", "outputs"] {
                let path = spec.down("cloudformation.stacks").at(from).at(section);
                if let Some(additions) = path.find(self.root).and_then(|_| self.fragment(&path, converter)) {
                    part.slot(to, additions.place).entry(section, additions.place).absorb(&additions);
                }
            }
        }
        (part, is_recent)
    }

    fn manifests(&self, path: &Path, stem: &str, native: &mut Node, converter: &mut Converter<'_>) {
        for (index, item) in path.find(self.root).map(Node::items).unwrap_or_default().iter().enumerate() {
            let Some(content) = self.content(&path.at(index), converter) else { continue };
            let file = text(item, "name").or(text(item, "source.path").and_then(|path| path.rsplit('/').next()));
            let own = file.map_or(index.to_string(), |file| file.split('.').next().unwrap_or(file).to_owned());
            let name = format!("{stem}-{own}").to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            native.push(
                "manifests",
                Node::map(item.place, [("name", Node::quoted(item.place, name)), ("content", content)]),
            );
        }
    }

    fn role(&self, path: &Path, role: &mut Node, converter: &mut Converter<'_>) {
        let files = if path.at("files").find(self.root).is_some() { "files" } else { "storage.files" };
        for (from, to) in [(files, "customFiles"), ("systemd.units", "customSystemdUnits")] {
            for (index, item) in role.each_mut(to).iter_mut().enumerate() {
                // The stand-in keeps a fault from being reported twice.
                let content = self.content(&path.down(from).at(index), converter);
                item.put("content", content.unwrap_or(Node::quoted(item.place, "#")));
            }
        }
        for unit in role.each_mut("customSystemdUnits") {
            unit.absorb(&Node::constant(unit.place, "{ enable: true, command: start }"));
        }
    }

    fn fragment(&self, path: &Path, converter: &mut Converter<'_>) -> Option<Node> {
        let content = self.content(path, converter)?;
        let text = content.text()?;
        if text.len() > MAX_FRAGMENT_BYTES {
            converter.report(path, Verdict::Invalid("is over the 1 MiB that a template may have"));
            return None;
        }
        let parsed = serde_json::from_str::<Value>(text).or_else(|_| serde_json::from_str(&format!("{{{text}}}")));
        let Some(mut json) = parsed.ok().filter(Value::is_object) else {
            converter.report(path, Verdict::Invalid("takes a JSON object"));
            return None;
        };
        rename_resources(&mut json);
        Some(Node::from_json(content.place, &json)).filter(|additions| converter.affords(path, additions.weight()))
    }

    /// The text that the map at `path` holds or names, in any generation's spelling.
    fn content(&self, path: &Path, converter: &mut Converter<'_>) -> Option<Node> {
        let item = path.find(self.root).filter(|_| converter.affords(path, 0))?;
        let holder = item.child("contents").or(item.child("append")).unwrap_or(item);
        let inline = ["template", "content", "inline"].into_iter().find_map(|key| holder.given(key));
        let outcome = match (inline.and_then(Node::text), text(holder, "source.path")) {
            (Some(text), _) => Ok(text.to_owned()),
            _ if holder.given("source.url").is_some() => Err("is downloaded, and berth takes only text".to_owned()),
            (None, Some(file)) => self.read(file, converter),
            (None, None) => Err("has neither content nor source.path".to_owned()),
        };
        match outcome {
            Ok(text) if inline.is_none() && !converter.affords(path, text.len()) => {}
            Ok(text) if !text.contains("{{") => return Some(Node::quoted(item.place, text)),
            Ok(_) => {
                let remedy = "write the values into the text, or leave this item out";
                converter.error(path, "unsupported", "holds a Go template, which berth does not run", remedy);
            }
            Err(cause) => {
                converter.error(path, "bad-value", cause, "give its text as `content`, or leave this item out")
            }
        }
        None
    }

    fn read(&self, file: &str, converter: &Converter<'_>) -> Result<String, String> {
        // Plugins reached into credentials/ this way, and the native file must hold no key.
        if file.starts_with('/') || file.split('/').any(|step| matches!(step, ".." | "credentials")) {
            return Err(
                "names a file outside its own folder, or a credential, and the native file is not sealed".into()
            );
        }
        let name = format!("{}/{file}", self.folder);
        match converter.beside.read(&name).map_err(|error| format!("cannot read {name}: {error}"))? {
            bytes if bytes.len() > MAX_FILE_BYTES => Err(format!("{name} is over {} MiB", MAX_FILE_BYTES >> 20)),
            bytes => match str::from_utf8(without_bom(&bytes)) {
                Ok(text) => Ok(text.replace("\r\n", "\n")),
                Err(_) => Err(format!("{name} is not UTF-8 text")),
            },
        }
    }
}

/// Points references to kube-aws's roles and groups at berth's.
fn rename_resources(json: &mut Value) {
    for pointer in ["/Ref", "/Fn::GetAtt/0"] {
        let Some(name) = json.pointer_mut(pointer) else { continue };
        match name.as_str() {
            Some("IAMRoleController" | "IAMRoleWorker" | "IAMRoleEtcd") => *name = "Role".into(),
            Some("Controllers" | "Workers") => *name = "Group".into(),
            _ => {}
        }
    }
    match json {
        Value::Array(items) => items.iter_mut().for_each(rename_resources),
        Value::Object(map) => map.values_mut().for_each(rename_resources),
        _ => {}
    }
}
