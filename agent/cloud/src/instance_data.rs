//! What is known about the instance, in the shape of cloud-init's `instance-data.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const REDACTED: &str = "redacted for non-root user";
const SENSITIVE_KEYS: [&str; 6] =
    ["security-credentials", "userdata", "user-data", "user_data", "vendordata", "vendor-data"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceData {
    /// The tree under `meta-data/`, with the service's own names.
    pub meta_data: Value,
    /// The instance identity document.
    pub identity: Value,
    pub system: System,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct System {
    pub distro: String,
    pub distro_version: String,
    pub distro_release: String,
    pub machine: String,
    pub kernel_release: String,
    pub nodename: String,
}

pub(crate) fn os_release_field<'t>(text: &'t str, key: &str) -> &'t str {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_default().trim().trim_matches(['"', '\''])
}

impl System {
    pub fn from_os_release(text: &str) -> Self {
        let field = |key| os_release_field(text, key).to_owned();
        let distro = field("ID");
        Self {
            distro: if distro == "rhel" { "redhat".into() } else { distro },
            distro_version: field("VERSION_ID"),
            distro_release: field("VERSION_CODENAME"),
            ..Self::default()
        }
    }
}

impl InstanceData {
    /// Stands in for an instance where there is none, as in a plan on a workstation.
    pub fn example() -> Self {
        let (id, name) = ("i-0123456789abcdef0", "ip-10-0-0-10.ec2.internal");
        let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA example";
        let meta_data = json!({
            "ami-id": "ami-0123456789abcdef0", "ami-launch-index": "0", "instance-id": id, "instance-type": "t3.medium",
            "hostname": name, "local-hostname": name, "local-ipv4": "10.0.0.10", "public-ipv4": "203.0.113.10",
            "public-hostname": "ec2-203-0-113-10.compute-1.amazonaws.com", "mac": "02:00:00:00:00:10",
            "placement": { "availability-zone": "us-east-1a", "region": "us-east-1" },
            "public-keys": { "example": [key] },
            "services": { "domain": "amazonaws.com", "partition": "aws" },
        });
        let identity = json!({
            "accountId": "123456789012", "architecture": "x86_64", "availabilityZone": "us-east-1a",
            "imageId": meta_data["ami-id"], "instanceId": id, "instanceType": "t3.medium", "privateIp": "10.0.0.10",
            "region": "us-east-1",
        });
        let system = System::from_os_release("ID=debian\nVERSION_ID=13\nVERSION_CODENAME=trixie");
        Self { meta_data, identity, system: System { machine: "x86_64".into(), ..system } }
    }

    /// By its path under `meta-data/`. Of an item with several lines, the first.
    pub fn meta(&self, path: &str) -> Option<&str> {
        let item = path.split('/').try_fold(&self.meta_data, |item, name| item.get(name))?;
        item.get(0).unwrap_or(item).as_str()
    }

    pub fn instance_id(&self) -> &str {
        self.meta("instance-id").unwrap_or_default()
    }

    pub fn region(&self) -> &str {
        self.identity["region"].as_str().or(self.meta("placement/region")).unwrap_or_default()
    }

    pub fn availability_zone(&self) -> &str {
        self.meta("placement/availability-zone").unwrap_or_default()
    }

    /// A VPC with several search domains gives a name for each, with spaces between.
    pub fn local_hostname(&self) -> &str {
        self.meta("local-hostname").and_then(|names| names.split_whitespace().next()).unwrap_or_default()
    }

    /// By Container Linux's name for it, such as `private_ipv4`.
    pub fn address(&self, name: &str) -> Option<&str> {
        match name {
            "private_ipv4" => self.meta("local-ipv4"),
            "public_ipv4" => self.meta("public-ipv4"),
            _ => self.meta("ipv6"),
        }
    }

    pub fn public_keys(&self) -> Vec<String> {
        let pairs = self.meta_data["public-keys"].as_object().into_iter().flat_map(Map::values);
        let keys = pairs.flat_map(|pair| pair.as_array().map_or(std::slice::from_ref(pair), Vec::as_slice));
        keys.filter_map(Value::as_str).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).collect()
    }

    pub fn block_device_mapping(&self) -> BTreeMap<String, String> {
        let entries = self.meta_data["block-device-mapping"].as_object().into_iter().flatten();
        entries.filter_map(|(name, device)| Some((name.clone(), device.as_str()?.to_owned()))).collect()
    }

    /// Without `sensitive`, it is fit for any user to read.
    pub fn document(&self, sensitive: bool) -> Value {
        let System { distro, distro_version, distro_release, machine, kernel_release, nodename } = &self.system;
        let (id, zone) = (self.instance_id(), self.availability_zone());
        let hostname = self.local_hostname().split('.').next();
        let cloud_id = match self.region() {
            region if region.starts_with("cn-") => "aws-china",
            region if region.starts_with("us-gov") => "aws-gov",
            _ => "aws",
        };
        let variant = match distro.as_str() {
            "redhat" => "rhel",
            "amzn" => "linux",
            other => other,
        };
        let mut document = json!({
            "base64_encoded_keys": [],
            "ds": { "meta-data": self.meta_data, "dynamic": { "instance-identity": { "document": self.identity } } },
            "sys_info": {
                "dist": [distro, distro_version, distro_release], "release": kernel_release, "system": "Linux",
                "uname": ["Linux", nodename, kernel_release, "", machine, ""], "variant": variant,
            },
            "v1": {
                "availability-zone": zone, "availability_zone": zone, "cloud-name": "aws", "cloud_name": "aws",
                "cloud_id": cloud_id, "distro": distro, "distro_release": distro_release,
                "distro_version": distro_version, "instance-id": id, "instance_id": id,
                "kernel_release": kernel_release, "local-hostname": hostname, "local_hostname": hostname,
                "machine": machine, "platform": "ec2", "public_ssh_keys": self.public_keys(), "region": self.region(),
                "subplatform": "metadata", "variant": variant,
            },
        });
        let mut paths = Vec::new();
        visit_sensitive(&mut document, "", &mut |path, value| {
            paths.push(path);
            if !sensitive {
                *value = REDACTED.into();
            }
        });
        document["sensitive_keys"] = paths.into();
        document
    }

    /// The variables of a Jinja template.
    pub fn context(&self) -> Value {
        with_aliases(with_v1_on_top(self.document(true)))
    }
}

/// One item as the metadata service sent it: a JSON object, several lines, or text.
pub fn decode_item(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => object,
        _ if text.contains('\n') => text.lines().collect(),
        _ => text.into(),
    }
}

pub fn with_v1_on_top(mut document: Value) -> Value {
    if let (Value::Object(v1), Some(top)) = (document["v1"].clone(), document.as_object_mut()) {
        top.extend(v1);
    }
    document
}

/// Gives each key that Jinja would take for arithmetic a second name, with underscores.
pub fn with_aliases(value: Value) -> Value {
    let Value::Object(entries) = value else { return value };
    let mut aliased = Map::new();
    for (key, value) in entries {
        let value = with_aliases(value);
        aliased.entry(alias(&key)).or_insert_with(|| value.clone());
        aliased.insert(key, value);
    }
    aliased.into()
}

pub fn alias(key: &str) -> String {
    key.replace(|c| "+-/*%~[](){}<>=.:|,;".contains(c), "_")
}

fn visit_sensitive(value: &mut Value, path: &str, visit: &mut impl FnMut(String, &mut Value)) {
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        if SENSITIVE_KEYS.contains(&key.to_ascii_lowercase().as_str()) {
            visit(format!("{path}{key}"), value);
        } else {
            visit_sensitive(value, &format!("{path}{key}/"), visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_document_hides_what_the_sensitive_one_holds() {
        let mut instance = InstanceData::example();
        instance.meta_data["tags"] = json!({ "instance": { "User_Data": "hunter2", "Name": "web" } });
        let (public, sensitive) = (instance.document(false), instance.document(true));
        assert_eq!(public["ds"]["meta-data"]["tags"]["instance"], json!({ "User_Data": REDACTED, "Name": "web" }));
        assert_eq!(sensitive["ds"]["meta-data"]["tags"]["instance"]["User_Data"], "hunter2");
        assert_eq!(public["sensitive_keys"], json!(["ds/meta-data/tags/instance/User_Data"]));
        assert_eq!(public["v1"]["local_hostname"], "ip-10-0-0-10");
    }

    #[test]
    fn items_are_read_as_the_service_sends_them() {
        let meta_data = json!({
            "local-hostname": decode_item("ip-1.a.example ip-1.b.example"),
            "public-keys": { "one": decode_item("ssh-ed25519 A one\n"), "two": decode_item("ssh-ed25519 B two") },
            "iam": { "info": decode_item("{\n \"Code\" : \"Success\"\n}") },
            "ami-launch-index": decode_item("0"),
        });
        let instance = InstanceData { meta_data, ..InstanceData::default() };
        assert_eq!(instance.local_hostname(), "ip-1.a.example");
        assert_eq!(instance.public_keys(), ["ssh-ed25519 A one", "ssh-ed25519 B two"]);
        assert_eq!((instance.meta("iam/info/Code"), instance.meta("ami-launch-index")), (Some("Success"), Some("0")));
    }
}
