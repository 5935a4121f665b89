//! `eks-bootstrap`, which `/etc/eks/bootstrap.sh` runs: its flags become a NodeConfig, and the boot starts again.

use std::{
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use berth_cloud::{eks::API_VERSION, read};
use berth_shared::{
    report::{Outcome, Report, StepState},
    spec::UnitCommand,
};
use serde_json::{Value, json};

use crate::{
    aws::{Aws, eks::EksCluster, imds::Imds},
    boot::{eks, identity, sinks::CURRENT_REPORT},
    host::{
        files,
        systemd::{BOOT_SERVICE, Systemd},
    },
    print,
    problem::{Context, Problem, Result, retry_for},
};

/// As long as a new cluster can take to become active.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The cluster's name in EKS
    cluster: String,
    /// With --b64-cluster-ca, saves the call to DescribeCluster
    #[arg(long, value_name = "URL")]
    apiserver_endpoint: Option<String>,
    #[arg(long, value_name = "BASE64")]
    b64_cluster_ca: Option<String>,
    /// The range of Service addresses, whose tenth is the DNS address
    #[arg(long, value_name = "CIDR")]
    service_ipv4_cidr: Option<String>,
    #[arg(long, value_name = "ADDRESS")]
    dns_cluster_ip: Option<Ipv4Addr>,
    /// More flags for the kubelet, as one word
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    kubelet_extra_args: Option<String>,
    /// Whether the instance type's addresses limit its pods [default: true]
    #[arg(long)]
    use_max_pods: Option<bool>,
    /// Merged over berth's containerd settings
    #[arg(long, value_name = "FILE")]
    containerd_config_file: Option<PathBuf>,
    /// What to make of instance store disks
    #[arg(long, value_parser = ["mount", "raid0", ""])]
    local_disks: Option<String>,
    /// Print the NodeConfig that the flags amount to, for `berth-agent plan`, and do nothing else
    #[arg(long, requires_all = ["apiserver_endpoint", "b64_cluster_ca", "service_ipv4_cidr"])]
    dry_run: bool,
    #[command(flatten)]
    fixed: Fixed,
    #[command(flatten)]
    inert: Inert,
}

// berth supports one value of each.
#[derive(clap::Args)]
struct Fixed {
    #[arg(long, hide = true, value_parser = ["containerd"])]
    container_runtime: Option<String>,
    #[arg(long, hide = true, value_parser = ["ipv4"], ignore_case = true)]
    ip_family: Option<String>,
    #[arg(long, hide = true, value_parser = ["false"])]
    enable_local_outpost: Option<String>,
}

// Each is reported if it is given.
#[derive(clap::Args)]
struct Inert {
    #[arg(long, hide = true)]
    aws_api_retry_attempts: Option<String>,
    #[arg(long, hide = true)]
    cluster_id: Option<String>,
    #[arg(long, hide = true)]
    docker_config_json: Option<String>,
    #[arg(long, hide = true)]
    enable_docker_bridge: Option<String>,
    #[arg(long, hide = true)]
    mount_bpf_fs: Option<String>,
    #[arg(long, hide = true)]
    pause_container_account: Option<String>,
    #[arg(long, hide = true)]
    pause_container_version: Option<String>,
    #[arg(long, hide = true)]
    service_ipv6_cidr: Option<String>,
}

impl Inert {
    fn warnings(&self) -> Vec<String> {
        let pause = "set sandbox_image in --containerd-config-file";
        let flags = [
            ("aws-api-retry-attempts", &self.aws_api_retry_attempts, "calls are tried until a deadline"),
            ("cluster-id", &self.cluster_id, "it is only for Outposts"),
            ("docker-config-json", &self.docker_config_json, "there is no Docker"),
            ("enable-docker-bridge", &self.enable_docker_bridge, "there is no Docker"),
            ("mount-bpf-fs", &self.mount_bpf_fs, "systemd mounts it"),
            ("pause-container-account", &self.pause_container_account, pause),
            ("pause-container-version", &self.pause_container_version, pause),
            ("service-ipv6-cidr", &self.service_ipv6_cidr, "berth joins IPv4 clusters only"),
        ];
        let given = flags.iter().filter(|(_, value, _)| value.is_some());
        given.map(|(name, _, why)| format!("--{name} has no effect: {why}")).collect()
    }
}

pub async fn run(args: Args) -> Result<()> {
    args.inert.warnings().iter().for_each(warn);
    let read = |path: &PathBuf| fs::read_to_string(path).context(path.display()).map_err(Problem::bad_input);
    let containerd = args.containerd_config_file.as_ref().map(read).transpose()?;
    if let Some(cluster) = args.given_cluster().filter(|_| args.dry_run) {
        return print(format!("{:#}\n", args.node_config(&cluster, containerd)));
    }

    // The boot that found this to be no cluster node may still be writing the state.
    let systemd = Systemd::connect().await?;
    systemd.run(UnitCommand::Stop, BOOT_SERVICE).await?;
    let imds = Imds::from_environment()?;
    let store = identity::node_store(&imds).await?;
    let facts = store.get().facts.clone();
    let mut cluster = match args.given_cluster() {
        Some(cluster) => cluster,
        None => {
            let aws = Aws::new(&facts.region, imds.clone());
            let remedy = "let the role call eks:DescribeCluster, or pass --apiserver-endpoint and --b64-cluster-ca";
            retry_for(PATIENCE, async || aws.eks_cluster(&args.cluster).await).await.remedy(remedy)?
        }
    };
    if cluster.service_cidr.is_none() {
        cluster.service_cidr =
            Some(usual_services(&retry_for(PATIENCE, async || imds.vpc_ranges().await).await?).into());
    }
    let text = format!("{:#}", args.node_config(&cluster, containerd));
    let document = read::node_config("bootstrap.sh", text.as_bytes());
    eks::worker(&[document], &facts.instance_id, false)?.warnings.iter().for_each(warn);

    store.update(|state| state.eks_bootstrap = Some(text))?;
    files::if_present(fs::remove_file(CURRENT_REPORT)).context(CURRENT_REPORT)?;
    systemd.run(UnitCommand::Start, BOOT_SERVICE).await?;
    retry_for(PATIENCE, async || is_set_up(files::read_document(CURRENT_REPORT)?)).await
}

impl Args {
    fn given_cluster(&self) -> Option<EksCluster> {
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        let (endpoint, authority) = given(&self.apiserver_endpoint).zip(given(&self.b64_cluster_ca))?;
        Some(EksCluster { endpoint, authority, service_cidr: given(&self.service_ipv4_cidr) })
    }

    fn node_config(&self, cluster: &EksCluster, containerd: Option<String>) -> Value {
        let mut config = json!({});
        if let Some(address) = self.dns_cluster_ip {
            config["clusterDNS"] = json!([address]);
        }
        if self.use_max_pods == Some(false) {
            // The kubelet's own default.
            config["maxPods"] = 110.into();
        }
        let strategies = [("raid0", "RAID0"), ("mount", "Mount")];
        let strategy = strategies.into_iter().find(|(flag, _)| self.local_disks.as_deref() == Some(flag));
        json!({
            "apiVersion": API_VERSION,
            "kind": "NodeConfig",
            "spec": {
                "cluster": {
                    "name": self.cluster,
                    "apiServerEndpoint": cluster.endpoint,
                    "certificateAuthority": cluster.authority,
                    "cidr": self.service_ipv4_cidr.as_ref().filter(|it| !it.is_empty()).or(cluster.service_cidr.as_ref()),
                },
                "kubelet": { "config": config, "flags": self.kubelet_extra_args.as_slice() },
                "containerd": { "config": containerd },
                "instance": { "localStorage": { "strategy": strategy.map(|(_, name)| name) } },
            },
        })
    }
}

/// What EKS chooses for a cluster that names no range.
fn usual_services(vpc_ranges: &str) -> &'static str {
    if vpc_ranges.lines().any(|range| range.starts_with("10.")) { "172.20.0.0/16" } else { "10.100.0.0/16" }
}

/// The script must not wait for the join: often the role is let in only once its stack is complete.
fn is_set_up(report: Option<Report>) -> Result<()> {
    let report = report.ok_or_else(|| Problem::waiting("the boot has not started"))?;
    if let Some(failure) = report.failure.filter(|_| report.outcome == Outcome::Failed) {
        return Err(Problem::fatal(failure.to_string()));
    }
    let has_runtime = report.steps.iter().any(|step| step.name == "start containerd" && step.state == StepState::Done);
    if has_runtime { Ok(()) } else { Err(Problem::waiting("containerd has not started")) }
}

fn warn(text: &impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "warning: {text}");
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Script {
        #[command(flatten)]
        args: Args,
    }

    fn parse(line: &str) -> Result<Args, clap::Error> {
        Script::try_parse_from(["bootstrap.sh"].into_iter().chain(line.split('|'))).map(|script| script.args)
    }

    #[test]
    fn the_flags_become_a_worker() {
        let args = parse(
            "--kubelet-extra-args|--node-labels=a=b --v=2|demo|--apiserver-endpoint|https://eks.example.com|\
             --b64-cluster-ca|LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t|--service-ipv4-cidr|172.16.0.0/16|--ip-family|IPv4|\
             --use-max-pods|false|--dns-cluster-ip|192.0.2.1|--local-disks|raid0|--mount-bpf-fs|true",
        );
        let args = args.unwrap();
        let text = format!("{:#}", args.node_config(&args.given_cluster().unwrap(), Some("oom_score = 1".into())));
        let worker = eks::worker(&berth_cloud::read::node_configs(text.as_bytes()), "i-1", false).unwrap();
        let node = worker.spec.role.node().unwrap();
        assert_eq!(json!(node.kubelet_config), json!({ "clusterDNS": ["192.0.2.1"], "maxPods": 110 }));
        let settings = json!([node.labels, node.kubelet_flags, node.containerd_config, node.dns_service_ip]);
        assert_eq!(settings, json!([{ "a": "b" }, { "v": "2" }, { "oom_score": 1 }, "172.16.0.10"]));
        assert_eq!(worker.spec.host.instance_store.unwrap().path, "/mnt/k8s-disks/0");
        assert_eq!(args.inert.warnings(), ["--mount-bpf-fs has no effect: systemd mounts it"]);
    }

    #[test]
    fn eks_is_asked_unless_both_the_endpoint_and_the_authority_are_given() {
        assert!(parse("a|--apiserver-endpoint|https://a|--b64-cluster-ca|").unwrap().given_cluster().is_none());
        assert_eq!(usual_services("192.168.0.0/16\n10.1.0.0/16"), "172.20.0.0/16");
        assert_eq!(usual_services("172.31.0.0/16"), "10.100.0.0/16");
    }

    #[test]
    fn what_berth_cannot_do_is_refused_by_name() {
        for flag in
            ["--ip-family|ipv6", "--container-runtime|dockerd", "--local-disks|raid10", "--enable-local-outpost|true"]
        {
            let error = parse(&format!("a|{flag}")).err().unwrap().to_string();
            assert!(error.contains(flag.split('|').next().unwrap()), "{error}");
        }
    }
}
