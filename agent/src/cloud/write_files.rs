//! `write_files`: fetches sources, and keeps the files whose owner does not exist yet.

use berth_cloud::{modules::write_files::FileOp, op::File};
use berth_shared::versioned::Versioned;
use serde::{Deserialize, Serialize};

use super::{execute::together, fetch, files, host::Host};
use crate::{
    host::files::{PRIVATE, read_document, write},
    problem::{Problem, Result},
};

const SOURCE_ATTEMPTS: u32 = 4;

/// On disk, because packages come in another stage, and may bring a reboot.
#[derive(Default, Serialize, Deserialize)]
struct Waiting {
    files: Vec<File>,
}

impl Versioned for Waiting {
    const NAME: &'static str = "list of files that wait for their owners";
    const VERSION: u32 = 1;
}

pub async fn execute(host: &Host, op: &FileOp) -> Result<()> {
    let list = format!("{}/berth-waiting.json", host.facts.folder());
    let mut waiting = read_document::<Waiting>(&list)?.unwrap_or_default().files;
    match op {
        FileOp::Write { file, source, may_wait } => {
            let mut file = file.clone();
            if let Some(source) = source {
                match fetch::get(&source.url, &source.headers, SOURCE_ATTEMPTS).await {
                    Ok(body) => file.content = body,
                    Err(problem) => {
                        let outcome = if source.has_fallback { "its `content` is used" } else { "it is skipped" };
                        host.warn(format_args!("fetching the source of {}: {problem}; {outcome}", file.path));
                        if !source.has_fallback {
                            return Ok(());
                        }
                    }
                }
            }
            if !(*may_wait && must_wait(&file, &waiting)?) {
                return files::write(host, &file);
            }
            host.note(format_args!("{} waits for its owner", file.path));
            waiting.push(file);
            write(list, Waiting { files: waiting }.to_json(), PRIVATE).map(drop)
        }
        FileOp::WriteWaiting { .. } if waiting.is_empty() => Ok(()),
        FileOp::WriteWaiting { is_last_call } => {
            let (mut left, mut problems) = (Vec::new(), Vec::<Problem>::new());
            for file in waiting {
                if !is_last_call && must_wait(&file, &left)? {
                    left.push(file);
                } else {
                    problems.extend(files::write(host, &file).err());
                }
            }
            if left.is_empty() {
                files::remove(list)?;
            } else {
                write(list, Waiting { files: left }.to_json(), PRIVATE)?;
            }
            together(problems)
        }
    }
}

/// Entries for one path keep their order.
fn must_wait(file: &File, waiting: &[File]) -> Result<bool> {
    Ok(files::ids(&file.owner)?.is_err() || waiting.iter().any(|earlier| earlier.path == file.path))
}

#[cfg(test)]
mod tests {
    use crate::tests::open::{opens_whole, sample};

    #[test]
    fn what_the_first_release_stored_opens_whole() {
        opens_whole::<super::Waiting>(&sample("node/berth-waiting.json"));
    }
}
