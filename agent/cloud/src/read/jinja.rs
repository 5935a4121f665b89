//! Jinja templates, set up as cloud-init sets them up, with a limit on their work.

use std::{collections::BTreeSet, io::Write};

use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig, value::Serde};

use super::MAX_PROGRAM_BYTES;

const MISSING: &str = "CI_MISSING_JINJA_VAR/";
/// A unit buys one instruction, or about 64 bytes.
const FUEL: u64 = 250_000;
/// The compiler recurses once for each operator of an expression and each `elif`, with no limit of its own.
const MAX_TAG_BYTES: usize = 2_000;
const MAX_ELIFS: usize = 200;
/// A list or map can hold itself, or the same one many times over, and printing it uses no fuel until it is done.
const MAX_PRINTED_BYTES: usize = 32 << 10;

/// A fault comes with its line.
pub fn render(template: &str, context: &serde_json::Value) -> Result<String, (usize, String)> {
    check_size(template)?;
    try_render(template, context).map_err(|error| {
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => format!("it takes over {FUEL} steps"),
            (ErrorKind::WriteFailure, _) => format!("it prints a list or map of over {MAX_PRINTED_BYTES} bytes"),
            // The detail of other kinds can quote a value.
            (
                ErrorKind::SyntaxError
                | ErrorKind::UnknownFilter
                | ErrorKind::UnknownFunction
                | ErrorKind::UnknownMethod
                | ErrorKind::UnknownTest,
                Some(detail),
            ) => detail.to_owned(),
            (kind, _) => kind.to_string(),
        };
        (error.line().unwrap_or_default(), format!("the Jinja template fails: {cause}"))
    })
}

/// The names that a rendered template printed without having a value for them.
pub fn missing(rendered: &str) -> Vec<String> {
    let name = |rest: &str| format!("`{:.60}`", rest.split(|c| !is_in_name(c)).next().unwrap_or_default());
    rendered.split(MISSING).skip(1).map(name).collect::<BTreeSet<_>>().into_iter().take(20).collect()
}

fn check_size(template: &str) -> Result<(), (usize, String)> {
    if template.len() > MAX_PROGRAM_BYTES {
        return Err((0, format!("the Jinja template is over {} MiB; move text out of it", MAX_PROGRAM_BYTES >> 20)));
    }
    let (mut rest, mut elifs) = (template, 0);
    while let Some(start) = rest.find('{') {
        let tag = &rest[start..];
        let statement = tag.strip_prefix("{%").map(|inner| inner.trim_start_matches(['-', '+']).trim_start());
        let is = |word| statement.is_some_and(|statement| statement.starts_with(word));
        let (length, code) = match tag.as_bytes().get(1) {
            _ if is("raw") => (tag.find("endraw").unwrap_or(tag.len()), 0),
            Some(b'#') => (tag.find("#}").unwrap_or(tag.len()), 0),
            Some(b'{' | b'%') => measure(tag),
            _ => (1, 0),
        };
        elifs += usize::from(is("elif"));
        let line = || template[..template.len() - tag.len()].split('\n').count();
        if code > MAX_TAG_BYTES {
            return Err((line(), format!("a Jinja tag is over {MAX_TAG_BYTES} bytes; split it, or close it")));
        } else if elifs > MAX_ELIFS {
            return Err((line(), format!("the Jinja template has over {MAX_ELIFS} `elif`s; use a map")));
        }
        rest = &tag[length..];
    }
    Ok(())
}

/// The length of the tag that the text starts with, and how much of that is neither quoted nor blank.
fn measure(text: &str) -> (usize, usize) {
    let (mut quote, mut braces, mut code, mut bytes) = (None, 0, 0, text.bytes().enumerate());
    while let Some((index, byte)) = bytes.next() {
        code += usize::from(quote.is_none() && !byte.is_ascii_whitespace());
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) => quote = (byte != open).then_some(open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{') => braces += 1,
            (None, b'}') if braces == 1 => return (index + 1, code),
            (None, b'}') => braces -= 1,
            _ => {}
        }
    }
    (text.len(), code)
}

fn try_render(template: &str, context: &serde_json::Value) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|output, _, value| {
        if value.as_object().is_some() {
            write!(&mut vec![0; MAX_PRINTED_BYTES][..], "{value}").map_err(|_| ErrorKind::WriteFailure)?;
        }
        Ok(if value.is_undefined() { output.write_str(MISSING) } else { write!(output, "{value}") }?)
    });
    let (output, spans) = environment.template_from_str(template)?.render_with_spans(Serde(context))?;
    let mut text = String::with_capacity(output.len());
    for span in spans {
        let (printed, source) = (&output[span.output_range()], template.get(span.source_range()).unwrap_or_default());
        if printed != MISSING {
            text += printed;
        } else if !source.split_whitespace().any(|word| word == "if") || source.contains("else") {
            // The formatter cannot know the name. `a if b` with no `else` is undefined too, but prints nothing.
            text += MISSING;
            text += source.rsplit(|c| !is_in_name(c)).find(|name| !name.is_empty()).unwrap_or_default();
        }
    }
    Ok(text)
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-".contains(c)
}
