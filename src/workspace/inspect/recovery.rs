//! Describing a workspace when its record says little, or there is none.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::git::registration;
use crate::inspect::presence;
use crate::provision::origin::Freshness;
use crate::{Error, Workspace, Workspaces, Worktree, files};

/// Every directory under the worktree root, apart from the hidden ones in which worktrees are built
/// and taken apart.
pub fn workspace_directories(root: &Path) -> Vec<PathBuf> {
    let mut directories = files::children(&root.join("."));
    directories.retain(|path| files::is_directory(path));
    let names = directories.iter().filter_map(|path| path.file_name());
    (names.filter(|name| !name.as_encoded_bytes().starts_with(b".")))
        .map(|name| root.join(name))
        .collect()
}

/// Whether any file below `directory` may have been written since `time`. What cannot be read may
/// have been. No link is followed.
pub fn was_written_since(directory: &Path, time: SystemTime) -> bool {
    WalkDir::new(directory)
        .min_depth(1)
        .into_iter()
        .any(|entry| match entry.and_then(|entry| entry.metadata()) {
            Ok(metadata) => !metadata.is_dir() && metadata.modified().map_or(true, |at| at > time),
            Err(error) => !error.io_error().is_some_and(files::means_absent),
        })
}

/// When anything below `directory` was last written, made or removed. No link is followed.
pub fn latest_write(directory: &Path) -> Option<SystemTime> {
    let entries = WalkDir::new(directory).into_iter().flatten();
    entries
        .filter_map(|entry| entry.metadata().ok()?.modified().ok())
        .max()
}

impl Workspaces {
    /// The workspace of a record that has only a directory, repo names and a branch. It changes
    /// nothing and fetches nothing. A worktree whose repo is no longer cloned has no
    /// `common_directory`, so it is never taken for clean, and removal archives it as plain files.
    pub fn rebuild(
        &self,
        directory: &Path,
        repos: &[String],
        branch: &str,
    ) -> Result<Workspace, Error> {
        let repositories = self.repositories();
        let mut worktrees: Vec<Worktree> = Vec::new();
        for name in repos {
            let candidates = repositories.candidates(name);
            if candidates.is_empty() && directory.join(name).join(".git").is_file() {
                worktrees.push(Worktree {
                    repo: name.clone(),
                    clone: self.settings.base_directory.join(name),
                    workspace_directory: directory.into(),
                    path: directory.join(name),
                    ..Worktree::default()
                });
            }
            for repository in &candidates {
                let origin = self.origin(repository, Freshness::Local)?;
                let mut worktree = origin.worktree(directory, branch);
                // A record may know the repo, and so its directory, by its bare name.
                let found = [worktree.path.clone(), directory.join(name)]
                    .into_iter()
                    .find_map(|path| Some((registration::find(&worktree, &path)?, path)));
                match found {
                    Some(found) => (worktree.administrative_directory, worktree.path) = found,
                    None if candidates.len() > 1 => continue,
                    None => {}
                }
                self.settle_base(&mut worktree)?;
                if worktrees.iter().all(|other| other.path != worktree.path) {
                    worktrees.push(worktree);
                }
            }
        }
        Ok(Workspace {
            directory: directory.into(),
            worktrees,
        })
    }

    /// The workspace at exactly `directory`, which has no record, ready for
    /// [`Self::archive_and_remove`]. Neither its marker nor its `.git` files are believed: a
    /// directory counts as a worktree only if its store or the clone of that name says so. `branch` is the one
    /// that the directory's task would have.
    pub fn rebuild_orphan(&self, directory: &Path, branch: &str) -> Result<Workspace, Error> {
        let is_checkout = |path: &PathBuf| files::may_exist(&path.join(".git"));
        let (mut checkouts, owners): (Vec<_>, Vec<_>) = files::children(directory)
            .into_iter()
            .partition(is_checkout);
        checkouts
            .extend((owners.iter().flat_map(|owner| files::children(owner))).filter(is_checkout));
        let repos: Vec<String> = (checkouts.iter())
            .filter_map(|path| Some(path.strip_prefix(directory).ok()?.to_str()?.into()))
            .collect();
        let mut workspace = self.rebuild(directory, &repos, branch)?;
        workspace.worktrees.retain(|worktree| {
            matches!(
                presence::require_usable(worktree),
                Ok(()) | Err(Error::CloneMissing { .. })
            )
        });
        Ok(workspace)
    }
}
