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
