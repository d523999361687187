//! What crew wants a run's pull request to target and to say, and what it needs a person for.

use crew_protocol::{Description, Outcome, PullRequestState};
use crew_run::{MOST_ROUNDS, PullRequest, RunRecord};
use crew_workspace::{Error, Workspaces, Worktree};
use sha2::{Digest, Sha256};

use crate::delivered::delivered_commit;
use crate::{Chains, Need};

/// The branch that a pull request is to target.
pub struct Base {
    /// It is an error if the blocker that it builds on has no open pull request.
    pub branch: Result<String, String>,
    /// The addresses of those blockers' pull requests.
    pub builds_on: Vec<String>,
}

/// The commit that a pull request is to have, from the moment that the delivery is decided.
pub fn commit_to_push(
    workspaces: &Workspaces,
    record: &RunRecord,
    worktree: &Worktree,
) -> Result<Option<String>, Error> {
    let decided = (record.completion.as_ref()).filter(|it| it.outcome == Outcome::Delivered);
    let commit = match decided.and_then(|it| it.commits.get(&worktree.repo)) {
        Some(commit) => Some(commit.clone()),
        None => delivered_commit(workspaces, record, worktree)?,
    };
    Ok(commit.filter(|it| *it != worktree.base_commit))
}

/// With several unmerged blockers, no one branch has them all, so it is the default branch.
pub fn base(chains: &Chains, worktree: &Worktree) -> Result<Base, Error> {
    let (mut branches, mut builds_on, mut missing) = (Vec::new(), Vec::new(), None);
    for (task, blocker) in chains.unmerged_blockers(worktree)? {
        let blocker = blocker.filter(|it| it.removal().is_none());
        let theirs = blocker
            .as_ref()
            .and_then(|it| it.pull_request(&worktree.repo));
        match (theirs, blocker.as_ref().and_then(|it| it.branch.clone())) {
            (Some(theirs), Some(branch)) if theirs.is_open() => {
                branches.push(branch);
                builds_on.push(theirs.url.clone());
            }
            _ => {
                missing = Some(format!(
                    "it builds on {task}, which has no open pull request"
                ))
            }
        }
    }
    let branch = match <[String; 1]>::try_from(branches) {
        Ok([only]) => only,
        Err(_) => worktree.default_branch.clone(),
    };
    let branch = missing.map_or(Ok(branch), Err);
    Ok(Base { branch, builds_on })
}

/// With a digest, by which crew knows whether the forge has it already.
pub fn description(
    record: &RunRecord,
    repo: &str,
    builds_on: Vec<String>,
) -> (Description, String) {
    let first_run = record
        .pull_request(repo)
        .map_or(&record.run_id, |it| &it.first_run);
    let earlier = &record.earlier_runs;
    let since = match earlier.iter().position(|it| it.run_id == *first_run) {
        None if *first_run == record.run_id => earlier.len(),
        since => since.unwrap_or(0),
    };
    let completions = earlier[since..].iter().flat_map(|it| &it.completion);
    let deliveries = completions
        .chain(&record.completion)
        .filter(|it| it.outcome == Outcome::Delivered);
    let others = record.pull_requests().filter(|(other, _)| *other != repo);
    let description = Description {
        task_id: record.task_id.0.clone(),
        task_url: record.url.clone(),
        summaries: deliveries.filter_map(|it| it.message.clone()).collect(),
        verification: Vec::from_iter(
            record
                .verification
                .iter()
                .filter(|it| it.repo == repo)
                .cloned(),
        ),
        waiver: record.waiver.clone(),
        related: others.map(|(_, it)| it.url.clone()).collect(),
        builds_on,
    };
    let digest = Sha256::digest(serde_json::json!(description).to_string());
    (description, format!("{digest:.16x}"))
}

/// For a run that is delivered and not merged.
pub(crate) fn needs(record: &RunRecord) -> Vec<Need> {
    let (task, mut needs) = (record.task_id.quoted(), Vec::new());
    let resume = format!("crew resume {task} --message TEXT");
    for (repo, on_forge) in &record.forge.repos {
        let delay = on_forge.delay.as_ref().filter(|it| it.is_lasting());
        if let Some(delay) = delay.filter(|_| !record.is_in_pull_request(repo)) {
            needs.push(Need {
                kind: "not-pushed",
                message: format!("no pull request has its work in {repo}: {}", delay.message),
                hint: "crew source doctor".into(),
                occasion: repo.clone(),
            });
        }
        if let Some(PullRequest {
            state: PullRequestState::Closed,
            url,
            closed_in,
            ..
        }) = &on_forge.pull_request
            && (closed_in.as_ref() == Some(&record.run_id) || on_forge.delay.is_none())
        {
            needs.push(Need {
                kind: "pull-request-closed",
                message: format!("{url} was closed without a merge; reopen it, have the agent try again, or clean up"),
                hint: resume.clone(),
                occasion: url.clone(),
            });
        }
    }
    if record.forge.is_feedback_held {
        let (why, hint) = match record.workflow() {
            Some(_) => (
                "a workflow cannot be reopened; answer it on the forge, or add a task for it"
                    .into(),
                format!("crew land {task}"),
            ),
            None if record.takes_no_more_messages() => ("it takes no more messages".into(), resume),
            None if record.forge.rounds < MOST_ROUNDS => (
                "its agent has delivered again without mending it".into(),
                resume,
            ),
            None => (
                format!("its agent has had {MOST_ROUNDS} rounds with no person's word"),
                resume,
            ),
        };
        needs.push(Need {
            kind: "feedback-limit",
            message: format!(
                "its pull request has feedback that crew does not pass on, because {why}"
            ),
            hint,
            occasion: String::new(),
        });
    }
    needs
}
