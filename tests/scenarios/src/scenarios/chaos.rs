//! Blow after blow to real nodes, each under a fault of AWS's, while a client writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use super::{Outcome, members::members_are};
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{eventually, show, step, text},
    repository,
    writer::Writer,
};

const MEMBERS: [&str; 3] = ["etcd-0", "etcd-1", "etcd-2"];
const NODES: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Terminate,
    Reboot,
    KillEtcd,
    Isolate,
    /// The API servers can still reach it, so a deposed leader has every chance to acknowledge a write.
    CutFromPeers,
    FillDisk,
}

#[derive(Debug, Clone, Copy)]
enum Target {
    Leader,
    Follower,
    /// The leader and one more, and so the quorum.
    TwoMembers,
    AllMembers,
    Controller,
    Worker,
}

const BLOWS: [(Blow, &[Target]); 6] = {
    use Target::*;
    [
        (Blow::Terminate, &[Leader, TwoMembers, AllMembers, Controller, Worker]),
        (Blow::Reboot, &[Leader, AllMembers, Controller, Worker]),
        (Blow::KillEtcd, &[Leader, AllMembers]),
        (Blow::Isolate, &[Leader, Follower, Controller]),
        (Blow::CutFromPeers, &[Leader, TwoMembers]),
        (Blow::FillDisk, &[Leader, Follower]),
    ]
};

const WEATHER: [&str; 7] = [
    "down",
    "down --service s3",
    "throttle --percent 70",
    "lost-reply --percent 50",
    "latency --millis 2000",
    "stale-reads --millis 10000",
    "rate-limit --service ec2 --burst 1 --per-second 0.2",
];

/// The check comes first: the root volume is the host's disk.
const FILL: &str = "mountpoint -q /var/lib/etcd; cd /var/lib/etcd
    fallocate -l 2G ballast || true; head -c 2G /dev/zero >>rest || true";
const COUNT_FULL: &str = "journalctl -u etcd -o cat | grep -c 'no space left on device' || true";
/// Fails unless a packet was dropped.
const MEND_NETWORK: &str = "nft list table inet chaos | grep -q 'packets [1-9]'; nft delete table inet chaos";

pub fn run() -> Result<Outcome> {
    let (minutes, seed) = (number("CHAOS_MINUTES", 20)?, number("CHAOS_SEED", 1)?);
    let file = repository("tests/scenarios/fixtures/zones.yaml");
    let mut cluster = Cluster::baked("chaos", &file, lab::Options::default())?;
    cluster.set("controller.count=2");
    cluster.set("worker.nodePools=[{name: main, count: 1}]");
    cluster.create()?;
    let (writer, first) = (Writer::start(&cluster)?, members_are(&cluster, &MEMBERS)?);

    let (mut random, started) = (Rng::with_seed(seed), Instant::now());
    let (mut deck, mut dealt, mut status) = (Vec::new(), BTreeMap::<_, usize>::new(), first.clone());
    // However short the run, it deals each blow once.
    while started.elapsed().as_secs() < 60 * minutes || dealt.len() < BLOWS.len() {
        if deck.is_empty() {
            deck = BLOWS.to_vec();
            random.shuffle(&mut deck);
        }
        let (blow, targets) = deck.remove(0);
        let (target, weather) = (targets[random.usize(..targets.len())], WEATHER[random.usize(..WEATHER.len())]);
        let (victims, seconds) = (aim(&cluster, target, &text(&status["leader"]), &mut random)?, random.u64(10..=30));
        step(format!("at {} s: {blow:?} {target:?} {victims:?}, under {weather}", started.elapsed().as_secs()));

        cluster.lab.fault(weather)?;
        thread::scope(|scope| {
            let cluster = &cluster;
            let blows =
                Vec::from_iter(victims.iter().map(|it| scope.spawn(move || strike(cluster, blow, it, seconds))));
            blows.into_iter().try_for_each(|blow| blow.join().expect("the thread does not panic"))
        })?;
        cluster.lab.clear_faults()?;
        let mended = Instant::now();
        status = recover(&cluster, &writer)?;
        show(&format!("it lasted {seconds} s, and all was seen to be well {} s later", mended.elapsed().as_secs()));
        *dealt.entry(blow).or_default() += 1;
    }

    let (length, gap) = (started.elapsed().as_secs(), writer.finish(&cluster)?.as_secs_f64());
    ensure!(identities(&status) == identities(&first), "the members were {first}, and are {status}");
    members_hold_the_same_data(&cluster)?;
    checks::a_pod_runs(&cluster, "afterwards", &cluster.lab.instance("pool-main")?)?;
    ensure!(cluster.apply()?.is_empty(), "apply found something to change");

    let calls = cluster.lab.list("calls")?;
    let spoilt = ["Unavailable", "Throttl", "RequestLimitExceeded", "SlowDown"];
    let spoilt = calls.iter().filter(|call| spoilt.iter().any(|code| text(&call["outcome"]).contains(code))).count();
    ensure!(spoilt > 0, "no fault hit a call to AWS: try another seed, or more minutes");
    step(format!("seed {seed}, {length} s, {} blows: {dealt:?}", dealt.values().sum::<usize>()));
    show(&format!("{spoilt} of {} calls to AWS were refused or lost their reply", calls.len()));
    show(&format!("no acknowledged write was lost, and the longest gap in service was {gap:.1} s"));
    Ok(Outcome::Passed)
}

fn number(variable: &str, default: u64) -> Result<u64> {
    env::var(variable).map_or(Ok(default), |text| text.parse().with_context(|| format!("{variable} is no number")))
}

fn aim(cluster: &Cluster, target: Target, leader: &str, random: &mut Rng) -> Result<Vec<String>> {
    let followers: Vec<_> = MEMBERS.into_iter().filter(|member| *member != leader).collect();
    let pick = random.usize(..2);
    let groups = match target {
        Target::Leader => vec![leader],
        Target::Follower => vec![followers[pick]],
        Target::TwoMembers => vec![leader, followers[pick]],
        Target::AllMembers => MEMBERS.to_vec(),
        Target::Worker => vec!["pool-main"],
        Target::Controller => return Ok(vec![cluster.lab.instances("controllers")?.swap_remove(pick)]),
    };
    groups.into_iter().map(|group| cluster.lab.instance(group)).collect()
}

/// Deals the blow, lets it last, and takes away what no node could be expected to mend.
fn strike(cluster: &Cluster, blow: Blow, victim: &str, seconds: u64) -> Result<()> {
    let shell = |script: &str| cluster.lab.shell(victim, script).map(drop);
    match blow {
        Blow::Terminate => cluster.lab.run(&["terminate", victim]),
        Blow::Reboot => cluster.lab.run(&["reboot", victim]),
        Blow::KillEtcd => shell("systemctl kill --kill-whom=main --signal=KILL etcd"),
        Blow::Isolate => shell(&partition(&["iif != lo"], &["oif != lo"])),
        Blow::CutFromPeers => shell(&partition(&["tcp dport 2380", "tcp sport 2380"], &["tcp dport 2380"])),
        Blow::FillDisk => fill_disk(cluster, victim),
    }?;
    sleep(Duration::from_secs(seconds));
    match blow {
        Blow::Terminate | Blow::Reboot | Blow::KillEtcd => Ok(()),
        Blow::Isolate | Blow::CutFromPeers => shell(MEND_NETWORK),
        Blow::FillDisk => shell("rm /var/lib/etcd/ballast /var/lib/etcd/rest"),
    }
}

/// A script that drops these packets, in the node's own network namespace.
fn partition(incoming: &[&str], outgoing: &[&str]) -> String {
    let chain = |hook: &str, packets: &[&str]| {
        let rules: String = packets.iter().map(|packets| format!("{packets} counter drop; ")).collect();
        format!("nft 'add chain inet chaos {hook} {{ type filter hook {hook} priority -10; {rules}}}'\n")
    };
    format!("nft add table inet chaos\n{}{}", chain("input", incoming), chain("output", outgoing))
}

/// etcd has room in its files for a while, so large values are written until it has run out.
fn fill_disk(cluster: &Cluster, victim: &str) -> Result<()> {
    let members = MEMBERS.map(|member| cluster.lab.instance(member));
    let other = members.into_iter().flatten().find(|member| member != victim).context("no other member runs")?;
    let before = cluster.lab.shell(victim, COUNT_FULL)?;
    cluster.lab.shell(victim, FILL)?;
    cluster.lab.shell(&other, "head -c 750K /dev/urandom | base64 >/run/value")?;
    eventually("etcd has run out of space", || {
        cluster.etcdctl(&other, "put /chaos </run/value").ok();
        ensure!(cluster.lab.shell(victim, COUNT_FULL)? != before, "it has not");
        Ok(())
    })
}

/// With no help from an operator. Returns etcd's status.
fn recover(cluster: &Cluster, writer: &Writer) -> Result<Value> {
    let nodes = eventually("every group is at its size", || {
        let nodes = cluster.lab.running()?;
        ensure!(nodes.len() == NODES, "there are {nodes:?}");
        Ok(nodes)
    })?;
    nodes.keys().try_for_each(|node| eventually("its boot has succeeded", || cluster.await_boot(node)))?;
    writer.await_write()?;
    eventually("every member is healthy", || members_are(cluster, &MEMBERS))
}

fn identities(status: &Value) -> Vec<[&Value; 2]> {
    status["members"].as_array().into_iter().flatten().map(|member| [&member["id"], &member["volumeId"]]).collect()
}

fn members_hold_the_same_data(cluster: &Cluster) -> Result<()> {
    let ask = |member, what: &str| -> Result<Value> {
        Ok(serde_json::from_str(&cluster.etcdctl(&cluster.lab.instance(member)?, &format!("{what} -w json"))?)?)
    };
    // A compaction may come between two of the answers.
    eventually("the members' hashes agree", || {
        let (revision, mut hashes) = (ask(MEMBERS[0], "get key")?["header"]["revision"].take(), BTreeSet::new());
        for member in MEMBERS {
            let reply = ask(member, &format!("endpoint hashkv --rev={revision}"))?;
            hashes.insert(reply[0]["HashKV"]["hash"].as_u64().with_context(|| format!("{member} says {reply}"))?);
        }
        ensure!(hashes.len() == 1, "at revision {revision} they are {hashes:?}");
        Ok(())
    })?;
    checks::nodes_are_ready(cluster)
}
