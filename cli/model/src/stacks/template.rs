//! Builds one template. A parameter is declared by using it, so none is ever unused or unwired.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{Context, Stack, StackKind, Tags, Value};
use crate::{Cluster, render::PREVIEW_ID};

#[derive(Default)]
pub struct Template {
    parameters: BTreeMap<String, Value>,
    conditions: Map<String, Json>,
    resources: Map<String, Json>,
    outputs: Map<String, Json>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    #[serde(rename = "AWSTemplateFormatVersion")]
    version: &'static str,
    description: String,
    #[serde(skip_serializing_if = "Map::is_empty")]
    parameters: Map<String, Json>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    conditions: Map<String, Json>,
    resources: Map<String, Json>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    outputs: Map<String, Json>,
}

impl Template {
    /// Returns a reference to the parameter.
    pub fn parameter(&mut self, name: &str, source: Value) -> Json {
        self.parameters.insert(name.to_owned(), source);
        reference(name)
    }

    pub fn condition(&mut self, name: &str, test: Json) {
        self.conditions.insert(name.to_owned(), test);
    }

    /// Returns a reference to the resource. Null properties are left out, at any depth.
    pub fn resource(&mut self, id: &str, kind: &str, mut properties: Json) -> Json {
        drop_nulls(&mut properties);
        self.resources.insert(id.to_owned(), json!({ "Type": format!("AWS::{kind}"), "Properties": properties }));
        reference(id)
    }

    /// Sets an attribute of a resource, such as its `DependsOn`.
    pub fn annotate(&mut self, id: &str, attribute: &str, value: impl Into<Json>) {
        self.resources[id][attribute] = value.into();
    }

    /// Keeps the resource through deletion and replacement, unless its own creation is rolled back.
    pub fn retain(&mut self, id: &str) {
        self.annotate(id, "DeletionPolicy", "RetainExceptOnCreate");
        self.annotate(id, "UpdateReplacePolicy", "Retain");
    }

    pub fn has(&self, id: &str) -> bool {
        self.resources.contains_key(id)
    }

    pub fn output(&mut self, key: &str, value: Json) {
        self.outputs.insert(key.to_owned(), json!({ "Value": value }));
    }

    pub fn finish(self, context: Context<'_>, kind: StackKind) -> Stack {
        let mark =
            if context.cluster_id == PREVIEW_ID { "PREVIEW, with stand-ins that cannot be applied. " } else { "" };
        let literal = |(key, output): (&String, &Json)| Some((key.clone(), output["Value"].as_str()?.to_owned()));
        let known_outputs = self.outputs.iter().filter_map(literal).collect();
        let document = Document {
            version: "2010-09-09",
            description: format!("{mark}berth cluster {}: {}", context.cluster.name(), kind.suffix()),
            parameters: self.parameters.keys().map(|name| (name.clone(), json!({ "Type": "String" }))).collect(),
            conditions: self.conditions,
            resources: self.resources,
            outputs: self.outputs,
        };
        let template = encode(&document);
        // The network is the first stack to be made, and the last to go.
        let is_marked = kind == StackKind::Network && context.cluster.is_protected();
        let mark = is_marked.then(|| (berth_shared::tags::PROTECT.to_owned(), "true".to_owned()));
        let tags = context.cluster.stack_tags.clone().into_iter().chain(context.cluster_tags()).chain(mark).collect();
        Stack {
            name: context.cluster.stack_name(&kind),
            kind,
            template,
            known_outputs,
            tags,
            service_role: context.cluster.service_role.clone(),
            parameters: self.parameters,
        }
    }
}

/// In ASCII, since CloudFormation gives a template back with `?` for every other character.
pub fn encode(template: &impl Serialize) -> Vec<u8> {
    let text = serde_json::to_string_pretty(template).expect("a template has only text keys") + "\n";
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => bytes.push(byte),
            _ => bytes.extend(format!("\\u{unit:04x}").bytes()),
        }
    }
    bytes
}

pub fn reference(id: &str) -> Json {
    json!({ "Ref": id })
}

/// A change set takes every attribute of a modified resource for unknown. So where a new value would replace the
/// resource that takes it, use a reference instead.
pub fn attribute(id: &str, name: &str) -> Json {
    json!({ "Fn::GetAtt": [id, name] })
}

/// The ARN of the stack's own role, which has no path.
pub fn own_role_arn(cluster: &Cluster) -> Json {
    substitute(format!("arn:{}:iam::${{AWS::AccountId}}:role/${{Role}}", cluster.partition().name))
}

/// Only for text of berth's own, or text whose pattern shuts out `$`.
pub fn substitute(text: String) -> Json {
    json!({ "Fn::Sub": text })
}

pub fn tag_list(tags: &Tags) -> Json {
    tags.iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect()
}

fn drop_nulls(value: &mut Json) {
    match value {
        Json::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_ascii_and_reads_back_as_it_was() {
        let template = json!({ "café": "\\é \u{7f} 請 🚢" });
        let bytes = encode(&template);
        assert!(bytes.is_ascii());
        assert_eq!(serde_json::from_slice::<Json>(&bytes).unwrap(), template);
    }
}
