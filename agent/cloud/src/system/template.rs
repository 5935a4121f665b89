//! The templates of apt, ntp and phone_home: `$NAME` and `${NAME}`, or Jinja after a first line that says so.

use regex_lite::Regex;

use super::Machine;
use crate::read::jinja;

/// The error names a variable or a line, and quotes nothing else.
pub fn render(template: &str, variables: &serde_json::Value) -> Result<String, String> {
    let (first, rest) = template.split_once('\n').unwrap_or((template, ""));
    let first = first.to_lowercase();
    match first.strip_prefix("##").and_then(|line| line.trim_start().strip_prefix("template:")).map(str::trim) {
        Some("jinja") => jinja::render(rest, variables).map_err(|(line, why)| format!("template line {line}: {why}")),
        Some("basic") => substitute(rest, variables),
        Some(_) => Err("the template's first line must name `jinja` or `basic`".into()),
        None => substitute(template, variables),
    }
}

/// The image's own template of this name, which overrides what berth would write.
pub fn of_image(machine: &dyn Machine, name: &str) -> Option<String> {
    machine.text(&format!("/etc/cloud/templates/{name}.tmpl"))
}

fn substitute(template: &str, variables: &serde_json::Value) -> Result<String, String> {
    let pattern = Regex::new(r"\$\{([\w.]+)\}|\$([\w.]+)").expect("a fixed pattern");
    let (mut text, mut done) = (String::new(), 0);
    for found in pattern.find_iter(template) {
        let name = found.as_str().trim_matches(['$', '{', '}']);
        let Some(value) = variables[name].as_str() else {
            let known = variables.as_object().into_iter().flatten().filter(|(_, value)| value.is_string());
            let known: Vec<_> = known.map(|(name, _)| format!("${name}")).collect();
            let known = if known.is_empty() { "Jinja".into() } else { known.join(", ") };
            return Err(format!("a `$` is followed by a name that is not known; use {known}"));
        };
        text += &template[done..found.start()];
        text += value;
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

    // LOG-1
    #[test]
    fn an_unknown_name_is_refused_and_not_quoted() {
        let fault = render("http://me:pa$sword@host", &json!({"RELEASE": "trixie"})).unwrap_err();
        assert_eq!(fault, "a `$` is followed by a name that is not known; use $RELEASE");
    }
}
