//! Which stage of a CA rotation may come next, and whether a folder has missed one.

use berth_model::{
    Credentials,
    credentials::rotation::{STAGE_TAG, Stage},
};
use berth_shared::digest::Digest;

use crate::{aws::cloudformation::Stack, error::Problem, text::list};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Makes new CAs, and trusts them.
    Begin,
    To(Stage),
    /// Only finishes applying the stage.
    Stay,
}

/// `now` is the recorded stage and the one before it. `behind` names the stacks that have yet to take it.
/// Nodes are never at more than two stages, and those two are neighbours.
pub fn next(now: Option<(Stage, Stage)>, wanted: Stage, behind: &[&str]) -> Result<Move, Problem> {
    let run = |stage: Stage| format!("berth certs rotate-ca {stage}");
    let Some((stage, from)) = now else {
        let problem = Problem::failed("refused: no rotation has begun");
        return if wanted == Stage::Trust { Ok(Move::Begin) } else { Err(problem.remedy(run(Stage::Trust))) };
    };
    match (wanted, behind) {
        _ if wanted == stage => Ok(Move::Stay),
        (_, [_, ..]) if wanted == from => Ok(Move::To(wanted)),
        (_, [_, ..]) => Err(Problem::failed(format!("refused: stage {stage} has not reached {}", list(behind)))
            .remedy(format!("finish it with {}, or undo it with {}", run(stage), run(from)))),
        (Stage::Trust, []) if !stage.trusts_both() => Ok(Move::Begin),
        _ if wanted.is_beside(stage) => Ok(Move::To(wanted)),
        _ => {
            let neighbours: Vec<_> = Stage::ALL.into_iter().filter(|it| it.is_beside(stage)).map(run).collect();
            Err(Problem::failed(format!("refused: the rotation is at {stage}, and {wanted} would skip a stage"))
                .remedy(neighbours.join(", or ")))
        }
    }
}

/// The groups' stacks that do not run the last of `marks` on every node.
pub fn behind<'s>(marks: &[Digest], groups: impl IntoIterator<Item = &'s Stack>) -> Vec<&'s str> {
    let mark = marks.last().map(ToString::to_string);
    let has_it =
        |stack: &Stack| stack.status.as_str().ends_with("_COMPLETE") && stack.tags.get(STAGE_TAG) == mark.as_ref();
    groups.into_iter().filter(|stack| !has_it(stack)).map(|stack| stack.name.as_str()).collect()
}

/// Refuses a folder that does not know the stage of one of these stacks.
pub fn check_stacks<'s>(marks: &[Digest], groups: impl IntoIterator<Item = &'s Stack>) -> Result<(), Problem> {
    let is_unknown = |tag: &String| marks.iter().all(|mark| mark.to_string() != *tag);
    let ahead = groups.into_iter().find(|stack| stack.tags.get(STAGE_TAG).is_some_and(is_unknown));
    ahead.map_or(Ok(()), |stack| Err(stale(&format!("stack {}", stack.name))))
}

/// The copy is written before any stack changes, and no rollback undoes it.
pub fn check_copy(credentials: &Credentials, copy: &Credentials) -> Result<(), Problem> {
    if credentials.marks().starts_with(copy.marks()) { Ok(()) } else { Err(stale("the bucket's copy of the folder")) }
}

fn stale(ahead: &str) -> Problem {
    Problem::failed(format!("refused: {ahead} is at a stage of a CA rotation that credentials/ lacks"))
        .remedy("update the folder from version control, or fetch the bucket's copy with berth pull")
}

#[cfg(test)]
mod tests {
    use super::{
        Stage::{Cancel, Distrust, Promote, Trust},
        *,
    };
    use crate::decide::stack_state::Status;

    fn moves(now: Option<(Stage, Stage)>, behind: &[&str]) -> [Option<Move>; 4] {
        [Cancel, Trust, Promote, Distrust].map(|wanted| next(now, wanted, behind).ok())
    }

    #[test]
    fn an_applied_stage_leads_to_its_neighbours_and_a_finished_rotation_to_a_new_one() {
        let (to, stay, begin) = (|stage| Some(Move::To(stage)), Some(Move::Stay), Some(Move::Begin));
        assert_eq!(moves(None, &[]), [None, begin, None, None]);
        assert_eq!(moves(Some((Trust, Cancel)), &[]), [to(Cancel), stay, to(Promote), None]);
        assert_eq!(moves(Some((Promote, Trust)), &[]), [None, to(Trust), stay, to(Distrust)]);
        assert_eq!(moves(Some((Distrust, Promote)), &[]), [None, begin, to(Promote), stay]);
        assert_eq!(moves(Some((Cancel, Trust)), &[]), [stay, begin, None, None]);
    }

    #[test]
    fn a_stage_that_is_half_applied_can_only_be_finished_or_undone() {
        for (stage, from) in Stage::ALL.into_iter().flat_map(|stage| Stage::ALL.map(|from| (stage, from))) {
            if stage.is_beside(from) {
                let expected = [Cancel, Trust, Promote, Distrust]
                    .map(|it| (it == stage).then_some(Move::Stay).or((it == from).then_some(Move::To(from))));
                assert_eq!(moves(Some((stage, from)), &["demo-pool-a"]), expected, "{stage} from {from}");
            }
        }
    }

    #[test]
    fn a_folder_may_be_ahead_of_the_stacks_and_never_behind_or_beside_them() {
        let [one, two, other] = [b"1", b"2", b"x"].map(|text| Digest::of(text));
        let stack = |status: &str, mark: Option<Digest>| Stack {
            status: Status(status.into()),
            tags: mark.iter().map(|mark| (STAGE_TAG.into(), mark.to_string())).collect(),
            ..Stack::default()
        };
        let at = |mark| stack("UPDATE_COMPLETE", mark);
        assert!(check_stacks(&[one, two], &[at(None), at(Some(one)), at(Some(two))]).is_ok());
        for marks in [&[][..], &[one], &[one, other]] {
            assert!(check_stacks(marks, &[at(Some(two))]).is_err());
        }
        let stacks = [at(Some(two)), at(Some(one)), at(None), stack("UPDATE_FAILED", Some(two))];
        assert_eq!(stacks.each_ref().map(|stack| behind(&[one, two], [stack]).len()), [0, 1, 1, 1]);
    }
}
