//! Berths without a cluster: the manual's example, and many instances racing for as many berths.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    lab::{self, Lab},
    process::{Run, built, eventually, show, step, tool},
    repository, stack,
};

const EXAMPLE: &str = "examples/stateful/stack.yaml";
const USER_DATA: &str = "/Resources/LaunchTemplate/Properties/LaunchTemplateData/UserData/Fn::Base64/Fn::Sub";
const POLICY: &str = "/Resources/Role/Properties/Policies/0/PolicyDocument";

/// A lab with a VPC, and the example's parameters for it.
fn account(scenario: &str) -> Result<(Lab, Vec<(String, String)>)> {
    let lab = Lab::up(scenario, "eu-west-1", lab::Options::default())?;
    let vpc = "vpc-00000001";
    lab.run(&["seed", "vpc", vpc, "--cidr", "10.0.0.0/16"])?;
    let mut parameters =
        vec![("Image".into(), lab.variables["BERTH_LAB_BAKED_AMI"].clone()), ("Vpc".into(), vpc.into())];
    for (number, letter) in ["A", "B", "C"].into_iter().enumerate() {
        let (subnet, zone) = (format!("subnet-0000000{number}"), format!("eu-west-1{}", letter.to_lowercase()));
        lab.run(&["seed", "subnet", &subnet, "--vpc", vpc, "--zone", &zone, "--cidr", &format!("10.0.{number}.0/24")])?;
        parameters.extend([(format!("Subnet{letter}"), subnet), (format!("Zone{letter}"), zone)]);
    }
    Ok((lab, parameters))
}

fn example() -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(repository(EXAMPLE))?)?)
}

fn policy(address: &str) -> Result<Value> {
    Command::new(built("berth")).args(["iam-policy", "--tag", "app=store", "--address", address]).json()
}

fn another_instance(lab: &Lab, known: &BTreeSet<String>) -> Result<String> {
    eventually("the group has launched another", || {
        lab.running()?.into_keys().find(|id| !known.contains(id)).context("not yet")
    })
}

pub fn stateful() -> Result<Outcome> {
    let (lab, parameters) = account("stateful")?;
    let template = example()?;
    let user_data = template.pointer(USER_DATA).and_then(Value::as_str).context("no user-data")?;
    let manual = fs::read_to_string(repository("docs/reference/claim.md"))?;
    ensure!(manual.contains(user_data), "the manual shows other user-data");
    ensure!(template.pointer(POLICY) == Some(&policy("eni")?), "the policy is not what iam-policy prints");
    lab.client(&tool("cfn-lint")).arg(repository(EXAMPLE)).text()?;

    stack::create(&lab, "store", &template, &parameters)?;
    let starts = |name: &str, count: usize| {
        let berth = lab.berth(name)?;
        let found = lab.shell(&berth.holder, "systemctl is-active -q store; cat /srv/store/starts")?;
        ensure!(found == format!("{name} at {}\n", berth.address).repeat(count), "{name} has {found:?}");
        Ok(berth)
    };
    let [a, b, _] = [starts("store-a", 1)?, starts("store-b", 1)?, starts("store-c", 1)?];
    let units = "berth-claim.service berth-claimed.target srv-store.mount";
    let verdict = lab.shell(&a.holder, &format!("systemd-analyze verify --man=no {units} 2>&1"))?;
    ensure!(verdict.is_empty(), "{verdict}");

    step("replace one instance");
    let known = lab.running()?.into_keys().collect();
    lab.run(&["terminate", &a.holder])?;
    let new = another_instance(&lab, &known)?;
    let again = eventually("the replacement serves", || starts("store-a", 2))?;
    ensure!(again == lab::Berth { holder: new, ..a }, "{again:?}");

    // NET-2
    step("reboot another while EC2 is down");
    lab.fault("down --service ec2")?;
    lab.run(&["reboot", &b.holder])?;
    eventually("it serves again", || starts("store-b", 2))?;
    lab.shell(&again.holder, &format!("busybox ping -c 1 -W 5 {}", b.address))?;
    lab.shell(&b.holder, "cloud-init status --wait && berth-agent status --wait")?;
    lab.clear_faults()?;

    step("a folder that has another filesystem on it is not taken for the berth");
    let script =
        "mount -t tmpfs other /mnt; berth-agent claim --tag app=store --address eni --mount /mnt 2>&1 && exit 1; true";
    let refusal = lab.shell(&b.holder, script)?;
    ensure!(refusal.contains("another filesystem is mounted at /mnt"), "{refusal}");
    no_command_runs_after_a_failed_claim(&lab)?;
    Ok(Outcome::Passed)
}

// IMDS-2
fn no_command_runs_after_a_failed_claim(lab: &Lab) -> Result<()> {
    step("an instance with no role asks for a berth");
    let file = lab.folder.join("user-data");
    fs::write(
        &file,
        "#cloud-config\nberth: {tags: {app: store}, mount: /srv, timeout: 8}\nruncmd: [touch /srv/data]\n",
    )?;
    let known = lab.running()?.into_keys().collect();
    lab.run(&["launch", "--user-data", &file.to_string_lossy(), "--subnet", "subnet-00000000"])?;
    let script = "cloud-init status --wait --long && exit 1; test ! -e /srv/data";
    let status = lab.shell(&another_instance(lab, &known)?, script)?;
    ensure!(status.contains("claim volume") && status.contains("instance profile may be missing"), "{status}");
    Ok(())
}

// NET-1, CFN-1
pub fn race() -> Result<Outcome> {
    let (lab, parameters) = account("race")?;
    // Slow attachments, so that the instances act on searches that are out of date.
    lab.fault("latency --action AttachVolume --millis 4000")?;
    let names: Vec<_> = (1..=9).map(|number| format!("store-{number}")).collect();
    stack::create(&lab, "race", &nine_berths_in_one_zone(&names)?, &parameters)?;

    let mut berths = Vec::new();
    for name in &names {
        let berth = lab.berth(name)?;
        let seen = lab.shell(&berth.holder, ". /run/berth/berth.env; echo $BERTH_NAME $BERTH_VOLUME_ID $BERTH_ADDRESS $(findmnt -no FSTYPE $BERTH_MOUNT)")?;
        ensure!(seen == format!("{name} {} {} xfs\n", berth.volume, berth.address), "{berth:?} sees {seen}");
        show(&format!("{}: {seen}", berth.holder));
        berths.push(berth);
    }
    let holders: BTreeSet<_> = berths.iter().map(|berth| berth.holder.clone()).collect();
    ensure!(holders.len() == 9, "an instance holds two berths");
    let lost = lab.list("calls")?.iter().filter(|call| call["outcome"] == "VolumeInUse").count();
    ensure!(lost > 0, "the instances never met, so nothing was raced for");
    show(&format!("{lost} attempts lost a race"));

    step("a tenth instance");
    lab.run(&["scale", "race", "10"])?;
    let tenth = another_instance(&lab, &holders)?;
    let said = lab.shell(
        &tenth,
        "cloud-init status --wait >/dev/null && exit 1; sed -n '/^error:/,$p' /var/log/cloud-init-output.log",
    )?;
    show(&said);
    for (name, berth) in names.iter().zip(&berths) {
        ensure!(said.contains(&format!("{} is held by {}", berth.volume, berth.holder)), "it does not name {berth:?}");
        ensure!(lab.berth(name)? == *berth, "{name} has changed hands");
    }
    Ok(Outcome::Passed)
}

/// The example, with Elastic IPs, the `claim` command and `cfn-signal`.
fn nine_berths_in_one_zone(names: &[String]) -> Result<Value> {
    let mut template = example()?;
    *template.pointer_mut(POLICY).context("no policy")? = policy("eip")?;
    *template.pointer_mut(USER_DATA).context("no user-data")? = json!(
        "#!/bin/sh
        berth-agent claim --tag app=store --mount '/srv/my-store' --filesystem xfs --address eip --timeout 60
        claimed=$?
        cfn-signal -e $claimed --stack ${AWS::StackName} --resource Group --region ${AWS::Region}
        exit $claimed\n"
    );
    let resources = template["Resources"].as_object_mut().context("no resources")?;
    let volume = resources["VolumeA"].clone();
    resources.retain(|id, _| !id.starts_with("Volume") && !id.starts_with("Interface"));
    let mut parts = Vec::new();
    for (number, name) in names.iter().enumerate() {
        let tags = json!([{"Key": "app", "Value": "store"}, {"Key": "berth:name", "Value": name}]);
        let address = json!({"Type": "AWS::EC2::EIP", "Properties": {"Domain": "vpc"}});
        for (id, mut part) in [(format!("Volume{number}"), volume.clone()), (format!("Address{number}"), address)] {
            part["Properties"]["Tags"] = tags.clone();
            resources.insert(id.clone(), part);
            parts.push(id);
        }
    }
    let tagged = |kind| json!({"ResourceType": kind, "Tags": [{"Key": "app", "Value": "store"}]});
    resources["LaunchTemplate"]["Properties"]["LaunchTemplateData"]["TagSpecifications"] =
        json!([tagged("instance"), tagged("network-interface")]);
    let group = &mut resources["Group"];
    group["DependsOn"] = json!(parts);
    group["CreationPolicy"]["ResourceSignal"]["Count"] = json!(9);
    for (key, value) in
        [("MinSize", json!("9")), ("MaxSize", json!("10")), ("VPCZoneIdentifier", json!([{"Ref": "SubnetA"}]))]
    {
        group["Properties"][key] = value;
    }
    Ok(template)
}
