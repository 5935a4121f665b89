//! Which failure to show when a stack operation fails (CFN-2).

use berth_shared::report::{Outcome, Report, StepState};

use crate::{aws::cloudformation::Event, error::Problem, text::list};

/// What was seen of one operation. Earlier operations and their instances are not in it.
#[derive(Debug, Default)]
pub struct Seen {
    /// Oldest first.
    pub events: Vec<Event>,
    pub reports: Vec<Report>,
    /// Instances that were launched and wrote no report.
    pub silent: Vec<String>,
}

const SILENCE: &str = "check that the node's subnet reaches S3 and CloudFormation (a NAT gateway, a public address or \
                       VPC endpoints), that its image has berth-agent or cloud-init and curl, and what its console \
                       shows (aws ec2 get-console-output --instance-id ID)";

/// The node's own account if there is one, else CloudFormation's.
pub fn explain(heading: &str, seen: &Seen) -> Problem {
    let (cause, remedy) = cause(seen);
    let problem = Problem::failed(format!("{heading}\n{cause}"));
    match remedy {
        Some(remedy) => problem.remedy(remedy),
        None => problem,
    }
}

fn cause(seen: &Seen) -> (String, Option<String>) {
    let earliest = |outcome| {
        let reports = seen.reports.iter().filter(|report| report.outcome == outcome);
        reports.min_by_key(|report| (report.failure.is_none(), report.started))
    };
    if let Some(report) = earliest(Outcome::Failed) {
        return from_node(report);
    }
    let Some(event) = failures(&seen.events).next() else {
        let reason = seen.events.iter().find(|event| event.is_of_stack && event.status.contains("ROLLBACK"));
        let reason = reason.map(|event| event.reason.as_str()).filter(|reason| !reason.is_empty());
        return (reason.unwrap_or("CloudFormation gave no reason").to_owned(), None);
    };
    let stated = format!("{} ({}): {}", event.logical_id, event.resource_type, event.reason);
    if !event.reason.to_lowercase().contains("signal") {
        return (stated, None);
    }
    if let Some(report) = earliest(Outcome::Running) {
        let (cause, remedy) = from_node(report);
        return (format!("{stated}\n{cause}"), remedy);
    }
    match (seen.silent.as_slice(), seen.reports.as_slice()) {
        ([], [_, ..]) => (
            format!("{stated}\nevery node that reported is ready: another never started, or a signal was lost"),
            Some("check the group's scaling activities, and that the node's subnet reaches CloudFormation".into()),
        ),
        ([], []) => (
            format!("{stated}\nthe node never reported"),
            Some(format!("check in the group's scaling activities that an instance started. If so, {SILENCE}")),
        ),
        (silent, _) => (format!("{stated}\nnode {} never reported", list(silent)), Some(SILENCE.into())),
    }
}

fn from_node(report: &Report) -> (String, Option<String>) {
    let node = format!("node {} ({})", report.instance_id, report.group);
    let timeline = format!("see its timeline: berth logs {}", report.instance_id);
    if let Some(failure) = &report.failure {
        let cause = format!("{node}: step {} failed: {}", failure.step, failure.cause);
        return (cause, Some(failure.remedy.clone().unwrap_or(timeline)));
    }
    let is_stuck = report.steps.iter().any(|step| step.state == StepState::Running);
    (format!("{node} {} {}", if is_stuck { "was still" } else { "last reported" }, report.summary()), Some(timeline))
}

/// Resources that failed by themselves, not those that were cancelled because another did.
pub fn failures(events: &[Event]) -> impl Iterator<Item = &Event> {
    events.iter().filter(|event| {
        let is_cancelled = event.reason.starts_with("Resource ") && event.reason.ends_with(" cancelled");
        !event.is_of_stack && event.status.ends_with("_FAILED") && !is_cancelled
    })
}

#[cfg(test)]
mod tests {
    use berth_shared::report::{BootKind, Failure, StepReport};
    use time::{Duration, OffsetDateTime};

    use super::*;

    const TIMEOUT: &str = "Failed to receive 1 resource signal(s) within the specified duration";

    fn failed(logical_id: &str, reason: &str) -> Event {
        Event {
            id: String::new(),
            time: OffsetDateTime::UNIX_EPOCH,
            is_of_stack: false,
            logical_id: logical_id.into(),
            physical_id: String::new(),
            resource_type: "Type".into(),
            status: "CREATE_FAILED".into(),
            reason: reason.into(),
        }
    }

    fn report(second: i64, outcome: Outcome, step: &str) -> Report {
        let failure = Failure { step: step.into(), cause: "denied".into(), remedy: Some("allow it".into()) };
        let running = StepReport {
            name: step.into(),
            state: StepState::Running,
            started_ms: Some(0),
            ended_ms: None,
            released_by: None,
            detail: Some("held by i-9".into()),
        };
        Report {
            instance_id: format!("i-{second}"),
            group: "etcd-0".into(),
            boot: BootKind::First,
            started: OffsetDateTime::UNIX_EPOCH + Duration::seconds(second),
            outcome,
            steps: vec![running],
            failure: (outcome == Outcome::Failed).then_some(failure),
        }
    }

    fn text(events: Vec<Event>, reports: Vec<Report>, silent: &[&str]) -> String {
        explain("failed", &Seen { events, reports, silent: silent.iter().map(ToString::to_string).collect() })
            .to_string()
    }

    // CFN-2
    #[test]
    fn the_first_node_to_fail_speaks_for_itself() {
        let reports = vec![
            report(3, Outcome::Failed, "later"),
            report(1, Outcome::Running, "other"),
            report(2, Outcome::Failed, "unseal"),
        ];
        assert_eq!(
            text(vec![failed("Group", "Received FAILURE signal with UniqueId i-2")], reports, &[]),
            "failed\nnode i-2 (etcd-0): step unseal failed: denied\nremedy: allow it"
        );
    }

    // CFN-2
    #[test]
    fn without_a_failed_node_the_first_real_stack_failure_is_shown() {
        let events =
            vec![failed("A", "Resource creation cancelled"), failed("B", "quota exceeded"), failed("C", "later")];
        assert_eq!(text(events, vec![report(1, Outcome::Running, "x")], &[]), "failed\nB (Type): quota exceeded");
    }

    #[test]
    fn a_timeout_shows_what_the_node_was_waiting_for() {
        let text = text(vec![failed("Group", TIMEOUT)], vec![report(1, Outcome::Running, "attach")], &[]);
        assert!(text.contains("node i-1 (etcd-0) was still booting: attach (held by i-9)"), "{text}");
    }

    #[test]
    fn a_node_that_never_reported_is_named_with_what_to_check() {
        let named = text(vec![failed("Group", TIMEOUT)], vec![report(1, Outcome::Succeeded, "x")], &["i-7"]);
        assert!(named.contains("node i-7 never reported\nremedy: check that the node's subnet"), "{named}");
        assert!(text(vec![failed("Group", TIMEOUT)], Vec::new(), &[]).contains("the node never reported"));
    }
}
