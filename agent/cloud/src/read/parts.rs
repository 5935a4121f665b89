//! Unpacks gzip, base64, MIME, archives and includes into a flat list of parts.

use super::{
    Include, MAX_BYTES, Notice, Sources, decode,
    form::{Form, INCLUDE, INCLUDE_ONCE, after_marker},
    mime::{self, Entity, Headers},
    yaml,
};
use crate::value::{Kind, Place, Value};

const MAX_NESTING: usize = 10;
const MAX_PARTS: usize = 256;
const MAX_INCLUDES: usize = 64;
/// A line counts once more for each MIME entity that it is in.
const MAX_LINES: usize = 1_000_000;

/// Types that say too little to overrule a marker. Tools label anything at all as a shell script.
const VAGUE_TYPES: [&str; 3] = ["text/plain", "text/x-not-multipart", "text/x-shellscript"];

pub struct Leaf {
    /// Its part is the file name.
    pub place: Place,
    pub form: Form,
    pub body: Vec<u8>,
    pub merge_type: Option<String>,
    pub launch_index: Option<i64>,
}

/// Fails as a whole: with a container unread, nobody can tell what the rest depends on.
pub fn split(sources: &Sources) -> Result<(Vec<Leaf>, Vec<Include>), Notice> {
    let (leaves, wanted, budget) = Default::default();
    let mut splitter =
        Splitter { sources, leaves, wanted, budget, includes: 0, entities: 0, lines: 0, room: MAX_BYTES };
    splitter.input(&Place::of("user-data"), sources.user_data, 0)?;
    Ok((splitter.leaves, splitter.wanted))
}

struct Splitter<'a> {
    sources: &'a Sources<'a>,
    leaves: Vec<Leaf>,
    wanted: Vec<Include>,
    budget: yaml::Budget,
    includes: usize,
    entities: usize,
    lines: usize,
    /// How much more may be included or unpacked.
    room: usize,
}

impl Splitter<'_> {
    /// The user-data itself, or what an include brought.
    fn input(&mut self, place: &Place, bytes: &[u8], depth: usize) -> Result<(), Notice> {
        decode::spend(&mut self.room, bytes.len()).map_err(|message| Notice::error(place, message))?;
        self.content(place, Headers::default(), bytes, depth)
    }

    fn content(&mut self, place: &Place, mut headers: Headers, bytes: &[u8], depth: usize) -> Result<(), Notice> {
        check_depth(place, depth)?;
        if decode::is_gzip(bytes) {
            let unpacked =
                decode::gunzip_within(bytes, &mut self.room).map_err(|message| Notice::error(place, message))?;
            headers.mime_type.take_if(|name| name.starts_with("application/"));
            return self.content(place, headers, &unpacked, depth + 1);
        }
        let body = decode::utf8(bytes);
        let declared = headers.mime_type.as_deref();
        // nodeadm takes base64 in a part that does not declare it.
        if declared.is_some_and(|name| Form::of_type(name) == Form::NodeConfig)
            && let Some(inner) = decode::base64(&body).filter(|inner| is_user_data(inner))
        {
            return self.content(place, headers, &inner, depth + 1);
        }
        let form = match (declared, Form::sniff(&body)) {
            (Some("message/rfc822"), _) => return self.entity(place, &body, depth + 1),
            (Some(name), _) if !VAGUE_TYPES.contains(&name) => Form::of_type(name),
            (_, Some(form)) => form,
            (Some(name @ "text/x-shellscript"), None) => Form::of_type(name),
            _ if body.trim_ascii().is_empty() && (depth == 0 || declared.is_none()) => return Ok(()),
            _ if mime::is_mime(&body) => return self.entity(place, body.trim_ascii_start(), depth + 1),
            _ => match decode::base64(&body).filter(|inner| is_user_data(inner)) {
                Some(inner) => return self.content(place, headers, &inner, depth + 1),
                None => Form::unmarked(&body),
            },
        };
        self.part(place, headers, form, body, depth)
    }

    fn part(&mut self, place: &Place, headers: Headers, form: Form, body: Vec<u8>, depth: usize) -> Result<(), Notice> {
        check_depth(place, depth)?;
        self.count_lines(place, &body)?;
        match form {
            Form::Include { once } => self.include(place, &body, once, depth + 1),
            Form::Archive => self.archive(place, &body, depth + 1),
            _ if self.leaves.len() == MAX_PARTS => Err(too_many_parts(place)),
            form => {
                let name = headers.filename.as_deref().and_then(file_name);
                let place = Place::of(&name.unwrap_or_else(|| format!("part-{:03}", self.leaves.len() + 1)));
                let Headers { merge_type, launch_index, .. } = headers;
                self.leaves.push(Leaf { place, form, body, merge_type, launch_index });
                Ok(())
            }
        }
    }

    fn count_lines(&mut self, place: &Place, bytes: &[u8]) -> Result<(), Notice> {
        self.lines += bytes.iter().filter(|byte| **byte == b'\n').count();
        if self.lines > MAX_LINES {
            return Err(Notice::error(
                place,
                format!("there are over {MAX_LINES} lines; put large files in the image"),
            ));
        }
        Ok(())
    }

    fn entity(&mut self, place: &Place, bytes: &[u8], depth: usize) -> Result<(), Notice> {
        check_depth(place, depth)?;
        self.count_lines(place, bytes)?;
        // Containers and empty parts are work too.
        self.entities += 1;
        if self.entities > 4 * MAX_PARTS {
            return Err(too_many_parts(place));
        }
        let entity = Entity::parse(bytes).map_err(|message| Notice::error(place, message))?;
        if !entity.is_multipart() {
            let body = entity.body().map_err(|message| Notice::error(place, message))?;
            return self.content(place, entity.headers, &body, depth);
        }
        let no_boundary = "no line is the MIME boundary; make Content-Type's `boundary` match the `--` lines";
        for part in entity.parts().ok_or_else(|| Notice::error(place, no_boundary))? {
            self.entity(place, part, depth + 1)?;
        }
        Ok(())
    }

    fn include(&mut self, place: &Place, body: &[u8], mut once: bool, depth: usize) -> Result<(), Notice> {
        for (index, mut line) in decode::text(place, body).map_err(fatal)?.lines().enumerate() {
            let marker = [INCLUDE_ONCE, INCLUDE].into_iter().find(|it| after_marker(line.as_bytes(), it).is_some());
            if let Some(marker) = marker {
                (once, line) = (marker == INCLUDE_ONCE, &line.trim_ascii_start()[marker.len()..]);
            }
            let include = Include { url: line.trim().to_owned(), once, place: place.at(index + 1) };
            if include.url.is_empty() || include.url.starts_with('#') {
                continue;
            }
            self.includes += 1;
            if self.includes > MAX_INCLUDES {
                return Err(Notice::error(
                    &include.place,
                    format!("there are over {MAX_INCLUDES} includes; join some"),
                ));
            }
            if !is_url(&include.url) {
                let message = "an include is one http://, https:// or file:// URL, or an absolute path, on a line";
                return Err(Notice::error(&include.place, message));
            }
            match self.sources.included.get(&include.url) {
                Some(body) => {
                    let first = self.leaves.len();
                    self.input(&Place::of(&include.to_string()), body, depth)?;
                    // Whether this is a node is decided before anything is fetched.
                    for leaf in self.leaves[first..].iter_mut().filter(|leaf| leaf.form == Form::NodeConfig) {
                        leaf.form = Form::IncludedNodeConfig;
                    }
                }
                None if self.wanted.iter().any(|other| other.url == include.url) => {}
                None => self.wanted.push(include),
            }
        }
        Ok(())
    }

    fn archive(&mut self, place: &Place, body: &[u8], depth: usize) -> Result<(), Notice> {
        let text = decode::text(place, body).map_err(fatal)?;
        let archive = yaml::parse_within(place, &text, &mut self.budget).map_err(fatal)?;
        let malformed = |value: &Value| {
            Notice::error(&value.place, "an archive is a list, each item text or a map with text under `content`")
        };
        if !matches!(archive.kind, Kind::List(_) | Kind::Null) {
            return Err(malformed(&archive));
        }
        for entry in archive.items() {
            let bytes = entry.get("content").unwrap_or(entry).bytes().ok_or_else(|| malformed(entry))?;
            let field = |name: &str| entry.entries().iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            let text = |name| field(name).and_then(|(_, value)| value.text()).map(str::to_owned);
            let headers = Headers {
                mime_type: text("type").map(|name| format!("{name:.100}").to_ascii_lowercase()),
                filename: text("filename"),
                merge_type: text("merge-type").or_else(|| text("x-merge-type")),
                launch_index: entry.get("launch-index").and_then(Value::integer),
            };
            let declared = headers.mime_type.as_deref().map(Form::of_type);
            let form = declared.or_else(|| Form::sniff(bytes)).unwrap_or(Form::Config);
            self.part(&entry.place, headers, form, bytes.to_vec(), depth)?;
        }
        Ok(())
    }
}

fn check_depth(place: &Place, depth: usize) -> Result<(), Notice> {
    if depth > MAX_NESTING {
        let message = format!("MIME, gzip, archives and includes nest over {MAX_NESTING} deep; look for a loop");
        return Err(Notice::error(place, message));
    }
    Ok(())
}

fn too_many_parts(place: &Place) -> Notice {
    Notice::error(place, format!("there are over {MAX_PARTS} parts; join some"))
}

fn fatal(notice: Notice) -> Notice {
    Notice::error(&notice.place, notice.message)
}

fn is_user_data(bytes: &[u8]) -> bool {
    let text = decode::utf8(bytes);
    decode::is_gzip(bytes)
        || Form::sniff(&text).is_some()
        || mime::is_mime(&text)
        || Form::unmarked(&text) == Form::NodeConfig
}

fn is_url(text: &str) -> bool {
    ["http://", "https://", "file://", "/"].iter().any(|start| after_marker(text.as_bytes(), start).is_some())
}

/// A name that stays inside its folder.
fn file_name(given: &str) -> Option<String> {
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || "_-.()".contains(*c);
    let name: String = given.replace('/', "_").chars().filter(is_allowed).take(200).collect();
    name.contains(|c| c != '.').then_some(name)
}
