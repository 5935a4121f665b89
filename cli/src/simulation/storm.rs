//! Two operators change one cluster while everything goes wrong, and then nothing does.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use berth_shared::etcd::{Member, MemberState};

use super::{
    WORLD, chance,
    etcd::Peer,
    millis,
    operator::{Command, File, LAYOUT, LOCK, MACHINES},
    process::Process,
    seeds::{self, Outcome},
    world,
    world::{Faults, World},
};
use crate::{deploy::recovery::Recovery, terminal::LIVE};

const SEEDS: u64 = 200;
const STORM: Duration = Duration::from_secs(120);
/// For any command, once the storm is over.
const PATIENCE: Duration = Duration::from_secs(1800);
/// How many commands it may then take to bring the cluster in line with its file.
const REMEDIES: usize = 6;

thread_local! {
    static FOUNDED: RefCell<BTreeMap<usize, World>> = RefCell::default();
}

/// Starts a world with a cluster that `berth apply` has made, or with none if there are to be no members.
pub fn begin(members: usize) {
    LIVE.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    let found = || {
        fastrand::seed(0);
        WORLD.set(Some(World::default()));
        for binary in LOCK.binaries(&File::default().cluster()) {
            world(|world| world.put(&LAYOUT.binary(&binary.digest), Vec::new()));
        }
        let is_founded = members == 0 || run(Command::Apply, File { members, ..File::default() });
        let mut world = WORLD.take().unwrap();
        assert!(is_founded && world.breaches.is_empty(), "{}", world.trace.join("\n"));
        world.trace.clear();
        world
    };
    WORLD.set(Some(FOUNDED.with_borrow_mut(|founded| founded.entry(members).or_insert_with(found).clone())));
}

/// Lets a moment pass in the world, and returns its length.
pub fn tick() -> Duration {
    let time = millis(200..1_200);
    world(|world| world.pass(time));
    time
}

/// With no other command running. Says whether it succeeded.
pub fn run(command: Command, file: File) -> bool {
    let (mut process, started) = (Process::start("carol", command, file), world(|world| world.now));
    while world(|world| world.now) < started + PATIENCE {
        if let Some(has_succeeded) = process.turn(tick()) {
            return has_succeeded;
        }
    }
    world(|world| world.breach("progress: a command does not end"));
    false
}

#[derive(Default)]
struct Operator {
    name: &'static str,
    process: Option<Process>,
    /// The last command, unless it succeeded.
    unfinished: Option<Command>,
    rests_until: Duration,
}

impl Operator {
    /// `file` is the one in version control.
    fn turn(&mut self, time: Duration, file: &mut File, may_start: bool) {
        let now = world(|world| world.now);
        if self.process.is_none() && may_start && self.rests_until <= now {
            let command = self.unfinished.take().filter(|_| chance(40)).unwrap_or_else(|| any_command(file));
            self.process = Some(Process::start(self.name, command.clone(), *file));
            self.unfinished = Some(command);
        }
        if let Some(has_succeeded) = self.process.as_mut().and_then(|process| process.turn(time)) {
            self.unfinished.take_if(|_| has_succeeded);
            (self.process, self.rests_until) =
                (None, now + if chance(50) { millis(0..2_000) } else { millis(0..40_000) });
        }
    }
}

fn any_command(file: &mut File) -> Command {
    let is_updating = world(|world| world.stacks.iter().any(|stack| stack.status().as_str() == "UPDATE_IN_PROGRESS"));
    let member = vec![format!("etcd-{}", fastrand::usize(..file.members))];
    match fastrand::u8(..10) {
        _ if is_updating && chance(40) => return Command::Recover(Recovery::Cancel),
        0 | 1 => return Command::Replace(member, chance(20).then_some("private1")),
        2 => return Command::Roll(member),
        3 => return Command::Roll(vec!["etcd".into()]),
        4 => return Command::Roll(vec!["controllers".into(), "pools".into()]),
        5 => return remedy(file),
        6 | 7 => file.machine = MACHINES[usize::from(file.machine == MACHINES[0])],
        _ => file.members = if file.members == 3 { fastrand::choice([1, 5, 5]).unwrap() } else { 3 },
    }
    Command::Apply
}

/// What an operator does who sees the true state.
fn remedy(file: &mut File) -> Command {
    world(|world| {
        let record = world.record.clone().unwrap_or_default();
        let is_out = |member: &Member| {
            let is_listed = world.peers.iter().any(|peer| peer.volume_id == member.volume_id);
            world.is_lost(&member.volume_id) || !(is_listed || world.is_blank(&member.volume_id))
        };
        let out: Vec<_> = record.live().filter(|(_, member)| is_out(member)).map(|(name, _)| name.clone()).collect();
        let is_founding = record.members.values().any(|member| member.state == MemberState::Founding);
        let is_in_file = |name: &String, file: &File| *name < format!("etcd-{}", file.members);
        let must_replace = out.iter().any(|name| is_in_file(name, file));
        let is_stranded = record.live().any(|(_, member)| {
            let is_missed = |peer: &Peer| peer.volume_id == member.volume_id && !world.runs(peer);
            member.state == MemberState::Joining && world.voters().any(is_missed)
        });
        if (must_replace || is_founding || is_stranded) && record.members.len() % 2 == 1 {
            file.members = record.members.len();
        }
        if file.members == 1 && world.voters().next().is_some() && world.voters().all(|peer| peer.name != "etcd-0") {
            file.members = 3;
        }
        let mut stuck = world.stacks.iter().filter(|stack| stack.status().as_str() == "UPDATE_ROLLBACK_FAILED");
        let is_stuck = stuck.any(|stack| !out.contains(&stack.group) && !record.vacated.contains(&stack.group));
        if must_replace {
            Command::Replace(out.into_iter().filter(|name| is_in_file(name, file)).collect(), None)
        } else if is_stuck {
            Command::Recover(Recovery::ContinueRollback)
        } else {
            Command::Apply
        }
    })
}

/// The replacement that the refusal of `last` advises, if it does.
fn advised(last: &Command, file: &mut File) -> Option<Command> {
    let error = world(|world| world.trace.last().cloned())?;
    let mut names = vec![format!("etcd-{}", error.split_once("run berth etcd replace ")?.1.chars().next()?)];
    if let Command::Replace(earlier, _) = last {
        names.extend(earlier.iter().cloned());
    }
    file.members = world(|world| world.record.as_ref().map(|record| record.members.len() | 1))?;
    Some(Command::Replace(names, None))
}

fn mend(mut file: File) {
    let (mut lack, mut advice) = (None, None);
    for _ in 0..REMEDIES {
        while world(|world| world.nodes.iter().any(|node| node.is_troubled(world.now))) {
            tick();
        }
        let command = advice.take().unwrap_or_else(|| remedy(&mut file));
        let is_applied = run(command.clone(), file) && matches!(command, Command::Apply);
        advice = advised(&command, &mut file);
        lack = if is_applied { world(|world| world.lack()) } else { Some("the last command failed".into()) };
        if lack.is_none() {
            return;
        }
    }
    world(|world| world.breach(format_args!("progress: after {REMEDIES} commands, {}", lack.unwrap_or_default())));
}

fn weather(seed: u64) -> Outcome {
    let members = fastrand::Rng::with_seed(seed).choice([0, 1, 3, 3, 3, 3, 3, 5]).unwrap();
    begin(members);
    fastrand::seed(seed);
    // Each seed leaves some faults out, so that the rest get further.
    let up_to = |percent| if chance(50) { fastrand::u8(1..=percent) } else { 0 };
    let faults = Faults {
        throttle: up_to(40),
        slow_reply: up_to(2),
        lost_reply: up_to(15),
        late_request: up_to(10),
        stale_read: up_to(60),
        stuck_attachment: up_to(40),
        node_trouble: up_to(6),
        blow: up_to(20).max(up_to(10)),
    };
    let calm_at = world(|world| {
        world.faults = faults;
        world.note(format_args!("{members} members, {faults:?}"));
        world.now + STORM
    });

    let mut file = File { members: if members == 0 { 3 } else { members }, ..File::default() };
    let ann = Operator { name: "ann", unfinished: (members == 0).then_some(Command::Apply), ..Operator::default() };
    let bob = Operator { name: "bob", rests_until: calm_at - millis(0..120_000), ..Operator::default() };
    let mut operators = [ann, bob];
    while world(|world| world.breaches.is_empty()) {
        let (time, now) = (tick(), world(|world| world.now));
        operators.iter_mut().for_each(|operator| operator.turn(time, &mut file, now < calm_at));
        if now < calm_at {
            continue;
        }
        world(|world| world.faults = Faults::default());
        if operators.iter().all(|operator| operator.process.is_none()) {
            mend(file);
            break;
        } else if now > calm_at + PATIENCE {
            world(|world| world.breach("progress: a command does not end"));
        }
    }
    let World { breaches, trace, .. } = WORLD.take().unwrap();
    Outcome { breaches, trace }
}

// ETCD-5
#[test]
fn under_faults_one_operator_acts_one_member_is_down_and_the_rollout_ends() {
    seeds::check(SEEDS, weather);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(1, weather);
}
