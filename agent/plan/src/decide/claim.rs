//! Which volume or address to take. One that has another holder is waited for, never taken.

use berth_shared::digest::Digest;

/// A volume, interface or Elastic IP that carries the berth's tags, as EC2 describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub id: String,
    pub hold: Hold,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    Free,
    /// By this instance, or by whatever else is named.
    By(String),
    /// In a state that allows no claim, such as `creating`.
    Busy(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The candidate at this index is this instance's already.
    Held(usize),
    Take(usize),
    Wait(String),
    /// Nothing carries the tags. They may not be visible yet, so the search is never widened.
    NotFound,
}

pub fn choose(candidates: &[Candidate], instance_id: &str) -> Claim {
    let ours = Hold::By(instance_id.to_owned());
    if let Some(index) = candidates.iter().position(|candidate| candidate.hold == ours) {
        return Claim::Held(index);
    }
    // Each instance has its own order of preference, so that those that boot together seldom collide.
    let free = candidates.iter().enumerate().filter(|(_, candidate)| candidate.hold == Hold::Free);
    if let Some((index, _)) = free.min_by_key(|(_, free)| Digest::of(format!("{instance_id} {}", free.id).as_bytes())) {
        return Claim::Take(index);
    }
    let obstacle = |Candidate { id, hold }: &Candidate| match hold {
        Hold::By(holder) => Some(format!("{id} is held by {holder}")),
        Hold::Busy(state) => Some(format!("{id} is {state}")),
        Hold::Free => None,
    };
    let obstacles: Vec<_> = candidates.iter().filter_map(obstacle).collect();
    if obstacles.is_empty() { Claim::NotFound } else { Claim::Wait(obstacles.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose_from(holds: &[Hold]) -> Claim {
        let candidate = |(index, hold): (usize, &Hold)| Candidate { id: format!("vol-{index}"), hold: hold.clone() };
        choose(&holds.iter().enumerate().map(candidate).collect::<Vec<_>>(), "i-me")
    }

    // EBS-1
    #[test]
    fn what_this_instance_holds_is_kept_even_when_another_is_free() {
        assert_eq!(choose_from(&[Hold::Free, Hold::By("i-me".into())]), Claim::Held(1));
    }

    // NET-1
    #[test]
    fn only_a_free_one_is_taken_and_a_wait_names_the_holders() {
        let held = Hold::By("i-old".into());
        assert_eq!(choose_from(&[held.clone(), Hold::Free]), Claim::Take(1));
        assert_eq!(
            choose_from(&[held, Hold::Busy("creating".into())]),
            Claim::Wait("vol-0 is held by i-old; vol-1 is creating".into())
        );
    }

    #[test]
    fn instances_that_boot_together_try_different_ones_first() {
        let free: Vec<_> = (0..9).map(|index| Candidate { id: format!("vol-{index}"), hold: Hold::Free }).collect();
        let choices: std::collections::BTreeSet<_> =
            (0..9).map(|n| format!("{:?}", choose(&free, &format!("i-{n}")))).collect();
        assert!(choices.len() > 3, "{choices:?}");
    }

    // NET-3
    #[test]
    fn an_empty_search_is_not_a_free_berth() {
        assert_eq!(choose_from(&[]), Claim::NotFound);
    }
}
