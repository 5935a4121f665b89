//! The operator's own flags: those that a component would not start with are refused.

use std::collections::BTreeMap;

use crate::{
    cluster::node::flag_name,
    file::text::{FlagName, FlagValue, TextMap},
    read::{findings::Findings, tree::Path},
};

pub type Flags = BTreeMap<String, String>;

/// Flags of older clusters. Kubernetes has removed each, or what it was for.
const REMOVED_EVERYWHERE: &str = "address port alsologtostderr log-dir log-file logtostderr stderrthreshold";
const REMOVED_FROM_API_SERVER: &str = "admission-control basic-auth-file cloud-config cloud-provider \
    enable-swagger-ui etcd-quorum-read experimental-bootstrap-token-auth experimental-encryption-provider-config \
    insecure-bind-address insecure-port kubelet-https master-service-namespace repair-malformed-updates \
    service-account-api-audiences target-ram-mb tls-ca-file";
const REMOVED_FROM_CONTROLLER_MANAGER: &str = "cloud-config cloud-provider deleting-pods-burst deleting-pods-qps \
    enable-taint-manager experimental-cluster-signing-duration horizontal-pod-autoscaler-downscale-delay \
    horizontal-pod-autoscaler-upscale-delay horizontal-pod-autoscaler-use-rest-clients \
    insecure-experimental-approve-all-kubelet-csrs-for-group pod-eviction-timeout";
const REMOVED_FROM_SCHEDULER: &str = "algorithm-provider hard-pod-affinity-symmetric-weight lock-object-name \
    lock-object-namespace policy-config-file policy-configmap policy-configmap-namespace scheduler-name \
    use-legacy-policy-config";

/// Flags whose value is that of a key.
const SAME_AS_KEY: [(&str, &str); 13] = [
    ("audit-log-maxage", "apiServer.auditLog.maxAge"),
    ("audit-log-maxbackup", "apiServer.auditLog.maxBackup"),
    ("audit-log-maxsize", "apiServer.auditLog.maxSize"),
    ("audit-log-path", "apiServer.auditLog.path"),
    ("oidc-client-id", "apiServer.oidc.clientId"),
    ("oidc-groups-claim", "apiServer.oidc.groupsClaim"),
    ("oidc-groups-prefix", "apiServer.oidc.groupsPrefix"),
    ("oidc-issuer-url", "apiServer.oidc.issuerUrl"),
    ("oidc-username-claim", "apiServer.oidc.usernameClaim"),
    ("oidc-username-prefix", "apiServer.oidc.usernamePrefix"),
    ("service-account-issuer", "serviceAccountIssuer.url"),
    ("service-cluster-ip-range", "serviceCIDR"),
    ("cluster-cidr", "podCIDR"),
];

/// Flags whose value is made from a key.
const MADE_FROM_KEY: [(&str, &str); 5] = [
    ("authentication-token-webhook-config-file", "apiServer.tokenWebhook"),
    ("authentication-token-webhook-version", "apiServer.tokenWebhook.reviewVersion"),
    ("disable-admission-plugins", "apiServer.admission.disable"),
    ("enable-admission-plugins", "apiServer.admission.enable"),
    ("token-auth-file", "apiServer.staticTokens"),
];

/// Flags that may be given where the key is not.
const INSTEAD_OF_KEY: [(&str, &str); 3] = [
    ("audit-policy-file", "apiServer.auditLog.policy"),
    ("authentication-token-webhook-cache-ttl", "apiServer.tokenWebhook.cacheTTL"),
    ("oidc-ca-file", "apiServer.oidc.certificateAuthority"),
];
/// The boot's own checks, or the data already in etcd, rest on these.
const FIXED: [&str; 3] = ["etcd-prefix", "etcd-servers", "secure-port"];

pub fn key_with_value_of(flag: &str) -> Option<&'static str> {
    SAME_AS_KEY.iter().find(|(name, _)| *name == flag).map(|(_, key)| *key)
}

/// `component` is its key in the file, such as `apiServer`.
pub fn removed_flag(component: &str, name: &str) -> bool {
    let own = match component {
        "apiServer" => REMOVED_FROM_API_SERVER,
        "controllerManager" => REMOVED_FROM_CONTROLLER_MANAGER,
        _ => REMOVED_FROM_SCHEDULER,
    };
    own.split(' ').chain(REMOVED_EVERYWHERE.split(' ')).any(|flag| flag == name)
}

/// The component's flags, with the cluster's feature gates before its own.
pub fn resolve(
    component: &str,
    given: Option<&TextMap<FlagName, FlagValue>>,
    gates: &BTreeMap<String, bool>,
    findings: &mut Findings<'_>,
) -> Flags {
    let mut flags = Flags::new();
    for (written, value) in given.iter().flat_map(|given| &given.entries) {
        let (name, path) = (flag_name(written), Path::of(component).at("flags").at(written));
        if removed_flag(component, &name) {
            findings.error(&path, "removed", "Kubernetes has removed this flag, or what it was for", "remove it");
        } else if let Some((_, key)) = SAME_AS_KEY.iter().chain(&MADE_FROM_KEY).find(|(flag, _)| *flag == name) {
            findings.error(&path, "reserved", format!("berth sets this from {key}"), format!("use {key}"));
        } else if let Some((_, key)) =
            INSTEAD_OF_KEY.iter().find(|(flag, key)| *flag == name && findings.is_given(&Path::of(key)))
        {
            findings.error(&path, "conflict", format!("sets the same as {key}"), "remove one of them");
        } else if FIXED.contains(&name.as_str()) {
            findings.error(&path, "reserved", "berth depends on its own value for this", "remove it");
        } else if name == "authorization-mode"
            && !["Node", "RBAC"].iter().all(|it| value.split(',').any(|mode| mode == *it))
        {
            findings.error(
                &path,
                "reserved",
                "lacks Node or RBAC, which nodes and add-ons need",
                "start it with Node,RBAC",
            );
        }
        flags.insert(name, value.clone());
    }
    // Of two values for one gate, the later wins.
    let shared = gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}"));
    let all: Vec<_> = shared.chain(flags.remove("feature-gates")).collect();
    if !all.is_empty() {
        flags.insert("feature-gates".into(), all.join(","));
    }
    flags
}
