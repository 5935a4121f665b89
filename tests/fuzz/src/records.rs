//! Any bytes as the records that berth stores or is handed. What opens is written, and opens again as the same.

#![no_main]

use std::io::Write;

use berth_model::Lock;
use berth_plan::{claim::Request, decide::caller::Gate};
use berth_shared::{
    drain::Drain,
    etcd::{Record, Stamp, Ticket},
    mailbox::{Answer, Mailbox},
    manifests, pki,
    report::Report,
    sealed::SealedAssets,
    snapshot::{Acknowledgement, Inspector, Snapshot},
    spec::NodeSpec,
    user_data::Launch,
    versioned::Versioned,
};

fn reopens<T: Versioned>(bytes: &[u8]) {
    if let Ok(document) = T::from_json(bytes) {
        let written = document.to_json();
        assert_eq!(T::from_json_whole(&written).unwrap().to_json(), written);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    reopens::<Acknowledgement>(bytes);
    reopens::<Answer>(bytes);
    reopens::<Drain>(bytes);
    reopens::<Gate>(bytes);
    reopens::<Mailbox>(bytes);
    reopens::<NodeSpec>(bytes);
    reopens::<Record>(bytes);
    reopens::<Report>(bytes);
    reopens::<Request>(bytes);
    reopens::<SealedAssets>(bytes);
    reopens::<Snapshot>(bytes);
    reopens::<Stamp>(bytes);
    reopens::<Ticket>(bytes);
    if let Ok(lock) = Lock::parse(bytes) {
        assert_eq!(Lock::parse(&lock.to_bytes()).unwrap().to_bytes(), lock.to_bytes());
    }
    let mut snapshot = Inspector::default();
    snapshot.write_all(bytes).unwrap();
    drop((snapshot.finish(), Launch::parse(bytes), manifests::parse(bytes), pki::certificates(bytes)));
});
