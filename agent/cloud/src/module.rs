//! What a module is: a pure function from the config to operations, and when those run.

use serde::Serialize;

use crate::{
    facts::Facts,
    field::{Field, Result},
    op::Op,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Before the network is up, and so before any user-data. It has no modules.
    Local,
    Network,
    Config,
    Final,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Local, Self::Network, Self::Config, Self::Final];

    pub fn name(self) -> &'static str {
        ["local", "network", "config", "final"][self as usize]
    }

    /// Its key in `status.json`.
    pub fn status_key(self) -> &'static str {
        ["init-local", "init", "modules-config", "modules-final"][self as usize]
    }

    /// The key that replaces its list of modules.
    pub fn list_key(self) -> Option<&'static str> {
        [None, Some("cloud_init_modules"), Some("cloud_config_modules"), Some("cloud_final_modules")][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Frequency {
    #[serde(rename = "always")]
    Always,
    #[serde(rename = "once-per-instance")]
    Instance,
    #[serde(rename = "once")]
    Once,
}

/// How a module stands to the stage's list, and to other modules' failures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Runs if its stage's list names it.
    Listed,
    /// Unknown to cloud-init, so in no list: runs after the listed modules.
    Unlisted,
    /// In no list: runs before the listed modules.
    Opening,
    /// In no list: runs straight after the named module, or before the listed ones if that is not among them.
    After(&'static str),
    /// Runs first in its stage. If it fails, no later module of this boot runs, but for a [`Self::Closing`] one.
    Gate,
    /// Runs last in its stage, whatever came before.
    Closing,
}

/// Gets the whole config. It asks for each key that it understands, even when it then has nothing to do.
pub type Planner = fn(&Field<'_>, &Facts) -> Result<Vec<Op>>;

#[derive(Clone, Copy)]
pub struct Module {
    /// cloud-init's name, with underscores.
    pub name: &'static str,
    pub stage: Stage,
    pub frequency: Frequency,
    /// The top-level keys that it reads.
    pub keys: &'static [&'static str],
    pub plan: Planner,
    pub standing: Standing,
}

impl Module {
    pub const fn new(
        name: &'static str,
        stage: Stage,
        frequency: Frequency,
        keys: &'static [&'static str],
        plan: Planner,
    ) -> Self {
        Self { name, stage, frequency, keys, plan, standing: Standing::Listed }
    }

    pub const fn standing(self, standing: Standing) -> Self {
        Self { standing, ..self }
    }
}
