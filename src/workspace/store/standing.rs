//! Decides whether the clone's task branch may be moved. Nothing here touches the machine.

/// How the task branch stands between the two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Agreed,
    /// The clone's branch can be moved without losing anything that a person did.
    StoreMoved,
    /// The next session starts from the clone's branch.
    PersonMoved,
    BothMoved,
}

/// `agreed` is where both last had the branch. `contains(a, b)` says whether `b` is in the history of `a`.
pub(super) fn standing<E>(
    store: &str,
    clone: Option<&str>,
    agreed: Option<&str>,
    contains: impl Fn(&str, &str) -> Result<bool, E>,
) -> Result<Standing, E> {
    let Some(clone) = clone else {
        return Ok(Standing::StoreMoved);
    };
    let was_rewound = || agreed.map_or(Ok(false), |agreed| contains(agreed, clone));
    Ok(if store == clone {
        Standing::Agreed
    } else if agreed == Some(clone) {
        Standing::StoreMoved
    } else if agreed == Some(store) || contains(clone, store)? {
        Standing::PersonMoved
    } else if contains(store, clone)? && !was_rewound()? {
        Standing::StoreMoved
    } else {
        Standing::BothMoved
    })
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn the_clones_branch_moves_only_over_what_the_task_has_or_had() {
        // Each letter is a commit, so a name is its own history.
        let contains =
            |tip: &str, commit: &str| Ok::<_, ()>(commit.chars().all(|it| tip.contains(it)));
        for (case, store, clone, agreed, expected) in [
            ("nothing new", "ab", Some("ab"), Some("a"), Agreed),
            ("the agent commits", "ab", Some("a"), Some("a"), StoreMoved),
            ("the agent amends", "ac", Some("ab"), Some("ab"), StoreMoved),
            ("the agent resets", "a", Some("ab"), Some("ab"), StoreMoved),
            ("the branch is deleted", "ab", None, Some("ab"), StoreMoved),
            (
                "the person commits",
                "a",
                Some("ap"),
                Some("a"),
                PersonMoved,
            ),
            (
                "the person amends",
                "ab",
                Some("ap"),
                Some("ab"),
                PersonMoved,
            ),
            (
                "the person resets",
                "ab",
                Some("a"),
                Some("ab"),
                PersonMoved,
            ),
            ("both commit", "ab", Some("ap"), Some("a"), BothMoved),
            (
                "a reset and a commit",
                "abc",
                Some("a"),
                Some("ab"),
                BothMoved,
            ),
            (
                "the person merges",
                "ab",
                Some("abp"),
                Some("a"),
                PersonMoved,
            ),
            ("the agent merges", "abp", Some("ap"), Some("a"), StoreMoved),
            (
                "restored beside other work",
                "ab",
                Some("ap"),
                None,
                BothMoved,
            ),
            ("restored ahead", "ab", Some("a"), None, StoreMoved),
        ] {
            assert_eq!(
                standing(store, clone, agreed, contains),
                Ok(expected),
                "{case}"
            );
        }
    }
}
