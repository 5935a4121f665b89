//! Judges a boot: by what the case expects, and by the difference between the two nodes.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use super::normal::fits;

/// The lines that only the first file has, after `- `, and those that only the second has, after `+ `.
pub fn difference(first: &Path, second: &Path) -> Result<String> {
    let formats = ["--unchanged-line-format=", "--old-line-format=- %L", "--new-line-format=+ %L"];
    let output = Command::new("diff").arg("--text").args(formats).args([first, second]).output()?;
    ensure!(matches!(output.status.code(), Some(0 | 1)), "diff: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn undeclared_or_absent(difference: &str, mut declared: Vec<&str>) -> Vec<String> {
    let mut faults = Vec::new();
    for line in difference.lines() {
        match declared.iter().position(|expected| *expected == line) {
            Some(index) => drop(declared.remove(index)),
            None => faults.push(line.to_owned()),
        }
    }
    faults.extend(declared.iter().map(|line| format!("declared, but did not occur: {line}")));
    faults
}

/// Expected lines about one file, or one other subject, must come in the order given.
pub fn unmet(expected: &str, observed: &str) -> Vec<String> {
    let lines: Vec<_> = observed.lines().collect();
    let (mut faults, mut subject, mut next) = (Vec::new(), None, 0);
    for pattern in expected.lines() {
        if let Some(forbidden) = pattern.strip_prefix('!') {
            faults
                .extend(lines.iter().filter(|line| fits(forbidden, line)).map(|line| format!("not expected: {line}")));
            continue;
        }
        let this = pattern.split_once(": ").map(|(subject, _)| subject);
        if this.is_none() || this != subject {
            (subject, next) = (this, 0);
        }
        match lines[next..].iter().position(|line| fits(pattern, line)) {
            Some(index) => next += index + 1,
            None => faults.push(format!("expected: {pattern}")),
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_passes_only_if_declared_exactly() {
        assert!(undeclared_or_absent("- a\n+ b\n", vec!["+ b", "- a"]).is_empty());
        assert_eq!(undeclared_or_absent("+ b\n+ b\n", vec!["+ b"]), ["+ b"]);
        assert_eq!(undeclared_or_absent("", vec!["+ b"]), ["declared, but did not occur: + b"]);
    }

    #[test]
    fn expectations_count_order_and_absence() {
        let observed = "/a is file\n/a: one\n/a: two\n";
        assert!(unmet("/a: o*\n/a: two\n/a is *\n!/b*", observed).is_empty());
        assert_eq!(unmet("/a: two\n/a: one", observed), ["expected: /a: one"]);
        assert_eq!(unmet("/a: one\n/a: one", observed), ["expected: /a: one"]);
        assert_eq!(unmet("!/a: t*", observed), ["not expected: /a: two"]);
    }
}
