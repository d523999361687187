//! What happens to a task branch on its remote, and whether its pull request may be merged.

use crew_protocol::{CheckState, PullRequestState, ReviewState};
use crew_run::PullRequest;

/// How the remote's tip of the task branch stands to the delivered commit. The two differ.
#[derive(Clone, Copy, Debug, Default)]
pub struct Divergence {
    /// crew pushed the tip, or the task has taken it in.
    pub is_agreed: bool,
    /// The task has delivered another commit since then.
    pub has_news: bool,
    pub delivery_has_tip: bool,
    pub tip_has_delivery: bool,
    /// The delivery has every commit of a reviewer's that the tip has, if only as a copy.
    pub keeps_reviewers_commits: bool,
    /// The tip is the head of a pull request that is over, where the forge keeps it.
    pub is_finished: bool,
    /// The branch is the user's own.
    pub continues_branch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushAction {
    Push,
    /// The tip becomes the delivery.
    TakeTip,
    /// A merge of the two does.
    Merge,
}

pub fn next_push(it: Divergence) -> PushAction {
    let loses_nothing = it.is_finished || (it.is_agreed && it.keeps_reviewers_commits);
    if !it.has_news && !it.is_finished {
        // Also if the reviewer has only dropped commits, which a push would bring back.
        PushAction::TakeTip
    } else if it.delivery_has_tip || (loses_nothing && !it.continues_branch) {
        PushAction::Push
    } else if it.tip_has_delivery {
        PushAction::TakeTip
    } else {
        PushAction::Merge
    }
}

/// What about its pull request keeps a task out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// No pull request has the delivered commit. With the reason.
    Missing(String),
    Closed,
    /// A reviewer's commits came to light during the landing, so whoever asked for it has not seen them.
    NewCommits,
    /// With the branch that it targets.
    OtherBase(String),
    /// Its branch has commits that have landed as copies, so the forge would merge other files than crew verified.
    Outdated,
    ChangesRequested,
    ChecksFailed,
    ChecksPending,
    /// With the forge's words.
    Rejected(String),
}

/// For a person who names the task, only the forge's own rules about reviews and checks count.
pub fn hindrance(
    pull_request: &PullRequest,
    default_branch: &str,
    is_named: bool,
) -> Option<Hindrance> {
    match (pull_request.state, pull_request.review, pull_request.checks) {
        (PullRequestState::Closed, ..) => Some(Hindrance::Closed),
        _ if pull_request.base != default_branch => {
            Some(Hindrance::OtherBase(pull_request.base.clone()))
        }
        (PullRequestState::Merged, ..) => None,
        _ if is_named => None,
        (_, ReviewState::ChangesRequested, _) => Some(Hindrance::ChangesRequested),
        (.., CheckState::Failed) => Some(Hindrance::ChecksFailed),
        (.., CheckState::Pending) => Some(Hindrance::ChecksPending),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::PushAction::*;
    use super::*;

    fn divergence(facts: &str) -> Divergence {
        Divergence {
            is_agreed: facts.contains("agreed"),
            has_news: facts.contains("news"),
            delivery_has_tip: facts.contains("ahead"),
            tip_has_delivery: facts.contains("behind"),
            keeps_reviewers_commits: facts.contains("keeps"),
            is_finished: facts.contains("finished"),
            continues_branch: facts.contains("own"),
        }
    }

    #[test]
    fn a_push_overwrites_nothing_but_the_tasks_own_commits() {
        for (case, facts, expected) in [
            ("the agent commits", "agreed news ahead keeps", Push),
            ("the agent amends", "agreed news keeps", Push),
            (
                "the agent drops its commit",
                "agreed news behind keeps",
                Push,
            ),
            (
                "the agent drops a reviewer's",
                "agreed news behind",
                TakeTip,
            ),
            ("the agent replaces a reviewer's", "agreed news", Merge),
            ("a reviewer commits", "behind", TakeTip),
            ("a reviewer rebases", "keeps", TakeTip),
            ("a reviewer drops a commit", "ahead keeps", TakeTip),
            ("both commit", "news", Merge),
            (
                "a reviewer amends while the agent commits",
                "news keeps",
                Merge,
            ),
            ("the agent merges a reviewer's", "news ahead keeps", Push),
            ("the branch of a merged pull request", "news finished", Push),
            (
                "the agent amends the user's branch",
                "agreed news keeps own",
                Merge,
            ),
        ] {
            assert_eq!(next_push(divergence(facts)), expected, "{case}");
        }
    }
}
