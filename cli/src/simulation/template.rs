//! As much of a template as CloudFormation's model needs: what its resources depend on, and its outputs.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use berth_shared::tags;
use serde_json::Value as Json;

use crate::aws::cloudformation::{Change, Effect};

pub type Values = BTreeMap<String, String>;

#[derive(Default)]
pub struct Template {
    pub body: String,
    pub resources: BTreeMap<String, Resource>,
    outputs: Json,
}

pub struct Resource {
    pub kind: String,
    /// The name of the berth that it is part of.
    pub berth: String,
    text: String,
    refs: Vec<String>,
}

/// What a stack is asked to be.
#[derive(Clone, Default)]
pub struct Version {
    pub template: Rc<Template>,
    pub parameters: Values,
    pub tags: Values,
}

thread_local! {
    static PARSED: RefCell<BTreeMap<String, Rc<Template>>> = RefCell::default();
}

impl Template {
    fn parse(body: &str) -> Self {
        let json: Json = serde_json::from_str(body).unwrap();
        let resource = |(id, json): (&String, &Json)| {
            let (text, tags) = (json.to_string(), json["Properties"]["Tags"].as_array());
            let refs = text.split(r#"{"Ref":""#).skip(1).filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()));
            let berth = tags.into_iter().flatten().find(|tag| tag["Key"] == tags::NAME).map(|tag| &tag["Value"]);
            let [kind, berth] = [Some(&json["Type"]), berth].map(|it| it.and_then(Json::as_str).unwrap_or("").into());
            (id.clone(), Resource { kind, berth, refs: refs.collect(), text })
        };
        let resources = json["Resources"].as_object().unwrap().iter().map(resource).collect();
        Self { body: body.to_owned(), resources, outputs: json["Outputs"].clone() }
    }
}

impl Version {
    pub fn new(body: String, parameters: Values, tags: Values) -> Self {
        let parse = |body: &String| Rc::new(Template::parse(body));
        let template = PARSED.with_borrow_mut(|parsed| parsed.entry(body).or_insert_with_key(parse).clone());
        Self { template, parameters, tags }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.template.body, &self.parameters, &self.tags) == (&other.template.body, &other.parameters, &other.tags)
    }

    /// A network interface is replaced when it moves to another subnet. Nothing else ever is.
    pub fn changes_from(&self, old: &Self, physical_ids: &Values) -> Vec<Change> {
        let (before, after) = (&old.template.resources, &self.template.resources);
        let effect = |id: &String, new: &Resource| match before.get(id) {
            None => Some(Effect::Add),
            Some(was) if was.refs != new.refs && new.kind.ends_with("NetworkInterface") => Some(Effect::Replace),
            Some(was) => {
                let has_new_input = new.refs.iter().any(|name| old.parameters.get(name) != self.parameters.get(name));
                (was.text != new.text || has_new_input).then_some(Effect::Modify)
            }
        };
        let present = after.iter().filter_map(|(id, resource)| Some((id, resource, effect(id, resource)?)));
        let removed = before.iter().filter(|(id, _)| !after.contains_key(*id)).map(|(id, it)| (id, it, Effect::Remove));
        let change = |(id, resource, effect): (&String, &Resource, _)| Change {
            effect,
            logical_id: id.clone(),
            physical_id: physical_ids.get(id).cloned().unwrap_or_default(),
            resource_type: resource.kind.clone(),
            properties: Vec::new(),
        };
        present.chain(removed).map(change).collect()
    }

    /// Every attribute of a resource is its physical id.
    pub fn outputs(&self, physical_ids: &Values) -> Values {
        let value = |value: &Json| match value["Ref"].as_str().or(value["Fn::GetAtt"][0].as_str()) {
            Some(name) => self.parameters.get(name).or(physical_ids.get(name)).cloned().unwrap_or_default(),
            None => value.as_str().unwrap_or("computed").to_owned(),
        };
        let outputs = self.template.outputs.as_object().into_iter().flatten();
        outputs.map(|(key, output)| (key.clone(), value(&output["Value"]))).collect()
    }
}
