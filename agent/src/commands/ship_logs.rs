//! `ship-logs`: sends the journal to CloudWatch Logs. Each entry arrives at least once.

use std::{process::Stdio, time::Duration};

use berth_plan::{decide::journal::Batch, paths};
use berth_shared::versioned::Versioned;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, timeout_at},
};

use crate::{
    aws::{Aws, imds::Imds},
    host::{files, programs},
    problem::{Context, Problem, Result, retry_for},
};

/// How long an entry waits for others to travel with.
const LINGER: Duration = Duration::from_secs(2);
/// After this the command fails, so that the journal says why. systemd starts it again.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    region: String,
    /// An existing log group
    #[arg(long)]
    group: String,
    /// Created if it is missing
    #[arg(long)]
    stream: String,
}

/// The last entry that CloudWatch has accepted.
#[derive(Serialize, Deserialize)]
struct Position {
    stream: String,
    cursor: String,
}

impl Versioned for Position {
    const NAME: &str = "journal position";
    const VERSION: u32 = 1;
}

pub async fn run(Args { region, group, stream }: Args) -> Result<()> {
    let aws = Aws::new(&region, Imds::from_environment()?);
    retry_for(PATIENCE, async || aws.create_log_stream(&group, &stream).await).await?;

    let saved = format!("{}/journal-position.json", paths::STATE);
    // An image that was made from a node has that node's position, and its earlier boots.
    let position = files::read_document::<Position>(&saved)?.filter(|position| position.stream == stream);
    let start = position.map_or("--boot".into(), |position| format!("--after-cursor={}", position.cursor));
    let mut journal = Command::new(programs::find("journalctl")?)
        .args(["--follow", "--no-tail", "--all", "--output=json", &start])
        // Without it, some versions follow from the start of this boot, whatever the cursor says.
        .args((start != "--boot").then_some("--merge"))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("running journalctl")?;
    let mut lines = BufReader::new(journal.stdout.take().expect("it is piped")).lines();

    let mut refused = None;
    loop {
        let first = match refused.take() {
            Some(line) => line,
            None => lines.next_line().await?.ok_or_else(|| Problem::fatal("journalctl has stopped"))?,
        };
        let mut batch = Batch::default();
        batch.add(&first);
        let deadline = Instant::now() + LINGER;
        while refused.is_none()
            && let Ok(Ok(Some(line))) = timeout_at(deadline, lines.next_line()).await
        {
            refused = (!batch.add(&line)).then_some(line);
        }
        if let Some(cursor) = batch.cursor {
            retry_for(PATIENCE, async || aws.put_log_events(&group, &stream, &batch.events).await).await?;
            files::write(&saved, Position { stream: stream.clone(), cursor }.to_json(), files::PRIVATE)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::open::{opens_whole, sample};

    #[test]
    fn what_the_first_release_stored_opens_whole() {
        opens_whole::<super::Position>(&sample("node/journal-position.json"));
    }
}
