//! Runs the distribution's package manager.

use std::{fs::File, path::Path, time::Duration};

use backon::Retryable;
use berth_cloud::{
    modules::packages::{Manager, Packages, apt_knows, snap_install},
    op::{Op, Program},
};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};

use super::Live;
use crate::{
    cloud::{execute::together, fetch, host::Host},
    host::files,
    problem::{Context, Problem, Result, retry_for},
};

const APT_LOCKS: [&str; 4] =
    ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/cache/apt/archives/lock", "/var/lib/apt/lists/lock"];
/// Long enough for the unattended upgrade that a new instance often starts with.
const LOCK_PATIENCE: Duration = Duration::from_secs(300);
const REBOOT_PATIENCE: Duration = Duration::from_secs(63);

pub async fn install(host: &Host, packages: &[String]) -> Result<()> {
    execute(host, &Packages::Install { any: packages.to_vec(), native: Vec::new() }).await
}

pub async fn execute(host: &Host, action: &Packages) -> Result<()> {
    let manager = Manager::of(&host.facts.distro, &Live);
    let has_snaps = host.facts.distro.name == "ubuntu" && host.has_program("snap");
    match action {
        Packages::Refresh { again } => refresh(host, manager, *again).await,
        Packages::Upgrade(options) => run(host, manager, &manager.upgrade(options)).await,
        Packages::Install { any, native } if manager == Manager::Apt => {
            // The lists that are there may do.
            refresh(host, manager, false).await.unwrap_or_else(|problem| host.warn(problem));
            let names = host.read(&Program::new(["apt-cache", "pkgnames"])).await?;
            let (known, unknown): (Vec<_>, Vec<_>) =
                any.iter().chain(native).cloned().partition(|it| apt_knows(&names, it));
            let mut problems = Vec::new();
            if !known.is_empty() {
                problems.extend(run(host, manager, &manager.install(&known)).await.err());
            }
            for package in unknown {
                if !(has_snaps && any.contains(&package) && host.run(&snap_install(&package)).await.is_ok()) {
                    problems.push(Problem::fatal(format!("no source has the package {package}")));
                }
            }
            together(problems)
        }
        Packages::Install { any, native } => run(host, manager, &manager.install(&[&any[..], native].concat())).await,
        Packages::RebootIfRequired => reboot_if_required(host).await,
    }
}

async fn refresh(host: &Host, manager: Manager, again: bool) -> Result<()> {
    let semaphore = format!("{}/sem/update_sources", host.facts.folder());
    if !again && Path::new(&semaphore).exists() {
        return Ok(());
    }
    run(host, manager, &manager.refresh()).await?;
    files::write(semaphore, "", files::PUBLIC).map(drop)
}

async fn run(host: &Host, manager: Manager, program: &Program) -> Result<()> {
    if manager != Manager::Apt {
        return host.run(program).await;
    }
    let unlocked = async || APT_LOCKS.into_iter().try_for_each(check_lock);
    // Another process can take a lock between our look and apt's.
    for _ in 0..3 {
        retry_for(LOCK_PATIENCE, unlocked).await?;
        match host.run(program).await {
            Err(_) if unlocked().await.is_err() => {}
            result => return result,
        }
    }
    Err(Problem::fatal("other processes keep taking apt's locks"))
}

fn check_lock(path: &str) -> Result<()> {
    let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let asked = File::open(path).is_ok_and(|file| fcntl(file, FcntlArg::F_GETLK(&mut lock)).is_ok());
    if asked && i32::from(lock.l_type) != libc::F_UNLCK {
        return Err(Problem::waiting(format!("process {} holds {path}", lock.l_pid)));
    }
    Ok(())
}

/// The modules after this one have no semaphore yet, so they run in the next boot.
async fn reboot_if_required(host: &Host) -> Result<()> {
    if !["/var/run/reboot-required", "/run/reboot-needed"].iter().any(|marker| Path::new(marker).is_file()) {
        return Ok(());
    }
    host.say("rebooting, because a package asks for it");
    host.run(&Program::new(["reboot"])).await?;
    tokio::time::sleep(REBOOT_PATIENCE).await;
    Err(Problem::fatal(format!("the machine has not rebooted after {} s", REBOOT_PATIENCE.as_secs())))
}

/// gpg checks that what the server sends is the key that was asked for.
pub async fn fetch_key(host: &Host, id: &str, server: &str, path: &str) -> Result<()> {
    let home = tempfile::tempdir()?;
    let in_home = |words: &[&str]| Program::new(words.iter().copied()).env("GNUPGHOME", home.path().to_string_lossy());
    let receive = in_home(&["gpg", "--batch", "--no-tty", "--keyserver", server, "--recv-keys", "--", id]);
    let received = (|| host.read(&receive)).retry(fetch::evenly(3, Duration::from_secs(1))).await;
    let exported = host.capture(&in_home(&["gpg", "--batch", "--export", "--", id])).await;
    // Its daemons also end when their home goes.
    let _ = host.capture(&in_home(&["gpgconf", "--kill", "all"])).await;
    let keyring = received.and(exported).context(format!("fetching the key {id}"))?.stdout;
    if keyring.is_empty() {
        return Err(Problem::fatal(format!("{server} has no key {id}")));
    }
    host.execute(&Op::write(path, keyring, files::PUBLIC)).await
}
