//! Hands each operation to its executor.

use std::path::Path;

use berth_cloud::op::Op;

use super::{accounts, berth, files, finish, host::Host, hostname, scripts, ssh, write_files};
use crate::problem::{Problem, Result};

pub async fn execute(host: &Host, op: &Op) -> Result<()> {
    match op {
        Op::Write(file) => files::write(host, file),
        Op::Edit(edit) => files::edit(host, edit).map(drop),
        Op::Folder(path) => files::make_folders(host, Path::new(path), (None, None)),
        Op::Remove(path) => files::remove(path),
        Op::Link { path, target } => crate::host::files::link(path, Path::new(target)),
        Op::Run(program) => host.run(program).await,
        Op::Systemctl(words) => host.systemctl(words).await,
        Op::Install(packages) => super::system::packages::install(host, packages).await,
        Op::System(op) => super::system::execute(host, op).await,
        Op::Try(op) => {
            host.execute(op).await.unwrap_or_else(|problem| host.warn(problem));
            Ok(())
        }
        Op::Each(ops) => {
            let mut problems = Vec::new();
            for op in ops {
                problems.extend(host.execute(op).await.err());
            }
            together(problems)
        }
        Op::Sequence(ops) => sequence(host, ops).await,
        Op::Fail(notice) => Err(Problem::fatal(notice.to_string())),
        Op::Mode { path, mode } => files::set_mode(path, *mode),
        Op::Scripts(folder) => scripts::run(host, folder).await,
        Op::Finish(message) => finish::execute(host, message),
        Op::File(op) => write_files::execute(host, op).await,
        Op::Hostname(op) => hostname::execute(host, op),
        Op::Account(op) => accounts::execute(host, op).await,
        Op::Password(op) => accounts::set_password(host, op).await,
        Op::Ssh(op) => ssh::execute(host, op).await,
        Op::Berth(op) => berth::execute(host, op).await,
    }
}

pub async fn sequence(host: &Host, ops: &[Op]) -> Result<()> {
    for op in ops {
        host.execute(op).await?;
    }
    Ok(())
}

pub fn together(problems: Vec<Problem>) -> Result<()> {
    let join = |one: Problem, next: Problem| Problem { cause: format!("{}; {}", one.cause, next.cause), ..one };
    problems.into_iter().reduce(join).map_or(Ok(()), Err)
}
