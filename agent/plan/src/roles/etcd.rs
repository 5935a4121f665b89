//! An etcd member: take the berth, then start only if the record and the volume agree.

use berth_shared::{
    etcd::Settings,
    mount,
    pki::{Authority, Leaf, Usage, leaves::ETCD_MEMBER},
    spec::{AddressKind, ETCD_CLIENT_PORT, ETCD_MOUNT, ETCD_PEER_PORT, Etcd, Filesystem, Leaves},
};

use super::{
    PlanError,
    host::{Host, formatting_programs},
};
use crate::{
    paths,
    step::{Action, Certificate, Credential, Disk, DiskOrigin, File, Probe},
    unit::{self, Service},
};

const FILESYSTEM: Filesystem = Filesystem::Ext4;
const LABEL: &str = "berth-etcd";

pub fn plan(host: &mut Host<'_>, member: &Etcd) -> Result<(), PlanError> {
    let name = &host.inputs.launch.group;
    let link = paths::disk("berth");
    let clients = client_authorities(host)?;
    let mut service = service(name, &member.settings, &clients.path);
    // The operator's certificate cannot name the address that a peer's calls leave by.
    if host.inputs.spec.leaves == Leaves::Shipped {
        let stage = if member.settings.has_only_stable_flags { "" } else { "EXPERIMENTAL_" };
        service = service.line(format!("Environment=ETCD_{stage}PEER_SKIP_CLIENT_SAN_VERIFICATION=true"));
    }
    let files = vec![service.file(), unit::mount(&link, ETCD_MOUNT, FILESYSTEM), clients];
    let [blkid, mkfs] = formatting_programs(FILESYSTEM);
    let prepared = host.prepare(files, &[&blkid, &mkfs, "resize2fs"]);

    let unsealed = host.unseal();
    let claimed = host.plan.add("claim volume", &[], Action::ClaimVolume { link: link.clone() });
    let clear = Action::ClearForFounding { link: link.clone() };
    let cleared = host.plan.add("inspect volume", &[claimed, prepared.programs_found], clear);

    // The volume is the lock, so the address comes after it. An Elastic IP also cuts open
    // connections, so it waits for everything that talks to AWS.
    let mut before_address = vec![claimed];
    let is_barrier = member.address == AddressKind::Eip && host.is_first_boot();
    if is_barrier {
        before_address.extend([unsealed, cleared].iter().chain(&prepared.installed));
    }
    let addressed = host.plan.add("claim address", &before_address, Action::ClaimAddress(member.address));

    let disk =
        Disk { link: link.clone(), filesystem: FILESYSTEM, label: Some(LABEL.into()), origin: DiskOrigin::Berth };
    let before_disk = if is_barrier { addressed } else { cleared };
    let formatted = host.plan.add("prepare volume", &[before_disk], Action::PrepareDisk(disk));
    let mounted = host.mount(&link, ETCD_MOUNT, &[formatted, prepared.units_loaded]);

    let issue = Action::IssueCertificates(vec![certificate(host, &member.settings)]);
    let issued = host.plan.add("issue certificates", &[unsealed, addressed], issue);
    host.customise(&[vec![mounted, addressed], host.on_first_boot(&[issued])].concat());

    // Last, because a newcomer's ticket can be spent only once.
    let admitted = host.when_prepared(berth_shared::report::ADMIT_MEMBER, &[], Action::AdmitMember);
    host.plan.add("grow filesystem", &[admitted], Action::GrowFilesystem { link });
    let serving = host.serve("etcd", &[admitted], health());
    host.plan.add("settle member", &[serving], Action::SettleMember);
    Ok(())
}

/// The member's addresses, and a newcomer's peers, come from the admission file.
fn service(name: &str, settings: &Settings, client_authorities: &str) -> Service {
    let identity = paths::leaf(ETCD_MEMBER);
    let quota = settings.quota_bytes.map(|bytes| ("quota-backend-bytes", bytes.to_string()));
    let compaction = settings.compaction_hours.map(|hours| ("auto-compaction-retention", format!("{hours}h")));
    Service::new("etcd", "etcd member")
        .requires(&mount::unit_name(ETCD_MOUNT))
        .flags([
            ("name", name),
            ("data-dir", paths::ETCD_DATA),
            ("listen-client-urls", &format!("https://0.0.0.0:{ETCD_CLIENT_PORT}")),
            ("listen-peer-urls", &format!("https://0.0.0.0:{ETCD_PEER_PORT}")),
            ("cert-file", &identity),
            ("key-file", &identity),
            ("client-cert-auth", "true"),
            ("trusted-ca-file", client_authorities),
            ("peer-cert-file", &identity),
            ("peer-key-file", &identity),
            ("peer-client-cert-auth", "true"),
            ("peer-trusted-ca-file", &paths::authority(Authority::Etcd)),
        ])
        .flags(quota.iter().chain(&compaction).map(|(flag, value)| (*flag, value.as_str())))
        .line(format!("EnvironmentFile={}", paths::ETCD_ADMISSION))
        .line("LimitNOFILE=65536")
}

/// Members are clients too: of themselves for health, and through etcd's JSON gateway.
fn client_authorities(host: &Host<'_>) -> Result<File, PlanError> {
    let pem = |authority| {
        let pem = host.inputs.spec.authorities.get(&authority);
        pem.map(String::as_str).ok_or_else(|| PlanError::Missing(format!("the {authority} certificate")))
    };
    let content = [pem(Authority::EtcdClient)?, pem(Authority::Etcd)?].concat();
    Ok(File::public(format!("{}/etcd-clients.crt", paths::PKI), content))
}

/// Peers check a caller's source address against its certificate, and calls leave by the primary one.
fn certificate(host: &Host<'_>, settings: &Settings) -> Certificate {
    let mut hosts = vec!["127.0.0.1".into(), "localhost".into(), host.inputs.facts.private_ip.to_string()];
    hosts.extend(settings.dns_name.clone());
    let leaf = Leaf { hosts, usage: Usage::Both, ..Leaf::client(&host.inputs.launch.group, None) };
    Certificate { path: paths::leaf(ETCD_MEMBER), authority: Authority::Etcd, leaf, names_berth: true }
}

/// `/health` makes a linearizable read, which succeeds only with quorum. A member whose database is full
/// must still boot, since a roll is how it gets a larger quota.
fn health() -> Probe {
    Probe {
        url: format!("https://127.0.0.1:{ETCD_CLIENT_PORT}/health?exclude=NOSPACE"),
        authority: Some(paths::authority(Authority::Etcd)),
        credential: Credential::Certificate(paths::leaf(ETCD_MEMBER)),
    }
}
