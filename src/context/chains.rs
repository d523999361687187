//! What a task's blockers have delivered: what it starts on, what it follows, and what it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crew_dispatch::Runs;
use crew_run::{RunRecord, Slug, Store, TaskId};
use crew_types::BlockerCommits;
use crew_workspace::{Error, Foundation, Workspaces, Worktree};

use crate::delivered::{Part, delivered_commit, is_merged, parts};

pub struct Chains<'a> {
    pub workspaces: &'a Workspaces,
    pub store: &'a Store,
    pub runs: &'a Runs,
}

/// With its run, unless nothing is left of that.
type Blocker = (TaskId, Option<Arc<RunRecord>>);

/// What a blocker gives its dependents in one repo.
enum Contribution {
    Nothing,
    /// With its delivered commit.
    Unmerged(String),
    /// With the commit of the default branch that has it.
    Merged(String),
}

impl Chains<'_> {
    /// A blocker is often reaped as soon as it has landed, so its archive counts too.
    fn record(&self, task: &TaskId) -> Option<Arc<RunRecord>> {
        let archived = || {
            let slugs = Slug::possible(task);
            let mut archives = slugs.iter().flat_map(|slug| self.store.archives(slug));
            archives
                .find(|it| it.record.task_id == *task)
                .map(|it| Arc::new(it.record))
        };
        self.runs.get(task).cloned().or_else(archived)
    }

    /// What the task's last workspace knew of the branch on the remote, before it was cleaned up.
    pub fn archived_branch(&self, record: &RunRecord, repo: &str) -> crew_run::RemoteBranch {
        let mut archives = self.store.archives(&record.slug).map(|it| it.record);
        let last =
            archives.find(|it| it.branch == record.branch && it.forge.repos.contains_key(repo));
        last.map(|it| it.remote_branch(repo)).unwrap_or_default()
    }

    /// By repo, what a task with these blockers begins on.
    pub fn foundations(
        &self,
        open: &[TaskId],
        closed: &[TaskId],
    ) -> Result<BTreeMap<String, Foundation>, Error> {
        let mut foundations = BTreeMap::<String, Foundation>::new();
        // A blocker's commit has its own blockers' work, except in the repos that it lacks.
        let mut next = Vec::from_iter(open.iter().map(|it| (it.clone(), BTreeSet::new())));
        let mut seen = BTreeSet::new();
        while let Some((task, mut covered)) = next.pop() {
            let Some(record) = self
                .record(&task)
                .filter(|_| seen.insert((task.clone(), covered.clone())))
            else {
                continue;
            };
            for worktree in record
                .worktrees
                .iter()
                .filter(|it| covered.insert(it.repo.clone()))
            {
                let foundation = foundations.entry(worktree.repo.clone()).or_default();
                match self.contribution(&record, worktree)? {
                    Contribution::Merged(commit) => foundation.merged.push(commit),
                    Contribution::Unmerged(commit) if record.is_delivered() => {
                        drop(foundation.blockers.insert(task.0.clone(), commit))
                    }
                    _ => foundation.wants_default_tip = true,
                }
            }
            next.extend(
                record
                    .blockers
                    .iter()
                    .map(|it| (it.clone(), covered.clone())),
            );
        }
        foundations.retain(|_, it| !it.blockers.is_empty());
        for (repo, foundation) in &mut foundations {
            for record in closed.iter().map(|it| self.record(it)) {
                let worktree = record
                    .iter()
                    .flat_map(|it| &it.worktrees)
                    .find(|it| it.repo == *repo);
                match record
                    .as_ref()
                    .zip(worktree)
                    .map(|(it, worktree)| self.contribution(it, worktree))
                    .transpose()?
                {
                    Some(Contribution::Merged(commit)) => foundation.merged.push(commit),
                    _ => foundation.wants_default_tip = true,
                }
            }
        }
        Ok(foundations)
    }

    fn contribution(&self, record: &RunRecord, worktree: &Worktree) -> Result<Contribution, Error> {
        let commit = delivered_commit(self.workspaces, record, worktree)?;
        let Some(commit) =
            commit.filter(|it| *it != worktree.base_commit || worktree.stack.is_some())
        else {
            return Ok(Contribution::Nothing);
        };
        let landed = self.landing_commit(record, worktree, &commit)?;
        Ok(landed.map_or(Contribution::Unmerged(commit), Contribution::Merged))
    }

    /// Fails if the blockers' work cannot be joined in one of `repos`.
    pub fn require_joinable(
        &self,
        foundations: &BTreeMap<String, Foundation>,
        repos: &[String],
    ) -> Result<(), Error> {
        for (repo, foundation) in foundations {
            let mut worktrees = self.runs.values().flat_map(|it| &it.worktrees);
            if let Some(worktree) = worktrees.find(|it| it.repo == *repo && repos.contains(repo))
                && foundation.blockers.len() + foundation.merged.len() > 1
            {
                let worktree = self.workspaces.locate(worktree.clone());
                self.workspaces.join_foundation(&worktree, foundation)?;
            }
        }
        Ok(())
    }

    /// Where the blockers of a stacked worktree are now: each one's delivered commit, or the commit
    /// of the default branch that has it. `None` while one of them is itself behind.
    pub fn blocker_commits(&self, worktree: &Worktree) -> Result<Option<BlockerCommits>, Error> {
        let mut commits = BlockerCommits::new();
        for (task, recorded) in worktree.stack.iter().flat_map(|it| &it.blockers) {
            let mut commit = recorded.clone();
            if let Some(record) = self.record(&TaskId(task.clone()))
                && let Some(theirs) = record.worktrees.iter().find(|it| it.repo == worktree.repo)
            {
                commit = delivered_commit(self.workspaces, &record, theirs)?.unwrap_or(commit);
                match self.landing_commit(&record, theirs, &commit)? {
                    Some(landed) => commit = landed,
                    None if theirs.restack().is_some() && record.removal().is_none() => {
                        return Ok(None);
                    }
                    None => {}
                }
            }
            commits.insert(task.clone(), commit);
        }
        Ok(Some(commits))
    }

    /// The blockers whose work a stacked worktree has and the default branch lacks, with their runs.
    pub(crate) fn unmerged_blockers(&self, worktree: &Worktree) -> Result<Vec<Blocker>, Error> {
        let mut unmerged = Vec::new();
        for task in worktree.stack.iter().flat_map(|it| it.blockers.keys()) {
            let (task, mut is_merged) = (TaskId(task.clone()), false);
            let record = self.record(&task);
            if let Some(record) = &record
                && let Some(theirs) = record.worktrees.iter().find(|it| it.repo == worktree.repo)
            {
                is_merged = matches!(self.contribution(record, theirs)?, Contribution::Merged(_));
            }
            unmerged.extend((!is_merged).then_some((task, record)));
        }
        Ok(unmerged)
    }

    /// Nothing updates an archived record, so for one of those git is asked.
    fn landing_commit(
        &self,
        record: &RunRecord,
        worktree: &Worktree,
        commit: &str,
    ) -> Result<Option<String>, Error> {
        let recorded = record.landing.commit_with(&worktree.repo, commit);
        if recorded.is_some() || record.removal().is_none() {
            return Ok(recorded.cloned());
        }
        let parts = parts(self.workspaces, record)?;
        let part = parts.iter().find(|it| it.worktree.repo == worktree.repo);
        part.map_or(Ok(None), |part| part.merge(self.workspaces, record))
    }

    /// The run's blockers and theirs, nearest first.
    fn ancestors(&self, record: &RunRecord) -> Vec<TaskId> {
        let (mut ancestors, mut next) = (record.blockers.clone(), 0);
        while let Some(task) = ancestors.get(next).cloned() {
            for blocker in self.record(&task).iter().flat_map(|it| &it.blockers) {
                if !ancestors.contains(blocker) && *blocker != record.task_id {
                    ancestors.push(blocker.clone());
                }
            }
            next += 1;
        }
        ancestors
    }

    /// The blockers whose work must land before these parts, as the default branches were last fetched.
    pub fn unlanded_blockers(
        &self,
        record: &RunRecord,
        own: &[Part],
    ) -> Result<Vec<TaskId>, Error> {
        let mut unlanded = Vec::new();
        for task in self.ancestors(record).into_iter().rev() {
            let blocker = self.record(&task);
            if let Some(blocker) = &blocker
                && is_merged(self.workspaces, blocker)?
            {
                continue;
            }
            let is_next = match &blocker {
                Some(it) if it.is_delivered() && !it.task_terminal => {
                    !parts(self.workspaces, it)?.is_empty()
                }
                // Its work will not land as things stand, which matters only if this work builds on it.
                _ => self.builds_on(own, &task, blocker.as_deref())?,
            };
            unlanded.extend(is_next.then_some(task));
        }
        Ok(unlanded)
    }

    fn builds_on(
        &self,
        own: &[Part],
        task: &TaskId,
        blocker: Option<&RunRecord>,
    ) -> Result<bool, Error> {
        for Part { worktree, work } in own {
            let Some(commit) = worktree
                .stack
                .as_ref()
                .and_then(|it| it.blockers.get(&task.0))
            else {
                continue;
            };
            if blocker.is_none_or(|it| it.landing.commit_with(&worktree.repo, commit).is_none())
                && self.workspaces.has_work_of(worktree, &work.head, commit)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Those of the closed blockers that have delivered work here which these new worktrees lack.
    pub fn missing(
        &self,
        closed_blockers: &[TaskId],
        worktrees: &[Worktree],
    ) -> Result<Vec<TaskId>, Error> {
        let mut missing = BTreeSet::new();
        for record in closed_blockers.iter().filter_map(|it| self.record(it)) {
            for part in parts(self.workspaces, &record)? {
                if let Some(worktree) = worktrees.iter().find(|it| it.repo == part.worktree.repo)
                    && let Some(head) = self.workspaces.observe(worktree)?.head
                    && part.merge_up_to(self.workspaces, &record, &head)?.is_none()
                {
                    missing.insert(record.task_id.clone());
                }
            }
        }
        Ok(missing.into_iter().collect())
    }
}
