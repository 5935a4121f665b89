//! The effects and the rules of the keys for EKS.

use berth_model::{Architecture, Lock, Need};
use serde_json::json;

use super::*;

const NEW: &str = "\
apiVersion: berth/v1
clusterName: managed
region: eu-west-1
eks: {}
worker:
  nodePools: [{ name: main }]
";

const NAMED: &str = "\
apiVersion: berth/v1
clusterName: workers
region: eu-west-1
eks: { name: Their_cluster, existing: true }
vpc: { id: vpc-00000001 }
subnets: [{ name: a, id: subnet-00000001, private: true }]
worker:
  nodePools: [{ name: main }]
";

#[rustfmt::skip]
const ON_NEW: &[Effect] = &[
    ("eks.roleArn=arn:aws:iam::123456789012:role/eks", "eks", r#""RoleArn":"arn:aws:iam::123456789012:role/eks""#),
    ("eks.securityGroupIds=[sg-00000001]", "eks", r#"},"sg-00000001"]"#),
    ("eks.subnets=[{name: public1}, {name: public3}]", "eks",
        r#""SubnetIds":[{"Ref":"SubnetPublic1"},{"Ref":"SubnetPublic3"}]"#),
    ("eks.publicAccessCIDRs=[192.0.2.0/24]", "eks", r#""PublicAccessCidrs":["192.0.2.0/24"]"#),
    ("eks.publicAccessCIDRs=[]", "eks", r#""EndpointPublicAccess":false"#),
    ("access=[{arn: 'arn:aws:iam::123456789012:user/a', username: b, groups: [c]}]", "eks",
        r#""KubernetesGroups":["c"],"PrincipalArn":"arn:aws:iam::123456789012:user/a","Type":"STANDARD","Username":"b""#),
];

pub fn effects() -> Vec<Row> {
    ON_NEW.iter().map(|(setting, stacks, text)| (NEW, setting.to_string(), *stacks, *text)).collect()
}

fn resources_of(rendered: &Rendered, kind: &str) -> Vec<Value> {
    let all = template(rendered, "eks")["Resources"].as_object().unwrap().clone();
    all.into_iter().filter(|(_, found)| found["Type"] == kind).map(|(_, found)| found["Properties"].clone()).collect()
}

#[test]
fn eks_takes_the_place_of_etcd_and_the_controllers() {
    let rendered = preview(NEW, &["kubernetesVersion=1.33.4", "eks.name=other"]);
    let stacks: Vec<_> = rendered.stacks.iter().map(|stack| stack.kind.suffix()).collect();
    assert_eq!(stacks, ["base", "network", "eks", "pool-main"]);
    let created = properties(&rendered, "eks", "Cluster");
    assert_eq!([&created["Name"], &created["Version"]], ["other", "1.33"]);
    assert!(rendered.groups[0].tags.contains_key("kubernetes.io/cluster/other"));
    assert!(rendered.groups[0].user_data.contains("\neks-endpoint=https://"));
    assert!(spec(&rendered, "pool-main").packages.iter().all(|package| package.name != "kube-proxy"));
}

#[test]
fn whoever_locks_a_new_cluster_administers_it_unless_the_file_says_who_does() {
    let entries = |sets: &[&str]| resources_of(&preview(NEW, sets), "AWS::EKS::AccessEntry");
    assert_eq!(entries(&[])[0]["PrincipalArn"], "arn:aws:iam::000000000000:role/preview");
    let listed = entries(&["access=[{arn: 'arn:aws:iam::123456789012:role/ops', groups: ['system:masters']}]"]);
    let policy = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy";
    assert_eq!(listed.len(), 1);
    assert_eq!(
        [&listed[0]["AccessPolicies"][0]["PolicyArn"], &listed[0]["KubernetesGroups"]],
        [&json!(policy), &Value::Null]
    );
}

#[test]
fn a_new_cluster_that_nobody_could_administer_draws_a_warning() {
    let warns = |file, group| {
        let access = format!("access=[{{arn: 'arn:aws:iam::123456789012:role/a', groups: ['{group}']}}]");
        read(file, &[&access]).unwrap().notes.iter().any(|note| note.code == "no-admin")
    };
    assert!(warns(NEW, "viewers") && !warns(NEW, "system:masters") && !warns(NAMED, "viewers"));
}

#[test]
fn a_new_cluster_without_amazons_pod_network_draws_a_warning() {
    let warns =
        |file, set| read(file, &[set]).unwrap().notes.iter().any(|note| note.message.contains("still installs"));
    assert!(warns(NEW, "podNetwork=none") && !warns(NEW, "podNetwork=amazonVpc") && !warns(NAMED, "podNetwork=none"));
}

#[test]
fn an_existing_cluster_needs_the_id_of_its_vpc() {
    assert_eq!(faults(NEW, &["eks.existing=true", "vpc={}"]), ["missing eks.existing"]);
}

#[test]
fn an_existing_cluster_is_pinned_and_left_as_it_is() {
    let named = cluster(NAMED, &[]);
    let needs = Lock::new(&named).needs(&named).unwrap();
    assert!(needs.contains(&Need::Eks("Their_cluster".into())) && !needs.contains(&Need::Administrator));
    let rendered = preview(NAMED, &[]);
    assert_eq!(resources_of(&rendered, "AWS::EKS::Cluster"), Vec::<Value>::new());
    assert!(template(&rendered, "pool-main")["Parameters"]["EksSecurityGroup"].is_object());
    assert_eq!(spec(&rendered, "pool-main").role.node().unwrap().dns_service_ip.to_string(), "172.20.0.10");
}

#[test]
fn what_eks_cannot_honour_is_refused_by_name() {
    for (file, setting, fault) in [
        (NEW, "etcd.count=1", "conflict etcd"),
        (NEW, "controller.count=2", "conflict controller"),
        (NEW, "podCIDR=10.9.0.0/16", "conflict podCIDR"),
        (NEW, "serviceCIDR=100.64.0.0/16", "range serviceCIDR"),
        (NEW, "eks.subnets=[{name: public1}, {name: private1}]", "zones eks.subnets"),
        (NEW, "eks.existing=true", "missing eks.existing"),
        (NEW, "access=[{arn: 'arn:aws:iam::123456789012:user/a', username: 'eks:a'}]", "reserved access.0.username"),
        (NEW, "dnsServiceIP=10.3.0.53", "conflict dnsServiceIP"),
        (NEW, "kubeProxy.config.mode=iptables", "conflict kubeProxy"),
        (NEW, "worker.nodePools.0.kubeProxy.config.mode=iptables", "conflict worker.nodePools.main.kubeProxy"),
        (NEW, "eks.roleArn=arn:aws-cn:iam::123456789012:role/a", "partition eks.roleArn"),
        (NEW, "cloudFormationRoleArn=arn:aws-cn:iam::123456789012:role/a", "partition cloudFormationRoleArn"),
        (NAMED, "eks.publicAccessCIDRs=[]", "conflict eks.publicAccessCIDRs"),
        (NAMED, "serviceCIDR=10.9.0.0/16", "conflict serviceCIDR"),
    ] {
        assert_eq!(faults(file, &[setting]), [fault], "{setting}");
    }
}

#[test]
fn an_arm_pool_gets_its_own_agent_and_programs() {
    let mixed = cluster(MINIMAL, &["worker.nodePools.main.instanceType=m7g.large"]);
    let needs = Lock::new(&mixed).needs(&mixed).unwrap();
    assert!([Architecture::Amd64, Architecture::Arm64].iter().all(|one| needs.contains(&Need::Agent(*one))));
    let for_arm = mixed.downloads().into_iter().filter(|file| file.url.contains("arm64")).map(|file| file.name);
    assert_eq!(for_arm.collect::<Vec<_>>(), ["cni", "containerd", "kube-proxy", "kubelet", "runc"]);
}

#[test]
fn the_service_role_goes_with_every_stack() {
    let arn = "arn:aws:iam::123456789012:role/deploy";
    let rendered = preview(MINIMAL, &[&format!("cloudFormationRoleArn={arn}")]);
    assert!(rendered.stacks.iter().all(|stack| stack.service_role.as_deref() == Some(arn)));
}
