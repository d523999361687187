//! Whether a task's work is on the default branch: by a merge, a squash or a rebase, and whatever
//! has been done to those lines since.

use std::collections::BTreeSet;

use super::merging::Work;
use crate::store::publication::BRIEF_FETCH;
use crate::{Error, Workspaces, Worktree, git};

/// Each takes a trial merge. Work is mostly merged soon, so the oldest are tried.
const MOST_CANDIDATES: usize = 100;
/// The history is searched by this many of the changed paths. A trial merge checks them all.
const MOST_PATHS: usize = 200;

impl Workspaces {
    /// The first commit up to `tip` that has the work.
    pub fn find_merge(
        &self,
        repo: &Worktree,
        work: &Work,
        tip: &str,
    ) -> Result<Option<String>, Error> {
        if self.contains(repo, tip, &work.head)? {
            return Ok(Some(work.head.clone()));
        }
        // Undoing part of a base adds nothing to a commit that never had that base. So only commits
        // from the one that has the base count. That may have come in alone, or with this work.
        let mut since = self.merge_base(repo, &work.base, &[tip])?;
        if let Some(fork) = since.clone().filter(|fork| *fork != work.base) {
            let find = |head: &String| {
                let (base, head) = (fork.clone(), head.clone());
                self.search(repo, &Work { base, head }, &fork, tip)
            };
            since = find(&work.base)?.map_or_else(|| find(&work.head), |it| Ok(Some(it)))?;
        }
        since.map_or(Ok(None), |since| self.search(repo, work, &since, tip))
    }

    /// The first commit from `since` to `tip` to which the work adds nothing.
    fn search(
        &self,
        repo: &Worktree,
        work: &Work,
        since: &str,
        tip: &str,
    ) -> Result<Option<String>, Error> {
        let mut paths = self.paths_of(repo, work)?;
        paths.truncate(MOST_PATHS);
        if paths.is_empty() {
            return Ok(None);
        }
        let before = if since == work.base {
            since.to_owned()
        } else {
            format!("{since}^@")
        };
        let log = (self.git(&repo.clone).variable("GIT_LITERAL_PATHSPECS", "1"))
            .arguments(["-c", "log.follow=false", "log", "-z", "--reverse"])
            .arguments(["--first-parent", "--name-only", "--no-renames"])
            .arguments(["--format=%x00/%H", tip, "--not", &before, "--"])
            .arguments(paths.iter().map(|it| git::path(it)));
        let log = self.host(&format!("search the history of {}", repo.repo), log)?;
        for commit in candidates(&log, &paths).into_iter().take(MOST_CANDIDATES) {
            if self.apply(repo, work, &commit)? == Ok(self.tree_of(repo, &commit)?)
                && self.contains(repo, &commit, since)?
            {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }

    /// Whether `head` has what `commit` adds to the default branch, as that commit or as copies.
    pub fn has_work_of(&self, repo: &Worktree, head: &str, commit: &str) -> Result<bool, Error> {
        if self.parse_revision(repo, commit)?.is_none() {
            return Ok(false);
        }
        let tip = self
            .default_tip(repo)?
            .unwrap_or(repo.trusted_commit().to_owned());
        let base = self.merge_base(repo, commit, &[&tip])?.unwrap_or(tip);
        let work = Work {
            base,
            head: commit.to_owned(),
        };
        Ok(work.base != commit && self.find_merge(repo, &work, head)?.is_some())
    }

    /// Whether `commit` is in the history of `tip`. It need not be in the clone any more.
    pub fn has_commit(&self, repo: &Worktree, tip: &str, commit: &str) -> Result<bool, Error> {
        Ok(self.parse_revision(repo, commit)?.is_some() && self.contains(repo, tip, commit)?)
    }

    /// A renamed file counts under both names.
    pub(crate) fn paths_of(&self, repo: &Worktree, work: &Work) -> Result<Vec<Vec<u8>>, Error> {
        let list = (self.git(&repo.clone))
            .arguments(["diff-tree", "-r", "-z", "--name-only", "--no-renames"])
            .arguments([&work.base, &work.head, "--"]);
        let listed = self.host(&format!("list the changes in {}", repo.repo), list)?;
        Ok(git::entries(&listed).map(Vec::from).collect())
    }

    /// Brings [`Self::default_tip`] up to date, if the worktree follows a remote.
    pub fn fetch_briefly(&self, worktree: &Worktree) -> Result<(), Error> {
        match &worktree.default_reference {
            Some(name) if name.starts_with("refs/remotes/") => {
                self.fetch(worktree, &worktree.default_branch, BRIEF_FETCH)
            }
            _ => Ok(()),
        }
    }
}

/// The commits of the log from the one by which every path has been changed. In the log, a commit
/// begins with a slash, as no path does.
fn candidates(log: &[u8], paths: &[Vec<u8>]) -> Vec<String> {
    let mut unchanged = BTreeSet::from_iter(paths.iter().map(Vec::as_slice));
    let mut commits = Vec::new();
    for entry in git::entries(log) {
        match entry.strip_prefix(b"/") {
            Some(commit) if unchanged.is_empty() => commits.push(git::text(commit)),
            Some(commit) => commits = vec![git::text(commit)],
            None => drop(unchanged.remove(entry.strip_prefix(b"\n").unwrap_or(entry))),
        }
    }
    commits.retain(|_| unchanged.is_empty());
    commits
}
