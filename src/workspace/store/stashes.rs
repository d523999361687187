//! Finds the stashes of a worktree that has no store, and puts them in a new one.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::error::cannot;
use crate::store::draft::Draft;
use crate::store::reading;
use crate::{Error, Workspaces, Worktree, git};

/// Where versions without stores kept a sandbox's stashes.
const OLD_STASH_ROOT: &str = "refs/crew/stash";

pub(crate) struct Stash {
    pub commit: String,
    pub message: String,
}

impl Workspaces {
    /// What a version without stores kept for this task and clone, below `sandboxes/<slug>/<part>`.
    pub(super) fn old_sandbox_file(&self, worktree: &Worktree, part: &str) -> Option<PathBuf> {
        let common = worktree.common_directory.canonicalize().ok()?;
        let digest = Sha256::digest(common.as_os_str().as_encoded_bytes());
        let sandbox = (self.settings.sandboxes_directory.as_ref()?).join(worktree.workspace_name());
        Some(sandbox.join(part).join(format!("{digest:.16x}")))
    }

    /// The stashes of a worktree without a store, oldest first. Unconfined, they went to the clone's
    /// own list, where only the branch's name tells them from a person's.
    pub(crate) fn old_stashes(&self, worktree: &Worktree) -> Result<Vec<Stash>, Error> {
        let list = [
            "log",
            "--walk-reflogs",
            "--ignore-missing",
            "--format=%H %gs",
            "refs/stash",
            "--",
        ];
        let mut stashes = self.list_stashes(worktree, &list)?;
        let branch = worktree.branch.as_deref().unwrap_or_default();
        let labels = [format!("On {branch}:"), format!("WIP on {branch}:")];
        stashes.retain(|stash| labels.iter().any(|label| stash.message.starts_with(label)));
        stashes.reverse();

        let logged = match self.old_sandbox_file(worktree, "git") {
            Some(sandbox) => reading::log(&sandbox, "view/logs/refs/stash")?,
            None => Vec::new(),
        };
        let prefix = old_stash_prefix(&worktree.administrative_directory);
        stashes.extend(self.stashes_under(worktree, &prefix)?);
        stashes.retain(|stash| logged.iter().all(|entry| entry.after != stash.commit));
        stashes.extend(logged.into_iter().map(|entry| Stash {
            commit: entry.after,
            message: entry.message,
        }));
        Ok(stashes)
    }

    /// The stashes that have a reference each below `prefix`, oldest first.
    pub(crate) fn stashes_under(&self, repo: &Worktree, prefix: &str) -> Result<Vec<Stash>, Error> {
        let format = "--format=%(objectname) %(subject)";
        self.list_stashes(
            repo,
            &["for-each-ref", "--sort=committerdate", format, prefix],
        )
    }

    fn list_stashes(&self, repo: &Worktree, arguments: &[&str]) -> Result<Vec<Stash>, Error> {
        let list = self.git(&repo.clone).arguments(arguments);
        let listed = git::text(&self.host(&format!("list the stashes of {}", repo.repo), list)?);
        let stash = |line: &str| {
            let (commit, message) = line.split_once(' ').unwrap_or((line, ""));
            let (commit, message) = (commit.into(), message.into());
            Stash { commit, message }
        };
        Ok(listed.lines().map(stash).collect())
    }

    /// Once a store has them, they must not come back after the agent has dropped them.
    pub(crate) fn drop_old_stashes(
        &self,
        repo: &Worktree,
        administrative_directory: &Path,
    ) -> Result<(), Error> {
        self.delete_references(repo, &old_stash_prefix(administrative_directory))
    }

    /// Makes them the draft's stash list, and has the clone hold them.
    pub(crate) fn add_stashes(
        &self,
        worktree: &Worktree,
        draft: &Draft,
        stashes: Vec<Stash>,
    ) -> Result<(), Error> {
        if stashes.is_empty() {
            return Ok(());
        }
        let whole = self.complete_commits(worktree, stashes.iter().map(|it| &it.commit))?;
        self.hold_since(worktree, whole.iter().map(String::as_str))?;
        let (mut log, mut last) = (String::new(), "0".repeat(worktree.base_commit.len()));
        let crew = git::signature();
        for Stash { commit, message } in stashes {
            if whole.contains(&commit) && !log.contains(&commit) {
                log += &format!("{last} {commit} {crew}\t{message}\n");
                last = commit;
            }
        }
        if log.is_empty() {
            return Ok(());
        }
        let inner = draft.store.inner();
        fs::create_dir_all(inner.join("logs/refs"))
            .and_then(|()| fs::write(inner.join("logs/refs/stash"), log))
            .and_then(|()| fs::write(inner.join("refs/stash"), last + "\n"))
            .map_err(cannot("write", &inner))
    }
}

fn old_stash_prefix(administrative_directory: &Path) -> String {
    let name = administrative_directory.file_name().unwrap_or_default();
    format!("{OLD_STASH_ROOT}/{}/", name.display())
}
