//! Dropping an old archive, all but the commits that exist nowhere else.

use std::path::Path;

use crew_durable::fault_point;

use crate::archive::git_data::{self, BORROWED, GitData};
use crate::archive::{Contents, FILES, MODULES, Manifest, REPOSITORIES, Stage, counted};
use crate::{Error, Workspaces, files};

impl Workspaces {
    /// Drops the archive's uncommitted changes, its loose files, its git data, and the references whose commits a
    /// branch, tag or remote also holds. Returns sentences about what had to stay. If there are none,
    /// `archive` is gone, with the caller's own files; otherwise it can still be restored,
    /// and expired again later. How old is old enough is the caller's decision.
    pub fn expire(&self, archive: &Path) -> Result<Vec<String>, Error> {
        let mut kept = Vec::new();
        if let Some(mut manifest) = Manifest::read(archive)? {
            if !matches!(manifest.stage, Stage::Removed | Stage::Restored) {
                let directory = manifest.directory.display();
                return Ok(vec![format!("Kept the unfinished archive of {directory}")]);
            }
            // The manifest first, so that it never names a commit that git may have collected.
            let mut has_changed = false;
            for saved in &mut manifest.worktrees {
                has_changed |= saved.uncommitted.take().is_some();
                // Without its clone, a store may have the only copy of the task's commits.
                if saved.git_data == GitData::Copied && saved.worktree.common_directory.is_dir() {
                    (saved.git_data, has_changed) = (GitData::Expired, true);
                }
            }
            if has_changed {
                manifest.write(archive, manifest.stage)?;
                fault_point("expire_journaled");
            }
            for saved in &manifest.worktrees {
                let (worktree, prefix) = (&saved.worktree, &manifest.prefix);
                let place = git_data::place_in(archive, worktree);
                let keeps_git_data = !matches!(saved.git_data, GitData::Absent | GitData::Expired)
                    && files::may_exist(&place);
                match keeps_git_data {
                    true => kept.push(format!("Kept the git data in {}", place.display())),
                    false => files::remove(&place)?,
                }
                if !worktree.common_directory.is_dir() {
                    // The clone may only have been renamed, and still hold the archived commits.
                    if saved.contents == Contents::InGit {
                        let (repo, clone) = (&worktree.repo, worktree.clone.display());
                        kept.push(format!(
                            "Kept the archive of {repo}, whose clone is missing from {clone}"
                        ));
                    }
                    continue;
                }
                let (mut unique, mut deletions) = (Vec::new(), Vec::new());
                let references = self.references(worktree, prefix)?;
                for (reference, tip) in &references {
                    let is_borrowed = *reference == format!("{prefix}/{BORROWED}");
                    if is_borrowed && keeps_git_data {
                        continue;
                    }
                    if is_borrowed
                        || *reference == format!("{prefix}/uncommitted")
                        || self.count_unique(worktree, &[tip], None)? == 0
                    {
                        deletions.push(format!("delete {reference} {tip}"));
                    } else {
                        unique.push(tip.as_str());
                    }
                }
                self.update_references(worktree, &deletions)?;
                fault_point("expire_references_dropped");
                if !unique.is_empty() {
                    let commits = counted(self.count_unique(worktree, &unique, None)?, "commit");
                    kept.push(format!(
                        "Kept {commits} of {} under {prefix}/",
                        worktree.repo
                    ));
                }
            }
        }
        let has_repositories = keep_only_repositories(&archive.join(FILES))?
            | keep_only_repositories(&archive.join(REPOSITORIES))?
            | files::may_exist(&archive.join(MODULES));
        if has_repositories {
            kept.push(format!(
                "Kept the git repositories in {}",
                archive.display()
            ));
        }
        if kept.is_empty() {
            files::remove(archive)?;
        }
        Ok(kept)
    }
}

/// Removes everything that is not a git repository, and says whether any is left.
fn keep_only_repositories(path: &Path) -> Result<bool, Error> {
    let has = |name: &str| files::may_exist(&path.join(name));
    if files::is_directory(path) && (has(".git") || (has("HEAD") && has("objects"))) {
        return Ok(true);
    }
    let mut is_needed = false;
    for child in files::list(path)? {
        is_needed |= keep_only_repositories(&child)?;
    }
    if !is_needed {
        files::remove(path)?;
    }
    Ok(is_needed)
}
