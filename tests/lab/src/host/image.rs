//! A node's root filesystem: the Debian image, under a layer for the lab, one for its AMI, and its own files.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use serde_json::json;

use crate::{
    account::Kind,
    args::Settings,
    folder::Folder,
    json::Loose,
    network::{ENDPOINT, METADATA, RESOLVER, dns},
    server::Lab,
};

pub const INIT: &str = "/usr/lib/lab/init";
const UNITS: &str = "usr/lib/systemd/system";

struct Layer(PathBuf);

impl Layer {
    fn place(&self, path: &str) -> Result<PathBuf> {
        let path = self.0.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().context("no parent")?)?;
        Ok(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(path)?, content)?)
    }

    fn copy(&self, path: &str, source: &Path) -> Result<()> {
        fs::copy(source, self.place(path)?).map(drop).with_context(|| format!("copying {}", source.display()))
    }

    fn make_executable(&self, path: &str) -> Result<()> {
        Ok(fs::set_permissions(self.place(path)?, fs::Permissions::from_mode(0o755))?)
    }

    fn enable(&self, unit: &str, target: &str) -> Result<()> {
        Ok(symlink(format!("/{UNITS}/{unit}"), self.place(&format!("etc/systemd/system/{target}.wants/{unit}"))?)?)
    }
}

pub fn write_layers(folder: &Folder, settings: &Settings) -> Result<()> {
    let lab = Layer(folder.state("layers/lab"));
    lab.write(INIT, include_str!("../../image/init"))?;
    lab.make_executable(INIT)?;
    lab.write(&format!("{UNITS}/lab-kmsg.service"), include_str!("../../image/lab-kmsg.service"))?;
    lab.enable("lab-kmsg.service", "sysinit.target")?;
    lab.write(&format!("{UNITS}/containerd.service.d/lab.conf"), include_str!("../../image/containerd.conf"))?;
    lab.copy("usr/lib/lab/busybox.tar", &settings.cache.join("busybox.tar"))?;
    let endpoints = format!("AWS_ENDPOINT_URL=http://{ENDPOINT} AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{METADATA}");
    lab.write(
        "etc/systemd/system.conf.d/lab.conf",
        format!("[Manager]\nDefaultEnvironment={endpoints}\nDefaultTimeoutStopSec=5s\n"),
    )?;
    // The host's journalctl may be too old for the compact format.
    lab.write(
        &format!("{UNITS}/systemd-journald.service.d/lab.conf"),
        "[Service]\nEnvironment=SYSTEMD_JOURNAL_COMPACT=0\n",
    )?;
    symlink("/dev/null", lab.place("etc/systemd/system/console-getty.service")?)?;
    lab.write("etc/resolv.conf", format!("nameserver {RESOLVER}\nsearch {}\n", dns::private_domain(&settings.region)))?;
    lab.write("etc/hosts", "127.0.0.1 localhost\n")?;

    let baked = Layer(folder.state("layers/baked"));
    baked.copy("usr/bin/berth-agent", &settings.agent)?;
    baked.make_executable("usr/bin/berth-agent")?;
    for unit in fs::read_dir(&settings.units).with_context(|| format!("reading {}", settings.units.display()))? {
        let unit = unit?;
        if unit.path().is_file() {
            baked.copy(&format!("{UNITS}/{}", unit.file_name().display()), &unit.path())?;
        }
    }
    baked.enable("berth-boot.service", "multi-user.target")?;
    baked.write("etc/cloud/cloud-init.disabled", "")?;

    let stock = Layer(folder.state("layers/stock"));
    stock.write(
        "etc/cloud/cloud.cfg.d/90-lab.cfg",
        "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\nssh_genkeytypes: []\n",
    )
}

/// Mounts an instance's root at `home/root`.
pub fn mount_root(lab: &Lab, id: &str, home: &Path) -> Result<()> {
    let own = Layer(home.join("upper"));
    let account = lab.account();
    let instance = &account.instances[id];
    let baked = account.get(Kind::Image, instance.data["ImageId"].text())?.properties["Baked"].flag();
    own.write("etc/hostname", instance.hostname() + "\n")?;
    let pods = json!({
        "cniVersion": "1.0.0", "name": "lab",
        "plugins": [{
            "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true,
            "ipam": { "type": "host-local", "subnet": format!("100.96.{}.0/24", instance.number % 256), "dataDir": "/run/lab/pods" },
        }],
    });
    own.write("etc/cni/net.d/10-lab.conflist", pods.to_string())?;
    if !baked {
        let identity = json!({ "instance-id": id, "local-hostname": instance.hostname() });
        own.write("var/lib/cloud/seed/nocloud/meta-data", identity.to_string())?;
        own.write("var/lib/cloud/seed/nocloud/user-data", &instance.user_data)?;
    }
    drop(account);

    for folder in ["root", "work", "containerd"] {
        fs::create_dir(home.join(folder))?;
    }
    let options = format!(
        "lowerdir={layers}/{ami}:{layers}/lab:{image},upperdir={home}/upper,workdir={home}/work,volatile",
        layers = lab.folder.state("layers").display(),
        ami = if baked { "baked" } else { "stock" },
        image = lab.settings.cache.join("image").display(),
        home = home.display(),
    );
    mount(Some("overlay"), &home.join("root"), Some("overlay"), MsFlags::empty(), Some(options.as_str()))
        .context("mounting the node's root; the lab's folder must not itself be on an overlay")
}
