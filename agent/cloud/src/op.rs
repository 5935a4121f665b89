//! The operations that modules plan. Each prints as a line of the plan, which shows no content and no password.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    modules::{
        berth::BerthOp, hostname::HostnameOp, passwords::SetPassword, ssh::SshOp, users::AccountOp, write_files::FileOp,
    },
    read::Notice,
};

/// A module's operations run in order, and the first failure ends the module.
#[derive(Clone)]
pub enum Op {
    Write(File),
    Edit(Edit),
    /// Makes a folder and its parents.
    Folder(String),
    /// Removes a file or link, if it is there.
    Remove(String),
    Mode {
        path: String,
        mode: u32,
    },
    Link {
        path: String,
        target: String,
    },
    Run(Program),
    /// `systemctl` with these arguments.
    Systemctl(Vec<String>),
    /// Installs packages with the distribution's package manager.
    Install(Vec<String>),
    /// A failure is a warning, and the module goes on.
    Try(Box<Op>),
    /// Tries every one, and then fails if any did.
    Each(Vec<Op>),
    /// Stops at the first failure. For a member of [`Self::Each`] that has several steps.
    Sequence(Vec<Op>),
    /// Stands where the config was too faulty to plan from.
    Fail(Notice),
    /// Runs the executable files in a folder.
    Scripts(String),
    /// Prints the final message, a template, and writes `boot-finished`.
    Finish(String),
    File(FileOp),
    Hostname(HostnameOp),
    Account(AccountOp),
    Password(SetPassword),
    Ssh(SshOp),
    Berth(BerthOp),
    System(crate::system::SystemOp),
}

impl Op {
    pub fn write(path: impl Into<String>, content: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self::Write(File::new(path, content, mode))
    }

    /// `change` gets the file's text, or `None` if it is absent, and gives the new text, or `None` to leave it.
    pub fn edit(
        path: impl Into<String>,
        purpose: impl Into<String>,
        change: impl Fn(Option<&str>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self::Edit(Edit::new(path, purpose, change))
    }

    pub fn run(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Run(Program::new(words))
    }

    pub fn systemctl(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Systemctl(words.into_iter().map(Into::into).collect())
    }

    pub fn or_warn(self) -> Self {
        Self::Try(Box::new(self))
    }

    /// Itself, or for a group the operations in it.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Try(op) => op.leaves(),
            Self::Each(ops) | Self::Sequence(ops) => ops.iter().flat_map(Self::leaves).collect(),
            op => vec![op],
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(file) => file.fmt(f),
            Self::System(op) => op.fmt(f),
            Self::Edit(edit) => write!(f, "edit {}: {}", edit.path, edit.purpose),
            Self::Folder(path) => write!(f, "make the folder {path}"),
            Self::Remove(path) => write!(f, "remove {path}"),
            Self::Link { path, target } => write!(f, "link {path} to {target}"),
            Self::Run(program) => write!(f, "run {program}"),
            Self::Systemctl(words) => write!(f, "systemctl {}", words.join(" ")),
            Self::Install(packages) => write!(f, "install {}", packages.join(", ")),
            Self::Try(op) => op.fmt(f),
            Self::Each(ops) | Self::Sequence(ops) => {
                f.write_str(&ops.iter().map(Self::to_string).collect::<Vec<_>>().join("\n"))
            }
            Self::Fail(notice) => write!(f, "fail: {notice}"),
            Self::Mode { path, mode } => write!(f, "set the mode of {path} to {mode:04o}"),
            Self::Scripts(folder) => write!(f, "run the scripts in {folder}"),
            Self::Finish(_) => f.write_str("print the final message, and write boot-finished"),
            Self::File(op) => op.fmt(f),
            Self::Hostname(op) => op.fmt(f),
            Self::Account(op) => op.fmt(f),
            Self::Password(op) => op.fmt(f),
            Self::Ssh(op) => op.fmt(f),
            Self::Berth(op) => op.fmt(f),
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
    /// Also given to the folders that are made for it. A part that is `None` stays as it is.
    pub owner: Owner,
    pub append: bool,
}

impl File {
    pub fn new(path: impl Into<String>, content: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self { path: path.into(), content: content.into(), mode, owner: Owner::default(), append: false }
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.append { "append to" } else { "write" };
        write!(f, "{verb} {} ({:04o}, ", self.path, self.mode)?;
        if !self.owner.is_root() {
            write!(f, "{}, ", self.owner)?;
        }
        write!(f, "{} bytes)", self.content.len())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub user: Option<String>,
    pub group: Option<String>,
}

impl Owner {
    pub fn is_root(&self) -> bool {
        [&self.user, &self.group].into_iter().flatten().all(|name| name == "root")
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.user.as_deref().unwrap_or_default())?;
        self.group.iter().try_for_each(|group| write!(f, ":{group}"))
    }
}

pub type Change = Arc<dyn Fn(Option<&str>) -> Option<String> + Send + Sync>;

/// A change to a text file that depends on what it holds. The file keeps its mode and owner.
#[derive(Clone)]
pub struct Edit {
    pub path: String,
    pub purpose: String,
    /// For a file that is new.
    pub mode: u32,
    pub change: Change,
}

impl Edit {
    pub fn new(
        path: impl Into<String>,
        purpose: impl Into<String>,
        change: impl Fn(Option<&str>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { path: path.into(), purpose: purpose.into(), mode: 0o644, change: Arc::new(change) }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Program {
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub input: Option<Vec<u8>>,
    /// Stands for the words in plans and logs, where they may be secret.
    pub label: Option<String>,
}

impl Program {
    pub fn new(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { words: words.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into()), ..self }
    }

    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label.clone().unwrap_or_else(|| self.words.join(" ")))
    }
}
