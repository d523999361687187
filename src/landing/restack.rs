//! What to do about a dependent that is behind its blockers.

use crew_types::RestackStep;

/// Who has the dependent's worktree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// Its run is running, and the agent can be given a message now.
    Agent,
    /// A person, an agent that cannot be told, or work that has not been delivered.
    Other,
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestackAction {
    /// Only note that it is behind.
    Wait,
    Tell,
    Move,
}

/// `so_far` is what has been done about the same new base, and `head` is the dependent's commit.
pub fn next_restack(
    so_far: Option<&RestackStep>,
    occupant: Occupant,
    head: &str,
) -> Option<RestackAction> {
    use RestackStep::*;
    match (so_far, occupant) {
        (Some(Conflicts { head: tried, .. }), Occupant::Nobody) if tried == head => None,
        (_, Occupant::Nobody) => Some(RestackAction::Move),
        // Whoever resumes a run after a conflict has been given the command to pass on.
        (Some(AgentTold | Conflicts { .. }), _) | (Some(_), Occupant::Other) => None,
        (_, Occupant::Agent) => Some(RestackAction::Tell),
        (None, Occupant::Other) => Some(RestackAction::Wait),
    }
}

#[cfg(test)]
mod tests {
    use super::Occupant::*;
    use super::RestackAction::*;
    use super::*;

    #[test]
    fn only_an_empty_worktree_is_moved_and_an_agent_is_told_once() {
        let (head, files) = ("tried".to_owned(), Vec::new());
        let moving = RestackStep::Moving { head: head.clone() };
        let conflicts = RestackStep::Conflicts { head, files };
        for (so_far, head, expected) in [
            (None, "any", [Some(Tell), Some(Wait), Some(Move)]),
            (
                Some(&RestackStep::Waiting),
                "any",
                [Some(Tell), None, Some(Move)],
            ),
            (
                Some(&RestackStep::AgentTold),
                "any",
                [None, None, Some(Move)],
            ),
            (Some(&moving), "any", [Some(Tell), None, Some(Move)]),
            (Some(&conflicts), "tried", [None, None, None]),
            (Some(&conflicts), "later", [None, None, Some(Move)]),
        ] {
            let actions = [Agent, Other, Nobody].map(|it| next_restack(so_far, it, head));
            assert_eq!(actions, expected, "{so_far:?} at {head}");
        }
    }
}
