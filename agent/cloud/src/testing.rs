//! Plans one module from a piece of YAML, for tests.

use crate::{
    facts::{Distro, Facts},
    field::Ledger,
    module::Module,
    op::Op,
    preview::{self, Effect},
    read, report,
};

pub struct Planned {
    pub ops: Vec<Op>,
    /// Warnings and leftover keys.
    pub notices: Vec<String>,
    pub error: Option<String>,
}

pub fn plan(module: Module, distro: &str, yaml: &str) -> Planned {
    plan_with(module, &Facts::example(Distro::named(distro).unwrap()), yaml)
}

pub fn plan_with(module: Module, facts: &Facts, yaml: &str) -> Planned {
    let (config, ledger) = (read::config(yaml), Ledger::default());
    let root = ledger.root(&config);
    let (ops, error) = match (module.plan)(&root, facts) {
        Ok(ops) => {
            report::leftovers(&root);
            (ops, None)
        }
        Err(error) => (Vec::new(), Some(error.message)),
    };
    Planned { ops, notices: ledger.take_notices().into_iter().map(|notice| notice.message).collect(), error }
}

impl Planned {
    pub fn lines(&self) -> Vec<String> {
        self.ops.iter().flat_map(|op| op.to_string().lines().map(String::from).collect::<Vec<_>>()).collect()
    }

    /// The text of a file after the plan's writes and edits, given its text before.
    pub fn file(&self, path: &str, before: Option<&str>) -> Option<String> {
        preview::effects(&self.ops).iter().fold(before.map(String::from), |text, effect| match effect {
            Effect::Write(file) if file.path == path => {
                Some(text.filter(|_| file.append).unwrap_or_default() + &String::from_utf8_lossy(&file.content))
            }
            Effect::Edit(edit) if edit.path == path => (edit.change)(text.as_deref()).or(text),
            Effect::Remove(removed) if removed == path => None,
            _ => text,
        })
    }
}
