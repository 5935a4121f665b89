//! Operations on disks, packages and the machine itself, and the decisions that wait for what is found there.

pub mod devices;
pub mod dhcp;
pub mod filesystem;
pub mod grow;
pub mod partitions;
pub mod swap;

use std::{fmt, sync::Arc};

use crate::{
    field::{Field, Result},
    modules::{packages::Packages, phone_home::Call},
    op::{Op, Program},
};

#[derive(Clone)]
pub enum SystemOp {
    Decide(Decision),
    /// Grows the partition that is this device, or holds this path.
    Grow(String),
    ResizeRoot {
        in_background: bool,
    },
    Partition(partitions::Partitioning),
    Format(filesystem::Formatting),
    Swap(swap::SwapFile),
    Packages(Packages),
    /// Saves a key server's public key as a keyring.
    FetchKey {
        id: String,
        server: String,
        path: String,
    },
    PhoneHome(Call),
    /// Starts a program whose input ends when the agent does, and leaves it running.
    Outlive(Program),
}

impl SystemOp {
    /// What it comes to on a [`Typical`] machine, in operations that need no machine.
    pub fn assumed(&self) -> Vec<Op> {
        match self {
            Self::Decide(decision) => decision.on(&Typical).unwrap_or_default(),
            Self::Swap(swap) => swap.then.clone(),
            _ => Vec::new(),
        }
    }
}

impl From<SystemOp> for Op {
    fn from(op: SystemOp) -> Self {
        Self::System(op)
    }
}

impl fmt::Display for SystemOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decide(decision) => {
                let lines = self.assumed().iter().map(Op::to_string).collect::<Vec<_>>().join("\n");
                match decision.proviso.as_str() {
                    "" => f.write_str(&lines),
                    proviso if lines.is_empty() => f.write_str(proviso),
                    proviso => write!(f, "{proviso}:\n  {}", lines.replace('\n', "\n  ")),
                }
            }
            Self::Grow(device) => write!(f, "grow the partition of {device}, if there is room after it"),
            Self::ResizeRoot { in_background } => {
                write!(f, "grow the root filesystem to fit{}", if *in_background { ", in the background" } else { "" })
            }
            Self::Partition(partitioning) => partitioning.fmt(f),
            Self::Format(formatting) => formatting.fmt(f),
            Self::Swap(swap) => swap.fmt(f),
            Self::Packages(packages) => packages.fmt(f),
            Self::FetchKey { id, server, path } => write!(f, "fetch the key {id} from {server} into {path}"),
            Self::PhoneHome(call) => call.fmt(f),
            Self::Outlive(program) => write!(f, "when the boot is over, {program}"),
        }
    }
}

/// What a decision may ask about the machine.
pub trait Machine {
    fn exists(&self, path: &str) -> bool;
    fn is_block_device(&self, path: &str) -> bool;
    /// By name, or by absolute path.
    fn has_program(&self, name: &str) -> bool;
    /// `None` if the file is absent.
    fn text(&self, path: &str) -> Option<String>;
    fn resolves(&self, host: &str) -> bool;
}

/// Stands in for the machine in `plan` and `render`: it has every program, disk and time zone, and no other file.
pub struct Typical;

impl Machine for Typical {
    fn exists(&self, path: &str) -> bool {
        path.starts_with(crate::modules::timezone::ZONES) && !path.ends_with("/.")
    }

    fn is_block_device(&self, path: &str) -> bool {
        path.starts_with("/dev/")
    }

    fn has_program(&self, _: &str) -> bool {
        true
    }

    fn text(&self, _: &str) -> Option<String> {
        None
    }

    fn resolves(&self, _: &str) -> bool {
        true
    }
}

type Choose = dyn Fn(&dyn Machine) -> Result<Vec<Op>, String> + Send + Sync;

/// Operations that are chosen when their turn comes.
#[derive(Clone)]
pub struct Decision {
    /// Tells the plan's reader what they depend on.
    proviso: String,
    choose: Arc<Choose>,
}

impl Decision {
    pub fn on(&self, machine: &dyn Machine) -> Result<Vec<Op>, String> {
        (self.choose)(machine)
    }
}

pub(crate) fn decide(
    proviso: impl Into<String>,
    choose: impl Fn(&dyn Machine) -> Result<Vec<Op>, String> + Send + Sync + 'static,
) -> Op {
    SystemOp::Decide(Decision { proviso: proviso.into(), choose: Arc::new(choose) }).into()
}

/// As [`decide`], where a fault in `field` can fail the decision. It is tried now, so that `plan` shows the fault.
pub(crate) fn decide_checked(
    field: &Field<'_>,
    proviso: impl Into<String>,
    choose: impl Fn(&dyn Machine) -> Result<Vec<Op>, String> + Send + Sync + 'static,
) -> Result<Op> {
    choose(&Typical).map_err(|fault| field.error(format!("cannot be applied: {fault}")))?;
    Ok(decide(proviso, choose))
}

/// Installs `packages` unless the machine has `program`.
pub(crate) fn provide(program: &str, packages: &[String]) -> Op {
    let (program, packages) = (program.to_owned(), packages.to_vec());
    decide(format!("install {}, unless the image has {program}", packages.join(", ")), move |machine| {
        Ok(if machine.has_program(&program) { vec![] } else { vec![Op::Install(packages.clone())] })
    })
}

/// For what cloud-init only logs: a fault in one entry is a warning, and the others go on.
pub(crate) fn or_skip<T>(entry: &Field<'_>, result: Result<T>) -> Option<T> {
    result.map_err(|fault| entry.warn(format!("is skipped: {}", fault.message))).ok()
}

/// cloud-init's modules see a map's keys in sorted order, however they were written.
pub(crate) fn sorted<'a>(map: &Field<'a>) -> Result<Vec<(&'a str, Field<'a>)>> {
    let mut entries = map.entries()?;
    entries.sort_by_key(|(key, _)| *key);
    Ok(entries)
}

#[cfg(test)]
pub(crate) mod fake {
    use super::*;
    use crate::{module::Module, testing::Planned};

    /// Each name is a file, a program and a host that resolves. Those under /dev are block devices.
    pub struct Fake<'a>(pub &'a [(&'a str, &'a str)]);

    impl Machine for Fake<'_> {
        fn exists(&self, path: &str) -> bool {
            self.text(path).is_some()
        }

        fn is_block_device(&self, path: &str) -> bool {
            path.starts_with("/dev/") && self.exists(path)
        }

        fn has_program(&self, name: &str) -> bool {
            self.exists(name)
        }

        fn text(&self, path: &str) -> Option<String> {
            self.0.iter().find(|(name, _)| *name == path).map(|(_, text)| (*text).into())
        }

        fn resolves(&self, host: &str) -> bool {
            self.exists(host)
        }
    }

    impl Fake<'_> {
        /// The plan with every decision taken on this machine.
        pub fn plan(&self, module: Module, distro: &str, yaml: &str) -> Planned {
            self.settle(crate::testing::plan(module, distro, yaml))
        }

        pub fn settle(&self, planned: Planned) -> Planned {
            match self.take(&planned.ops) {
                Ok(ops) => Planned { ops, ..planned },
                Err(error) => Planned { ops: Vec::new(), error: Some(error), ..planned },
            }
        }

        fn take(&self, ops: &[Op]) -> Result<Vec<Op>, String> {
            let each = ops.iter().map(|op| match op {
                Op::System(SystemOp::Decide(decision)) => self.take(&decision.on(self)?),
                Op::Each(ops) => self.take(ops),
                Op::Try(op) => self.take(std::slice::from_ref(op)),
                op => Ok(vec![op.clone()]),
            });
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        }
    }
}
