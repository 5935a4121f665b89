//! The AWS cloud controller: it completes new Nodes, removes dead ones, and makes Services' load balancers.

use berth_shared::spec::{API_SERVER_PORT, RoleKind};
use serde_json::{Value, json};

use super::{CONTROL_PLANE, Setting, Unpinned, objects::*, rights};
use crate::{cluster::group::Group, file::CloudController};

const NAME: &str = "aws-cloud-controller-manager";
const CONFIG_DIR: &str = "/etc/cloud-controller";
/// By minor version, the latest patch that has an image: not every one does. 1.34.0 crashes on a Node whose instance
/// EC2 has forgotten.
const PATCHES: [(u32, u32); 5] = [(31, 9), (32, 8), (33, 4), (34, 3), (35, 2)];

pub fn amend(setting: &Setting<'_>, groups: &mut [Group]) {
    for group in groups {
        let is_controller = group.role.kind() == RoleKind::Controller;
        let Some(node) = group.role.node_mut() else { continue };
        node.kubelet_flags.entry("cloud-provider".into()).or_insert("external".into());
        if is_controller {
            node.labels.entry("node.kubernetes.io/exclude-from-external-load-balancers".into()).or_default();
            group.rights.extend(rights::cloud_controller(setting));
        }
    }
}

pub fn manifest(setting: &Setting<'_>, controller: &CloudController) -> Unpinned {
    let config = format!("[Global]\nKubernetesClusterID = {}\nRegion = {}\n", setting.name, setting.file.region);
    let anywhere = [
        rule("", "nodes", "get list watch patch update delete"),
        rule("", "services", "get list watch patch update"),
        rule("", "nodes/status services/status", "patch update"),
        rule("", "events", "create patch update"),
    ];
    let mut authentication = rule("", "configmaps", "get list watch");
    authentication["resourceNames"] = json!(["extension-apiserver-authentication"]);
    let mut lease = rule("coordination.k8s.io", "leases", "get update");
    lease["resourceNames"] = json!(["cloud-controller-manager"]);

    let mut objects = vec![service_account(NAME), config_map(NAME, json!({ "cloud.conf": config }))];
    objects.extend(grant("ClusterRole", NAME, &anywhere));
    objects.extend(grant("Role", NAME, &[authentication, rule("coordination.k8s.io", "leases", "create"), lease]));
    objects.push(workload("DaemonSet", NAME, NAME, pod(setting, controller)));
    Unpinned::own("cloud-controller", objects)
}

fn image(minor: u32) -> String {
    let patch = PATCHES.iter().find(|(known, _)| *known == minor).map_or(0, |(_, patch)| *patch);
    format!("registry.k8s.io/provider-aws/cloud-controller-manager:v1.{minor}.{patch}")
}

fn pod(setting: &Setting<'_>, controller: &CloudController) -> Value {
    let flags = [
        ("bind-address", "127.0.0.1"),
        ("cloud-config", &format!("{CONFIG_DIR}/cloud.conf")),
        ("cloud-provider", "aws"),
        ("cluster-name", &setting.name),
        ("configure-cloud-routes", "false"),
    ];
    let flags = flags.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let flags = literal(flags.into_iter().chain(controller.flags.entries.clone()));
    let mut environment = literal(setting.aws_environment());
    // Its own node's API server, so that it waits for neither kube-proxy nor the pod network.
    environment.insert("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into());
    environment.insert("KUBERNETES_SERVICE_PORT".into(), API_SERVER_PORT.to_string());
    let image = image(setting.minor);
    json!({
        "hostNetwork": true,
        "nodeSelector": { CONTROL_PLANE: "" },
        "tolerations": every_taint(),
        "priorityClassName": "system-node-critical",
        "serviceAccountName": NAME,
        "containers": [{
            "name": NAME,
            "image": controller.image.as_deref().unwrap_or(&image),
            "args": flags.iter().map(|(name, value)| format!("--{name}={value}")).collect::<Value>(),
            "env": environment.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect::<Value>(),
            "resources": { "requests": { "cpu": "100m", "memory": "60Mi" } },
            "securityContext": unprivileged(65534),
            "volumeMounts": [{ "name": "config", "mountPath": CONFIG_DIR, "readOnly": true }],
        }],
        "volumes": [{ "name": "config", "configMap": { "name": NAME } }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cluster::OLDEST_KUBERNETES, packages::KUBERNETES};

    #[test]
    fn each_kubernetes_that_berth_knows_gets_a_patched_controller_of_its_own_minor() {
        for minor in OLDEST_KUBERNETES.1..=KUBERNETES.1 + 1 {
            let image = image(minor);
            assert!(image.contains(&format!(":v1.{minor}.")) && !image.ends_with(".0"), "{image}");
        }
        assert!(image(99).ends_with(":v1.99.0"));
    }
}
