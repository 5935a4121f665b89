//! Every form of user-data, read.

use std::io::Write;

use ::base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

const CONFIG: &str =
    "#cloud-config\nhostname: café\nwrite_files:\n  - path: /a\n    content: |\n      déjà \\\n\n      vu\n";

fn read_with(user_data: impl AsRef<[u8]>, image: &[(&str, &str)], included: &[(&str, &[u8])]) -> UserData {
    let image: Vec<_> = image.iter().map(|(path, text)| (path.to_string(), text.as_bytes().to_vec())).collect();
    let included = included.iter().map(|(url, body)| (url.to_string(), body.to_vec())).collect();
    read(&Sources {
        user_data: user_data.as_ref(),
        image: &image,
        instance: &InstanceData::example(),
        included: &included,
    })
}

fn plain(user_data: impl AsRef<[u8]>) -> UserData {
    read_with(user_data, &[], &[])
}

fn clean(user_data: impl AsRef<[u8]>) -> UserData {
    let found = plain(user_data);
    assert_eq!(found.notices, []);
    found
}

fn only_notice(found: &UserData) -> (Severity, String) {
    let [notice] = found.notices.as_slice() else { panic!("not one notice: {:?}", found.notices) };
    (notice.severity, notice.to_string())
}

#[track_caller]
fn assert_refused(user_data: impl AsRef<[u8]>, severity: Severity, words: &str) {
    let found = plain(user_data);
    let notice = only_notice(&found);
    assert!(notice.0 == severity && notice.1.contains(words), "{notice:?}");
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Each part is its type, any further headers, and its body.
fn mime(boundary: &str, parts: &[(&str, &str)]) -> String {
    let part = |(headers, body): &(&str, &str)| format!("--{boundary}\nContent-Type: {headers}\n\n{body}\n");
    let parts: String = parts.iter().map(part).collect();
    format!("Content-Type: multipart/mixed;\n boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{parts}--{boundary}--\n")
}

fn configs(parts: &[&str]) -> String {
    mime("B", &parts.iter().map(|part| ("text/cloud-config", *part)).collect::<Vec<_>>())
}

fn scripts(scripts: &[Script]) -> Vec<(&str, ScriptKind, &str)> {
    scripts.iter().map(|script| (script.name.as_str(), script.kind, str::from_utf8(&script.body).unwrap())).collect()
}

#[test]
fn no_user_data_leaves_the_image_s_config() {
    for nothing in ["", " \n"] {
        let found = read_with(nothing, &[("cloud.cfg", "users: [default]")], &[]);
        assert_eq!(
            (found.config.to_json(), found.notices, found.parts),
            (json!({"users": ["default"]}), vec![], vec![])
        );
    }
}

// PARSE-1
#[test]
fn a_file_as_editors_save_it_reads_as_a_clean_one() {
    let script = "#!/bin/sh\necho é \\\n  b\n";
    let document = mime("B", &[("text/cloud-config; charset=\"us-ascii\"", CONFIG), ("text/x-shellscript", script)]);
    let template = format!("## template: jinja\n{CONFIG}");
    for text in [CONFIG, script, &document, &template] {
        let (expected, windows) = (clean(text), format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert!(expected.config.get("hostname").is_some() || !expected.scripts.is_empty());
        assert_eq!(clean(&windows), expected);
        assert_eq!(clean(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
        assert_eq!(clean(text.replace('\n', "  \n")), expected);
        assert_eq!(clean(text.replace('\n', " \t\r\n")), expected);
    }
    let expected = json!({"hostname": "café", "write_files": [{"path": "/a", "content": "déjà \\\n\nvu\n"}]});
    assert_eq!(clean(document).config.to_json(), expected);
}

#[test]
fn spaces_that_end_only_some_lines_of_a_block_are_content() {
    assert_eq!(
        clean("#cloud-config \na: | \n  b  \n  c\nd: e \n").config.to_json(),
        json!({"a": "b  \nc\n", "d": "e"})
    );
}

// PARSE-1
#[test]
fn what_cannot_be_read_is_named_and_not_guessed() {
    assert_refused("runcmd: [a]\n", Severity::Dropped, "part-001: not applied: the format is not recognised");
    assert_refused("# cloud-config\nruncmd: [a]\n", Severity::Dropped, "#cloud-config");
    assert_refused(b"#cloud-config\na: caf\xe9\n", Severity::Dropped, "part-001:2: not applied: this is not UTF-8");
    assert_refused(
        "#cloud-config\na: b\n c: d\n",
        Severity::Dropped,
        "part-001:3: not applied: this is not valid YAML",
    );
    assert_refused(
        "---\n#cloud-config\na: 1\n",
        Severity::Dropped,
        ":2: not applied: this marker must be on the first",
    );
    assert_refused("#cloud-config\na:\u{a0}b\nc: d\n", Severity::Dropped, "has a no-break space");
    assert_refused("#cloud-config\n- a\n", Severity::Dropped, "a cloud-config is a map, not a list");
    assert_refused("#cloud-config\na: 1\n---\nb: 2\n", Severity::Dropped, ":4: not applied: a second YAML document");
    assert_refused("#cloud-config\na: {{ v1.region }}\n", Severity::Dropped, "## template: jinja");
    assert_refused("#cloud-config\n", Severity::Warning, "empty");
    assert_refused("#part-handler\ndef list_types(): pass\n", Severity::Dropped, "part handler");
    assert_refused(&gzip(CONFIG)[..20], Severity::Error, "the gzip data is damaged");
    assert_refused(configs(&["a: 1"]).replace("--B", "--C"), Severity::Error, "no line is the MIME boundary");
}

// PARSE-2
#[test]
fn gzip_and_base64_may_wrap_the_whole_or_a_part() {
    let (document, expected) = (configs(&[CONFIG]), clean(CONFIG).config);
    let packed = STANDARD.encode(gzip(CONFIG));
    let nested = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=A\n\n--A\n{document}--A--\n");
    let printable = CONFIG.replace('é', "=C3=A9").replace('à', "=C3=\n=A0");
    for user_data in [
        gzip(&document),
        [gzip(&document[..50]), gzip(&document[50..]), vec![0; 4]].concat(),
        STANDARD.encode(CONFIG).into(),
        STANDARD.encode(gzip(&document)).into(),
        mime("B", &[("application/x-gzip\nContent-Transfer-Encoding: base64", &packed)]).into(),
        mime("B", &[("text/cloud-config\nContent-Transfer-Encoding: BASE64", &packed)]).into(),
        mime("B", &[("text/plain\nContent-Transfer-Encoding: quoted-printable", &printable)]).into(),
        mime("B", &[("text/x-shellscript", CONFIG)]).into(),
        nested.into(),
    ] {
        assert_eq!(clean(user_data).config, expected);
    }
}

// PARSE-2
#[test]
fn each_part_that_is_skipped_is_reported_and_the_rest_applies() {
    let parts = [("text/cloud-confg", "a: 1"), ("text/part-handler", "pass"), ("text/cloud-config", "b: 2")];
    let found = plain(mime("B", &parts));
    assert_eq!(found.config.to_json(), json!({"b": 2}));
    assert_eq!(
        found.notices.iter().map(Notice::to_string).collect::<Vec<_>>(),
        [
            "part-001: not applied: the type \"text/cloud-confg\" is unknown; did you mean text/cloud-config?",
            "part-002: not applied: a part handler is Python for cloud-init to load; make it a script",
        ]
    );
}

#[test]
fn scripts_keep_their_kind_and_get_a_safe_name_and_an_interpreter() {
    let found = clean(mime(
        "B",
        &[
            ("text/x-shellscript\nContent-Disposition: attachment; filename=\"../a b.sh\"", "echo --B\n--Bx"),
            ("text/x-shellscript-per-boot; name=..", "\n#!/bin/bash\nb"),
            ("text/x-shellscript-per-instance", "c"),
            ("TEXT/X-SHELLSCRIPT-PER-ONCE", "d"),
            ("text/plain; name=hook", "#cloud-boothook\n#!/bin/bash\ne"),
            ("text/cloud-boothook; name=hook", "f"),
        ],
    ));
    let expected = [
        (".._ab.sh", ScriptKind::User, "#!/bin/sh\necho --B\n--Bx"),
        ("part-002", ScriptKind::PerBoot, "#!/bin/bash\nb"),
        ("part-003", ScriptKind::PerInstance, "#!/bin/sh\nc"),
        ("part-004", ScriptKind::PerOnce, "#!/bin/sh\nd"),
    ];
    assert_eq!(scripts(&found.scripts), expected);
    let hooks = [("hook", ScriptKind::Boothook, "#!/bin/bash\ne"), ("hook-2", ScriptKind::Boothook, "#!/bin/sh\nf")];
    assert_eq!(scripts(&found.boothooks), hooks);
    let twice = mime("B", &[("text/x-shellscript; name=a", "one"), ("text/x-shellscript; name=a", "two")]);
    assert_refused(twice, Severity::Warning, "a: this script replaces an earlier one");
}

#[test]
fn a_script_is_kept_byte_for_byte() {
    let script = b"#!/bin/sh\nsendmail <<E \nMIME-Version: 1.0\r\nE\nexit\n\xff\x00\r\n";
    assert_eq!(clean(script).scripts[0].body, script);
}

#[test]
fn sloppy_mime_is_read() {
    let text = "\nContent-Type: multipart/mixed; boundary=//\n\npreamble\n--// \nContent-Type: text/cloud-config\n\
                #cloud-config\na: 1\n--//\n\n#!/bin/sh\nb\n--//\n";
    let found = clean(text);
    assert_eq!(found.config.to_json(), json!({"a": 1}));
    assert_eq!(scripts(&found.scripts), [("part-002", ScriptKind::User, "#!/bin/sh\nb")]);
}

#[test]
fn includes_are_asked_for_and_then_read_in_place() {
    let text = "#include\nhttp://h/a\n# a comment\n#include-once https://me:pw@h/b?signature=s\n";
    let wanted = |found: UserData| found.wanted.iter().map(|it| (it.to_string(), it.once)).collect::<Vec<_>>();
    assert_eq!(wanted(clean(text)), [("http://h/a".into(), false), ("https://h/b".into(), true)]);

    let packed = gzip("#cloud-config\na: 1\nb: 1");
    let mut bodies =
        vec![("http://h/a", &b"#include\nhttp://h/c"[..]), ("https://me:pw@h/b?signature=s", b"#cloud-config\nb: 2")];
    assert_eq!(wanted(read_with(text, &[], &bodies)), [("http://h/c".into(), false)]);
    bodies.push(("http://h/c", &packed));
    let found = read_with(text, &[], &bodies);
    assert_eq!((found.config.to_json(), found.wanted), (json!({"a": 1, "b": 2}), vec![]));
    assert_refused("#include\nexample.com/a", Severity::Error, "user-data:2: no user-data is applied: an include is");
}

#[test]
fn an_archive_holds_parts_for_this_launch_index() {
    let found = clean(
        "#cloud-config-archive\n- 'a: [1]'\n- '#!/bin/sh'\n- {type: text/cloud-boothook, content: x, filename: early}\n\
         - {content: 'a: [2]', Merge-Type: 'dict(recurse_list)+list(append)', launch-index: 0}\n\
         - {content: 'b: 1', launch-index: 1}\n- \"launch-index: 2\\nc: 1\"\n",
    );
    assert_eq!(found.config.to_json(), json!({"a": [1, 2]}));
    assert_eq!((found.scripts[0].name.as_str(), found.boothooks[0].name.as_str()), ("part-002", "early"));
    assert_eq!(found.parts[5].form, "for another launch index");
    assert_refused("#cloud-config-archive\n- [a]", Severity::Error, "user-data:2");
}

#[test]
fn a_later_part_replaces_a_key_unless_it_chooses_otherwise() {
    let first = "l: [1, 2]\nm: {a: 1, l: [1]}\ns: x\nn: 1";
    let second = "l: [3]\nm: {b: 2, l: [2]}\ns: y\nn: ~";
    let merged = |how: &str| clean(configs(&[first, &format!("{second}\n{how}")])).config.to_json();
    assert_eq!(merged(""), json!({"l": [3], "m": {"b": 2, "l": [2]}, "s": "y", "n": null}));
    let appended = json!({"l": [1, 2, 3], "m": {"a": 1, "b": 2, "l": [1, 2]}, "s": "x", "n": 1});
    assert_eq!(merged("merge_how: list(append)+dict(no_replace,recurse_list)+str()"), appended);
    assert_eq!(merged("merge_type: [{name: list, settings: [append]}, [dict, recurse_array]]"), appended);
    assert_eq!(
        merged("merge_how: list(prepend)+dict(recurse_list, recurse_str, allow_delete)+str(append)"),
        json!({"l": [3, 1, 2], "m": {"a": 1, "b": 2, "l": [2, 1]}, "s": "xy"})
    );
    assert_eq!(merged("merge_how: list()+dict(recurse_list)")["l"], json!([3, 2]));
    assert_eq!(merged("merge_how: list(no_replace)+dict(recurse_list)")["l"], json!([1, 2]));
    let header = "text/cloud-config\nX-Merge-Type: list(append)+dict(recurse_list)";
    assert_eq!(clean(mime("B", &[("text/cloud-config", first), (header, second)])).config.to_json(), appended);

    assert_refused(configs(&["a: 1\nmerge_how: list"]), Severity::Dropped, ":2: not applied: the merge rules are");
    assert_refused(configs(&["a: 1\nmerge_how: list(append)"]), Severity::Dropped, "no `dict()`");
    assert_refused(configs(&["a: 1\nmerge_how: dict()+list(apend)"]), Severity::Warning, "`apend` is unknown");
}

#[test]
fn user_data_goes_over_the_image_s_files_and_a_later_file_over_an_earlier() {
    let image = [
        ("cloud.cfg", "m: {a: 0, b: 0, c: 0}\nl: [0, 0]"),
        ("10.cfg", "## template: jinja\nm: {a: 1, b: {{ region }} }"),
        ("20.cfg", "# nothing"),
    ];
    let found = read_with("#cloud-config\nm: {a: 2}\nl: [2]", &image, &[]);
    assert_eq!(found.config.to_json(), json!({"m": {"a": 2, "b": "us-east-1", "c": 0}, "l": [2]}));
    let place = |key| &found.config.get("m").unwrap().get(key).unwrap().place;
    assert_eq!((place("a").in_image, place("b").in_image, place("b").to_string()), (false, true, "10.cfg:2".into()));
}

#[test]
fn a_patch_changes_the_config_so_far_and_spares_the_spelling_of_the_rest() {
    let patch = r#"#cloud-config-jsonp
        [{"op": "add", "path": "/l/0", "value": "x"}, {"op": "remove", "path": "/gone"}]"#;
    let found = clean(mime("B", &[("text/cloud-config", "l: [off, 0644]\ngone: 1"), ("text/plain", patch)]));
    let texts: Vec<_> = found.config.get("l").unwrap().items().iter().filter_map(Value::text).collect();
    assert_eq!((texts, found.config.get("gone")), (vec!["x", "off", "0644"], None));
    assert_refused(patch, Severity::Dropped, "operation 1 of the patch failed");
}

#[test]
fn a_template_sees_instance_data() {
    let found = clean(
        "## template: jinja\n#cloud-config\n{% if v1.cloud_name == 'aws' %}\na: {{ ds.meta_data.local_ipv4 }}\n{% endif %}\n\
         b: {{ ds['meta-data']['local-hostname'].split('.')[0] | upper }}{{ 'x' if false }}\n\
         c: {{ ds.dynamic.instance_identity.document.accountId }}-{{ instance_id }}\nd: {{ nothing | default(true) }}\n",
    );
    let expected = json!({"a": "10.0.0.10", "b": "IP-10-0-0-10", "c": "123456789012-i-0123456789abcdef0", "d": true});
    assert_eq!(found.config.to_json(), expected);

    let found = plain("## template: jinja\n#!/bin/sh\necho {{ v1.regoin }} {{ v1['a-b'] }}\n");
    assert_eq!(found.scripts[0].body, b"#!/bin/sh\necho CI_MISSING_JINJA_VAR/regoin CI_MISSING_JINJA_VAR/a-b\n");
    assert!(only_notice(&found).1.contains("instance data has no `a-b`, `regoin`"));
    assert_refused(
        "## template: jinja\n#cloud-config\n{% if %}",
        Severity::Dropped,
        "part-001:3: not applied: the Jinja",
    );
    assert_refused("## template: jinja\na: 1", Severity::Dropped, "must start with #cloud-config");
}

// PARSE-3
#[test]
fn a_scalar_is_read_by_the_type_of_its_field() {
    let values = config("[0644, '0644', 0o644, 644, off, 'off', 1.10, 22:22, y, !!binary aGk=, !!str 0644, 0x1F, 09]");
    let [bare, quoted, modern, decimal, off, quoted_off, float, pair, y, binary, tagged, hex, nine] = values.items()
    else {
        panic!("13 values")
    };
    assert_eq!([bare, quoted, modern, tagged].map(Value::mode), [Some(0o644); 4]);
    assert_eq!([bare, quoted, decimal].map(Value::is_decimal), [false, false, true]);
    assert_eq!((decimal.mode(), decimal.octal()), (Some(0o1204), Some(0o644)));
    assert_eq!([off, float, pair, binary].map(|value| value.text().unwrap()), ["off", "1.10", "22:22", "hi"]);
    assert_eq!([off, quoted_off, y].map(Value::boolean), [Some(false), Some(false), None]);
    assert_eq!([off, quoted_off].map(Value::bare_boolean), [Some(false), None]);
    assert_eq!([hex, nine, float].map(Value::integer), [Some(31), None, None]);
}

#[test]
fn anchors_merge_keys_and_duplicates_follow_yaml_1_1() {
    let value = config("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b], z: 3}\na: 4");
    assert_eq!(value.to_json(), json!({"a": 4, "b": {"y": 2, "z": 2}, "c": {"x": 0, "y": 1, "z": 3}}));
}

#[test]
fn brackets_and_quotes_may_go_on_with_any_indent() {
    let value = config("a:\n  - [b,\n  c,\n'd'\n]\n  - \"é \\\" \\\nf\n\ng\"\n  - 'h''\ni'\nj: {\nk: 1\n}\nl: 2\n");
    assert_eq!(value.to_json(), json!({"a": [["b", "c", "d"], "é \" f\ng", "h' i"], "j": {"k": 1}, "l": 2}));
    assert_eq!(value.get("l").unwrap().place.line, 15);
    assert_refused("#cloud-config\na:\n  b: [c,\nd: e\nf: g\n", Severity::Dropped, "part-001:5: not applied");
}

#[test]
fn yaml_that_only_version_1_1_allows_is_read() {
    let value = config("a: [é, -O, -, -]#c\nb: 'x\n\ty'\nc: |\n  é\nd: |\n  é");
    assert_eq!(value.to_json(), json!({"a": ["é", "-O", "-", "-"], "b": "x y", "c": "é\n", "d": "é"}));
    assert_eq!(config("c: |\n  é\nd: e").to_json(), json!({"c": "é\n", "d": "e"}));
}

#[test]
fn container_linux_gets_its_addresses_and_either_spelling_of_keys() {
    let body = "write-files: [{content: '$private_ipv4:1 \\$public_ipv4 $public_ipv4'}]";
    let found = clean(format!("#cloud-config\ncoreos: {{}}\n{body}"));
    assert!(found.container_linux);
    assert_eq!(found.config.to_json()["write_files"][0]["content"], "10.0.0.10:1 $public_ipv4 203.0.113.10");
    assert_eq!(clean(format!("#cloud-config\n{body}")).config.to_json(), config(body).to_json());
}

#[test]
fn container_linux_leaves_the_hyphens_in_names_that_the_user_chose() {
    let found =
        clean("#cloud-config\ncoreos: {units: [{drop-ins: []}]}\nberth: {tags: {app-name: db}}").config.to_json();
    assert!(
        found["coreos"]["units"][0]["drop_ins"].is_array() && found["berth"]["tags"]["app-name"] == "db",
        "{found}"
    );
}

// PARSE-2
#[test]
fn input_past_a_limit_is_refused() {
    let megabyte = gzip(vec![b'#'; 1 << 20]);
    assert_refused(megabyte.repeat(17), Severity::Error, "over 16 MiB");
    let part = STANDARD.encode(megabyte.repeat(9));
    assert_refused(
        mime("B", &[("application/gzip\nContent-Transfer-Encoding: base64", &*part); 2]),
        Severity::Error,
        "over 16 MiB",
    );
    assert_refused((0..11).fold(CONFIG.into(), |inner: Vec<u8>, _| gzip(inner)), Severity::Error, "nest over 10 deep");
    let wrap = |inner: String, n| format!("Content-Type: multipart/mixed; boundary=B{n}\n\n--B{n}\n{inner}");
    assert_refused((0..500).fold(String::new(), wrap), Severity::Error, "nest over 10 deep");
    assert_refused(configs(&["a: 1"; 257]), Severity::Error, "over 256 parts");
    assert_refused(format!("#include\n{}", "http://h/a\n".repeat(65)), Severity::Error, "over 64 includes");
    let own = "#include\nhttp://h/a";
    assert!(only_notice(&read_with(own, &[], &[("http://h/a", own.as_bytes())])).1.contains("look for a loop"));

    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert_refused(format!("#cloud-config\na0: &a0 x\n{laughs}"), Severity::Dropped, "over 100000 values");
    assert_refused(format!("#cloud-config\na:\n{}x", "- ".repeat(5000)), Severity::Dropped, "nests over 32 deep");
    let keys: String = (0..2001).map(|n| format!("k{n}:\n")).collect();
    assert_refused(format!("#cloud-config\n{keys}"), Severity::Dropped, "over 2000 keys");
    let spin = "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}";
    assert_refused(format!("## template: jinja\n{spin}"), Severity::Dropped, "over 250000 steps");
    let copies: String = (0..40).map(|n| format!(r#"{{"op": "copy", "from": "/a", "path": "/a/{n}"}},"#)).collect();
    let patch = format!(r#"[{{"op": "add", "path": "/a", "value": {{}}}}, {copies} {{"op": "remove", "path": "/a"}}]"#);
    assert_refused(format!("#cloud-config-jsonp\n{patch}"), Severity::Dropped, "too large");
}

// LOG-1
#[test]
fn no_notice_shows_a_value() {
    for text in [
        "SECRET",
        "#cloud-config\npassword: \"SECRET\\q\"",
        "#cloud-config\npassword: SECRET: x",
        "#cloud-config\npassword: *SECRET",
        "#cloud-config\npassword: !SECRET x",
        "#cloud-config\npassword: !!binary SECRET?",
        "#cloud-config\nSECRET",
        "#cloud-config\nmerge_how: SECRET",
        "#cloud-config-jsonp\n[{\"op\": \"SECRET\"}]",
        "#cloud-config-jsonp\n[{\"op\": \"test\", \"path\": \"\", \"value\": \"SECRET\"}]",
        "#cloud-config-archive\nSECRET",
        "#include\nSECRET",
        "## template: jinja\n#cloud-config\npassword: {{ 'SECRET' + 1 }}",
        "## template: jinja\n#cloud-config\npassword: {{ 'SECRET' 'SECRET' SECRET }}",
    ] {
        let (_, notice) = only_notice(&plain(text));
        assert!(!notice.to_uppercase().contains("SECRET"), "{notice}");
    }
}

#[test]
fn an_include_is_named_without_its_password_or_query() {
    let named = |url: &str| Include { url: url.into(), once: false, place: Place::of("user-data") }.to_string();
    assert_eq!(named("https://ana:hunter2@host/file?signature=x"), "https://host/file");
    assert_eq!(named("https://ana:hunter2#x@host/file"), "https://…");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn damaged_user_data_is_never_lost_in_silence(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let template = "## template: jinja\n#!/bin/sh\n{{ v1.region }}";
        let parts = [("text/cloud-config", CONFIG), ("text/jinja2", template), ("text/plain", "#cloud-config-archive\n- a")];
        let mut bytes = mime("B", &parts).into_bytes();
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        let found = plain(bytes);
        prop_assert!(!found.notices.is_empty() || !found.parts.is_empty());
        prop_assert!(found.config.map().is_some());
    }
}

// PARSE-2
#[test]
fn a_node_config_is_found_alone_packed_or_as_a_part_and_a_broken_one_is_kept() {
    let text = "\u{feff}---\r\napiVersion: node.eks.aws/v1alpha1\r\nkind: NodeConfig\r\n";
    let part = |body: &str| mime("B", &[("application/node.eks.aws", body)]).into_bytes();
    let packed = STANDARD.encode(gzip(text));
    for user_data in [text.into(), gzip(text), packed.clone().into(), part(text), part(&packed)] {
        let documents = clean(user_data).node_configs;
        let expected = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"});
        assert!(matches!(&documents[..], [Ok(only)] if only.to_json() == expected), "{documents:?}");
    }
    assert!(matches!(clean(part("spec: [")).node_configs[..], [Err(_)]));
}
