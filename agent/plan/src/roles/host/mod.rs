//! What every role does before its services start: programs, files, disks and the operator's own units.

mod capacity;
mod disks;
mod kubelet;
mod login;
mod services;

use berth_shared::{
    report::BootKind,
    spec::{CustomUnit, Filesystem, Package, UnitCommand},
};

pub use self::{kubelet::tuned, services::path_line};
use super::Inputs;
use crate::{
    paths,
    step::{Action, Enablement, File, HostAction, Plan, Probe, StepId},
    unit::Service,
};

pub struct Host<'a> {
    pub inputs: Inputs<'a>,
    pub plan: Plan,
    /// What every service needs.
    prepared: Vec<StepId>,
    /// The operator's cloud-config and units. In a reboot, one that fails does not keep the role's services down.
    custom: Vec<StepId>,
}

/// The steps of [`Host::prepare`] that a role's own steps build on.
pub struct Prepared {
    pub programs_found: StepId,
    pub installed: Vec<StepId>,
    pub units_loaded: StepId,
}

impl<'a> Host<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        Self { inputs, plan: Plan::default(), prepared: Vec::new(), custom: Vec::new() }
    }

    pub fn unseal(&mut self) -> StepId {
        self.plan.add("unseal secrets", &[], Action::Unseal)
    }

    pub fn is_first_boot(&self) -> bool {
        self.inputs.boot == BootKind::First
    }

    /// For steps whose results outlive a reboot, and which may wait for AWS.
    pub fn on_first_boot(&self, steps: &[StepId]) -> Vec<StepId> {
        if self.is_first_boot() { steps.to_vec() } else { Vec::new() }
    }

    pub fn prepare(&mut self, mut files: Vec<File>, programs: &[&str]) -> Prepared {
        let spec = self.inputs.spec;
        let mut programs: Vec<_> = programs.iter().map(ToString::to_string).collect();
        programs.extend(self.disk_programs());
        programs.extend(spec.host.log_group.is_some().then(|| "journalctl".into()));
        programs.sort();
        programs.dedup();
        let programs_found = self.plan.add("check image", &[], Action::RequirePrograms(programs));

        let install = |package: &Package| {
            self.plan.add(format!("install {}", package.name), &[], Action::Install(package.clone()))
        };
        let installed: Vec<_> = spec.packages.iter().map(install).collect();

        files.extend(spec.authorities.iter().map(|(authority, pem)| File::public(paths::authority(*authority), pem)));
        files.extend([self.mount_units(), self.service_files(), self.login_files(), self.kubelet_files()].concat());
        let units = files.iter().map(|file| file.path.clone()).filter(|path| path.starts_with(paths::UNITS)).collect();
        let written = self.plan.add("write files", &[], Action::WriteFiles(files));
        let linked = self.act("link agent", &[], HostAction::LinkAgent);
        let units_loaded = self.plan.add("load units", &[written, linked], Action::LoadUnits(units));

        self.prepared = [&[programs_found, units_loaded], installed.as_slice()].concat();
        let prepared = Prepared { programs_found, installed, units_loaded };
        // Nothing waits for these. They come early, since they matter most when a later step fails.
        self.authorize_keys();
        self.ship_logs(units_loaded);
        self.mount_disks(&prepared);
        prepared
    }

    /// Adds the operator's files and units. They come after the mounts, so that none is hidden by one.
    pub fn customise(&mut self, role_prepared: &[StepId]) {
        let spec = self.inputs.spec;
        self.prepared.extend(role_prepared);
        let files =
            spec.host.files.iter().map(|file| File { mode: file.mode, ..File::public(&file.path, &file.content) });
        let files: Vec<_> = files.chain(spec.host.units.iter().flat_map(unit_files)).collect();
        if !files.is_empty() {
            self.prepared = vec![self.plan.add("write custom files", &self.prepared, Action::WriteFiles(files))];
        }
        if !spec.host.units.is_empty() {
            let enabled = spec.host.units.iter().filter(|unit| unit.enable);
            let enable = enabled.map(|unit| Enablement { unit: unit.name.clone(), runtime: unit.runtime }).collect();
            self.prepared = vec![self.plan.add("load custom units", &self.prepared, Action::ReloadUnits { enable })];
        }
        if self.inputs.launch.has_cloud_config {
            self.custom = vec![self.plan.add("cloud-config", &[], Action::AwaitCloudConfig)];
        }
        for unit in &spec.host.units {
            let Some(command) = unit.command else { continue };
            let verb = match command {
                UnitCommand::Start => "start",
                UnitCommand::Stop => "stop",
                UnitCommand::Restart => "restart",
            };
            let action = Action::RunCustomUnit { name: unit.name.clone(), command };
            self.custom = vec![self.when_prepared(format!("{verb} {}", unit.name), &[], action)];
        }
        self.start_ssm_agent();
    }

    pub fn when_prepared(&mut self, name: impl Into<String>, needs: &[StepId], action: Action) -> StepId {
        self.plan.add_after(name, &[&self.prepared, needs].concat(), &self.custom, action)
    }

    pub fn start(&mut self, program: &str, needs: &[StepId]) -> StepId {
        self.when_prepared(format!("start {program}"), needs, Action::Start(Service::name_of(program)))
    }

    /// Starts a service, and returns the step that sees it healthy.
    pub fn serve(&mut self, program: &str, needs: &[StepId], probe: Probe) -> StepId {
        let started = self.start(program, needs);
        let action = Action::AwaitHealth { probe, unit: Some(Service::name_of(program)) };
        self.plan.add(format!("{program} healthy"), &[started], action)
    }

    pub fn mount(&mut self, link: &str, path: &str, needs: &[StepId]) -> StepId {
        self.plan.add(format!("mount {path}"), needs, Action::Mount { link: link.into(), path: path.into() })
    }

    fn act(&mut self, name: impl Into<String>, needs: &[StepId], action: HostAction) -> StepId {
        self.plan.add(name, needs, Action::Host(action))
    }
}

pub fn formatting_programs(filesystem: Filesystem) -> [String; 2] {
    ["blkid".into(), format!("mkfs.{}", filesystem.name())]
}

fn unit_files(unit: &CustomUnit) -> impl Iterator<Item = File> {
    let path = format!("{}/{}", if unit.runtime { paths::RUNTIME_UNITS } else { paths::UNITS }, unit.name);
    let main = unit.content.as_ref().map(|content| File::public(&path, content));
    let drop_ins = unit.drop_ins.iter().map(move |(name, content)| File::public(format!("{path}.d/{name}"), content));
    main.into_iter().chain(drop_ins)
}
