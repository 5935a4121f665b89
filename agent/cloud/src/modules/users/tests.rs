use super::*;
use crate::testing::plan;

fn accounts(distro: &str, yaml: &str) -> Vec<String> {
    let planned = plan(MODULE, distro, yaml);
    assert_eq!((&planned.error, &planned.notices[..]), (&None, &[][..]));
    planned.lines().into_iter().filter(|line| line.starts_with("add ") || line.starts_with("put ")).collect()
}

#[test]
fn each_distribution_has_its_default_user() {
    let expected = "add the user ec2-user (--comment EC2 Default User --shell /bin/bash \
                    --groups adm,systemd-journal,wheel --create-home; password not set, locked)";
    assert_eq!(accounts("amazon", "{}"), [expected]);
    assert!(accounts("ubuntu", "{}")[0].starts_with("add the user ubuntu "));
    let sudoers = plan(MODULE, "rocky", "{}").file(SUDOERS, None).unwrap();
    assert!(sudoers.ends_with("\nrocky ALL=(ALL) NOPASSWD:ALL\n"));
    assert_eq!(plan(MODULE, "rocky", "{}").file(SUDOERS, Some(&sudoers)).unwrap(), sudoers);
}

#[test]
fn a_list_without_default_has_no_default_user_and_with_it_makes_that_one_last() {
    assert_eq!(accounts("debian", "users: [ann]"), ["add the user ann (--create-home; password not set, locked)"]);
    let both = accounts("debian", "users: [default, ann]");
    assert!(both[0].starts_with("add the user ann") && both[1].starts_with("add the user debian"));
}

#[test]
fn user_amends_the_default_user_and_a_namesake_adds_groups() {
    let yaml = "user: {name: ops, shell: /bin/sh, groups: a}\nusers: [{name: ops, groups: [b], uid: 7}]";
    let expected = "add the user ops (--comment Debian --shell /bin/sh --uid 7 --groups a,b --create-home; \
                    password not set, locked)";
    assert_eq!(accounts("debian", yaml), [expected]);
}

#[test]
fn members_join_after_they_are_made() {
    let lines = accounts("debian", "groups: [{web: [ann]}, db]\nusers: [ann]");
    assert_eq!(lines[..2], ["add the group web", "add the group db"]);
    assert_eq!(lines[3], "put ann in the group web");
}

// LOG-1
#[test]
fn a_faulty_user_costs_only_itself_and_no_secret_is_shown() {
    let yaml = "users:\n- {name: ann, passwd: \"MARKER\\nroot:x\"}\n- {name: bob, plain-text-passwd: MARKER, shel: x}";
    let planned = plan(MODULE, "debian", yaml);
    let lines = [
        "fail: part-001:2: `users[0].passwd` must be one line",
        "add the user bob (--create-home; password set, locked)",
    ];
    assert_eq!(planned.lines(), lines);
    assert_eq!(planned.notices, ["`users[1].shel` is not a known key: did you mean `shell`?"]);
}

#[test]
fn doas_rules_must_be_the_users_own() {
    let doas = |rule: &str| plan(MODULE, "debian", &format!("users: [{{name: ann, doas: [{rule}]}}]"));
    assert!(doas("permit nopass ann as root").file("/etc/doas.conf", None).unwrap().ends_with("ann as root\n"));
    let other = doas("permit bob as ann");
    assert_eq!((other.file("/etc/doas.conf", None), other.notices.len()), (None, 1));
}

#[test]
fn a_user_with_no_readable_name_costs_only_itself() {
    for faulty in ["{name: [bob]}", "[{name: bob}]"] {
        let planned = plan(MODULE, "debian", &format!("users: [default, {{name: alice}}, {faulty}]"));
        let lines = planned.lines().join("\n");
        assert!(lines.contains("alice") && lines.contains("debian"), "{lines}");
        assert!(lines.contains("fail: ") && lines.contains("users[2]"), "{lines}");
    }
}

#[test]
fn a_mistyped_lock_leaves_the_password_locked() {
    let lines = |lock| {
        plan(MODULE, "debian", &format!("users: [{{name: bob, plain_text_passwd: x, lock_passwd: {lock}}}]")).lines()
    };
    assert_eq!(lines("ture"), lines("true"));
    assert_ne!(lines("ture"), lines("false"));
}
