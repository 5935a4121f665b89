//! What the instance adds to its kubelet: limits, labels, registry credentials and the operator's hooks.

use berth_shared::{
    mount,
    partition::Partition,
    spec::{BIN_DIR, Node, Role, UnitCommand},
};
use serde_json::{Value, json};

use super::{Host, Inputs, capacity, path_line};
use crate::{
    claim, paths,
    step::{Action, File, StepId},
    unit::Service,
};

const CREDENTIAL_PROVIDERS: &str = "credential-providers.json";
const BEFORE: &str = "before-kubelet";
const AFTER: &str = "after-kubelet";

/// The node's role, with what follows from its instance filled in under the operator's settings.
pub fn tuned(inputs: Inputs<'_>) -> Role {
    let mut role = inputs.spec.role.clone();
    if let Some(node) = role.node_mut() {
        reserve(inputs, node);
        if node.tuning.aws_labels {
            label(inputs, node);
        }
        if node.tuning.ecr_credentials {
            for (name, value) in [("bin-dir", BIN_DIR.into()), ("config", paths::config(CREDENTIAL_PROVIDERS))] {
                node.kubelet_flags.entry(format!("image-credential-provider-{name}")).or_insert(value);
            }
        }
    }
    role
}

fn reserve(Inputs { facts, .. }: Inputs<'_>, node: &mut Node) {
    let computed = capacity::max_pods(facts, node.tuning.pods_take_vpc_addresses);
    let configured = node.kubelet_config.entry("maxPods").or_insert(computed.into()).as_u64();
    let flagged = node.kubelet_flags.get("max-pods").and_then(|pods| pods.parse().ok());
    let pods = flagged.or(configured).unwrap_or(computed.into());
    if let Value::Object(reserved) = node.kubelet_config.entry("kubeReserved").or_insert(json!({})) {
        reserved.entry("cpu").or_insert(format!("{}m", capacity::reserved_millicores(facts.cpus)).into());
        reserved.entry("memory").or_insert(format!("{}Mi", capacity::reserved_mib(facts.memory_mib, pods)).into());
        reserved.entry("ephemeral-storage").or_insert("1Gi".into());
    }
}

fn label(Inputs { spec, launch, facts, .. }: Inputs<'_>, node: &mut Node) {
    for (key, value) in [
        ("berth/cluster", Some(&spec.cluster_name)),
        ("berth/group", Some(&launch.group)),
        ("berth/image-id", facts.image_id.as_ref()),
        ("berth/lifecycle", facts.lifecycle.as_ref()),
        ("topology.k8s.aws/zone-id", facts.zone_id.as_ref()),
    ] {
        if let Some(value) = value {
            node.labels.entry(key.into()).or_insert_with(|| value.clone());
        }
    }
}

impl<'a> Host<'a> {
    /// For containerd and the kubelet, which need every mount, and the proxy.
    pub fn node_service(&self, service: Service) -> Service {
        let mounts = self.mount_points();
        self.proxied(mounts.iter().fold(service, |service, path| service.requires(&mount::unit_name(path))))
    }

    /// Which berth the node has is known only once it is claimed. The kubelet merges repeated `--node-labels`.
    pub fn kubelet_service(&self, service: Service) -> Service {
        let service = self.node_service(service);
        match self.inputs.spec.host.berth {
            None => service,
            Some(_) => service
                .line(format!("EnvironmentFile={}", claim::ENVIRONMENT))
                .expanded("--node-labels=berth/name=${BERTH_NAME}"),
        }
    }

    /// Services that are started from here on wait for the hook.
    pub fn before_kubelet(&mut self, needs: &[StepId]) {
        let hook = self.run_hook(BEFORE, needs);
        self.custom.extend(hook);
    }

    pub fn after_kubelet(&mut self, needs: &[StepId]) {
        self.run_hook(AFTER, needs);
    }

    pub(super) fn kubelet_files(&self) -> Vec<File> {
        let pulls_from_ecr = self.inputs.spec.role.node().is_some_and(|node| node.tuning.ecr_credentials);
        let providers = pulls_from_ecr.then(|| credential_providers(&self.inputs.facts.region));
        self.hooks().flat_map(|(name, script)| hook_files(name, script)).chain(providers).collect()
    }

    fn hooks(&self) -> impl Iterator<Item = (&'static str, &'a String)> + use<'a> {
        let tuning = self.inputs.spec.role.node().map(|node| &node.tuning).into_iter();
        let hooks = tuning.flat_map(|tuning| [(BEFORE, &tuning.before_kubelet), (AFTER, &tuning.after_kubelet)]);
        hooks.filter_map(|(name, script)| Some((name, script.as_ref()?)))
    }

    fn run_hook(&mut self, name: &str, needs: &[StepId]) -> Option<StepId> {
        self.hooks().find(|(hook, _)| *hook == name)?;
        let action = Action::RunCustomUnit { name: hook_unit(name), command: UnitCommand::Start };
        Some(self.when_prepared(format!("run {name} hook"), needs, action))
    }
}

fn hook_unit(name: &str) -> String {
    format!("berth-{name}.service")
}

fn hook_files(name: &str, script: &str) -> [File; 2] {
    let path = format!("{}/{name}", paths::HOOKS);
    let environments = [paths::PROXY_ENVIRONMENT, claim::ENVIRONMENT, paths::AWS_ENVIRONMENT];
    let unit = format!(
        "[Unit]\nDescription=The {name} hook\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={path}\n{}\n{}",
        path_line(),
        environments.map(|path| format!("EnvironmentFile=-{path}\n")).concat(),
    );
    [
        File::public(format!("{}/{}", paths::UNITS, hook_unit(name)), unit),
        File { mode: 0o700, ..File::public(path, script) },
    ]
}

/// The kubelet runs the program of the provider's name, from [`BIN_DIR`].
fn credential_providers(region: &str) -> File {
    let suffix = Partition::of(region).dns_suffix;
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1",
        "kind": "CredentialProviderConfig",
        "providers": [{
            "name": "berth-agent",
            "args": ["ecr-credentials"],
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "matchImages": [format!("*.dkr.ecr.*.{suffix}"), format!("*.dkr.ecr-fips.*.{suffix}"), "*.dkr-ecr.*.on.aws"],
            "defaultCacheDuration": "1h",
        }],
    });
    File::json(paths::config(CREDENTIAL_PROVIDERS), &config)
}
