//! What controllers and workers share: containerd, the kubelet and kube-proxy.

use std::collections::BTreeMap;

use berth_shared::{
    pki::Authority,
    spec::{CNI_BIN_DIR, Join, Node, NodeGoal, Overrides, Role},
};
use serde_json::{Value, json};

use super::{
    Inputs, PlanError, control_plane,
    host::{Host, path_line},
    worker,
};
use crate::{
    facts::Facts,
    paths,
    step::{Action, Credential, File, Probe, StepId},
    unit::Service,
};

const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const SYSCTL_CONFIG: &str = "/etc/sysctl.d/90-berth.conf";
const KERNEL_UNIT: &str = "berth-kernel.service";

/// A node, and how its kubelet reaches the API.
pub struct Kubelet<'a> {
    pub node: &'a Node,
    /// The server, and the kubelet's own credential, which kube-proxy uses too.
    pub api: Probe,
    /// How a kubelet that has no certificate yet asks for one.
    pub bootstrap: Option<Probe>,
}

/// This instance's Node, and the API as its kubelet reaches it.
pub struct OwnNode {
    pub name: String,
    pub api: Probe,
}

/// `None` on an etcd member.
pub fn own_node(inputs: Inputs<'_>) -> Result<Option<OwnNode>, PlanError> {
    let kubelet = match &inputs.spec.role {
        Role::Etcd(_) => return Ok(None),
        Role::Controller(controller) => {
            Kubelet { node: &controller.node, api: control_plane::kubelet_api(inputs.spec), bootstrap: None }
        }
        Role::Worker(node) => worker::kubelet(inputs, node)?,
    };
    Ok(Some(OwnNode { name: kubelet.name(inputs.facts), api: kubelet.api }))
}

impl Kubelet<'_> {
    pub fn files(&self, host: &Host<'_>) -> Result<Vec<File>, PlanError> {
        let facts = host.inputs.facts;
        let containerd = host.node_service(containerd_service());
        let kubelet = host.kubelet_service(self.kubelet_service(facts));
        // A kubelet that bootstraps writes its own kubeconfig.
        let (name, api) = self.bootstrap.as_ref().map_or(("kubelet", &self.api), |api| ("bootstrap", api));
        let mut files = vec![
            containerd.file(),
            kubelet.file(),
            kernel_service(),
            File::public(SYSCTL_CONFIG, "net.ipv4.ip_forward = 1\n-net.bridge.bridge-nf-call-iptables = 1\n"),
            File::public(CONTAINERD_CONFIG, toml::to_string(&self.containerd_config())?),
            File::json(paths::config("kubelet.json"), &self.kubelet_config(facts)),
            kubeconfig(name, api),
        ];
        files.extend(super::vpc_cni::files(self.node));
        if !self.is_on_eks() {
            let config = paths::config("kube-proxy.json");
            files.extend([
                // It sets nf_conntrack_max before any rule of its own would load the module.
                Service::new("kube-proxy", "Kubernetes service proxy")
                    .wants("modprobe@nf_conntrack.service")
                    .flags([("config", &config)])
                    .file(),
                File::json(config, &self.proxy_config(facts)),
                kubeconfig("kube-proxy", &self.api),
            ]);
        }
        Ok(files)
    }

    /// What kube-proxy runs to program the kernel.
    pub fn programs(&self, facts: &Facts) -> Vec<&'static str> {
        if self.is_on_eks() {
            return Vec::new();
        }
        match self.proxy_config(facts)["mode"].as_str() {
            Some("nftables") => vec!["nft"],
            Some("ipvs") => vec!["ipset", "iptables"],
            _ => vec!["iptables"],
        }
    }

    /// Returns the step that sees the Node registered. Only kube-proxy needs the `roles`.
    pub fn run(&self, host: &mut Host<'_>, api_ready: &[StepId], roles: &[StepId]) -> StepId {
        let facts = host.inputs.facts;
        let runtime = host.start("containerd", &[]);
        host.before_kubelet(&[runtime]);
        // A kubelet that finds no API backs off for many seconds. A rebooted one has pods to run meanwhile.
        let kubelet = host.start("kubelet", &[vec![runtime], host.on_first_boot(api_ready)].concat());
        let probe = self.api.at(&format!("/api/v1/nodes/{}", self.name(facts)));
        let await_node = |goal| Action::AwaitNode { probe: probe.clone(), goal };
        let registered = host.plan.add("node registered", &[kubelet], await_node(NodeGoal::Registered));

        if !self.is_on_eks() {
            let config = self.proxy_config(facts);
            let address =
                config["healthzBindAddress"].as_str().unwrap_or("0.0.0.0:10256").replace("0.0.0.0", "127.0.0.1");
            let health =
                Probe { url: format!("http://{address}/livez"), authority: None, credential: Credential::None };
            host.serve("kube-proxy", &host.on_first_boot(&[&[registered], roles].concat()), health);
        }
        // Without it the node looks healthy, and `kubectl logs` fails.
        if host.is_first_boot()
            && self.node.join.has_signer()
            && self.kubelet_config(facts)["serverTLSBootstrap"] == true
        {
            let certificate = format!("{}/kubelet-server-current.pem", paths::KUBELET_PKI);
            host.plan.add("serving certificate", &[registered], Action::AwaitServingCertificate(certificate));
        }
        let joined = match self.node.wait_until {
            NodeGoal::Ready => host.plan.add("node ready", &[registered], await_node(NodeGoal::Ready)),
            NodeGoal::Registered => registered,
        };
        host.after_kubelet(&[joined]);
        registered
    }

    /// EKS runs its own kube-proxy, as pods.
    fn is_on_eks(&self) -> bool {
        matches!(self.node.join, Join::Eks { .. })
    }

    /// The name that the API knows this instance by, whatever its host name and its DHCP options.
    fn name(&self, facts: &Facts) -> String {
        match self.node.kubelet_flags.get("hostname-override") {
            Some(name) => name.clone(),
            None if self.is_on_eks() => private_dns_name(facts),
            None => facts.instance_id.clone(),
        }
    }

    fn kubelet_service(&self, facts: &Facts) -> Service {
        let mut flags = BTreeMap::from([
            ("config", paths::config("kubelet.json")),
            ("kubeconfig", kubeconfig_path("kubelet")),
            ("cert-dir", paths::KUBELET_PKI.into()),
            ("hostname-override", self.name(facts)),
            ("node-ip", facts.private_ip.to_string()),
            ("node-labels", self.labels(facts)),
        ]);
        if self.bootstrap.is_some() {
            flags.insert("bootstrap-kubeconfig", kubeconfig_path("bootstrap"));
        }
        if self.is_on_eks() {
            flags.insert("cloud-provider", "external".into());
        }
        Service::new("kubelet", "Kubernetes node agent")
            .wants("containerd.service")
            .wants(KERNEL_UNIT)
            .flags(flags)
            .flags(&self.node.kubelet_flags)
    }

    fn labels(&self, facts: &Facts) -> String {
        let mut labels = BTreeMap::from([
            ("node.kubernetes.io/instance-type", &facts.instance_type),
            ("topology.kubernetes.io/region", &facts.region),
            ("topology.kubernetes.io/zone", &facts.zone),
        ]);
        labels.extend(self.node.labels.iter().map(|(key, value)| (key.as_str(), value)));
        labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }

    fn kubelet_config(&self, facts: &Facts) -> Value {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {
                "anonymous": {"enabled": false},
                "webhook": {"enabled": true},
                "x509": {"clientCAFile": self.api.authority},
            },
            "authorization": {"mode": "Webhook"},
            "cgroupDriver": "systemd",
            "clusterDNS": [self.node.dns_service_ip],
            "clusterDomain": "cluster.local",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "providerID": format!("aws:///{}/{}", facts.zone, facts.instance_id),
            "registerWithTaints": self.node.taints,
            "resolvConf": facts.resolv_conf,
            "rotateCertificates": self.bootstrap.is_some(),
            "serverTLSBootstrap": self.node.join != Join::IamWithoutSigner,
        });
        overridden(config, &self.node.kubelet_config)
    }

    fn proxy_config(&self, facts: &Facts) -> Value {
        let config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": kubeconfig_path("kube-proxy")},
            "clusterCIDR": self.node.pod_cidr,
            "hostnameOverride": self.name(facts),
            "mode": "nftables",
        });
        overridden(config, &self.node.kube_proxy_config)
    }

    fn containerd_config(&self) -> Value {
        let config = json!({
            "version": 2,
            "plugins": {"io.containerd.grpc.v1.cri": {
                "cni": {"bin_dir": CNI_BIN_DIR},
                "containerd": {"runtimes": {"runc": {
                    "runtime_type": "io.containerd.runc.v2",
                    "options": {"SystemdCgroup": true},
                }}},
            }},
        });
        overridden(config, &self.node.containerd_config)
    }
}

/// As EC2 makes it. The metadata service's own answer ends in the DHCP domain, which may be another.
fn private_dns_name(facts: &Facts) -> String {
    let by_address = format!("ip-{}", facts.private_ip).replace('.', "-");
    let host = if facts.named_by_id { &facts.instance_id } else { &by_address };
    match facts.region.as_str() {
        "us-east-1" => format!("{host}.ec2.internal"),
        region => format!("{host}.{region}.compute.internal"),
    }
}

/// Pods need it and containerd does not, so the two start together.
fn kernel_service() -> File {
    let modules = "modprobe@overlay.service modprobe@br_netfilter.service";
    let content = format!(
        "[Unit]\nDescription=Kernel modules and settings for pods\nWants={modules}\nAfter={modules}\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/lib/systemd/systemd-sysctl {SYSCTL_CONFIG}\n"
    );
    File::public(format!("{}/{KERNEL_UNIT}", paths::UNITS), content)
}

fn containerd_service() -> Service {
    Service::new("containerd", "Container runtime")
        .notifies()
        .starts_beside(KERNEL_UNIT)
        .flags([("config", CONTAINERD_CONFIG)])
        .line(path_line())
        // Containers keep their own cgroups, and outlive a restart of the runtime.
        .line("Delegate=yes")
        .line("KillMode=process")
        .line("OOMScoreAdjust=-999")
        .line("TasksMax=infinity")
        // Containers inherit it. With systemd's soft limit of 1024, proxies and databases run out of files.
        .line("LimitNOFILE=1048576")
}

/// The API at `url`, as the holder of `credential`.
pub fn api(url: String, credential: Credential) -> Probe {
    Probe { url, authority: Some(paths::authority(Authority::Cluster)), credential }
}

pub fn kubeconfig_path(name: &str) -> String {
    paths::config(&format!("{name}.kubeconfig"))
}

pub fn kubeconfig(name: &str, api: &Probe) -> File {
    let user = match &api.credential {
        Credential::None => json!({}),
        Credential::Certificate(path) => json!({"client-certificate": path, "client-key": path}),
        Credential::Token(path) => json!({"tokenFile": path}),
        Credential::Iam { cluster, region } => json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": paths::AGENT,
            "args": ["token", format!("--cluster={cluster}"), format!("--region={region}")],
            "interactiveMode": "Never",
        }}),
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "berth", "cluster": {"server": api.url, "certificate-authority": api.authority}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": "berth", "user": name}}],
        "current-context": name,
    });
    File::json(kubeconfig_path(name), &config)
}

/// A JSON merge patch (RFC 7386).
fn overridden(mut config: Value, overrides: &Overrides) -> Value {
    json_patch::merge(&mut config, &overrides.clone().into());
    config
}
