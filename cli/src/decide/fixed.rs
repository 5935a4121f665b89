//! Settings that a running cluster's data depends on. Each stack states its own in its outputs.

use std::collections::BTreeMap;

use berth_model::{
    StackKind,
    outputs::{POD_CIDR, SERVICE_CIDR},
};

use crate::error::Problem;

type Outputs = BTreeMap<String, String>;

/// Refuses a change that what is running would not survive.
pub fn check(stack: &str, deployed: &Outputs, wanted: &Outputs) -> Result<(), Problem> {
    for (key, new) in wanted {
        let Some(old) = deployed.get(key).filter(|old| *old != new) else { continue };
        let (setting, reason) = match key.as_str() {
            POD_CIDR => ("podCIDR", "the nodes hold ranges from the old one"),
            SERVICE_CIDR => ("serviceCIDR", "the Services hold addresses from the old one"),
            _ => continue,
        };
        let problem =
            Problem::failed(format!("refused: {stack} would change {setting} from {old} to {new}, but {reason}"));
        return Err(problem.remedy(format!("set {setting} back to {old}")));
    }
    Ok(())
}

/// Refuses to put EKS in the place of berth's own control plane, or the other way round.
pub fn check_control_plane<'a>(
    wants_eks: bool,
    deployed: impl IntoIterator<Item = &'a StackKind>,
) -> Result<(), Problem> {
    let is_other = |kind: &StackKind| match kind {
        StackKind::Eks => !wants_eks,
        StackKind::Etcd(_) | StackKind::Controllers => wants_eks,
        _ => false,
    };
    if !deployed.into_iter().any(is_other) {
        return Ok(());
    }
    let problem = Problem::failed("refused: a cluster's data cannot move between EKS and its own etcd");
    Err(problem.remedy(format!("{} `eks`, or make a new cluster", if wants_eks { "remove" } else { "put back" })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_keeps_its_kind_of_control_plane() {
        let allowed = |deployed: StackKind| [true, false].map(|eks| check_control_plane(eks, [&deployed]).is_ok());
        assert_eq!(allowed(StackKind::Eks), [true, false]);
        assert_eq!(allowed(StackKind::Etcd(0)), [false, true]);
        assert_eq!(allowed(StackKind::Network), [true, true]);
    }

    #[test]
    fn only_a_change_that_the_data_survives_is_allowed() {
        for (key, old, new, is_allowed) in [
            (POD_CIDR, "10.2.0.0/16", "10.2.0.0/16", true),
            (POD_CIDR, "10.2.0.0/16", "10.2.0.0/15", false),
            (SERVICE_CIDR, "10.3.0.0/24", "10.4.0.0/24", false),
        ] {
            let outputs = |value: &str| [(key.to_owned(), value.to_owned())].into();
            assert_eq!(check("s", &outputs(old), &outputs(new)).is_ok(), is_allowed, "{key}: {old} to {new}");
        }
    }
}
