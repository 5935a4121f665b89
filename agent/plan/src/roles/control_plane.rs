//! The units, certificates and secrets of the API server, the controller manager and the scheduler.

use std::net::Ipv4Addr;

use berth_shared::{
    pki::{Authority, Leaf, Usage},
    sealed::{ENCRYPTION_KEY, SERVICE_ACCOUNT_KEY},
    spec::{API_SERVER_PORT, Controller},
};

use super::{
    Inputs,
    node::{api, kubeconfig, kubeconfig_path},
    rbac::KUBELET_CLIENT_USER,
};
use crate::{
    facts::Facts,
    paths,
    step::{Action, Certificate, Credential, File, Probe, SecretFile, SecretForm},
    unit::Service,
};

// These name both a program and its certificate.
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";
pub const KUBELET: &str = "kubelet";

pub const ADMIN: &str = "admin";
pub const ETCD_CLIENT: &str = "etcd-client";
const KUBELET_CLIENT: &str = "kubelet-client";
const FRONT_PROXY_CLIENT: &str = "front-proxy-client";

const ENCRYPTION_CONFIG: &str = "encryption.json";
const SIGNING_ENVIRONMENT: &str = "/run/berth/signing.env";

pub fn local_api(identity: &str) -> Probe {
    api(format!("https://127.0.0.1:{API_SERVER_PORT}"), Credential::Certificate(paths::leaf(identity)))
}

pub fn health(port: u16) -> Probe {
    api(format!("https://127.0.0.1:{port}/healthz"), Credential::None)
}

pub fn files(inputs: Inputs<'_>, controller: &Controller) -> Vec<File> {
    let services = [
        api_server(inputs.facts, controller),
        controller_manager(&inputs.spec.cluster_name, controller),
        component(SCHEDULER, "Kubernetes scheduler"),
    ];
    let kubeconfigs = [ADMIN, CONTROLLER_MANAGER, SCHEDULER].map(|name| kubeconfig(name, &local_api(name)));
    services.map(Service::file).into_iter().chain(kubeconfigs).collect()
}

pub fn secrets() -> Vec<SecretFile> {
    let secret = |file, asset: &str, form| SecretFile { path: paths::secret(file), asset: asset.into(), form };
    vec![
        secret(SERVICE_ACCOUNT_KEY, SERVICE_ACCOUNT_KEY, SecretForm::Plain),
        secret(ENCRYPTION_CONFIG, ENCRYPTION_KEY, SecretForm::EncryptionConfig),
    ]
}

/// The CA key never touches a disk. After a reboot the controller manager runs without it, signing
/// nothing, until KMS answers.
pub fn signing() -> Action {
    let asset = Authority::Cluster.key_asset();
    let key = format!("{}/{asset}", paths::RUN);
    let certificate = paths::authority(Authority::Cluster);
    let flags = format!("SIGNING_FLAGS=--cluster-signing-cert-file={certificate} --cluster-signing-key-file={key}\n");
    Action::Equip {
        unit: Service::name_of(CONTROLLER_MANAGER),
        secrets: vec![SecretFile { path: key, asset, form: SecretForm::Plain }],
        environment: File::public(SIGNING_ENVIRONMENT, flags),
    }
}

pub fn certificates(facts: &Facts, controller: &Controller, api_host: &str) -> Vec<Certificate> {
    let service_ip = Ipv4Addr::from_bits(controller.service_cidr.network().to_bits() + 1);
    let in_cluster =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let mut hosts: Vec<String> = in_cluster.into_iter().chain(["localhost", api_host]).map(Into::into).collect();
    hosts.extend([Ipv4Addr::LOCALHOST, service_ip, facts.private_ip].map(|ip| ip.to_string()));
    hosts.extend(controller.api_names.iter().cloned());

    let local = |program| {
        let user = format!("system:{program}");
        Leaf { hosts: vec!["127.0.0.1".into()], usage: Usage::Both, ..Leaf::client(&user, None) }
    };
    let node = format!("system:node:{}", facts.instance_id);
    [
        (API_SERVER, Authority::Cluster, Leaf { hosts, usage: Usage::Server, ..Leaf::client(API_SERVER, None) }),
        (CONTROLLER_MANAGER, Authority::Cluster, local(CONTROLLER_MANAGER)),
        (SCHEDULER, Authority::Cluster, local(SCHEDULER)),
        (KUBELET, Authority::Cluster, Leaf::client(&node, Some("system:nodes"))),
        (ADMIN, Authority::Cluster, Leaf::client("berth-agent", Some("system:masters"))),
        (KUBELET_CLIENT, Authority::Cluster, Leaf::client(KUBELET_CLIENT_USER, None)),
        (FRONT_PROXY_CLIENT, Authority::FrontProxy, Leaf::client(FRONT_PROXY_CLIENT, None)),
        (ETCD_CLIENT, Authority::EtcdClient, Leaf::client(API_SERVER, None)),
    ]
    .map(|(name, authority, leaf)| Certificate { path: paths::leaf(name), authority, leaf, names_berth: false })
    .into()
}

fn api_server(facts: &Facts, controller: &Controller) -> Service {
    serving(API_SERVER, "Kubernetes API server")
        .flags([
            ("advertise-address", facts.private_ip.to_string()),
            ("secure-port", API_SERVER_PORT.to_string()),
            ("service-cluster-ip-range", controller.service_cidr.to_string()),
            ("encryption-provider-config", paths::secret(ENCRYPTION_CONFIG)),
            ("etcd-cafile", paths::authority(Authority::Etcd)),
            ("etcd-certfile", paths::leaf(ETCD_CLIENT)),
            ("etcd-keyfile", paths::leaf(ETCD_CLIENT)),
            ("kubelet-client-certificate", paths::leaf(KUBELET_CLIENT)),
            ("kubelet-client-key", paths::leaf(KUBELET_CLIENT)),
            ("proxy-client-cert-file", paths::leaf(FRONT_PROXY_CLIENT)),
            ("proxy-client-key-file", paths::leaf(FRONT_PROXY_CLIENT)),
            ("service-account-key-file", paths::secret(SERVICE_ACCOUNT_KEY)),
            ("service-account-signing-key-file", paths::secret(SERVICE_ACCOUNT_KEY)),
        ])
        .flags([
            ("allow-privileged", "true"),
            ("authorization-mode", "Node,RBAC"),
            ("enable-admission-plugins", "NodeRestriction"),
            ("enable-bootstrap-token-auth", "true"),
            ("kubelet-preferred-address-types", "InternalIP"),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
            ("requestheader-group-headers", "X-Remote-Group"),
            ("requestheader-username-headers", "X-Remote-User"),
            ("service-account-issuer", "https://kubernetes.default.svc.cluster.local"),
            // Otherwise open watches hold up every shutdown for a minute.
            ("shutdown-send-retry-after", "true"),
        ])
        .expanded("--etcd-servers=${ETCD_SERVERS}")
        .line(format!("EnvironmentFile={}", paths::ETCD_SERVERS_ENVIRONMENT))
}

fn controller_manager(cluster_name: &str, controller: &Controller) -> Service {
    component(CONTROLLER_MANAGER, "Kubernetes controller manager")
        .flags([
            ("allocate-node-cidrs", "true".into()),
            ("cluster-cidr", controller.node.pod_cidr.to_string()),
            ("cluster-name", cluster_name.into()),
            ("root-ca-file", paths::authority(Authority::Cluster)),
            ("service-account-private-key-file", paths::secret(SERVICE_ACCOUNT_KEY)),
            ("service-cluster-ip-range", controller.service_cidr.to_string()),
            ("use-service-account-credentials", "true".into()),
        ])
        .expanded("$SIGNING_FLAGS")
        .line(format!("EnvironmentFile=-{SIGNING_ENVIRONMENT}"))
}

/// A client of the local API server that serves only its own health and metrics.
fn component(program: &'static str, description: &str) -> Service {
    let kubeconfigs = ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"];
    serving(program, description)
        .flags(kubeconfigs.map(|flag| (flag, kubeconfig_path(program))))
        .flags([("bind-address", "127.0.0.1"), ("authentication-skip-lookup", "true")])
}

fn serving(program: &'static str, description: &str) -> Service {
    Service::new(program, description).flags([
        ("tls-cert-file", paths::leaf(program)),
        ("tls-private-key-file", paths::leaf(program)),
        ("client-ca-file", paths::authority(Authority::Cluster)),
        ("requestheader-client-ca-file", paths::authority(Authority::FrontProxy)),
        ("requestheader-allowed-names", FRONT_PROXY_CLIENT.into()),
        ("profiling", "false".into()),
    ])
}
