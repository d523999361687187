//! Undoing one attempt at provisioning, and only that one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crew_durable::fault_point;
use serde::{Deserialize, Serialize};

use crate::archive::asides::Kind;
use crate::archive::{Contents, REFERENCE_ROOT, Saved};
use crate::git::registration;
use crate::inspect::presence;
use crate::provision::hook;
use crate::{Error, Workspaces, Worktree, files};

/// The journal: written before anything is created, so any part of it may not have happened.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_directory: Option<PathBuf>,
    pub creations: Vec<Creation>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Creation {
    pub worktree: Worktree,
    pub registers: bool,
    pub creates_branch: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RolledBack {
    /// The worktrees that the attempt had begun and that are gone now.
    pub worktrees: Vec<PathBuf>,
    /// Sentences about work that was done meanwhile, and where it is.
    pub kept: Vec<String>,
}

/// Ends an attempt that succeeded: what it created can no longer be rolled back.
pub fn keep(journal: &Path) -> Result<(), Error> {
    Ok(crew_durable::remove(journal)?)
}

impl Workspaces {
    /// Removes what the journal's attempt created, then the journal. A branch that existed before
    /// stays, and so does every commit. Without a journal there is nothing to do. It is idempotent,
    /// and runs even on a cancelled handle, since cancellation is a reason to roll back.
    pub fn roll_back(&self, journal: &Path) -> Result<RolledBack, Error> {
        self.undo_attempt(journal, true)
    }

    /// Like [`Self::roll_back`], for an attempt in which nobody has worked. No commit is saved.
    pub fn discard(&self, journal: &Path) -> Result<(), Error> {
        self.undo_attempt(journal, false).map(drop)
    }

    fn undo_attempt(&self, journal: &Path, saves_work: bool) -> Result<RolledBack, Error> {
        let this = self.with_cancellation(&Default::default());
        let mut rolled_back = RolledBack::default();
        let Some(attempt) = crew_durable::read_json::<Attempt>(journal)? else {
            return Ok(rolled_back);
        };
        for creation in attempt.creations {
            let path = creation.worktree.path.clone();
            let may_be_live = attempt.new_directory.is_none();
            rolled_back
                .kept
                .extend(this.undo(creation, may_be_live, saves_work)?);
            if !files::may_exist(&path) {
                rolled_back.worktrees.push(path);
            }
            fault_point("worktree_rolled_back");
        }
        if let Some(directory) = &attempt.new_directory {
            files::remove(directory)?;
        }
        fault_point("workspace_rolled_back");
        keep(journal)?;
        Ok(rolled_back)
    }

    fn undo(
        &self,
        creation: Creation,
        may_be_live: bool,
        saves_work: bool,
    ) -> Result<Vec<String>, Error> {
        let mut worktree = creation.worktree;
        let mut kept = Vec::new();
        registration::clear_staging(&worktree)?;
        files::remove(&hook::line_file(
            &worktree.workspace_directory,
            &worktree.repo,
        ))?;
        // Only a directory that git knows is crew's: anything else there is someone's work.
        if let Some(found) = registration::find(&worktree, &worktree.path) {
            worktree.administrative_directory = found;
            if may_be_live {
                match self.rescue_changes(&worktree) {
                    Ok(sentence) => kept.extend(sentence),
                    Err(why) => {
                        return Ok(vec![format!("Kept {}: {why}", worktree.path.display())]);
                    }
                }
            }
            if creation.registers && saves_work {
                match self.rescue_detached_commits(&worktree) {
                    Err(why @ Error::Git { .. }) if may_be_live => {
                        return Ok(vec![format!("Kept {}: {why}", worktree.path.display())]);
                    }
                    // Only a hook or a verification has run in this store.
                    Err(Error::Git { .. }) if worktree.store().is_some() => {}
                    rescued => kept.extend(rescued?),
                }
            }
            if presence::is_present(&worktree) {
                discard_directory(&worktree)?;
            }
            if creation.registers && worktree.store().is_none() {
                registration::forget(&worktree, &worktree.administrative_directory)?;
            }
        }
        if creation.registers {
            if worktree.common_directory.is_dir() && saves_work {
                kept.extend(self.rescue_unpublished(&worktree)?);
            }
            self.discard_store(&worktree)?;
        }
        if !saves_work && worktree.common_directory.is_dir() {
            worktree.base_commit = self.branch_tip(&worktree)?.unwrap_or_default();
        }
        if creation.creates_branch
            && worktree.common_directory.is_dir()
            && !self.delete_branch(&worktree, &worktree.base_commit)?
        {
            let branch = worktree.branch.unwrap_or_default();
            let repo = worktree.repo;
            kept.push(format!(
                "Kept the branch {branch} in {repo}, which has new commits"
            ));
        }
        kept.dedup();
        Ok(kept)
    }

    /// In a workspace that is in use, an agent may have begun to work in the new worktree. The error
    /// says why its changes cannot be saved.
    fn rescue_changes(&self, worktree: &Worktree) -> Result<Option<String>, String> {
        let words = |error: Error| error.to_string();
        if !presence::is_in_place(worktree).map_err(words)?
            || !registration::is_checked_out(worktree)
        {
            return Ok(None);
        }
        let mut saved = Saved {
            worktree: worktree.clone(),
            ..Saved::default()
        };
        self.head(worktree).map_err(words)?;
        self.save_contents(&mut saved).map_err(words)?;
        if saved.contents != Contents::InGit || !saved.nested.is_empty() {
            return Err("it holds a repository with work of its own".into());
        }
        let rescue = |commit: String| self.rescue(worktree, "uncommitted changes", &commit);
        saved.uncommitted.map(rescue).transpose().map_err(words)
    }

    pub(crate) fn rescue_detached_commits(
        &self,
        worktree: &Worktree,
    ) -> Result<Vec<String>, Error> {
        // Without HEAD, an earlier roll-back was already past this step.
        if !files::may_exist(&worktree.administrative_directory.join("HEAD")) {
            return Ok(Vec::new());
        }
        let head = self.head(worktree)?.1;
        let (mut asides, is_all) = self.asides(worktree)?;
        if !is_all && worktree.store().is_some() {
            return Err(Error::Git {
                action: format!(
                    "save the work in {}",
                    worktree.place_for_store().directory.display()
                ),
                cause: "the clone refuses some of its commits".into(),
            });
        }
        // Without a store, stashes are in the clone's own list.
        asides.retain(|it| worktree.store().is_some() || it.kind == Kind::Visited);
        self.rescue_unique(worktree, asides.into_iter().map(|it| it.id).chain(head))
    }

    /// Before a store's references in the clone are deleted, or taken over by another store.
    pub(crate) fn rescue_unpublished(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        self.rescue_unique(worktree, self.left_in_clone(worktree)?)
    }

    fn rescue_unique(
        &self,
        worktree: &Worktree,
        tips: impl IntoIterator<Item = String>,
    ) -> Result<Vec<String>, Error> {
        let mut kept = Vec::new();
        for tip in BTreeSet::from_iter(tips) {
            if tip != worktree.base_commit && self.count_unique(worktree, &[&tip], None)? > 0 {
                kept.push(self.rescue(worktree, "commits", &tip)?);
            }
        }
        Ok(kept)
    }

    fn rescue(&self, worktree: &Worktree, what: &str, commit: &str) -> Result<String, Error> {
        let reference = format!("{REFERENCE_ROOT}/rescued/{commit}");
        self.update_references(worktree, &[format!("update {reference} {commit}")])?;
        Ok(format!(
            "Saved the {what} of {} as {reference}",
            worktree.repo
        ))
    }
}

/// Takes the directory out of the workspace before emptying it, because an agent may be live there.
fn discard_directory(worktree: &Worktree) -> Result<(), Error> {
    let staging = registration::staging_path(worktree);
    files::create_directory(files::parent(&staging))?;
    registration::rename(worktree, &staging, registration::Direction::Out)?;
    files::remove(files::parent(&staging))?;
    if worktree.relative_path().components().count() > 1 {
        // The `owner` directory, if this was its only repo.
        let _ = fs::remove_dir(files::parent(&worktree.path));
    }
    Ok(())
}
