//! Values that kube-aws writes in another form than berth does.

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_shared::spec::kubelet_may_set;
use serde_json::{Map, Value, json};

use super::text;
use crate::{
    import::{
        Verdict,
        flags::{enable, put_flags, put_gates},
        is_off,
    },
    read::{
        tree::{Kind, Node},
        yaml,
    },
};

const NOT_A_MAP: Verdict = Verdict::Invalid("takes a map");

fn is_map(node: &Node) -> bool {
    matches!(node.kind, Kind::Map(_) | Kind::Null)
}

fn is_list(node: &Node) -> bool {
    matches!(node.kind, Kind::List(_) | Kind::Null)
}

pub fn rename(node: &Node, to: &str, native: &mut Node) -> Verdict {
    native.put(to, node.clone());
    Verdict::Translated(format!("is now {to}"))
}

/// The YAML or JSON that a text holds.
pub fn embedded(node: &Node) -> Option<Node> {
    yaml::value(short_text(node)?, &mut Vec::new()).ok().map(|value| value.placed(node.place))
}

/// A tree takes many times the memory of its text, and none of those that are embedded in a value is large.
fn short_text(node: &Node) -> Option<&str> {
    node.text().filter(|text| text.len() <= 16 << 10)
}

/// Route 53 takes capitals and a final dot, and a certificate does not.
pub fn host_name(written: &str) -> String {
    written.trim_end_matches('.').to_ascii_lowercase()
}

/// Takes Route 53's prefix off the id of the map's `hostedZone`.
pub fn bare_zone_id(map: &mut Node) {
    if let Some(zone) = map.get_mut("hostedZone.id")
        && let Some(id) = zone.text().and_then(|id| id.strip_prefix("/hostedzone/"))
    {
        *zone = Node::plain(zone.place, id);
    }
}

pub fn id_from_function(node: &Node, native: &mut Node) -> Verdict {
    match embedded(node).filter(|function| !function.entries().is_empty()) {
        Some(function) => native.put("idFromFn", function),
        None if is_off(node) => return Verdict::Unused,
        None => return Verdict::Invalid("takes a CloudFormation function, as a JSON object in quotes"),
    }
    Verdict::Translated("is now a map, not JSON text".into())
}

pub fn aws_environment(node: &Node, native: &mut Node) -> Verdict {
    for (name, value) in node.entries() {
        let Some(expression) = short_text(value).and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
            return Verdict::Invalid("takes a CloudFormation expression for each name, as JSON text");
        };
        *native.slot("awsEnvironment", node.place).entry(name, value.place) = Node::from_json(value.place, &expression);
    }
    if is_map(node) { Verdict::Translated("is now awsEnvironment, with maps for JSON text".into()) } else { NOT_A_MAP }
}

/// kube-aws reads an integer: octal with a leading zero, and otherwise decimal.
pub fn permissions(node: &Node, native: &mut Node) -> Verdict {
    match node.number().filter(|_| node.text().is_some_and(|text| !text.starts_with('0'))) {
        Some(mode) if mode <= 0o777 => {
            native.put("permissions", Node::plain(node.place, format!("0{mode:o}")));
            Verdict::Translated(format!("is decimal, so the mode is 0{mode:o}"))
        }
        _ => {
            native.put("permissions", node.clone());
            Verdict::Carried
        }
    }
}

pub fn unit_text(node: &Node, native: &mut Node) -> Verdict {
    native.put("content", node.clone());
    let gone = ["docker", "bin/rkt", "/home/core", "coreos", "cfn-etcd-environment", "/etc/kubernetes/ssl"];
    let used: Vec<_> = gone.into_iter().filter(|name| node.text().is_some_and(|text| text.contains(name))).collect();
    if used.is_empty() {
        return Verdict::Carried;
    }
    Verdict::Differs(format!("is carried, but relies on what berth's nodes do not have: {}", used.join(", ")))
}

/// A label with no value is an empty one.
pub fn node_labels(node: &Node, native: &mut Node) -> Verdict {
    let (kept, refused): (Vec<_>, Vec<_>) = node.entries().iter().partition(|(key, _)| kubelet_may_set(key));
    for (key, value) in kept {
        let value = if value.is_null() { Node::quoted(value.place, "") } else { value.clone() };
        *native.slot("nodeLabels", node.place).entry(key, node.place) = value;
    }
    let refused: Vec<_> = refused.iter().map(|(key, _)| key.as_str()).collect();
    match refused.as_slice() {
        _ if !is_map(node) => NOT_A_MAP,
        [] => Verdict::Carried,
        _ => Verdict::Differs(format!("loses the labels that a kubelet may no longer set: {}", refused.join(", "))),
    }
}

pub fn aws_node_labels(node: &Node, native: &mut Node) -> Verdict {
    native.put("awsNodeLabels", node.clone());
    Verdict::Replaced("is now awsNodeLabels, whose labels are berth's own: change selectors on kube-aws.coreos.com/")
}

pub fn feature_gates(node: &Node, native: &mut Node) -> Verdict {
    let gates = node.entries().iter().map(|(gate, state)| Some((gate.clone(), state.boolean()?)));
    match gates.collect::<Option<Vec<_>>>().filter(|_| is_map(node)) {
        Some(gates) => put_gates(gates, "kubelet.config.featureGates", node, native),
        None => Verdict::Invalid("takes a map of true or false"),
    }
}

pub fn flags(component: &str, node: &Node, native: &mut Node) -> Verdict {
    let flag = |item: &Node| Some((item.name()?.trim_start_matches('-').to_owned(), item.child("value")?.clone()));
    match node.items().iter().map(flag).collect::<Option<Vec<_>>>().filter(|_| is_list(node)) {
        Some(flags) if flags.iter().any(|(_, value)| value.text().is_some_and(|text| text.contains("{{"))) => {
            Verdict::Unsupported("Go templates, which a flag's value holds: write the value out")
        }
        Some(flags) => put_flags(component, flags, native),
        None => Verdict::Invalid("takes a list of name and value"),
    }
}

pub fn kubelet_options(node: &Node, native: &mut Node) -> Verdict {
    // In kube-aws these went into a unit, where `$` was expanded.
    let line = if node.is_null() { Some("") } else { node.text().filter(|text| !text.contains('$')) };
    let invalid = Verdict::Invalid("takes flags of the form --name=value, with no variables");
    let Some(words) = line.and_then(shlex::split) else { return invalid };
    let (mut words, mut flags) = (words.iter().map(String::as_str).peekable(), Vec::new());
    while let Some(word) = words.next() {
        let verbosity = word.strip_prefix('-').filter(|flag| *flag == "v" || flag.starts_with("v="));
        let Some(flag) = word.strip_prefix("--").or(verbosity) else { return invalid };
        let apart =
            || (flag, words.next_if(|next| !next.starts_with("--") && !next.starts_with("-v")).unwrap_or("true"));
        let (name, value) = flag.split_once('=').unwrap_or_else(apart);
        flags.push((name.to_owned(), Node::quoted(node.place, value)));
    }
    put_flags("kubelet", flags, native)
}

pub fn reserved(to: &str, node: &Node, native: &mut Node) -> Verdict {
    let pairs =
        node.text().and_then(|list| list.split(',').map(|pair| pair.split_once('=')).collect::<Option<Vec<_>>>());
    match pairs {
        _ if is_off(node) => return Verdict::Unused,
        None => return Verdict::Invalid("takes a list such as cpu=100m,memory=100Mi"),
        Some(pairs) => pairs.into_iter().for_each(|(name, amount)| {
            *native.slot(to, node.place).entry(name.trim(), node.place) = Node::quoted(node.place, amount.trim());
        }),
    }
    Verdict::Translated(format!("is now {to}"))
}

pub fn managed_policies(node: &Node, native: &mut Node) -> Verdict {
    let arns = node.items().iter().map(|policy| policy.child("arn")).collect::<Option<Vec<_>>>();
    let Some(arns) = arns.filter(|_| is_list(node)) else { return Verdict::Invalid("takes a list of `arn: …`") };
    arns.into_iter().for_each(|arn| native.push("iam.managedPolicies", arn.clone()));
    Verdict::Translated("is now iam.managedPolicies".into())
}

pub fn instance_types(node: &Node, pool: &mut Node) -> Verdict {
    node.items().iter().for_each(|name| pool.push("instanceTypes", Node::map(name.place, [("name", name.clone())])));
    if is_list(node) { Verdict::Translated("is now instanceTypes".into()) } else { Verdict::Invalid("takes a list") }
}

pub fn spot_price(node: &Node, pool: &mut Node) -> Verdict {
    if is_off(node) { Verdict::Unused } else { rename(node, "spot.maxPrice", pool) }
}

pub fn rolling_strategy(node: &Node, native: &mut Node) -> Verdict {
    const KEY: &str = "nodePoolRollingStrategy";
    match node.text() {
        Some("Parallel" | "Sequential") => {
            native.put(KEY, node.clone());
            Verdict::Carried
        }
        Some("AvailabilityZone") => {
            native.put(KEY, Node::plain(node.place, "Sequential"));
            Verdict::Differs("is now Sequential: pools roll one at a time, not a zone at a time".into())
        }
        _ if is_off(node) => Verdict::Unused,
        _ => Verdict::Replaced("is no strategy, and is passed over as it was in kube-aws"),
    }
}

pub fn batch_size(node: &Node, pool: &mut Node) -> Verdict {
    if node.number() == Some(1) { Verdict::Unused } else { rename(node, "autoScalingGroup.maxBatchSize", pool) }
}

pub fn drain_timeout(node: &Node, native: &mut Node) -> Verdict {
    match node.number() {
        _ if is_off(node) => Verdict::Unused,
        Some(minutes) => rename(&Node::plain(node.place, format!("PT{minutes}M")), "drainTimeout", native),
        None => Verdict::Invalid("takes a number of minutes"),
    }
}

pub fn dns_replicas(node: &Node, native: &mut Node) -> Verdict {
    if node.number() == Some(2) { Verdict::Unused } else { rename(node, "addons.coredns.replicas", native) }
}

pub fn autoscaler_bounds(node: &Node, pool: &mut Node) -> Verdict {
    if is_off(node) {
        return Verdict::Unused;
    }
    pool.put("autoscaler", Node::empty_map(node.place));
    for key in ["minSize", "maxSize"] {
        node.child(key).into_iter().for_each(|size| pool.put(&format!("autoScalingGroup.{key}"), size.clone()));
    }
    Verdict::Translated("is now autoscaler, with the bounds in autoScalingGroup".into())
}

pub fn gpu(node: &Node, pool: &mut Node) -> Verdict {
    pool.put("gpu", node.clone());
    Verdict::Replaced("is now gpu, which also taints the nodes: pods need to tolerate nvidia.com/gpu")
}

pub fn namespace_labels(node: &Node, native: &mut Node) -> Verdict {
    let label = |(key, value): &(String, Node)| (key.clone(), value.text().unwrap_or_default().into());
    let labels: Map<String, Value> = node.entries().iter().map(label).collect();
    if labels.is_empty() {
        return if is_map(node) { Verdict::Unused } else { NOT_A_MAP };
    }
    let object =
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "kube-system", "labels": labels } });
    let content = crate::read::write::yaml(&object, node);
    let fields = [("name", "kube-system-labels"), ("content", &content)];
    native.push("manifests", Node::map(node.place, fields.map(|(key, text)| (key, Node::quoted(node.place, text)))));
    Verdict::Translated("is now manifests.kube-system-labels".into())
}

pub fn admit(plugin: &str, node: &Node, native: &mut Node) -> Verdict {
    enable(native, "apiServer.admission.enable", Node::plain(node.place, plugin));
    Verdict::Translated("is now in apiServer.admission.enable".into())
}

pub fn pod_security(node: &Node, native: &mut Node) -> Verdict {
    native.put("apiServer.podSecurity", Node::constant(node.place, "{ audit: baseline, warn: baseline }"));
    Verdict::Replaced(
        "Kubernetes removed it: apiServer.podSecurity warns of privileged pods, and its `enforce` refuses them",
    )
}

pub fn event_limits(node: &Node, native: &mut Node) -> Verdict {
    match embedded(node).filter(|limits| !limits.items().is_empty()) {
        Some(limits) => rename(&limits, "apiServer.admission.eventRateLimit", native),
        None => Verdict::Invalid("takes text that holds a YAML list of limits"),
    }
}

pub fn audit_path(node: &Node, native: &mut Node) -> Verdict {
    let path = if node.text() == Some("/dev/stdout") { Node::quoted(node.place, "-") } else { node.clone() };
    rename(&path, "apiServer.auditLog.path", native)
}

/// The kubeconfig may hold a secret, which stays out of the cluster file.
pub fn webhook(node: &Node, native: &mut Node) -> Verdict {
    let decode = |text: &str| {
        let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
        Some(Node::quoted(node.place, String::from_utf8(bytes).ok()?))
    };
    let config = node.text().and_then(decode).as_ref().and_then(embedded);
    let Some((config, url)) =
        config.as_ref().and_then(|config| Some((config, config.given("clusters.0.cluster.server")?)))
    else {
        return Verdict::Invalid("takes a kubeconfig that names a server, in base64");
    };
    let webhook = native.slot("apiServer.tokenWebhook", node.place);
    webhook.put("url", url.clone());
    if let Some(authority) = text(config, "clusters.0.cluster.certificate-authority-data").and_then(decode) {
        webhook.put("certificateAuthority", authority);
    }
    let has = |key: &str| config.given(&format!("users.0.user.{key}")).is_some();
    let credentials = [("token", "token"), ("client-key", "certificate"), ("client-key-data", "certificate")];
    if let Some((_, credential)) = credentials.into_iter().find(|(key, _)| has(key)) {
        webhook.put("credential", Node::plain(node.place, credential));
        return Verdict::Replaced(
            "is now apiServer.tokenWebhook, less its secret: seal that with berth credentials --webhook FILE",
        );
    }
    if config.given("clusters.0.cluster.certificate-authority").is_some() {
        return Verdict::Replaced(
            "names its CA by a path: put the PEM text in apiServer.tokenWebhook.certificateAuthority",
        );
    }
    Verdict::Translated("is now apiServer.tokenWebhook".into())
}
