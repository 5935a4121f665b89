//! Ordinary user-data, while the metadata service or an include's server is down.

use std::fs;

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    lab::{self, Lab},
    process::{Run, eventually, step},
};

const CONFIG: &str = "#cloud-config
ssh_genkeytypes: [ed25519]
bootcmd: [echo boot >>/root/order]
runcmd: [echo first >>/root/order]
";
/// The lab's web server answers as a proxy too, and only through it can this host be reached.
const INCLUDE: &str = "#include\nhttp://behind-the-proxy.invalid/config\n";
const PROXY: &str = "[Service]\nEnvironment=http_proxy=http://web.lab.test HTTP_PROXY=http://web.lab.test \
                     ALL_PROXY=http://web.lab.test\n";

fn launch(lab: &Lab, user_data: &str) -> Result<String> {
    let (file, image) = (lab.folder.join("user-data"), lab.folder.join("image"));
    let drop_ins = image.join("etc/systemd/system/cloud-init-network.service.d");
    fs::create_dir_all(&drop_ins)?;
    fs::write(drop_ins.join("proxy.conf"), PROXY)?;
    fs::write(&file, user_data)?;
    let mut launch = lab.command(&["launch", "--image", &lab.variables["BERTH_LAB_BAKED_AMI"]]);
    Ok(launch.arg("--user-data").arg(file).arg("--files").arg(image).text()?.trim().to_owned())
}

/// Waits for the boot to end, and checks the exit status of `cloud-init status` and which commands have run so far.
fn ends(lab: &Lab, node: &str, exit: u8, order: &str) -> Result<String> {
    eventually("the node has started", || lab.shell(node, "test -e /run/cloud-init/status.json"))?;
    let script = "cloud-init status --wait --long || echo exit $?; touch /root/order; echo order: $(cat /root/order).";
    let found = lab.shell(node, script)?;
    let has_exit = if exit == 0 { !found.contains("\nexit ") } else { found.contains(&format!("\nexit {exit}\n")) };
    ensure!(has_exit && found.ends_with(&format!("order: {order}.\n")), "expected exit {exit} and `{order}`:\n{found}");
    Ok(found)
}

pub fn later_boots() -> Result<Outcome> {
    let lab = Lab::up("cloud-init-outages", "eu-west-1", lab::Options::default())?;
    let served = lab.folder.join("lab/web/config");
    fs::create_dir_all(lab.folder.join("lab/web"))?;

    // PROXY-1
    step("an include is missing: nothing runs, and nothing counts as done");
    let node = launch(&lab, INCLUDE)?;
    ensure!(ends(&lab, &node, 1, "")?.contains("including http://behind-the-proxy.invalid/config"));
    fs::write(&served, CONFIG)?;
    lab.run(&["reboot", &node])?;
    ends(&lab, &node, 0, "boot first")?;
    let requests = lab.list("requests")?;
    ensure!(requests.iter().all(|request| request["path"] == "/config"), "the proxy saw {requests:?}");
    let script =
        "timeout 60 berth-agent status --wait; systemctl show --property=ExecMainCode,ExecMainStatus berth-boot";
    let boot = lab.shell(&node, script)?;
    ensure!(
        boot.contains("ExecMainCode=1\nExecMainStatus=0") && boot.contains("no cluster node"),
        "berth-boot: {boot}"
    );

    // BOOT-1
    step("reboot with the metadata service and the include's server down");
    let identity = "cat /etc/ssh/ssh_host_ed25519_key.pub; id -un debian 2>/dev/null || true";
    lab.shell(&node, "userdel debian")?;
    let before = lab.shell(&node, identity)?;
    fs::remove_file(&served)?;
    lab.fault("down --service imds")?;
    lab.run(&["reboot", &node])?;
    ensure!(ends(&lab, &node, 2, "boot first boot")?.contains(&format!("going on as {node}")));
    ensure!(lab.shell(&node, identity)? == before, "the host key changed, or the removed account is back");

    // BOOT-2
    step("the same root volume under a new instance id");
    lab.clear_faults()?;
    fs::write(&served, CONFIG)?;
    let copy = lab.command(&["relaunch", &node]).text()?.trim().to_owned();
    ends(&lab, &copy, 0, "boot first boot boot first")?;
    let after = lab.shell(&copy, identity)?;
    ensure!(after.ends_with("\ndebian\n") && !after.starts_with(&before), "{after}");
    Ok(Outcome::Passed)
}

// IMDS-3
pub fn first_boot() -> Result<Outcome> {
    let lab = Lab::up("cloud-init-no-metadata", "eu-west-1", lab::Options::default())?;
    lab.fault("down --service imds")?;
    let node = launch(&lab, CONFIG)?;
    ensure!(ends(&lab, &node, 1, "")?.contains("instance metadata answered 503"));
    lab.clear_faults()?;
    lab.run(&["reboot", &node])?;
    ends(&lab, &node, 0, "boot first")?;
    Ok(Outcome::Passed)
}
