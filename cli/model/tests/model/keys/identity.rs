//! The effects and the rules of the keys for identity.

use super::*;

const OPS: &str = "arn:aws:iam::123456789012:role/ops";

pub fn effects() -> Vec<Row> {
    let entry = |rest| format!("access=[{{arn: '{OPS}'{rest}}}]");
    vec![
        (MINIMAL, "join=token".into(), KUBELETS, r#""join":"token""#),
        (MINIMAL, entry(""), "controllers", OPS),
        (MINIMAL, entry(", username: 'ops:{{SessionName}}'"), "controllers", r#""username":"ops:{{SessionName}}""#),
        (MINIMAL, entry(", groups: [viewers]"), "controllers", r#""groups":["viewers"]"#),
    ]
}

fn policy(sets: &[&str], group: &str) -> String {
    properties(&preview(MINIMAL, sets), group, "Role")["Policies"].to_string()
}

#[test]
fn nodes_join_by_iam_and_eks_has_rules_of_its_own() {
    let join = |sets| spec_json(&preview(MINIMAL, sets), "pool-main")["role"]["worker"]["join"].to_string();
    assert_eq!(join(&[]), r#""iam""#);
    let eks = "apiVersion: berth/v1\nclusterName: a\nregion: eu-west-1\neks: {name: b}\nworker: {nodePools: [{name: main}]}\n";
    assert_eq!(spec_json(&preview(eks, &[]), "pool-main")["role"]["worker"]["join"]["eks"]["cluster"], "b");
    assert_eq!(faults(eks, &["join=token"]), ["eks join"]);
    let named = |username| faults(eks, &[&format!("access=[{{arn: '{OPS}', username: '{username}'}}]")]);
    assert_eq!(named("ops:{{SessionName}}"), [""; 0]);
    assert_eq!(named("ops-{{SessionName}}"), ["placeholder access.0.username"]);
    assert_eq!(named("eks:ops"), ["reserved access.0.username"]);
}

#[test]
fn only_a_worker_that_joins_by_token_has_a_secret() {
    assert!(!policy(&[], "pool-main").contains("kms:") && !policy(&[], "pool-main").contains("ec2:"));
    assert_eq!(spec(&preview(MINIMAL, &[]), "pool-main").secrets.kms_key_arn, "");
    assert!(policy(&["join=token"], "pool-main").contains("kms:Decrypt"));
}

#[test]
fn controllers_may_read_the_nodes_profiles_and_no_others() {
    let rendered = preview(MINIMAL, &[]);
    assert_eq!(properties(&rendered, "pool-main", "Profile")["Path"], "/berth/minimal/worker/");
    let rights = policy(&[], "controllers");
    assert!(rights.contains("instance-profile/berth/minimal/worker/*") && !rights.contains("/etcd/*"), "{rights}");
    assert!(!policy(&["join=token"], "controllers").contains("iam:GetInstanceProfile"));

    let arn = "arn:aws:iam::123456789012:instance-profile/mine";
    let existing = format!("worker.nodePools.main.iam.instanceProfileArn={arn}");
    assert!(policy(&[&existing], "controllers").contains(arn));
    let controller = &spec_json(&preview(MINIMAL, &[&existing]), "controllers")["role"]["controller"];
    assert_eq!(controller["authenticator"]["existingProfiles"][0], arn);
}

#[test]
fn an_entry_that_could_never_match_or_would_pass_for_the_system_is_refused() {
    for (entries, fault) in [
        ("{arn: 'arn:aws:sts::123456789012:assumed-role/ops/ann'}", "arn"),
        ("{arn: 'arn:aws:iam::123456789012:root'}", "arn"),
        ("{arn: 'arn:aws-cn:iam::123456789012:role/ops'}", "arn"),
        ("{arn: 'OPS'}, {arn: 'arn:aws:iam::123456789012:role/path/Ops'}", "arn"),
        ("{arn: 'OPS', username: 'system:node:x'}", "username"),
        ("{arn: 'OPS', username: '{{EC2PrivateDNSName}}'}", "username"),
        ("{arn: 'arn:aws:iam::123456789012:user/ann', username: '{{SessionName}}'}", "username"),
        ("{arn: 'OPS', groups: ['system:masters', 'system:nodes']}", "groups.1"),
    ] {
        let found = faults(MINIMAL, &[&format!("access=[{}]", entries.replace("OPS", OPS))]);
        assert!(matches!(&found[..], [only] if only.ends_with(fault)), "{entries}: {found:?}");
    }
    let sets = [format!("access=[{{arn: '{OPS}'}}]"), format!("worker.nodePools.main.iam.roleArn={OPS}")];
    assert_eq!(faults(MINIMAL, &[&sets[0], &sets[1]]), ["node-role access.0.arn"]);
}

// HOST-1
#[test]
fn a_node_cannot_be_given_another_name() {
    for (owner, hyphen) in [("", '-'), ("controller.", '_'), ("worker.nodePools.main.", '-')] {
        let key = format!("{owner}kubelet.flags.hostname{hyphen}override");
        assert_eq!(faults(MINIMAL, &[&format!("{key}=x")]), [format!("reserved {key}")]);
    }
}
