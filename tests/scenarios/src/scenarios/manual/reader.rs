//! Someone who types the manual's commands into a terminal, and answers what berth asks.

use std::{
    collections::BTreeSet,
    env, fs,
    io::{Read, Write},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use crate::{
    lab::Lab,
    process::{Run, built, cached, show, step},
    repository,
};

pub struct Reader<'a> {
    lab: &'a Lab,
    pub folder: PathBuf,
    /// What to type in place of the manual's examples.
    pub values: Vec<(&'static str, String)>,
    followed: BTreeSet<(String, usize)>,
}

/// The commands in each `sh` block of a page.
pub fn blocks(page: &str) -> Result<Vec<Vec<String>>> {
    let text = fs::read_to_string(repository(&format!("docs/{page}")))?.replace("\\\n", "");
    let scripts = text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    Ok(scripts.map(|script| script.lines().map(String::from).collect()).collect())
}

impl<'a> Reader<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self { lab, folder: lab.folder.clone(), values: Vec::new(), followed: BTreeSet::new() }
    }

    pub fn follow(&mut self, page: &str, block: usize) -> Result<()> {
        self.follow_with(page, block, |_, _| Ok(()))
    }

    /// `before` sees each line first, and is what a line with `$EDITOR` does.
    pub fn follow_with(&mut self, page: &str, block: usize, before: impl Fn(&Self, &str) -> Result<()>) -> Result<()> {
        for line in blocks(page)?.get(block).with_context(|| format!("{page} has no block {block}"))? {
            step(format!("{page}: {line}"));
            before(self, line)?;
            if !line.starts_with("$EDITOR") {
                self.enter(&self.values.iter().fold(line.clone(), |line, (from, to)| line.replace(from, to)))?;
            }
        }
        self.followed.insert((page.into(), block));
        Ok(())
    }

    pub fn has_followed(&self, page: &str, block: usize) -> bool {
        self.followed.contains(&(page.into(), block))
    }

    /// Changes the cluster file itself, since the manual's commands have no `--set`.
    pub fn edit(&self, settings: &[impl AsRef<str>]) -> Result<()> {
        let mut import = self.lab.client(&built("berth"));
        import.current_dir(&self.folder).arg("import");
        let edited = import.args(settings.iter().map(|set| format!("--set={}", set.as_ref()))).text()?;
        Ok(fs::write(self.folder.join("cluster.yaml"), edited)?)
    }

    /// Runs a line that must succeed.
    pub fn enter(&mut self, line: &str) -> Result<()> {
        let path = [built("berth").with_file_name(""), cached("bin"), "/usr/local/bin".into(), "/usr/bin".into()];
        let script = format!("{{ {line}\n}} && printf %s \"$PWD\" >~/folder");
        let mut terminal = self.lab.client(Path::new("/usr/bin/script"));
        terminal.args(["--quiet", "--return", "--command", &script, "/dev/null"]).current_dir(&self.folder);
        terminal.env("PATH", env::join_paths(path)?).env("TERM", "dumb").env("KUBECONFIG", "demo.kubeconfig");
        let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut keyboard, mut screen) = terminal.stdin.take().zip(terminal.stdout.take()).context("no terminal")?;

        let question = Regex::new(r"Type (\S+) to go on: $")?;
        let (mut shown, mut chunk) = (Vec::new(), [0; 4096]);
        while let length @ 1.. = screen.read(&mut chunk)? {
            shown.extend(&chunk[..length]);
            if let Some(asked) = question.captures(&String::from_utf8_lossy(&shown)) {
                writeln!(keyboard, "{}", &asked[1])?;
            }
        }
        show(&String::from_utf8_lossy(&shown));
        let status = terminal.wait()?;
        ensure!(status.success(), "`{line}` ended with {status}");
        self.folder = fs::read_to_string(self.lab.folder.join("folder"))?.into();
        Ok(())
    }
}
