//! The planners: one for each role, and the parts that roles share.

mod control_plane;
mod controller;
mod etcd;
mod host;
mod identity;
mod node;
mod rbac;
mod vpc_cni;
mod worker;

#[cfg(test)]
mod tests;

use berth_shared::{
    report::BootKind,
    spec::{NodeSpec, Role},
    user_data::Launch,
};

pub use self::control_plane::{ADMIN, API_SERVER, local_api};
pub use self::node::{OwnNode, own_node};
use crate::{facts::Facts, step::Plan};

#[derive(Debug, Clone, Copy)]
pub struct Inputs<'a> {
    pub spec: &'a NodeSpec,
    pub launch: &'a Launch,
    pub facts: &'a Facts,
    pub boot: BootKind,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the user-data or its bundle lacks {0}: render it again")]
    Missing(String),
    #[error("containerd.config cannot be written as TOML: {0}")]
    Containerd(#[from] toml::ser::Error),
}

/// In a reboot's plan no service waits for an AWS service: what it needs is on the root volume.
pub fn plan(inputs: Inputs<'_>) -> Result<Plan, PlanError> {
    let mut host = host::Host::new(inputs);
    match &host::tuned(inputs) {
        Role::Etcd(member) => etcd::plan(&mut host, member)?,
        Role::Controller(controller) => controller::plan(&mut host, controller)?,
        Role::Worker(node) => worker::plan(&mut host, node)?,
    }
    Ok(host.plan)
}
