//! kube-aws's cluster.yaml, from v0.9.0 to v0.16.4, with its pool files and plugins.

mod cluster;
mod cluster_keys;
mod endpoints;
mod network;
mod plugin_keys;
mod plugins;
mod pools;
mod role_keys;
mod roles;
mod spot;
mod units;
mod values;

use super::{Converter, basics::text, flags::untaint_controllers};
use crate::{
    file::SCHEMA,
    read::tree::{Kind, Node, Path},
};

/// Whether it has a key that only kube-aws has, or the two that kube-aws could not do without.
pub fn recognises(root: &Node) -> bool {
    let is_theirs = |key: &str| cluster_keys::TOP.find(key).is_some() && SCHEMA["properties"].get(key).is_none();
    let has_their_keys = root.entries().iter().any(|(key, _)| is_theirs(key))
        || root.get("apiEndpoints").and(root.get("keyName").or(root.get("sshAuthorizedKeys"))).is_some();
    has_their_keys && root.child("apiVersion").is_none()
}

pub fn convert<'a>(documents: &'a [Node], native: &mut Node, converter: &mut Converter<'a>) {
    let (pool_files, clusters): (Vec<_>, Vec<_>) =
        documents.iter().partition(|root| root.child("nodePoolName").is_some());
    let source = converter.only(if clusters.is_empty() { pool_files.clone() } else { clusters });
    converter.map(source, &cluster_keys::TOP, &Path::default(), native);
    network::write_out(source, native, converter);
    endpoints::write_out(source, native, converter);
    roles::write_out(source, native, converter);
    pools::write_out(source, native, converter);
    cluster::write_out(source, native, converter);
    plugins::write_out(source, native, converter);
    for file in pool_files.into_iter().filter(|file| file.place != source.place) {
        converter.enter(file);
        pools::add_file(file, native, converter);
    }
    converter.enter(source);
    endpoints::let_nodes_in(native, converter);
    share_registration(native);
    untaint_controllers(native, converter);
    drop_empty_values(native);
}

/// The top-level `kubelet.flags` can give labels and taints to every node, which berth says for each group.
fn share_registration(native: &mut Node) {
    for key in ["nodeLabels", "taints"] {
        let Some(shared) = native.remove(key) else { continue };
        native.slot("controller", shared.place).entry(key, shared.place).absorb(&shared);
        native.each_mut("worker.nodePools").iter_mut().for_each(|pool| pool.entry(key, shared.place).absorb(&shared));
    }
}

/// Go cannot tell `""`, or 0 for some numbers, from an absent key, so kube-aws files use them for one.
fn drop_empty_values(node: &mut Node) {
    node.items_mut().iter_mut().for_each(drop_empty_values);
    let Kind::Map(entries) = &mut node.kind else { return };
    let is_file = entries.iter().any(|(key, _)| key == "path");
    for (key, value) in entries {
        match (key.as_str(), value.text()) {
            ("nodeLabels" | "instanceTags" | "config" | "flags" | "awsEnvironment" | "cloudformation", _) => {}
            ("content", _) if is_file => {}
            ("iops" | "instancePools" | "quotaBackendBytes" | "autoCompactionRetention", Some("0")) | (_, Some("")) => {
                value.kind = Kind::Null;
            }
            _ => drop_empty_values(value),
        }
    }
}

/// Whether the key is there and true.
fn is_on(map: &Node, dotted: &str) -> bool {
    map.get(dotted).and_then(Node::boolean) == Some(true)
}
