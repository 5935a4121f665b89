//! Runs a plan: each step as soon as those that it depends on allow, all within one deadline.

use berth_plan::step::{Action, Plan, Step, StepId};
use berth_shared::report::{BootKind, Failure, StepState};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::progress::{Progress, StepLog};
use crate::problem::Result;

/// A first boot stops at its first failure, so that the stack hears of it at once. A reboot goes on
/// with whatever does not need the failed step.
pub async fn run(
    plan: &Plan,
    boot: BootKind,
    progress: &Progress,
    deadline: Instant,
    act: impl AsyncFn(&Action, &StepLog<'_>) -> Result<()>,
) -> Result<(), Failure> {
    let logs: Vec<_> = plan.steps.iter().map(|step| progress.add(&step.name)).collect();
    let mut states = vec![StepState::Pending; plan.steps.len()];
    let mut running = FuturesUnordered::new();
    let mut failure = None;
    loop {
        for (index, step) in plan.steps.iter().enumerate() {
            if states[index] == StepState::Pending {
                states[index] = next_state(step, &states);
                if states[index] == StepState::Running {
                    let (log, act) = (&logs[index], &act);
                    log.start();
                    running.push(async move { (index, act(&step.action, log).await) });
                }
            }
        }
        let (index, failed) = match timeout_at(deadline, running.next()).await {
            Ok(None) => break,
            Ok(Some((index, Ok(())))) => {
                logs[index].succeed();
                states[index] = StepState::Done;
                continue;
            }
            Ok(Some((index, Err(problem)))) => (index, logs[index].fail(problem)),
            // The earliest in the plan is the likeliest reason for the others.
            Err(_) => {
                let index = states.iter().position(|state| *state == StepState::Running).expect("a step is running");
                (index, logs[index].time_out())
            }
        };
        states[index] = StepState::Failed;
        failure.get_or_insert(failed);
        if boot == BootKind::First || Instant::now() >= deadline {
            break;
        }
    }
    logs.iter().zip(states).filter(|(_, state)| *state == StepState::Running).for_each(|(log, _)| log.cancel());
    failure.map_or(Ok(()), Err)
}

fn next_state(step: &Step, states: &[StepState]) -> StepState {
    let has_failed = |id: &StepId| matches!(states[id.0], StepState::Failed | StepState::Cancelled);
    let has_ended = |id: &StepId| !matches!(states[id.0], StepState::Pending | StepState::Running);
    if step.needs.iter().any(has_failed) {
        StepState::Cancelled
    } else if step.needs.iter().chain(&step.after).all(has_ended) {
        StepState::Running
    } else {
        StepState::Pending
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::problem::Problem;

    /// A step that takes `seconds`, or that fails then if they are negative.
    fn lasting(seconds: i64) -> Action {
        Action::Start(seconds.to_string())
    }

    /// The result, and for each step its state and the seconds at which it started and ended.
    async fn outcome(plan: &Plan, boot: BootKind) -> (Result<(), Failure>, Vec<String>) {
        let progress = Progress::new(None);
        let act = async |action: &Action, log: &StepLog<'_>| {
            let Action::Start(seconds) = action else { unreachable!() };
            let seconds: i64 = seconds.parse().unwrap();
            log.waiting(&Problem::waiting("vol-1 is held by i-2").remedy("stop i-2"));
            tokio::time::sleep(Duration::from_secs(seconds.unsigned_abs())).await;
            if seconds < 0 { Err(Problem::fatal("broken")) } else { Ok(()) }
        };
        let result = run(plan, boot, &progress, progress.started + Duration::from_secs(100), act).await;
        let steps = progress.watch().borrow().steps.clone();
        let lines = steps.iter().map(|step| match step.started_ms.zip(step.ended_ms) {
            Some((start, end)) => format!("{:?} {}-{}", step.state, start / 1000, end / 1000),
            None => format!("{:?}", step.state),
        });
        (result, lines.collect())
    }

    #[tokio::test(start_paused = true)]
    async fn independent_steps_overlap_and_a_step_waits_for_all_that_it_needs() {
        let mut plan = Plan::default();
        let (a, b) = (plan.add("a", &[], lasting(2)), plan.add("b", &[], lasting(5)));
        plan.add("c", &[a], lasting(1));
        plan.add("d", &[a, b], lasting(1));
        let (result, steps) = outcome(&plan, BootKind::First).await;
        assert_eq!(result, Ok(()));
        assert_eq!(steps, ["Done 0-2", "Done 0-5", "Done 2-3", "Done 5-6"]);
    }

    // CFN-2
    #[tokio::test(start_paused = true)]
    async fn a_failure_ends_a_first_boot_at_once_and_a_reboot_only_where_it_must() {
        let mut plan = Plan::default();
        let broken = plan.add("broken", &[], lasting(-1));
        plan.add("independent", &[], lasting(9));
        let dependent = plan.add("dependent", &[broken], lasting(1));
        plan.add_after("merely later", &[], &[dependent], lasting(1));

        let (result, steps) = outcome(&plan, BootKind::First).await;
        assert_eq!(result.unwrap_err().step, "broken");
        assert_eq!(steps, ["Failed 0-1", "Cancelled 0-1", "Pending", "Pending"]);
        let (result, steps) = outcome(&plan, BootKind::Reboot).await;
        assert_eq!(result.unwrap_err().step, "broken");
        assert_eq!(steps, ["Failed 0-1", "Done 0-9", "Pending", "Done 1-2"]);
    }

    // EBS-1
    #[tokio::test(start_paused = true)]
    async fn at_the_deadline_the_failure_says_what_was_being_waited_for() {
        let mut plan = Plan::default();
        plan.add("claim volume", &[], lasting(1000));
        let failure = outcome(&plan, BootKind::Reboot).await.0.unwrap_err();
        assert_eq!(
            failure.to_string(),
            "step claim volume failed: gave up after 100 s: vol-1 is held by i-2\nremedy: stop i-2"
        );
    }
}
