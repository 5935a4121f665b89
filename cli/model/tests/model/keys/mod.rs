//! Every key has its effect, on the stacks that it should reach and no others.

mod addons;
mod control_plane;
mod drain;
mod eks;
mod host;
mod identity;
mod network;
mod pools;
mod roll;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const ETCD: &str = "etcd-0 etcd-1 etcd-2";
const KUBELETS: &str = "controllers pool-main";
const GROUPS: &str = "etcd-0 etcd-1 etcd-2 controllers pool-main";
const ALL: &str = "base network berths etcd-0 etcd-1 etcd-2 controllers pool-main";

/// A setting, the stacks that it changes, and text that then appears in the last of them or in its bundle.
type Effect = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const ON_MINIMAL: &[Effect] = &[
    ("clusterName=other", ALL, r#""clusterName":"other""#),
    ("region=us-east-2", "network berths etcd-0 etcd-1 etcd-2 controllers pool-main", "region=us-east-2"),
    ("s3URI=s3://mine/a/b/", "base etcd-0 etcd-1 etcd-2 controllers pool-main", "prefix=a/b/minimal/"),
    ("kmsKeyArn=arn:aws:kms:eu-west-1:123456789012:key/k", "base etcd-0 etcd-1 etcd-2 controllers",
        r#""Resource":"arn:aws:kms:eu-west-1:123456789012:key/k""#),
    ("protect=true", "network", r#""berth:protect":"true""#),
    ("keyName=my key", GROUPS, r#""KeyName":"my key""#),
    ("sshAccessAllowedSourceCIDRs=[192.0.2.0/24]", "network", r#""CidrIp":"192.0.2.0/24","FromPort":22"#),
    ("amiId=ami-00000001", GROUPS, r#""ImageId":"ami-00000001""#),
    ("stackTags.cost=12", ALL, r#""cost":"12""#),
    ("vpcCIDR=172.16.0.0/20", "network", r#""CidrBlock":"172.16.2.0/23""#),
    ("podCIDR=100.64.0.0/14", KUBELETS, r#""podCidr":"100.64.0.0/14""#),
    ("serviceCIDR=10.9.0.0/16", KUBELETS, r#""dnsServiceIp":"10.9.0.10""#),
    ("dnsServiceIP=10.3.0.53", KUBELETS, r#""dnsServiceIp":"10.3.0.53""#),
    ("podNetwork=none", KUBELETS, r#""waitUntil":"registered""#),
    ("binaries.baked=[runc]", KUBELETS, r#""programs":["runc"],"source":"image""#),
    ("binaries.baked=[etcd]", ETCD, r#""source":"image""#),
    ("kubelet.flags.v=4", KUBELETS, r#""v":"4""#),
    (r#"kubelet.config={"cgroupsPerQOS":false}"#, KUBELETS, r#""kubeletConfig":{"cgroupsPerQOS":false}"#),
    ("kubeProxy.config.mode=nftables", KUBELETS, r#""kubeProxyConfig":{"mode":"nftables"}"#),
    (r#"containerd.config.plugins."a.b".x=1"#, KUBELETS, r#""containerdConfig":{"plugins":{"a.b":{"x":1}}}"#),
    ("apiEndpoints.0={name: default, dnsName: api.example.com}", "controllers", r#""apiNames":["api.example.com"]"#),
    ("apiEndpoints.0.loadBalancer.private=true", "network", r#""Scheme":"internal""#),
    ("apiEndpoints.0.loadBalancer={private: true, subnets: [{name: public1}, {name: private2}, {name: private3}]}",
        "network", r#""Subnets":[{"Ref":"SubnetPublic1"},{"Ref":"SubnetPrivate2"}"#),
    ("apiEndpoints.0.loadBalancer.apiAccessAllowedSourceCIDRs=[192.0.2.0/24]", "network",
        r#""CidrIp":"192.0.2.0/24","FromPort":443"#),
    ("etcd.version=3.7.1", ETCD, r#""hasOnlyStableFlags":true"#),
    ("etcd.count=1", "etcd-1 etcd-2 berths", ""),
    ("etcd.dataVolume={type: io2, iops: 900}", "berths", r#""Iops":900,"Size":30"#),
    ("etcd.dataVolume.size=50", "berths etcd-0 etcd-1 etcd-2", r#""volumeGib":50"#),
    ("etcd.memberIdentityProvider=eip", "berths etcd-0 etcd-1 etcd-2", "ec2:AssociateAddress"),
    ("etcd.subnets=[{name: public2}]", "berths etcd-0 etcd-1 etcd-2", r#""VPCZoneIdentifier":[{"Ref":"SubnetPublic2"}]"#),
    ("controller.subnets=[{name: public2}]", "controllers", r#""VPCZoneIdentifier":[{"Ref":"SubnetPublic2"}]"#),
    ("worker.nodePools.0.subnets=[{name: public2}]", "pool-main", r#""VPCZoneIdentifier":[{"Ref":"SubnetPublic2"}]"#),
    ("worker.nodePools.main.cloudConfig='timezone: UTC'", "pool-main", "I2Nsb3VkLWNvbmZpZwp0aW1lem9uZTogVVRD"),
    ("worker.nodePools.1.name=extra", "pool-extra", "group=pool-extra"),
    ("worker.nodePools.main.taints=[{key: a, value: b, effect: NoExecute}]", "pool-main",
        r#""taints":[{"effect":"NoExecute","key":"a","value":"b"}]"#),
];

#[rustfmt::skip]
const ON_LISTED: &[Effect] = &[
    ("vpc.id=vpc-00000002", "network", r#""VpcId":"vpc-00000002""#),
    ("internetGateway.id=igw-00000002", "network", r#""GatewayId":"igw-00000002""#),
    ("subnets.back.instanceCIDR=10.0.9.0/24", "network", r#""CidrBlock":"10.0.9.0/24""#),
    ("subnets.back.routeTable.id=rtb-00000002", "network", r#""RouteTableId":"rtb-00000002""#),
    ("subnets.back.natGateway.id=nat-00000002", "network", r#""NatGatewayId":"nat-00000002""#),
    ("subnets.back.natGateway.eipAllocationId=eipalloc-00000002", "network", r#""AllocationId":"eipalloc-00000002""#),
    ("subnets.2={name: old, id: subnet-00000002, availabilityZone: eu-west-1b, private: false}", "network",
        r#"{"Ref":"SubnetFront"},"subnet-00000002""#),
];

#[rustfmt::skip]
const ON_EXISTING: &[Effect] = &[
    ("apiEndpoints.internal.loadBalancer.hostedZone.id=Z9", "network", r#""HostedZoneId":"Z9""#),
    ("apiEndpoints.internal.loadBalancer.recordSetTTL=7", "network", r#""TTL":"7""#),
];

/// For every role.
#[rustfmt::skip]
const MACHINE: &[(&str, &str)] = &[
    ("instanceType=c5.large", r#""InstanceType":"c5.large""#),
    ("amiId=ami-00000002", r#""ImageId":"ami-00000002""#),
    ("rootVolume={size: 77, type: io1, iops: 500}", r#""Iops":500,"VolumeSize":77,"VolumeType":"io1""#),
    ("createTimeout=PT1H", r#""Timeout":"PT1H""#),
    ("createTimeout=PT90S", r#""PauseTime":"PT1M30S""#),
    ("createTimeout=PT4M", r#""deadlineSeconds":180"#),
    ("createTimeout=PT20M", r#""deadlineSeconds":1080"#),
    ("volumeMounts=[{device: /dev/xvdg, path: /a-b c, filesystem: xfs}]",
        r#""mounts":[{"device":"/dev/xvdg","filesystem":"xfs","path":"/a-b c"}]"#),
    ("volumeMounts=[{device: /dev/xvdg, path: /a, size: 9, type: gp3, iops: 4000}]",
        r#""/dev/xvdg","Ebs":{"DeleteOnTermination":true,"Encrypted":true,"Iops":4000,"VolumeSize":9"#),
    ("customFiles=[{path: /a, permissions: 0750, content: '${x} %i'}]",
        r#""files":[{"content":"${x} %i","mode":488,"path":"/a"}]"#),
    ("customSystemdUnits=[{name: a.timer, content: c, enable: yes, runtime: true, command: restart}]",
        r#"{"command":"restart","content":"c","dropIns":{},"enable":true,"name":"a.timer","runtime":true}"#),
    ("customSystemdUnits=[{name: kubelet.service, drop-ins: [{name: a.conf, content: c}]}]", r#""dropIns":{"a.conf":"c"}"#),
];

/// For the controllers and each pool.
#[rustfmt::skip]
const NODES: &[(&str, &str)] = &[
    ("count=4", r#""MaxSize":"5","MinSize":"4""#),
    ("autoScalingGroup={minSize: 2, maxSize: 9}", r#""MaxSize":"9","MinSize":"2""#),
    ("autoScalingGroup={minSize: 2, maxSize: 9, rollingUpdateMinInstancesInService: 5}", r#""MinInstancesInService":5"#),
    (r#"nodeLabels."node.kubernetes.io/a"=off"#, r#""node.kubernetes.io/a":"off""#),
    ("kubelet.flags.v=1.30", r#""v":"1.30""#),
    ("kubelet.config.maxPods=50", r#""kubeletConfig":{"maxPods":50}"#),
    ("kubeProxy.config.mode=null", r#""kubeProxyConfig":{"mode":null}"#),
    ("containerd.config.oom_score=-1", r#""containerdConfig":{"oom_score":-1}"#),
];

/// A file, and an [`Effect`] on it.
type Row = (&'static str, String, &'static str, &'static str);

fn effects() -> Vec<Row> {
    let mut all = [
        addons::effects(),
        control_plane::effects(),
        drain::effects(),
        snapshots::effects(),
        eks::effects(),
        host::effects(),
        identity::effects(),
        network::effects(),
        pools::effects(),
    ]
    .concat();
    for (file, rows) in [(MINIMAL, ON_MINIMAL), (LISTED, ON_LISTED), (EXISTING, ON_EXISTING)] {
        all.extend(rows.iter().map(|(setting, stacks, text)| (file, setting.to_string(), *stacks, *text)));
    }
    for (role, stacks) in [("etcd", ETCD), ("controller", "controllers"), ("worker.nodePools.main", "pool-main")] {
        let rows = MACHINE.iter().chain(if role == "etcd" { &[] } else { NODES });
        all.extend(rows.map(|(setting, text)| (LISTED, format!("{role}.{setting}"), stacks, *text)));
    }
    all
}

fn all_that_is_said(rendered: &Rendered, suffix: &str) -> String {
    let tags = &rendered.stacks.iter().find(|stack| stack.kind.suffix() == suffix).unwrap().tags;
    let bundle = rendered.groups.iter().any(|group| group.name == suffix).then(|| spec_json(rendered, suffix));
    serde_json::json!([template(rendered, suffix), tags, bundle]).to_string()
}

// NOOP-1, NOOP-2
#[test]
fn each_setting_reaches_its_stacks_and_no_others() {
    let (mut bases, mut wrong) = (BTreeMap::new(), Vec::new());
    for (file, setting, stacks, text) in effects() {
        let before = &*bases.entry(file).or_insert_with(|| preview(file, &[]));
        let (after, last) = (preview(file, &[&setting]), stacks.rsplit(' ').next().unwrap());
        let is_new = text.is_empty() || before.stacks.iter().all(|stack| stack.kind.suffix() != last);
        if changed(before, &after) != stacks {
            wrong.push(format!("{setting} changes {}", changed(before, &after)));
        } else if !all_that_is_said(&after, last).contains(text) {
            wrong.push(format!("{setting} does not give {text}"));
        } else if !is_new && all_that_is_said(before, last).contains(text) {
            wrong.push(format!("{text} is there without {setting}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn key_names(schema: &Value, names: &mut BTreeSet<String>) {
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        assert!(inner["description"].is_string(), "{name} has no description");
        names.insert(name.clone());
        key_names(inner, names);
        key_names(&inner["items"], names);
    }
}

#[test]
fn every_key_is_tested() {
    let mut names = BTreeSet::new();
    key_names(&serde_json::from_str(&berth_model::json_schema()).unwrap(), &mut names);
    let words = |text: &str| -> BTreeSet<_> {
        text.split(|c: char| !c.is_alphanumeric() && c != '-').map(str::to_owned).collect()
    };
    let settings: String = effects().into_iter().map(|(_, setting, ..)| setting + " ").collect();
    let tested = words(&settings);
    let untested: Vec<_> = names.difference(&tested).collect();
    // These have tests of their own, as a preview's stand-ins or its open allow-list would hide their effect.
    let apart = "adminAPIEndpointName cloudFormationRoleArn egressCIDR existing kubernetesVersion nodePoolRollingStrategy tlsCADurationDays";
    assert_eq!(untested, apart.split(' ').collect::<Vec<_>>());
}

#[test]
fn a_group_s_overrides_are_merged_over_the_shared_ones() {
    let sets = [
        "kubelet={flags: {a: 1, b: 2}, config: {gates: {x: true, y: true}, list: [1, 2], gone: 1}}",
        "worker.nodePools.main.kubelet={flags: {b: 3}, config: {gates: {y: false}, list: [3], gone: null}}",
    ];
    let node = &spec_json(&preview(MINIMAL, &sets), "pool-main")["role"]["worker"];
    assert_eq!(node["kubeletFlags"], serde_json::json!({ "a": "1", "b": "3", "cloud-provider": "external" }));
    assert_eq!(
        node["kubeletConfig"],
        serde_json::json!({ "gates": { "x": true, "y": false }, "list": [3], "gone": null })
    );
}
