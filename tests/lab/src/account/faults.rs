//! Faults that a test has asked for.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Account, Attachment, Kind,
    bucket::{Bucket, Rate},
};
use crate::{
    error::{INVALID, Result, check},
    json::Tags,
};

/// The instance that has every held volume.
const STRANGER: &str = "i-0ffffffffffffffff";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum FaultKind {
    /// Answer 503
    Down,
    /// Answer with the service's access-denied error
    Deny,
    /// Answer with the service's throttling error
    Throttle,
    /// Throttle each action once its bucket is empty
    RateLimit,
    /// Describe volumes, addresses, interfaces and instances as they were up to this long ago
    StaleReads,
    /// Act, then answer 503
    LostReply,
    /// Wait before acting
    Latency,
    /// Take this long to attach a volume or an interface
    SlowAttachment,
    /// Attach a volume to another instance as soon as it is free
    HoldVolume,
    /// Start a new volume with a file's bytes
    PrefillVolume,
}

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    #[arg(long, value_parser = ["autoscaling", "cloudformation", "ec2", "ecr", "eks", "elasticloadbalancing", "iam", "imds", "kms", "logs",
        "route53", "s3", "servicequotas", "ssm", "sts"])]
    service: Option<String>,
    #[arg(long)]
    action: Option<String>,
    /// Hit only callers from this stack
    #[arg(long)]
    stack: Option<String>,
    /// Stop after this many hits
    #[arg(long)]
    count: Option<usize>,
    /// Hit only this share of them, at random
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
    percent: Option<u8>,
    /// Hit the operator as well as nodes
    #[arg(long)]
    operator: bool,
    #[arg(long, required_if_eq_any([("kind", "latency"), ("kind", "slow-attachment"), ("kind", "stale-reads")]))]
    millis: Option<u64>,
    /// How many calls a bucket holds. Without it, only EC2 has buckets, of the sizes that it publishes
    #[arg(long, requires = "per_second")]
    burst: Option<u32>,
    /// How fast a bucket fills
    #[arg(long, requires = "burst")]
    per_second: Option<f64>,
    #[arg(long, value_name = "K=V", required_if_eq_any([("kind", "hold-volume"), ("kind", "prefill-volume")]))]
    tag: Vec<String>,
    #[arg(long, value_parser = crate::args::existing_path, required_if_eq("kind", "prefill-volume"))]
    from: Option<PathBuf>,
    #[arg(skip)]
    #[serde(skip)]
    buckets: BTreeMap<(String, String), Bucket>,
}

impl Fault {
    pub fn time(&self) -> Duration {
        Duration::from_millis(self.millis.unwrap_or(0))
    }

    fn bears_on(&mut self, service: &str, action: &str) -> bool {
        match self.kind {
            FaultKind::SlowAttachment | FaultKind::HoldVolume | FaultKind::PrefillVolume => false,
            FaultKind::StaleReads => service == "ec2" && action.starts_with("Describe"),
            FaultKind::RateLimit => !self.admits(service, action),
            _ => true,
        }
    }

    fn admits(&mut self, service: &str, action: &str) -> bool {
        let given = self.burst.zip(self.per_second).map(|(burst, per_second)| Rate { burst: burst.into(), per_second });
        let Some(rate) = given.or((service == "ec2").then(|| Rate::of_ec2(action))) else { return true };
        let now = Instant::now();
        self.buckets.entry((service.into(), action.into())).or_insert(Bucket::full(rate, now)).admits(now)
    }

    fn take(&mut self) -> bool {
        if self.percent.is_some_and(|percent| fastrand::u8(..100) >= percent) {
            return false;
        }
        let left = self.count != Some(0);
        self.count = self.count.map(|count| count.saturating_sub(1));
        left
    }

    fn hits_volume(&mut self, kind: FaultKind, tags: &Tags) -> bool {
        let has = |pair: &String| tags.iter().any(|(key, value)| *pair == format!("{key}={value}"));
        self.kind == kind && self.tag.iter().all(has) && self.take()
    }
}

impl Account {
    pub fn add_fault(&mut self, fault: Fault) -> Result<()> {
        check!(fault.tag.iter().all(|tag| tag.contains('=')), INVALID, "--tag takes KEY=VALUE");
        check!(fault.per_second.is_none_or(|rate| rate > 0.0), INVALID, "--per-second takes a number above 0");
        self.faults.push(fault);
        self.hold_volumes();
        Ok(())
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
        self.lost_zones.clear();
        for volume in self.resources.values_mut() {
            volume.attachment.take_if(|attachment| attachment.instance == STRANGER);
        }
    }

    /// The faults that hit a call. `instance` is the caller, unless that is the operator.
    pub fn faults_for(&mut self, instance: Option<&str>, service: &str, action: &str) -> Vec<Fault> {
        let stack = instance.and_then(|id| self.instances.get(id)?.stack());
        let fits = |wanted: &Option<String>, actual: Option<&str>| wanted.is_none() || wanted.as_deref() == actual;
        let hits = self.faults.iter_mut().filter_map(|fault| {
            let hit = (instance.is_some() || fault.operator)
                && fits(&fault.service, Some(service))
                && fits(&fault.action, Some(action))
                && fits(&fault.stack, stack)
                && fault.bears_on(service, action)
                && fault.take();
            hit.then(|| fault.clone())
        });
        hits.collect()
    }

    /// `None` unless reads are to be stale.
    pub fn longest_lag(&self) -> Option<Duration> {
        self.faults.iter().filter(|fault| fault.kind == FaultKind::StaleReads).map(Fault::time).max()
    }

    pub fn start_attachment(&mut self, instance: &str, slot: &str) -> Attachment {
        let slow = |fault: &mut Fault| (fault.kind == FaultKind::SlowAttachment && fault.take()).then(|| fault.time());
        let mut attachment = Attachment::new(instance, slot);
        if let Some(time) = self.faults.iter_mut().find_map(slow) {
            attachment.due = Instant::now() + time;
        }
        attachment
    }

    pub(super) fn prefill_for(&mut self, tags: &Tags) -> Option<PathBuf> {
        self.faults
            .iter_mut()
            .find_map(|fault| fault.hits_volume(FaultKind::PrefillVolume, tags).then(|| fault.from.clone())?)
    }

    pub(super) fn hold_volumes(&mut self) {
        for volume in
            self.resources.values_mut().filter(|volume| volume.kind == Kind::Volume && volume.attachment.is_none())
        {
            if self.faults.iter_mut().any(|fault| fault.hits_volume(FaultKind::HoldVolume, &volume.tags)) {
                volume.attachment = Some(Attachment { done: true, ..Attachment::new(STRANGER, "/dev/sdp") });
            }
        }
    }
}
