//! Removing a workspace so that it can be brought back.
//!
//! The workspace is saved in git, renamed aside, and copied if the archive is on another file system.
//! Only then is it taken apart. A failure before that puts it back, and leaves nothing behind. After
//! a crash a workspace that is still in place is saved afresh, so edits made in between count.

use std::fs;
use std::path::Path;

use crew_durable::fault_point;

use crate::archive::{
    Archived, Contents, FILES, MANIFEST, MODULES, Manifest, REFERENCE_ROOT, REPOSITORIES, Saved,
    Stage,
};
use crate::archive::{copying, git_data};
use crate::error::{Error, cannot};
use crate::git::{self, registration};
use crate::inspect::presence;
use crate::{Marker, Workspace, Workspaces, Worktree, files, store};
use crew_durable::Directory;

impl Workspaces {
    /// Saves the workspace's work, then removes its directory, its worktrees and their branches.
    ///
    /// Commits and uncommitted changes go under `refs/crew/archive/<name>/` in each clone, so `name`
    /// must be unique, such as `<slug>/<run id>`. Everything else goes to `archive`, where
    /// the caller may keep files of its own. Ignored files are not saved.
    ///
    /// It does not refuse dirty worktrees: ask [`Self::dirty_files`] first. It does refuse work that
    /// cannot be read or does not fit, and then changes nothing. A worktree whose directory is
    /// already gone is only forgotten, and keeps its branch. After a failure or a crash, call it
    /// again; once it has finished, a repeat only returns the same summary.
    pub fn archive_and_remove(
        &self,
        workspace: &Workspace,
        archive: &Path,
        name: &str,
    ) -> Result<Archived, Error> {
        let earlier = Manifest::read(archive)?;
        let is_first_attempt = earlier.is_none();
        let removed = self.remove(workspace, archive, name, earlier);
        if removed.is_err()
            && let Err(cause) = self.abandon(workspace, archive, name, is_first_attempt)
        {
            tracing::warn!(
                module = "workspace",
                event = "removal_not_undone",
                "{cause}"
            );
        }
        removed
    }

    /// Undoes a removal that failed with the workspace still whole and in place. The watcher tries
    /// again at every poll, and must not leave references and a directory each time.
    fn abandon(
        &self,
        workspace: &Workspace,
        archive: &Path,
        name: &str,
        is_first_attempt: bool,
    ) -> Result<(), Error> {
        let manifest = Manifest::read(archive)?;
        if let Some(manifest) = &manifest
            && (manifest.stage != Stage::Saved
                || has_moved(manifest)
                || !files::exists(&manifest.directory)?)
        {
            return Ok(());
        }
        if !is_first_attempt {
            // An earlier attempt's references may be all that is left of something, so they stay.
            return manifest.map_or(Ok(()), |mut it| it.write(archive, Stage::Restored));
        }
        crew_durable::remove(&archive.join(MANIFEST))?;
        // This goes only if the caller keeps nothing there.
        let _ = fs::remove_dir(archive);
        for worktree in &workspace.worktrees {
            if presence::require_clone(worktree).is_ok() {
                self.delete_references(worktree, &format!("{REFERENCE_ROOT}/{name}"))?;
            }
        }
        Ok(())
    }

    fn remove(
        &self,
        workspace: &Workspace,
        archive: &Path,
        name: &str,
        earlier: Option<Manifest>,
    ) -> Result<Archived, Error> {
        let mut manifest = match earlier {
            Some(mut earlier) if matches!(earlier.stage, Stage::Restoring | Stage::Restored) => {
                let restored = self
                    .finish_restoring(&mut earlier, archive)?
                    .workspace
                    .worktrees;
                // Restoring may have given a worktree a new administrative directory.
                let mut workspace = workspace.clone();
                for worktree in &mut workspace.worktrees {
                    let same = restored.iter().find(|each| each.path == worktree.path);
                    if let Some(same) = same.filter(|_| !registration::is_registered(worktree)) {
                        worktree.clone_from(same);
                    }
                }
                self.save_all(&workspace, archive, name, None)?
            }
            Some(earlier) if earlier.stage != Stage::Saved || has_moved(&earlier) => earlier,
            earlier => self.save_all(workspace, archive, name, earlier)?,
        };
        self.finish_removing(&mut manifest, archive)?;
        Ok(manifest.summary(archive))
    }

    fn save_all(
        &self,
        workspace: &Workspace,
        archive: &Path,
        name: &str,
        earlier: Option<Manifest>,
    ) -> Result<Manifest, Error> {
        let prefix = format!("{REFERENCE_ROOT}/{name}");
        let mut worktrees = Vec::new();
        for worktree in &workspace.worktrees {
            let mut saved = self.save(worktree, &prefix)?;
            // Deleted by hand since the interrupted attempt, whose snapshot is now the only copy.
            if saved.contents == Contents::Gone {
                let mut before = earlier.iter().flat_map(|earlier| &earlier.worktrees);
                let before = before.find(|before| before.worktree.path == worktree.path);
                saved.uncommitted = before.and_then(|before| before.uncommitted.clone());
            }
            worktrees.push(saved);
            fault_point("archive_worktree_saved");
        }
        let suffix = format!("removing-{:x}", jiff::Timestamp::now().as_microsecond());
        let mut manifest = Manifest {
            version: 1,
            stage: Stage::Saved,
            prefix,
            directory: workspace.directory.clone(),
            trash: (earlier.map(|earlier| earlier.trash))
                .unwrap_or_else(|| files::hidden_sibling(&workspace.directory, &suffix)),
            worktrees,
            loose_files: 0,
        };
        manifest.write(archive, Stage::Saved)?;
        fault_point("archive_saved");
        Ok(manifest)
    }

    pub(crate) fn finish_removing(
        &self,
        manifest: &mut Manifest,
        archive: &Path,
    ) -> Result<(), Error> {
        let trash = manifest.trash.clone();
        if let (Stage::Saved | Stage::Detached, Some(saved)) =
            (manifest.stage, manifest.worktrees.first())
        {
            presence::require_reachable(&manifest.directory, saved.worktree.base_directory())?;
        }
        if manifest.stage == Stage::Saved {
            let detached = set_aside(manifest, archive)
                .and_then(|()| manifest.write(archive, Stage::Detached));
            if let Err(error) = detached {
                put_back(manifest, archive)?;
                return Err(error);
            }
            fault_point("archive_detached");
        }
        if manifest.stage != Stage::Detached {
            return Ok(());
        }
        for saved in &mut manifest.worktrees {
            empty_out(saved, &trash)?;
            fault_point("archive_worktree_emptied");
            self.release(saved, archive)?;
        }
        for part in [FILES, REPOSITORIES] {
            copying::transfer(&trash.join(part), &archive.join(part))?;
            fault_point("archive_files_moved");
        }
        files::remove(&trash)?;
        let loose = archive.join(FILES);
        let has_marker = files::is_directory(&loose) && Marker::read(&loose).is_some();
        manifest.loose_files = files::count(&loose).saturating_sub(has_marker.into());
        manifest.write(archive, Stage::Removed)?;
        fault_point("archive_finished");
        Ok(())
    }

    /// Moves the worktree's git data to the archive, and makes the clone forget it and its branch.
    fn release(&self, saved: &mut Saved, archive: &Path) -> Result<(), Error> {
        let worktree = &saved.worktree;
        // A later run has taken the path over since this removal was interrupted.
        if registration::is_usable(worktree) {
            return Ok(());
        }
        registration::clear_staging(worktree)?;
        if saved.has_git_data_to_move() {
            if saved.keeps_modules {
                let modules = worktree.administrative_directory.join(MODULES);
                copying::transfer(&modules, &archive.join(MODULES).join(&worktree.repo))?;
            }
            move_git_data(worktree, archive)?;
            fault_point("archive_worktree_forgotten");
        }
        if worktree.store().is_some() {
            self.discard_store(worktree)?;
        } else if worktree.stack.is_some() && worktree.common_directory.is_dir() {
            self.release_next_base(worktree)?;
        }
        if let (Contents::InGit, Some(tip)) = (&saved.contents, &saved.branch_tip)
            && !worktree.continues_branch
        {
            saved.is_branch_deleted = self.delete_branch(worktree, tip)?;
            fault_point("archive_branch_deleted");
        }
        Ok(())
    }
}

fn move_git_data(worktree: &Worktree, archive: &Path) -> Result<(), Error> {
    let (from, to) = (
        git_data::directory(worktree),
        git_data::place_in(archive, worktree),
    );
    (git_data::left_out(worktree).iter()).try_for_each(|path| files::remove(path))?;
    // This keeps out a publication, or a `git worktree add` that would trip over half a worktree.
    let locks = git::locks(&worktree.common_directory);
    let _turn = match worktree.store() {
        Some(_) => (Some(store::lock(&from)?), None),
        None => (None, Some(locks.registry.lock())),
    };
    copying::transfer(&from, &to)
}

/// Moves the workspace to the trash, where nobody edits it, and makes the copies that the archive needs.
fn set_aside(manifest: &Manifest, archive: &Path) -> Result<(), Error> {
    // A crash may have left half a copy.
    copying::discard(archive)?;
    let (directory, trash) = (&manifest.directory, &manifest.trash);
    let moved = trash.join(FILES);
    let is_in_place = !files::exists(&moved)? && files::exists(directory)?;
    let root = if is_in_place { directory } else { &moved };
    copying::check(&copying::parts(manifest, root, archive)?, archive)?;
    if is_in_place {
        files::create_directory(trash)?;
        fs::rename(directory, &moved).map_err(cannot("move", directory))?;
        files::sync(files::parent(trash))?;
        fault_point("archive_workspace_moved");
    }
    copying::copy_ahead(&copying::parts(manifest, &moved, archive)?, archive)
}

/// Undoes as much of [`set_aside`] as has happened.
fn put_back(manifest: &Manifest, archive: &Path) -> Result<(), Error> {
    let discarded = copying::discard(archive);
    let (directory, moved) = (&manifest.directory, manifest.trash.join(FILES));
    if files::exists(&moved)? && !files::exists(directory)? {
        fs::rename(&moved, directory).map_err(cannot("move back", &moved))?;
        files::sync(files::parent(directory))?;
    }
    // This goes only if it is empty.
    let _ = fs::remove_dir(&manifest.trash);
    discarded
}

fn has_moved(manifest: &Manifest) -> bool {
    files::may_exist(&manifest.trash.join(FILES))
}

/// Takes out of the trash what git holds of a worktree, after setting aside what it does not.
fn empty_out(saved: &Saved, trash: &Path) -> Result<(), Error> {
    let relative = saved.worktree.relative_path();
    let Ok(root) = Directory::open(&trash.join(FILES)).and_then(|all| all.descend(relative)) else {
        return Ok(());
    };
    let path = trash.join(FILES).join(relative);
    match saved.contents {
        Contents::InGit => {
            for nested in saved.nested.iter().map(Path::new) {
                if copying::is_real_directory(&path, nested)? {
                    let kept = trash.join(REPOSITORIES).join(&saved.worktree.repo);
                    copying::transfer(&path.join(nested), &kept.join(nested))?;
                }
            }
            files::remove(path.components().as_path())
        }
        // Its `.git` file is about to point at nothing. A `.git` directory cannot be unlinked.
        Contents::Whole(_) => {
            let _ = root.unlink(".git");
            Ok(())
        }
        Contents::Gone => Ok(()),
    }
}
