//! What the first release left on its nodes.

use berth_plan::{claim::Request, decide::caller::Gate};
use berth_shared::versioned::Versioned;

use super::open::{opens_whole, sample};
use crate::{
    boot::{identity::parse, state::State},
    image::prefetch::Lock,
};

#[test]
fn a_node_s_and_a_claim_s_state_open_whole() {
    let node: State = opens_whole(&sample("node/node.json"));
    assert_eq!(parse(&node.user_data).unwrap().group, "etcd-0");
    opens_whole::<State>(&sample("node/claim.json"));
    assert_eq!(opens_whole::<Request>(&sample("node/claim-request.json")).check(), Ok(()));
    opens_whole::<Gate>(&sample("node/identity.json"));
}

#[test]
fn an_image_can_be_baked_from_the_lock() {
    let stored: serde_json::Value = serde_json::from_slice(&sample("full/berth.lock")).unwrap();
    let read = serde_json::to_value(Lock::from_json(&sample("full/berth.lock")).unwrap()).unwrap();
    assert_eq!([&read["programs"], &read["downloads"]], [&stored["programs"], &stored["downloads"]]);
}
