//! Any bytes as user-data: read, planned by every module, and joined to EKS if they hold a NodeConfig.

#![no_main]

use std::collections::BTreeMap;

use berth_cloud::{
    eks,
    facts::Distro,
    instance_data::InstanceData,
    plan::Plan,
    preview::{self, Effect},
    read::{self, Sources},
};

libfuzzer_sys::fuzz_target!(|user_data: &[u8]| {
    let instance = InstanceData::example();
    let found = read::read(&Sources { user_data, image: &[], instance: &instance, included: &BTreeMap::new() });
    if !found.node_configs.is_empty() {
        eks::worker(&found.node_configs, "i-0123456789abcdef0", true).ok();
    }
    let distro = Distro::named(if user_data.len().is_multiple_of(2) { "ubuntu" } else { "amazon" }).unwrap();
    let plan = Plan::new(found, distro, instance);
    drop((plan.to_string(), plan.faults()));
    // The same bytes stand for whatever the image has in a file that is edited.
    let before = String::from_utf8_lossy(user_data);
    for effect in preview::effects(plan.ops()) {
        if let Effect::Edit(edit) = effect {
            (edit.change)(Some(&before));
        }
    }
});
