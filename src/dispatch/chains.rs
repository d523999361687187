//! Whether a task may start before its blockers are closed, or on a branch that exists.

use std::collections::HashMap;

use crew_protocol::Task;
use crew_run::{Blockers, TaskId};

use crate::{FleetView, Listing, Situation, Skip};

/// The branches of tasks that may have no record yet, by repo and name.
pub type GivenBranches = HashMap<(String, String), TaskId>;

impl Situation<'_> {
    /// The blockers on whose work the task would begin. A branch of the user's is never restacked, so
    /// a task that continues one has none.
    pub(crate) fn blockers_to_stack_on(&self, task: &Task, listing: &Listing) -> Blockers {
        match self.stack_dependents && task.branch.is_none() {
            true => Blockers::of(&listing.source, task),
            false => Blockers::default(),
        }
    }

    /// Why a blocked task waits, unless all of `blockers` have been delivered here.
    pub(crate) fn why_blocked(
        &self,
        task: &Task,
        blockers: &[TaskId],
        fleet: &FleetView,
    ) -> Option<Skip> {
        if blockers.is_empty() {
            return task.blocked.then(|| blocked(task));
        }
        let elsewhere = |it: &TaskId| {
            fleet
                .holders()
                .get(it)
                .filter(|it| it.released_at.is_none())
        };
        let is_delivered = |it: &&TaskId| {
            let run = self
                .runs
                .get(*it)
                .filter(|run| run.lease_lost_to().is_none());
            run.is_some_and(|run| run.is_delivered())
        };
        let next = blockers.iter().find(|it| !is_delivered(it))?;
        Some(Skip::ineligible(match elsewhere(next) {
            Some(holder) => format!(
                "blocked: it builds on {next}, which is on {}; it starts there, or anywhere once that has landed",
                holder.machine
            ),
            None => format!("blocked: it waits until {next} is delivered here, or closed"),
        }))
    }

    /// Two tasks on one branch would overwrite each other's commits.
    pub(crate) fn why_not_continue(
        &self,
        id: &TaskId,
        branch: &str,
        repos: &[String],
        given: &GivenBranches,
    ) -> Option<Skip> {
        repos.iter().find_map(|repo| {
            let mut runs = self
                .runs
                .values()
                .filter(|run| run.branch.as_deref() == Some(branch));
            let holder = runs.find(|run| {
                let has_worktree = run.worktrees.iter().any(|it| it.repo == *repo);
                run.task_id != *id && (has_worktree || (run.is_live() && run.repos.contains(repo)))
            });
            let holder =
                (holder.map(|run| &run.task_id)).or(given.get(&(repo.clone(), branch.to_owned())));
            let in_use = holder.map(|holder| {
                format!(
                    "{holder} has the branch {branch} of {repo}, until it is closed or cleaned up"
                )
            });
            (self.surroundings.branch_problem(repo, branch).or(in_use)).map(Skip::ineligible)
        })
    }
}

pub(crate) fn blocked(task: &Task) -> Skip {
    match &task.blocked_reason {
        Some(reason) => Skip::ineligible(format!("blocked: {reason}")),
        None => Skip::ineligible("blocked"),
    }
}
