//! The effects and the rules of the keys for the host.

use super::*;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== me@home";

#[rustfmt::skip]
const SHARED: &[Effect] = &[
    ("sshAuthorizedKeys=[ssh-rsa AAAAB3+/= a b]", GROUPS, r#""sshKeys":["ssh-rsa AAAAB3+/= a b"]"#),
    ("motd={}", GROUPS, r#""motd":"""#),
    ("motd.text=hello", GROUPS, r#""motd":"hello""#),
    ("prompt={}", GROUPS, r#""promptColour":6"#),
    ("prompt.colour=red", GROUPS, r#""promptColour":1"#),
    ("cloudWatchLogging.retentionInDays=30", "network etcd-0 etcd-1 etcd-2 controllers pool-main",
        "log-group:/berth/listed:log-stream:pool-main/*"),
    ("amazonSsmAgent=true", GROUPS, "ssmmessages:OpenDataChannel"),
    ("proxy.http=http://p:80", GROUPS, r"\nhttp_proxy=http://p:80\n"),
    ("proxy={https: 'http://p', noProxy: [.a.b]}", GROUPS, r",10.0.0.0/16,10.2.0.0/16,10.3.0.0/24,.a.b\n"),
    ("elasticFileSystemId=fs-00000001", "network controllers pool-main", r#""efs":"fs-00000001""#),
    ("ecrCredentialProvider=false", KUBELETS, r#""ecrCredentials":false"#),
    ("worker.nodePools.main.berths={path: /srv, filesystem: xfs, address: eni, volume: {size: 9}}", "berths pool-main",
        r#""berth":{"address":"eni","filesystem":"xfs","path":"/srv","volumeGib":9}"#),
];

#[rustfmt::skip]
const EVERY_ROLE: &[(&str, &str)] = &[
    ("raid0Mounts=[{devices: [/dev/xvdf, /dev/xvdg], path: /a, filesystem: xfs}]",
        r#""arrays":[{"devices":["/dev/xvdf","/dev/xvdg"],"filesystem":"xfs","path":"/a"}]"#),
    ("raid0Mounts=[{devices: [/dev/xvdf, /dev/xvdg], path: /a, size: 9}]", r#""DeviceName":"/dev/xvdg""#),
    ("instanceStore={}", r#""path":"/mnt/instance-store""#),
    ("instanceStore={path: /a, filesystem: xfs}", r#""filesystem":"xfs","holds":[],"layout":"striped","path":"/a""#),
    ("awsEnvironment={A: '{{resolve:ssm:x}}', B: 7}", r#""A":{"text":"{{resolve:ssm:x}}"},"B":{"text":"7"}"#),
    ("awsEnvironment.A={Ref: 'AWS::StackId'}", r#"expression-0=",{"Fn::Base64":{"Ref":"AWS::StackId"}}"#),
];

#[rustfmt::skip]
const WITH_KUBELET: &[(&str, &str)] = &[
    ("instanceStore.holds=[podLogs, containerd]", r#""holds":["/var/lib/containerd","/var/log/pods"]"#),
    ("awsNodeLabels=true", r#""awsLabels":true"#),
    (r#"hooks.beforeKubelet="a\r\nb""#, r##""beforeKubelet":"#!/bin/bash -e\na\nb""##),
    ("hooks.afterKubelet='#!/bin/sh'", r##""afterKubelet":"#!/bin/sh""##),
    ("elasticFileSystemId=fs-00000002", r#""efs":"fs-00000002""#),
];

pub fn effects() -> Vec<Row> {
    let mut all: Vec<_> =
        SHARED.iter().map(|(setting, stacks, text)| (LISTED, setting.to_string(), *stacks, *text)).collect();
    for (role, stacks) in [("etcd", ETCD), ("controller", "controllers"), ("worker.nodePools.main", "pool-main")] {
        let rows = EVERY_ROLE.iter().chain(if role == "etcd" { &[] } else { WITH_KUBELET });
        all.extend(rows.map(|(setting, text)| (LISTED, format!("{role}.{setting}"), stacks, *text)));
    }
    all
}

#[rustfmt::skip]
const REFUSED: &[(&str, &str)] = &[
    ("sshAuthorizedKeys=[~/.ssh/id_rsa.pub]", "bad-value sshAuthorizedKeys.0"),
    (r#"sshAuthorizedKeys=["ssh-rsa AAAAB\nssh-rsa AAAAC"]"#, "bad-value sshAuthorizedKeys.0"),
    ("cloudWatchLogging.retentionInDays=8", "range cloudWatchLogging.retentionInDays"),
    ("proxy.noProxy=[a]", "missing-key proxy"),
    ("proxy.https=proxy:3128", "bad-value proxy.https"),
    ("proxy.https='http://{{resolve:ssm:x}}@p'", "bad-value proxy.https"),
    ("proxy={https: 'http://p', noProxy: ['a,b']}", "bad-value proxy.noProxy.0"),
    ("controller.elasticFileSystemId=fs-00000001", "conflict controller.elasticFileSystemId"),
    ("etcd.hooks.beforeKubelet=a", "unknown-key etcd.hooks"),
    ("etcd.instanceStore.holds=[kubelet]", "conflict etcd.instanceStore.holds"),
    ("etcd.instanceStore.path=/var/lib/etcd", "reserved etcd.instanceStore.path"),
    ("etcd.raid0Mounts=[{devices: [/dev/xvdf], path: /a}]", "range etcd.raid0Mounts.0.devices"),
    ("etcd.raid0Mounts=[{devices: [/dev/xvdf, /dev/xvdf], path: /a}]", "duplicate etcd.raid0Mounts.0.devices.1"),
    ("etcd.raid0Mounts=[{devices: [/dev/xvdf, /dev/xvdp], path: /a}]", "reserved etcd.raid0Mounts.0.devices.1"),
    ("etcd.raid0Mounts=[{devices: [/dev/xvdf, /dev/xvdg], path: /a, type: io1}]", "range etcd.raid0Mounts.0.iops"),
    ("etcd={volumeMounts: [{device: /dev/xvdg, path: /a}], raid0Mounts: [{devices: [/dev/xvdf, /dev/xvdg], path: /b}]}",
        "duplicate etcd.raid0Mounts.0.devices.1"),
    ("etcd={volumeMounts: [{device: /dev/xvdh, path: /a}], raid0Mounts: [{devices: [/dev/xvdf, /dev/xvdg], path: /a}]}",
        "duplicate etcd.raid0Mounts.0.path"),
    ("controller.instanceStore={path: /var/lib/kubelet/a, holds: [kubelet]}", "conflict controller.instanceStore.path"),
    ("worker.nodePools.main.berths.path=/usr", "reserved worker.nodePools.main.berths.path"),
    ("worker.nodePools.0={name: main, berths: {path: /a}, instanceStore: {path: /a}}",
        "duplicate worker.nodePools.main.berths.path"),
    ("etcd.awsEnvironment.A-B=c", "bad-key etcd.awsEnvironment.A-B"),
    ("etcd.awsEnvironment.A=1.30", "bad-value etcd.awsEnvironment.A"),
    ("etcd.awsEnvironment.A={ref: a}", "bad-value etcd.awsEnvironment.A"),
    ("etcd.awsEnvironment.A={Ref: Group}", "cycle etcd.awsEnvironment.A"),
    ("etcd.awsEnvironment.A={'Fn::Join': ['', [{'Fn::Sub': 'v${LaunchTemplate.LatestVersionNumber}'}]]}",
        "cycle etcd.awsEnvironment.A"),
];

#[test]
fn each_fault_gets_one_error_at_its_key() {
    for (setting, fault) in REFUSED {
        assert_eq!(faults(MINIMAL, &[setting]), [*fault], "{setting}");
    }
    let mounted = |dashes| format!("etcd.volumeMounts=[{{device: /dev/xvdf, path: /a{}}}]", "-".repeat(dashes));
    assert_eq!(faults(MINIMAL, &[&mounted(62)]), [""; 0]);
    assert_eq!(faults(MINIMAL, &[&mounted(63)]), ["limit etcd.volumeMounts.0.path"]);
    let under_efs = ["elasticFileSystemId=fs-00000001", "controller.volumeMounts=[{device: /dev/xvdf, path: /efs/a}]"];
    assert_eq!(faults(MINIMAL, &under_efs), ["conflict controller.volumeMounts.0.path"]);
}

// LOG-1
#[test]
fn doubtful_settings_get_a_warning_that_quotes_no_password() {
    let warnings = |sets: &[&str]| -> Vec<_> {
        let found = read(MINIMAL, sets).unwrap().notes;
        assert!(!format!("{found:?}").contains("marker"), "{found:?}");
        found.iter().map(|finding| format!("{} {}", finding.code, finding.path)).collect()
    };
    assert_eq!(warnings(&["proxy.https=http://me:marker%21@p"]), ["unsealed proxy.https"]);
    assert_eq!(warnings(&[r#"etcd.awsEnvironment.A='{"Ref": "a"}'"#]), ["quoted etcd.awsEnvironment.A"]);
    for (name, has_disks) in
        [("t3.medium", false), ("c7i-flex.large", false), ("m5ad.large", true), ("i4i.large", true)]
    {
        let found = warnings(&["etcd.instanceStore={}", &format!("etcd.instanceType={name}")]);
        assert_eq!(found.contains(&"instance-store etcd.instanceStore".into()), !has_disks, "{name}");
    }
}

#[test]
fn a_key_pasted_with_its_line_end_is_the_same_key() {
    let keys =
        |end| spec(&preview(MINIMAL, &[&format!(r#"sshAuthorizedKeys=["{KEY}{end}"]"#)]), "etcd-0").host.login.ssh_keys;
    assert_eq!([keys(""), keys(r"\n")], [[KEY]; 2]);
}

// PART-1
#[test]
fn the_log_group_is_in_the_network_stack_and_each_group_writes_only_its_own_streams() {
    let rendered = preview(MINIMAL, &["cloudWatchLogging={}", "region=cn-north-1"]);
    let expected = serde_json::json!({ "LogGroupName": "/berth/minimal", "RetentionInDays": 7 });
    assert_eq!(properties(&rendered, "network", "LogGroup"), expected);
    assert_eq!(spec(&rendered, "etcd-1").host.log_group.as_deref(), Some("/berth/minimal"));
    let streams = "arn:aws-cn:logs:cn-north-1:${AWS::AccountId}:log-group:/berth/minimal:log-stream:etcd-1/*";
    assert!(template(&rendered, "etcd-1").to_string().contains(streams));
}

#[test]
fn only_kubelets_may_pull_from_ecr_and_only_with_the_provider() {
    let may_pull =
        |sets: &[&str], group| template(&preview(MINIMAL, sets), group).to_string().contains("ecr:BatchGetImage");
    assert!(may_pull(&[], "pool-main") && may_pull(&[], "controllers"));
    assert!(!may_pull(&[], "etcd-0") && !may_pull(&["ecrCredentialProvider=false"], "pool-main"));
}

#[test]
fn only_the_vpc_cni_ties_pods_to_addresses() {
    for (network, expected) in [("flannel", false), ("amazonVpc", true)] {
        let spec = spec(&preview(MINIMAL, &[&format!("podNetwork={network}")]), "pool-main");
        assert_eq!(spec.role.node().unwrap().tuning.pods_take_vpc_addresses, expected);
    }
}

#[test]
fn a_flag_that_the_kubelet_would_not_start_with_is_refused() {
    assert_eq!(faults(MINIMAL, &["kubelet.flags.network-plugin=cni"]), ["removed kubelet.flags.network-plugin"]);
    let setting = "controller.kubelet.flags.cloud-provider=aws";
    assert_eq!(faults(MINIMAL, &[setting]), ["removed controller.kubelet.flags.cloud-provider"]);
}
