//! The lab proves nothing about berth unless it can refuse. This shows that it does, with no berth involved.

mod access;
mod day_two;
mod driver;
mod resources;

use driver::{Lab, element, eventually};
use serde_json::{Value, json};

const TEMPLATE: &str = include_str!("fixtures/stack.json");
const CURL_TIMED_OUT: i32 = 28;

#[test]
#[ignore = "needs root and tests/lab/setup.sh"]
fn the_lab_refuses_what_aws_would() {
    let lab = Lab::up();
    unknown_properties_and_actions_are_refused(&lab);
    a_failure_signal_rolls_back_a_creation(&lab);

    assert_eq!(lab.deploy("CREATE", "good", TEMPLATE, "SUCCESS"), "CREATE_COMPLETE");
    let [first, second] = &lab.running()[..] else { panic!("the group should have two instances") };
    security_groups_drop_traffic(&lab, first, second);
    the_balancer_serves_the_host(&lab);
    an_address_is_taken_unless_the_caller_forbids_it(&lab, first, second);
    iam_limits_a_node_to_its_policy(&lab, first);
    faults_hit_as_often_as_asked(&lab, first);
    a_stale_read_misses_a_write(&lab);
    a_second_interface_needs_routes_of_its_own(&lab, first, second);
    a_volume_has_one_holder_and_outlives_it(&lab, first, second);
    a_failure_signal_rolls_back_an_update(&lab);
    deletion_keeps_a_retained_volume(&lab);
    the_stock_image_runs_cloud_init(&lab);
    resources::are_held_to_their_rules(&lab);
    access::is_for_those_who_have_it(&lab);
}

#[test]
#[ignore = "needs root and tests/lab/setup.sh"]
fn hooks_rollbacks_and_disasters_go_as_on_aws() {
    day_two::goes_as_on_aws(&Lab::up());
}

fn find(lab: &Lab, list: &str, id: &str) -> Value {
    lab.list(list).into_iter().find(|row| row["id"] == id).unwrap()
}

fn private_ip(lab: &Lab, node: &str) -> String {
    find(lab, "instances", node)["privateIp"].as_str().unwrap().into()
}

fn unknown_properties_and_actions_are_refused(lab: &Lab) {
    let reply = lab.propose("CREATE", "odd", &TEMPLATE.replace("\"InstanceType\"", "\"Flavour\""), "SUCCESS");
    assert!(element(&reply, "Message").contains("LaunchTemplateData.Flavour"));
    assert_eq!(element(&lab.aws("ec2", "ModifyVolume", &[]), "Code"), "InvalidAction");
}

fn a_failure_signal_rolls_back_a_creation(lab: &Lab) {
    assert_eq!(lab.deploy("CREATE", "bad", TEMPLATE, "FAILURE"), "ROLLBACK_COMPLETE");
    assert_eq!(lab.list("stacks")[0]["signals"][0]["status"], "FAILURE");
    assert!(lab.running().is_empty() && lab.list("volumes").is_empty());
    let gone = lab.list("instances").remove(0);
    assert!(lab.run(&["journal", gone["id"].as_str().unwrap()]).contains("berth-boot.service"));
}

fn security_groups_drop_traffic(lab: &Lab, first: &str, second: &str) {
    let peer = private_ip(lab, second);
    assert_eq!(lab.sh(first, &format!("curl -fsS http://{peer}:80")), second);
    assert_eq!(lab.sh(second, &format!("curl -fsS http://{peer}:81")), second);
    assert_eq!(lab.exit_code(first, &format!("curl -m 1 http://{peer}:81")), CURL_TIMED_OUT);
}

fn the_balancer_serves_the_host(lab: &Lab) {
    let name = element(&lab.stack("DescribeStacks", "good"), "OutputValue").to_owned();
    let served_by = eventually("a healthy target", || lab.through_proxy(&format!("http://{name}:443/")).ok());
    assert!(lab.running().contains(&served_by));
    assert!(lab.running().contains(&lab.sh(&served_by, &format!("curl -fsS http://{name}:443/"))));
    assert_eq!(lab.through_proxy(lab.env("BERTH_DOWNLOAD_BASE")), Err("403".into()));
}

fn an_address_is_taken_unless_the_caller_forbids_it(lab: &Lab, first: &str, second: &str) {
    let ip = lab.physical_id("good", "Address");
    let address = || lab.list("addresses").into_iter().find(|address| address["ip"] == ip).unwrap();
    let id = address()["id"].as_str().unwrap().to_owned();
    let associate = |node, more| lab.ec2(node, &format!("AssociateAddress&AllocationId={id}&InstanceId={node}{more}"));
    associate(first, "&AllowReassociation=false");
    assert_eq!(element(&associate(second, "&AllowReassociation=false"), "Code"), "Resource.AlreadyAssociated");
    assert_eq!(address()["holder"], first);
    let name = format!("ec2-{}.us-west-1.compute.amazonaws.com", ip.replace('.', "-"));
    assert_eq!(lab.sh(second, &format!("curl -fsS http://{name}")), first);

    associate(second, "");
    assert_eq!(address()["holder"], second);
    // With no public address left, the first node has no way to AWS.
    assert_eq!(lab.exit_code(first, "curl -m 1 $AWS_ENDPOINT_URL"), CURL_TIMED_OUT);
    let interface = lab.sh(
        first,
        "berth-agent metadata meta-data/network/interfaces/macs/$(berth-agent metadata meta-data/mac)/interface-id",
    );
    lab.aws("ec2", "AssociateAddress", &[("AllocationId", &id), ("NetworkInterfaceId", &interface)]);
    assert_eq!(address()["holder"], first);
}

fn iam_limits_a_node_to_its_policy(lab: &Lab, node: &str) {
    let foreign = lab.physical_id("good", "Foreign");
    let reply = lab.ec2(node, &format!("AttachVolume&VolumeId={foreign}&InstanceId={node}&Device=/dev/sdp"));
    assert_eq!(element(&reply, "Code"), "UnauthorizedOperation");
    assert!(
        lab.list("calls")
            .iter()
            .any(|call| call["denied"] == true && call["caller"] == node && call["action"] == "AttachVolume")
    );

    lab.run(&["seed", "bucket", "shelf"]);
    let s3 = |arguments: &str| lab.sh(node, &format!("berth-agent aws s3 /shelf/{arguments}"));
    assert_eq!(s3("ours/a -X PUT -d a=b -H 'If-None-Match: *'"), "");
    assert_eq!(element(&s3("ours/a -X PUT -d c -H 'If-None-Match: *'"), "Code"), "PreconditionFailed");
    assert_eq!(s3("ours/a"), "a=b");
    assert_eq!(element(&s3("ours/missing"), "Code"), "AccessDenied");
    assert_eq!(element(&s3("theirs/a -X PUT -d a"), "Code"), "AccessDenied");

    let key = lab.physical_id("good", "Key");
    let kms = |action: &str, field: &str, value: &Value, role: &str| -> Value {
        let input = json!({ "KeyId": key, field: value, "EncryptionContext": { "role": role } });
        serde_json::from_str(
            &lab.sh(node, &format!("berth-agent aws kms / -H 'x-amz-target: TrentService.{action}' -d '{input}'")),
        )
        .unwrap()
    };
    let sealed = &kms("Encrypt", "Plaintext", &json!("aGk="), "node")["CiphertextBlob"];
    // KMS-1. These are 4,098 bytes.
    assert_eq!(kms("Encrypt", "Plaintext", &json!("aGho".repeat(1366)), "node")["__type"], "ValidationException");
    assert_eq!(kms("Decrypt", "CiphertextBlob", sealed, "node")["Plaintext"], "aGk=");
    assert_eq!(kms("Decrypt", "CiphertextBlob", sealed, "node2")["__type"], "InvalidCiphertextException");
    assert_eq!(kms("Decrypt", "CiphertextBlob", sealed, "admin")["__type"], "AccessDeniedException");
}

fn faults_hit_as_often_as_asked(lab: &Lab, node: &str) {
    lab.run(&["fault", "add", "lost-reply", "--service", "s3", "--stack", "good", "--count", "1"]);
    assert_eq!(element(&lab.sh(node, "berth-agent aws s3 /shelf/ours/b -X PUT -d kept"), "Code"), "ServiceUnavailable");
    assert_eq!(lab.sh(node, "berth-agent aws s3 /shelf/ours/b"), "kept");

    lab.run(&["fault", "add", "rate-limit", "--service", "ec2", "--operator", "--burst=2", "--per-second=0.001"]);
    let is_throttled = |action| lab.aws("ec2", action, &[]).contains("RequestLimitExceeded");
    let actions = ["DescribeVpcs", "DescribeVpcs", "DescribeVpcs", "DescribeSubnets"];
    assert_eq!(actions.map(is_throttled), [false, false, true, false]);
    lab.run(&["fault", "clear"]);
}

fn a_stale_read_misses_a_write(lab: &Lab) {
    let id = lab.physical_id("good", "Foreign");
    let is_tagged = || lab.aws("ec2", "DescribeVolumes", &[("VolumeId.1", &id)]).contains("<key>fresh</key>");
    lab.run(&["fault", "add", "stale-reads", "--operator", "--millis=1000000000"]);
    lab.aws("ec2", "CreateTags", &[("ResourceId.1", &id), ("Tag.1.Key", "fresh"), ("Tag.1.Value", "yes")]);
    assert!(!is_tagged());
    lab.run(&["fault", "clear"]);
    assert!(is_tagged());
}

fn a_second_interface_needs_routes_of_its_own(lab: &Lab, first: &str, second: &str) {
    let id = lab.physical_id("good", "Interface");
    let ip = find(lab, "addresses", &id)["ip"].as_str().unwrap().to_owned();
    lab.ec2(first, &format!("AttachNetworkInterface&NetworkInterfaceId={id}&InstanceId={first}&DeviceIndex=1"));
    eventually("the interface", || (lab.exit_code(first, "ip link show ens6") == 0).then_some(()));
    lab.sh(first, &format!("ip link set ens6 up; ip address add {ip}/32 dev ens6"));
    // Replies leave by the primary interface, and fail its source check.
    assert_eq!(lab.exit_code(second, &format!("curl -m 1 http://{ip}")), CURL_TIMED_OUT);
    lab.sh(first, &format!("ip route add default via 10.0.1.1 dev ens6 onlink table 7; ip rule add from {ip} table 7"));
    assert_eq!(lab.sh(second, &format!("curl -fsS http://{ip}")), first);
}

fn a_volume_has_one_holder_and_outlives_it(lab: &Lab, first: &str, second: &str) {
    let id = lab.physical_id("good", "Volume");
    let device = format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{}", id.replace('-', ""));
    let attach = |node: &str| lab.ec2(first, &format!("AttachVolume&VolumeId={id}&InstanceId={node}&Device=/dev/sdp"));
    let appears = |node: &str| {
        eventually("the device", || (lab.exit_code(node, &format!("test -b {device}")) == 0).then_some(()))
    };

    let mount = format!(
        "printf '[Mount]\\nWhat={device}\\nWhere=/mnt\\n' >/etc/systemd/system/mnt.mount; systemctl start mnt.mount"
    );

    lab.run(&["fault", "add", "hold-volume", "--tag", "owner=us"]);
    assert_eq!(element(&attach(second), "Code"), "VolumeInUse");
    lab.run(&["fault", "clear"]);
    assert_eq!(element(&attach(second), "status"), "attaching");
    assert_eq!(element(&attach(first), "Code"), "VolumeInUse");
    appears(second);
    lab.sh(second, &format!("mkfs.ext4 -q {device}; {mount}; echo kept >/mnt/file; touch /root/stays /run/goes"));

    lab.run(&["reboot", second]);
    assert_eq!(lab.sh(second, &format!("test -e /root/stays; test ! -e /run/goes; {mount}; cat /mnt/file")), "kept");
    lab.run(&["terminate", second]);
    eventually("the volume to be free", || find(lab, "volumes", &id)["holder"].is_null().then_some(()));
    attach(first);
    appears(first);
    assert_eq!(lab.sh(first, &format!("{mount}; cat /mnt/file")), "kept");

    let late_signal = eventually("the replacement's signal", || lab.list("stacks")[1]["signals"].get(2).cloned());
    assert_eq!(late_signal["accepted"], false);
}

fn a_failure_signal_rolls_back_an_update(lab: &Lab) {
    let before = lab.running();
    assert_eq!(lab.deploy("UPDATE", "good", TEMPLATE, "FAILURE"), "UPDATE_ROLLBACK_COMPLETE");
    // A stack does not wait for the instances that are leaving.
    let settled = || eventually("two instances", || Some(lab.running()).filter(|running| running.len() == 2));
    let after = settled();
    assert_eq!(after.iter().filter(|node| before.contains(node)).count(), 1, "the roll stops after its first batch");
    assert_eq!(
        Vec::from_iter(after.iter().map(|node| lab.sh(node, "berth-agent metadata user-data"))),
        ["good SUCCESS"; 2]
    );
    assert_eq!(element(&lab.propose("UPDATE", "good", TEMPLATE, "SUCCESS"), "Status"), "FAILED");

    assert_eq!(lab.deploy("UPDATE", "good", &TEMPLATE.replace("t3.small", "t2.small"), "SUCCESS"), "UPDATE_COMPLETE");
    assert_eq!(settled().iter().filter(|node| !after.contains(node)).count(), 2);
}

fn deletion_keeps_a_retained_volume(lab: &Lab) {
    let (volume, stack) =
        (lab.physical_id("good", "Volume"), element(&lab.stack("DescribeStacks", "good"), "StackId").to_owned());
    lab.aws("cloudformation", "DeleteStack", &[("StackName", "good")]);
    assert_eq!(lab.settled(&stack), "DELETE_COMPLETE");
    assert_eq!(Vec::from_iter(lab.list("volumes").iter().map(|volume| volume["id"].clone())), [volume]);
}

fn the_stock_image_runs_cloud_init(lab: &Lab) {
    let user_data = lab.folder.path().join("user-data");
    std::fs::write(
        &user_data,
        "#!/bin/sh\ntest ! -e /usr/bin/berth-agent && echo \"stock $AWS_ENDPOINT_URL\" >/dev/console\n",
    )
    .unwrap();
    let node =
        lab.run(&["launch", "--user-data", user_data.to_str().unwrap(), "--image", lab.env("BERTH_LAB_STOCK_AMI")]);
    eventually("cloud-init", || lab.run(&["console", &node]).contains("stock http://").then_some(()));
}
