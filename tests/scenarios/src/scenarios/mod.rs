//! The scenarios. Each has a lab of its own.

pub mod demo;
pub mod installed;
pub mod kill_anywhere;

mod addons;
mod aws_smoke;
mod bad_change;
mod certs;
mod changes;
mod chaos;
mod claims;
mod control_plane;
mod credentials;
mod doctor;
mod eks;
mod failures;
mod host;
mod identity;
mod images;
mod imports;
mod kube_aws;
mod lost_write;
mod machine;
mod manual;
mod members;
mod operators;
mod outages;
mod package;
mod restore;
mod roll;
mod rough_weather;
mod secrets;
mod spot;
mod templates;
mod text;
mod upgrade;

use anyhow::Result;

use crate::differential;

pub enum Outcome {
    Passed,
    Skipped(String),
}

pub struct Scenario {
    pub name: &'static str,
    pub shows: &'static str,
    /// Runs under `make test-slow`, not `make test`.
    pub is_slow: bool,
    pub run: fn() -> Result<Outcome>,
}

const fn quick(name: &'static str, run: fn() -> Result<Outcome>, shows: &'static str) -> Scenario {
    Scenario { name, shows, is_slow: false, run }
}

const fn slow(name: &'static str, run: fn() -> Result<Outcome>, shows: &'static str) -> Scenario {
    Scenario { name, shows, is_slow: true, run }
}

pub const ALL: &[Scenario] = &[
    quick("templates", templates::run, "templates pass cfn-lint, and rendering is repeatable"),
    quick("doctor", doctor::run, "each check of the account passes, fails, and is skipped when AWS refuses it"),
    quick("imports", imports::run, "published files of four systems import, validate, render and pass cfn-lint"),
    quick("demo", demo::example, "the example comes up, and etcd outlives an instance"),
    quick("changes", changes::run, "no change rolls nothing, one change rolls one pool, and reboots need no AWS"),
    quick("two-operators", operators::run, "the second operator is refused, and finishes the roll of a killed first"),
    slow(
        "delete-data",
        operators::delete_data,
        "an old cluster's volumes are deleted, and those of its namesake are not",
    ),
    slow("bad-change", bad_change::run, "a broken kubelet flag stops at the first node, rolls back, and is explained"),
    quick(
        "images",
        images::run,
        "a mirrored cluster needs no download site, and a prefetched, cleaned node boots afresh",
    ),
    quick("addons", addons::run, "pods reach Services across nodes, and manifests are pinned, applied and removed"),
    quick("identity", identity::run, "nodes and people sign in by IAM, each as itself and as nobody else"),
    quick(
        "imported-credentials",
        credentials::imported,
        "kube-aws's CA and tokens serve, and the control plane's keys work",
    ),
    quick("kube-aws", kube_aws::managed_nat, "a kube-aws file comes up on a stock image, with an Elastic IP"),
    quick("private-nlb", kube_aws::private_nlb, "a kube-aws file comes up in existing subnets, and joins by IAM"),
    quick("eks", eks::created, "nodes join EKS from a pool, printed user-data, a NodeConfig and bootstrap.sh"),
    slow("eks-existing", eks::existing, "a pool joins an existing EKS cluster, which outlives destroy"),
    quick("cortex", eks::cortex, "the workers of a Cortex file join EKS"),
    quick("denied-kms", failures::denied_kms, "a node denied KMS fails its stack, and apply says why"),
    quick("held-volume", failures::held_volume, "a volume that stays held fails its stack, and apply says why"),
    quick("foreign-volume", failures::foreign_volume, "a volume with another filesystem is left as it was"),
    quick("cloud-init", differential::quick, "a broad handful of user-data gives the same node as under cloud-init"),
    slow("cloud-init-all", differential::all, "every case of user-data gives the same node as under cloud-init"),
    quick("cloud-init-outages", outages::later_boots, "an outage at a later boot repeats no first-boot work"),
    slow("cloud-init-no-metadata", outages::first_boot, "user-data that cannot be fetched is an error, not absent"),
    quick("package", package::run, "the packages take over from cloud-init and hand back, and nothing runs twice"),
    quick("text", text::run, "any text in a label, path, flag or variable passes through real systemd unchanged"),
    quick("stateful", claims::stateful, "the manual's three-node group keeps its volumes and addresses"),
    slow("host", host::run, "disks, hooks, logins, logs and the proxy work on real nodes, and outlive a reboot"),
    slow(
        "vm",
        machine::baked,
        "a machine with its own kernel gets late disks and an interface, and outlives a power cut",
    ),
    slow("stock-image", machine::stock, "machines that have only cloud-init fetch the agent, and outlive a reboot"),
    slow("own-pki", credentials::own_pki, "a cluster runs, and has its leaves renewed, with no CA key"),
    quick(
        "etcd-restore",
        restore::same_cluster,
        "a snapshot is restored in place and to new volumes, unless it is damaged",
    ),
    slow(
        "etcd-restore-new",
        restore::new_cluster,
        "a new cluster restores a destroyed one's snapshot, and reads its Secrets",
    ),
    slow("spot", spot::run, "a notice drains the node in time, and a blocked drain names its pod and ends"),
    slow("roll", roll::run, "every node is replaced, in order, with no loss of capacity or of a write"),
    slow("upgrade", upgrade::run, "Kubernetes goes from 1.33 to 1.34, and illegal steps are refused"),
    slow("certs", certs::run, "short-lived leaves renew in place, and the CAs rotate, with one step back"),
    slow("race", claims::race, "nine instances take nine berths, and a tenth names the holders"),
    slow(
        "stock-offline",
        failures::stock_image_offline,
        "a stock image that cannot fetch the agent says so, and recovers",
    ),
    slow("etcd-resize", members::resize, "etcd goes from 1 to 3 to 5 to 3 members, and the controllers follow"),
    slow("etcd-replace", members::replace, "a member that loses its volume, or its zone, is replaced"),
    slow(
        "etcd-alone",
        members::lone_member,
        "a founder that failed gets its ticket back, and its roll snapshots first",
    ),
    slow(
        "etcd-survivor",
        restore::without_quorum,
        "a restore saves the last member's data, and waits for no failed boot",
    ),
    slow("lost-data", failures::lost_data, "a member without its data holds, and never founds a second cluster"),
    slow("lost-write", lost_write::run, "the writer outlives a controller, and notices a write that is gone"),
    slow("sick-worker", failures::sick_worker, "a worker that fails with no stack waiting has itself replaced"),
    slow("rough-weather", rough_weather::run, "three Elastic IP members boot through throttling and lost replies"),
    slow(
        "kill-anywhere",
        kill_anywhere::run,
        "agents that are killed at every step leave the same nodes as whole ones",
    ),
    slow("chaos", chaos::run, "no write is lost to terminations, reboots, partitions, full disks and AWS faults"),
    slow("manual", manual::run, "the commands in getting started and the runbooks work as they are written"),
    slow("aws-smoke", aws_smoke::run, "the script of `make test-aws` works, against the lab"),
    slow("secrets", secrets::run, "no secret leaks, no role has another's rights, and what was changed is refused"),
];
