//! What one of the agent's processes in a node uses, as this machine's kernel counts it.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result};
use nix::{
    time::{ClockId, clock_getcpuclockid},
    unistd::Pid,
};

/// The unit of times in `/proc`, on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub struct Agent(i32);

impl Agent {
    /// The `berth-agent COMMAND` of the node whose first process is `init`.
    pub fn find(init: u64, command: &str) -> Result<Self> {
        let (node, line) = (fs::read_link(format!("/proc/{init}/ns/pid"))?, format!("berth-agent\0{command}\0"));
        let is_it = |pid: &i32| {
            fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok_and(|its| its == node)
                && fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|its| its.ends_with(line.as_bytes()))
        };
        let mut processes = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        processes.find(is_it).map(Self).with_context(|| format!("the node does not run berth-agent {command}"))
    }

    pub fn megabytes(&self, field: &str) -> Result<f64> {
        self.read("status", field)
    }

    pub fn forget_touches(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.0), "1")?)
    }

    /// The pages that it has read or written since [`Self::forget_touches`].
    pub fn touched_megabytes(&self) -> Result<f64> {
        self.read("smaps_rollup", "Referenced")
    }

    fn read(&self, file: &str, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/{file}", self.0))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("no {field}"))?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Follows the process to its end. The kernel keeps the peak, so only the last few milliseconds can be missed.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let mut peak = self.megabytes("VmHWM")?;
        while let Ok(later) = self.megabytes("VmHWM") {
            peak = peak.max(later);
            thread::sleep(Duration::from_millis(5));
        }
        Ok(peak)
    }

    /// User and system time, of threads that have ended too.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.0))?.now()?.into())
    }

    pub fn age(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let started: u32 = stat.split(' ').nth(21).context("no start time")?.parse()?;
        Ok(Duration::from(ClockId::CLOCK_BOOTTIME.now()?).saturating_sub(TICK * started))
    }
}
