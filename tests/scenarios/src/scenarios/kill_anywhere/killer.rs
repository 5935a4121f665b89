//! Runs inside a node, as its boot unit. It traces the shipped agent, and kills it at the first point where no
//! earlier run was killed. systemd then starts the next run, so one boot creeps through every point.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

/// One line for each kill, and one for each run that ended by itself.
pub const LOG: &str = "/run/kills";
pub const ENDED: &str = "ended with ";
const DRAFT: &str = ".berth-draft";

/// Threads and children are traced too, and all die with this process.
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_EXITKILL;

pub fn run() -> Result<ExitCode> {
    ensure!(Path::new("/run/lab").is_dir(), "this runs only inside a lab node");
    let mut log = File::options().create(true).append(true).open(LOG)?;
    let visited: BTreeSet<String> = fs::read_to_string(LOG)?.lines().map(String::from).collect();

    let mut shell =
        Command::new("sh").args(["-c", "read -r _; exec berth-agent boot"]).stdin(Stdio::piped()).spawn()?;
    let agent = Pid::from_raw(shell.id().try_into()?);
    ptrace(libc::PTRACE_SEIZE, agent, OPTIONS).context("tracing the agent")?;
    drop(shell.stdin.take());

    let mut points = Points::default();
    loop {
        let (thread, signal) = match waitpid(None, Some(WaitPidFlag::__WALL))? {
            WaitStatus::Exited(thread, code) if thread == agent => {
                writeln!(log, "{ENDED}{code}")?;
                return Ok(ExitCode::from(code as u8));
            }
            WaitStatus::Signaled(thread, signal, _) if thread == agent => bail!("the agent died of {signal}"),
            WaitStatus::PtraceSyscall(thread) => match points.at(thread).filter(|point| !visited.contains(point)) {
                Some(point) => {
                    kill(agent, Signal::SIGKILL)?;
                    writeln!(log, "{point}")?;
                    return Ok(ExitCode::FAILURE);
                }
                None => (thread, 0),
            },
            WaitStatus::PtraceEvent(thread, ..) => (thread, 0),
            WaitStatus::Stopped(thread, signal) => (thread, signal as i32),
            _ => continue,
        };
        // The thread may be gone: an exec ends all the others.
        ptrace(libc::PTRACE_SYSCALL, thread, signal).ok();
    }
}

#[allow(unsafe_code)]
fn ptrace(request: libc::c_uint, thread: Pid, data: i32) -> nix::Result<()> {
    // SAFETY: the two requests made here take a number, and touch none of this process's memory.
    Errno::result(unsafe { libc::ptrace(request, thread.as_raw(), 0_usize, data as usize) }).map(drop)
}

#[derive(Default)]
struct Points {
    mkfs_stops: u32,
}

impl Points {
    /// The name of the point at which a thread stands, on its way into a system call or out of it.
    fn at(&mut self, thread: Pid) -> Option<String> {
        let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
        let mut words = call.split(' ');
        let number: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (first, second, third) = (argument()?, argument()?, argument()?);
        match number {
            libc::SYS_connect => Some("before the first connection".into()),
            libc::SYS_write if first == 2 => {
                let line = memory(thread, second, third.min(200))?;
                Some(format!("after the step {}", line.split_once("s] ")?.1.strip_suffix(": done\n")?))
            }
            libc::SYS_write => in_write(&fs::read_link(format!("/proc/{thread}/fd/{first}")).ok()?),
            libc::SYS_rename => at_rename(memory(thread, first, 256)?.split('\0').next()?),
            libc::SYS_pwrite64 | libc::SYS_fsync => self.in_mkfs(thread),
            _ => None,
        }
    }

    /// After its 1st, 2nd, 4th, 8th… write or flush. Each call stops it twice.
    fn in_mkfs(&mut self, thread: Pid) -> Option<String> {
        let name = fs::read_to_string(format!("/proc/{thread}/comm")).ok().filter(|name| name.starts_with("mkfs."))?;
        self.mkfs_stops += 1;
        let is_due = self.mkfs_stops > 1 && self.mkfs_stops.is_power_of_two();
        is_due.then(|| format!("in {}, after write {}", name.trim(), self.mkfs_stops / 2))
    }
}

fn in_write(file: &Path) -> Option<String> {
    let (folder, is_under_way) = (file.parent()?, || fs::metadata(file).is_ok_and(|it| it.len() > 1 << 20));
    if file.to_str()?.ends_with(DRAFT) {
        Some(format!("in a file write, to {}", folder.display()))
    } else if folder.to_str()?.ends_with(DRAFT) && is_under_way() {
        Some(format!("in {}: {}", if file.ends_with(".download") { "a download" } else { "unpacking" }, file.display()))
    } else {
        None
    }
}

/// Before each file is put in place, and also after if it is one by which the agent remembers what it has done.
fn at_rename(draft: &str) -> Option<String> {
    let path = draft.strip_suffix(DRAFT)?;
    match fs::symlink_metadata(draft) {
        // The state is written many times, and its length tells those apart.
        Ok(state) if path.ends_with("/.node.json") => Some(format!("before the rename of {draft}, {} B", state.len())),
        Ok(_) => Some(format!("before the rename of {draft}")),
        Err(_) if path.starts_with("/etc/") || path.starts_with("/opt/") => None,
        Err(_) if path.ends_with("/.node.json") => {
            let length = fs::metadata(path.replace("/.node", "/node")).ok()?.len();
            Some(format!("after the rename of {draft}, {length} B"))
        }
        Err(_) => Some(format!("after the rename of {draft}")),
    }
}

fn memory(thread: Pid, address: u64, most: u64) -> Option<String> {
    let mut bytes = vec![0; most as usize];
    let read = File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    Some(String::from_utf8_lossy(&bytes[..read]).into_owned())
}
