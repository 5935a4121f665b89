//! How a member's settings reach its unit and its certificate.

use berth_shared::etcd::Settings;

use super::*;

const UNIT: &str = "/etc/systemd/system/etcd.service";

fn member(settings: Settings) -> NodeSpec {
    spec(Role::Etcd(Etcd { address: AddressKind::Eni, volume_gib: 1, settings }))
}

#[test]
fn the_quota_and_compaction_are_flags_only_when_they_are_given() {
    let tuned = member(Settings { quota_bytes: Some(1 << 33), compaction_hours: Some(2), ..Settings::default() });
    let (tuned, plain) = (plan_of(&tuned, BootKind::First), plan_of(&member(Settings::default()), BootKind::First));
    for (flag, value) in [("--quota-backend-bytes", "8589934592"), ("--auto-compaction-retention", "2h")] {
        assert!(file(&tuned, UNIT).contains(&format!("{flag}={value}")), "{}", file(&tuned, UNIT));
        assert!(!file(&plain, UNIT).contains(flag));
    }
}

#[test]
fn a_member_s_certificate_has_its_dns_name_beside_its_addresses() {
    let named = member(Settings { dns_name: Some("a.example.com".into()), ..Settings::default() });
    let plan = plan_of(&named, BootKind::First);
    let issued = plan.steps.iter().find_map(|step| match &step.action {
        Action::IssueCertificates(certificates) => certificates.first(),
        _ => None,
    });
    assert!(issued.is_some_and(|one| one.names_berth && one.leaf.hosts.contains(&"a.example.com".into())));
}

#[test]
fn only_shipped_certificates_go_without_the_check_of_a_peer_s_address() {
    let skips = |leaves| {
        let plan = plan_of(&NodeSpec { leaves, ..member(Settings::default()) }, BootKind::First);
        file(&plan, UNIT).contains("PEER_SKIP_CLIENT_SAN_VERIFICATION=true")
    };
    assert_eq!([skips(Leaves::Shipped), skips(Leaves::default())], [true, false]);
}

#[test]
fn that_setting_has_one_name_which_is_the_one_that_its_version_of_etcd_knows() {
    for (has_only_stable_flags, name) in [(false, "ETCD_EXPERIMENTAL_PEER_SKIP"), (true, "ETCD_PEER_SKIP")] {
        let spec = member(Settings { has_only_stable_flags, ..Settings::default() });
        let plan = plan_of(&NodeSpec { leaves: Leaves::Shipped, ..spec }, BootKind::First);
        let unit = file(&plan, UNIT);
        assert!(unit.contains(name) && unit.matches("PEER_SKIP").count() == 1, "{unit}");
    }
}
