//! cloud-config's templates: `$NAME` and `${NAME}`, or Jinja after a first line that says so.

use regex_lite::Regex;
use serde_json::Value;

use crate::{read::jinja, system::Machine};

/// For apt, ntp and phone_home. The error names a variable or a line, and quotes nothing else.
pub(crate) fn render(template: &str, variables: &Value) -> Result<String, String> {
    let refuse = |_: &str| {
        let known = variables.as_object().into_iter().flatten().filter(|(_, value)| value.is_string());
        let known: Vec<_> = known.map(|(name, _)| format!("${name}")).collect();
        let known = if known.is_empty() { "Jinja".into() } else { known.join(", ") };
        Err(format!("a `$` is followed by a name that is not known; use {known}"))
    };
    by_header(template, variables, |body| substitute(body, r"[\w.]+", variables, refuse))
}

/// For `final_message` and `/etc/hosts`, where a name that is not known stays as it is.
pub fn render_leniently(template: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let variables = variables.iter().copied().collect();
    by_header(template, &variables, |body| substitute(body, r"\w+", &variables, |unknown| Ok(unknown.into())))
}

/// The image's own template of this name, which overrides what berth would write.
pub(crate) fn of_image(machine: &dyn Machine, name: &str) -> Option<String> {
    machine.text(&format!("/etc/cloud/templates/{name}.tmpl"))
}

fn by_header(
    template: &str,
    variables: &Value,
    basic: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let (first, rest) = template.split_once('\n').unwrap_or((template, ""));
    match first.replace([' ', '\t'], "").to_lowercase().trim_end().strip_prefix("##template:") {
        Some("jinja") => {
            jinja::render(rest, variables).map_err(|(line, why)| format!("template line {}: {why}", line + 1))
        }
        Some("basic") => basic(rest),
        Some(_) => Err("the template's first line must name `jinja` or `basic`".into()),
        None => basic(template),
    }
}

fn substitute(
    template: &str,
    name_pattern: &str,
    variables: &Value,
    if_unknown: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let pattern = Regex::new(&format!(r"\$\{{{name_pattern}\}}|\${name_pattern}")).expect("a fixed pattern");
    let (mut text, mut done) = (String::new(), 0);
    for found in pattern.find_iter(template) {
        let value = variables[found.as_str().trim_matches(['$', '{', '}'])].as_str();
        text += &template[done..found.start()];
        text += &value.map_or_else(|| if_unknown(found.as_str()), |value| Ok(value.into()))?;
        done = found.end();
    }
    Ok(text + &template[done..])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_filled_in_and_other_dollars_are_left() {
        let variables = json!({"RELEASE": "trixie"});
        assert_eq!(render("$RELEASE-x ${RELEASE}y $(ARCH) $", &variables).unwrap(), "trixie-x trixiey $(ARCH) $");
        assert_eq!(render("## template: jinja\n{{ RELEASE }} $A", &variables).unwrap(), "trixie $A");
    }

    #[test]
    fn the_header_chooses_the_language_and_a_lenient_template_keeps_unknown_names() {
        let render = |template| render_leniently(template, &[("up", "5")]);
        assert_eq!(render("$up. ${up}s $other {{ up }}").unwrap(), "5. 5s $other {{ up }}");
        assert_eq!(render("## template: jinja\n$up {{ up }}").unwrap(), "$up 5");
        assert!(render("## template:jinja\n{% if %}").unwrap_err().starts_with("template line 2: "));
        // As in cloud-init.
        assert!(render("## template: cheetah\n$up").unwrap_err().contains("must name `jinja` or `basic`"));
    }

    // LOG-1
    #[test]
    fn an_unknown_name_is_refused_and_not_quoted() {
        let fault = render("http://me:pa$sword@host", &json!({"RELEASE": "trixie"})).unwrap_err();
        assert_eq!(fault, "a `$` is followed by a name that is not known; use $RELEASE");
    }
}
