//! What a module may know besides the config: the distribution, the instance, and the user-data's scripts.

use crate::{
    instance_data::{InstanceData, os_release_field},
    read::Script,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Debian,
    RedHat,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Distro {
    /// cloud-init's name for it: `debian`, `ubuntu`, `amazon`, `rhel`, `centos`, `fedora`, `rocky`, `almalinux`...
    pub name: String,
    pub family: Family,
    /// `13`, `24.04`, `2023`
    pub version: String,
    /// `trixie`, `noble`; empty in the Red Hat family.
    pub release: String,
}

/// The distributions that a plan can be made for, each with the version and release that stand in for it.
const KNOWN: [(&str, Family, &str, &str); 8] = [
    ("debian", Family::Debian, "13", "trixie"),
    ("ubuntu", Family::Debian, "24.04", "noble"),
    ("amazon", Family::RedHat, "2023", ""),
    ("rhel", Family::RedHat, "9", ""),
    ("centos", Family::RedHat, "9", ""),
    ("fedora", Family::RedHat, "42", ""),
    ("rocky", Family::RedHat, "9", ""),
    ("almalinux", Family::RedHat, "9", ""),
];

impl Distro {
    pub fn names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().map(|(name, ..)| *name)
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "amzn" => "amazon",
            "redhat" => "rhel",
            name => name,
        };
        let (name, family, version, release) = *KNOWN.iter().find(|known| known.0 == name)?;
        Some(Self { name: name.into(), family, version: version.into(), release: release.into() })
    }

    /// A derivative counts as the first distribution in its `ID_LIKE` that is known.
    pub fn from_os_release(text: &str) -> Option<Self> {
        let field = |key| os_release_field(text, key);
        let known = [field("ID")].into_iter().chain(field("ID_LIKE").split_whitespace()).find_map(Self::named)?;
        Some(Self { version: field("VERSION_ID").into(), release: field("VERSION_CODENAME").into(), ..known })
    }

    pub fn is_debian_like(&self) -> bool {
        self.family == Family::Debian
    }
}

#[derive(Clone)]
pub struct Facts {
    pub distro: Distro,
    pub instance: InstanceData,
    /// The document has a `coreos:` key, and so Container Linux's meaning.
    pub container_linux: bool,
    pub scripts: Vec<Script>,
}

impl Facts {
    pub fn example(distro: Distro) -> Self {
        Self { distro, instance: InstanceData::example(), container_linux: false, scripts: Vec::new() }
    }

    /// This instance's folder of state.
    pub fn folder(&self) -> String {
        crate::paths::instance(self.instance.instance_id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn os_release_names_the_distribution_or_its_parent() {
        let read = |text| Distro::from_os_release(text).map(|distro| (distro.name, distro.family, distro.version));
        let amazon = "ID=\"amzn\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"2023\"\n";
        assert_eq!(read(amazon), Some(("amazon".into(), Family::RedHat, "2023".into())));
        let mint = "ID_LIKE=\"ubuntu debian\"\nID=linuxmint\nVERSION_ID=22\n";
        assert_eq!(read(mint), Some(("ubuntu".into(), Family::Debian, "22".into())));
        assert_eq!(read("ID=alpine\n"), None);
    }
}
