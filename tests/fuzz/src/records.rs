//! Any bytes as the main things that berth stores or is handed. What opens is written, and opens again as the same.

#![no_main]

use berth_model::Lock;
use berth_shared::{
    drain::Drain,
    etcd::{Record, Stamp},
    mailbox::{Answer, Mailbox},
    manifests, pki,
    report::Report,
    sealed::SealedAssets,
    snapshot::Snapshot,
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
    reopens::<Answer>(bytes);
    reopens::<Drain>(bytes);
    reopens::<Mailbox>(bytes);
    reopens::<NodeSpec>(bytes);
    reopens::<Record>(bytes);
    reopens::<Report>(bytes);
    reopens::<SealedAssets>(bytes);
    reopens::<Snapshot>(bytes);
    reopens::<Stamp>(bytes);
    if let Ok(lock) = Lock::parse(bytes) {
        assert_eq!(Lock::parse(&lock.to_bytes()).unwrap().to_bytes(), lock.to_bytes());
    }
    drop((Launch::parse(bytes), manifests::parse(bytes), pki::certificates(bytes)));
});
