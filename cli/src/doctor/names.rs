//! Whether the names that the cluster takes are free, and its records fit their zones.

use super::{Answer, Verdict, fail, pass, warn};
use crate::{
    aws::{ec2::inventory::Instance, route53::Zone},
    error::Problem,
    text::count,
};

pub fn name(is_taken: bool, is_ours: bool, remedy: &str) -> Verdict {
    match (is_taken, is_ours) {
        (false, _) => pass("is free"),
        (true, true) => pass("is this cluster's"),
        (true, false) => fail("is taken", remedy),
    }
}

pub fn stacks(ownership: Result<(), Problem>) -> Verdict {
    let Err(problem) = ownership else { return pass("no other stack has one of its stacks' names") };
    let text = problem.to_string();
    let (cause, remedy) = text.split_once("\nremedy: ").unwrap_or((&text, "give the cluster another name"));
    fail(cause.trim_start_matches("refused: "), remedy)
}

/// Two clusters under one tag would each take the other's load balancers and volumes for its own.
pub fn cloud_tag(tag: &str, running: &[Instance], cluster_id: Option<&str>) -> Verdict {
    let has_tag = |instance: &&Instance| instance.tag_keys.iter().any(|key| key == tag);
    let others: Vec<_> = running.iter().filter(has_tag).filter(|instance| !instance.held.is_of(cluster_id)).collect();
    let Some(first) = others.first() else { return pass("is on no other cluster's instances") };
    let detail =
        format!("is on {} that berth did not start, such as {}", count(others.len(), "instance"), first.held.id);
    warn(detail, "unless they are this cluster's nodes, give it another name")
}

/// `vpc` is `None` for a new one.
pub fn hosted_zone(name: &str, zone: Option<&Zone>, vpc: Option<Answer<&str>>) -> Verdict {
    let Some(Zone { domain, private_to }) = zone else {
        return fail("its zone is not in this account", "correct hostedZone");
    };
    if !name.ends_with(&format!(".{domain}")) {
        return fail(format!("is not under its zone, {domain}"), format!("give a name that ends in .{domain}"));
    }
    let is_hidden = private_to.as_ref().is_some_and(|vpcs| match vpc {
        None => true,
        Some(vpc) => vpc.is_ok_and(|vpc| vpcs.iter().all(|associated| associated != vpc)),
    });
    if is_hidden {
        let detail = format!("{domain} is a private zone, and the cluster's VPC is not associated with it");
        return warn(detail, "associate the VPC, unless a resolver rule leads to the zone");
    }
    pass(format!("is under {domain}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        aws::ec2::inventory::Held,
        doctor::{Outcome::*, assert_is},
    };

    #[test]
    fn a_record_must_be_under_a_zone_that_the_vpc_sees() {
        let public = Zone { domain: "example.com".into(), private_to: None };
        assert_is(&hosted_zone("api.example.com", Some(&public), None), Passed, "under example.com");
        assert_is(&hosted_zone("api.notexample.com", Some(&public), None), Failed, "is not under");
        assert_is(&hosted_zone("example.com", Some(&public), None), Failed, "is not under");
        let private = Zone { private_to: Some(vec!["vpc-1".into()]), ..public };
        for (vpc, outcome) in [(Some(Ok("vpc-1")), Passed), (Some(Ok("vpc-2")), Warning), (None, Warning)] {
            assert_is(&hosted_zone("api.example.com", Some(&private), vpc), outcome, "example.com");
        }
    }

    #[test]
    fn only_another_cluster_s_instances_share_the_tag() {
        let held = Held { id: "i-1".into(), cluster_id: Some("1f".into()) };
        let running = [Instance { held, tag_keys: vec!["tag".into()], ..Instance::default() }];
        assert_is(&cloud_tag("tag", &running, Some("1f")), Passed, "no other");
        assert_is(&cloud_tag("other", &running, None), Passed, "no other");
        assert_is(&cloud_tag("tag", &running, None), Warning, "i-1");
    }
}
