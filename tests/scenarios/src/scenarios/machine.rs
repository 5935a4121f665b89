//! Nodes with a kernel of their own, under QEMU: what a container cannot show.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, show, step, text},
    repository,
};

const POOL: &str = "pool-main";
const BERTH: &str = "pool-main-0";
/// The root, a berth, an array of volumes, and an array of the instance's own disks.
const FOLDERS: &str = "/ /srv/data /srv/striped /mnt/instance-store";
/// Saved from each machine when a scenario fails. Its console and journal are in the lab's logs already.
const EVIDENCE: &str = "set +e -x; exec 2>&1; berth-agent status; cloud-init status --long; systemctl --failed
    systemctl list-jobs; lsblk -o +SERIAL; cat /proc/mdstat /proc/swaps; networkctl; ip address; ip rule
    ip route show table all; tail -n 200 /var/log/cloud-init.log; true";

pub fn baked() -> Result<Outcome> {
    set_up()?;
    let mut cluster = Cluster::baked("vm", &repository("tests/scenarios/fixtures/vm.yaml"), options())?;
    cluster.override_only_controllers();
    cluster.set(format!("worker.nodePools.main.amiId={}", cluster.lab.variables["BERTH_LAB_VM_AMI"]));
    let key = cluster.lab.folder.join("key");
    Command::new("ssh-keygen").args(["-q", "-N", "", "-t", "ed25519", "-f"]).arg(&key).text()?;
    let public = fs::read_to_string(key.with_extension("pub"))?;
    cluster.lab.run(&["seed", "key-pair", "visitor", "--public-key", public.trim()])?;
    let key = fs::read_to_string(key)?;

    with_evidence(&cluster, || {
        cluster.create()?;
        let worker = cluster.lab.instance(POOL)?;
        let host_key = the_worker_is_whole(&cluster, &worker, &key, "first")?;
        cluster.lab.shell(&worker, &format!("for at in {FOLDERS}; do echo kept >$at/mark; sync $at/mark $at; done"))?;
        // Nothing is synced but those marks, so that whatever else the boot needs must have been made to last.
        let calls = ec2_calls(&cluster, &worker)?;
        reboot(&cluster, &worker, true)?;
        ensure!(the_worker_is_whole(&cluster, &worker, &key, "second")? == host_key, "its SSH host key has changed");
        cluster.lab.says(&worker, &format!("for at in {FOLDERS}; do cat $at/mark; done"), "kept kept kept kept")?;
        cluster.lab.says(&worker, "dmesg | grep -c 'EXT4-fs (md.*recovery complete'", "1")?;
        ensure!(ec2_calls(&cluster, &worker)? == calls, "the second boot called EC2");
        Ok(())
    })
}

pub fn stock() -> Result<Outcome> {
    set_up()?;
    let mut cluster = Cluster::new("stock-image", &repository("tests/scenarios/fixtures/small.yaml"), options())?;
    cluster.override_only_controllers();
    let image = cluster.lab.variables["BERTH_LAB_STOCK_VM_AMI"].clone();
    cluster.set(format!("etcd.amiId={image}"));
    cluster.set(format!("worker.nodePools=[{{name: main, count: 1, amiId: {image}}}]"));
    // Emulated machines that share their cores can take longer than the default.
    for group in ["etcd", "controller", "worker.nodePools.main"] {
        cluster.set(format!("{group}.createTimeout=PT1H"));
    }

    with_evidence(&cluster, || {
        cluster.create()?;
        let (member, worker) = (cluster.lab.instance("etcd-0")?, cluster.lab.instance(POOL)?);
        let fetched_and_well = |instance| {
            let script = "test ! -e /usr/bin/berth-agent; cloud-init status --wait >/dev/null; cloud-id
                readlink -f /usr/local/bin/berth-agent | cut -d/ -f-4";
            cluster.lab.says(instance, script, "nocloud /opt/berth/agents")?;
            no_unit_has_failed(&cluster, instance)
        };
        fetched_and_well(&member)?;
        the_address_is_for_good(&cluster, &member)?;
        fetched_and_well(&worker)?;
        the_kubelet_has_cgroups(&cluster, &worker, "first")?;

        reboot(&cluster, &worker, false)?;
        fetched_and_well(&worker)?;
        the_kubelet_has_cgroups(&cluster, &worker, "second")?;

        checks::write_object(&cluster, "acknowledged")?;
        reboot(&cluster, &member, true)?;
        fetched_and_well(&member)?;
        the_address_is_for_good(&cluster, &member)?;
        // The API server's return keeps an emulated member busy for longer than etcdctl waits by default.
        let stored = cluster
            .etcdctl(&member, "--dial-timeout 2m --command-timeout 2m get /registry/configmaps/default/acknowledged")?;
        ensure!(stored.contains("still here"), "etcd has lost a write that it acknowledged");
        checks::object_is_there(&cluster, "acknowledged")
    })
}

fn set_up() -> Result<()> {
    step("set up QEMU and the machines' image");
    Command::new(repository("tests/lab/setup.sh")).arg("vm").text().map(drop)
}

/// With `KEEP` set, the lab stays up for a look inside.
fn options() -> lab::Options {
    lab::Options { keep: std::env::var_os("KEEP").is_some(), ..lab::Options::default() }
}

fn with_evidence(cluster: &Cluster, scenario: impl FnOnce() -> Result<()>) -> Result<Outcome> {
    let outcome = scenario();
    let instances = cluster.lab.list("instances")?;
    for machine in instances.iter().filter(|instance| outcome.is_err() && instance["machine"] == true) {
        let (id, logs) = (text(&machine["id"]), cluster.lab.folder.join("lab/logs"));
        let state = cluster.lab.shell(&id, EVIDENCE).unwrap_or_else(|error| format!("{error:#}"));
        fs::write(logs.join(&id).join("state.txt"), state)?;
        show(&format!("the console, journal and state of {id} are in {}", logs.join(&id).display()));
    }
    outcome.map(|()| Outcome::Passed)
}

fn ec2_calls(cluster: &Cluster, instance: &str) -> Result<usize> {
    Ok(cluster.lab.calls_by(instance)?.iter().filter(|call| call["service"] == "ec2").count())
}

fn reboot(cluster: &Cluster, instance: &str, power_cut: bool) -> Result<()> {
    step(format!("{} {instance}", if power_cut { "cut the power of" } else { "reboot" }));
    cluster.lab.command(&["reboot", instance]).args(power_cut.then_some("--power-cut")).text()?;
    // An emulated machine on a busy host needs longer than `await_boot` allows.
    let wait = "timeout 1200 sh -c 'until test -e /run/berth/boot.lock; do sleep 5; done; berth-agent status --wait'";
    show(&cluster.lab.shell(instance, wait)?);
    cluster.lab.says(instance, "systemctl show -P NRestarts berth-boot", "0")
}

fn no_unit_has_failed(cluster: &Cluster, instance: &str) -> Result<()> {
    cluster.lab.says(instance, "systemctl is-system-running --wait || systemctl --failed", "running")
}

/// Returns its SSH host key.
fn the_worker_is_whole(cluster: &Cluster, worker: &str, key: &str, boot: &str) -> Result<String> {
    cluster.lab.says(worker, "cloud-init status --wait | tail -n 1", "status: done")?;
    no_unit_has_failed(cluster, worker)?;
    the_disks_are_in_place(cluster, worker)?;
    the_kubelet_has_cgroups(cluster, worker, boot)?;
    step("kube-proxy uses IPVS");
    cluster.lab.says(worker, "ipvsadm --save -n | grep -c -- '^-A -t .*:443 -s lc'", "1")?;
    the_address_is_for_good(cluster, worker)?;
    both_addresses_take_a_login(cluster, worker, key)
}

// EBS-2
fn the_disks_are_in_place(cluster: &Cluster, worker: &str) -> Result<()> {
    step("the root is grown, and volumes, arrays and swap are in place");
    show(&cluster.lab.shell(worker, "lsblk -o NAME,SERIAL,SIZE,FSTYPE,MOUNTPOINTS")?);
    cluster.lab.says(worker, "df -BG --output=size / | tail -n 1; sfdisk --verify /dev/nvme0n1 >/dev/null", "12G")?;
    let serial = cluster.lab.berth(BERTH)?.volume.replace('-', "");
    cluster.lab.says(worker, "lsblk -no SERIAL $(findmnt -no SOURCE /srv/data)", &serial)?;
    for (folder, kind) in [("/srv/striped", "xfs"), ("/mnt/instance-store", "ext4")] {
        let script = format!("lsblk -sno TYPE,FSTYPE $(findmnt -no SOURCE {folder}) --list");
        cluster.lab.says(worker, &script, &format!("raid0 {kind} disk linux_raid_member disk linux_raid_member"))?;
    }
    cluster.lab.says(worker, "findmnt -no FSROOT /var/lib/containerd", "/containerd")?;
    cluster.lab.says(worker, "swapon --show=NAME,SIZE --noheadings", "/swapfile 64M")
}

/// The pod also reaches the API through kube-proxy.
fn the_kubelet_has_cgroups(cluster: &Cluster, worker: &str, pod: &str) -> Result<()> {
    checks::nodes_are_ready(cluster)?;
    checks::a_pod_runs(cluster, pod, worker)?;
    step("the pod is in systemd's slices, under the kubelet's limits");
    let uid = cluster.kubectl(&["get", "pod", pod, "-o", "jsonpath={.metadata.uid}"]).text()?.replace('-', "_");
    let slices = "/sys/fs/cgroup/kubepods.slice";
    let scopes = format!("{slices}/*/kubepods-besteffort-pod{uid}.slice/cri-containerd-*.scope");
    cluster.lab.says(worker, &format!("cat {scopes}/cgroup.events | grep -c 'populated 1'"), "2")?;
    let node: Value = cluster.kubectl(&["get", "node", worker, "-o", "json"]).json()?;
    let kib = |part: &str| text(&node["status"][part]["memory"]).trim_end_matches("Ki").parse::<u64>();
    let limit = cluster.lab.shell(worker, &format!("cat {slices}/memory.max"))?.trim().parse::<u64>()? >> 10;
    ensure!((kib("allocatable")?..kib("capacity")?).contains(&limit), "pods may use {limit} KiB: {}", node["status"]);
    Ok(())
}

/// NoCloud has no hot-plug hook to fend off, so only the setting that would do so is seen.
fn the_address_is_for_good(cluster: &Cluster, holder: &str) -> Result<()> {
    cluster.lab.says(holder, "ip -4 address show ens6 | grep -o 'valid_lft [^ ]*'", "valid_lft forever")?;
    cluster.lab.says(holder, "grep when: /etc/cloud/cloud.cfg.d/90-berth-hotplug.cfg", "when: [boot-new-instance]")
}

// NET-2. The router drops a reply that leaves by the wrong interface. Returns the host key.
fn both_addresses_take_a_login(cluster: &Cluster, worker: &str, key: &str) -> Result<String> {
    step("log in with the key pair, at the address from DHCP and at the berth's");
    let own = text(&cluster.lab.describe(worker)?["privateIp"]);
    cluster.lab.says(
        worker,
        "ip -4 -o address show dynamic | awk '{print $2, $4}' | cut -d/ -f1",
        &format!("ens5 {own}"),
    )?;
    // networkd removes the rules and routes that it takes for strays.
    let script = "systemctl restart systemd-networkd; networkctl --no-legend list ens6 | awk '{print $NF}'";
    eventually("networkd leaves the berth's interface alone", || cluster.lab.says(worker, script, "unmanaged"))?;

    let visitor = cluster.lab.instance("controllers")?;
    cluster.lab.shell(&visitor, &format!("umask 77; printf %s '{key}' >/run/key"))?;
    for address in [&own, &cluster.lab.berth(BERTH)?.address] {
        let options = "-i /run/key -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o ConnectTimeout=30";
        let login = format!("ssh {options} debian@{address} 'hostname; sudo id -un'");
        let expected = format!("ip-{} root", own.replace('.', "-"));
        eventually("the login works", || cluster.lab.says(&visitor, &login, &expected))?;
    }
    cluster.lab.shell(worker, "cat /etc/ssh/ssh_host_ed25519_key.pub")
}
