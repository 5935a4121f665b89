//! A template, and the node that it launches, as lines that can be compared.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::*;
use berth_plan::{Inputs, facts::Facts};
use berth_shared::{
    report::BootKind,
    spec::{Manifest, NodeSpec, Role},
    user_data::{Late, Launch},
};
use serde_json::{Value as Json, json};

use super::{
    diff::{View, flatten},
    mask::{self, HIDDEN, Line},
};

const USER_DATA: &str = "/Resources/LaunchTemplate/Properties/LaunchTemplateData/UserData/Fn::Base64/Fn::Join/1";
const OTHERS_MAY_READ: u32 = 0o004;
/// Where a cloud-config holds whole files and keys.
const CLOUD_CONFIG_PAYLOADS: [&str; 2] = ["content", "ssh_keys"];

/// A template with its parameters' values in the place of their names.
pub struct Template(Json);

impl Template {
    pub fn new(body: &[u8], parameters: &BTreeMap<String, String>) -> Result<Self> {
        let mut template = serde_json::from_slice(body)?;
        substitute(&mut template, parameters);
        Ok(Self(template))
    }

    pub fn resources(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.0["Resources"].as_object().into_iter().flatten()
    }

    pub fn launch_template(&self) -> &Json {
        &self.0["Resources"]["LaunchTemplate"]
    }

    /// Only resources that `other` has in another form: the change set names the rest. User-data is in [`node`].
    pub fn view(&self, other: &Self) -> View {
        let mut template = Self(self.0.clone());
        template.0.pointer_mut(USER_DATA).map(Json::take);
        let shared =
            template.resources().filter(|(id, ours)| other.0["Resources"].get(id).is_some_and(|its| its != *ours));
        let lines = |resource: &Json| {
            let mut rest = resource.clone();
            let properties = rest.get_mut("Properties").map(Json::take).unwrap_or_default();
            [flatten(&properties), flatten(&rest)].concat()
        };
        let mut view: View = shared.map(|(id, resource)| (format!("resource {id}"), lines(resource))).collect();
        view.insert("stack outputs".into(), flatten(&self.0["Outputs"]));
        view
    }

    /// What only CloudFormation could work out is given as the expression, on the line of its key.
    pub fn user_data(&self) -> Option<String> {
        let mut text = String::new();
        for piece in self.0.pointer(USER_DATA)?.as_array()? {
            let key = text.rsplit('\n').next().unwrap_or_default().trim_end_matches('=');
            text += &match piece {
                Json::String(literal) => literal.clone(),
                _ if key == Late::EksAuthority.key() => Late::EksAuthority.stand_in(),
                _ if piece.get("Fn::Base64").is_some() => BASE64_STANDARD.encode(piece["Fn::Base64"].to_string()),
                _ => piece.to_string(),
            };
        }
        Some(text)
    }
}

fn substitute(value: &mut Json, parameters: &BTreeMap<String, String>) {
    if let Some(known) = value.get("Ref").and_then(|name| parameters.get(name.as_str()?)) {
        *value = known.as_str().into();
    }
    match value {
        Json::Object(map) => map.values_mut().for_each(|inner| substitute(inner, parameters)),
        Json::Array(items) => items.iter_mut().for_each(|inner| substitute(inner, parameters)),
        _ => {}
    }
}

/// The parts of the user-data but the bundle: the launch block with its script, and the cloud-config.
pub fn user_data(text: &str) -> View {
    let (mime, script) = text.split_once("#!/bin/sh\n").unwrap_or(("", text));
    let mut lines = mask::text(script, &[]);
    lines.retain(|line| !line.real.starts_with("bundle=") && !line.real.starts_with("inline="));
    // The environment file shows what they stand for.
    lines.retain(|line| !line.real.starts_with("expression-"));
    let encoded = mime.split_once("base64\n\n").map(|(_, rest)| rest.lines().take_while(|line| !line.is_empty()));
    let decoded = BASE64_STANDARD.decode(encoded.into_iter().flatten().collect::<String>()).unwrap_or_default();
    let cloud_config = mask::text(&String::from_utf8_lossy(&decoded), &CLOUD_CONFIG_PAYLOADS);
    [("user-data".into(), lines), ("cloud-config".into(), cloud_config)].into()
}

/// The files and units that a first boot writes on an example instance, and the rest of the bundle.
pub fn node(spec: &NodeSpec, launch: &Launch) -> Result<View> {
    let plan = berth_plan::plan(Inputs { spec, launch, facts: &Facts::default(), boot: BootKind::First })?;
    let mut view = View::new();
    for file in plan.files() {
        let content = match file.mode & OTHERS_MAY_READ {
            0 => vec![Line::new(&file.content, HIDDEN)],
            _ => mask::text(&file.content, &[]),
        };
        view.insert(file.path.clone(), [vec![Line::plain(format!("(mode {:04o})", file.mode))], content].concat());
    }
    let sealed = |(name, asset)| Line::new(json!([name, asset]).to_string(), format!("{name}: {HIDDEN}"));
    let data_key = Line::new(hex::encode(&spec.secrets.wrapped_key), format!("data key: {HIDDEN}"));
    view.insert("sealed secrets".into(), spec.secrets.assets.iter().map(sealed).chain([data_key]).collect());

    // What is shown above, or would show here what is hidden there.
    let mut rest = spec.clone();
    rest.host.files.clear();
    rest.host.environment.clear();
    rest.authorities.clear();
    for unit in &mut rest.host.units {
        (unit.content, unit.drop_ins) = Default::default();
    }
    if let Some(node) = rest.role.node_mut() {
        (node.tuning.before_kubelet, node.tuning.after_kubelet) = (None, None);
        (node.kubelet_flags, node.kubelet_config, node.kube_proxy_config, node.containerd_config) = Default::default();
    }
    if let Role::Controller(controller) = &mut rest.role {
        view.extend(manifests(&std::mem::take(&mut controller.addons.manifests)));
    }
    let mut rest = json!(rest);
    rest["secrets"].take();
    view.insert("node settings".into(), flatten(&rest));
    Ok(view)
}

pub fn manifests(manifests: &[Manifest]) -> View {
    manifests.iter().map(|manifest| (format!("manifest {}", manifest.name), flatten(&json!(manifest)))).collect()
}

#[cfg(test)]
mod tests {
    use berth_shared::bundle;

    use super::*;
    use crate::decide::plan::diff::between;

    const FILE: &str = "apiVersion: berth/v1\nclusterName: demo\nregion: eu-west-1\nworker: {nodePools: [{name: a}]}";

    fn view(group: &str, settings: &[&str]) -> View {
        let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        let cluster = berth_model::read("cluster.yaml", FILE.as_bytes(), &settings).unwrap().cluster;
        let rendered = berth_model::preview(&cluster).unwrap();
        let stack = rendered.stacks.iter().find(|stack| stack.kind.suffix() == group).unwrap();
        let template = Template::new(&stack.template, &BTreeMap::new()).unwrap();
        let text = template.user_data().unwrap();
        let launch = Launch::parse(text.as_bytes()).unwrap();
        let packed = &rendered.groups.iter().find(|found| found.name == group).unwrap().bundle;
        let spec = bundle::unpack(packed, &launch.bundle).unwrap();
        [template.view(&template), user_data(&text), node(&spec, &launch).unwrap()].into_iter().flatten().collect()
    }

    fn reason(group: &str, old: &[&str], new: &[&str]) -> String {
        let differences = between(&view(group, old), &view(group, new));
        let lines = differences.into_iter().flat_map(|one| [one.subject].into_iter().chain(one.lines));
        lines.collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn each_kind_of_roll_has_its_reason() {
        assert_eq!(reason("pool-a", &[], &[]), "");
        for (group, setting, subject, line) in [
            ("pool-a", "kubelet.flags.v=4", "/etc/systemd/system/kubelet.service", "--v=4"),
            ("pool-a", "worker.nodePools.a.instanceType=c5.large", "resource LaunchTemplate", "InstanceType: c5.large"),
            ("pool-a", "worker.nodePools.a.cloudConfig='timezone: UTC'", "cloud-config", "timezone: UTC"),
            ("pool-a", "worker.nodePools.a.customFiles=[{path: /a, content: b, permissions: 0644}]", "/a", "b"),
            ("etcd-0", "etcd.dataVolume.size=50", "node settings", "volumeGib: 50"),
            ("controllers", "addons.coredns.replicas=7", "manifest coredns", "replicas: 7"),
        ] {
            let reason = reason(group, &[], &[setting]);
            let is_added = reason.lines().any(|found| found.starts_with('+') && found.contains(line));
            assert!(is_added && reason.lines().any(|found| found == subject), "{setting}:\n{reason}");
        }
    }

    #[test]
    fn a_changed_secret_is_a_reason_but_neither_value_is_shown() {
        for setting in [
            "customFiles=[{path: /a, content: SECRET, permissions: 0600}]",
            "customFiles=[{path: /a, content: 'password = SECRET', permissions: 0644}]",
            "customSystemdUnits=[{name: a.service, content: 'Environment=API_KEY=SECRET'}]",
            "cloudConfig='write_files: [{path: /a, content: SECRET}]'",
        ] {
            let [old, new] =
                ["hunter2", "hunter3"].map(|value| format!("worker.nodePools.a.{}", setting.replace("SECRET", value)));
            let reason = reason("pool-a", &[&old], &[&new]);
            assert!(reason.contains(HIDDEN) && !reason.contains("hunter"), "{setting}:\n{reason}");
        }
    }
}
