//! What the stacks promise: wiring, isolation, least privilege and retention.

use std::collections::BTreeMap;

use berth_model::{StackKind, Value as Source};
use berth_shared::tags;
use serde_json::json;

use super::*;

fn statements(rendered: &Rendered, group: &str) -> BTreeMap<String, Value> {
    let role = properties(rendered, group, "Role");
    let all = role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap();
    let by_action = |statement: &Value| {
        let actions = statement["Action"].as_array().cloned().unwrap_or(vec![statement["Action"].clone()]);
        actions.iter().map(|action| (action.as_str().unwrap().to_owned(), statement.clone())).collect::<Vec<_>>()
    };
    all.iter().flat_map(by_action).collect()
}

fn tag<'a>(list: &'a Value, key: &str) -> Option<&'a str> {
    list.as_array().unwrap().iter().find(|tag| tag["Key"] == key)?["Value"].as_str()
}

#[test]
fn every_parameter_comes_from_an_earlier_stack_s_output() {
    for file in [DEMO, EXISTING, LISTED] {
        let rendered = preview(file, &[]);
        let kinds: Vec<_> = rendered.stacks.iter().map(|stack| stack.kind.clone()).collect();
        assert_eq!(kinds, cluster(file, &[]).stack_kinds());
        for (index, stack) in rendered.stacks.iter().enumerate() {
            assert_eq!(StackKind::from_suffix(&stack.kind.suffix()).as_ref(), Some(&stack.kind));
            assert!(stack.tags.contains_key(tags::CLUSTER) && stack.tags.contains_key(tags::CLUSTER_ID));
            for source in stack.parameters.values() {
                let Source::Output { stack, key } = source else { continue };
                let from = rendered.stacks[..index].iter().find(|earlier| earlier.name == *stack).unwrap();
                assert!(template(&rendered, &from.kind.suffix())["Outputs"][key].is_object(), "{stack} {key}");
            }
        }
    }
}

#[test]
fn each_role_may_make_its_agent_s_calls_and_no_others() {
    let rendered = preview(DEMO, &["addons.cloudController=false", "ecrCredentialProvider=false"]);
    let own = |group| {
        let mut all = statements(&rendered, group);
        for common in ["cloudformation:SignalResource", "s3:GetObject", "s3:PutObject"] {
            all.remove(common).unwrap();
        }
        all.into_keys().collect::<Vec<_>>().join(" ")
    };
    let of_a_node = "autoscaling:CompleteLifecycleAction autoscaling:DescribeAutoScalingInstances \
                     autoscaling:RecordLifecycleActionHeartbeat autoscaling:SetInstanceHealth";
    assert_eq!(own("pool-main"), of_a_node);
    assert_eq!(
        own("controllers"),
        format!(
            "{of_a_node} ec2:DescribeInstances elasticloadbalancing:DescribeTargetHealth iam:GetInstanceProfile kms:Decrypt"
        )
    );
    assert_eq!(
        own("etcd-1"),
        "ec2:AttachNetworkInterface ec2:AttachVolume ec2:CreateTags ec2:DescribeNetworkInterfaces ec2:DescribeVolumes \
         kms:Decrypt s3:DeleteObject s3:ListBucket"
    );
}

#[test]
fn rights_are_scoped_by_tag_prefix_and_encryption_context() {
    let etcd = statements(&preview(DEMO, &[]), "etcd-1");
    for (action, statement) in &etcd {
        assert_eq!(statement["Resource"] == "*", action.contains(":Describe"), "{action}");
    }
    let own = json!({ "aws:ResourceTag/berth:cluster-id": "preview", "aws:ResourceTag/berth:group": "etcd-1" });
    for action in ["ec2:AttachVolume", "ec2:AttachNetworkInterface", "ec2:CreateTags"] {
        assert_eq!(etcd[action]["Condition"]["StringEquals"], own);
    }
    assert_eq!(
        etcd["ec2:CreateTags"]["Condition"]["ForAllValues:StringEquals"]["aws:TagKeys"],
        json!([tags::FORMATTED])
    );
    assert_eq!(etcd["kms:Decrypt"]["Condition"]["StringEquals"]["kms:EncryptionContext:role"], "etcd");
    let object = |key| json!({ "Fn::Sub": format!("arn:aws:s3:::${{Bucket}}/demo/preview/{key}") });
    let own =
        ["reports/etcd-1/*", "answers/etcd-1/*", "etcd/tickets/etcd-1/*", "etcd/snapshots/*", "etcd/restores/etcd-1/*"];
    assert_eq!(etcd["s3:PutObject"]["Resource"], json!(own.map(object)));
    assert_eq!(etcd["s3:DeleteObject"]["Resource"], json!([object("etcd/snapshots/*")]));
    assert_eq!(etcd["s3:ListBucket"]["Condition"]["StringLike"]["s3:prefix"], "demo/preview/etcd/snapshots/*");
}

#[test]
fn only_members_and_controllers_reach_etcd_and_ssh_is_closed() {
    let network = template(&preview(DEMO, &[]), "network");
    let rules = network["Resources"].as_object().unwrap().values().map(|resource| &resource["Properties"]);
    let into_etcd = rules.filter(|rule| rule["GroupId"]["Ref"] == "EtcdSecurityGroup");
    let summary = |rule: &Value| json!([rule["SourceSecurityGroupId"]["Ref"], rule["FromPort"], rule["ToPort"]]);
    assert_eq!(
        into_etcd.map(summary).collect::<Value>(),
        json!([["ControllerSecurityGroup", 2379, 2379], ["EtcdSecurityGroup", 2379, 2380]])
    );
    assert!(!network.to_string().contains(r#""FromPort":22"#));
}

#[test]
fn the_bucket_expires_no_current_object_but_answers() {
    let bucket = properties(&preview(DEMO, &[]), "base", "Bucket");
    let rules = bucket["LifecycleConfiguration"]["Rules"].as_array().unwrap();
    let expiring: Vec<_> = rules.iter().filter(|rule| rule.get("ExpirationInDays").is_some()).collect();
    assert!(matches!(expiring[..], [rule] if rule["Prefix"].as_str().unwrap().ends_with("/answers/")), "{expiring:?}");
}

#[test]
fn a_berth_is_tagged_and_retained_and_a_root_volume_is_neither() {
    let rendered = preview(DEMO, &[]);
    for (stack, id) in [("berths", "Etcd2Volume"), ("base", "Bucket"), ("base", "Key")] {
        let resource = &template(&rendered, stack)["Resources"][id];
        assert_eq!([&resource["DeletionPolicy"], &resource["UpdateReplacePolicy"]], ["RetainExceptOnCreate", "Retain"]);
    }
    for id in ["Etcd2Volume", "Etcd2Interface"] {
        let list = &properties(&rendered, "berths", id)["Tags"];
        assert_eq!([tag(list, tags::NAME), tag(list, tags::GROUP)], [Some("etcd-2"); 2]);
    }
    let data = &properties(&rendered, "etcd-2", "LaunchTemplate")["LaunchTemplateData"];
    assert_eq!(
        data["MetadataOptions"],
        json!({ "HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 1 })
    );
    for tagged in data["TagSpecifications"].as_array().unwrap() {
        assert_eq!(tag(&tagged["Tags"], tags::NAME), None);
        assert_eq!(tag(&tagged["Tags"], tags::GROUP), (tagged["ResourceType"] != "volume").then_some("etcd-2"));
    }
}

// CFN-4, CFN-5
#[test]
fn default_rolls_are_possible_and_leave_a_range_s_size_alone() {
    for (size, in_service, capacity) in [
        ("count=1", json!(1), json!("1")),
        ("count=3", json!(3), json!("3")),
        ("count=0", Value::Null, json!("0")),
        ("autoScalingGroup={minSize: 2, maxSize: 9}", json!(2), Value::Null),
    ] {
        let rendered = preview(LISTED, &[&format!("worker.nodePools.main.{size}")]);
        let group = &template(&rendered, "pool-main")["Resources"]["Group"];
        assert_eq!(group["UpdatePolicy"]["AutoScalingRollingUpdate"]["MinInstancesInService"], in_service, "{size}");
        assert_eq!(group["Properties"]["DesiredCapacity"], capacity, "{size}");
        assert!(in_service.as_u64() < group["Properties"]["MaxSize"].as_str().unwrap().parse().ok(), "{size}");
    }
}

// PART-1
#[test]
fn other_partitions_get_their_own_arns() {
    for (region, prefix) in [("cn-north-1", "arn:aws-cn:"), ("us-gov-west-1", "arn:aws-us-gov:")] {
        let stacks = preview(DEMO, &[&format!("region={region}")]).stacks;
        let text: String = stacks.iter().map(|stack| String::from_utf8_lossy(&stack.template)).collect();
        assert!(text.contains(prefix) && !text.contains("arn:aws:"));
    }
}

// SIZE-1, NOOP-2
#[test]
fn a_large_bundle_moves_to_the_bucket_and_still_rolls_its_group() {
    let noise: String = (0..600u32).map(|n| berth_shared::digest::Digest::of(&n.to_be_bytes()).to_string()).collect();
    let with = |end| preview(DEMO, &[&format!("worker.nodePools.batch.customFiles.0.content=x{noise}{end}")]);
    let (before, after) = (with("a"), with("b"));
    let batch = after.groups.last().unwrap();
    assert!(!batch.bundle_is_inline && batch.user_data.len() < 16_384);
    assert_eq!(changed(&before, &after), "pool-batch");
    assert_ne!(properties(&before, "pool-batch", "LaunchTemplate"), properties(&after, "pool-batch", "LaunchTemplate"));
}

#[test]
fn members_come_from_the_berths_stack_s_outputs() {
    let outputs = template(&preview(DEMO, &["etcd.count=1"]), "berths")["Outputs"].clone();
    let value = |key: &String| if key.ends_with("Volume") { "vol-1" } else { "203.0.113.7" }.to_owned();
    let outputs = outputs.as_object().unwrap().keys().map(|key| (key.clone(), value(key))).collect();
    for (identity, host) in [("eni", "203.0.113.7"), ("eip", "ec2-203-0-113-7.eu-west-1.compute.amazonaws.com")] {
        let cluster = cluster(DEMO, &["etcd.count=1", &format!("etcd.memberIdentityProvider={identity}")]);
        let member = &cluster.etcd_members(&outputs, &[].into()).unwrap()["etcd-0"];
        assert_eq!((&*member.volume_id, &*member.host), ("vol-1", host));
    }
    assert!(cluster(DEMO, &[]).etcd_members(&outputs, &[].into()).unwrap_err().to_string().contains("Etcd1Volume"));
}

// SIZE-2
#[test]
fn what_aws_would_refuse_for_its_size_is_refused_when_rendering() {
    let refusal = |setting: String| berth_model::preview(&cluster(MINIMAL, &[&setting])).unwrap_err().to_string();
    let statement = |index| json!({ "effect": "Allow", "actions": ["s3:GetObject"], "resources": [format!("arn:aws:s3:::b{index}/*")] });
    let statements: Value = (0..120).map(statement).collect();
    assert!(
        refusal(format!("controller.iam.statements={statements}")).contains("of IAM policy, over AWS's limit of 10240")
    );
    let topics: Value = (0..500).map(|index| (format!("Topic{index}"), json!({ "Type": "AWS::SNS::Topic" }))).collect();
    assert!(
        refusal(format!("cloudformation.network.resources={topics}")).contains("resources, over AWS's limit of 500")
    );
}

// SIZE-2
#[test]
fn a_template_may_have_a_million_bytes_and_no_more() {
    let with = |bytes: usize| {
        let topic =
            json!({ "Topic": { "Type": "AWS::SNS::Topic", "Properties": { "DisplayName": "x".repeat(bytes) } } });
        let rendered = berth_model::preview(&cluster(
            &format!("{MINIMAL}\ncloudformation: {{network: {{resources: {topic}}}}}"),
            &[],
        ));
        rendered.map(|rendered| rendered.stacks.iter().map(|stack| stack.template.len()).max().unwrap())
    };
    let room = 1_500_000 - with(500_000).unwrap();
    assert_eq!(with(room).unwrap(), 1_000_000);
    assert!(with(room + 1).unwrap_err().to_string().contains("has 1000001 bytes, over AWS's limit of 1000000"));
}

// SIZE-1
#[test]
fn user_data_that_cannot_be_made_to_fit_is_refused_with_both_sizes() {
    let setting =
        format!(r##"worker.nodePools.main.cloudConfig="#cloud-config\nfinal_message: {}""##, "x".repeat(12_000));
    let refusal = berth_model::preview(&cluster(DEMO, &[&setting])).unwrap_err().to_string();
    assert!(
        regex_lite::Regex::new(r"is \d{5} bytes, over EC2's limit of 16384").unwrap().is_match(&refusal),
        "{refusal}"
    );
}

// CFN-2
#[test]
fn a_node_gives_up_before_its_stack_does() {
    for sets in [&[][..], &["etcd.createTimeout=PT5M", "controller.createTimeout=PT1H"]] {
        let rendered = preview(DEMO, sets);
        for group in &rendered.groups {
            assert!(spec(&rendered, &group.name).deadline_seconds + 30 <= group.timeout_seconds, "{}", group.name);
        }
    }
}

// CFN-3, ETCD-5
#[test]
fn each_member_has_a_stack_that_needs_no_other_group_and_waits_for_its_one_signal() {
    for count in [1, 3, 5] {
        let rendered = preview(DEMO, &[&format!("etcd.count={count}")]);
        let groups: Vec<_> = rendered.groups.iter().map(|group| &group.stack).collect();
        let members: Vec<_> = rendered.stacks.iter().filter(|stack| matches!(stack.kind, StackKind::Etcd(_))).collect();
        assert_eq!(members.len(), count);
        for member in members {
            let is_of_a_group =
                |value: &Source| matches!(value, Source::Output { stack, .. } if groups.contains(&stack));
            assert!(!member.parameters.values().any(is_of_a_group), "{}", member.name);
            let group = &template(&rendered, &member.kind.suffix())["Resources"]["Group"];
            assert_eq!(group["CreationPolicy"]["ResourceSignal"]["Count"], 1);
            assert_eq!(group["UpdatePolicy"]["AutoScalingRollingUpdate"]["WaitOnResourceSignals"], true);
        }
    }
}
