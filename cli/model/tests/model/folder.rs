//! The lock and the credentials, and rendering from them.

mod places;
mod rotation;

use std::{collections::BTreeMap, sync::LazyLock};

use berth_model::{Credentials, DataKey, Image, Lock, Need, credentials::Material, render};
use berth_shared::{
    digest::Digest,
    pki::{self, Authority},
    sealed::{BOOTSTRAP_TOKEN, SERVICE_ACCOUNT_KEY, Scope, Secret},
    spec::RoleKind,
};
use time::{Duration, OffsetDateTime, macros::datetime};

use super::*;

const NOW: OffsetDateTime = datetime!(2026-01-01 0:00 UTC);
const ID: &str = "1f";

static CREDENTIALS: LazyLock<Credentials> = LazyLock::new(|| {
    let kms_key_arn = "arn:aws:kms:eu-west-1:123456789012:key/k";
    let key =
        |role| DataKey { kms_key_arn: kms_key_arn.into(), plaintext: data_key(role), wrapped: vec![role as u8; 180] };
    let keys = RoleKind::ALL.map(|role| (role, key(role))).into();
    Credentials::generate(&cluster(DEMO, &[]), ID, Default::default(), &keys, NOW).unwrap()
});

fn data_key(role: RoleKind) -> Secret {
    Secret::new([role as u8; 32])
}

#[test]
fn an_heir_has_the_old_encryption_key_under_its_own_id_and_cas() {
    use berth_shared::sealed::{ENCRYPTION_KEY, Scope};
    let role = RoleKind::Controller;
    let heir = |old: &Credentials, id| {
        let mut material = Material::default();
        material.inherit(old, &data_key(role)).unwrap();
        let key = |role| DataKey { kms_key_arn: String::new(), plaintext: data_key(role), wrapped: vec![1] };
        let keys = RoleKind::ALL.map(|role| (role, key(role))).into();
        let made = Credentials::generate(&cluster(DEMO, &[]), id, material, &keys, NOW).unwrap();
        Credentials::from_files(&made.to_files()).unwrap()
    };
    let key = |it: &Credentials| {
        it.sealed(role).open(&data_key(role), Scope { cluster_id: it.cluster_id(), role }, ENCRYPTION_KEY).unwrap()
    };
    let last = heir(&heir(&CREDENTIALS, "2e"), "3d");
    assert_eq!(key(&last), key(&CREDENTIALS));
    assert_eq!([ID, "2e", "3d", "4c"].map(|id| last.has_keys_of(id)), [true, true, true, false]);
    assert_ne!(last.to_files()["cluster-ca.crt"], CREDENTIALS.to_files()["cluster-ca.crt"]);
}

fn lock(cluster: &Cluster, zones: &str) -> Lock {
    let mut lock = Lock { cluster_id: ID.into(), ..Lock::new(cluster) };
    for need in lock.needs(cluster).unwrap() {
        match need {
            Need::Zones => lock.set_zones(zones.chars().map(|letter| format!("eu-west-1{letter}")).collect()),
            Need::Image(source) => {
                lock.images
                    .insert(source.key().into(), Image { id: "ami-00000001".into(), root_device: "/dev/xvda".into() });
            }
            Need::Download(file) => {
                lock.downloads.insert(file.url.clone(), Digest::of(file.url.as_bytes()));
            }
            other => lock.stand_in(other),
        }
    }
    lock
}

fn rendered(sets: &[&str], zones: &str) -> Rendered {
    let cluster = cluster(DEMO, sets);
    render(&cluster, &lock(&cluster, zones), &CREDENTIALS).unwrap()
}

fn as_windows_saves_it(bytes: &[u8]) -> Vec<u8> {
    format!("\u{feff}{}", String::from_utf8_lossy(bytes).replace('\n', "\r\n")).into()
}

// NOOP-1
#[test]
fn a_stored_folder_renders_the_same_bytes_even_after_a_windows_checkout() {
    let cluster = cluster(DEMO, &[]);
    let mut lock = Lock::parse(&as_windows_saves_it(&lock(&cluster, "abc").to_bytes())).unwrap();
    lock.agents.values_mut().for_each(|agent| agent.version = "2".into());
    let files: BTreeMap<_, _> =
        CREDENTIALS.to_files().iter().map(|(name, bytes)| (name.clone(), as_windows_saves_it(bytes))).collect();
    assert_eq!(files.len(), Credentials::file_names().len());
    assert_eq!(render(&cluster, &lock, &Credentials::from_files(&files).unwrap()).unwrap(), rendered(&[], "abc"));
}

// NOOP-2
#[test]
fn a_new_version_rolls_the_groups_that_run_it() {
    let before = rendered(&[], "abc");
    assert_eq!(changed(&before, &rendered(&["kubernetesVersion=v1.33.4"], "abc")), "controllers pool-main pool-batch");
    assert_eq!(changed(&before, &rendered(&["etcd.version=3.6.5"], "abc")), "etcd-0 etcd-1 etcd-2");
    assert_eq!(changed(&before, &rendered(&["kubernetesVersion=v1.34.3"], "abc")), "");
}

// NOOP-2
#[test]
fn a_new_secret_rolls_the_groups_that_hold_it() {
    let (demo, mut credentials, mut material) = (cluster(DEMO, &[]), CREDENTIALS.clone(), Material::default());
    material.add_tokens("tokens.csv", &Secret::new("token,ann,1")).unwrap();
    credentials.take(material, &RoleKind::ALL.map(|role| (role, data_key(role))).into()).unwrap();
    let after = render(&demo, &lock(&demo, "abc"), &credentials).unwrap();
    assert_eq!(changed(&rendered(&[], "abc"), &after), "controllers");
}

#[test]
fn the_lock_says_what_is_missing_stale_or_foreign() {
    let mut lock = lock(&cluster(DEMO, &[]), "abc");
    let newer = cluster(DEMO, &["etcd.version=3.6.5", "binaries.baked=[runc]"]);
    let url = "https://github.com/etcd-io/etcd/releases/download/v3.6.5/etcd-v3.6.5-linux-amd64.tar.gz";
    assert_eq!(lock.needs(&newer).unwrap().iter().map(ToString::to_string).collect::<Vec<_>>(), [url]);
    assert!(render(&newer, &lock, &CREDENTIALS).unwrap_err().to_string().contains(url));
    let stale = lock.prune(&newer);
    assert!(stale.len() == 2 && stale[0].contains("/etcd-v3.5") && stale[1].ends_with("/runc.amd64"), "{stale:?}");
    assert!(lock.needs(&cluster(DEMO, &["region=us-east-1"])).is_err());
    lock.cluster_id = "*".into();
    assert!(Lock::parse(&lock.to_bytes()).is_err());
}

#[test]
fn credentials_of_another_cluster_or_key_are_refused() {
    let demo = cluster(DEMO, &[]);
    let other = Lock { cluster_id: "2e".into(), ..lock(&demo, "abc") };
    assert!(render(&demo, &other, &CREDENTIALS).unwrap_err().to_string().contains("id 1f"));
    let rekeyed = cluster(DEMO, &["kmsKeyArn=arn:aws:kms:eu-west-1:123456789012:key/other"]);
    assert!(render(&rekeyed, &lock(&demo, "abc"), &CREDENTIALS).unwrap_err().to_string().contains("sealed under"));
    let mut files = CREDENTIALS.to_files();
    files.remove("etcd-ca.crt");
    assert!(Credentials::from_files(&files).unwrap_err().to_string().contains("etcd-ca.crt is missing"));
}

#[test]
fn the_default_subnets_follow_the_zones_that_the_region_has() {
    let zones = |available| {
        let rendered = rendered(&[], available);
        let balancer = properties(&rendered, "network", "ApiLoadBalancer")["Subnets"].as_array().unwrap().len();
        (
            rendered.stacks[2]
                .parameters
                .keys()
                .filter_map(|name| name.strip_prefix("ZoneEuWest1"))
                .collect::<String>(),
            balancer,
        )
    };
    assert_eq!(zones("edca"), ("acd".into(), 3));
    assert_eq!(zones("ca"), ("ac".into(), 2));
}

#[test]
fn each_role_gets_its_own_secrets_and_certificates_and_no_more() {
    assert!(spec(&rendered(&[], "abc"), "pool-main").secrets.assets.is_empty());
    let rendered = rendered(&["join=token"], "abc");
    let held = |group| {
        let spec = spec(&rendered, group);
        let role = spec.role.kind();
        let secrets = spec.secrets.open_all(&data_key(role), Scope { cluster_id: ID, role }).unwrap();
        (secrets, spec.authorities.into_keys().collect::<Vec<_>>())
    };
    let names = |secrets: &BTreeMap<String, Secret>| secrets.keys().cloned().collect::<Vec<_>>().join(" ");
    let [etcd, controller, worker] = ["etcd-0", "controllers", "pool-main"].map(held);
    assert_eq!((names(&etcd.0), etcd.1), ("etcd-ca.key".into(), vec![Authority::Etcd, Authority::EtcdClient]));
    assert_eq!((names(&worker.0), worker.1), ("bootstrap.token".into(), vec![Authority::Cluster]));
    assert_eq!(controller.1, Authority::ALL);
    assert_eq!(
        names(&controller.0),
        "bootstrap.token cluster-ca.key encryption.key etcd-client-ca.key front-proxy-ca.key service-account.key"
    );

    assert_eq!(worker.0[BOOTSTRAP_TOKEN], controller.0[BOOTSTRAP_TOKEN]);
    let text = |name| String::from_utf8_lossy(controller.0[name].expose()).into_owned();
    assert!(regex_lite::Regex::new(r"^[a-z0-9]{6}\.[a-z0-9]{16}$").unwrap().is_match(&text(BOOTSTRAP_TOKEN)));
    assert!(rcgen::KeyPair::from_pem(&text(SERVICE_ACCOUNT_KEY)).unwrap().is_compatible(&rcgen::PKCS_RSA_SHA256));
    assert!(CREDENTIALS.to_files().values().all(|bytes| !String::from_utf8_lossy(bytes).contains("PRIVATE KEY")));
}

#[test]
fn only_the_controller_s_key_makes_an_admin() {
    let admin = |role| CREDENTIALS.admin(&data_key(role), "ann", NOW, Duration::HOUR);
    assert_eq!(pki::expiry(admin(RoleKind::Controller).unwrap().certificate.as_bytes()).unwrap(), NOW + Duration::HOUR);
    assert!(admin(RoleKind::Worker).is_err());
}

// CERT-1
#[test]
fn expiry_is_announced_a_year_ahead_and_then_refused() {
    let check = |days| CREDENTIALS.check_expiry(NOW + Duration::days(days)).map(|warnings| warnings.len()).ok();
    assert_eq!([check(0), check(3300), check(3651)], [Some(0), Some(4), None]);
}
