//! Bringing an archived workspace back. The archive is only read until all of it is in place, so an
//! interrupted restoration can be repeated.

use std::path::Path;

use crew_durable::fault_point;
use crew_process::Environment;
use crew_types::GitStore;

use crate::archive::copying;
use crate::archive::git_data::{self, BORROWED, GitData, STASHES};
use crate::archive::{Contents, FILES, MODULES, Manifest, REPOSITORIES, Saved, Stage};
use crate::error::{Error, cannot};
use crate::git;
use crate::git::registration::{self, Start};
use crate::inspect::presence;
use crate::provision::hook_variables;
use crate::store::creation::Seed;
use crate::store::{Held, reading};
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
            Some(_) => self.discard_store(&successor),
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
                let (saved, prefix) = (&mut manifest.worktrees[index], &manifest.prefix);
                if !saved.is_restored {
                    warnings.extend(self.restore_worktree(saved, archive, prefix, &variables)?);
                    saved.is_restored = true;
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

    /// A tip that nothing else holds stays, under a name that the next removal cannot overwrite.
    fn drop_restored_references(&self, saved: &Saved, prefix: &str) -> Result<(), Error> {
        let worktree = &saved.worktree;
        let in_store = worktree.store().map(|store| reading::references(&store));
        let in_store = in_store.transpose()?.unwrap_or_default();
        let mut commands = Vec::new();
        for (reference, tip) in self.references(worktree, prefix)? {
            let name = reference.get(prefix.len() + 1..).unwrap_or_default();
            let stays = match name.split('/').next().unwrap_or_default() {
                "uncommitted" => false,
                BORROWED if saved.git_data == GitData::Damaged => continue,
                BORROWED => false,
                STASHES if worktree.store().is_none() => continue,
                STASHES => false,
                _ if in_store.values().any(|id| *id == tip) => false,
                _ => self.count_unique(worktree, &[&tip], None)? > 0,
            };
            let visited = format!("{prefix}/visited/{tip}");
            if !(stays && reference == visited) {
                commands.push(format!("delete {reference}"));
                commands.extend(stays.then(|| format!("update {visited} {tip}")));
            }
        }
        commands.sort();
        commands.dedup();
        self.update_references(worktree, &commands)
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
        let has_git_data = matches!(saved.git_data, GitData::Copied | GitData::OnlyCopy);
        let had_store = saved.worktree.store().is_some();
        let mut warnings = Vec::new();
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
        self.copy_included(worktree)?;
        if !saved.keeps_modules || saved.contents != Contents::InGit {
            warnings.extend(self.update_submodules(worktree)?);
        }
        match self.run_hook(worktree, variables) {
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
        match self.publish(worktree) {
            Ok(obstacle) => warnings.extend(obstacle),
            refused => warnings.extend(git::warning_if_refused(refused)?),
        }
        Ok(warnings)
    }

    /// The store comes back as it was. If the clone's branch has moved since, publication says so.
    fn put_back_store(
        &self,
        worktree: &mut Worktree,
        archived: &GitStore,
        administrative_directory: &Path,
        prefix: &str,
    ) -> Result<(), Error> {
        registration::clear_staging(worktree)?;
        self.rescue_unpublished(worktree)?;
        self.discard_store(worktree)?;
        let held = Held::Borrowed;
        let borrowed = self.resolve(worktree, &format!("{prefix}/{BORROWED}"))?;
        let borrowed = borrowed.unwrap_or(worktree.base_commit.clone());
        self.update_references(
            worktree,
            &[format!("update {} {borrowed}", held.reference(worktree))],
        )?;
        let head = reading::text(administrative_directory, "HEAD")?.unwrap_or_default();
        let draft = self.draft_from_archive(worktree, archived, &head)?;
        // The checkout follows the worktree's own settings and sparse patterns.
        git_data::put_back_settings(administrative_directory, &draft.administrative_directory)?;
        files::sync_tree(&draft.store.directory)?;
        worktree.administrative_directory = draft.put_in_place(worktree)?;
        fault_point("restore_store_placed");
        Ok(())
    }

    /// The store will borrow what the archive's references hold, which are about to go.
    fn hold_archived(&self, worktree: &Worktree, prefix: &str) -> Result<(), Error> {
        let borrowed = self.resolve(worktree, &Held::Borrowed.reference(worktree))?;
        let tips = self
            .references(worktree, prefix)?
            .into_iter()
            .map(|(_, tip)| tip);
        let tips = tips.chain([worktree.base_commit.clone()]);
        let commits =
            self.complete_commits(worktree, tips.filter(|tip| Some(tip) != borrowed.as_ref()))?;
        self.hold_since(worktree, commits.iter().map(String::as_str))
    }

    /// Brings back the index, the reflog and a rebase or merge in progress, if HEAD is as it was.
    fn put_back_operation(&self, saved: &Saved, archived: &Path) -> Result<(), Error> {
        let (worktree, to) = (&saved.worktree, &saved.worktree.administrative_directory);
        let head = (saved.head_branch.clone(), saved.head.clone());
        if saved.contents == Contents::InGit && self.head(worktree)? == head {
            git_data::put_back(archived, to)?;
            let refresh = self.script_in(worktree, "git update-index -q --unmerged --refresh || :");
            self.confined("refresh the index", Purpose::Checkout, worktree, refresh)?;
        } else if files::is_directory(&archived.join("logs")) {
            files::copy(&archived.join("logs"), &to.join("logs"))?;
        }
        Ok(())
    }

    /// Adds the worktree on the branch it was on. A branch that has moved since is left alone, and
    /// HEAD is detached at the archived commit, unless there is nothing to lose by following it.
    fn register_again(&self, saved: &mut Saved, prefix: &str) -> Result<Option<String>, Error> {
        let worktree = &mut saved.worktree;
        let base = worktree.base_commit.clone();
        let existing = |worktree: &Worktree, tip: &Option<String>| match tip {
            Some(tip) => self.parse_revision(worktree, tip),
            None => Ok(None),
        };
        let tip = existing(worktree, &saved.branch_tip)?.unwrap_or(base);
        let head = existing(worktree, &saved.head)?;
        if let Some(reference) = worktree.branch_reference()
            && self.branch_tip(worktree)?.is_none()
        {
            self.update_references(worktree, &[format!("create {reference} {tip}")])?;
            fault_point("restore_branch_created");
        }
        let branch = match head {
            Some(_) => saved.head_branch.clone(),
            None => worktree.branch.clone(),
        };
        let commit = &head.unwrap_or(tip);
        let seed = self.seed(worktree)?;
        let register = |worktree: &mut _, start| {
            match &seed {
                Some(seed) => self.register_with_stashes(worktree, start, seed, prefix),
                None => self.register(worktree, start, None, false),
            }
            .map(|()| None)
        };
        let Some(name) = &branch else {
            return register(worktree, Start::Detached(commit));
        };
        let can_attach = match self.resolve(worktree, &format!("refs/heads/{name}"))? {
            None => return register(worktree, Start::NewBranch { name, commit }),
            Some(now) if saved.uncommitted.is_some() => now == *commit,
            Some(now) => self.contains(worktree, &now, commit)?,
        };
        if can_attach {
            match register(worktree, Start::Branch(name)) {
                Err(Error::Git { .. }) => {}
                attached => return attached,
            }
        }
        register(worktree, Start::Detached(commit))?;
        Ok(Some(format!(
            "{name} in {} has moved or is checked out elsewhere, so the archived work is on a detached HEAD",
            worktree.repo
        )))
    }

    /// Makes a new store, with the stashes that the clone has kept for the task. The worktree's
    /// directory is left to be reattached.
    fn register_with_stashes(
        &self,
        worktree: &mut Worktree,
        start: Start,
        seed: &Seed,
        prefix: &str,
    ) -> Result<(), Error> {
        registration::clear_staging(worktree)?;
        let mut stashes = self.old_stashes(worktree)?;
        stashes.extend(self.stashes_under(worktree, &format!("{prefix}/{STASHES}/"))?);
        let draft = self.draft_store(worktree, start, seed)?;
        self.add_stashes(worktree, &draft, stashes)?;
        files::sync_tree(&draft.store.directory)?;
        let in_store = draft.put_in_place(worktree)?;
        let before = std::mem::replace(&mut worktree.administrative_directory, in_store);
        self.drop_old_stashes(worktree, &before)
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
