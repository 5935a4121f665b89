//! The final message, and `boot-finished`.

use berth_cloud::template;
use time::{OffsetDateTime, format_description::well_known::Rfc2822};

use super::{host::Host, state, status};
use crate::{
    host::files::{PUBLIC, write_unflushed},
    problem::Result,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn execute(host: &Host, message: &str) -> Result<()> {
    let (uptime, timestamp) = now();
    let values = [uptime.as_str(), &timestamp, VERSION, status::DATASOURCE];
    let names = ["uptime", "timestamp", "version", "datasource", "UPTIME", "TIMESTAMP", "VERSION", "DATASOURCE"];
    match template::render_leniently(message, &names.into_iter().zip(values.into_iter().cycle()).collect::<Vec<_>>()) {
        Ok(text) => host.say(text),
        Err(cause) => host.warn(format_args!("`final_message`, {cause}")),
    }
    mark_finished()
}

pub fn mark_finished() -> Result<()> {
    let (uptime, timestamp) = now();
    write_unflushed(state::boot_finished(), format!("{uptime} - {timestamp} - v. {VERSION}\n"), PUBLIC)
}

fn now() -> (String, String) {
    (format!("{:.2}", status::uptime()), OffsetDateTime::now_utc().format(&Rfc2822).unwrap_or_default())
}
