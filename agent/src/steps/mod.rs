//! What each action of a plan does to this node.

pub mod addons;
pub mod etcd;
pub mod packages;

mod cloud_config;
mod host;
mod kubernetes;
mod secrets;
mod units;

use std::{cell::OnceCell, collections::BTreeMap};

use berth_plan::step::{Action, File};
use berth_shared::{
    sealed::Secret,
    spec::{NodeSpec, RoleKind, UnitCommand},
    tags,
};

use crate::{
    berth::{Berth, disks, machine::ThisMachine},
    boot::{identity::Instance, progress::StepLog},
    host::{blocking, files, programs, systemd::Systemd},
    problem::{Pace, Result},
};

pub struct Node<'a> {
    instance: &'a Instance,
    spec: &'a NodeSpec,
    berth: Berth<'a>,
    pub systemd: Systemd,
    secrets: OnceCell<BTreeMap<String, Secret>>,
}

impl<'a> Node<'a> {
    pub async fn new(instance: &'a Instance, spec: &'a NodeSpec) -> Result<Self> {
        let Instance { aws, imds, facts, store, launch, .. } = instance;
        // By the cluster's id, so that what an earlier cluster of this name left behind is never taken.
        let tags = vec![(tags::CLUSTER_ID, spec.cluster_id.as_str()), (tags::GROUP, launch.group.as_str())];
        let berth = Berth { aws, machine: ThisMachine(imds), facts, store, tags, may_format: true };
        Ok(Self { instance, spec, berth, systemd: Systemd::connect().await?, secrets: OnceCell::new() })
    }

    pub async fn act(&self, action: &Action, log: &StepLog<'_>) -> Result<()> {
        match action {
            Action::RequirePrograms(names) => names.iter().try_for_each(|name| programs::find(name).map(drop)),
            Action::Install(package) => packages::install(self.instance, log, package).await,
            Action::WriteFiles(files) => write(files.clone()).await,
            Action::AwaitCloudConfig => cloud_config::wait(log).await,
            Action::Unseal => self.unseal(log).await,
            Action::WriteSecrets(secrets) => self.write_secrets(secrets),
            Action::IssueCertificates(certificates) => self.issue_certificates(log, certificates),

            Action::ClaimVolume { link } if self.spec.role.kind() == RoleKind::Etcd => {
                self.claim_member_volume(log, link).await
            }
            Action::ClaimVolume { link } => self.berth.claim_volume(log, link).await,
            Action::ClaimAddress(kind) => self.berth.claim_address(log, *kind).await,
            Action::FindDisk { device, link } => disks::find(log, device, link).await,
            Action::PrepareDisk(disk) => self.berth.prepare_disk(log, disk).await,
            Action::Mount { link, path } => disks::mount(&self.systemd, link, path).await,
            Action::GrowFilesystem { link } => disks::grow(log, link).await,

            Action::LoadUnits(files) => self.load_units(files).await,
            Action::ReloadUnits { enable } => self.reload_units(enable).await,
            Action::Start(unit) => self.systemd.run(UnitCommand::Start, unit).await,
            Action::RunCustomUnit { name, command } => self.run_custom_unit(log, name, *command).await,
            Action::Equip { unit, secrets, environment } => self.equip(unit, secrets, environment).await,
            Action::AwaitHealth { probe, unit } => self.await_health(log, probe, unit.as_deref()).await,

            Action::ClearForFounding { link } => self.clear_for_founding(log, link).await,
            Action::AdmitMember => self.admit_member(log).await,
            Action::SettleMember => self.settle_member(log).await,
            Action::FindEtcd(probe) => self.find_etcd(log, probe).await,

            Action::AwaitNode { probe, goal } => self.await_node(log, probe, *goal).await,
            Action::AwaitServingCertificate(path) => self.await_serving_certificate(log, path).await,
            Action::Apply { api, objects } => kubernetes::apply(log, api, objects).await,
            Action::PublishBootstrapToken { api } => self.publish_bootstrap_token(log, api).await,
            Action::ApplyManifests { api, manifests } => self.apply_manifests(log, api, manifests).await,
            Action::Host(action) => self.act_on_host(log, action).await,
            Action::AwaitLoadBalancer { target_group } => {
                let Instance { aws, facts, .. } = self.instance;
                log.retry(Pace::Remote, async || aws.require_healthy_target(target_group, &facts.instance_id).await)
                    .await
            }
        }
    }
}

async fn write(files: Vec<File>) -> Result<()> {
    blocking(move || files.iter().try_for_each(|file| files::write(&file.path, &file.content, file.mode).map(drop)))
        .await
}
