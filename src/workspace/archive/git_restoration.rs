//! The git side of a restoration: a worktree's repository, its HEAD, and the archive's references.

use std::path::Path;

use crew_durable::fault_point;
use crew_types::GitStore;

use crate::archive::asides::{self, STASHES};
use crate::archive::git_data::{self, BORROWED, GitData};
use crate::archive::{Contents, Saved};
use crate::git::registration::{self, Start};
use crate::store::creation::Seed;
use crate::store::{self, Held, reading};
use crate::{Error, Purpose, Workspaces, Worktree, files};

impl Workspaces {
    /// The store comes back as it was. If the clone's branch has moved since, publication says so.
    pub(super) fn put_back_store(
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
    pub(super) fn hold_archived(&self, worktree: &Worktree, prefix: &str) -> Result<(), Error> {
        let _publishing = store::lock(&worktree.place_for_store().directory)?;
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
    pub(super) fn put_back_operation(&self, saved: &Saved, archived: &Path) -> Result<(), Error> {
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
    pub(super) fn register_again(
        &self,
        saved: &mut Saved,
        prefix: &str,
    ) -> Result<Option<String>, Error> {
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
                Some(seed) => self.register_in_new_store(worktree, start, seed, prefix),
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

    /// Makes a new store, with the stashes and branches that the clone has kept for the task. The worktree's
    /// directory is left to be reattached.
    fn register_in_new_store(
        &self,
        worktree: &mut Worktree,
        start: Start,
        seed: &Seed,
        prefix: &str,
    ) -> Result<(), Error> {
        registration::clear_staging(worktree)?;
        let mut stashes = self.old_stashes(worktree)?;
        stashes.extend(self.stashes_under(worktree, &format!("{prefix}/{STASHES}/"))?);
        let draft = self.draft_store(worktree, start, seed, |_| Ok(()))?;
        self.add_stashes(worktree, &draft, stashes)?;
        for (reference, id) in self.references(worktree, prefix)? {
            let name = reference
                .get(prefix.len() + 1..)
                .and_then(asides::original_name);
            if let Some(name) = name {
                // If the clone has a branch in its way by now, the commit stays in the archive.
                let _ = draft.add_reference(&name, &id);
            }
        }
        files::sync_tree(&draft.store.directory)?;
        let in_store = draft.put_in_place(worktree)?;
        let before = std::mem::replace(&mut worktree.administrative_directory, in_store);
        self.drop_old_stashes(worktree, &before)
    }

    /// A tip that nothing else holds stays, under a name that the next removal cannot overwrite.
    pub(super) fn drop_restored_references(
        &self,
        saved: &Saved,
        prefix: &str,
    ) -> Result<(), Error> {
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
                // A new store has no copy of its own of an annotated tag.
                "other" if !saved.git_data.is_restorable() => continue,
                "branches" if worktree.store().is_none() => continue,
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
}
