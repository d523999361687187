//! The base of a dependent's worktree, and moving its branch to a new one.

use crew_types::{BlockerCommits, Stack};

use super::combining::Recipe;
use super::merging::{Merged, Work};
use crate::archive::git_data;
use crate::git::registration;
use crate::store::Held;
use crate::{Error, Workspaces, Worktree, git};

/// What a new worktree is to begin on, instead of the default branch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Foundation {
    pub blockers: BlockerCommits,
    /// The commits of the default branch that have its other blockers' work.
    pub merged: Vec<String>,
    /// Of some blocker, crew knows only that the default branch may have its work.
    pub wants_default_tip: bool,
}

impl Workspaces {
    /// A commit that has all of `commits`: one of them, or else their merge, which is always the same.
    pub fn join<'a>(
        &self,
        repo: &Worktree,
        commits: impl IntoIterator<Item = &'a String>,
    ) -> Result<Merged, Error> {
        let action = format!("join commits in {}", repo.repo);
        let git = self.git(&repo.clone);
        let reduce = git
            .clone()
            .arguments(["merge-base", "--independent"])
            .arguments(commits);
        let independent = git::text(&self.host(&action, reduce)?);
        let mut commits = Vec::from_iter(independent.lines());
        commits.sort_unstable();
        let mut joined = commits.pop().unwrap_or_default().to_owned();
        for commit in commits {
            let tree = match self.merge(repo, &joined, commit)? {
                Ok(tree) => tree,
                conflict => return Ok(conflict),
            };
            // Git's walks go wrong if a commit is older than its parents.
            let newest =
                git.clone()
                    .arguments(["log", "-1", "--format=@%ct +0000", &joined, commit, "--"]);
            let date = git::text(&self.host(&action, newest)?);
            joined = self.commit_as_crew(repo, &tree, &[&joined, commit], &date)?;
        }
        Ok(Ok(joined))
    }

    /// A conflict is an error here.
    pub fn join_foundation(
        &self,
        repo: &Worktree,
        foundation: &Foundation,
    ) -> Result<String, Error> {
        let conflict = |files| Error::BlockersConflict {
            repo: repo.repo.clone(),
            blockers: shlex::try_join(foundation.blockers.keys().map(String::as_str))
                .unwrap_or_default(),
            files,
        };
        let commits = foundation.blockers.values().chain(&foundation.merged);
        self.join(repo, commits)?.map_err(conflict)
    }

    /// Moves the base of a worktree that is yet to be made from the default branch's tip to its
    /// blockers. Returns a warning.
    pub(crate) fn stack_on(
        &self,
        worktree: &mut Worktree,
        foundation: &Foundation,
    ) -> Result<Option<String>, Error> {
        let (tip, blockers) = (worktree.base_commit.clone(), foundation.blockers.clone());
        let mut base = self.join_foundation(worktree, foundation)?;
        let (mut merged, mut warning) = (foundation.merged.clone(), None);
        if foundation.wants_default_tip {
            match self.join(worktree, blockers.values().chain(&merged).chain([&tip]))? {
                Ok(joined) => {
                    base = joined;
                    merged.push(tip.clone());
                }
                Err(files) => {
                    let (repo, branch, files) =
                        (&worktree.repo, &worktree.default_branch, files.join(", "));
                    warning = Some(format!(
                        "{repo} may lack the work of closed blockers, because the open ones conflict with {branch}: {files}"
                    ));
                }
            }
        }
        (worktree.base_commit, worktree.settings_commit) = (base, Some(tip));
        worktree.stack = Some(Box::new(Stack {
            blockers,
            merged,
            restack: None,
        }));
        Ok(warning)
    }

    /// Keeps the clone from pruning a base that the worktree's branch does not have yet.
    pub fn hold_next_base(&self, worktree: &Worktree, base: &str) -> Result<(), Error> {
        let reference = Held::NextBase.reference(worktree);
        self.update_references(worktree, &[format!("update {reference} {base}")])
    }

    pub fn release_next_base(&self, worktree: &Worktree) -> Result<(), Error> {
        self.delete_references(worktree, &Held::NextBase.reference(worktree))
    }

    /// Whether the clone's task branch has commits that `head` lacks, as after a person's review.
    pub fn has_other_commits(&self, worktree: &Worktree, head: &str) -> Result<bool, Error> {
        let (Some(tip), Some(_)) = (self.branch_tip(worktree)?, worktree.store()) else {
            return Ok(false);
        };
        // A branch that is only behind the task, because it is checked out, has nothing of a person's.
        let agreed = self.resolve(worktree, &Held::Published.reference(worktree))?;
        Ok(tip != head && Some(tip) != agreed)
    }

    /// The task's own commits up to `head`, on `base`. Uncommitted changes that would be in the way
    /// of that commit count as conflicts. Nothing is moved.
    pub fn rebase(
        &self,
        worktree: &Worktree,
        head: &str,
        base: &str,
        recipe: &Recipe,
    ) -> Result<Merged, Error> {
        let worktree = &self.locate(worktree.clone());
        let rebased = match self.combine(worktree, &self.work(worktree, head)?, base, recipe)? {
            Ok(rebased) => rebased,
            conflict => return Ok(conflict),
        };
        let change = Work {
            base: head.to_owned(),
            head: rebased,
        };
        let changed = self.paths_of(worktree, &change)?;
        let mut in_the_way = self.dirty_files(worktree)?;
        in_the_way.retain(|file| changed.iter().any(|path| git::path(path).starts_with(file)));
        Ok(if in_the_way.is_empty() {
            Ok(change.head)
        } else {
            Err(in_the_way)
        })
    }

    /// Moves the task branch and its files to `head`, with any uncommitted changes. No agent may be at work.
    pub fn move_task_branch(&self, worktree: &Worktree, head: &str) -> Result<(), Error> {
        self.take_commit(worktree, head, "restack the task branch")
    }

    /// Whether the worktree has the task branch checked out at `head`, and is in no rebase or merge.
    pub fn can_restack(&self, worktree: &Worktree, head: &str) -> Result<bool, Error> {
        Ok(registration::is_usable(worktree)
            && git_data::unfinished_operation(worktree).is_none()
            && self.head(worktree)? == (worktree.branch.clone(), Some(head.to_owned())))
    }
}
