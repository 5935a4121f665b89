//! What must be refused, each by one error with its own code and path.

use super::*;

#[rustfmt::skip]
const ON_MINIMAL: &[(&str, &str)] = &[
    ("clusterName=a b", "bad-value clusterName"),
    ("region=null", "missing-key region"),
    ("s3URI=s3://mine/${x}", "bad-value s3URI"),
    ("s3URI=s3://mine/../x", "bad-value s3URI"),
    ("keyName='{{resolve:ssm:x}}'", "bad-value keyName"),
    ("kmsKeyArn=arn:aws:kms:us-east-1:123456789012:key/k", "region kmsKeyArn"),
    ("kubernetesVersion=1.30.9", "version kubernetesVersion"),
    ("kubernetesVersion=1.30", "bad-value kubernetesVersion"),
    ("etcd.version=3.4.16", "version etcd.version"),
    ("etcd.version=3.5.9", "version etcd.version"),
    ("etcd.snapshots.every=PT59S", "range etcd.snapshots.every"),
    ("etcd.snapshots.keep=0", "bad-value etcd.snapshots.keep"),
    ("etcd.count=2", "etcd-count etcd.count"),
    ("etcd.count=010", "bad-value etcd.count"),
    ("etcd.createTimeout=PT61M", "range etcd.createTimeout"),
    ("etcd.kubelet.flags.v=1", "unknown-key etcd.kubelet"),
    (r#"stackTags."berth:name"=x"#, r#"reserved stackTags."berth:name""#),
    ("podCIDR=10.0.0.0/15", "overlap podCIDR"),
    ("podCIDR=10.2.0.1/16", "bad-value podCIDR"),
    ("vpcCIDR=10.0.0.0/25", "range vpcCIDR"),
    ("dnsServiceIP=10.3.0.1", "range dnsServiceIP"),
    ("vpc.id=vpc-00000001", "missing-key vpc.id"),
    ("internetGateway.id=igw-00000001", "conflict internetGateway.id"),
    ("binaries.baked=[docker]", "bad-value binaries.baked.0"),
    ("apiEndpoints.0.loadBalancer.hostedZone.id=Z1", "missing-key apiEndpoints.0.dnsName"),
    ("apiEndpoints.0.loadBalancer.subnets=[{name: public1}]", "endpoint-subnets apiEndpoints.0.loadBalancer.subnets"),
    ("controller.count=0", "size controller.count"),
    ("controller.subnets=[{name: privat1}]", "unknown-subnet controller.subnets.privat1.name"),
    ("controller.rootVolume.type=io1", "range controller.rootVolume.iops"),
    ("controller.rootVolume={type: gp2, iops: 100}", "conflict controller.rootVolume.iops"),
    ("controller.autoScalingGroup.minSize=2", "size controller.autoScalingGroup"),
    ("controller.autoScalingGroup={minSize: 3, maxSize: 2}", "size controller.autoScalingGroup.minSize"),
    ("worker.nodePools.0.autoScalingGroup={minSize: 1, maxSize: 2}", "conflict worker.nodePools.main.count"),
    ("worker.nodePools.1.name=main", "duplicate worker.nodePools.1.name"),
    ("worker.nodePools.mian.count=1", "bad-set worker.nodePools.mian.count"),
    // CFN-4
    ("controller.autoScalingGroup={minSize: 2, maxSize: 2, rollingUpdateMinInstancesInService: 2}",
        "size controller.autoScalingGroup.rollingUpdateMinInstancesInService"),
    // HOST-2
    (r#"controller.nodeLabels."node-role.kubernetes.io/a"=b"#, r#"label controller.nodeLabels."node-role.kubernetes.io/a""#),
    ("kubelet.flags.node_labels=a=b", "reserved kubelet.flags.node_labels"),
    ("kubelet.flags.node-labels=a=b", "reserved kubelet.flags.node-labels"),
    // UNIT-2
    (r#"kubelet.flags.v="1\n2""#, "bad-value kubelet.flags.v"),
    (r#"controller.nodeLabels.a="b\n""#, "bad-value controller.nodeLabels.a"),
    (r#"controller.customFiles=[{path: "/a\0", content: x}]"#, "bad-value controller.customFiles.0.path"),
    ("kubelet.flags.--v=1", "bad-key kubelet.flags.--v"),
    // PARSE-3
    ("controller.customFiles=[{path: /a, content: x, permissions: 644}]", "bad-value controller.customFiles.0.permissions"),
    ("kubelet.config.failSwapOn=off", "ambiguous kubelet.config.failSwapOn"),
    ("kubelet.config.mode=0644", "ambiguous kubelet.config.mode"),
    ("containerd.config.a=[{b: null}]", "toml containerd.config.a.0.b"),
    ("containerd.config.a=18446744073709551615", "toml containerd.config.a"),
    ("controller.customFiles=[{path: /a/../b, content: x}]", "bad-value controller.customFiles.0.path"),
    ("controller.customFiles=[{path: /a, content: x}, {path: /a/b, content: x}]", "duplicate controller.customFiles.1.path"),
    ("controller.customFiles=[{path: /etc/systemd/system/kubelet.service, content: x}]", "reserved controller.customFiles.0.path"),
    ("controller.customSystemdUnits=[{name: kubelet.service, content: x}]", "reserved controller.customSystemdUnits.0.content"),
    ("etcd.volumeMounts=[{device: /dev/xvdp, path: /a}]", "reserved etcd.volumeMounts.0.device"),
    ("etcd.volumeMounts=[{device: /dev/xvdf, path: /var/lib/etcd/wal}]", "reserved etcd.volumeMounts.0.path"),
    ("etcd.volumeMounts=[{device: /dev/xvdf, path: /a$$}]", "bad-value etcd.volumeMounts.0.path"),
    ("etcd.volumeMounts=[{device: /dev/xvdf, path: /var}]", "reserved etcd.volumeMounts.0.path"),
];

#[rustfmt::skip]
const ON_LISTED: &[(&str, &str)] = &[
    ("internetGateway=null", "missing-key vpc.id"),
    ("subnets.back.instanceCIDR=10.0.0.128/25", "overlap subnets.back.instanceCIDR"),
    ("subnets.back.instanceCIDR=10.1.0.0/24", "range subnets.back.instanceCIDR"),
    ("subnets.back.instanceCIDR=null", "missing-key subnets.back.instanceCIDR"),
    ("subnets.back.instanceCIDR=ten", "bad-value subnets.back.instanceCIDR"),
    ("subnets.back.name=Front", "duplicate subnets.Front.name"),
    ("subnets.2={name: c, availabilityZone: us-east-1a, id: subnet-00000001}", "region subnets.c.availabilityZone"),
    ("subnets.back.natGateway={id: nat-00000001, eipAllocationId: eipalloc-00000001}", "conflict subnets.back.natGateway"),
    ("apiEndpoints.0.loadBalancer.subnets=[{name: back}]", "endpoint-subnets apiEndpoints.0.loadBalancer.subnets.back"),
];

// CFN-4, HOST-2, PARSE-3, UNIT-2
#[test]
fn each_fault_gives_one_error_with_a_remedy() {
    for (file, rows) in [(MINIMAL, ON_MINIMAL), (LISTED, ON_LISTED)] {
        for (setting, fault) in rows {
            assert_eq!(faults(file, &[setting]), [*fault], "{setting}");
            assert!(!errors(file, &[setting])[0].remedy.is_empty(), "{setting}");
        }
    }
}

#[test]
fn a_private_subnet_needs_a_public_one_in_its_zone() {
    let sets = ["subnets.back.availabilityZone=eu-west-1b", "controller.subnets=[{name: front}]"];
    assert_eq!(faults(LISTED, &sets), ["no-nat subnets.back"]);
}

#[test]
fn a_narrowed_allow_list_never_locks_the_nodes_out() {
    let narrow = "apiEndpoints.0.loadBalancer.apiAccessAllowedSourceCIDRs=[192.0.2.0/24]";
    let sources = |sets: &[&str]| {
        let group = properties(&preview(LISTED, sets), "network", "ApiSecurityGroup");
        Value::from_iter(group["SecurityGroupIngress"].as_array().unwrap().iter().map(|rule| rule["CidrIp"].clone()))
    };
    assert_eq!(sources(&[narrow]), serde_json::json!(["192.0.2.0/24", { "Fn::Sub": "${NatAddressEuWest1a}/32" }]));

    let (their_nat, public) = ("subnets.back.natGateway.id=nat-00000001", "worker.nodePools.0.subnets=[{name: front}]");
    for unknown in [their_nat, public] {
        assert_eq!(errors(LISTED, &[narrow, unknown])[0].code, "locked-out");
    }
    let egress = "subnets.back.egressCIDR=198.51.100.7/32";
    assert_eq!(sources(&[narrow, their_nat, egress]), serde_json::json!(["192.0.2.0/24", "198.51.100.7/32"]));

    let private = preview(LISTED, &[narrow, their_nat, "apiEndpoints.0.loadBalancer.private=true"]);
    assert_eq!(properties(&private, "network", "AllowWorkerToApi")["FromPort"], 443);
}

#[test]
fn a_key_without_effect_is_named() {
    for (setting, path) in [
        ("subnets.front.natGateway.id=nat-00000001", "subnets.front.natGateway"),
        ("apiEndpoints.0.loadBalancer.recordSetTTL=5", "apiEndpoints.0.loadBalancer.recordSetTTL"),
        ("subnets.back.id=subnet-00000001", "subnets.back.instanceCIDR"),
    ] {
        let notes = read(LISTED, &[setting]).unwrap().notes;
        assert_eq!(notes.iter().map(|note| (note.code, &*note.path)).collect::<Vec<_>>(), [("no-effect", path)]);
    }
}
