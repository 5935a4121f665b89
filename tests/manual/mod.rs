//! Reads the README and the manual, for the tests of both programs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::error::ErrorKind;

/// A placeholder in the manual whose place takes only certain values, and one of them.
const EXAMPLES: &[(&str, &str)] = &[
    ("N", "1"),
    ("N=SUBNET", "1=a"),
    ("KEY=VALUE", "a=b"),
    ("SHELL", "bash"),
    ("STAGE", "trust"),
    ("URI", "s3://bucket/cluster/0123456789abcdef"),
];

pub struct Page {
    pub path: PathBuf,
    /// What is outside the fenced blocks.
    pub prose: String,
    /// What is inside the `sh` blocks.
    pub script: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        [root.join("README.md"), root.join("docs")].iter().flat_map(|path| Self::under(path)).collect()
    }

    fn under(path: &Path) -> Vec<Self> {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().flat_map(|entry| Self::under(&entry.unwrap().path())).collect();
        }
        path.extension().filter(|extension| *extension == "md").map(|_| Self::read(path)).into_iter().collect()
    }

    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let parts = || text.split("```");
        let script = parts().skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n")).collect();
        Self { path: path.into(), prose: parts().step_by(2).collect(), script }
    }

    /// The text of each `code span`.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }
}

/// Each line of the manual that runs `program` and that its parser refuses. In prose, a command may lack its arguments.
pub fn refused_lines(program: &clap::Command) -> Vec<String> {
    let (mut refused, mut parsed) = (Vec::new(), 0);
    for page in Page::all() {
        let script = page.script.replace("\\\n", " ");
        let lines = script.lines().map(|line| (line, true)).chain(page.spans().map(|span| (span, false)));
        for (line, is_whole) in lines {
            for words in invocations(program.get_name(), line) {
                match program.clone().try_get_matches_from(words) {
                    Err(error) if error.use_stderr() && (is_whole || !is_incomplete(&error)) => {
                        refused.push(format!("{}: {line}\n{error}", page.path.display()));
                    }
                    _ => parsed += 1,
                }
            }
        }
    }
    assert!(parsed > 0, "the manual never runs {}", program.get_name());
    refused
}

fn is_incomplete(error: &clap::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::MissingRequiredArgument
            | ErrorKind::MissingSubcommand
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    )
}

/// The words of each command in a shell line that starts with `program`.
fn invocations(program: &str, line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(String::from).collect());
    let commands = words.split(|word| ["&&", "||", "|", ">"].contains(&word.as_str()));
    let commands = commands.map(|command| {
        let words = command.iter().skip_while(|word| *word == "sudo" || word.contains('='));
        words.map(|word| example(word)).filter(|word| !word.is_empty()).collect::<Vec<_>>()
    });
    commands.filter(|words| words.first().is_some_and(|word| word == program)).collect()
}

/// Turns `[--option]`, `N…` and `one|other` into something that could be typed.
fn example(word: &str) -> String {
    let word = word.split('|').next().unwrap_or(word).trim_start_matches('[').trim_end_matches([']', '…']);
    EXAMPLES.iter().find(|(placeholder, _)| *placeholder == word).map_or(word, |(_, value)| value).into()
}
