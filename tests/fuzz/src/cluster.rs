//! Any bytes as a cluster file, of any format. One that is accepted is written as a native file that is accepted too,
//! and if it renders, each of its nodes reads its user-data and plans a boot.

#![no_main]

use berth_plan::{Inputs, facts::Facts};
use berth_shared::{bundle, report::BootKind, user_data::Launch};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let reading = match berth_model::read("cluster.yaml", bytes, &[]) {
        Ok(reading) => reading,
        Err(faults) => return assert!(!faults.to_string().is_empty()),
    };
    let again = berth_model::read("native.yaml", reading.native.as_bytes(), &[]).unwrap();
    assert_eq!(again.native, reading.native);

    for group in berth_model::preview(&reading.cluster).iter().flat_map(|rendered| &rendered.groups) {
        let launch = Launch::parse(group.user_data.as_bytes()).unwrap();
        let spec = bundle::unpack(&group.bundle, &launch.bundle).unwrap();
        let inputs = Inputs { spec: &spec, launch: &launch, facts: &Facts::default(), boot: BootKind::First };
        berth_plan::plan(inputs).unwrap();
    }
});
