//! Three-way merges of a clone's commits. No worktree and no reference is touched. Needs git 2.38.

use crate::{Error, Workspaces, Worktree, git};

/// A tree or a commit, or else the files that conflict.
pub type Merged = Result<String, Vec<String>>;

/// A task's own change: what `head` has beyond `base`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub base: String,
    pub head: String,
}

impl Workspaces {
    /// The tree of a merge of the two commits.
    pub(super) fn merge(&self, repo: &Worktree, ours: &str, theirs: &str) -> Result<Merged, Error> {
        let action = format!("try a merge in {}", repo.repo);
        // Run from the clone, so that only the user's own attributes can choose a merge driver.
        let merge = (self.git(&repo.clone))
            .arguments(["merge-tree", "--write-tree", "--name-only", "--no-messages"])
            .arguments(["-z", "--allow-unrelated-histories", "--", ours, theirs]);
        let output = self.attempt(&action, merge)?;
        let has_conflict = output.status.code() == Some(1) && !output.stdout.is_empty();
        let printed = match has_conflict {
            true => output.stdout,
            false => git::succeeded(&action, output)?,
        };
        let mut entries = git::entries(&printed).map(git::text);
        let tree = entries.next().unwrap_or_default();
        Ok(if has_conflict {
            Err(entries.collect())
        } else {
            Ok(tree)
        })
    }

    /// The tree of `onto` with the work added, and with nothing else of the work's history.
    pub(super) fn apply(&self, repo: &Worktree, work: &Work, onto: &str) -> Result<Merged, Error> {
        // `merge-tree --merge-base` needs git 2.40. Stand-ins on top of the base do the same.
        let stand_in = |commit| {
            self.commit_as_crew(
                repo,
                &format!("{commit}^{{tree}}"),
                &[&work.base],
                "@0 +0000",
            )
        };
        self.merge(repo, &stand_in(onto)?, &stand_in(&work.head)?)
    }

    /// The same arguments give the same commit.
    pub(super) fn commit_as_crew(
        &self,
        repo: &Worktree,
        tree: &str,
        parents: &[&str],
        date: &str,
    ) -> Result<String, Error> {
        let mut commit = (self.git(&repo.clone))
            .arguments([
                "commit-tree",
                "--no-gpg-sign",
                "-m",
                "Join the work that a task builds on",
                tree,
            ])
            .arguments(parents.iter().flat_map(|parent| ["-p", parent]));
        for role in ["AUTHOR", "COMMITTER"] {
            for (field, value) in [
                ("NAME", "crew"),
                ("EMAIL", "crew@localhost"),
                ("DATE", date),
            ] {
                commit = commit.variable(format!("GIT_{role}_{field}"), value);
            }
        }
        Ok(git::text(
            &self.host(&format!("join commits in {}", repo.repo), commit)?,
        ))
    }

    pub(super) fn tree_of(&self, repo: &Worktree, commit: &str) -> Result<String, Error> {
        let query = (self.git(&repo.clone)).arguments([
            "rev-parse",
            "--verify",
            &format!("{commit}^{{tree}}"),
        ]);
        Ok(git::text(
            &self.host(&format!("read a commit of {}", repo.repo), query)?,
        ))
    }

    /// The files in which the task's commit `head` would conflict with the commit `other`. If the
    /// worktree is stacked, its blockers' conflicts are not its own.
    pub fn forecast_conflicts(
        &self,
        worktree: &Worktree,
        head: &str,
        other: &str,
    ) -> Result<Vec<String>, Error> {
        let mut files = self.merge(worktree, head, other)?.err().unwrap_or_default();
        if worktree.stack.is_some() && !files.is_empty() {
            let own = self.apply(worktree, &self.work(worktree, head)?, other)?;
            files.retain(|file| own.as_ref().is_err_and(|own| own.contains(file)));
        }
        Ok(files)
    }

    /// The task's own change up to `head`. What a rebase or a merge has brought from the default
    /// branch or from a blocker is not part of it.
    pub fn work(&self, worktree: &Worktree, head: &str) -> Result<Work, Error> {
        let base = match worktree.restack() {
            Some(it) if self.has_moved_base(worktree, head, &worktree.base_commit, &it.base)? => {
                &it.base
            }
            _ => &worktree.base_commit,
        };
        self.work_since(worktree, head, base)
    }

    /// What the task had at its commit `earlier`, as a tree on the base that `now` has. A diff from
    /// there leaves out whatever a rebase or a merge has brought since, unless that conflicts.
    pub fn earlier_work(
        &self,
        worktree: &Worktree,
        earlier: &Work,
        now: &Work,
    ) -> Result<String, Error> {
        if earlier.base == now.base {
            return Ok(earlier.head.clone());
        }
        Ok((self.apply(worktree, earlier, &now.base)?).unwrap_or(earlier.head.clone()))
    }

    /// The change up to `head` from `base`, or from wherever `head` has taken the default branch since.
    pub fn work_since(&self, worktree: &Worktree, head: &str, base: &str) -> Result<Work, Error> {
        let query = (self
            .git(&worktree.clone)
            .arguments(["merge-base", "--all", head, base]))
        .arguments(self.default_tip(worktree)?);
        let forks = self.ask(&format!("compare commits in {}", worktree.repo), query)?;
        let mut forks = Vec::from_iter(forks.iter().flat_map(|it| it.lines()).map(String::from));
        // A dependent that has merged the default branch has left both that and its blockers.
        let fork = match forks.len() {
            0 | 1 => forks.pop(),
            _ => self.join(worktree, &forks)?.ok(),
        };
        let (base, head) = (fork.unwrap_or(base.to_owned()), head.to_owned());
        Ok(Work { base, head })
    }

    /// Whether `head` has gone from the base `old` to `new`. If `new` only drops commits of `old`,
    /// having it is not enough.
    pub fn has_moved_base(
        &self,
        repo: &Worktree,
        head: &str,
        old: &str,
        new: &str,
    ) -> Result<bool, Error> {
        Ok(self.has_commit(repo, head, new)?
            && !(self.contains(repo, old, new)? && self.contains(repo, head, old)?))
    }

    /// As of the clone's last fetch.
    pub fn default_tip(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        (worktree.default_reference.as_ref()).map_or(Ok(None), |name| self.resolve(worktree, name))
    }
}
