//! The model, through its public API.

mod folder;
mod formats;
mod generated;
mod importers;
mod keys;
mod kube_aws;
mod reading;
mod refusals;
mod stacks;

use berth_model::{Cluster, Diagnostic, Rendered, Severity};
use berth_shared::{bundle, spec::NodeSpec};
use serde_json::Value;

const DEMO: &str = include_str!("../../../../examples/cluster.yaml");
const MINIMAL: &str = include_str!("../../../../examples/minimal.yaml");
const EXISTING: &str = include_str!("../../../../examples/existing-vpc.yaml");

/// New subnets in an existing VPC.
const LISTED: &str = "\
apiVersion: berth/v1
clusterName: listed
region: eu-west-1
vpc: { id: vpc-00000001 }
internetGateway: { id: igw-00000001 }
subnets:
  - { name: front, availabilityZone: eu-west-1a, instanceCIDR: 10.0.0.0/24 }
  - { name: back, availabilityZone: eu-west-1a, instanceCIDR: 10.0.1.0/24, private: true }
worker:
  nodePools: [{ name: main }]
";

fn read(text: &str, sets: &[&str]) -> Result<berth_model::Reading, berth_model::Diagnostics> {
    berth_model::read("f.yaml", text.as_bytes(), &sets.iter().map(ToString::to_string).collect::<Vec<_>>())
}

#[track_caller]
fn cluster(text: &str, sets: &[&str]) -> Cluster {
    read(text, sets).unwrap_or_else(|found| panic!("{sets:?}\n{found}")).cluster
}

#[track_caller]
fn preview(text: &str, sets: &[&str]) -> Rendered {
    berth_model::preview(&cluster(text, sets)).unwrap()
}

fn errors(text: &str, sets: &[&str]) -> Vec<Diagnostic> {
    let found = read(text, sets).err().map(|found| found.0).unwrap_or_default();
    found.into_iter().filter(|finding| finding.severity == Severity::Error).collect()
}

/// `code path` of each error.
fn faults(text: &str, sets: &[&str]) -> Vec<String> {
    errors(text, sets).iter().map(|error| format!("{} {}", error.code, error.path)).collect()
}

fn template(rendered: &Rendered, suffix: &str) -> Value {
    let stack = rendered.stacks.iter().find(|stack| stack.kind.suffix() == suffix).expect(suffix);
    serde_json::from_slice(&stack.template).unwrap()
}

fn properties(rendered: &Rendered, suffix: &str, resource: &str) -> Value {
    template(rendered, suffix)["Resources"][resource]["Properties"].clone()
}

fn spec(rendered: &Rendered, group: &str) -> NodeSpec {
    let group = rendered.groups.iter().find(|candidate| candidate.name == group).expect(group);
    bundle::unpack(&group.bundle, &group.bundle_digest).unwrap()
}

fn spec_json(rendered: &Rendered, group: &str) -> Value {
    serde_json::to_value(spec(rendered, group)).unwrap()
}

/// The suffixes of the stacks that differ, or that only one side has.
fn changed(before: &Rendered, after: &Rendered) -> String {
    let gone = before.stacks.iter().filter(|old| after.stacks.iter().all(|new| new.kind != old.kind));
    let new = after.stacks.iter().filter(|stack| !before.stacks.contains(stack));
    gone.chain(new).map(|stack| stack.kind.suffix()).collect::<Vec<_>>().join(" ")
}
