//! The agent's own log, and the warnings that make a boot degraded.

use std::{
    fmt::Display,
    fs::{File, OpenOptions},
    io::{self, Write},
    mem,
    os::unix::fs::{OpenOptionsExt, fchown},
    sync::Mutex,
};

use berth_cloud::paths;
use time::{OffsetDateTime, macros::format_description};

use super::passwd;

pub struct Log {
    file: Option<File>,
    /// Each with its level.
    recoverable: Mutex<Vec<(&'static str, String)>>,
}

impl Log {
    /// A full or read-only disk costs the log, not the boot.
    pub fn open() -> Self {
        Self { file: open_log(paths::LOG).ok(), recoverable: Mutex::default() }
    }

    pub fn note(&self, text: impl Display) {
        self.write("INFO", &text);
    }

    pub fn warn(&self, text: impl Display) {
        self.recoverable("WARNING", text);
    }

    pub fn recoverable(&self, level: &'static str, text: impl Display) {
        self.show(level, &text);
        self.recoverable.lock().expect("never poisoned").push((level, text.to_string()));
    }

    pub fn error(&self, text: impl Display) {
        self.show("ERROR", &text);
    }

    pub fn take_recoverable(&self) -> Vec<(&'static str, String)> {
        mem::take(&mut self.recoverable.lock().expect("never poisoned"))
    }

    fn show(&self, level: &str, text: &dyn Display) {
        self.write(level, text);
        let _ = io::stderr().write_all(format!("{}: {text}\n", level.to_lowercase()).as_bytes());
    }

    fn write(&self, level: &str, text: &dyn Display) {
        let format = format_description!("[year]-[month]-[day] [hour]:[minute]:[second],[subsecond digits:3]");
        let time = OffsetDateTime::now_utc().format(format).unwrap_or_default();
        if let Some(mut file) = self.file.as_ref() {
            let _ = file.write_all(format!("{time} - berth-agent[{level}]: {text}\n").as_bytes());
        }
    }
}

/// Opens a log for appending. A new one is closed to all but root and `adm`: commands print secrets.
pub fn open_log(path: &str) -> io::Result<File> {
    let is_new = !std::fs::exists(path)?;
    let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path)?;
    if is_new && let Ok(Some(adm)) = passwd::group_id("adm") {
        fchown(&file, None, Some(adm))?;
    }
    Ok(file)
}

/// For what must reach the serial console and no log. Returns whether there is a console.
pub fn to_console(text: &str) -> bool {
    let console = OpenOptions::new().append(true).custom_flags(nix::libc::O_NOCTTY).open("/dev/console");
    console.and_then(|mut console| console.write_all(text.as_bytes())).is_ok()
}
