//! Looks at the interfaces and the image's network files, and has DHCP run where nothing else would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use berth_cloud::{
    op::Op,
    system::dhcp::{self, CONFIG_PATHS, Image, Interface},
    value::Value,
};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use super::tools;
use crate::{
    cloud::log::Log,
    host::{files, programs},
    problem::{Context, Problem, Result},
};

/// `name_assign_type` of a name that the kernel counted out, and udev may yet change.
const ENUMERATED: &str = "1";

pub async fn configure(image_config: &Value, log: &Log) -> Result<()> {
    let kernel_line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    if dhcp::is_disabled(image_config, &kernel_line) {
        return Ok(());
    }
    if let Some(network) = image_config.get("network").filter(|network| network.get("version").is_some()) {
        log.warn(format!("{}: `network` is not supported by berth, but for `config: disabled`", network.place));
    }
    let mut found = interfaces()?;
    let may_be_renamed = |interface: &Interface| {
        !interface.has_address
            && !kernel_line.contains("net.ifnames=0")
            && attribute(&folder(&interface.name), "name_assign_type") == ENUMERATED
    };
    if dhcp::primary(&found).is_none_or(may_be_renamed) && Path::new("/run/udev/control").exists() {
        tools::settle().await;
        found = interfaces()?;
    }
    let Some(interface) = dhcp::primary(&found) else { return Ok(()) };
    for op in dhcp::plan(interface, &image(Path::new("/"))).map_err(Problem::fatal)? {
        log.note(format_args!("DHCP on {}: {op}", interface.name));
        match op {
            Op::Write(file) => drop(files::write(&file.path, file.content, file.mode)?),
            Op::Remove(path) => fs::remove_file(&path).context(path)?,
            Op::Run(program) => drop(tools::run(&program.words[0], &program.words[1..], "").await?),
            Op::Systemctl(words) => drop(tools::run("systemctl", &words, "").await?),
            op => return Err(Problem::fatal(format!("the local stage cannot {op}"))),
        }
    }
    Ok(())
}

fn interfaces() -> Result<Vec<Interface>> {
    let is_routable = |entry: &InterfaceAddress| {
        entry.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some_and(|it| !it.ip().is_link_local())
                || address.as_sockaddr_in6().is_some_and(|it| !it.ip().is_unicast_link_local())
        })
    };
    let entries: Vec<_> = getifaddrs().context("listing interfaces")?.collect();
    let interface = |name: &String| {
        let folder = folder(name);
        let driver = fs::read_link(folder.join("device/driver")).ok().filter(|_| attribute(&folder, "type") == "1")?;
        Some(Interface {
            name: name.clone(),
            mac: attribute(&folder, "address"),
            driver: driver.file_name()?.to_str()?.into(),
            has_address: entries.iter().any(|entry| entry.interface_name == *name && is_routable(entry)),
        })
    };
    Ok(entries.iter().filter_map(|entry| interface(&entry.interface_name)).collect())
}

fn image(root: &Path) -> Image {
    let files = CONFIG_PATHS.iter().flat_map(|path| {
        let path = root.join(&path[1..]);
        if path.is_dir() { children(&path) } else { vec![path] }
    });
    let read =
        |path: PathBuf| Some((format!("/{}", path.strip_prefix(root).ok()?.display()), fs::read_to_string(path).ok()?));
    let units = ["etc/systemd/system", "run/systemd/generator", "run/systemd/generator.late", "usr/lib/systemd/system"];
    let wanted = units.iter().flat_map(|units| {
        ["multi-user", "network-online", "network", "sysinit"]
            .map(|target| root.join(format!("{units}/{target}.target.wants")))
    });
    let enabled =
        wanted.flat_map(|folder| children(&folder)).filter_map(|unit| Some(unit.file_name()?.to_str()?.to_owned()));
    let is_masked = |unit: &str| {
        fs::read_link(root.join("etc/systemd/system").join(unit)).is_ok_and(|to| to == Path::new("/dev/null"))
    };
    Image {
        files: files.filter_map(read).collect(),
        enabled: enabled.filter(|unit| !is_masked(unit)).collect(),
        has_netplan: programs::find("netplan").is_ok(),
        has_networkd: root.join("lib/systemd/systemd-networkd").exists() && !is_masked("systemd-networkd.service"),
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn folder(interface: &str) -> PathBuf {
    Path::new("/sys/class/net").join(interface)
}

fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_read_for_its_files_and_the_units_that_start() {
        let root = tempfile::tempdir().unwrap();
        for path in [
            "etc/network/interfaces",
            "etc/netplan/a.yaml",
            "etc/systemd/system/multi-user.target.wants/networking.service",
            "etc/systemd/system/multi-user.target.wants/systemd-networkd.service",
            "lib/systemd/systemd-networkd",
        ] {
            files::write(root.path().join(path), "text", files::PUBLIC).unwrap();
        }
        assert!(image(root.path()).has_networkd);
        files::link(root.path().join("etc/systemd/system/systemd-networkd.service"), Path::new("/dev/null")).unwrap();
        let image = image(root.path());
        assert_eq!(
            image.files,
            ["/etc/netplan/a.yaml", "/etc/network/interfaces"].map(|path| (path.into(), "text".into()))
        );
        assert_eq!((image.enabled, image.has_networkd), (vec!["networking.service".into()], false));
    }
}
