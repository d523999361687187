//! What git holds for a task besides its branch and its files: stashes, other branches, reflogs, and
//! a rebase or merge in progress.
//!
//! The archive keeps the worktree's store, or else its administrative directory, whole. Commits that
//! are work are also given references in the clone, because those never expire.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crew_types::GitStore;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::archive::{GIT, MODULES, counted};
use crate::git::{self, registration};
use crate::store::borrowing::EverLent;
use crate::store::{Held, reading};
use crate::{Error, Workspaces, Worktree, files};

/// Below an archive's prefix, this holds what its git data borrows, and expires with that.
pub(crate) const BORROWED: &str = "borrowed";
pub(crate) const STASHES: &str = "stash";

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
    /// There was none, it has expired, or an earlier version made the archive.
    #[default]
    Absent,
    /// The clone has all the work in it, so it can expire.
    Copied,
    /// It has commits that the clone refused, so it stays until it is restored.
    OnlyCopy,
    /// It cannot be restored, and stays for a person to search.
    Damaged,
}

/// A commit that may be work, apart from the task branch and HEAD.
pub(crate) struct Aside {
    pub id: String,
    pub kind: Kind,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    Stash,
    /// A branch, tag or other reference that the agent made or moved, by its full name.
    Reference(String),
    /// HEAD was here when it switched away. Unlike the rest of its reflog, which is amended and
    /// rebased drafts, this may be the only trace of finished work.
    Visited,
}

impl Aside {
    /// Its name below an archive's prefix. It is one level deep, so that no two names can clash.
    pub fn name(&self) -> String {
        let flat = |name: &str| name.replace('+', "++").replace('/', "+");
        match &self.kind {
            Kind::Stash => format!("{STASHES}/{}", self.id),
            Kind::Visited => format!("visited/{}", self.id),
            Kind::Reference(name) => match name.strip_prefix("refs/heads/") {
                Some(branch) => format!("branches/{}", flat(branch)),
                None => format!("other/{}", flat(name.trim_start_matches("refs/"))),
            },
        }
    }
}

/// Words for the stashes and references among `asides`.
pub(crate) fn describe(asides: &[Aside]) -> Vec<String> {
    const MOST_NAMED: usize = 5;
    let name = |aside: &Aside| match &aside.kind {
        Kind::Reference(name) => Some(
            (name
                .strip_prefix("refs/heads/")
                .map(|it| format!("the branch {it}")))
            .or(name
                .strip_prefix("refs/tags/")
                .map(|it| format!("the tag {it}")))
            .unwrap_or(name.clone()),
        ),
        _ => None,
    };
    let mut words = Vec::from_iter(asides.iter().filter_map(name));
    if words.len() > MOST_NAMED {
        let more = words.split_off(MOST_NAMED).len();
        words.push(counted(more, "other reference"));
    }
    match asides.iter().filter(|it| it.kind == Kind::Stash).count() {
        0 => {}
        1 => words.insert(0, "1 stash".into()),
        count => words.insert(0, format!("{count} stashes")),
    }
    words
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
    match files::is_directory(&store.inner()) && files::is_directory(&store.outer()) {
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
    /// The worktree's stashes, other references and visited commits, brought into the clone. Also
    /// says whether the clone took them all.
    pub(crate) fn asides(&self, worktree: &Worktree) -> Result<(Vec<Aside>, bool), Error> {
        let aside = |kind: fn() -> Kind| move |id| Aside { id, kind: kind() };
        let mut stashes = self.autostashes(worktree)?;
        let mut asides = Vec::new();
        match worktree.store() {
            Some(store) => {
                let logged = reading::log(&store.inner(), "logs/refs/stash")?;
                stashes.extend(logged.into_iter().map(|entry| entry.after));
                let mut references = reading::references(&store)?;
                stashes.extend(references.remove("refs/stash"));
                asides = self.own_references(worktree, &store, references)?;
            }
            None => {
                let old = self.old_stashes(worktree)?;
                stashes.extend(old.into_iter().map(|stash| stash.commit));
            }
        }
        asides.extend(
            BTreeSet::from_iter(stashes)
                .into_iter()
                .map(aside(|| Kind::Stash)),
        );
        asides.extend(
            self.visited(worktree)?
                .into_iter()
                .map(aside(|| Kind::Visited)),
        );

        let ids = Vec::from_iter(asides.iter().map(|it| it.id.as_str()));
        let taken = match worktree.store() {
            Some(_) => Vec::from_iter(
                self.import_each(worktree, &ids)?
                    .into_iter()
                    .map(String::from),
            ),
            None if ids.is_empty() => Vec::new(),
            None => self.complete_commits(worktree, ids)?,
        };
        let count = asides.len();
        asides.retain(|it| taken.contains(&it.id));
        let is_all = asides.len() == count;
        Ok((asides, is_all))
    }

    /// Those that came neither from the clone nor from a remote.
    fn own_references(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        references: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Vec<Aside>, Error> {
        let (ever_lent, task_branch) = (EverLent::read(store)?, worktree.branch_reference());
        let mut own = Vec::from_iter(references.into_iter().filter(|(name, id)| {
            !(name.starts_with("refs/remotes/")
                || task_branch.as_ref() == Some(name)
                || ever_lent.contains(name, id))
        }));
        let ids = Vec::from_iter(own.iter().map(|(_, id)| id.as_str()));
        match self.unpushed(worktree, &ids) {
            Ok(unpushed) => own.retain(|(_, id)| unpushed.contains(id)),
            Err(Error::Git { .. }) => {}
            Err(error) => return Err(error),
        }
        let aside = |(name, id)| Aside {
            id,
            kind: Kind::Reference(name),
        };
        Ok(own.into_iter().map(aside).collect())
    }

    /// What `--autostash` has put aside for a rebase or merge that has not ended.
    pub(crate) fn autostashes(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let (directory, mut found) = (&worktree.administrative_directory, Vec::new());
        for file in [
            "rebase-merge/autostash",
            "rebase-apply/autostash",
            "MERGE_AUTOSTASH",
        ] {
            found.extend(reading::text(directory, file)?.map(|id| id.trim().to_owned()));
        }
        if worktree.store().is_none() && git::is_reftable(directory) {
            let revision = worktree
                .head_revision()
                .replace("/HEAD", "/MERGE_AUTOSTASH");
            found.extend(self.parse_revision(worktree, &revision)?);
        }
        found.retain(|id| reading::is_id(id));
        Ok(found)
    }

    /// The commits of [`Kind::Visited`], newest first.
    fn visited(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let left: Vec<String> = if worktree.store().is_some() {
            let log = reading::log(&worktree.administrative_directory, "logs/HEAD")?;
            let switches = log
                .into_iter()
                .rev()
                .filter(|it| it.message.starts_with("checkout: "));
            switches.map(|entry| entry.before).collect()
        } else {
            let log = (self.git(&worktree.clone))
                .arguments(["log", "--walk-reflogs", "--format=%H %gs"])
                .arguments([&worktree.head_revision(), "--"]);
            // It fails on a branch without commits, which has no reflog to walk.
            let log = git::text(&self.attempt("read the reflog", log)?.stdout);
            let entries = log
                .lines()
                .map(|line| line.split_once(' ').unwrap_or((line, "")));
            let switches = (entries.clone().zip(entries.skip(1)))
                .filter(|((_, reason), _)| reason.starts_with("checkout: "));
            switches.map(|(_, (before, _))| before.into()).collect()
        };
        let mut seen = BTreeSet::new();
        let is_new = |id: &String| id.bytes().any(|digit| digit != b'0') && seen.insert(id.clone());
        Ok(left.into_iter().filter(is_new).collect())
    }

    /// The commits that the clone alone has for a store: a branch that could not be published, and
    /// a HEAD that was elsewhere. They matter once the store is lost.
    pub(crate) fn left_in_clone(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let tips = [Held::Unpublished, Held::Head]
            .map(|it| self.resolve(worktree, &it.reference(worktree)));
        tips.into_iter().filter_map(Result::transpose).collect()
    }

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
