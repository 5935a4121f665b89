//! Workers that join EKS: from a pool, from printed user-data, and from EKS's own two forms of user-data.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, built, eventually, step, text},
    repository,
    settings::{self, Pods},
};

const CORTEX_SAMPLE: &str = "../shared/samples/cortex/all-keys.yaml";

fn options() -> lab::Options {
    lab::Options { pods: Pods::Eks, ..lab::Options::default() }
}

pub fn created() -> Result<Outcome> {
    let cluster = Cluster::downloading("eks", &repository("tests/scenarios/fixtures/eks.yaml"), options())?;
    cluster.create()?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::object_is_there(&cluster, "from-the-file")?;
    ensure!(cluster.apply()?.is_empty(), "a second apply changed something");

    step("the folder, which has no credentials, can be pulled");
    let (copy, name) = (cluster.lab.folder.join("pulled"), &cluster.name);
    let mut pull = cluster.lab.client(&built("berth"));
    pull.args(["pull", "--name", name, "--region", "eu-west-1", "--dir"]).arg(&copy).text()?;
    ensure!(fs::read(copy.join("berth.lock"))? == fs::read(cluster.folder().join("berth.lock"))?, "its lock differs");

    step("launch nodes by hand");
    let printed = cluster.berth(&["user-data", "--pool", "outside", "--json"]).json()?;
    let config = cluster.kubectl(&["config", "view", "--raw", "-o", "json"]).json()?;
    let (server, with_kubelet) = (&config["clusters"][0]["cluster"], &cluster.lab.variables["BERTH_LAB_KUBELET_AMI"]);
    let nodes = [
        ("hand", launch(&cluster, &printed, &text(&printed["imageId"]), &text(&printed["userData"]))?),
        ("node-config", launch(&cluster, &printed, with_kubelet, &node_config(server)?)?),
        ("script", launch(&cluster, &printed, with_kubelet, &bootstrap_script()?)?),
    ];
    for (label, instance) in &nodes {
        let selector = format!("example.com/launched-by={label}");
        eventually("it is Ready", || {
            cluster.kubectl(&["wait", "--for=condition=Ready", "node", "-l", &selector]).text()
        })?;
        // Only now: until its script has run, an instance has the report of one that is no cluster node.
        cluster.await_boot(instance)?;
        let calls = cluster.lab.calls_by(instance)?;
        ensure!(calls.iter().all(|call| call["service"] != "cloudformation"), "{label} signalled a stack");
    }
    checks::nodes_are_ready(&cluster)?;
    let denied: Vec<_> = cluster.lab.list("calls")?.into_iter().filter(|call| call["denied"] == true).collect();
    ensure!(denied.is_empty(), "{denied:#?}");

    step("reboot the NodeConfig node");
    cluster.lab.run(&["reboot", &nodes[1].1])?;
    cluster.await_boot(&nodes[1].1)?;
    cluster.lab.shell(&nodes[1].1, "systemctl is-active kubelet")?;
    cluster.print(&["status"])?;

    nodes.iter().try_for_each(|(_, instance)| cluster.lab.run(&["terminate", instance]))?;
    eventually("they are gone", || {
        let left = cluster.lab.list("instances")?.into_iter().filter(|instance| instance["state"] != "terminated");
        ensure!(left.count() == 1, "some are left");
        Ok(())
    })?;
    cluster.destroy()?;
    ensure!(cluster.lab.list("stacks")?.len() == 1, "more than the base stack is left");
    Ok(Outcome::Passed)
}

pub fn existing() -> Result<Outcome> {
    let cluster = Cluster::baked("eks-existing", &repository("tests/scenarios/fixtures/eks-existing.yaml"), options())?;
    cluster.lab.seed(&[
        "vpc vpc-00000001 --cidr 10.0.0.0/16",
        "subnet subnet-00000001 --vpc vpc-00000001 --zone eu-west-1a --cidr 10.0.1.0/24 --private",
        "subnet subnet-00000002 --vpc vpc-00000001 --zone eu-west-1b --cidr 10.0.2.0/24 --private",
        "eks-cluster theirs --subnet subnet-00000001 --subnet subnet-00000002 --service-cidr 172.21.0.0/16",
    ])?;
    cluster.create()?;
    checks::nodes_are_ready(&cluster)?;
    let config = cluster.lab.shell(&cluster.lab.instance("pool-main")?, "cat /etc/kubernetes/kubelet.json")?;
    ensure!(config.contains("172.21.0.10"), "the DNS address is not from the cluster's own range: {config}");
    checks::write_object(&cluster, "theirs")?;
    cluster.destroy()?;
    checks::object_is_there(&cluster, "theirs")?;
    Ok(Outcome::Passed)
}

pub fn cortex() -> Result<Outcome> {
    let file = repository(CORTEX_SAMPLE);
    if !file.exists() {
        return Ok(Outcome::Skipped(format!("{CORTEX_SAMPLE} is not there")));
    }
    // The lab's image has no NVIDIA runtime.
    let runc = r#"containerd.config.plugins."io.containerd.grpc.v1.cri".containerd.default_runtime_name=runc"#;
    let cluster = Cluster::with("cortex", &file, options(), &[settings::NO_IMAGES, runc])?;
    cluster.create()?;
    checks::stacks_completed_on_signals(&cluster)?;
    checks::nodes_are_ready(&cluster)?;
    let nodes = cluster.kubectl(&["get", "nodes", "-l", "workload=true", "-o", "json"]).json()?;
    let taints: Vec<_> =
        nodes["items"].as_array().into_iter().flatten().map(|node| node["spec"]["taints"].to_string()).collect();
    ensure!(taints.len() == 2 && taints.iter().all(|taints| taints.contains("workload")), "{taints:?}");
    ensure!(taints.iter().filter(|taints| taints.contains("nvidia.com/gpu")).count() == 1, "{taints:?}");
    Ok(Outcome::Passed)
}

/// As `berth user-data` says to.
fn launch(cluster: &Cluster, printed: &Value, image: &str, user_data: &str) -> Result<String> {
    let file = cluster.lab.folder.join("user-data");
    fs::write(&file, user_data)?;
    let mut launch = cluster.lab.command(&["launch", "--image", image, "--subnet", &text(&printed["subnetIds"][0])]);
    let profile = text(&printed["instanceProfileArn"]);
    launch.arg("--user-data").arg(file).arg("--profile").args(profile.rsplit('/').next());
    let groups = printed["securityGroupIds"].as_array().into_iter().flatten();
    launch.args(groups.map(|id| format!("--security-group={}", text(id))));
    let tags = printed["tags"].as_object().into_iter().flatten();
    launch.args(tags.map(|(key, value)| format!("--tag={key}={}", text(value))));
    Ok(launch.text()?.trim().to_owned())
}

fn containerd_config() -> Result<String> {
    Ok(toml::to_string(&serde_json::from_str::<Value>(settings::CONTAINERD)?)?)
}

fn node_config(server: &Value) -> Result<String> {
    let authority = server.get("certificate-authority-data").context("the kubeconfig has no CA")?;
    let config = json!({
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": "managed",
                "apiServerEndpoint": server["server"],
                "certificateAuthority": authority,
                "cidr": "10.3.0.0/24",
            },
            "kubelet": {
                "config": serde_json::from_str::<Value>(settings::KUBELET)?,
                "flags": ["--node-labels=example.com/launched-by=node-config"],
            },
            "containerd": {"config": containerd_config()?},
        },
    });
    Ok(format!("---\n{}", serde_saphyr::to_string(&config)?))
}

/// With no endpoint or CA, so that the node has to ask EKS.
fn bootstrap_script() -> Result<String> {
    Ok(format!(
        "#!/bin/bash\nset -e\ncat >/etc/lab-containerd.toml <<'END'\n{}\nEND\n\
         /etc/eks/bootstrap.sh managed --containerd-config-file /etc/lab-containerd.toml --kubelet-extra-args \
         '--node-labels=example.com/launched-by=script --cgroup-driver=cgroupfs --cgroups-per-qos=false \
         --enforce-node-allocatable= --fail-swap-on=false --local-storage-capacity-isolation=false \
         --feature-gates=KubeletInUserNamespace=true'\n",
        containerd_config()?
    ))
}
