//! The rights that nodes need, beyond what the Node authoriser gives them.

use serde_json::{Value, json};

use crate::step::Object;

/// Who the API server is when it calls a kubelet.
pub const KUBELET_CLIENT_USER: &str = "kube-apiserver-kubelet-client";

const API_GROUP: &str = "rbac.authorization.k8s.io";
const PROXY_ROLE: &str = "berth:kube-proxy";

pub fn objects() -> Vec<Object> {
    let approve = |kind| format!("system:certificates.k8s.io:certificatesigningrequests:{kind}");
    // kube-proxy runs as its node, which may already read Services and its own Node.
    let proxy_rules = json!({"rules": [
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
        {"apiGroups": ["networking.k8s.io"], "resources": ["servicecidrs"], "verbs": ["list", "watch"]},
        {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch", "update"]},
    ]});
    vec![
        object("ClusterRole", PROXY_ROLE, proxy_rules),
        binding(PROXY_ROLE, ("Group", "system:nodes"), PROXY_ROLE),
        binding("berth:kubelet-api", ("User", KUBELET_CLIENT_USER), "system:kubelet-api-admin"),
        binding("berth:request-certificate", ("Group", "system:bootstrappers"), "system:node-bootstrapper"),
        binding("berth:approve-first-certificate", ("Group", "system:bootstrappers"), &approve("nodeclient")),
        binding("berth:approve-renewal", ("Group", "system:nodes"), &approve("selfnodeclient")),
    ]
}

fn binding(name: &str, (kind, subject): (&str, &str), role: &str) -> Object {
    let body = json!({
        "roleRef": {"apiGroup": API_GROUP, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": API_GROUP, "kind": kind, "name": subject}],
    });
    object("ClusterRoleBinding", name, body)
}

fn object(kind: &str, name: &str, mut body: Value) -> Object {
    body["apiVersion"] = format!("{API_GROUP}/v1").into();
    body["kind"] = kind.into();
    body["metadata"] = json!({"name": name});
    Object { path: format!("/apis/{API_GROUP}/v1/{}s/{name}", kind.to_lowercase()), body }
}
