//! `init`, `validate`, `render` and `credentials`: what they write, and what they leave alone.

use std::fs;

use berth_shared::digest::Digest;

use crate::sandbox::Sandbox;

#[test]
fn a_new_file_is_valid_and_previews_without_a_lock_or_aws() {
    let sandbox = Sandbox::with_file();
    assert_eq!(sandbox.run("validate").says(0, "cluster.yaml is valid").stdout, "");
    let summary = serde_json::json!({ "valid": true, "cluster": "demo", "region": "eu-west-1", "diagnostics": [] });
    assert_eq!(sandbox.run("validate --json").json(), summary);
    let listed = sandbox.run("render --out out --preview --json").says(0, "cannot be deployed").json();

    let mut tree = sandbox.tree("out");
    tree.remove(".berth-render.json");
    assert_eq!(listed["files"], serde_json::json!(tree.keys().collect::<Vec<_>>()));
    for name in ["stacks/demo-network.json", "stacks/demo-etcd-0.json", "user-data/etcd-0", "user-data/controllers"] {
        assert!(tree.contains_key(name), "{name} is not in {tree:#?}");
    }
    let bundles: Vec<_> =
        tree.iter().filter_map(|(name, digest)| Some((name.strip_prefix("bundles/")?, digest))).collect();
    assert!(!bundles.is_empty() && bundles.iter().all(|(name, digest)| *name == digest.to_string()));
    assert!(!sandbox.path("berth.lock").exists() && !sandbox.path("credentials").exists());
}

#[test]
fn init_never_overwrites_and_writes_nothing_for_a_bad_name() {
    let sandbox = Sandbox::empty();
    sandbox.run("init --name not_a_name! --region eu-west-1").says(2, "clusterName");
    assert!(sandbox.tree("").is_empty());
    sandbox.write("cluster.yaml", "mine");
    sandbox.run("init --name demo --region eu-west-1").says(2, "cluster.yaml exists");
    assert_eq!(sandbox.tree(""), [("cluster.yaml".to_owned(), Digest::of(b"mine"))].into());
}

#[test]
fn validate_gives_all_errors_at_once_as_text_or_json() {
    let sandbox = Sandbox::with_file();
    let file = sandbox.read("cluster.yaml");
    sandbox.write("cluster.yaml", format!("{file}firstTypo: 1\nsecondTypo: 2\n"));
    let line = file.lines().count() + 1;

    let text = sandbox.run("validate").says(2, &format!("cluster.yaml:{line}: ")).says(2, "secondTypo");
    assert_eq!(text.stdout, "");
    let json = sandbox.run("validate --json").says(2, "2 errors").json();
    assert_eq!(json["valid"], false);
    let lines: Vec<_> = json["diagnostics"].as_array().unwrap().iter().map(|one| one["line"].clone()).collect();
    assert_eq!(lines, [line, line + 1]);
}

// NOOP-1
#[test]
fn two_folders_render_the_same_bytes() {
    let (first, second) = (Sandbox::with_folder(), Sandbox::empty());
    for name in first.tree("").keys() {
        second.write(&format!("{}/{name}", if name == "cluster.yaml" { "file" } else { "state" }), first.read(name));
    }
    for (option, out) in [("", "real"), ("--preview", "preview")] {
        first.run(&format!("render --out {out} {option}")).says(0, "wrote");
        second.run(&format!("render -f file/cluster.yaml --dir state --out {out} {option}")).says(0, "wrote");
        assert_eq!(first.tree(out), second.tree(out));
    }
    assert_ne!(first.tree("real"), first.tree("preview"));
}

#[test]
fn a_render_deletes_what_an_earlier_one_left_and_nothing_else() {
    let sandbox = Sandbox::with_file();
    sandbox.run("render --preview --out out --set etcd.count=3 --set kubernetesVersion=1.33.4").says(0, "wrote");
    assert!(sandbox.path("out/stacks/demo-etcd-2.json").exists());
    for out in ["out", "fresh"] {
        for mine in ["stacks/demo-mine.json", "user-data/notes", "README"] {
            sandbox.write(&format!("{out}/{mine}"), "mine");
        }
        sandbox.run(&format!("render --preview --out {out} --set etcd.count=1")).says(0, "wrote");
    }
    assert_eq!(sandbox.tree("out"), sandbox.tree("fresh"));
    assert_eq!(sandbox.read("out/stacks/demo-mine.json"), "mine");
}

#[test]
fn an_edited_list_of_rendered_files_deletes_nothing_outside_the_three_folders() {
    let sandbox = Sandbox::with_file();
    sandbox.write("out/README", "mine");
    sandbox.write("out/.berth-render.json", r#"{"version":1,"files":["README","stacks/../../cluster.yaml"]}"#);
    sandbox.run("render --preview --out out").says(0, "wrote");
    assert!(sandbox.path("cluster.yaml").exists() && sandbox.path("out/README").exists());
}

#[test]
fn a_missing_or_mismatched_part_of_the_folder_is_named() {
    Sandbox::empty().run("validate").says(2, "cannot read cluster.yaml").says(2, "berth init");
    Sandbox::with_file().run("render --out out").says(2, "berth.lock").says(2, "--preview");

    let sandbox = Sandbox::with_folder();
    sandbox.run("render --out out --set clusterName=other").says(2, "berth.lock");
    sandbox.write("berth.lock", sandbox.full_lock().to_bytes());
    sandbox.run("apply").says(2, "credentials is for cluster id");
    sandbox.write("berth.lock", "<<<<<<< HEAD");
    sandbox.run("lock").says(2, "berth.lock");
    fs::remove_file(sandbox.path("berth.lock")).unwrap();
    sandbox.run("lock").says(2, "berth.lock is missing");
    assert!(!sandbox.path("out").exists() && !sandbox.path("berth.lock").exists());
}

#[test]
fn credentials_are_never_overwritten_even_when_incomplete() {
    let sandbox = Sandbox::with_folder();
    let mut before = sandbox.tree("credentials");
    sandbox.run("credentials").says(0, "left as it is");
    assert_eq!(sandbox.tree("credentials"), before);

    let (lost, _) = before.pop_first().unwrap();
    fs::remove_file(sandbox.path(&format!("credentials/{lost}"))).unwrap();
    sandbox.run("credentials").says(2, &lost);
    assert_eq!(sandbox.tree("credentials"), before);
}
