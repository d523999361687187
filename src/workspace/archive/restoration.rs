//! Bringing an archived workspace back. The archive is only read until all of it is in place, so an
//! interrupted restoration can be repeated.

use std::path::Path;

use crew_durable::fault_point;
use crew_process::Environment;

use crate::archive::copying;
use crate::archive::git_data::{self, GitData};
use crate::archive::{Contents, FILES, MODULES, Manifest, REPOSITORIES, Saved, Stage};
use crate::error::{Error, cannot};
use crate::git;
use crate::git::registration;
use crate::inspect::presence;
use crate::provision::hook_variables;
use crate::{Marker, Provisioned, Purpose, Workspaces, Worktree, files};

/// Makes the files those of the snapshot, and the index that of its parent.
const APPLY_SNAPSHOT: &str = r#"
git read-tree -u --reset "$1"
git read-tree --reset "$1^"
git update-index -q --refresh || :"#;

impl Workspaces {
    /// Recreates the workspace at its old path: branches, HEADs, staged and unstaged changes, stashes,
    /// an operation in progress, nested repositories and loose files. Worktrees are prepared again, since ignored files were not
    /// kept; a hook that fails is only a warning. Record the returned worktrees in place of the old.
    /// After a failure or a crash, call it again; a repeat after success returns the same workspace.
    pub fn restore(&self, archive: &Path) -> Result<Provisioned, Error> {
        let nothing = || Error::NoArchive {
            path: archive.into(),
        };
        let mut manifest = Manifest::read(archive)?.ok_or_else(nothing)?;
        if manifest.stage == Stage::Saved && files::may_exist(&manifest.directory) {
            // The removal never got as far as touching it.
            manifest.write(archive, Stage::Restored)?;
        }
        self.finish_removing(&mut manifest, archive)?;
        match manifest.stage {
            Stage::Removed if files::may_exist(&manifest.directory) => {
                let path = manifest.directory;
                return Err(Error::Occupied { path });
            }
            Stage::Removed => {
                for saved in &manifest.worktrees {
                    self.forget_successor(&saved.worktree)?;
                }
                manifest.write(archive, Stage::Restoring)?;
            }
            Stage::Restored if !files::may_exist(&manifest.directory) => return Err(nothing()),
            _ => {}
        }
        fault_point("restore_begun");
        self.finish_restoring(&mut manifest, archive)
    }

    /// A later worktree at the same path, deleted by hand, must not pass for a half-restored one.
    fn forget_successor(&self, worktree: &Worktree) -> Result<(), Error> {
        let Some(found) = registration::find(worktree, &worktree.path) else {
            return Ok(());
        };
        let successor = Worktree {
            administrative_directory: found.clone(),
            ..worktree.clone()
        };
        self.rescue_detached_commits(&successor)?;
        match successor.store() {
            Some(_) => {
                (self.rescue_unpublished(&successor)).and_then(|_| self.discard_store(&successor))
            }
            None => registration::forget(worktree, &found),
        }
    }

    pub(crate) fn finish_restoring(
        &self,
        manifest: &mut Manifest,
        archive: &Path,
    ) -> Result<Provisioned, Error> {
        let mut warnings = Vec::new();
        if manifest.stage == Stage::Restoring {
            let loose = archive.join(FILES);
            let marker = files::is_directory(&loose).then(|| Marker::read(&loose));
            let variables = (marker.flatten())
                .map(|marker| hook_variables(&marker.task_id, &manifest.directory))
                .unwrap_or_default();
            for index in 0..manifest.worktrees.len() {
                if !manifest.worktrees[index].is_restored {
                    warnings.extend(
                        self.restore_or_start_afresh(manifest, index, archive, &variables)?,
                    );
                    manifest.worktrees[index].is_restored = true;
                    manifest.write(archive, Stage::Restoring)?;
                    fault_point("restore_worktree_finished");
                }
            }
            files::create_directory(&manifest.directory)?;
            if files::exists(&loose)? && files::is_directory(&loose) {
                files::copy(&loose, &manifest.directory)?;
            }
            fault_point("restore_files_copied");
            manifest.write(archive, Stage::Restored)?;
            fault_point("restore_finished");
        }
        copying::discard_restored(manifest, archive)?;
        let mut workspace = manifest.workspace();
        workspace.worktrees.retain(registration::is_usable);
        for saved in manifest
            .worktrees
            .iter()
            .filter(|it| registration::is_usable(&it.worktree))
        {
            self.drop_restored_references(saved, &manifest.prefix)?;
        }
        Ok(Provisioned {
            workspace,
            warnings,
            reused: Vec::new(),
        })
    }

    /// If git cannot use the archived store, as when its settings are broken, that stays in the
    /// archive and the worktree gets a new one.
    fn restore_or_start_afresh(
        &self,
        manifest: &mut Manifest,
        index: usize,
        archive: &Path,
        variables: &Environment,
    ) -> Result<Vec<String>, Error> {
        let (saved, prefix) = (&mut manifest.worktrees[index], &manifest.prefix.clone());
        let has_store = saved.worktree.store().is_some() && saved.git_data.is_restorable();
        match self.restore_worktree(saved, archive, prefix, variables) {
            Err(Error::Git { .. })
                if has_store
                    && registration::is_usable(&saved.worktree)
                    && !registration::is_checked_out(&saved.worktree) =>
            {
                saved.git_data = GitData::Damaged;
                manifest.write(archive, Stage::Restoring)?;
                self.restore_worktree(&mut manifest.worktrees[index], archive, prefix, variables)
            }
            restored => restored,
        }
    }

    fn restore_worktree(
        &self,
        saved: &mut Saved,
        archive: &Path,
        prefix: &str,
        variables: &Environment,
    ) -> Result<Vec<String>, Error> {
        saved.worktree = self.locate(saved.worktree.clone());
        let repo = saved.worktree.repo.clone();
        let is_whole = matches!(saved.contents, Contents::Whole(_));
        let loose = archive.join(FILES).join(saved.worktree.relative_path());
        let has_clone = saved.worktree.common_directory.is_dir();
        if !has_clone && saved.contents == Contents::InGit {
            return Err(Error::Git {
                action: format!("restore {repo}"),
                cause: format!(
                    "its work is in a clone that is gone. Put it back at {}",
                    saved.worktree.clone.display()
                ),
            });
        }
        // The loose files have something else for that path, and they are copied last.
        let is_displaced = match is_whole {
            true => files::may_exist(&loose.join(".git")),
            false => saved.contents == Contents::Gone && files::may_exist(&loose),
        };
        if !has_clone || is_displaced {
            return Ok(vec![format!(
                "{repo} is not restored as a worktree, only what was in its place"
            )]);
        }

        let (store, administrative) = git_data::archived(archive, &saved.worktree);
        let has_git_data = saved.git_data.is_restorable();
        let had_store = saved.worktree.store().is_some();
        let mut warnings = Vec::new();
        if saved.git_data == GitData::Expired {
            warnings.push(format!(
                "The archive of {repo} had expired, so it is back without any uncommitted changes or unfinished rebase"
            ));
        }
        if saved.git_data == GitData::Damaged {
            warnings.push(format!(
                "Git cannot use the archived git data of {repo}, so it stays in {}.",
                git_data::place_in(archive, &saved.worktree).display()
            ));
            // An attempt with that data, or one that was cut short, has left nothing of its own.
            if had_store && !registration::is_checked_out(&saved.worktree) {
                files::remove(&saved.worktree.path)?;
                self.rescue_unpublished(&saved.worktree)?;
                self.discard_store(&saved.worktree)?;
            }
        }
        match (
            registration::find(&saved.worktree, &saved.worktree.path),
            store,
        ) {
            (Some(found), _) => saved.worktree.administrative_directory = found,
            (None, Some(store)) if has_git_data => {
                self.put_back_store(&mut saved.worktree, &store, &administrative, prefix)?;
            }
            (None, _) => warnings.extend(self.register_again(saved, prefix)?),
        }
        if !presence::is_in_place(&saved.worktree)? {
            registration::reattach(&saved.worktree)?;
        }
        saved.worktree = self.ready_to_confine(&saved.worktree)?;
        let worktree = &saved.worktree;
        if worktree.store().is_some() {
            self.hold_archived(worktree, prefix)?;
        }
        if !registration::is_checked_out(worktree) {
            self.check_out(worktree, None)?;
        }
        self.apply_snapshot(saved)?;
        fault_point("restore_changes_applied");
        self.put_back_repositories(saved, archive)?;
        if saved.keeps_modules && had_store != worktree.store().is_some() {
            self.reconnect_submodules(worktree)?;
        }
        warnings.extend(self.copy_included(worktree)?);
        if !saved.keeps_modules || saved.contents != Contents::InGit {
            warnings.extend(self.update_submodules(worktree)?);
        }
        match self.run_hook(worktree, variables, crate::Trust::None) {
            Err(error) if self.cancellation.is_cancelled() => return Err(error),
            Err(error) => warnings.push(format!("Restored {repo}, but {error}")),
            Ok(_) => {}
        }
        // Again, in case the hook has regenerated a file that had been edited.
        self.apply_snapshot(saved)?;
        if has_git_data {
            self.put_back_operation(saved, &administrative)?;
        }
        registration::set_prepared(worktree)?;
        // Whatever keeps the branch from moving is reported when the session starts.
        warnings.extend(git::warning_if_refused(self.publish(worktree))?);
        Ok(warnings)
    }

    fn apply_snapshot(&self, saved: &Saved) -> Result<(), Error> {
        let Some(snapshot) = &saved.uncommitted else {
            return Ok(());
        };
        let apply = self
            .script_in(&saved.worktree, APPLY_SNAPSHOT)
            .argument(snapshot);
        let action = "restore the uncommitted changes";
        (self.confined(action, Purpose::Checkout, &saved.worktree, apply)).map(drop)
    }

    fn put_back_repositories(&self, saved: &Saved, archive: &Path) -> Result<(), Error> {
        let worktree = &saved.worktree;
        let kept = archive.join(REPOSITORIES).join(&worktree.repo);
        for nested in saved.nested.iter().map(Path::new) {
            let destination = worktree.path.join(nested);
            if files::may_exist(&kept.join(nested)) {
                (presence::open(worktree)?.make_parents(nested))
                    .map_err(cannot("create", &destination))?;
                files::copy(&kept.join(nested), &destination)?;
            }
        }
        let modules = archive.join(MODULES).join(&worktree.repo);
        if files::is_directory(&modules) {
            files::copy(&modules, &worktree.administrative_directory.join(MODULES))?;
        }
        Ok(())
    }
}
