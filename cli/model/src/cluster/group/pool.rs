//! What only a pool can have: spot instances, GPUs, the autoscaler's tags, balancers and berths.

use std::collections::BTreeMap;

use berth_shared::spec::Taint;
use serde_json::json;

use super::{
    Berth, Group, aws_policy,
    instances::{self, Family},
};
use crate::{
    cluster::checks::check_region,
    cluster::{cloud_config, disk::Disk, network::Subnet, node::merged},
    diagnostic::Severity,
    file::{Berths, File, Pool, RollingStrategy},
    lock::ImageSource,
    read::{findings::Findings, tree::Path},
};

const GPU: &str = "nvidia.com/gpu";
/// The size of the snapshot behind the default GPU image.
pub const GPU_IMAGE_GIB: u32 = 75;
pub const GPU_ROOT_GIB: u32 = 100;
const AUTOSCALER: &str = "k8s.io/cluster-autoscaler";
const PRIORITY_TAG: &str = "berth:autoscaler-priority";

pub fn amend(group: &mut Group, file: &File, pool: &Pool, path: &Path, findings: &mut Findings<'_>) {
    let resolve = |text| cloud_config::resolve(text, &path.at("cloudConfig"), findings);
    group.cloud_config = pool.cloud_config.as_deref().map(resolve);
    let strategy = pool.node_pool_rolling_strategy.unwrap_or(file.worker.node_pool_rolling_strategy);
    group.rolls_alone = strategy == RollingStrategy::Sequential;
    group.spot = pool.spot.clone();
    group.autoscaler = pool.autoscaler;
    group.public_ip = pool.public_ip;
    group.pods_use_node_role = pool.pods_use_node_role;
    group.target_groups = pool.target_group_arns.iter().map(ToString::to_string).collect();
    group.classic_balancers = pool.load_balancer_names.iter().map(ToString::to_string).collect();

    for (index, arn) in pool.target_group_arns.iter().enumerate() {
        check_region(arn, "elasticloadbalancing", &file.region, &path.at("targetGroupArns").at(index), findings);
    }
    if let Some(spot) = &pool.spot {
        instances::check_spot(spot, pool.machine.tenancy, group.size.max, path, findings);
    }
    if pool.autoscaler.is_some() && group.has_weights() {
        let message = "cluster-autoscaler counts instances and not weights, so it will misjudge this pool";
        let remedy = "use types of one size, without weights";
        findings.add(Severity::Warning, &path.at("autoscaler"), "conflict", message, remedy);
    }
    if file.eks.is_some() {
        group.managed_policies.push(aws_policy(&file.region, "AmazonEKSWorkerNodePolicy"));
    }
    if pool.gpu {
        add_gpu(group, pool, path, findings);
    }
    if let Some(berths) = &pool.berths {
        add_berths(group, pool, berths, path, findings);
    }
}

fn add_gpu(group: &mut Group, pool: &Pool, path: &Path, findings: &mut Findings<'_>) {
    let has_default_image = matches!(group.image, ImageSource::SsmParameter(_));
    for name in group.instance_types() {
        let family = Family::of(name);
        if !family.has_nvidia_gpu() && findings.is_read(path) {
            let remedy = "choose a g or p type, such as g4dn.xlarge";
            findings.error(&path.at("gpu"), "conflict", format!("{name} has no NVIDIA GPU"), remedy);
        } else if family.has_nvidia_gpu() && family.predates_open_driver() && has_default_image {
            let message = format!("the default image's driver does not know the GPU of {name}");
            let remedy = "name an image with NVIDIA's proprietary driver in amiId, or choose a newer type";
            findings.add(Severity::Warning, &path.at("gpu"), "image", message, remedy);
        }
    }
    if has_default_image {
        group.image = group.architecture.default_image(true);
        group.host.root.gib = pool.machine.root_volume.size.unwrap_or(GPU_ROOT_GIB);
        if group.host.root.gib < GPU_IMAGE_GIB {
            let remedy = format!("give {GPU_IMAGE_GIB} GiB or more, or name a smaller image in amiId");
            findings.error(&path.at("rootVolume").at("size"), "range", "is too small for the GPU image", remedy);
        }
    }
    group.gpu = true;
    let Some(node) = group.role.node_mut() else { return };
    node.labels.entry(GPU.into()).or_insert("true".into());
    if node.taints.iter().all(|taint| taint.key != GPU) {
        node.taints.push(Taint { key: GPU.into(), value: "true".into(), effect: "NoSchedule".into() });
    }
    let options = json!({ "BinaryName": "/usr/bin/nvidia-container-runtime", "SystemdCgroup": true });
    let runtimes = json!({ "nvidia": { "runtime_type": "io.containerd.runc.v2", "options": options } });
    let containerd = json!({ "default_runtime_name": "nvidia", "runtimes": runtimes });
    let plugins = json!({ "io.containerd.grpc.v1.cri": { "containerd": containerd } });
    node.containerd_config = merged(&[("plugins".into(), plugins)].into_iter().collect(), &node.containerd_config);
}

/// Auto Scaling evens instances out over the zones, so each zone has to have as many berths as the others.
fn add_berths(group: &mut Group, pool: &Pool, berths: &Berths, path: &Path, findings: &mut Findings<'_>) {
    let (count, at) = (group.size.max, path.at("berths"));
    if pool.machine.subnets.is_empty() {
        group.subnets.truncate(1);
    }
    let subnets = &group.subnets;
    let repeats_zone =
        |(index, subnet): (usize, &Subnet)| subnets[..index].iter().any(|other| other.zone == subnet.zone);
    if group.size.min != count || pool.autoscaler.is_some() || group.has_weights() {
        let remedy = "give count, and no range, autoscaler or weights";
        findings.error(&at, "conflict", "needs a fixed number of nodes, one for each berth", remedy);
    } else if subnets.iter().enumerate().any(repeats_zone) {
        findings.error(&path.at("subnets"), "conflict", "has two subnets in one zone", "give one for each zone");
    } else if !subnets.is_empty() && !(count as usize).is_multiple_of(subnets.len()) {
        let message = format!("{count} berths do not divide evenly among {} zones", subnets.len());
        findings.error(&path.at("count"), "size", message, "change count or subnets");
    }
    if group.role.node().is_some_and(|node| node.tuning.drain_seconds >= group.deadline_seconds()) {
        let message = "a node holds its berth while it drains, which may be longer than its successor waits";
        findings.add(Severity::Warning, &at, "conflict", message, "raise createTimeout, or lower drainTimeout");
    }
    group.berth = Some(Berth {
        volume: Disk::resolve(&berths.volume, 1, &at.at("volume"), findings),
        address: berths.address.map(super::address_kind),
        count,
    });
}

impl Group {
    /// How cluster-autoscaler finds the group, and learns what a node would be like while there is none.
    pub fn autoscaler_tags(&self, cluster: &str) -> BTreeMap<String, String> {
        let (Some(autoscaler), Some(node)) = (self.autoscaler, self.role.node()) else { return BTreeMap::new() };
        let template = |kind, key| format!("{AUTOSCALER}/node-template/{kind}/{key}");
        let labels = node.labels.iter().map(|(key, value)| (template("label", key), value.clone()));
        let taints = node.taints.iter();
        let taints = taints.map(|taint| (template("taint", &taint.key), format!("{}:{}", taint.value, taint.effect)));
        [(format!("{AUTOSCALER}/enabled"), "true".into()), (format!("{AUTOSCALER}/{cluster}"), "owned".into())]
            .into_iter()
            .chain(labels.chain(taints))
            .chain(autoscaler.priority.map(|priority| (PRIORITY_TAG.into(), priority.to_string())))
            .collect()
    }
}
