//! The task branch on the remote, where reviewers may add to it.

use std::path::Path;

use super::merging::Merged;
use super::pushing::PUSH_TIMEOUT;
use crate::store::publication::BRIEF_FETCH;
use crate::{Error, Workspaces, Worktree, git};

impl Workspaces {
    /// The address of the configured remote without any credentials, if the clone has that remote.
    pub fn remote_url(&self, clone: &Path) -> Result<Option<String>, Error> {
        let remote = &self.settings.remote;
        let action = format!("find the remote of {}", clone.display());
        let query = self
            .git(clone)
            .arguments(["remote", "get-url", "--", remote]);
        let output = self.attempt(&action, query)?;
        if output.status.code() == Some(2) {
            return Ok(None);
        }
        let url = git::text(&git::succeeded(&action, output)?);
        Ok(Some(git::without_credentials(&url)))
    }

    /// Fetches the branch, if the remote has it, and returns its tip.
    pub fn fetch_branch(&self, repo: &Worktree, branch: &str) -> Result<Option<String>, Error> {
        let (remote, reference) = (&self.settings.remote, format!("refs/heads/{branch}"));
        let query = (self.git(&repo.clone).timeout(BRIEF_FETCH)).arguments([
            "ls-remote",
            "--",
            remote,
            &reference,
        ]);
        let listed = git::text(&self.host(&format!("ask {remote} for {branch}"), query)?);
        if !listed
            .lines()
            .any(|line| line.ends_with(&format!("\t{reference}")))
        {
            return Ok(None);
        }
        self.fetch(repo, branch, PUSH_TIMEOUT)?;
        self.resolve(repo, &format!("refs/remotes/{remote}/{branch}"))
    }

    /// It fails unless the remote still has the branch at `tip`, or still lacks it.
    pub fn push_branch(
        &self,
        repo: &Worktree,
        branch: &str,
        commit: &str,
        tip: Option<&str>,
    ) -> Result<(), Error> {
        match self.push_to_remote(repo, commit, branch, Some(tip.unwrap_or_default()))? {
            None => Ok(()),
            Some(cause) => Err(Error::Git {
                action: format!("push {branch} of {}", repo.repo),
                cause,
            }),
        }
    }

    /// The author, date and subject of each commit that `head` adds to the default branch and to the
    /// task's base, apart from merges. A rebase keeps these.
    pub fn commit_marks(&self, repo: &Worktree, head: &str) -> Result<Vec<String>, Error> {
        let log = (self.git(&repo.clone))
            .arguments(["log", "--no-merges", "-z", "--format=%ae %at %s", head])
            .arguments(["--not", &repo.base_commit])
            .arguments(self.default_tip(repo)?)
            .argument("--");
        let listed = self.host(&format!("list commits in {}", repo.repo), log)?;
        Ok(git::entries(&listed).map(git::text).collect())
    }

    /// A merge of the remote's `tip` into `head`, by the user. Nothing is moved.
    pub fn merge_remote_tip(
        &self,
        repo: &Worktree,
        head: &str,
        tip: &str,
    ) -> Result<Merged, Error> {
        let tree = match self.merge(repo, head, tip)? {
            Ok(tree) => tree,
            conflict => return Ok(conflict),
        };
        let commit = (self.git(&repo.clone))
            .arguments(["commit-tree", "--no-gpg-sign", &tree, "-p", head, "-p", tip])
            .arguments([
                "-m",
                "Merge the commits that were added to the pull request",
            ]);
        let commit = self.host(&format!("make a commit in {}", repo.repo), commit)?;
        Ok(Ok(git::text(&commit)))
    }

    /// As [`Self::move_task_branch`], to a commit that has a reviewer's.
    pub fn take_in(&self, worktree: &Worktree, commit: &str) -> Result<(), Error> {
        self.take_commit(worktree, commit, "take in the pull request's commits")
    }
}
