//! Single faults at chosen moments, which a storm finds only in thousands of seeds.

use std::time::Duration;

use super::{
    nodes::Trouble,
    operator::{Command, File, LAYOUT},
    process::{Blow, Process},
    storm::{begin, run, tick},
    world,
    world::World,
};

/// Shorter than any call.
const INSTANT: Duration = Duration::from_millis(20);

fn roll(group: &str) -> Command {
    Command::Roll(vec![group.into()])
}

fn replace(member: &str) -> Command {
    Command::Replace(vec![member.into()], None)
}

fn three_members(seed: u64) {
    begin(3);
    fastrand::seed(seed);
}

fn trouble(group: &str, trouble: Trouble, seconds: u64) {
    world(|world| {
        let index = world.nodes.iter().position(|node| node.group == group).unwrap();
        world.trouble(index, trouble, Duration::from_secs(seconds));
    });
}

/// Where in the trace that first happened.
fn first(event: &str) -> Option<usize> {
    world(|world| world.trace.iter().position(|line| line.contains(event)))
}

fn trace() -> String {
    world(|world| world.trace.join("\n"))
}

impl Process {
    fn step(&mut self) {
        world(|world| world.pass(INSTANT));
        assert_eq!(self.turn(INSTANT), None, "{}", trace());
    }

    fn step_until(&mut self, has_come: impl Fn(&World) -> bool) {
        while !world(|world| has_come(world)) {
            self.step();
        }
    }

    fn interrupt(mut self) {
        self.strike(Blow::Interrupted);
        assert!(!self.finish());
    }

    /// Says whether it succeeded.
    fn finish(mut self) -> bool {
        std::iter::repeat_with(|| self.turn(tick())).flatten().next().unwrap()
    }
}

fn until(command: Command, event: &str) -> Process {
    let mut process = Process::start("ann", command, File::default());
    process.step_until(|world| world.trace.iter().any(|line| line.contains(event)));
    process
}

#[test]
fn a_command_that_is_held_up_does_not_take_the_agents_for_silent() {
    let long = Duration::from_secs(100);
    for (steps, blow) in (0..48).flat_map(|steps| [(steps, Blow::Stalled(long)), (steps, Blow::Asleep(long))]) {
        three_members(0);
        trouble("etcd-0", Trouble::Mute, 600);
        trouble("etcd-1", Trouble::Stopped, 600);
        let mut process = Process::start("ann", roll("etcd-2"), File::default());
        // The first witness is given up on, and the others are about to be asked.
        process.step_until(|world| !world.requests.is_empty());
        process.step_until(|world| world.requests.is_empty());
        world(|world| world.nodes.iter_mut().for_each(|node| node.looks_at = world.now + Duration::from_secs(3)));
        (0..steps).for_each(|_| process.step());
        process.strike(blow);
        assert!(!process.finish() && first("no healthy node in etcd-1").is_some(), "{}", trace());
    }
}

#[test]
fn a_roll_waits_for_the_removal_that_an_interrupted_command_asked_for() {
    three_members(0);
    let process = until(replace("etcd-0"), "asks for etcd-remove");
    trouble("etcd-1", Trouble::Mute, 60);
    process.interrupt();
    assert!(!run(roll("etcd-2"), File::default()), "{}", trace());
    assert!(first("etcd-0 is removed").is_some() && first("executes a change").is_none(), "{}", trace());
}

#[test]
fn a_member_is_not_removed_while_another_is_down() {
    begin(5);
    trouble("etcd-1", Trouble::Crashed, 600);
    let is_replaced = run(replace("etcd-0"), File { members: 5, ..File::default() });
    assert!(!is_replaced && first("is removed").is_none() && first("while etcd-1 is down").is_some(), "{}", trace());
}

#[test]
fn a_member_is_not_removed_while_another_s_stack_could_still_roll_back() {
    three_members(0);
    until(roll("etcd-1"), "etcd-1 launches").interrupt();
    let is_up = |world: &World| world.voters().all(|peer| world.runs(peer));
    while !world(|world| is_up(world)) {
        world(|world| world.pass(INSTANT));
    }
    trouble("etcd-1", Trouble::Mute, 35);
    assert!(run(replace("etcd-0"), File::default()), "{}", trace());
    assert!(first("is UPDATE_COMPLETE").unwrap() < first("etcd-0 is removed").unwrap(), "{}", trace());
}

#[test]
fn a_retired_member_is_not_rolled_and_its_stuck_stack_holds_up_no_apply() {
    three_members(0);
    world(|world| world.lose_volume_of("etcd-0"));
    assert!(!run(roll("etcd-0"), File::default()) && first("is UPDATE_ROLLBACK_FAILED").is_some(), "{}", trace());
    until(replace("etcd-0"), "etcd-0 retired").interrupt();
    assert!(!run(roll("etcd"), File::default()) && first("etcd-0 has left etcd").is_some(), "{}", trace());
    assert!(run(Command::Plan, File::default()) && first("add       demo-etcd-0").is_some(), "{}", trace());
    assert!(run(Command::Apply, File::default()), "{}", trace());
    assert_eq!(world(|world| world.lack()), None);
}

#[test]
fn a_plan_shows_the_stack_that_an_interrupted_shrink_has_yet_to_delete() {
    begin(5);
    until(Command::Apply, "etcd-3 retired").interrupt();
    world(|world| world.trace.clear());
    assert!(run(Command::Plan, File::default()) && first("delete    demo-etcd-3").is_some(), "{}", trace());
}

#[test]
fn the_first_member_is_not_rolled_while_a_newcomer_with_a_vote_has_no_stack() {
    begin(1);
    let mut growth = Process::start("ann", Command::Apply, File::default());
    growth.step_until(|world| world.voters().count() == 2);
    trouble("etcd-1", Trouble::Mute, 60);
    assert!(!growth.finish());
    while world(|world| world.has_quorum()) {
        tick();
    }
    assert!(!run(roll("etcd-0"), File::default()) && first("berth apply --only etcd-1.").is_some(), "{}", trace());
    assert!(run(Command::Apply, File::default()), "{}", trace());
}

#[test]
fn stale_events_do_not_pass_an_earlier_update_s_end_off_as_this_one_s() {
    for seed in 0..20 {
        three_members(seed);
        world(|world| world.faults.stale_read = 60);
        for _ in 0..3 {
            // One that follows at once could find the stack as it was before.
            world(|world| world.pass(Duration::from_secs(5)));
            assert!(run(roll("etcd-1"), File::default()), "{}", trace());
            assert!(world(|world| world.stacks.iter().all(|stack| !stack.status().is_busy())), "{}", trace());
        }
    }
}

#[test]
fn a_record_with_a_later_release_s_key_is_not_written_back_without_it() {
    begin(3);
    let stored = || world(|world| world.objects[&LAYOUT.etcd_record()].bytes.clone());
    let later = [br#"{"later": 1,"#, &stored()[1..]].concat();
    world(|world| world.put(&LAYOUT.etcd_record(), later.clone()));
    assert!(!run(Command::Apply, File { members: 5, ..File::default() }));
    assert_eq!(stored(), later);
    assert!(world(|world| world.trace.concat().contains("has the key later")));
}
