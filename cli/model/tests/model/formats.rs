//! What the first release stored, in cluster folders, in user-data and in the bucket.

#[path = "../../../../tests/formats/open.rs"]
mod open;

use std::{fs, path::Path};

use berth_model::{Credentials, Lock, credentials::Files};
use berth_shared::{
    bucket::Layout,
    census::TakeCensus,
    digest::Digest,
    drain::Drain,
    encoding::gunzip,
    etcd::{Record, Stamp, Ticket},
    mailbox::{Answer, Ask, Mailbox},
    membership::{Follow, Remove, Survey},
    pki::inventory::{ForgetAuthorities, ListKubelets, ListLeaves},
    report::Report,
    sealed::{Scope, SealedAssets, Secret},
    snapshot::{Acknowledgement, DropCaches, Examine, Snapshot, Stage, Take},
    spec::RoleKind,
    tags,
    user_data::{Launch, LaunchError},
};
use serde_json::json;

use self::open::{assert_kept, opens_whole, sample};
use super::*;

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/v1");
const CLUSTERS: [&str; 3] = ["full", "own-pki", "eks"];

fn text(name: &str) -> String {
    String::from_utf8(sample(name)).unwrap()
}

fn tree(name: &str) -> Value {
    serde_json::from_slice(&sample(name)).unwrap()
}

/// At any depth, by path below `folder`.
fn files(folder: &str) -> Files {
    let names = fs::read_dir(Path::new(V1).join(folder)).into_iter().flatten().map(|entry| entry.unwrap().file_name());
    let below = |name: String| match format!("{folder}/{name}") {
        path if Path::new(V1).join(&path).is_file() => Files::from([(name, sample(&path))]),
        path => files(&path).into_iter().map(|(rest, bytes)| (format!("{name}/{rest}"), bytes)).collect(),
    };
    names.flat_map(|name| below(name.into_string().unwrap())).collect()
}

/// A new version of a format gets a new folder. Nothing in this one is ever made again.
#[test]
fn the_samples_are_as_they_were_frozen() {
    let listing: String = files(".").iter().map(|(name, bytes)| format!("{}  {name}\n", Digest::of(bytes))).collect();
    assert_eq!(
        Digest::of(listing.as_bytes()).to_string(),
        "78f34de294f4ad9a37ad7d0dc5df8b9e7ca2457f23272961c4e196fb3238ecae"
    );
}

#[test]
fn each_folder_opens_whole_and_keeps_the_ids_tags_and_outputs_of_its_stacks() {
    for name in CLUSTERS {
        let reading = read(&text(&format!("{name}/cluster.yaml")), &[]).unwrap();
        assert!(reading.notes.iter().all(|note| note.code != "no-effect"), "{:?}", reading.notes);
        let stored = sample(&format!("{name}/berth.lock"));
        let mut lock = Lock::parse(&stored).unwrap();
        assert_eq!(lock, opens_whole(&stored));
        // A later release may want later add-ons.
        lock.needs(&reading.cluster).unwrap().into_iter().for_each(|need| lock.stand_in(need));
        let credentials = match reading.cluster.has_credentials() {
            true => Credentials::from_files(&files(&format!("{name}/credentials"))).unwrap(),
            false => Credentials::none(&lock.cluster_id),
        };
        for (file, bytes) in credentials.to_files() {
            let json = |bytes: &[u8]| serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(bytes));
            assert_kept(&file, &json(&sample(&format!("{name}/credentials/{file}"))), &json(&bytes));
        }

        let rendered = berth_model::render(&reading.cluster, &lock, &credentials).unwrap();
        let stacks = rendered.stacks.iter().map(|stack| (stack.name.clone(), lasting(&rendered, stack)));
        assert_kept(name, &tree(&format!("{name}/stacks.json")), &stacks.collect());
    }
}

/// A resource under another logical id is replaced, and the CLI and the agent find things by tag and by output.
fn lasting(rendered: &Rendered, stack: &berth_model::Stack) -> Value {
    let template = template(rendered, &stack.kind.suffix());
    let entries = |section: &str| template[section].as_object().into_iter().flatten();
    let resources = entries("Resources").map(|(id, resource)| {
        let tags = resource["Properties"]["Tags"].as_array().into_iter().flatten();
        let tags = tags.filter_map(|tag| {
            Some((tag["Key"].as_str().filter(|key| key.starts_with("berth:"))?, tag["Value"].clone()))
        });
        (id.clone(), Value::from_iter(tags.chain([("type", resource["Type"].clone())])))
    });
    let outputs = entries("Outputs").map(|(key, _)| (key.clone(), true));
    json!({ "tags": stack.tags, "resources": Value::from_iter(resources), "outputs": Value::from_iter(outputs) })
}

#[test]
fn a_folder_from_a_later_release_is_refused_and_not_rewritten_without_its_news() {
    let refusal = read(&text("full/cluster.yaml").replace("berth/v1", "berth/v2"), &[]).err().unwrap();
    assert!(refusal.to_string().contains("apiVersion"), "{refusal}");

    for (newer, cause) in [(r#""version": 2,"#, "format version 2"), (r#""version": 1, "news": 1,"#, "the key news")] {
        let later = |name: &str| text(name).replacen(r#""version": 1,"#, newer, 1).into_bytes();
        let mut refusals = vec![Lock::parse(&later("full/berth.lock")).unwrap_err()];
        for name in ["cluster.json", "worker.sealed.json"] {
            let mut folder = files("full/credentials");
            folder.insert(name.into(), later(&format!("full/credentials/{name}")));
            refusals.push(Credentials::from_files(&folder).unwrap_err());
        }
        for refusal in refusals.iter().map(ToString::to_string) {
            assert!(refusal.contains(cause) && refusal.ends_with("use a newer berth"), "{refusal}");
        }
    }
}

#[test]
fn every_sealed_asset_opens_under_its_data_key_and_context() {
    for (role, byte, count) in [(RoleKind::Etcd, 1, 1), (RoleKind::Controller, 2, 8), (RoleKind::Worker, 3, 1)] {
        let scope = Scope { cluster_id: "0123456789abcdef", role };
        let sealed: SealedAssets = opens_whole(&sample(&format!("full/credentials/{role}.sealed.json")));
        assert_eq!(sealed.open_all(&Secret::new([byte; 32]), scope).unwrap().len(), count);
        assert_eq!(scope.encryption_context(), [("cluster", scope.cluster_id.into()), ("role", role.to_string())]);
    }
}

#[test]
fn each_launch_block_and_bundle_opens_whole() {
    let all: Vec<_> = CLUSTERS
        .iter()
        .flat_map(|name| files(&format!("{name}/user-data")).into_values().map(move |it| (name, it)))
        .collect();
    assert_eq!(all.len(), 7);
    for (name, user_data) in all {
        let (launch, user_data) = (Launch::parse(&user_data).unwrap(), String::from_utf8(user_data).unwrap());
        let block =
            user_data.lines().skip_while(|line| *line != "version=1").take_while(|line| *line != "BERTH_LAUNCH");
        for line in block {
            // Only the script needs these two.
            let is_read =
                Launch::parse(user_data.replacen(&format!("{line}\n"), "", 1).as_bytes()).as_ref() != Ok(&launch);
            assert_eq!(is_read, !line.starts_with("region=") && !line.starts_with("dns-suffix="), "{line}");
        }
        let with = |lines| Launch::parse(user_data.replacen("version=1", lines, 1).as_bytes());
        assert_eq!(with("version=2"), Err(LaunchError::Version("2".into())));
        assert_eq!(with("version=1\nnews=1").as_ref(), Ok(&launch));

        let key = Layout::from_prefix(format!("{name}/")).bundle(&launch.group, &launch.bundle);
        let packed = launch.inline_bundle.unwrap_or_else(|| sample(&key));
        let json = gunzip(&packed, bundle::MAX_BYTES).unwrap();
        assert_eq!(bundle::unpack(&packed, &launch.bundle).unwrap(), opens_whole(&json));

        let later = berth_shared::encoding::gzip(&[br#"{"news": 1,"#, &json[1..]].concat());
        assert!(bundle::unpack(&later, &Digest::of(&later)).unwrap_err().to_string().contains("the key news"));
    }
}

#[test]
fn each_record_in_the_bucket_is_under_its_key_and_opens_whole() {
    let at = Layout::from_prefix("bucket/".into());
    let record: Record = opens_whole(&sample(&at.etcd_record()));
    let snapshot: Snapshot = opens_whole(&sample(&at.snapshot(&record.restore.unwrap().snapshot.name)));
    let mut parts = berth_shared::snapshot::Inspector::default();
    std::io::Write::write_all(&mut parts, &sample(&at.snapshot_part(&snapshot.name, 0))).unwrap();
    assert_eq!(snapshot.contents.confirm(parts), Ok(()));

    opens_whole::<Ticket>(&sample(&at.etcd_ticket("etcd-0", 1, "vol-0")));
    for (member, volume) in [("etcd-0", "vol-0"), ("etcd-1", "vol-1")] {
        opens_whole::<Acknowledgement>(&sample(&at.acknowledgement(member, 2, volume)));
    }
    for instance in ["i-0", "i-1", "i-2"] {
        opens_whole::<Report>(&sample(&at.report("etcd-0", instance)));
    }
    for instance in ["i-0", "i-1", "i-2", "i-3"] {
        opens_whole::<Drain>(&sample(&at.drain("pool-db", instance)));
    }
    opens_whole::<Answer>(&sample(&at.answer("etcd-0", "refused", "i-0")));
    for key in [at.lease(), at.applied_manifests()] {
        assert_eq!(tree(&key)["version"], 1);
    }
}

#[test]
fn each_kind_of_request_and_its_answer_open_whole() {
    fn opens<A: Ask>() {
        let at = Layout::from_prefix("bucket/".into());
        let mailbox: Mailbox = opens_whole(&sample(&at.mailbox("etcd-0")));
        let request = mailbox.requests.into_iter().find(|request| request.kind == A::KIND).expect(A::KIND);
        let Answer::Done(reply) = opens_whole(&sample(&at.answer("etcd-0", &request.id, "i-0"))) else { panic!() };
        assert_kept(A::KIND, &request.body, &json!(serde_json::from_value::<A>(request.body.clone()).unwrap()));
        assert_kept(A::KIND, &reply, &json!(serde_json::from_value::<A::Reply>(reply.clone()).unwrap()));
    }
    let of_etcd = [opens::<Survey>, opens::<Remove>, opens::<Take>, opens::<Examine>, opens::<Stage>];
    let of_controllers = [opens::<TakeCensus>, opens::<Follow>, opens::<DropCaches>];
    let of_certificates = [opens::<ListLeaves>, opens::<ListKubelets>, opens::<ForgetAuthorities>];
    of_etcd.iter().chain(&of_controllers).chain(&of_certificates).for_each(|opens| opens());
}

#[test]
fn a_volume_s_stamp_and_tags_open_whole() {
    opens_whole::<Stamp>(&sample("volume/berth-stamp.json"));
    let known = [tags::CLUSTER, tags::CLUSTER_ID, tags::FORMATTED, tags::GROUP, tags::NAME];
    assert!(tree("volume/tags.json").as_object().unwrap().keys().eq(known));
}
