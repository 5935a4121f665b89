//! User-data's bytes to one merged config, its scripts, and a notice for whatever is not applied.

mod container_linux;
mod decode;
mod form;
pub mod jinja;
mod merge;
mod mime;
mod parts;
mod patch;
#[cfg(test)]
mod tests;
pub mod yaml;

use std::{collections::BTreeMap, fmt};

pub use decode::{base64, gunzip, gunzip_within};
pub use form::ScriptKind;

use self::{form::Form, merge::Rules, parts::Leaf};
use crate::{
    instance_data::InstanceData,
    value::{Kind, Place, Value},
};

/// For user-data with everything unpacked and included, and so for any one piece of it.
pub const MAX_BYTES: usize = 16 << 20;
/// Jinja templates and JSON patches are programs, which can do much with few bytes.
const MAX_PROGRAMS: usize = 16;
const MAX_PROGRAM_BYTES: usize = 1 << 20;

pub struct Sources<'a> {
    /// Empty if there is none.
    pub user_data: &'a [u8],
    /// The path and bytes of each file of the image's config. A later one overrides an earlier one.
    pub image: &'a [(String, Vec<u8>)],
    pub instance: &'a InstanceData,
    /// The body of each URL that an earlier reading wanted.
    pub included: &'a BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UserData {
    /// A map: user-data's config over the image's.
    pub config: Value,
    pub scripts: Vec<Script>,
    pub boothooks: Vec<Script>,
    /// For [`crate::eks`]. One that cannot be read is here too, as no node may boot without it.
    pub node_configs: Vec<Result<Value, Notice>>,
    /// While this is not empty, the rest is incomplete: fetch these, and read again.
    pub wanted: Vec<Include>,
    pub parts: Vec<Part>,
    pub notices: Vec<Notice>,
    pub container_linux: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    /// Safe as a file name.
    pub name: String,
    /// Starts with `#!`.
    pub body: Vec<u8>,
    pub kind: ScriptKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Include {
    pub url: String,
    pub once: bool,
    pub place: Place,
}

/// The URL without its password and query, where a signature would be.
impl fmt::Display for Include {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.split(['?', '#']).next().unwrap_or_default();
        match (url.split_once("://"), url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => write!(f, "{scheme}://{rest}"),
            // The cut may have been inside a password.
            (Some((scheme, _)), None) if self.url.contains('@') => write!(f, "{scheme}://…"),
            _ => f.write_str(url),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub form: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    /// A part is lost. The boot goes on, degraded, but `plan` fails.
    Dropped,
    /// The boot's status is `error`.
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub place: Place,
    pub message: String,
}

impl Notice {
    fn warning(place: &Place, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, place: place.clone(), message: message.into() }
    }

    fn dropped(place: &Place, message: impl Into<String>) -> Self {
        Self { severity: Severity::Dropped, ..Self::warning(place, message) }
    }

    fn error(place: &Place, message: impl Into<String>) -> Self {
        let message = format!("no user-data is applied: {}", message.into());
        Self { severity: Severity::Error, ..Self::warning(place, message) }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.severity == Severity::Dropped { "not applied: " } else { "" };
        write!(f, "{}: {outcome}{}", self.place, self.message)
    }
}

pub fn read(sources: &Sources) -> UserData {
    let found = UserData { config: Value::empty_map(&Place::of("user-data")), ..UserData::default() };
    let mut reader = Reader::new(sources.instance, found);
    match parts::split(sources) {
        Ok((leaves, wanted)) => {
            reader.found.wanted = wanted;
            for leaf in leaves {
                let outcome = reader.take(leaf);
                reader.found.notices.extend(outcome.err());
            }
        }
        Err(notice) => reader.found.notices.push(notice),
    }
    reader.found.container_linux = container_linux::adapt(&mut reader.found.config, sources.instance);
    reader.add_image(sources.image);
    reader.found
}

/// As [`read`] finds them, without the cost of reading the other parts.
pub fn node_configs(user_data: &[u8]) -> Vec<Result<Value, Notice>> {
    let instance = &InstanceData::default();
    let sources = Sources { user_data, image: &[], instance, included: &BTreeMap::new() };
    let mut reader = Reader::new(instance, UserData::default());
    let (leaves, _) = parts::split(&sources).unwrap_or_default();
    leaves.into_iter().filter(|leaf| leaf.form == Form::NodeConfig).for_each(|leaf| drop(reader.take(leaf)));
    reader.found.node_configs
}

/// One that stands alone, in a file of this name.
pub fn node_config(name: &str, bytes: &[u8]) -> Result<Value, Notice> {
    let place = Place::of(name);
    yaml::parse(&place, &decode::text(&place, &decode::utf8(bytes))?)
}

/// For tests.
///
/// # Panics
/// If the text is not YAML.
pub fn config(text: &str) -> Value {
    yaml::parse(&Place::of("part-001"), text).unwrap_or_else(|notice| panic!("{notice}"))
}

struct Reader<'a> {
    instance: &'a InstanceData,
    budget: yaml::Budget,
    programs: usize,
    patch_operations: usize,
    found: UserData,
}

impl<'a> Reader<'a> {
    fn new(instance: &'a InstanceData, found: UserData) -> Self {
        Self { instance, budget: yaml::Budget::default(), programs: 0, patch_operations: 0, found }
    }

    fn take(&mut self, mut leaf: Leaf) -> Result<(), Notice> {
        self.found.parts.push(Part { name: leaf.place.part.to_string(), form: leaf.form.name() });
        if self.is_for_another_instance(leaf.launch_index) {
            return Ok(());
        }
        if matches!(leaf.form, Form::Jinja | Form::Patch) {
            self.programs += 1;
            if self.programs > MAX_PROGRAMS {
                let message = format!("there are over {MAX_PROGRAMS} Jinja templates and JSON patches; join some");
                return Err(Notice::dropped(&leaf.place, message));
            }
        }
        if leaf.form == Form::Jinja {
            let text = self.render(&leaf.place, &leaf.body)?;
            leaf.form = match Form::sniff(text.as_bytes()) {
                Some(form @ (Form::Config | Form::Patch | Form::Script(_))) => form,
                _ if text.trim().is_empty() => return Ok(()),
                _ => {
                    let message = "what the template gives must start with #cloud-config, #! or #cloud-boothook";
                    return Err(Notice::dropped(&leaf.place, message));
                }
            };
            leaf.body = text.into_bytes();
        }
        match leaf.form {
            Form::Config => self.add_config(&leaf),
            Form::Patch => {
                let text = decode::text(&leaf.place, &leaf.body)?;
                self.found.config = patch::apply(&leaf.place, &self.found.config, &text, &mut self.patch_operations)?;
                Ok(())
            }
            Form::Script(kind) => self.add_script(&leaf, kind),
            _ if leaf.body.trim_ascii().is_empty() => Ok(()),
            Form::NodeConfig => {
                let text = decode::text(&leaf.place, &leaf.body);
                let document = text.and_then(|text| yaml::parse_within(&leaf.place, &text, &mut self.budget));
                self.found.node_configs.push(document);
                Ok(())
            }
            form => Err(match form::late_marker(&leaf.body).filter(|_| form == Form::Unmarked) {
                Some(line) => {
                    let message = "this marker must be on the first line; remove what comes before it";
                    Notice::dropped(&leaf.place.at(line), message)
                }
                None => Notice::dropped(&leaf.place, form.refusal()),
            }),
        }
    }

    fn is_for_another_instance(&mut self, index: Option<i64>) -> bool {
        let own = self.instance.meta("ami-launch-index").and_then(|own| own.parse::<i64>().ok());
        let is_other = own.zip(index).is_some_and(|(own, index)| own != index);
        if let Some(part) = self.found.parts.last_mut().filter(|_| is_other) {
            part.form = "for another launch index";
        }
        is_other
    }

    /// The marker's line is left empty, so that lines keep their numbers.
    fn render(&mut self, place: &Place, body: &[u8]) -> Result<String, Notice> {
        let text = decode::text(place, body)?;
        let template = match Form::sniff(body) {
            Some(Form::Jinja) => {
                let (before, marked) = text.split_at(text.len() - text.trim_start().len());
                format!("{before}{}", &marked[marked.find('\n').unwrap_or(marked.len())..])
            }
            _ => text,
        };
        let rendered = jinja::render(&template, &self.instance.context())
            .map_err(|(line, message)| Notice::dropped(&place.at(line), message))?;
        self.budget.spend(0, rendered.len()).map_err(|fault| yaml::notice(place, fault))?;
        let missing = jinja::missing(&rendered);
        if !missing.is_empty() {
            let message = format!("instance data has no {}; see `cloud-init query --all`", missing.join(", "));
            self.found.notices.push(Notice::warning(place, message));
        }
        Ok(rendered)
    }

    fn parse_map(&mut self, place: &Place, body: &[u8]) -> Result<Value, Notice> {
        let value = yaml::parse_within(place, &decode::text(place, body)?, &mut self.budget)?;
        match value.kind {
            Kind::Map(_) | Kind::Null => Ok(value),
            _ => Err(Notice::dropped(&value.place, format!("a cloud-config is a map, not {}", value.describe()))),
        }
    }

    fn add_config(&mut self, leaf: &Leaf) -> Result<(), Notice> {
        let mut config = self.parse_map(&leaf.place, &leaf.body)?;
        if config.is_null() {
            return Err(Notice::warning(&leaf.place, "this cloud-config is empty"));
        }
        let index = config.remove("launch-index").and_then(|index| index.integer());
        if !self.is_for_another_instance(leaf.launch_index.or(index)) {
            let rules = Rules::take(&mut config, leaf.merge_type.as_deref())?.unwrap_or(Rules::between_parts());
            rules.merge(&mut self.found.config, config);
            if let [first, ..] = rules.unknown_settings().as_slice() {
                return Err(Notice::warning(&leaf.place, format!("the merge setting `{first}` is unknown")));
            }
        }
        Ok(())
    }

    fn add_script(&mut self, leaf: &Leaf, kind: ScriptKind) -> Result<(), Notice> {
        let mut script = Script { name: leaf.place.part.to_string(), body: decode::script(&leaf.body), kind };
        if kind == ScriptKind::Boothook {
            while self.found.boothooks.iter().any(|other| other.name == script.name) {
                script.name += &format!("-{}", self.found.boothooks.len() + 1);
            }
            self.found.boothooks.push(script);
        } else if let Some(old) = self.found.scripts.iter_mut().find(|old| old.kind == kind && old.name == script.name)
        {
            *old = script;
            return Err(Notice::warning(&leaf.place, "this script replaces an earlier one of the same file name"));
        } else {
            self.found.scripts.push(script);
        }
        Ok(())
    }

    fn add_image(&mut self, files: &[(String, Vec<u8>)]) {
        // Its own budget: user-data that is too large must not cost the instance its default user.
        self.budget = yaml::Budget::default();
        let mut image = Value::empty_map(&Place::default());
        for (path, bytes) in files.iter().rev() {
            let outcome = self.add_image_file(&mut image, &Place { in_image: true, ..Place::of(path) }, bytes);
            self.found.notices.extend(outcome.err());
        }
        Rules::under().merge(&mut self.found.config, image);
    }

    fn add_image_file(&mut self, image: &mut Value, place: &Place, bytes: &[u8]) -> Result<(), Notice> {
        let mut body = decode::utf8(bytes);
        if Form::sniff(&body) == Some(Form::Jinja) {
            body = self.render(place, &body)?.into_bytes();
        }
        let mut config = self.parse_map(place, &body)?;
        Rules::take(&mut config, None)?.unwrap_or(Rules::under()).merge(image, config);
        Ok(())
    }
}
