//! A whole fleet boots in the same instant, and shares one account's request buckets.

use std::{collections::BTreeMap, path::Path, rc::Rc, time::Duration};

use berth_plan::{
    Inputs,
    step::{Action, HostAction},
};
use berth_shared::{
    bucket::Layout,
    bundle,
    digest::Digest,
    pki::Authority,
    report::{BootKind, Failure, Outcome, Report},
    sealed::{BOOTSTRAP_TOKEN, Scope, SealedAssets, Secret},
    spec::*,
    user_data::{self, Late, Launch, UserData},
    versioned::Versioned,
};
use serde::Serialize;
use tokio::{
    sync::{mpsc, watch},
    task::spawn_local,
};

use super::{
    ec2::CLUSTER_ID,
    machine::Process,
    pause,
    quotas::Tally,
    region::{Region, Surface},
    simulate,
    wire::DATA_KEY,
};
use crate::{
    aws::roster::Roster,
    boot::{PRELUDE, REPORT_WAIT, conclusion::signal_once, progress::StepLog, runner, sinks::Sinks},
    problem::{Pace, Problem, Result},
};

/// The default `createTimeout`, and the deadline that it gives a boot.
const STACK_TIMEOUT: Duration = Duration::from_secs(900);
const DEADLINE_SECONDS: u64 = 780;
const SCOPE: Scope<'_> = Scope { cluster_id: CLUSTER_ID, role: RoleKind::Worker };

/// An instance's id, and where to say that it is approved.
type ServingRequest = (String, watch::Sender<bool>);

/// The controllers' side of joining by IAM: the agent's own lookups, in a sketch of its webhook and approver.
struct ControlPlane {
    region: Region,
    controllers: Vec<(Roster, mpsc::UnboundedSender<ServingRequest>)>,
}

impl ControlPlane {
    fn start(region: &Region) -> Self {
        let controller = |n| {
            let (roster, looking_up) = Roster::new(region.aws(&format!("i-controller-{n}")));
            let (requests, mut open) = mpsc::unbounded_channel::<(String, watch::Sender<bool>)>();
            let controller = (roster.clone(), requests.clone());
            spawn_local(looking_up);
            // One at a time, and even if another controller has been quicker.
            spawn_local(async move {
                while let Some((id, approved)) = open.recv().await {
                    match roster.instance(&id).await {
                        Ok(_) => drop(approved.send_replace(true)),
                        Err(_) => requests.send((id, approved)).unwrap(),
                    }
                    pause(5..15).await;
                }
            });
            controller
        };
        Self { region: region.clone(), controllers: (0..3).map(controller).collect() }
    }

    async fn review_token(&self, id: &str) -> Result<()> {
        pause(30..70).await;
        if !self.region.lock().quotas.admits("GetCallerIdentity") {
            return Err(Problem::waiting("401: STS throttles"));
        }
        let (roster, _) = fastrand::choice(&self.controllers).unwrap();
        let found = roster.instance(id).await.map_err(|problem| Problem::waiting(format!("401: {}", problem.cause)))?;
        assert!(found.is_some_and(|instance| instance.id == id && instance.is_running));
        Ok(())
    }

    async fn approve_certificate(&self, id: &str) -> Result<()> {
        let (approved, mut verdict) = watch::channel(false);
        self.controllers.iter().try_for_each(|(_, requests)| requests.send((id.into(), approved.clone())))?;
        Ok(verdict.changed().await?)
    }
}

/// Puts a pool's bundle and packages in the bucket, and returns what its user-data says.
fn publish(region: &Region, group: &str, join: Join, address: Option<AddressKind>) -> Launch {
    let layout = Layout::from_prefix("demo/".into());
    let mut secrets = SealedAssets::new("key".into(), b"wrapped".into());
    secrets.seal(&Secret::new(DATA_KEY), SCOPE, BOOTSTRAP_TOKEN, &Secret::new("token")).unwrap();
    let package = |name: &str| {
        let digest = Digest::of(name.as_bytes());
        region.lock().objects.insert(layout.binary(&digest), name.into());
        Package {
            name: name.into(),
            source: Source::File(digest),
            directory: BIN_DIR.into(),
            programs: vec![name.into()],
        }
    };
    let node = Node {
        pod_cidr: "10.2.0.0/16".parse().unwrap(),
        dns_service_ip: "10.3.0.10".parse().unwrap(),
        labels: BTreeMap::new(),
        taints: Vec::new(),
        wait_until: NodeGoal::Ready,
        join,
        tuning: Tuning::default(),
        kubelet_flags: BTreeMap::new(),
        kubelet_config: Overrides::new(),
        kube_proxy_config: Overrides::new(),
        containerd_config: Overrides::new(),
    };
    let berth =
        address.map(|_| PoolBerth { path: "/data".into(), filesystem: Filesystem::Ext4, address, volume_gib: 1 });
    let spec = NodeSpec {
        cluster_name: "demo".into(),
        cluster_id: CLUSTER_ID.into(),
        role: Role::Worker(Box::new(node)),
        deadline_seconds: DEADLINE_SECONDS,
        packages: ["kubelet", "kube-proxy"].map(package).into(),
        authorities: Authority::ALL.map(|authority| (authority, format!("{authority}\n"))).into(),
        leaves: Leaves::default(),
        secrets,
        host: Host { berth, ..Host::default() },
    };
    let (bundle, agent, late) = (&bundle::pack(&spec).unwrap(), Digest::of(b""), &[Late::ApiHost]);
    region.lock().objects.insert(layout.bundle(group, &Digest::of(bundle)), bundle.clone());
    let (region, layout) = ("eu-west-1", &layout);
    let group = user_data::Group { name: group, region, layout, agent, bundle, late, proxy: None, cloud_config: None };
    let launch = Launch::parse(UserData::new(&group).fill(Late::stand_in).as_bytes()).unwrap();
    Launch { bucket: "bucket".into(), inline_bundle: None, ..launch }
}

struct Boot {
    process: Process,
    launch: Launch,
    plane: Rc<ControlPlane>,
}

impl Boot {
    /// In the order of `boot::run`.
    async fn run(&self) -> Result<()> {
        let (Process { aws, facts, store, progress, .. }, launch) = (&self.process, &self.launch);
        let (mut sinks, key) = (Sinks::default(), launch.layout.report(&launch.group, &facts.instance_id));
        sinks.add_bucket(progress.watch(), aws.bucket(&launch.bucket), key);
        sinks.spare_the_bucket();
        let failure = self.converge().await.err();
        progress.finish(failure.clone());
        sinks.flush(REPORT_WAIT).await;
        signal_once(aws, store, progress, launch.stack.as_ref().unwrap(), &launch.resource, failure.is_none()).await?;
        failure.map_or(Ok(()), |failure| Err(Problem::fatal(failure.to_string())))
    }

    async fn converge(&self) -> Result<(), Failure> {
        let (Process { facts, progress, .. }, launch) = (&self.process, &self.launch);
        let (log, key) = (progress.add("read bundle"), launch.layout.bundle(&launch.group, &launch.bundle));
        let bytes = log.run(progress.started + PRELUDE, self.fetch(&log, &key)).await?;
        let spec = &bundle::unpack(&bytes, &launch.bundle).unwrap();
        let plan = berth_plan::plan(Inputs { spec, launch, facts, boot: BootKind::First }).unwrap();
        let deadline = progress.started + Duration::from_secs(spec.deadline_seconds);
        runner::run(&plan, BootKind::First, progress, deadline, async |action, log| self.act(spec, action, log).await)
            .await
    }

    async fn fetch(&self, log: &StepLog<'_>, key: &str) -> Result<Vec<u8>> {
        log.retry(Pace::Remote, async || self.process.aws.bucket(&self.launch.bucket).get(key).await).await
    }

    async fn act(&self, spec: &NodeSpec, action: &Action, log: &StepLog<'_>) -> Result<()> {
        let Self { process, launch, plane } = self;
        let (berth, id) = (process.berth(&launch.group), &process.facts.instance_id);
        let joins_by_iam = spec.role.node().unwrap().join == Join::Iam;
        match action {
            Action::Install(Package { source: Source::File(digest), .. }) => {
                assert_eq!(Digest::of(&self.fetch(log, &launch.layout.binary(digest)).await?), *digest);
            }
            Action::Unseal => {
                let key = log.retry(Pace::Remote, async || process.aws.data_key(&spec.secrets, SCOPE).await).await?;
                spec.secrets.open_all(&key, SCOPE)?;
            }
            Action::ClaimVolume { link } => berth.claim_volume(log, link).await?,
            Action::ClaimAddress(kind) => berth.claim_address(log, *kind).await?,
            Action::PrepareDisk(disk) => berth.prepare_disk(log, disk).await?,
            Action::Host(HostAction::GrowMounted { .. }) => process.serve(),
            // The agent's token is reviewed, and then the kubelet's.
            Action::AwaitHealth { unit: None, .. } | Action::AwaitNode { goal: NodeGoal::Registered, .. }
                if joins_by_iam =>
            {
                log.retry(Pace::Remote, async || plane.review_token(id).await).await?;
            }
            Action::AwaitServingCertificate(_) if joins_by_iam => plane.approve_certificate(id).await?,
            // Hosts that are quick and alike keep the crowd together, which is the worst case.
            _ => pause(10..50).await,
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Figures {
    /// For each kind of node, the milliseconds at which the stack heard each success.
    signalled: BTreeMap<&'static str, Vec<u128>>,
    failures: Vec<String>,
    actions: BTreeMap<String, Tally>,
}

/// Besides the workers, `berths` instances have a berth each, and as many race for the free berths of one pool.
async fn boot_fleet(folder: &Path, workers: usize, berths: usize) -> Figures {
    let region = Region::new();
    let mut fleet = vec![("workers", publish(&region, "workers", Join::Iam, None)); workers];
    let racing = publish(&region, "racing", Join::Iam, Some(AddressKind::Eni));
    for n in 0..berths {
        let group = format!("pinned-{n}");
        region.lock().add_berth(&group, AddressKind::Eip, Surface::Blank, false);
        region.lock().add_berth("racing", AddressKind::Eni, Surface::Blank, false);
        fleet.push(("pinned berths", publish(&region, &group, Join::Token, Some(AddressKind::Eip))));
        fleet.push(("racing berths", racing.clone()));
    }

    let (plane, mut boots) = (Rc::new(ControlPlane::start(&region)), Vec::new());
    for (n, (kind, launch)) in fleet.into_iter().enumerate() {
        let id = format!("i-{n}");
        let report = launch.layout.report(&launch.group, &id);
        let boot = Boot { process: Process::start(&region, folder, &id), launch, plane: plane.clone() };
        boots.push((kind, id, report, spawn_local(async move { boot.run().await })));
    }

    let (mut signalled, mut failures) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (kind, id, report, boot) in boots {
        let (result, mut region) = (boot.await.unwrap(), region.lock());
        region.check_holder(&id);
        let reported = region.objects.get(&report).map(|json| Report::from_json(json).unwrap().outcome);
        match (result, region.signals.get(&id).map(|(succeeded, at)| (*succeeded, *at - region.started))) {
            (Ok(()), Some((true, at))) if at < STACK_TIMEOUT && reported == Some(Outcome::Succeeded) => {
                signalled.entry(kind).or_default().push(at.as_millis());
            }
            (result, signal) => failures.push(format!("{id}: {result:?}, signal {signal:?}, report {reported:?}")),
        }
    }
    let region = region.lock();
    failures.extend(region.breaches.clone());
    assert!(!failures.is_empty() || region.serving.len() == 2 * berths);
    Figures { signalled, failures, actions: region.quotas.tallies.clone() }
}

// NET-1
#[test]
fn a_fleet_that_empties_the_buckets_boots_without_a_failure_or_a_storm() {
    let Figures { failures, actions, .. } = simulate(1, async |folder| boot_fleet(folder, 120, 30).await);
    assert_eq!(failures, [""; 0]);
    for action in ["AttachVolume", "SignalResource"] {
        assert!(actions[action].throttled > 0, "the fleet is too small to show anything: {actions:?}");
    }
    let (calls, throttled) = actions.values().fold((0, 0), |sum, tally| (sum.0 + tally.calls, sum.1 + tally.throttled));
    assert!(throttled < calls / 2, "{actions:?}");
    // Each of the 150 that join by IAM is looked up for two tokens, and by three approvers.
    let Tally { calls, throttled } = actions["DescribeInstances"];
    assert!(calls - throttled < 150 * 4, "lookups should share calls: {actions:?}");
}

#[test]
#[ignore = "takes a minute; `make bench` runs it, and judges the figures"]
fn a_thousand_workers_and_two_hundred_berths_boot_at_once() {
    let figures = simulate(1, async |folder| boot_fleet(folder, 1000, 100).await);
    println!("\n{}", serde_json::to_string(&figures).unwrap());
    assert_eq!(figures.failures.first(), None);
}
