//! DHCP on the primary interface, for an image that left that to cloud-init.

use regex_lite::Regex;

use crate::{
    op::Op,
    read,
    value::{Place, Value},
};

const NOTE: &str = "# Written by berth at each boot, unless something else configures this interface.\n";
const IFUPDOWN_FILE: &str = "/etc/network/interfaces.d/50-berth";

/// Where network configuration is kept: each file in these folders, or the path itself if it is a file.
pub const CONFIG_PATHS: [&str; 14] = [
    "/etc/systemd/network",
    "/run/systemd/network",
    "/usr/lib/systemd/network",
    "/etc/netplan",
    "/run/netplan",
    "/usr/lib/netplan",
    "/etc/NetworkManager/system-connections",
    "/run/NetworkManager/system-connections",
    "/usr/lib/NetworkManager/system-connections",
    "/etc/sysconfig/network-scripts",
    "/etc/network/interfaces",
    "/etc/network/interfaces.d",
    "/run/network/interfaces.d",
    "/etc/network/cloud-interfaces-template",
];

/// An Ethernet interface with hardware behind it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub mac: String,
    pub driver: String,
    /// Other than a link-local one.
    pub has_address: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Image {
    /// The paths and texts under [`CONFIG_PATHS`].
    pub files: Vec<(String, String)>,
    /// Units that start at boot.
    pub enabled: Vec<String>,
    pub has_netplan: bool,
    pub has_networkd: bool,
}

pub fn is_disabled(image_config: &Value, kernel_line: &str) -> bool {
    let config = image_config.get("network").and_then(|network| network.get("config"));
    config.and_then(Value::text) == Some("disabled")
        || kernel_line.split_whitespace().any(|word| word == "network-config=disabled")
}

/// `eth0`, or else the first by name, with `ens5` before `ens10`.
pub fn primary(interfaces: &[Interface]) -> Option<&Interface> {
    interfaces.iter().min_by_key(|interface| (interface.name != "eth0", interface.name.len(), &interface.name))
}

/// Nothing, if the interface is looked after. An error if the image has no way to run DHCP.
pub fn plan(interface: &Interface, image: &Image) -> Result<Vec<Op>, String> {
    let Interface { name, mac, .. } = interface;
    if interface.has_address || image.starts("dhcpcd") || image.configures(interface) {
        return Ok(if image.text(IFUPDOWN_FILE).is_some() { vec![Op::Remove(IFUPDOWN_FILE.into())] } else { vec![] });
    }
    // Under /run where that is read, so that an image captured from this instance inherits nothing.
    let write = |path: &str, text: String, mode| Op::write(path, format!("{NOTE}{text}"), mode);
    let start_networkd = Op::systemctl(["start", "--no-block", "systemd-networkd.service"]);
    let reads_interfaces_d = image.text("/etc/network/interfaces").is_some_and(|text| {
        text.lines().any(|line| line.starts_with("source") && line.contains("interfaces.d") && !line.contains("/run/"))
    });
    if image.starts("NetworkManager") {
        let text = format!(
            "[connection]\nid=berth {name}\ntype=ethernet\n\n[ethernet]\nmac-address={mac}\n\n\
             [ipv4]\nmethod=auto\n\n[ipv6]\nmethod=auto\naddr-gen-mode=eui64\n"
        );
        Ok(vec![write("/run/NetworkManager/system-connections/berth.nmconnection", text, 0o600)])
    } else if image.has_netplan && image.has_networkd {
        let text = format!(
            "network:\n  version: 2\n  ethernets:\n    berth:\n      match: {{macaddress: \"{mac}\"}}\n      \
             dhcp4: true\n      dhcp-identifier: mac\n"
        );
        Ok(vec![write("/run/netplan/50-berth.yaml", text, 0o600), Op::run(["netplan", "generate"]), start_networkd])
    } else if image.starts("networking") && reads_interfaces_d && !image.starts("systemd-networkd") {
        Ok(vec![write(IFUPDOWN_FILE, format!("auto {name}\niface {name} inet dhcp\n"), 0o644)])
    } else if image.has_networkd {
        let text = format!(
            "[Match]\nMACAddress={mac}\nName={name}\n\n[Network]\nDHCP=ipv4\n\n\
             [DHCP]\nClientIdentifier=mac\nUseMTU=yes\nUseDomains=yes\n"
        );
        Ok(vec![write("/run/systemd/network/90-berth.network", text, 0o644), start_networkd])
    } else {
        Err(format!("nothing configures {name}: add systemd-networkd, NetworkManager or ifupdown to the image"))
    }
}

impl Image {
    fn starts(&self, service: &str) -> bool {
        self.enabled.iter().any(|unit| unit.strip_suffix(".service") == Some(service))
    }

    fn text(&self, path: &str) -> Option<&str> {
        self.files.iter().find(|(name, _)| name == path).map(|(_, text)| text.as_str())
    }

    /// A file counts only if the service that reads it starts.
    fn configures(&self, interface: &Interface) -> bool {
        self.files.iter().filter(|(_, text)| !text.starts_with(NOTE)).any(|(path, text)| {
            if path.ends_with(".network") {
                self.starts("systemd-networkd") && networkd_matches(text, interface)
            } else if path.contains("/netplan/") {
                self.has_netplan && path.ends_with(".yaml") && netplan_matches(text, interface)
            } else if path.contains("/NetworkManager/") {
                self.starts("NetworkManager")
                    && values(text, "type").any(|kind| kind.ends_with("ethernet"))
                    && is_bound_to(text, "interface-name", "mac-address", interface)
            } else if path.contains("/ifcfg-") {
                (self.starts("NetworkManager") || self.starts("network"))
                    && is_bound_to(text, "DEVICE", "HWADDR", interface)
            } else {
                let is_stanza = |line: &str| line.split_whitespace().take(2).eq(["iface", &interface.name]);
                // With that template, udev writes a stanza for each interface that appears.
                self.starts("networking") && (path.ends_with("-template") || text.lines().any(is_stanza))
            }
        })
    }
}

fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}

fn is_bound_to(text: &str, name_key: &str, mac_key: &str, interface: &Interface) -> bool {
    values(text, name_key).all(|name| name == interface.name)
        && values(text, mac_key).all(|mac| mac.eq_ignore_ascii_case(&interface.mac))
}

/// A condition that cannot be judged here is taken to hold.
fn networkd_matches(text: &str, interface: &Interface) -> bool {
    let Some((_, section)) = text.split_once("[Match]") else { return false };
    let section = section.split("\n[").next().unwrap_or_default();
    let Interface { name, mac, driver, .. } = interface;
    let facts = [
        ("Name", &**name),
        ("MACAddress", mac),
        ("PermanentMACAddress", mac),
        ("Driver", driver),
        ("Type", "ether"),
        ("Kind", ""),
    ];
    facts.into_iter().all(|(key, fact)| {
        let patterns = values(section, key).collect::<Vec<_>>().join(" ");
        let (patterns, is_negated) = patterns.strip_prefix('!').map_or((&*patterns, false), |rest| (rest, true));
        let is_listed = |pattern| !fact.is_empty() && glob(pattern, fact);
        patterns.is_empty() || patterns.split_whitespace().any(is_listed) != is_negated
    })
}

fn netplan_matches(text: &str, interface: &Interface) -> bool {
    let document = read::yaml::parse(&Place::of("netplan"), text).unwrap_or_default();
    let ethernets = document.get("network").and_then(|network| network.get("ethernets"));
    ethernets.map(Value::entries).unwrap_or_default().iter().any(|(id, ethernet)| {
        let Some(rules) = ethernet.get("match") else { return *id == interface.name };
        [("name", &interface.name), ("macaddress", &interface.mac), ("driver", &interface.driver)]
            .into_iter()
            .all(|(key, fact)| rules.get(key).and_then(Value::text).is_none_or(|pattern| glob(pattern, fact)))
    })
}

fn glob(pattern: &str, text: &str) -> bool {
    let pattern = pattern.replace('.', "\\.").replace('*', ".*").replace('?', ".").replace("[!", "[^");
    Regex::new(&format!("(?i)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERFACES: (&str, &str) = ("/etc/network/interfaces", "source /etc/network/interfaces.d/*\n");

    fn ens5() -> Interface {
        Interface { name: "ens5".into(), mac: "0a:00:00:00:00:01".into(), driver: "ena".into(), has_address: false }
    }

    fn image(service: &str, files: &[(&str, &str)]) -> Image {
        Image {
            files: files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect(),
            enabled: vec![format!("{service}.service")],
            has_netplan: service == "netplan",
            has_networkd: service != "none",
        }
    }

    fn written(image: &Image) -> Option<(String, String)> {
        let Op::Write(file) = plan(&ens5(), image).unwrap().into_iter().next()? else { return None };
        Some((file.path, String::from_utf8(file.content).unwrap()))
    }

    #[test]
    fn each_manager_gets_a_file_that_it_would_apply_to_the_interface() {
        for (service, expected) in [
            ("systemd-networkd", "/run/systemd/network/90-berth.network"),
            ("netplan", "/run/netplan/50-berth.yaml"),
            ("NetworkManager", "/run/NetworkManager/system-connections/berth.nmconnection"),
            ("networking", IFUPDOWN_FILE),
        ] {
            let (path, text) = written(&image(service, &[INTERFACES])).unwrap();
            assert_eq!(path, expected);
            assert!(written(&image(service, &[INTERFACES, (&path, &text)])).is_some(), "our own file is rewritten");
            assert_eq!(written(&image(service, &[INTERFACES, (&path, &text[NOTE.len()..])])), None, "{service}");
        }
        assert!(plan(&ens5(), &image("none", &[])).is_err());
    }

    #[test]
    fn an_interface_that_is_looked_after_is_left_alone() {
        assert!(plan(&Interface { has_address: true, ..ens5() }, &image("systemd-networkd", &[])).unwrap().is_empty());
        for (service, path, text) in [
            ("systemd-networkd", "/usr/lib/systemd/network/80-ec2.network", "[Match]\nDriver=ena ixgbevf vif\n"),
            ("systemd-networkd", "/etc/systemd/network/a.network", "[Match]\nName=eth* en*\nKind=!*\n[Link]\nName=x"),
            ("netplan", "/etc/netplan/a.yaml", "network: {ethernets: {all: {match: {name: 'en*'}}}}"),
            ("NetworkManager", "/etc/sysconfig/network-scripts/ifcfg-ens5", "DEVICE=\"ens5\"\n"),
            ("dhcpcd", "", ""),
        ] {
            assert_eq!(written(&image(service, &[(path, text)])), None, "{text}");
        }
    }

    // BOOT-2
    #[test]
    fn files_for_other_interfaces_or_for_a_service_that_is_off_do_not_count() {
        for (service, path, text) in [
            ("systemd-networkd", "/usr/lib/systemd/network/80-ve.network", "[Match]\nKind=veth\nName=*\n"),
            ("systemd-networkd", "/usr/lib/systemd/network/80-wifi.network", "[Match]\nType=wlan\n"),
            ("systemd-networkd", "/etc/network/interfaces", "iface ens5 inet dhcp\n"),
            (
                "netplan",
                "/etc/netplan/50.yaml",
                "network: {ethernets: {ens5: {match: {macaddress: '0a:00:00:00:00:02'}}}}",
            ),
            ("NetworkManager", "/etc/sysconfig/network-scripts/ifcfg-ens5", "DEVICE=ens5\nHWADDR=0a:00:00:00:00:02\n"),
        ] {
            assert!(written(&image(service, &[(path, text)])).is_some(), "{text}");
        }
    }

    #[test]
    fn the_primary_interface_is_the_first_and_the_image_can_opt_out() {
        let interfaces = ["ens10", "ens6", "ens5"].map(|name| Interface { name: name.into(), ..ens5() });
        assert_eq!(primary(&interfaces).unwrap().name, "ens5");
        assert!(is_disabled(&read::config("network: {config: disabled}"), ""));
        assert!(is_disabled(&Value::default(), "ro network-config=disabled\n"));
        assert!(!is_disabled(&read::config("network: {}"), "ro"));
    }
}
