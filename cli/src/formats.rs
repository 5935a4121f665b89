//! What the first release's CLI stored for itself.

#[path = "../../tests/formats/open.rs"]
mod open;

use self::open::{opens_whole, sample};
use crate::{commands::render::Manifest, decide::lease::Stored, deploy::publish::AppliedManifests};

#[test]
fn the_lease_and_the_applied_manifests_open_whole() {
    opens_whole::<Stored>(&sample("bucket/lease.json"));
    opens_whole::<AppliedManifests>(&sample("bucket/manifests.json"));
}

#[test]
fn the_first_release_s_list_of_rendered_files_opens_whole() {
    assert_eq!(opens_whole::<Manifest>(&sample("berth-render.json")).files.len(), 2);
}
