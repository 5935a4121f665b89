//! What a cluster's nodes cost: each role's boot beside its floor, the agent's memory and size, and a worker's calls.

mod floor;
mod probe;
mod usage;

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use self::{floor::Boot, usage::Agent};
use super::{Measure, Options, Row, Target, Unit};
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, eventually, step, text},
    repository, settings,
};

const CALL_MS: f64 = 50.0;
const ATTACHMENT_MS: u32 = 2000;
/// All that a node calls but its metadata service, which is on the instance's own host.
const SERVICES: [&str; 8] = ["autoscaling", "cloudformation", "ec2", "elasticloadbalancing", "iam", "kms", "s3", "sts"];
/// etcd is downloaded, so that the peak of memory includes a download.
const BAKED: &str = "binaries.baked=[containerd, runc, cni, kubernetes]";
const ONE_WORKER: &str = "worker.nodePools=[{name: main, count: 1}]";
const GROUPS: [(&str, &str); 3] =
    [("an etcd member", "etcd-0"), ("a controller", "controllers"), ("a worker", "pool-main")];
/// A new `watch` expects a request for this long. It is also the period of most duties.
const REST: Duration = Duration::from_secs(30);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

pub fn size(_: &Options) -> Result<Vec<Row>> {
    let size = Measure::new("berth-agent", Unit::Megabytes, [fs::metadata(built("berth-agent"))?.len() as f64 / 1e6]);
    Ok(vec![Row::new("The agent's binary", size, Target::AtMost { limit: 14.0 })])
}

pub fn run(options: &Options) -> Result<Vec<Row>> {
    let file = repository("tests/scenarios/fixtures/small.yaml");
    let mut cluster = Cluster::baked("bench-boots", &file, lab::Options::default())?;
    [BAKED, settings::MIRRORED_ETCD, ONE_WORKER].into_iter().for_each(|setting| cluster.set(setting));
    cluster.create()?;
    cluster.lab.fault(&format!("slow-attachment --millis {ATTACHMENT_MS}"))?;
    for service in SERVICES {
        cluster.lab.fault(&format!("latency --service {service} --millis {CALL_MS}"))?;
    }

    // One node boots at a time, in place of the one before, while the others run.
    let boots = |measure: fn(&Cluster, &str) -> Result<Boot>, group, runs| -> Result<Vec<_>> {
        (0..options.runs(runs)).map(|_| measure(&cluster, &successor(&cluster, group)?)).collect()
    };
    let members = boots(floor::member, "etcd-0", 3)?;
    let controllers = boots(floor::controller, "controllers", 2)?;
    let (mut workers, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..options.runs(3) {
        let worker = successor(&cluster, "pool-main")?;
        workers.push(floor::worker(&cluster, &worker)?);
        calls.push(checks::calls_before_the_kubelet(&cluster, &worker)?);
    }

    let peak = Measure::new("berth-agent boot", Unit::Megabytes, members.iter().map(|boot| boot.peak_megabytes));
    let mut rows = vec![Row::new("Peak memory in an etcd boot", peak, Target::AtMost { limit: 16.0 })];
    rows.extend(at_rest(&cluster)?);
    rows.extend(
        GROUPS.iter().zip([members, controllers, workers]).map(|((role, _), boots)| beside_floor(role, &boots)),
    );

    let count = |name, counts: fn(&str) -> bool| {
        let of_boot = |calls: &Vec<String>| calls.iter().filter(|call| counts(call)).count() as f64;
        Measure::new(name, Unit::Count, calls.iter().map(of_boot))
    };
    let title = "A worker's AWS calls before its kubelet starts";
    let all = Row::new(title, count("calls", |_| true), Target::AtMost { limit: 3.0 });
    rows.push(all.note(calls.last().context("no worker booted")?.join(", ")));
    let to_ec2 = count("calls", |call| call.starts_with("ec2:"));
    rows.push(Row::new(format!("{title}, to EC2"), to_ec2, Target::AtMost { limit: 0.0 }));
    Ok(rows)
}

/// Replaces the group's instance so that the next waits for nothing that it held, and shares no core with its shutdown.
fn successor(cluster: &Cluster, group: &str) -> Result<String> {
    let old = cluster.lab.instance(group)?;
    step(format!("power off {old}, of {group}"));
    if group == "controllers" {
        cluster.lab.shell(&old, "systemctl stop kube-controller-manager")?;
        cluster.kubectl(&["delete", "lease", "-n", "kube-system", "kube-controller-manager"]).text()?;
    }
    cluster.lab.shell(&old, "systemd-run --on-active=200ms --timer-property=AccuracySec=1ms systemctl poweroff")?;
    eventually("the group has launched another", || {
        Some(cluster.lab.instance(group)?).filter(|new| *new != old).context("the old one still runs")
    })
}

fn beside_floor(role: &str, boots: &[Boot]) -> Row {
    let of = |name: &str, value: &dyn Fn(&Boot) -> f64| Measure::new(name, Unit::Milliseconds, boots.iter().map(value));
    let target = Target::Near { base: of("its floor", &Boot::floor_ms), percent: 10.0, slack: 250.0 };
    let row = Row::new(format!("The boot of {role}"), of("from exec to the signal", &|boot| boot.took_ms), target);
    let parts = boots.iter().take(1).flat_map(|boot| boot.floor.iter().enumerate());
    let row =
        parts.fold(row, |row, (index, (part, _))| row.beside(of(&format!("  {part}"), &|boot| boot.floor[index].1)));
    row.beside(of("above the floor", &|boot| boot.took_ms - boot.floor_ms()))
}

fn at_rest(cluster: &Cluster) -> Result<Vec<Row>> {
    step("watch, at rest");
    let watch = |(_, group): &(&str, &str)| Agent::find(init_of(cluster, &cluster.lab.instance(group)?)?, "watch");
    let watches = GROUPS.iter().map(watch).collect::<Result<Vec<_>>>()?;
    let cpu_times = || watches.iter().map(Agent::cpu_time).collect::<Result<Vec<_>>>();
    // The worker's is the youngest.
    thread::sleep((REST + SAMPLE_EVERY).saturating_sub(watches[2].age()?));
    watches.iter().try_for_each(Agent::forget_touches)?;
    let (before, began, mut resident) = (cpu_times()?, Instant::now(), [0.0_f64; 3]);
    while began.elapsed() < REST {
        thread::sleep(SAMPLE_EVERY);
        for (most, watch) in resident.iter_mut().zip(&watches) {
            *most = most.max(watch.megabytes("VmRSS")?);
        }
    }
    let (after, rested) = (cpu_times()?, began.elapsed());

    let mut rows = Vec::new();
    for (index, ((role, _), watch)) in GROUPS.iter().zip(&watches).enumerate() {
        let megabytes = |name, value| Measure::new(name, Unit::Megabytes, [value]);
        let title = format!("watch at rest, on {role}");
        let most = megabytes("resident, at most", resident[index]);
        let memory = Row::new(format!("{title}: memory"), most, Target::AtMost { limit: 10.0 });
        let memory = memory.beside(megabytes("  not backed by a file", watch.megabytes("RssAnon")?));
        rows.push(memory.beside(megabytes("  touched while at rest", watch.touched_megabytes()?)));
        let share = (after[index] - before[index]).div_duration_f64(rested);
        let cpu = Measure::new("of a core", Unit::Percent, [share * 100.0]);
        rows.push(Row::new(format!("{title}: CPU"), cpu, Target::AtMost { limit: 0.1 }));
    }
    Ok(rows)
}

/// This machine's id for the node's first process.
fn init_of(cluster: &Cluster, instance: &str) -> Result<u64> {
    let found = cluster.lab.list("instances")?.into_iter().find(|found| text(&found["id"]) == instance);
    found.and_then(|found| found["pid"].as_u64()).with_context(|| format!("{instance} is not running"))
}
