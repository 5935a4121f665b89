//! Any bytes as the main things that berth stores or is handed. What opens is written, and opens again as the same.

#![no_main]

use std::io::Write;

use berth_model::Lock;
use berth_plan::{claim::Request, decide::caller::Gate};
use berth_shared::{
    digest::Digest,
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

/// A snapshot is whole only if it ends with the hash of the rest, however it is cut into writes.
fn inspect(bytes: &[u8]) {
    let mut inspector = Inspector::default();
    let size = bytes.first().map_or(1, |first| usize::from(*first) + 1);
    bytes.chunks(size).for_each(|chunk| inspector.write_all(chunk).unwrap());
    let (database, trailer) = bytes.split_at(bytes.len().saturating_sub(32));
    let ends_with_its_hash = hex::encode(trailer) == Digest::of(database).to_string();
    assert_eq!(inspector.finish().is_ok(), !database.is_empty() && ends_with_its_hash);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    inspect(bytes);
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
    drop((Launch::parse(bytes), manifests::parse(bytes), pki::certificates(bytes)));
});
