//! Whether an existing VPC and its subnets are as the file says.

use berth_model::demands::{ExistingVpc, Place};
use ipnet::Ipv4Net;

use super::{Verdict, fail, pass, warn};
use crate::{
    aws::ec2::inventory::{Subnet, Vpc},
    text::list,
};

pub fn export(value: Option<&String>) -> Verdict {
    let remedy = "deploy the stack that exports it, or correct idFromStackOutput";
    value.map_or_else(|| fail("no stack in this region exports it", remedy), |value| pass(format!("is {value}")))
}

pub fn vpc(wanted: &ExistingVpc, id: &str, all: &[Vpc]) -> Verdict {
    let Some(Vpc { ranges, .. }) = all.iter().find(|vpc| vpc.held.id == id) else {
        return fail("is not in this account and region", "correct vpc.id, or use other credentials");
    };
    let has = format!("has {}", list(ranges));
    let mut inner = wanted.inner_ranges.iter();
    if let Some((key, range)) = inner.find(|(_, inner)| ranges.iter().any(|range| overlap(*range, *inner))) {
        return fail(format!("{has}, which overlaps {key} ({range})"), format!("move {key}"));
    }
    let is_outside = |subnet: &Ipv4Net| !ranges.iter().any(|range| range.contains(subnet));
    if let Some((name, range)) = wanted.new_subnets.iter().find(|(_, range)| is_outside(range)) {
        return fail(format!("{has}, and the subnet {name} ({range}) is outside"), "correct vpcCIDR and instanceCIDR");
    }
    if !ranges.contains(&wanted.range) {
        return warn(format!("{has}, and vpcCIDR is {}", wanted.range), "set vpcCIDR to the VPC's range");
    }
    pass(has)
}

pub fn new_subnet(range: Ipv4Net, vpc: &str, all: &[Subnet], cluster_id: Option<&str>) -> Verdict {
    let mut others = all.iter().filter(|other| other.vpc == vpc && !other.held.is_of(cluster_id));
    match others.find(|other| other.range.is_some_and(|other| overlap(range, other))) {
        Some(other) => fail(format!("{range} overlaps {}", other.held.id), "give it a free instanceCIDR"),
        None => pass(format!("{range} is free for it")),
    }
}

pub fn existing_subnet(wanted: &Place, id: &str, vpc: &str, all: &[Subnet]) -> Verdict {
    match all.iter().find(|subnet| subnet.held.id == id) {
        None => fail(format!("{id} is not in this account and region"), "correct its id"),
        Some(found) if found.vpc != vpc => {
            fail(format!("{id} is in {}, not {vpc}", found.vpc), "correct one of the ids")
        }
        Some(Subnet { zone, .. }) if wanted.zone.as_ref().is_some_and(|wanted| wanted != zone) => {
            fail(format!("{id} is in {zone}"), format!("set its availabilityZone to {zone}"))
        }
        Some(found) => pass(format!("{id} is in {}", found.zone)),
    }
}

fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

#[cfg(test)]
mod tests {
    use berth_model::demands::Reference;

    use super::*;
    use crate::{
        aws::ec2::inventory::Held,
        doctor::{Outcome::*, assert_is},
    };

    fn range(text: &str) -> Ipv4Net {
        text.parse().unwrap()
    }

    fn subnets() -> [Subnet; 1] {
        let held = Held { id: "subnet-1".into(), cluster_id: Some("1f".into()) };
        [Subnet { held, vpc: "vpc-1".into(), zone: "a".into(), range: Some(range("10.0.0.0/20")) }]
    }

    #[test]
    fn every_range_of_the_vpc_counts() {
        let wanted = ExistingVpc {
            id: Reference::Function,
            range: range("10.0.0.0/16"),
            inner_ranges: vec![("podCIDR", range("10.2.0.0/16"))],
            new_subnets: vec![("back".into(), range("10.0.1.0/24"))],
            existing_subnets: Vec::new(),
        };
        let with = |ranges: &[&str]| {
            let held = Held { id: "vpc-1".into(), cluster_id: None };
            vpc(&wanted, "vpc-1", &[Vpc { held, ranges: ranges.iter().map(|text| range(text)).collect() }])
        };
        assert_is(&with(&["10.9.0.0/16", "10.0.0.0/16"]), Passed, "10.0.0.0/16");
        assert_is(&with(&["10.0.0.0/16", "10.2.8.0/24"]), Failed, "overlaps podCIDR");
        assert_is(&with(&["10.0.0.0/24"]), Failed, "back (10.0.1.0/24) is outside");
        assert_is(&with(&["10.0.0.0/17"]), Warning, "vpcCIDR is 10.0.0.0/16");
        assert_is(&vpc(&wanted, "vpc-1", &[]), Failed, "is not in this account");
    }

    #[test]
    fn a_new_subnet_clashes_only_with_those_of_others_in_its_vpc() {
        let judge = |vpc, cluster_id| new_subnet(range("10.0.1.0/24"), vpc, &subnets(), cluster_id);
        assert_is(&judge("vpc-1", None), Failed, "overlaps subnet-1");
        assert_is(&judge("vpc-1", Some("2e")), Failed, "overlaps subnet-1");
        assert_is(&judge("vpc-1", Some("1f")), Passed, "free");
        assert_is(&judge("vpc-2", None), Passed, "free");
    }

    #[test]
    fn an_existing_subnet_is_where_the_file_says() {
        let judge = |id, vpc, zone: Option<&str>| {
            existing_subnet(&Place { name: "a".into(), id: None, zone: zone.map(Into::into) }, id, vpc, &subnets())
        };
        assert_is(&judge("subnet-1", "vpc-1", None), Passed, "is in a");
        assert_is(&judge("subnet-1", "vpc-1", Some("b")), Failed, "is in a");
        assert_is(&judge("subnet-1", "vpc-2", None), Failed, "not vpc-2");
        assert_is(&judge("subnet-2", "vpc-1", None), Failed, "is not in this account");
    }
}
