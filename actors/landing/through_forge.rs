//! Landing in a repo that is on a forge: the forge merges the pull request, in place of a push.

use crew_config::LandingMethod;
use crew_context::OnForge;
use crew_durable::fault_point;
use crew_landing::{Hindrance, Obstacle, Pushed, hindrance};
use crew_protocol::{MergeRequest, MergeResult};

use super::message::Occasion;
use super::steps::{Candidate, Steps};
use crate::results::Record;
use crate::run::message::{JobRequest, Tending};
use crate::supervision::blocking;

impl Steps<'_> {
    /// Notes which of the run's repos are on forges, and returns whether any is.
    pub(super) async fn find_forges(&mut self, record: &Record) -> Result<bool, Obstacle> {
        let (context, worktrees) = (self.context.clone(), record.worktrees.clone());
        let found = blocking(move || context.on_forges(&worktrees)).await;
        let found = found.map_err(Obstacle::Trouble)?;
        let is_on_any = !found.is_empty();
        (self.forges).extend(found.into_iter().map(|it| (it.worktree.repo.clone(), it)));
        Ok(is_on_any)
    }

    /// The run, once its pull requests have been seen to.
    pub(super) async fn with_pull_requests(&self, before: &Record) -> Result<Record, Obstacle> {
        let tending = match self.occasion {
            Occasion::Named => Tending::NamedLanding,
            _ => Tending::Delivery,
        };
        let request = JobRequest::TendPullRequests(tending);
        let tended = self.peers.runs.tend(&before.slug, request, &self.context);
        tended
            .await
            .map_err(|failure| Obstacle::Trouble(failure.text()))?;
        let now = self
            .peers
            .published
            .board()
            .runs
            .get(&before.task_id)
            .cloned();
        let now = (now.filter(|it| it.run_id == before.run_id))
            .ok_or(Obstacle::Withdrawn(crew_landing::Withdrawal::Changed))?;
        let taken_in = |record: &Record, repo| record.remote_branch(repo).times_taken_in;
        match (now.forge.repos.keys()).find(|repo| taken_in(&now, repo) != taken_in(before, repo)) {
            Some(repo) => Err(obstacle(repo, Hindrance::NewCommits)),
            None => Ok(now),
        }
    }

    /// Fails unless each part that a forge has yet to merge may be merged.
    pub(super) fn require_mergeable(
        &self,
        Candidate { record, parts }: &Candidate,
    ) -> Result<(), Obstacle> {
        for worktree in parts.iter().map(|it| &it.worktree) {
            let repo = &worktree.repo;
            if !self.forges.contains_key(repo) || record.has_landed_in(repo) {
                continue;
            }
            let delay = record.forge.repos.get(repo).and_then(|it| it.delay.clone());
            let found = match (record.pull_request(repo), delay.filter(|_| !self.dry_run)) {
                (_, Some(delay)) => Some(Hindrance::Missing(delay.message)),
                (Some(it), None)
                    if it.merge_commit.is_some()
                        && !self.dry_run
                        && !record.is_in_pull_request(repo) =>
                {
                    Some(Hindrance::Missing(
                        "it was merged before its last commits reached it".into(),
                    ))
                }
                (Some(it), None) => hindrance(
                    it,
                    &worktree.default_branch,
                    self.occasion == Occasion::Named,
                ),
                // The work is merged already, as the queue will find, or this is a dry run.
                (None, None) => None,
            };
            found.map_or(Ok(()), |it| Err(obstacle(repo, it)))?;
        }
        Ok(())
    }

    /// A forge merges one task at a time, so that task is the only candidate.
    pub(super) async fn merge(
        &mut self,
        place: OnForge,
        combined: &str,
    ) -> Result<Pushed, Obstacle> {
        let repo = &place.worktree.repo;
        let found = self
            .candidates
            .values()
            .find_map(|Candidate { record, parts }| {
                let part = parts.iter().find(|it| it.worktree.repo == *repo)?;
                Some((record.pull_request(repo)?.number, part.work.head.clone()))
            });
        let missing = || obstacle(repo, Hindrance::Missing("none has been opened".into()));
        let (number, commit) = found.ok_or_else(missing)?;
        // A forge merges into whatever the branch has, and only this tip was verified.
        let verified = self.targets[repo].repo.base_commit.clone();
        if self.refresh_target(repo).await.map_err(Obstacle::Trouble)? != verified {
            return Ok(Pushed::BranchMoved);
        }
        let (worktree, head, combined) =
            (place.worktree.clone(), commit.clone(), combined.to_owned());
        let is_same = self.in_git(move |it| it.merges_to(&worktree, [&verified, &head], &combined));
        if !is_same.await.map_err(Obstacle::Trouble)? {
            return Err(obstacle(repo, Hindrance::Outdated));
        }
        let method = match self.context.landing(repo).method {
            LandingMethod::Squash => "squash",
            LandingMethod::Rebase => "rebase",
            LandingMethod::Merge => "merge",
        };
        let request = MergeRequest {
            repository: place.repository.clone(),
            number,
            commit,
            base: place.worktree.default_branch.clone(),
            method: method.into(),
        };
        let merged = self
            .peers
            .sources
            .merge(&self.context, &place.forge, request);
        let merged = merged.await.map_err(|it| Obstacle::Trouble(it.message))?;
        fault_point("forge.merged");
        match merged {
            MergeResult::Rejected { reason } => Err(obstacle(repo, Hindrance::Rejected(reason))),
            MergeResult::Merged { commit } => {
                // If this fails, the next poll fetches it for the dependents.
                let _ = self.refresh_target(repo).await;
                Ok(Pushed::As(commit))
            }
        }
    }
}

fn obstacle(repo: &str, hindrance: Hindrance) -> Obstacle {
    let repo = repo.to_owned();
    Obstacle::PullRequest { repo, hindrance }
}
