//! Whether a group's image, instance types and spot price let it start.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Architecture, demands::Group};

use super::{Answer, Verdict, fail, pass, warn};
use crate::{
    aws::ec2::{
        Image,
        inventory::{ByTypeAndZone, InstanceType},
    },
    text::list,
};

pub fn image(found: Option<&Image>, wanted: Architecture) -> Verdict {
    let wanted = match wanted {
        Architecture::Amd64 => "x86_64",
        Architecture::Arm64 => "arm64",
    };
    match found {
        None => fail("is not available in this region", "correct amiId, or run berth lock --update"),
        Some(Image { architecture, .. }) if architecture != wanted => fail(
            format!("is for {architecture}, and the instance types are {wanted}"),
            format!("give those groups an amiId for {wanted}"),
        ),
        Some(_) => pass(format!("is for {wanted}")),
    }
}

pub fn offered(group: &Group, zones: &BTreeSet<String>, offerings: &ByTypeAndZone<()>) -> Verdict {
    let is_offered = |name: &String, zone: &String| offerings.contains_key(&(name.clone(), zone.clone()));
    let names = || group.types.iter().map(|(name, _)| name);
    let remedy = "choose other types, or other subnets";
    let barren = list(zones.iter().filter(|zone| !names().any(|name| is_offered(name, zone))));
    if !barren.is_empty() {
        return fail(format!("{} cannot be had in {barren}", list(names())), remedy);
    }
    let pairs = names().flat_map(|name| zones.iter().map(move |zone| (name, zone)));
    let gaps =
        list(pairs.filter(|(name, zone)| !is_offered(name, zone)).map(|(name, zone)| format!("{name} in {zone}")));
    if !gaps.is_empty() {
        return warn(format!("some cannot be had: {gaps}"), remedy);
    }
    pass(format!("{} can be had in {}", list(names()), list(zones)))
}

/// Pods that fit the main type must fit whichever is started in its place.
pub fn alternatives(group: &Group, types: &BTreeMap<String, InstanceType>) -> Answer<Verdict> {
    let (main, main_weight) = &group.types[0];
    let sizes = |of: &InstanceType| [("vCPUs", of.vcpus.into()), ("memory", of.memory_mib), ("GPUs", of.gpus.into())];
    let wanted = sizes(types.get(main).ok_or_else(|| format!("the region has no {main}"))?);
    for (name, weight) in &group.types[1..] {
        let Some(described) = types.get(name) else {
            return Ok(fail(format!("the region has no {name}"), "remove it from instanceTypes"));
        };
        let is_less =
            |((_, has), (_, wants)): &((_, u64), (_, u64))| has * u64::from(*main_weight) < wants * u64::from(*weight);
        let lacks = list(sizes(described).into_iter().zip(wanted).filter(is_less).map(|((what, _), _)| what));
        if !lacks.is_empty() {
            let detail = format!("for its weight, {name} falls short of {main} in {lacks}");
            return Ok(warn(detail, "list types of one size, or give them weights"));
        }
    }
    Ok(pass(format!("each is at least as large as {main}")))
}

pub fn spot_prices(group: &Group, zones: &BTreeSet<String>, prices: &ByTypeAndZone<f64>) -> Answer<Verdict> {
    let cheapest = |(name, weight): &(String, u32)| {
        let in_zones = zones.iter().filter_map(|zone| prices.get(&(name.clone(), zone.clone())));
        in_zones.map(|price| price / f64::from(*weight)).reduce(f64::min).map(|price| (name.clone(), price))
    };
    let prices: Vec<_> = group.types.iter().filter_map(cheapest).collect();
    if prices.is_empty() {
        return Err("AWS lists no spot price for its types in its zones".into());
    }
    let quote = |(name, price): &(String, f64)| format!("{name} ${price:.4}");
    let cap = group.spot.and_then(|spot| spot.max_price).unwrap_or(f64::INFINITY);
    let dear: Vec<_> = prices.iter().filter(|(_, price)| *price > cap).map(quote).collect();
    let (detail, remedy) = (format!("above maxPrice (${cap}): {}", list(&dear)), "raise spot.maxPrice, or remove it");
    Ok(match dear.len() {
        0 => pass(format!("an hour of one unit costs from {}", list(prices.iter().map(quote)))),
        all if all == prices.len() => fail(detail, remedy),
        _ => warn(detail, remedy),
    })
}

#[cfg(test)]
pub(super) mod tests {
    use berth_model::{ImageSource, demands::Spot};

    use super::*;
    use crate::doctor::{Outcome::*, assert_is};

    pub fn group(types: &[(&str, u32)]) -> Group {
        Group {
            name: "pool-a".into(),
            architecture: Architecture::Amd64,
            image: ImageSource::Id("ami-1".into()),
            types: types.iter().map(|(name, weight)| (name.to_string(), *weight)).collect(),
            subnets: Vec::new(),
            start: 2,
            max: 10,
            spot: None,
        }
    }

    pub fn types() -> BTreeMap<String, InstanceType> {
        let sizes = [
            ("m5.large", 2, 8192, 0),
            ("m5.xlarge", 4, 16384, 0),
            ("c5.large", 2, 4096, 0),
            ("g5.xlarge", 4, 16384, 1),
        ];
        let describe =
            |(name, vcpus, memory_mib, gpus): (&str, _, _, _)| (name.into(), InstanceType { vcpus, memory_mib, gpus });
        sizes.map(describe).into()
    }

    fn table<T: Copy>(rows: &[(&str, &str, T)]) -> ByTypeAndZone<T> {
        rows.iter().map(|(name, zone, value)| ((name.to_string(), zone.to_string()), *value)).collect()
    }

    fn zones() -> BTreeSet<String> {
        ["a".into(), "b".into()].into()
    }

    #[test]
    fn each_zone_needs_one_of_the_group_s_types() {
        let offerings = table(&[("m5.large", "a", ()), ("m5.large", "b", ()), ("c5.large", "a", ())]);
        let judge = |types| offered(&group(types), &zones(), &offerings);
        assert_is(&judge(&[("m5.large", 1)]), Passed, "a, b");
        assert_is(&judge(&[("c5.large", 1), ("m5.large", 1)]), Warning, "c5.large in b");
        assert_is(&judge(&[("c5.large", 1)]), Failed, "cannot be had in b");
    }

    #[test]
    fn alternatives_are_compared_for_their_weight() {
        let judge = |listed| alternatives(&group(listed), &types()).unwrap();
        assert_is(&judge(&[("m5.xlarge", 2), ("m5.large", 1)]), Passed, "m5.xlarge");
        assert_is(&judge(&[("m5.xlarge", 1), ("m5.large", 1)]), Warning, "in vCPUs, memory");
        assert_is(&judge(&[("m5.large", 1), ("c5.large", 1)]), Warning, "m5.large in memory");
        assert_is(&judge(&[("g5.xlarge", 1), ("m5.xlarge", 1)]), Warning, "in GPUs");
        assert_is(&judge(&[("m5.large", 1), ("m9.large", 1)]), Failed, "no m9.large");
    }

    #[test]
    fn the_price_cap_is_for_one_unit_in_the_cheapest_of_the_group_s_zones() {
        let prices = table(&[
            ("m5.large", "a", 0.09),
            ("m5.large", "b", 0.04),
            ("m5.xlarge", "a", 0.1),
            ("m5.xlarge", "c", 0.01),
        ]);
        let judge = |max_price| {
            let spot = Some(Spot { max_price, ..Spot::default() });
            spot_prices(&Group { spot, ..group(&[("m5.large", 1), ("m5.xlarge", 2)]) }, &zones(), &prices).unwrap()
        };
        assert_is(&judge(None), Passed, "m5.large $0.0400, m5.xlarge $0.0500");
        assert_is(&judge(Some(0.05)), Passed, "costs");
        assert_is(&judge(Some(0.045)), Warning, ": m5.xlarge $0.0500");
        assert_is(&judge(Some(0.03)), Failed, "m5.large $0.0400");
    }
}
