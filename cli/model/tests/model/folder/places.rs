//! Members that have been replaced or moved, as the lock tells of them.

use berth_shared::etcd::Place;

use super::*;

fn rendered(sets: &[&str], places: &[(&str, u32, Option<&str>)]) -> Result<Rendered, berth_model::Error> {
    let cluster = cluster(LISTED, sets);
    let place = |(name, generation, subnet): &(&str, _, Option<&str>)| {
        (name.to_string(), Place { generation: *generation, subnet: subnet.map(Into::into) })
    };
    render(&cluster, &Lock { etcd: places.iter().map(place).collect(), ..lock(&cluster, "abc") }, &CREDENTIALS)
}

#[test]
fn another_count_changes_no_node_that_stays() {
    let (three, five) = (rendered(&[], &[]).unwrap(), rendered(&["etcd.count=5"], &[]).unwrap());
    assert_eq!(changed(&three, &five), "berths etcd-3 etcd-4");
}

#[test]
fn a_replaced_member_has_a_volume_of_another_id_and_name_and_the_same_interface() {
    let replaced = rendered(&[], &[("etcd-1", 2, None)]).unwrap();
    assert_eq!(changed(&rendered(&[], &[]).unwrap(), &replaced), "berths");
    let resources = &template(&replaced, "berths")["Resources"];
    assert!(resources["Etcd1Volume"].is_null());
    assert_eq!(resources["Etcd1Volume2"]["DeletionPolicy"], "RetainExceptOnCreate");
    for part in ["Etcd1Volume2", "Etcd1Interface"] {
        assert!(resources[part]["Properties"]["Tags"].to_string().contains(r#""etcd-1.2""#), "{part}");
    }
}

#[test]
fn a_moved_member_takes_its_interface_and_its_group_along() {
    let moved = rendered(&[], &[("etcd-1", 1, Some("front"))]).unwrap();
    assert_eq!(changed(&rendered(&[], &[]).unwrap(), &moved), "berths etcd-1");
    let subnet = &properties(&moved, "berths", "Etcd1Interface")["SubnetId"];
    assert!(subnet.to_string().contains("Front"), "{subnet}");
    assert_eq!(&properties(&moved, "etcd-1", berth_shared::user_data::GROUP_RESOURCE)["VPCZoneIdentifier"][0], subnet);
}

#[test]
fn a_subnet_cannot_leave_the_file_while_a_member_is_there() {
    let refusal = rendered(&[], &[("etcd-1", 1, Some("gone"))]).unwrap_err().to_string();
    assert!(refusal.starts_with("etcd-1 cannot be in the subnet gone: the file has only front, back"), "{refusal}");
    assert!(rendered(&[], &[("etcd-4", 1, Some("gone"))]).is_ok());
}

#[test]
fn an_elastic_ip_can_move_to_a_private_subnet_as_it_can_start_in_one() {
    let cluster = cluster(LISTED, &["etcd.memberIdentityProvider=eip", "etcd.subnets=[{name: front}]"]);
    assert!(cluster.check_member("etcd-0", Some("front")).is_ok());
    assert!(cluster.check_member("etcd-0", Some("back")).is_ok());
}
