//! Which of the clone's references a store has had, with each id that they had.
//!
//! This tells the agent's own branches from the clone's, and which tips the clone holds already.
//! Each line is an id and a name, and ends with `held` unless the store was given the reference.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use crew_types::GitStore;

use crate::error::cannot;
use crate::{Error, Worktree};

#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// The store got the reference.
    Given,
    /// The clone only holds its commit, in case the store has come by that in another way.
    Held,
}

impl Entry {
    pub fn line(self, name: &str, id: &str) -> String {
        match self {
            Self::Given => format!("{id} {name}\n"),
            Self::Held => format!("{id} {name} held\n"),
        }
    }
}

pub(super) fn file(store: &GitStore) -> PathBuf {
    store.directory.join("lent")
}

pub(crate) struct LentReferences(BTreeSet<String>);

impl LentReferences {
    pub fn read(store: &GitStore) -> Result<Self, Error> {
        let lines = fs::read_to_string(file(store)).map_err(cannot("read", &file(store)))?;
        Ok(Self(
            lines.split_inclusive('\n').map(String::from).collect(),
        ))
    }

    pub fn was_given(&self, name: &str, id: &str) -> bool {
        self.0.contains(&Entry::Given.line(name, id))
    }

    pub fn knows(&self, name: &str, id: &str) -> bool {
        self.was_given(name, id) || self.0.contains(&Entry::Held.line(name, id))
    }

    pub(super) fn ids(&self) -> BTreeSet<&str> {
        (self.0.iter().filter_map(|line| line.split(' ').next())).collect()
    }
}

/// `looked_at` is when the clone's references were listed for these lines, if all of them were.
pub(super) fn append(
    store: &GitStore,
    lines: impl IntoIterator<Item = String>,
    looked_at: Option<SystemTime>,
) -> Result<(), Error> {
    let append = |mut file: fs::File| {
        let looked_at = looked_at.map_or_else(|| file.metadata()?.modified(), Ok)?;
        file.write_all(String::from_iter(lines).as_bytes())?;
        file.set_modified(looked_at)
    };
    let opened = OpenOptions::new().append(true).open(file(store));
    opened
        .and_then(append)
        .map_err(cannot("write", &file(store)))
}

/// Whether the store has fetched or packed since the clone's references were last looked at. Either
/// can make it depend on objects that the clone has gained.
pub(super) fn is_outdated(worktree: &Worktree, store: &GitStore) -> bool {
    let modified = |file: PathBuf| file.symlink_metadata().and_then(|it| it.modified()).ok();
    let fetched = modified(worktree.administrative_directory.join("FETCH_HEAD"));
    fetched.max(modified(store.inner().join("packed-refs"))) > modified(file(store))
}
