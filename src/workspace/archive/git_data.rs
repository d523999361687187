//! What git holds for a task besides its branch and its files: stashes, other branches, reflogs, and
//! a rebase or merge in progress.
//!
//! The archive keeps the worktree's store, or else its administrative directory, whole. Commits that
//! are work (see `asides`) also get references in the clone, because those never expire.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crew_types::GitStore;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::archive::{GIT, MODULES};
use crate::git::{self, registration};
use crate::store::reading;
use crate::{Error, Workspaces, Worktree, files};

/// Below an archive's prefix, this holds what its git data borrows, and expires with that.
pub(crate) const BORROWED: &str = "borrowed";

/// The file in which each operation that can stop halfway keeps its state.
const OPERATIONS: [(&str, &str); 6] = [
    ("rebase-merge", "an unfinished rebase"),
    ("rebase-apply", "an unfinished rebase"),
    ("MERGE_HEAD", "an unfinished merge"),
    ("CHERRY_PICK_HEAD", "an unfinished cherry-pick"),
    ("REVERT_HEAD", "an unfinished revert"),
    ("BISECT_LOG", "an unfinished bisection"),
];

/// How much of a worktree's git data an archive has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum GitData {
    /// There was none, or an earlier version made the archive.
    #[default]
    Absent,
    Expired,
    /// The clone has all the work in it, so it can expire.
    Copied,
    /// It has commits that the clone refused, so it stays until it is restored.
    OnlyCopy,
    /// It cannot be restored, and stays for a person to search.
    Damaged,
}

impl GitData {
    pub fn is_restorable(self) -> bool {
        matches!(self, Self::Copied | Self::OnlyCopy)
    }
}

/// Such as "an unfinished rebase".
pub(crate) fn unfinished_operation(worktree: &Worktree) -> Option<&'static str> {
    let is_there = |file: &str| files::may_exist(&worktree.administrative_directory.join(file));
    let found = OPERATIONS.into_iter().find(|(file, _)| is_there(file));
    found.map(|(_, words)| words)
}

/// Where a worktree's git data is while it lives.
pub(crate) fn directory(worktree: &Worktree) -> PathBuf {
    match worktree.store() {
        Some(store) => store.directory,
        None => worktree.administrative_directory.clone(),
    }
}

/// The parts of [`directory`] that no archive gets with it: submodules, which have their own place,
/// and secrets, which the clone can give again.
pub(crate) fn left_out(worktree: &Worktree) -> Vec<PathBuf> {
    let key = registration::GIT_CRYPT;
    let mut paths = Vec::from([MODULES, key].map(|it| worktree.administrative_directory.join(it)));
    if let Some(store) = worktree.store() {
        paths.extend([store.credentials(), store.inner().join(key)]);
    }
    paths
}

pub(crate) fn place_in(archive: &Path, worktree: &Worktree) -> PathBuf {
    archive.join(GIT).join(&worktree.repo)
}

/// The archived store, if the worktree had one, and the archived administrative directory.
pub(crate) fn archived(archive: &Path, worktree: &Worktree) -> (Option<GitStore>, PathBuf) {
    let directory = place_in(archive, worktree);
    let store = GitStore {
        directory: directory.clone(),
    };
    match worktree.store().is_some() {
        true => {
            let administrative = store
                .outer()
                .join("worktrees")
                .join(worktree.workspace_name());
            (Some(store), administrative)
        }
        false => (None, directory),
    }
}

/// The part of [`put_back`] that a checkout depends on.
pub(crate) fn put_back_settings(from: &Path, to: &Path) -> Result<(), Error> {
    let mut names = ["config.worktree", "info"].into_iter();
    names.try_for_each(|name| {
        match files::exists(&from.join(name))? && !from.join(name).is_symlink() {
            true => files::copy(&from.join(name), &to.join(name)),
            false => Ok(()),
        }
    })
}

/// Copies the index, the reflog and any operation in progress to another administrative directory.
pub(crate) fn put_back(from: &Path, to: &Path) -> Result<(), Error> {
    let mut own = vec!["HEAD", "commondir", "gitdir", "locked", MODULES];
    own.extend([registration::UNPREPARED, registration::GIT_CRYPT]);
    if git::is_reftable(from) != git::is_reftable(to) {
        own.extend(["reftable", "refs"]);
    }
    for source in files::list(from)? {
        let name = source.file_name().unwrap_or_default();
        let is_lock = source.extension().is_some_and(|it| it == "lock");
        if !is_lock && !source.is_symlink() && !own.iter().any(|own| name == *own) {
            files::copy(&source, &to.join(name))?;
        }
    }
    Ok(())
}

impl Workspaces {
    /// Every commit that a file in the administrative directory of a worktree without a store names.
    /// Git itself protects only some of them, and none once the clone has forgotten the worktree.
    pub(crate) fn named_commits(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let (directory, mut ids) = (&worktree.administrative_directory, BTreeSet::new());
        let is_text = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            name != MODULES && name != "index" && !name.starts_with("sharedindex.")
        };
        let entries = WalkDir::new(directory).min_depth(1).into_iter();
        for entry in entries.filter_entry(is_text).flatten() {
            let relative = entry.path().strip_prefix(directory).unwrap_or(entry.path());
            let text = reading::text(directory, &relative.to_string_lossy())?.unwrap_or_default();
            let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
            ids.extend(words.filter(|word| reading::is_id(word)).map(String::from));
        }
        ids.remove(&worktree.base_commit);
        match ids.is_empty() {
            true => Ok(Vec::new()),
            false => self.complete_commits(worktree, ids),
        }
    }
}
