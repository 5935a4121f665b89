//! The templates of `final_message` and `/etc/hosts`: Jinja under its header line, or else `$name`. An unknown name
//! stays as it is, where `system::template` refuses it.

use regex_lite::{Captures, Regex};

use crate::read::jinja;

pub fn render(text: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let body = match first.replace([' ', '\t'], "").to_lowercase().trim_end() {
        "##template:jinja" => {
            let context = variables.iter().copied().collect();
            return jinja::render(rest, &context).map_err(|(line, message)| format!("line {}: {message}", line + 1));
        }
        "##template:basic" => rest,
        _ => text,
    };
    let reference = Regex::new(r"\$(?:\{(\w+)\}|(\w+))").expect("a valid pattern");
    let value = |found: &Captures<'_>| {
        let name = found.get(1).or(found.get(2)).map(|name| name.as_str());
        variables.iter().find(|(known, _)| Some(*known) == name).map_or(&found[0], |(_, value)| value).to_owned()
    };
    Ok(reference.replace_all(body, value).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_chooses_the_language() {
        let variables = [("up", "5")];
        assert_eq!(render("$up ${up}s $other {{ up }}", &variables).unwrap(), "5 5s $other {{ up }}");
        assert_eq!(render("## template: jinja\n$up {{ up }}", &variables).unwrap(), "$up 5");
        assert!(render("## template:jinja\n{% if %}", &variables).unwrap_err().starts_with("line 2: "));
    }
}
