//! Reading, patching, and applying to an API server that is a map.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::pin,
    task::{Context, Poll, Waker},
};

use serde_json::json;

use super::*;
use crate::spec::{ContainerPatch, Patch};

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
const SETTINGS_PATH: &str = "/api/v1/namespaces/home/configmaps/settings";
const SPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: space}}";
const MOUSE: &str = "{apiVersion: example.com/v1, kind: Mouse, metadata: {name: jerry}}";
const MICE: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
    metadata: {name: mice.example.com}, spec: {group: example.com, names: {kind: Mouse}}}";

#[derive(Default)]
struct Server {
    objects: RefCell<BTreeMap<String, Value>>,
    /// The status with which `settings` is refused.
    refusal: Option<u16>,
}

impl Server {
    fn new() -> Self {
        let server = Self::default();
        server.serve("/api/v1", &[("Namespace", "namespaces/status"), ("Namespace", "namespaces")], false);
        server.serve("/api/v1", &[("ConfigMap", "configmaps")], true);
        server.serve("/apis/apiextensions.k8s.io/v1", &[("CustomResourceDefinition", "crds")], false);
        server
    }

    fn serve(&self, root: &str, kinds: &[(&str, &str)], namespaced: bool) {
        let mut objects = self.objects.borrow_mut();
        let list = objects.entry(root.into()).or_insert_with(|| json!({ "resources": [] }));
        let resource = |(kind, name): &(_, _)| json!({ "kind": kind, "name": name, "namespaced": namespaced });
        list["resources"].as_array_mut().unwrap().extend(kinds.iter().map(resource));
    }

    fn has(&self, path: &str) -> bool {
        self.objects.borrow().contains_key(path)
    }

    fn run(&self, application: &mut Application) -> Result<Outcome, ApplyError> {
        let Poll::Ready(result) = pin!(application.run(self)).poll(&mut Context::from_waker(Waker::noop())) else {
            panic!("a map never waits")
        };
        result
    }

    fn apply(&self, documents: &[&str]) -> Result<Outcome, ApplyError> {
        self.run(&mut application(documents))
    }
}

impl Api for Server {
    async fn send(&self, method: Method<'_>, path: &str) -> Result<Reply, String> {
        let (path, mut objects) = (path.split('?').next().unwrap(), self.objects.borrow_mut());
        let found = match (method, self.refusal) {
            (Method::Apply(_), Some(status)) if path == SETTINGS_PATH => {
                return Ok(Reply { status, body: json!({ "message": "no" }) });
            }
            (Method::Apply(object), _) => objects.insert(path.into(), object.clone()).or(Some(Value::Null)),
            (Method::Get, _) => objects.get(path).cloned(),
            (Method::Delete, _) => objects.remove(path),
        };
        Ok(Reply { status: if found.is_some() { 200 } else { 404 }, body: found.unwrap_or_default() })
    }
}

fn application(documents: &[&str]) -> Application {
    let manifest = Manifest { name: "mine".into(), namespace: "home".into(), ..Manifest::default() };
    let files: Vec<_> = documents.iter().map(|document| document.as_bytes().to_vec()).collect();
    Application::new(vec![Prepared::new(&manifest, &files).unwrap()])
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let text = "\u{feff}---\r\n# nothing\r\n---\r\nkind: List\r\nitems:\r\n\
        - {apiVersion: v1, kind: Pod, metadata: {name: a}, mode: 0644, flag: yes, text: '0644'}\r\n";
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "mode": 420, "flag": true, "text": "0644"});
    assert_eq!(parse(text.as_bytes()).unwrap(), [pod]);
    let fault = |text: &str| parse(text.as_bytes()).unwrap_err().to_string();
    assert_eq!(fault("# none\n"), "holds no objects");
    assert_eq!(fault(&format!("{SPACE}\n---\n<html>")), "object 2 lacks apiVersion, kind or metadata.name");
    assert!(fault(&SPACE.replace("space}", "../a}")).starts_with("object 1 has a `/`"));
    assert!(!fault("password: [hunter2").contains("hunter2"));
}

#[test]
fn a_patch_changes_one_container_and_must_find_it() {
    let deployment =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 2, template: {spec: {
        volumes: [{name: certs}, {name: tmp}], containers: [{name: side}, {name: main, command: [run, --v=4, --vv=1],
        env: [{name: A, valueFrom: {}}], volumeMounts: [{name: certs}]}]}}}}";
    let patched = |name: &str| {
        let container = ContainerPatch {
            name: name.into(),
            image: Some("new".into()),
            flags: [("v".into(), "1".into())].into(),
            env: [("A".into(), "b".into())].into(),
            drop_volumes: vec!["certs".into()],
        };
        let merge = Some(json!({ "spec": { "replicas": 1 } }));
        let patch = Patch { kind: "Deployment".into(), name: "a".into(), merge, container: Some(container) };
        Prepared::new(&Manifest { patches: vec![patch], ..Manifest::default() }, &[deployment.into()])
    };
    let main = json!({
        "name": "main", "image": "new", "command": ["run", "--vv=1"], "args": ["--v=1"],
        "env": [{ "name": "A", "value": "b" }], "volumeMounts": [],
    });
    let pod = json!({ "volumes": [{ "name": "tmp" }], "containers": [{ "name": "side" }, main] });
    let prepared = patched("main").unwrap();
    assert_eq!(prepared.objects().next().unwrap()["spec"], json!({ "replicas": 1, "template": { "spec": pod } }));
    assert!(patched("other").unwrap_err().to_string().starts_with("has no container other in Deployment a"));
}

#[test]
fn an_instance_waits_for_its_definition_wherever_that_stands() {
    let (server, mut application) = (Server::new(), application(&[MOUSE, MICE]));
    assert!(server.run(&mut application).unwrap_err().may_pass);
    assert!(server.has("/apis/apiextensions.k8s.io/v1/crds/mice.example.com"));
    server.serve("/apis/example.com/v1", &[("Mouse", "mice")], true);
    assert_eq!(server.run(&mut application).unwrap().applied, 2);
    assert!(server.has("/apis/example.com/v1/namespaces/home/mice/jerry"));
}

#[test]
fn a_kind_that_nothing_defines_fails_at_once() {
    let error = Server::new().apply(&[MOUSE]).unwrap_err();
    assert_eq!(error.cause, "mine: Mouse jerry: the API server has no such kind in example.com/v1");
    assert!(!error.may_pass);
}

#[test]
fn what_leaves_the_manifests_is_removed_or_reported_until_it_is_gone() {
    let server = Server::new();
    server.apply(&[SETTINGS, SPACE]).unwrap();
    let outcome = server.apply(&[]).unwrap();
    assert_eq!(
        outcome.to_string(),
        "applied 0 objects; removed ConfigMap settings; no longer wanted, and left for you to delete: Namespace space"
    );
    assert!(!server.has(SETTINGS_PATH));
    assert_eq!(server.apply(&[]).unwrap().kept, ["Namespace space"]);
    server.objects.borrow_mut().remove("/api/v1/namespaces/space").unwrap();
    assert_eq!(server.apply(&[]).unwrap(), Outcome::default());
}

#[test]
fn an_object_that_was_there_before_is_never_deleted() {
    let server = Server::new();
    server.objects.borrow_mut().insert(SETTINGS_PATH.into(), json!({}));
    server.apply(&[SETTINGS]).unwrap();
    assert_eq!(server.apply(&[]).unwrap().kept, ["ConfigMap settings"]);
    assert!(server.has(SETTINGS_PATH));
}

#[test]
fn an_object_that_is_only_spelt_anew_stays() {
    let server = Server::new();
    server.serve("/apis/example.com/v1", &[("Mouse", "mice")], false);
    server.apply(&[MOUSE]).unwrap();
    let outcome = server.apply(&[&MOUSE.replace("jerry", "jerry, namespace: ignored")]).unwrap();
    assert_eq!(outcome, Outcome { applied: 1, ..Outcome::default() });
}

#[test]
fn a_refusal_fails_a_new_manifest_and_only_warns_for_one_that_was_applied_before() {
    let mut server = Server { refusal: Some(422), ..Server::new() };
    assert!(!server.apply(&[SETTINGS]).unwrap_err().may_pass);
    server.refusal = Some(503);
    assert!(server.apply(&[SETTINGS]).unwrap_err().may_pass);
    server.refusal = None;
    server.apply(&[SETTINGS]).unwrap();
    server.refusal = Some(500);
    assert_eq!(server.apply(&[SETTINGS]).unwrap().warnings, ["mine: ConfigMap settings: 500: no"]);
}

#[test]
fn what_a_failed_attempt_applied_is_removed_by_the_rollback() {
    let server = Server::new();
    server.apply(&[SETTINGS, MOUSE]).unwrap_err();
    assert_eq!(server.apply(&[]).unwrap().removed, ["ConfigMap settings"]);
}

#[test]
fn the_first_release_s_list_of_what_was_applied_opens_whole() {
    let stored: Value = serde_json::from_str(include_str!("../../../tests/formats/v1/berth-addons.json")).unwrap();
    assert_eq!(inventory::Inventory::read(&stored).unwrap().config_map(), stored);
}
