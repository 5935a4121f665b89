//! What a group's kubelets register with, and the overrides for their components.

use berth_shared::spec::{self, NodeGoal, Overrides, kubelet_may_set};
use serde_json::Value;

use super::{check_unique, network::Network};
use crate::{
    diagnostic::Severity,
    file::{ComponentOverrides, File, Nodes, PodNetwork, Taint},
    read::{findings::Findings, tree::Path},
};

const DEFAULT_DRAIN_SECONDS: u64 = 300;
const REMOVED_FROM_KUBELET: &str = "allow-privileged alsologtostderr api-servers cadvisor-port cni-bin-dir \
    cni-cache-dir cni-conf-dir container-runtime docker-disable-shared-pid docker-endpoint dynamic-config-dir \
    enable-custom-metrics experimental-allowed-unsafe-sysctls experimental-bootstrap-kubeconfig \
    experimental-check-node-capabilities-before-mount experimental-fail-swap-on experimental-nvidia-gpus \
    image-pull-progress-deadline keep-terminated-pod-volumes log-dir logtostderr network-plugin network-plugin-dir \
    network-plugin-mtu non-masquerade-cidr require-kubeconfig rkt-path rkt-stage1-image";

pub fn resolve(
    file: &File,
    network: &Network,
    nodes: &Nodes,
    taints: &[Taint],
    path: &Path,
    findings: &mut Findings<'_>,
) -> spec::Node {
    let (shared, own) = (&file.overrides, &nodes.node.overrides);
    check_overrides(own, path, findings);
    check_unique(taints.iter().map(|taint| (&taint.key, &taint.effect)), &path.at("taints"), "key", findings);
    for key in nodes.node.node_labels.entries.keys().filter(|key| !kubelet_may_set(key)) {
        let message = "a kubelet may not set this label on itself, and would refuse to start";
        let remedy = "use a prefix of your own, or node.kubernetes.io/";
        findings.error(&path.at("nodeLabels").at(key), "label", message, remedy);
    }
    let taint = |taint: &Taint| spec::Taint {
        key: taint.key.to_string(),
        value: taint.value.to_string(),
        effect: taint.effect.clone(),
    };
    spec::Node {
        pod_cidr: network.pod_cidr,
        dns_service_ip: network.dns_service_ip,
        labels: nodes.node.node_labels.entries.clone(),
        taints: taints.iter().map(taint).collect(),
        wait_until: match file.pod_network() {
            PodNetwork::None => NodeGoal::Registered,
            _ => NodeGoal::Ready,
        },
        join: spec::Join::default(),
        tuning: spec::Tuning {
            pods_take_vpc_addresses: file.pod_network() == PodNetwork::AmazonVpc,
            aws_labels: nodes.node.aws_node_labels,
            before_kubelet: nodes.node.hooks.before_kubelet.as_deref().map(script),
            after_kubelet: nodes.node.hooks.after_kubelet.as_deref().map(script),
            drain_seconds: drain_seconds(file, nodes, path, findings),
            ..spec::Tuning::default()
        },
        kubelet_flags: [shared, own]
            .iter()
            .flat_map(|layer| &layer.kubelet.flags.entries)
            .map(|(written, value)| (flag_name(written), value.clone()))
            .collect(),
        kubelet_config: merged(&shared.kubelet.config, &own.kubelet.config),
        kube_proxy_config: merged(&shared.kube_proxy.config, &own.kube_proxy.config),
        containerd_config: merged(&shared.containerd.config, &own.containerd.config),
    }
}

fn drain_seconds(file: &File, nodes: &Nodes, path: &Path, findings: &mut Findings<'_>) -> u64 {
    let own = nodes.node.drain_timeout.as_ref().map(|timeout| (timeout, path.at("drainTimeout")));
    let shared = file.host.drain_timeout.as_ref().map(|timeout| (timeout, Path::of("drainTimeout")));
    let Some((timeout, path)) = own.or(shared) else { return DEFAULT_DRAIN_SECONDS };
    if timeout.seconds() > berth_shared::drain::LONGEST_SECONDS {
        findings.error(&path, "range", "is out of range", "give PT0S to PT1H");
    }
    timeout.seconds()
}

/// With a `#!` line, and without the carriage returns that would spoil it.
fn script(text: &str) -> String {
    let first = if text.starts_with("#!") { "" } else { "#!/bin/bash -e\n" };
    format!("{first}{}", text.replace("\r\n", "\n"))
}

/// Kubernetes reads an underscore as a hyphen.
pub fn flag_name(written: &str) -> String {
    written.replace('_', "-")
}

pub fn is_removed_from_kubelet(flag: &str) -> bool {
    REMOVED_FROM_KUBELET.split(' ').any(|removed| removed == flag)
}

pub fn check_overrides(overrides: &ComponentOverrides, path: &Path, findings: &mut Findings<'_>) {
    for (written, value) in &overrides.kubelet.flags.entries {
        let path = path.at("kubelet").at("flags").at(written);
        match flag_name(written).as_str() {
            flag if is_removed_from_kubelet(flag) || flag == "cloud-provider" && value == "aws" => {
                let message = "Kubernetes has removed this, and the kubelet would not start";
                findings.error(&path, "removed", message, "remove it");
            }
            "node-labels" => findings.error(&path, "reserved", "berth sets this from nodeLabels", "use nodeLabels"),
            "register-with-taints" => findings.error(&path, "reserved", "berth sets this from taints", "use taints"),
            "hostname-override" => {
                findings.error(
                    &path,
                    "reserved",
                    "a node has the name that its instance proves, and no other",
                    "remove it",
                );
            }
            _ => {}
        }
    }
    check_quoting(&overrides.kubelet.config, &path.at("kubelet").at("config"), findings);
    check_quoting(&overrides.kube_proxy.config, &path.at("kubeProxy").at("config"), findings);
    let path = path.at("containerd").at("config");
    for (key, value) in &overrides.containerd.config {
        if key == "version" && *value != 2 {
            findings.error(&path.at(key), "reserved", "berth writes version 2 of containerd's format", "remove it");
        }
        check_toml(value, false, &path.at(key), findings);
    }
}

/// These components refuse `maxPods: "60"`. Deeper down, as in `cpu: "1"`, a quoted number is usual.
fn check_quoting(config: &Overrides, path: &Path, findings: &mut Findings<'_>) {
    for (key, value) in config {
        match value {
            Value::String(text) if text.parse::<i64>().is_ok() || text.parse::<bool>().is_ok() => {
                let (message, remedy) = ("is in quotes, so it stays text", "drop them if it is a number or a boolean");
                findings.add(Severity::Warning, &path.at(key), "quoted", message, remedy);
            }
            Value::Object(gates) if key == "featureGates" => check_quoting(gates, &path.at(key), findings),
            _ => {}
        }
    }
}

/// A null in a map removes a key and never reaches the file. Inside a list it would have to be written.
fn check_toml(value: &Value, in_list: bool, path: &Path, findings: &mut Findings<'_>) {
    match value {
        Value::Null if in_list => findings.error(path, "toml", "TOML has no null", "remove it, or give it a value"),
        Value::Number(number) if number.is_u64() && !number.is_i64() => {
            findings.error(path, "toml", "is too large for a TOML integer", "keep it below 2^63");
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| check_toml(item, true, &path.at(index), findings));
        }
        Value::Object(map) => map.iter().for_each(|(key, item)| check_toml(item, in_list, &path.at(key), findings)),
        _ => {}
    }
}

/// Nulls stay, for the agent to apply to what it generates.
pub fn merged(under: &Overrides, over: &Overrides) -> Overrides {
    let mut result = under.clone();
    for (key, value) in over {
        let value = match (under.get(key), value) {
            (Some(Value::Object(under)), Value::Object(over)) => Value::Object(merged(under, over)),
            _ => value.clone(),
        };
        result.insert(key.clone(), value);
    }
    result
}
