//! The task branch on the remote, where reviewers may add to it.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::merging::{Merged, Work};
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

    /// A mark for each commit that `head` adds to the default branch and to the task's base. A rebase
    /// keeps it, and an amendment does not. A merge has one only if it changes something of its own.
    pub fn commit_marks(&self, repo: &Worktree, head: &str) -> Result<Vec<String>, Error> {
        let log = (self.git(&repo.clone))
            .arguments(["log", "--format=%x00%ae %at %s", "--no-show-signature"])
            .arguments(["--patch", "--remerge-diff", "--binary", "--unified=0"])
            .arguments([
                "--no-color",
                "--no-ext-diff",
                "--no-textconv",
                "--no-renames",
            ])
            .arguments([head, "--not", &repo.base_commit])
            .arguments(self.default_tip(repo)?)
            .argument("--");
        let listed = self.host(&format!("list commits in {}", repo.repo), log)?;
        Ok(Vec::from_iter(git::entries(&listed).filter_map(mark)))
    }

    /// A merge into the work of `landed`, the copy of the task's earlier commits that a squash or a
    /// rebase has made. Without it, a forge takes those commits for new.
    pub fn merge_landed(
        &self,
        repo: &Worktree,
        work: &Work,
        landed: &str,
    ) -> Result<Option<String>, Error> {
        let message = "Merge the commits that have landed";
        let tree = self.apply(repo, work, landed)?.ok();
        (tree.map(|tree| self.commit_merge(repo, &tree, [&work.head, landed], message))).transpose()
    }

    /// Whether a plain merge of `head` into `tip`, as a forge makes it, has the files of `verified`.
    pub fn merges_to(
        &self,
        repo: &Worktree,
        [tip, head]: [&str; 2],
        verified: &str,
    ) -> Result<bool, Error> {
        Ok(self.merge(repo, tip, head)? == Ok(self.tree_of(repo, verified)?))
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
        let message = "Merge the commits that were added to the pull request";
        Ok(Ok(self.commit_merge(repo, &tree, [head, tip], message)?))
    }

    fn commit_merge(
        &self,
        repo: &Worktree,
        tree: &str,
        [ours, theirs]: [&str; 2],
        message: &str,
    ) -> Result<String, Error> {
        let commit = (self.git(&repo.clone))
            .arguments(["commit-tree", "--no-gpg-sign", tree, "-m", message])
            .arguments(["-p", ours, "-p", theirs]);
        let commit = self.host(&format!("make a commit in {}", repo.repo), commit)?;
        Ok(git::text(&commit))
    }

    /// As [`Self::move_task_branch`], to a commit that has a reviewer's.
    pub fn take_in(&self, worktree: &Worktree, commit: &str) -> Result<(), Error> {
        self.take_commit(worktree, commit, "take in the pull request's commits")
    }
}

/// A digest of a commit's heading and changed lines, but not of where they are in their files.
fn mark(logged: &[u8]) -> Option<String> {
    let lines = logged.split(|byte| *byte == b'\n');
    let is_place = |line: &[u8]| line.starts_with(b"@@") || line.starts_with(b"index ");
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !is_place(line)));
    (lines.len() > 1).then(|| format!("{:.24x}", Sha256::digest(lines.join(&b'\n'))))
}
