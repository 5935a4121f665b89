//! Jinja templates, set up as cloud-init sets them up, with a limit on their work.

use std::collections::BTreeSet;

use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig, value::Serde};

const MISSING: &str = "CI_MISSING_JINJA_VAR/";
/// A unit buys one instruction, or about 64 bytes.
const FUEL: u64 = 250_000;

/// A fault comes with its line.
pub fn render(template: &str, context: &serde_json::Value) -> Result<String, (usize, String)> {
    try_render(template, context).map_err(|error| {
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => format!("it takes over {FUEL} steps"),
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

fn try_render(template: &str, context: &serde_json::Value) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|output, _, value| {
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
