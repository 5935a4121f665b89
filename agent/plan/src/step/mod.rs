//! A boot as data: typed steps, and which must come before which.

mod host;
mod objects;
mod probe;
mod secrets;

use std::fmt;

use berth_shared::spec::{AddressKind, Manifest, NodeGoal, Package, UnitCommand};
use serde::Serialize;
use serde_json::Value;

pub use self::{host::*, objects::*, probe::*, secrets::*};

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// A step depends only on earlier ones, so the graph has no cycle.
    pub steps: Vec<Step>,
}

/// A position in [`Plan::steps`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StepId(pub usize);

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: String,
    /// Must have succeeded.
    pub needs: Vec<StepId>,
    /// Must have ended, in whatever way.
    pub after: Vec<StepId>,
    pub action: Action,
}

/// Each action may be killed and run again.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    RequirePrograms(Vec<String>),
    Install(Package),
    WriteFiles(Vec<File>),
    /// Waits for the last stage of cloud-init, or of the agent in its place.
    AwaitCloudConfig,
    /// The boot's one KMS call. The secrets stay in memory.
    Unseal,
    WriteSecrets(Vec<SecretFile>),
    /// Makes those that are missing or due.
    IssueCertificates(Vec<Certificate>),

    /// Attaches the berth's volume, and points this link at its device.
    ClaimVolume {
        link: String,
    },
    ClaimAddress(AddressKind),
    /// Points the link at a volume that the launch template made.
    FindDisk {
        device: String,
        link: String,
    },
    /// Formats the disk if that is safe, and fails unless it then has the wanted filesystem.
    PrepareDisk(Disk),
    Mount {
        link: String,
        path: String,
    },
    GrowFilesystem {
        link: String,
    },

    /// Reloads systemd, unless it already sees these files of its own as they are.
    LoadUnits(Vec<String>),
    ReloadUnits {
        enable: Vec<Enablement>,
    },
    Start(String),
    /// At most once between reboots.
    RunCustomUnit {
        name: String,
        command: UnitCommand,
    },
    /// Writes files that a unit reads when it starts, and restarts it if it is running without them.
    Equip {
        unit: String,
        secrets: Vec<SecretFile>,
        environment: File,
    },

    /// Holds a blank disk back from formatting until the etcd record allows a founder on it.
    ClearForFounding {
        link: String,
    },
    /// Decides whether etcd may start on this volume, and how.
    AdmitMember,
    /// Withdraws a founder's permission to start without data.
    SettleMember,
    /// Learns etcd's addresses, and waits until a member serves. The URL is the path to ask for.
    FindEtcd(Probe),

    /// Waits for a 200, and fails early if the unit keeps exiting.
    AwaitHealth {
        probe: Probe,
        unit: Option<String>,
    },
    AwaitNode {
        probe: Probe,
        goal: NodeGoal,
    },
    /// Waits for the kubelet to write this file.
    AwaitServingCertificate(String),
    AwaitLoadBalancer {
        target_group: String,
    },
    /// Server-side apply, in order. The URL is the API server's.
    Apply {
        api: Probe,
        objects: Vec<Object>,
    },
    PublishBootstrapToken {
        api: Probe,
    },
    /// Also removes what earlier manifests made and these lack.
    ApplyManifests {
        api: Probe,
        #[serde(serialize_with = "objects::names")]
        manifests: Vec<Manifest>,
    },

    #[serde(untagged)]
    Host(HostAction),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    /// Left out of printed plans: a custom file may hold anything.
    #[serde(skip)]
    pub content: String,
}

impl File {
    pub fn public(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self { path: path.into(), mode: 0o644, content: content.into() }
    }

    pub fn json(path: impl Into<String>, content: &Value) -> Self {
        Self::public(path, format!("{content:#}\n"))
    }
}

#[derive(Debug, Serialize)]
pub struct Enablement {
    pub unit: String,
    pub runtime: bool,
}

impl Plan {
    pub fn add(&mut self, name: impl Into<String>, needs: &[StepId], action: Action) -> StepId {
        self.add_after(name, needs, &[], action)
    }

    pub fn add_after(&mut self, name: impl Into<String>, needs: &[StepId], after: &[StepId], action: Action) -> StepId {
        self.steps.push(Step { name: name.into(), needs: needs.to_vec(), after: after.to_vec(), action });
        StepId(self.steps.len() - 1)
    }

    /// Every file whose content is known before the boot. Secrets and certificates are not.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.steps.iter().flat_map(|step| match &step.action {
            Action::WriteFiles(files) => files.as_slice(),
            Action::Equip { environment, .. } => std::slice::from_ref(environment),
            _ => &[],
        })
    }
}

impl Action {
    fn paths_written(&self) -> Vec<&String> {
        match self {
            Self::WriteFiles(files) => files.iter().map(|file| &file.path).collect(),
            Self::WriteSecrets(secrets) => secrets.iter().map(|file| &file.path).collect(),
            Self::IssueCertificates(certificates) => certificates.iter().map(|file| &file.path).collect(),
            Self::Equip { secrets, environment, .. } => {
                secrets.iter().map(|file| &file.path).chain([&environment.path]).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps.iter().enumerate() {
            let mut earlier = [step.needs.as_slice(), &step.after].concat();
            earlier.sort();
            earlier.dedup();
            let earlier: Vec<_> = earlier.iter().map(|id| id.0.to_string()).collect();
            write!(f, "{index:>2}  {}", step.name)?;
            if !earlier.is_empty() {
                write!(f, "  (after {})", earlier.join(", "))?;
            }
            writeln!(f)?;
            step.action.paths_written().iter().try_for_each(|path| writeln!(f, "      {path}"))?;
        }
        Ok(())
    }
}
