//! The operator's own resources and outputs, added to berth's templates.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    cluster::group::Group,
    error::Error,
    file::{File, TemplateAdditions},
    read::{
        findings::{Findings, suggest},
        tree::Path,
    },
    stacks::{Stack, template::encode},
};

/// By the suffix of the stack's name.
#[derive(Debug, Clone)]
pub struct Additions(BTreeMap<String, TemplateAdditions>);

impl Additions {
    pub fn resolve(file: &File, groups: &[Group], findings: &mut Findings<'_>) -> Self {
        let mut stacks = vec!["network".to_owned()];
        stacks.extend(groups.iter().any(|group| group.berth.is_some()).then(|| "berths".to_owned()));
        stacks.extend(file.eks.as_ref().map(|_| "eks".to_owned()));
        stacks.extend(groups.iter().map(Group::name));
        for (stack, additions) in &file.addons.cloudformation {
            let path = Path::of("cloudformation").at(stack);
            if !stacks.contains(stack) {
                let known: Vec<_> = stacks.iter().map(String::as_str).collect();
                findings.error(&path, "unknown-stack", "names no stack of this cluster", suggest(stack, &known));
            }
            check(&additions.resources, "Type", &path.at("resources"), findings);
            check(&additions.outputs, "Value", &path.at("outputs"), findings);
        }
        Self(file.addons.cloudformation.clone())
    }

    pub fn add_to(&self, stacks: &mut [Stack]) -> Result<(), Error> {
        for (suffix, additions) in &self.0 {
            let refuse = |cause: String| Error::Addition { stack: suffix.clone(), cause };
            let stack = stacks.iter_mut().find(|stack| stack.kind.suffix() == *suffix);
            let stack = stack.ok_or_else(|| refuse("this cluster has no such stack: choose another".into()))?;
            let mut template: Value = serde_json::from_slice(&stack.template).expect("berth wrote it");
            let sections = [("Resources", &additions.resources), ("Outputs", &additions.outputs)];
            for (section, (id, body)) in sections.iter().flat_map(|(name, it)| it.iter().map(move |it| (*name, it))) {
                let is_parameter = section == "Resources" && !template["Parameters"][id].is_null();
                if is_parameter || !template[section][id].is_null() {
                    return Err(refuse(format!("berth's template has its own {id}: choose another logical id")));
                }
                template[section][id] = body.clone();
            }
            stack.template = encode(&template);
        }
        Ok(())
    }
}

fn check(entries: &Map<String, Value>, required: &str, path: &Path, findings: &mut Findings<'_>) {
    for (id, body) in entries {
        if id.is_empty() || id.len() > 255 || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
            findings.error(&path.at(id), "bad-key", "is not a logical id", "use only letters and digits");
        } else if body[required].is_null() {
            findings.error(&path.at(id), "missing-key", format!("has no {required}"), "write it as in a template");
        }
    }
}
