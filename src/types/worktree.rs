//! What a run's record keeps, so that nothing has to be read back from files an agent can edit.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{GitStore, Restack, Stack};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Worktree {
    /// Such as `name`, `owner/name` or `host/owner/name`, as it is under the base directory.
    pub repo: String,
    /// The user's own checkout.
    pub clone: PathBuf,
    /// The clone's `.git`.
    pub common_directory: PathBuf,
    /// This worktree's `--git-dir`: `worktrees/<name>` in the clone's `.git`, or in its store.
    pub administrative_directory: PathBuf,
    /// The directory that holds `path`, or is `path` for a worktree that stands alone.
    pub workspace_directory: PathBuf,
    pub path: PathBuf,
    /// The task branch; `None` for a detached worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The branch is the user's own, which crew never deletes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues_branch: bool,
    /// Where the task's work leaves the default branch, or its blockers' work.
    pub base_commit: String,
    /// Set if an agent has written the base commit: a commit of the default branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_commit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Box<Stack>>,
    pub default_branch: String,
    /// The reference that follows the default branch, such as `refs/remotes/origin/main`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_reference: Option<String>,
    /// Of every remote, with any credentials taken out.
    #[serde(default)]
    pub remote_urls: Vec<String>,
}

/// The names by which a config may mean a repo, the fullest first: `host/owner/name`, `owner/name`, `name`.
pub fn spellings(repo: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(repo), |name| Some(name.split_once('/')?.1))
}

impl Worktree {
    /// The commit whose settings count. No agent has written it.
    pub fn trusted_commit(&self) -> &str {
        self.settings_commit.as_ref().unwrap_or(&self.base_commit)
    }

    pub fn restack(&self) -> Option<&Restack> {
        self.stack.as_ref()?.restack.as_ref()
    }

    /// The command with which an agent moves its own commits from the base commit to `base`.
    pub fn rebase_command(&self, base: &str) -> String {
        format!("git rebase --onto {base:.12} {:.12}", self.base_commit)
    }

    pub fn relative_path(&self) -> &Path {
        (self.path.strip_prefix(&self.workspace_directory)).unwrap_or(Path::new(&self.repo))
    }

    /// The worktree's repository, unless that is the clone itself.
    pub fn store(&self) -> Option<GitStore> {
        Some(self.place_for_store())
            .filter(|store| self.administrative_directory.starts_with(&store.directory))
    }

    /// Where its store is, or would be.
    pub fn place_for_store(&self) -> GitStore {
        let directory = self.beside_workspace("store");
        GitStore { directory }
    }

    /// Where a confined command leaves what is to cross into the clone.
    pub fn outbox(&self) -> PathBuf {
        self.beside_workspace("outbox")
    }

    /// A hidden path that is this worktree's own, on its file system and out of its agent's reach.
    pub fn beside_workspace(&self, purpose: &str) -> PathBuf {
        let repo = self.repo.replace('/', "+");
        let name = format!(".{}.{purpose}-{repo}", self.workspace_name());
        self.workspace_directory.with_file_name(name)
    }

    /// For a task's worktree, the task's slug.
    pub fn workspace_name(&self) -> String {
        let name = self.workspace_directory.file_name().unwrap_or_default();
        name.display().to_string()
    }

    /// The `--git-common-dir` of this worktree.
    pub fn repository_directory(&self) -> PathBuf {
        (self.store()).map_or_else(|| self.common_directory.clone(), |store| store.outer())
    }

    /// The git directory and the working directory of the repository at `relative`, which is empty
    /// for the worktree itself.
    pub fn repository_at(&self, relative: &Path) -> [PathBuf; 2] {
        match relative.as_os_str().is_empty() {
            true => [self.administrative_directory.clone(), self.path.clone()],
            false => [
                self.path.join(relative).join(".git"),
                self.path.join(relative),
            ],
        }
    }

    /// The HEAD of a worktree without a store, as git names it from the clone's side.
    pub fn head_revision(&self) -> String {
        let name = self.administrative_directory.file_name();
        format!("worktrees/{}/HEAD", name.unwrap_or_default().display())
    }

    pub fn branch_reference(&self) -> Option<String> {
        (self.branch.as_ref()).map(|branch| format!("refs/heads/{branch}"))
    }

    /// The base directory as it was configured when the worktree was made.
    pub fn base_directory(&self) -> &Path {
        let is_inside = self.clone.ends_with(".bare");
        let depth = Path::new(&self.repo).components().count() + usize::from(is_inside);
        self.clone.ancestors().nth(depth).unwrap_or(&self.clone)
    }
}
