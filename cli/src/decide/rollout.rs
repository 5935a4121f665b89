//! The order in which stacks are created, updated and deleted, and when the next may start.

use berth_model::StackKind;
use berth_shared::{census::Census, spec::NodeGoal};

use crate::{aws::autoscaling::Instance, error::Problem, text::list};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wave {
    Together(Vec<StackKind>),
    /// One at a time, in the order that [`next_member`] picks.
    Members(Vec<StackKind>),
}

/// `new` groups start together, since each member signals only once there is a quorum (CFN-3). They start at
/// the turn of the earliest role among them: the updates before that may be what they need.
pub fn waves(new: &[StackKind], existing: &[StackKind], rolls_alone: impl Fn(&StackKind) -> bool) -> Vec<Wave> {
    let (before_etcd, with_controllers, with_pools): (&[_], &[_], &[_]) = if new.iter().any(is_member) {
        (new, &[], &[])
    } else if new.iter().any(is_controllers) {
        (&[], new, &[])
    } else {
        (&[], &[], new)
    };
    let pools = only(existing, is_pool);
    let mut pools = pools.chunk_by(|one, next| !rolls_alone(one) && !rolls_alone(next));
    let waves = [
        Wave::Together(before_etcd.to_vec()),
        Wave::Members(only(existing, is_member)),
        Wave::Together([&only(existing, is_controllers), with_controllers].concat()),
        Wave::Together([pools.next().unwrap_or_default(), with_pools].concat()),
    ];
    let waves = waves.into_iter().chain(pools.map(|kinds| Wave::Together(kinds.to_vec())));
    waves.filter(|(Wave::Together(kinds) | Wave::Members(kinds))| !kinds.is_empty()).collect()
}

/// What keeps a group that has been rolled from being healthy. CloudFormation does not wait for drains.
pub fn unsettled(instances: &[Instance], census: Option<&Census>, goal: NodeGoal) -> Vec<String> {
    let fault = |instance: &Instance| match census.map(|census| census.node(&instance.id)) {
        _ if instance.is_leaving() => Some("is still leaving"),
        _ if !instance.is_in_service() => None,
        Some(None) => Some("has no Node"),
        Some(Some(node)) if goal == NodeGoal::Ready && !node.is_ready => Some("is not Ready"),
        _ => None,
    };
    instances.iter().filter_map(|instance| Some(format!("{} {}", instance.id, fault(instance)?))).collect()
}

/// The member to update next: a broken one if there is any, else the first, and that only if no other is broken.
pub fn next_member<'a>(waiting: &'a [StackKind], broken: &[StackKind]) -> Result<&'a StackKind, Problem> {
    let healthy_turn = waiting.first().filter(|_| broken.is_empty());
    waiting.iter().find(|member| broken.contains(member)).or(healthy_turn).ok_or_else(|| {
        let names = |members: &[StackKind]| list(members.iter().map(StackKind::suffix));
        Problem::failed(format!(
            "not updating {}: no healthy node in {}, and replacing another member could cost etcd its quorum",
            names(waiting),
            names(broken)
        ))
        .remedy("see berth status and berth logs GROUP, bring that member back, and run berth apply again")
    })
}

pub fn quorum_is_lost(broken: usize, members: usize) -> bool {
    broken * 2 > members
}

/// Each wave is deleted together. The base stack is in none.
pub fn deletion_waves(kinds: &[StackKind]) -> Vec<Vec<StackKind>> {
    let order: [fn(&StackKind) -> bool; 5] = [
        is_pool,
        is_controllers,
        is_member,
        |kind| matches!(kind, StackKind::Berths | StackKind::Eks | StackKind::Issuer),
        |kind| *kind == StackKind::Network,
    ];
    order.into_iter().map(|test| only(kinds, test)).filter(|wave| !wave.is_empty()).collect()
}

pub fn is_member(kind: &StackKind) -> bool {
    matches!(kind, StackKind::Etcd(_))
}

fn is_controllers(kind: &StackKind) -> bool {
    *kind == StackKind::Controllers
}

pub fn is_pool(kind: &StackKind) -> bool {
    matches!(kind, StackKind::Pool(_))
}

fn only(kinds: &[StackKind], test: fn(&StackKind) -> bool) -> Vec<StackKind> {
    kinds.iter().filter(|kind| test(kind)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::{Wave::*, *};

    fn kinds(suffixes: &str) -> Vec<StackKind> {
        suffixes.split_whitespace().map(|suffix| StackKind::from_suffix(suffix).unwrap()).collect()
    }

    fn waves(new: &[StackKind], existing: &[StackKind]) -> Vec<Wave> {
        super::waves(new, existing, |kind| kind.suffix().starts_with("pool-alone"))
    }

    #[test]
    fn a_sequential_pool_has_a_turn_of_its_own_in_the_order_of_the_file() {
        assert_eq!(
            waves(&kinds("pool-new"), &kinds("pool-z pool-y pool-alone2 pool-alone1 pool-x")),
            ["pool-z pool-y pool-new", "pool-alone2", "pool-alone1", "pool-x"].map(|wave| Together(kinds(wave)))
        );
    }

    #[test]
    fn a_group_is_settled_once_its_old_nodes_are_gone_and_the_others_meet_their_goal() {
        use berth_shared::census::Node;
        let states = [
            ("old", "Terminating:Wait"),
            ("good", "InService"),
            ("sick", "InService"),
            ("lost", "InService"),
            ("new", "Pending"),
        ];
        let instances =
            states.map(|(id, state)| Instance { id: id.into(), zone: String::new(), lifecycle_state: state.into() });
        let nodes = [("old", true), ("good", true), ("sick", false), ("other", false)];
        let nodes = nodes.map(|(id, is_ready)| Node { instance: id.into(), is_ready, ..Node::default() });
        let census = Census { nodes: nodes.into(), ..Census::default() };
        let said = |census, goal| list(unsettled(&instances, census, goal));
        assert_eq!(said(Some(&census), NodeGoal::Ready), "old is still leaving, sick is not Ready, lost has no Node");
        assert_eq!(said(Some(&census), NodeGoal::Registered), "old is still leaving, lost has no Node");
        assert_eq!(said(None, NodeGoal::Ready), "old is still leaving");
    }

    // CFN-3
    #[test]
    fn a_new_cluster_starts_all_its_groups_at_once() {
        let all = kinds("etcd-0 etcd-1 etcd-2 controllers pool-a");
        assert_eq!(waves(&all, &[]), [Together(all)]);
    }

    #[test]
    fn updates_go_from_etcd_to_the_pools_and_a_new_pool_goes_with_those() {
        assert_eq!(
            waves(&kinds("pool-c"), &kinds("pool-a controllers etcd-0 etcd-1 pool-b")),
            [Members(kinds("etcd-0 etcd-1")), Together(kinds("controllers")), Together(kinds("pool-a pool-b pool-c"))]
        );
    }

    #[test]
    fn a_missing_member_is_created_before_another_is_updated() {
        assert_eq!(
            waves(&kinds("etcd-1 pool-a"), &kinds("etcd-0")),
            [Together(kinds("etcd-1 pool-a")), Members(kinds("etcd-0"))]
        );
    }

    #[test]
    fn missing_controllers_wait_for_an_update_of_etcd() {
        assert_eq!(
            waves(&kinds("controllers pool-a"), &kinds("etcd-0 pool-b")),
            [Members(kinds("etcd-0")), Together(kinds("controllers pool-a")), Together(kinds("pool-b"))]
        );
    }

    // ETCD-5
    #[test]
    fn a_healthy_member_waits_for_a_broken_one_which_goes_first() {
        let waiting = kinds("etcd-0 etcd-1");
        assert_eq!(next_member(&waiting, &[]), Ok(&StackKind::Etcd(0)));
        assert_eq!(next_member(&waiting, &kinds("etcd-1 etcd-2")), Ok(&StackKind::Etcd(1)));
        let refusal = next_member(&waiting, &kinds("etcd-2")).unwrap_err().to_string();
        assert!(refusal.contains("no healthy node in etcd-2"), "{refusal}");
    }

    #[test]
    fn quorum_is_lost_only_with_most_members_broken() {
        let fewest_broken = |members| (0..).find(|broken| quorum_is_lost(*broken, members)).unwrap();
        assert_eq!([1, 3, 5, 7].map(fewest_broken), [1, 2, 3, 4]);
    }

    #[test]
    fn deletion_goes_from_the_pools_to_the_network_and_spares_the_base() {
        assert_eq!(
            deletion_waves(&kinds("base network berths etcd-0 etcd-1 controllers pool-a pool-b")),
            ["pool-a pool-b", "controllers", "etcd-0 etcd-1", "berths", "network"].map(kinds)
        );
    }
}
