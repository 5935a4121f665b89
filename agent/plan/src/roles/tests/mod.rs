//! The order that plans guarantee, and how the spec's settings reach the node's files.

mod addons;
mod control_plane;
mod etcd;
mod host;
mod identity;
mod systemd;

use std::collections::{BTreeMap, BTreeSet};

use berth_shared::{
    bucket::Layout, digest::Digest, pki::Authority, report::BootKind, sealed::SealedAssets, spec::*, user_data::Launch,
};
use serde_json::{Value, json};

use super::{Inputs, plan};
use crate::{
    facts::Facts,
    step::{Action, Plan},
};

fn node() -> Node {
    Node {
        pod_cidr: "10.2.0.0/16".parse().unwrap(),
        dns_service_ip: "10.3.0.10".parse().unwrap(),
        labels: BTreeMap::new(),
        taints: Vec::new(),
        wait_until: NodeGoal::Ready,
        join: Join::Token,
        tuning: Tuning::default(),
        kubelet_flags: BTreeMap::new(),
        kubelet_config: Overrides::new(),
        kube_proxy_config: Overrides::new(),
        containerd_config: Overrides::new(),
    }
}

fn etcd(address: AddressKind) -> Role {
    Role::Etcd(Etcd { address, volume_gib: 1, settings: Default::default() })
}

fn controller() -> Role {
    let api_names = vec!["api.example.com".into()];
    Role::Controller(Box::new(Controller {
        node: node(),
        service_cidr: "10.3.0.0/24".parse().unwrap(),
        api_names,
        plane: ControlPlane::default(),
        authenticator: Authenticator::default(),
        addons: Addons::default(),
    }))
}

fn spec(role: Role) -> NodeSpec {
    let source = Source::File(Digest::of(b""));
    NodeSpec {
        cluster_name: "demo".into(),
        cluster_id: "c1".into(),
        role,
        deadline_seconds: 600,
        packages: vec![Package {
            name: "tool".into(),
            source,
            directory: BIN_DIR.into(),
            programs: vec!["tool".into()],
        }],
        authorities: Authority::ALL.map(|authority| (authority, format!("{authority}\n"))).into(),
        leaves: Leaves::default(),
        secrets: SealedAssets::new("arn".into(), Vec::new()),
        host: Host::default(),
    }
}

fn launch() -> Launch {
    Launch {
        group: "group".into(),
        stack: Some("stack".into()),
        resource: "Group".into(),
        bucket: "bucket".into(),
        layout: Layout::from_prefix("p/".into()),
        agent: Digest::of(b""),
        bundle: Digest::of(b""),
        inline_bundle: None,
        api_host: Some("balancer.example.com".into()),
        api_target_group: Some("arn".into()),
        proxy: None,
        eks_endpoint: None,
        eks_authority: None,
        expressions: Vec::new(),
        has_cloud_config: true,
    }
}

fn plan_of(spec: &NodeSpec, boot: BootKind) -> Plan {
    plan(Inputs { spec, launch: &launch(), facts: &Facts::default(), boot }).unwrap()
}

/// Every step that `name` waits for, directly or not.
fn before<'a>(plan: &'a Plan, name: &str) -> BTreeSet<&'a str> {
    let step = plan.steps.iter().find(|step| step.name == name).unwrap_or_else(|| panic!("no step {name} in\n{plan}"));
    let direct = step.needs.iter().chain(&step.after).map(|id| plan.steps[id.0].name.as_str());
    direct.flat_map(|name| before(plan, name).into_iter().chain([name])).collect()
}

fn file<'a>(plan: &'a Plan, path: &str) -> &'a str {
    &plan.files().find(|file| file.path == path).unwrap_or_else(|| panic!("no {path} in\n{plan}")).content
}

fn json_file(plan: &Plan, path: &str) -> Value {
    serde_json::from_str(file(plan, path)).unwrap()
}

#[test]
fn services_wait_for_kms_in_a_first_boot_and_never_in_a_reboot() {
    for role in [etcd(AddressKind::Eni), etcd(AddressKind::Eip), controller(), Role::Worker(node().into())] {
        for boot in [BootKind::First, BootKind::Reboot] {
            let plan = plan_of(&spec(role.clone()), boot);
            let starts = |action: &Action| matches!(action, Action::Start(unit) if unit.ends_with(".service"));
            let services: Vec<_> = plan.steps.iter().filter(|step| starts(&step.action)).collect();
            assert!(!services.is_empty());
            for service in services {
                let waits = before(&plan, &service.name).contains("unseal secrets");
                assert_eq!(waits, boot == BootKind::First, "{}\n{plan}", service.name);
            }
            // KMS-2
            assert!(plan.steps.iter().filter(|step| matches!(step.action, Action::Unseal)).count() <= 1);
        }
    }
}

#[test]
fn the_address_follows_the_volume_and_only_an_elastic_ip_is_a_barrier() {
    let eni = plan_of(&spec(etcd(AddressKind::Eni)), BootKind::First);
    assert_eq!(before(&eni, "claim address"), ["claim volume"].into());
    let eip = plan_of(&spec(etcd(AddressKind::Eip)), BootKind::First);
    assert!(before(&eip, "claim address").is_superset(&["claim volume", "unseal secrets", "install tool"].into()));
    assert!(before(&eip, "prepare volume").contains("claim address"));
}

// UNIT-3
#[test]
fn a_member_is_admitted_last_and_etcd_requires_its_mount() {
    let plan = plan_of(&spec(etcd(AddressKind::Eni)), BootKind::First);
    let needed = ["issue certificates", "install tool", "mount /var/lib/etcd", "claim address"];
    assert!(before(&plan, "admit member").is_superset(&needed.into()));
    assert!(before(&plan, "prepare volume").contains("inspect volume"));
    assert!(before(&plan, berth_shared::report::ETCD_HEALTHY).is_superset(&["admit member", "start etcd"].into()));
    assert!(file(&plan, "/etc/systemd/system/etcd.service").contains("\nRequires=var-lib-etcd.mount\n"));
}

#[test]
fn the_api_certificate_names_every_way_to_reach_it() {
    let plan = plan_of(&spec(controller()), BootKind::First);
    let hosts = plan.steps.iter().find_map(|step| match &step.action {
        Action::IssueCertificates(certificates) => Some(&certificates[0].leaf.hosts),
        _ => None,
    });
    for host in ["balancer.example.com", "api.example.com", "10.3.0.1", "10.0.0.10", "kubernetes.default.svc"] {
        assert!(hosts.unwrap().iter().any(|name| name == host), "{host}");
    }
}

// HOST-1
#[test]
fn node_settings_reach_the_files_that_the_services_read() {
    let overrides = |value: Value| value.as_object().unwrap().clone();
    let node = Node {
        labels: [("team".into(), "a".into())].into(),
        taints: vec![Taint { key: "batch".into(), value: "yes".into(), effect: "NoSchedule".into() }],
        kubelet_flags: [("v".into(), "50% $x".into())].into(),
        kubelet_config: overrides(json!({"maxPods": 50, "authentication": {"webhook": null}})),
        kube_proxy_config: overrides(json!({"mode": "iptables"})),
        containerd_config: overrides(json!({"plugins": {"io.containerd.grpc.v1.cri": {"sandbox_image": "pause"}}})),
        ..node()
    };
    let plan = plan_of(&spec(Role::Worker(node.into())), BootKind::First);

    let unit = file(&plan, "/etc/systemd/system/kubelet.service");
    for expected in ["--hostname-override=i-0123456789abcdef0", ",team=a,", r#""--v=50%% $$x""#] {
        assert!(unit.contains(expected), "{expected} in {unit}");
    }
    let kubelet = json_file(&plan, "/etc/kubernetes/kubelet.json");
    assert_eq!(kubelet["maxPods"], 50);
    assert_eq!(kubelet["authentication"].as_object().unwrap().keys().collect::<Vec<_>>(), ["anonymous", "x509"]);
    assert_eq!(kubelet["registerWithTaints"], json!([{"key": "batch", "value": "yes", "effect": "NoSchedule"}]));
    assert_eq!(json_file(&plan, "/etc/kubernetes/kube-proxy.json")["mode"], "iptables");
    assert!(
        plan.steps.iter().any(|step| matches!(&step.action, Action::RequirePrograms(names) if names == &["iptables"]))
    );
    let containerd: Value = toml::from_str(file(&plan, "/etc/containerd/config.toml")).unwrap();
    let cri = &containerd["plugins"]["io.containerd.grpc.v1.cri"];
    assert_eq!((&cri["sandbox_image"], &cri["cni"]["bin_dir"]), (&json!("pause"), &json!("/opt/cni/bin")));
}

#[test]
fn a_node_without_a_pod_network_waits_only_to_be_registered() {
    let waits_for_ready = |wait_until| {
        let plan = plan_of(&spec(Role::Worker(Node { wait_until, ..node() }.into())), BootKind::First);
        plan.steps.iter().any(|step| step.name == "node ready")
    };
    assert!(waits_for_ready(NodeGoal::Ready));
    assert!(!waits_for_ready(NodeGoal::Registered));
}

#[test]
fn custom_files_follow_mounts_and_custom_units_run_in_order_before_the_services() {
    let unit = |name: &str, runtime| CustomUnit {
        name: name.into(),
        content: Some("100% as $written".into()),
        drop_ins: [("x.conf".into(), "drop-in".into())].into(),
        enable: true,
        runtime,
        command: Some(UnitCommand::Start),
    };
    let host = Host {
        mounts: vec![Mount { device: "/dev/xvdf".into(), path: "/srv/my-data".into(), filesystem: Filesystem::Xfs }],
        files: vec![CustomFile { path: "/srv/my-data/note".into(), mode: 0o600, content: "marker".into() }],
        units: vec![unit("a.service", false), unit("b.service", true)],
        ..Host::default()
    };
    let spec = NodeSpec { host, ..spec(Role::Worker(node().into())) };
    let plan = plan_of(&spec, BootKind::First);
    assert!(before(&plan, "write custom files").contains("mount /srv/my-data"));
    assert!(before(&plan, "start a.service").contains("cloud-config"));
    assert!(before(&plan, "start b.service").contains("start a.service"));
    assert!(before(&plan, "start containerd").contains("start b.service"));
    assert_eq!(file(&plan, "/etc/systemd/system/a.service"), "100% as $written");
    assert_eq!(file(&plan, "/run/systemd/system/b.service.d/x.conf"), "drop-in");
    assert!(file(&plan, r"/etc/systemd/system/srv-my\x2ddata.mount").contains("\nType=xfs\n"));
    // LOG-1
    assert!(!serde_json::to_string(&plan).unwrap().contains("marker"));
}

#[test]
fn the_managed_units_are_exactly_those_that_the_roles_write() {
    let plans = [etcd(AddressKind::Eni), controller()].map(|role| plan_of(&spec(role), BootKind::First));
    let units = plans.iter().flat_map(Plan::files).filter_map(|file| file.path.strip_prefix("/etc/systemd/system/"));
    assert_eq!(units.filter(|unit| unit.ends_with(".service")).collect::<BTreeSet<_>>(), MANAGED_UNITS.into());
}

/// For review: any change to a role's steps or units shows here as a diff.
#[test]
fn each_role_has_the_steps_and_units_on_record() {
    for role in [etcd(AddressKind::Eni), controller(), Role::Worker(node().into())] {
        let name = role.kind().name();
        let plan = plan_of(&spec(role), BootKind::First);
        let units = plan.files().filter(|file| file.path.starts_with("/etc/systemd/"));
        let units: String = units.map(|file| format!("\n==> {}\n{}", file.path, file.content)).collect();
        insta::assert_snapshot!(name, format!("{plan}{units}"));
    }
}
