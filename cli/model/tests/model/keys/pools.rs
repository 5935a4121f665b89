//! The effects and the rules of the keys for pools.

use serde_json::json;

use super::*;

const POOL: &str = "worker.nodePools.main";
const KEY: &str = "arn:aws:kms:eu-west-1:123456789012:key/disks";

#[rustfmt::skip]
const EVERY_ROLE: &[(&str, &str)] = &[
    ("instanceType=m7g.large", r#""InstanceType":"m7g.large""#),
    ("instanceTags={team: a b}", r#"{"Key":"team","Value":"a b"}"#),
    ("instanceTags.Name=mine", r#"{"Key":"Name","PropagateAtLaunch":true,"Value":"mine"}"#),
    ("tenancy=dedicated", r#""Placement":{"Tenancy":"dedicated"}"#),
    ("iam.roleName=nodes", r#""RoleName":"nodes"#),
    ("iam.managedPolicies=['arn:aws:iam::aws:policy/X']", r#""arn:aws:iam::aws:policy/X""#),
    ("iam.statements=[{effect: Deny, actions: ['s3:*'], resources: ['arn:aws:s3:::b/${aws:userid}']}]",
        r#"{"Action":["s3:*"],"Effect":"Deny","Resource":["arn:aws:s3:::b/${aws:userid}"]}"#),
    ("iam.roleArn=arn:aws:iam::123456789012:role/path/old", r#""RoleName":"old"},"Type":"AWS::IAM::RolePolicy""#),
    ("rootVolume={iops: 4000, throughput: 1000}", r#""Iops":4000,"Throughput":1000"#),
    ("rootVolume.kmsKeyArn=arn:aws:kms:eu-west-1:123456789012:key/k", r#""KmsKeyId":"arn:aws:kms:eu-west-1:123456789012:key/k""#),
    ("volumeMounts=[{device: /dev/xvdg, path: /a, type: st1}]", r#""VolumeSize":125,"VolumeType":"st1""#),
];

#[rustfmt::skip]
const ON_POOL: &[(&str, &str)] = &[
    ("securityGroupIds=[sg-00000009]", r#","sg-00000009"]"#),
    ("autoScalingGroup={minSize: 0, maxSize: 9, startSize: 4}", r#""ResourceSignal":{"Count":4"#),
    ("autoScalingGroup={minSize: 9, maxSize: 9, maxBatchSize: 3}", r#""MaxBatchSize":3,"MinInstancesInService":9"#),
    ("autoScalingGroup.suspendAZRebalance=true", r#""ReplaceUnhealthy","AlarmNotification""#),
    ("instanceTypes=[{name: c5.large}, {name: c5a.large}]",
        r#""Overrides":[{"InstanceType":"c5.large"},{"InstanceType":"c5a.large"}]"#),
    ("instanceTypes=[{name: c5.large}, {name: c5.xlarge, weight: 2}]", r#""c5.large","WeightedCapacity":"1""#),
    ("spot={}", r#""OnDemandPercentageAboveBaseCapacity":0,"SpotAllocationStrategy":"price-capacity-optimized""#),
    ("spot.maxPrice=0.050", r#""SpotMaxPrice":"0.050""#),
    ("spot={onDemandBaseCapacity: 1, onDemandPercentage: 25}", r#"Capacity":1,"OnDemandPercentageAboveBaseCapacity":25"#),
    ("spot.allocationStrategy=capacity-optimized", r#""SpotAllocationStrategy":"capacity-optimized""#),
    ("spot.instancePools=7", r#""SpotAllocationStrategy":"lowest-price","SpotInstancePools":7"#),
    ("autoscaler.priority=40", r#"priority","PropagateAtLaunch":false,"Value":"40""#),
    ("targetGroupArns=['arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/web/0a']", r#""TargetGroupARNs":["arn:"#),
    ("loadBalancerNames=[web]", r#""LoadBalancerNames":["web"]"#),
    ("publicIp=true", r#""NetworkInterfaces":[{"AssociatePublicIpAddress":true,"DeviceIndex":0,"Groups":[{"#),
    ("podsUseNodeRole=true", r#""HttpPutResponseHopLimit":2"#),
];

pub fn effects() -> Vec<Row> {
    let mut rows = Vec::new();
    for (role, stacks) in [("etcd", ETCD), ("controller", "controllers"), (POOL, "pool-main")] {
        let own = if role == POOL { ON_POOL } else { &[] };
        rows.extend(EVERY_ROLE.iter().chain(own).map(|(set, text)| (LISTED, format!("{role}.{set}"), stacks, *text)));
    }
    #[rustfmt::skip]
    rows.extend([
        ("etcd.securityGroupIds=[sg-00000009]", "berths etcd-0 etcd-1 etcd-2", "sg-00000009"),
        ("controller.iam.instanceProfileArn=arn:aws:iam::123456789012:instance-profile/p", "controllers", "NeededPolicy"),
        ("worker.nodePools.main={name: main, gpu: true, instanceType: g5.xlarge}", "controllers pool-main",
            r#""default_runtime_name":"nvidia""#),
        ("worker.nodePools.main.berths={path: /data, filesystem: xfs, volume: {size: 9}, address: eip}",
            "berths pool-main", "ec2:AssociateAddress"),
    ].map(|(set, stacks, text)| (LISTED, set.to_owned(), stacks, text)));
    rows
}

fn with_pool(keys: &str) -> String {
    format!("{POOL}={{{}{keys}}}", if keys.contains("count:") { "" } else { "count: null, " })
}

#[track_caller]
fn pool(keys: &str) -> Rendered {
    preview(MINIMAL, &[&with_pool(keys)])
}

fn scaling(rendered: &Rendered) -> Value {
    template(rendered, "pool-main")["Resources"][berth_shared::user_data::GROUP_RESOURCE].clone()
}

#[test]
fn what_aws_would_refuse_later_is_refused_now() {
    let labels: String = (0..50).map(|index| format!("l{index}: x, ")).collect();
    #[rustfmt::skip]
    let cases = [
        ("autoScalingGroup: {minSize: 1, maxSize: 3, startSize: 4}", "size .autoScalingGroup.startSize"),
        ("instanceType: c5.large, instanceTypes: [{name: m5.large}]", "conflict .instanceType"),
        ("instanceTypes: [{name: m5.large}, {name: m6g.large}]", "architecture .instanceTypes.1.name"),
        ("instanceTypes: [{name: m5.large}, {name: m5.large}]", "duplicate .instanceTypes.1.name"),
        ("spot: {}, tenancy: dedicated", "conflict .tenancy"),
        ("spot: {maxPrice: 0}", "range .spot.maxPrice"),
        ("spot: {onDemandBaseCapacity: 2}", "range .spot.onDemandBaseCapacity"),
        ("spot: {instancePools: 2, allocationStrategy: capacity-optimized}", "conflict .spot.instancePools"),
        ("gpu: true", "conflict .gpu"),
        ("gpu: true, instanceType: g4ad.xlarge", "conflict .gpu"),
        ("gpu: true, instanceType: g5.xlarge, rootVolume: {size: 74}", "range .rootVolume.size"),
        ("rootVolume: {type: sc1}", "conflict .rootVolume.type"),
        ("rootVolume: {throughput: 751}", "range .rootVolume.throughput"),
        ("rootVolume: {type: gp2, throughput: 125}", "conflict .rootVolume.throughput"),
        ("rootVolume: {kmsKeyArn: 'arn:aws:kms:us-east-1:123456789012:key/k'}", "region "),
        ("rootVolume: {kmsKeyArn: 'arn:aws:kms:eu-west-1:123456789012:alias/k'}", "bad-value .rootVolume.kmsKeyArn"),
        ("volumeMounts: [{device: /dev/xvdg, path: /a, type: st1, size: 124}]", "range .volumeMounts.0.size"),
        ("targetGroupArns: ['arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/a/b']", "region .targetGroupArns.0"),
        ("instanceTags: {'Berth:group': x}", r#"reserved .instanceTags."Berth:group""#),
        ("instanceTags: {a: '{{resolve:ssm:x}}'}", "bad-value .instanceTags.a"),
        (&format!("autoscaler: {{}}, nodeLabels: {{{labels}}}"), "limit "),
        ("iam: {roleName: a, roleArn: 'arn:aws:iam::123456789012:role/b'}", "conflict .iam.roleName"),
        ("iam: {managedPolicies: ['arn:aws-cn:iam::aws:policy/X']}", "partition .iam.managedPolicies.0"),
        ("iam: {statements: [{actions: [], resources: ['*']}]}", "bad-value .iam.statements.0.actions"),
        ("berths: {path: /data}, autoScalingGroup: {minSize: 1, maxSize: 2}", "conflict .berths"),
        ("berths: {path: /data}, count: 3, subnets: [{name: private1}, {name: private2}]", "size .count"),
        ("berths: {path: /data}, count: 2, subnets: [{name: private1}, {name: public1}]", "conflict .subnets"),
        ("berths: {path: /data}, count: 91", "limit .count"),
    ];
    for (keys, fault) in cases {
        assert_eq!(faults(MINIMAL, &[&with_pool(keys)]), [fault.replacen(' ', &format!(" {POOL}"), 1)], "{keys}");
    }
    let arm = with_pool("instanceType: t4g.large");
    assert_eq!(faults(MINIMAL, &["amiId=ami-00000001", &arm]), [format!("architecture {POOL}.amiId")]);
    let twice = ["controller.iam.roleName=MAIN", &with_pool("iam: {roleName: main}")];
    assert_eq!(faults(MINIMAL, &twice), [format!("duplicate {POOL}.iam.roleName")]);
}

#[test]
fn the_default_image_follows_the_architecture_and_the_gpu() {
    for (keys, part) in [
        ("instanceType: a1.large", "current/arm64"),
        ("instanceType: im4gn.large", "current/arm64"),
        ("instanceType: g4dn.xlarge, gpu: true", "x86_64/base-oss-nvidia"),
        ("instanceType: g5g.xlarge, gpu: true", "arm64/base-oss-nvidia"),
    ] {
        let cluster = cluster(MINIMAL, &[&with_pool(keys)]);
        let needs = berth_model::Lock::new(&cluster).needs(&cluster).unwrap();
        assert!(needs.iter().any(|need| need.to_string().contains(part)), "{keys}: {needs:?}");
    }
}

// CFN-5
#[test]
fn a_starting_size_is_named_only_at_creation() {
    let rendered = pool("autoScalingGroup: {minSize: 2, maxSize: 9, startSize: 5}");
    let stack = rendered.stacks.last().unwrap();
    assert_eq!(stack.parameters["StartSize"], berth_model::Value::AtCreation("5".into()));
    let size = json!({ "Ref": "StartSize" });
    assert_eq!(template(&rendered, "pool-main")["Conditions"]["IsStarted"], json!({ "Fn::Equals": [size, ""] }));
    let capacity = &scaling(&rendered)["Properties"]["DesiredCapacity"];
    assert_eq!(capacity["Fn::If"], json!(["IsStarted", { "Ref": "AWS::NoValue" }, size]));
}

#[test]
fn a_weighted_pool_waits_only_for_the_fewest_instances_that_fill_it() {
    let group = scaling(&pool("count: 9, instanceTypes: [{name: c5.large}, {name: c5.2xlarge, weight: 4}]"));
    assert_eq!(group["CreationPolicy"]["ResourceSignal"]["Count"], 3);
    assert_eq!(group["UpdatePolicy"]["AutoScalingRollingUpdate"]["MinInstancesInService"], 2);
    assert!(group["Properties"]["LaunchTemplate"].is_null());
}

#[test]
fn the_autoscaler_can_tell_what_a_node_of_an_empty_pool_would_be() {
    let group = scaling(&pool("autoscaler: {}, gpu: true, instanceType: g5.xlarge, nodeLabels: {a: b}"));
    let tags = group["Properties"]["Tags"].as_array().unwrap();
    let value = |key: &str| tags.iter().find(|tag| tag["Key"] == key).map(|tag| tag["Value"].clone());
    for (key, expected) in [
        ("enabled", "true"),
        ("minimal", "owned"),
        ("node-template/label/a", "b"),
        ("node-template/label/nvidia.com/gpu", "true"),
        ("node-template/taint/nvidia.com/gpu", "true:NoSchedule"),
    ] {
        assert_eq!(value(&format!("k8s.io/cluster-autoscaler/{key}")), Some(expected.into()), "{key}");
    }
    assert_eq!(value("kubernetes.io/cluster/minimal"), Some("owned".into()));
}

#[test]
fn a_stateful_pool_has_a_kept_volume_and_an_address_for_each_node() {
    let berths = format!("berths: {{path: /data, address: eni, volume: {{kmsKeyArn: '{KEY}'}}}}");
    let rendered = pool(&format!("count: 4, subnets: [{{name: private1}}, {{name: private2}}], {berths}"));
    let stack = template(&rendered, "berths");
    let resources = stack["Resources"].as_object().unwrap();
    let parts = |part| resources.iter().filter(move |(id, _)| id.starts_with("Pool") && id.ends_with(part));
    let subnets: Vec<_> = parts("Interface").map(|(_, part)| &part["Properties"]["SubnetId"]["Ref"]).collect();
    assert_eq!(subnets, ["SubnetPrivate1", "SubnetPrivate2", "SubnetPrivate1", "SubnetPrivate2"]);
    assert_eq!(parts("Volume").count(), 4);
    for (index, ((_, volume), (_, interface))) in parts("Volume").zip(parts("Interface")).enumerate() {
        assert_eq!(
            (&volume["Properties"]["KmsKeyId"], &volume["UpdateReplacePolicy"]),
            (&json!(KEY), &json!("Retain"))
        );
        let tags = volume["Properties"]["Tags"].as_array().unwrap();
        assert!(tags.contains(&json!({ "Key": "berth:name", "Value": format!("pool-main-{index}") })));
        assert!(tags.contains(&json!({ "Key": "berth:group", "Value": "pool-main" })));
        let (last, shared) = interface["Properties"]["Tags"].as_array().unwrap().split_last().unwrap();
        assert_eq!((shared, &last["Key"]), (&tags[..], &json!("node.k8s.amazonaws.com/no_manage")));
    }
    let role = properties(&rendered, "pool-main", "Role");
    let statements = role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap();
    let on_key = statements.iter().filter(|statement| statement["Resource"] == KEY);
    assert_eq!(
        on_key.map(|statement| statement["Condition"].to_string()).collect::<Vec<_>>(),
        [
            r#"{"StringEquals":{"kms:ViaService":"ec2.eu-west-1.amazonaws.com"}}"#,
            r#"{"Bool":{"kms:GrantIsForAWSResource":"true"}}"#
        ]
    );
}

#[test]
fn an_existing_profile_leaves_iam_alone() {
    let rendered = pool("iam: {instanceProfileArn: 'arn:aws:iam::123456789012:instance-profile/p'}");
    assert!(!template(&rendered, "pool-main").to_string().contains("AWS::IAM::"));
    assert!(scaling(&rendered)["Metadata"]["NeededPolicy"].to_string().contains("s3:GetObject"));
}

#[test]
fn on_eks_no_node_boots_before_its_access_entry_exists() {
    let rendered = preview(MINIMAL, &["eks={}", "etcd=null"]);
    assert_eq!(rendered.groups.len(), 1);
    let entry = properties(&rendered, "pool-main", "AccessEntry");
    assert_eq!(entry["Type"], "EC2_LINUX");
    assert_eq!(entry["PrincipalArn"]["Fn::Sub"], "arn:aws:iam::${AWS::AccountId}:role/${Role}");
    assert_eq!(scaling(&rendered)["DependsOn"], json!(["AccessEntry"]));
    let profile = with_pool("iam: {instanceProfileArn: 'arn:aws:iam::123456789012:instance-profile/p'}");
    assert_eq!(faults(MINIMAL, &["eks={}", "etcd=null", &profile]), [format!("missing-key {POOL}.iam.roleArn")]);
}
