//! What a run has delivered in each repo, whether that is still current, and whether it is merged.

use std::collections::BTreeMap;

use crew_landing::Staleness;
use crew_protocol::Outcome;
use crew_run::RunRecord;
use crew_types::RestackStep;
use crew_workspace::{Error, Work, Workspaces, Worktree};

/// A delivery's commits in one repo.
#[derive(Clone, Debug)]
pub struct Part {
    pub worktree: Worktree,
    pub work: Work,
}

/// `None` unless the run was delivered.
pub(crate) fn delivered_commit(
    workspaces: &Workspaces,
    record: &RunRecord,
    worktree: &Worktree,
) -> Result<Option<String>, Error> {
    if record.outcome() != Some(Outcome::Delivered) {
        return Ok(None);
    }
    let saved = (record.completion.as_ref()).and_then(|it| it.commits.get(&worktree.repo));
    match saved {
        Some(commit) => Ok(Some(commit.clone())),
        None if record.removal().is_some() => Ok(None),
        // An earlier release saved no commits.
        None => Ok(workspaces.observe(worktree)?.head),
    }
}

/// One for each repo in which the run has delivered commits.
pub fn parts(workspaces: &Workspaces, record: &RunRecord) -> Result<Vec<Part>, Error> {
    let mut parts = Vec::new();
    for worktree in record
        .worktrees
        .iter()
        .map(|it| workspaces.locate(it.clone()))
    {
        let head = delivered_commit(workspaces, record, &worktree)?;
        if let Some(head) = head.filter(|head| *head != worktree.base_commit) {
            parts.push(Part::of(workspaces, record, worktree, &head)?);
        }
    }
    Ok(parts)
}

pub fn staleness(workspaces: &Workspaces, record: &RunRecord) -> Result<Option<Staleness>, Error> {
    for worktree in record
        .worktrees
        .iter()
        .map(|it| workspaces.locate(it.clone()))
    {
        let (observed, repo) = (workspaces.observe(&worktree)?, worktree.repo.clone());
        let head = observed.head.unwrap_or_default();
        let restacked = RestackStep::Moving { head: head.clone() };
        let committed_at = observed.commits.first().map(|commit| commit.time);
        if record.has_moved(&repo, &head, committed_at)
            && worktree.restack().is_none_or(|it| it.step != restacked)
        {
            return Ok(Some(Staleness::WorktreeMoved(repo)));
        }
        if workspaces.has_other_commits(&worktree, &head)? {
            return Ok(Some(Staleness::BranchMoved(repo)));
        }
    }
    Ok(None)
}

/// Whether the run has delivered commits, and all are on the default branches as last fetched.
pub fn is_merged(workspaces: &Workspaces, record: &RunRecord) -> Result<bool, Error> {
    if record.is_merged() {
        return Ok(true);
    }
    let parts = parts(workspaces, record)?;
    for part in &parts {
        if part.merge(workspaces, record)?.is_none() {
            return Ok(false);
        }
    }
    Ok(!parts.is_empty())
}

/// Fetches each repo in which one of the runs has an unmerged delivery. Returns why any could not be.
pub fn fetch_for<'a>(
    workspaces: &Workspaces,
    records: impl Iterator<Item = &'a RunRecord>,
) -> Vec<String> {
    let unmerged = records.filter(|run| !run.is_merged());
    let worktrees =
        unmerged.flat_map(|run| run.worktrees.iter().filter(|it| run.has_delivered_in(it)));
    let repos = BTreeMap::from_iter(worktrees.map(|it| (&it.repo, it)));
    let failures = repos
        .into_values()
        .filter_map(|it| workspaces.fetch_briefly(it).err());
    failures.map(|error| error.to_string()).collect()
}

impl Part {
    pub fn of(
        workspaces: &Workspaces,
        record: &RunRecord,
        worktree: Worktree,
        head: &str,
    ) -> Result<Self, Error> {
        let mut work = workspaces.work(&worktree, head)?;
        // After a landing, only what a follow-up has changed is left to land.
        if let Some(landed) = record
            .landing
            .landed
            .get(&worktree.repo)
            .filter(|it| it.delivered != head)
            && let Some(tip) = workspaces.default_tip(&worktree)?
            && workspaces.has_commit(&worktree, &tip, &landed.commit)?
            && !workspaces.has_commit(&worktree, &work.base, &landed.commit)?
        {
            work = match workspaces.has_commit(&worktree, head, &landed.delivered)? {
                true => workspaces.work_since(&worktree, head, &landed.delivered)?,
                false => Work {
                    base: landed.delivered.clone(),
                    ..work
                },
            };
        }
        Ok(Self { worktree, work })
    }

    /// The command with which an agent brings this work up to `tip`, of the default branch. Only
    /// the task's own commits are rebased, and a branch of the user's is never rewritten.
    pub fn update_command(&self, tip: &str) -> String {
        match self.worktree.continues_branch {
            true => format!("git merge {tip:.12}"),
            false => format!("git rebase --onto {tip:.12} {:.12}", self.work.base),
        }
    }

    /// The commit of the default branch that has it, by the record or as last fetched.
    pub fn merge(
        &self,
        workspaces: &Workspaces,
        record: &RunRecord,
    ) -> Result<Option<String>, Error> {
        if let Some(commit) = (record.landing).commit_with(&self.worktree.repo, &self.work.head) {
            return Ok(Some(commit.clone()));
        }
        match workspaces.default_tip(&self.worktree)? {
            Some(tip) => self.merge_up_to(workspaces, record, &tip),
            None => Ok(None),
        }
    }

    /// The commit up to `tip` that has it. Only git's word counts, since the branch may have been reset.
    pub fn merge_up_to(
        &self,
        workspaces: &Workspaces,
        record: &RunRecord,
        tip: &str,
    ) -> Result<Option<String>, Error> {
        let known = record.landing.landed.values().chain(&record.landing.pushes);
        for it in known.filter(|it| it.repo == self.worktree.repo && it.delivered == self.work.head)
        {
            if workspaces.has_commit(&self.worktree, tip, &it.commit)? {
                return Ok(Some(it.commit.clone()));
            }
        }
        workspaces.find_merge(&self.worktree, &self.work, tip)
    }
}
