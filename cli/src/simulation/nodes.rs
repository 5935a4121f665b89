//! Auto Scaling groups of one instance, and what befalls their nodes.

use std::time::Duration;

use berth_model::StackKind;
use berth_shared::{
    report::{BootKind, ETCD_HEALTHY, Outcome, Report, StepReport, StepState},
    versioned::Versioned,
};

use super::{chance, etcd::Stage, millis, operator::LAYOUT, world::World};
use crate::{aws::autoscaling::Instance, decide::rollout::is_member};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Its etcd is down, and its agent answers.
    Crashed,
    /// Its agent cannot reach the bucket, and its etcd serves.
    Mute,
    /// Auto Scaling has not noticed yet. It starts again, or is replaced.
    Stopped,
}

#[derive(Clone)]
pub struct Node {
    pub id: String,
    pub kind: StackKind,
    pub group: String,
    pub stage: Stage,
    pub has_signalled: bool,
    /// Until when it drains.
    pub leaving: Option<Duration>,
    /// With its end.
    pub trouble: Option<(Trouble, Duration)>,
    /// When its agent next reads the mailbox.
    pub looks_at: Duration,
    launched_at: Duration,
    /// When its boot takes the next step.
    steps_at: Duration,
}

impl Node {
    pub fn has(&self, trouble: Trouble) -> bool {
        self.trouble.is_some_and(|(its, _)| its == trouble)
    }

    pub fn answers(&self) -> bool {
        !self.has(Trouble::Mute) && !self.has(Trouble::Stopped)
    }

    /// A fault still holds it up. No step of a healthy boot takes five seconds.
    pub fn is_troubled(&self, now: Duration) -> bool {
        self.trouble.is_some() || self.steps_at > now + Duration::from_secs(5)
    }

    pub fn is_ready(&self) -> bool {
        self.has_signalled && !self.has(Trouble::Stopped)
    }
}

impl World {
    pub fn describe_group(&self, group: &str) -> Vec<Instance> {
        let time = self.as_of();
        let lingering = self.ended.iter().filter(|(ended, _)| time < *ended).map(|(_, node)| node);
        let nodes = lingering.chain(&self.nodes).filter(|node| node.group == group && node.launched_at <= time);
        let instance = |node: &Node| {
            let lifecycle_state = if node.leaving.is_some() { "Terminating:Wait" } else { "InService" }.into();
            Instance { id: node.id.clone(), zone: String::new(), lifecycle_state }
        };
        nodes.map(instance).collect()
    }

    pub fn has_signalled(&self, group: &str, since: Duration) -> bool {
        self.nodes.iter().any(|node| node.group == group && node.launched_at >= since && node.has_signalled)
    }

    pub fn launch(&mut self, stack: usize) {
        let (id, now) = (format!("i-{}", self.serial()), self.now);
        let (kind, group) = (self.stacks[stack].kind.clone(), self.stacks[stack].group.clone());
        let is_stuck = is_member(&kind) && chance(self.faults.stuck_attachment);
        let steps_at = now + if is_stuck { millis(10_000..70_000) } else { millis(1_000..4_000) };
        self.note(format_args!("{group} launches {id}{}", if is_stuck { ", whose attachment sticks" } else { "" }));
        let (stage, has_signalled, leaving, trouble) = Default::default();
        let (looks_at, launched_at) = (now + millis(1_000..3_000), now);
        self.nodes.push(Node {
            id,
            kind,
            group,
            stage,
            has_signalled,
            leaving,
            trouble,
            looks_at,
            launched_at,
            steps_at,
        });
    }

    pub fn drain_older(&mut self, group: &str, since: Duration) {
        for node in self.nodes.iter_mut().filter(|node| node.group == group && node.launched_at < since) {
            node.leaving.get_or_insert(self.now + millis(1_000..10_000));
        }
    }

    /// `by` is the run that has decided on it.
    pub fn terminate(&mut self, group: &str, by: Option<usize>) {
        while let Some(index) = self.nodes.iter().position(|node| node.group == group) {
            if let Stage::Running(peer) = self.nodes[index].stage {
                self.take_down(peer, by, "terminates");
            }
            self.end(index);
        }
    }

    pub fn api_serves(&self) -> bool {
        self.has_quorum() && self.nodes.iter().any(|node| node.kind == StackKind::Controllers && node.is_ready())
    }

    pub fn advance_nodes(&mut self, time: Duration) {
        if fastrand::f64() < f64::from(self.faults.node_trouble) / 100.0 * time.as_secs_f64() {
            self.make_trouble();
        }
        for index in (0..self.nodes.len()).rev() {
            let (now, node) = (self.now, &mut self.nodes[index]);
            let past = node.trouble.take_if(|(_, until)| *until <= now).map(|(trouble, _)| trouble);
            if node.leaving.is_some_and(|until| until <= now) || (past == Some(Trouble::Stopped) && chance(50)) {
                self.end(index);
            } else if node.steps_at <= now && node.trouble.is_none() && !node.has_signalled {
                node.steps_at = now + millis(300..1_500);
                self.boot(index);
            }
        }
        for index in 0..self.stacks.len() {
            let stack = &self.stacks[index];
            let has_group = stack.work.is_some_and(|work| work.launched_at.is_some()) || stack.status().was_created();
            if has_group && stack.kind.role().is_some() && self.nodes.iter().all(|node| node.kind != stack.kind) {
                self.launch(index);
            }
        }
    }

    fn make_trouble(&mut self) {
        if chance(10) {
            return self.lose_a_volume();
        }
        let Some(index) = fastrand::choice(0..self.nodes.len()) else { return };
        let trouble = fastrand::choice([Trouble::Crashed, Trouble::Mute, Trouble::Stopped]).unwrap();
        self.trouble(index, trouble, millis(5_000..90_000));
    }

    pub fn trouble(&mut self, index: usize, trouble: Trouble, lasts: Duration) {
        let node = &mut self.nodes[index];
        node.trouble = Some((trouble, self.now + lasts));
        let event = format!("{} of {} is {trouble:?} for {} s", node.id, node.group, lasts.as_secs());
        self.note(event);
    }

    fn end(&mut self, index: usize) {
        let node = self.nodes.remove(index);
        self.note(format_args!("{} of {} is gone", node.id, node.group));
        self.ended.push((self.now, node));
    }

    fn boot(&mut self, index: usize) {
        let is_healthy = match self.nodes[index].kind {
            StackKind::Etcd(_) => self.boot_member(index),
            StackKind::Controllers => self.has_quorum(),
            _ => self.api_serves(),
        };
        if !is_healthy {
            return;
        }
        let Node { id, group, .. } = self.nodes[index].clone();
        let (started_ms, ended_ms, released_by, detail) = Default::default();
        let step =
            StepReport { name: ETCD_HEALTHY.into(), state: StepState::Done, started_ms, ended_ms, released_by, detail };
        let (key, boot, outcome) = (LAYOUT.report(&group, &id), BootKind::First, Outcome::Succeeded);
        let steps = vec![step];
        let report = Report { instance_id: id, group, boot, started: self.date(), outcome, steps, failure: None };
        self.put(&key, report.to_json());
        self.nodes[index].has_signalled = true;
    }
}
