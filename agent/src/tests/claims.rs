//! Claims whose volume, device or address is not what, or when, it should be.

use std::{cell::Cell, process::Command};

use berth_plan::facts::Facts;
use berth_shared::spec::AddressKind;
use tempfile::TempDir;

use super::{is_isolated, server::Server};
use crate::{
    aws::{
        Aws,
        ec2::{Interface, Volume},
        imds::Imds,
    },
    berth::{Berth, machine::ThisMachine},
    boot::{
        progress::Progress,
        state::{Address, Store},
    },
    host::block,
};

struct Claimant {
    aws: Aws,
    imds: Imds,
    facts: Facts,
    store: Store,
    progress: Progress,
    _folder: TempDir,
}

impl Claimant {
    fn new(ec2: &Server) -> Self {
        let (folder, facts) = (tempfile::tempdir().unwrap(), Facts::default());
        let store = Store::for_instance(&folder.path().join("state"), None, facts.clone(), String::new(), || Ok(()));
        let imds = Server::replying(&[(200, "any")]).imds();
        Self { aws: ec2.aws(), imds, facts, store: store.unwrap(), progress: Progress::new(None), _folder: folder }
    }

    fn berth(&self) -> Berth<'_> {
        let Self { aws, imds, facts, store, .. } = self;
        Berth { aws, machine: ThisMachine(imds), facts, store, tags: vec![("service", "db")], may_format: true }
    }
}

// NET-3
#[tokio::test]
async fn an_empty_search_is_repeated_unchanged_and_at_the_deadline_shows_its_filter() {
    let ec2 = Server::replying(&[(200, "<DescribeVolumesResponse><volumeSet/></DescribeVolumesResponse>")]);
    let claimant = Claimant::new(&ec2);
    let log = claimant.progress.add("claim volume");
    ec2.outlasts("DescribeVolumes", 3, claimant.berth().claim_volume(&log, "link")).await;

    assert_eq!(ec2.heard("Filter.1.Name=tag%3Aservice&Filter.1.Value.1=db").len(), ec2.heard("").len());
    assert!(log.time_out().cause.ends_with("no volume for eu-west-1a has the tags service=db"));
}

// EBS-2
#[tokio::test]
async fn a_device_that_appears_late_is_waited_for() {
    let looks = Cell::new(0);
    let found = block::wait_for(|_| (looks.replace(looks.get() + 1) == 5).then(|| "/dev/null".into())).await;
    assert_eq!(found, Ok("/dev/null".into()));
}

// NET-1
#[tokio::test]
async fn an_elastic_ip_counts_only_once_it_is_read_back() {
    let described = |holder: &str| {
        let item = format!("<allocationId>eipalloc-1</allocationId><publicIp>203.0.113.7</publicIp>{holder}");
        format!(
            "<DescribeAddressesResponse><addressesSet><item>{item}</item></addressesSet></DescribeAddressesResponse>"
        )
    };
    let (free, taken) = (described(""), described("<instanceId>i-quicker</instanceId>"));
    let ec2 = Server::replying(&[(200, &free), (200, "<AssociateAddressResponse/>"), (200, &taken)]);
    let claimant = Claimant::new(&ec2);
    let volume =
        Volume { id: "vol-1".into(), berth: "a".into(), device: String::new(), snapshot: None, formatted: true };
    claimant.store.update(|state| state.volume = Some(volume)).unwrap();

    let log = claimant.progress.add("claim address");
    ec2.outlasts("DescribeAddresses", 3, claimant.berth().claim_address(&log, AddressKind::Eip)).await;
    assert_eq!([ec2.heard("AssociateAddress").len(), ec2.heard("AllowReassociation=false").len()], [1, 1]);
    assert!(log.time_out().cause.ends_with("eipalloc-1 is held by i-quicker"));
}

// NET-2
#[tokio::test]
async fn after_a_reboot_an_interface_is_found_by_its_mac_and_routes_only_its_own_address() {
    let setup = "ip link add name primary up type veth peer name far0
        ip link add name claimed address 02:00:00:00:00:05 type veth peer name far1
        ip link set far0 up && ip link set far1 up
        ip address add 10.0.0.10/24 dev primary && ip route add default via 10.0.0.1";
    if !is_isolated(setup) {
        return;
    }
    let ip = |words: &str| {
        let output = Command::new("ip").args(words.split(' ')).output().unwrap();
        String::from_utf8(output.stdout).unwrap().replace("linkdown ", "")
    };
    let (ec2, main_table) = (Server::replying(&[(500, "")]), ip("-4 route show table main"));
    let claimant = Claimant::new(&ec2);
    let interface = Interface { id: "eni-1".into(), mac: "02:00:00:00:00:05".into(), ip: [10, 0, 0, 5].into() };
    let address = Address::Interface { interface, subnet: "10.0.0.0/24".parse().unwrap() };
    claimant.store.update(|state| state.address = Some(address)).unwrap();

    for _ in 0..2 {
        claimant.berth().claim_address(&claimant.progress.add("claim address"), AddressKind::Eni).await.unwrap();
        assert_eq!(ip("-4 route show table main"), main_table);
        assert!(ip("route get 192.0.2.1 from 10.0.0.5").contains("via 10.0.0.1 dev claimed"));
        assert!(ip("route get 192.0.2.1 from 10.0.0.10").contains("via 10.0.0.1 dev primary"));
    }
    assert_eq!(ec2.heard("").len(), 0);
}
