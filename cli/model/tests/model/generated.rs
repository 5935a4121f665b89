//! The files that are written from the types.

#[test]
fn the_reference_and_the_schema_are_current() {
    for (name, stored, generated) in [
        ("keys.md", include_str!("../../../../docs/reference/keys.md"), berth_model::reference()),
        (
            "cluster.schema.json",
            include_str!("../../../../docs/reference/cluster.schema.json"),
            berth_model::json_schema(),
        ),
    ] {
        assert!(stored == generated, "docs/reference/{name} is stale: run make docs");
    }
}

// PARSE-3
#[test]
fn written_yaml_quotes_what_yaml_1_1_would_not_read_as_text() {
    let sets = ["stackTags.a=off", "controller.customFiles=[{path: /a, content: x, permissions: 0744}]"];
    let written = super::read(super::MINIMAL, &sets).unwrap().native;
    assert!(written.contains(r#"a: "off""#) && written.contains(r#"permissions: "0744""#), "{written}");
}
