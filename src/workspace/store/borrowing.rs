//! Keeps the clone from pruning objects that a store may need.
//!
//! A store can reach whatever the clone's references do, and its own `git gc` drops any object that
//! the clone has too. A reference for each tip would double the clone's references for every task,
//! so the tips are instead the parents of one commit, which a reference holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use crew_types::GitStore;

use crate::error::cannot;
use crate::store::Held;
use crate::{Error, Workspaces, Worktree, git};

const HOLDER_MESSAGE: &str = "crew: keep these commits for a task";
/// Finding which of more tips are redundant would take longer than it is worth.
const MOST_TIPS_COMPARED: usize = 100;

/// One of the references that a store gets from its clone.
#[derive(Clone, Debug)]
pub(super) struct Lent {
    pub id: String,
    /// The same as `id`, except for an annotated tag.
    pub commit: String,
    /// What a symbolic reference points at.
    pub target: Option<String>,
}

pub(super) type Listing = BTreeMap<String, Lent>;

/// Lists every reference of the clone whose commit is held for the store, with each id that it had.
pub(super) fn lent_file(store: &GitStore) -> PathBuf {
    store.directory.join("lent")
}

pub(super) fn lent_line(name: &str, id: &str) -> String {
    format!("{id} {name}")
}

/// Whether the store has fetched or packed since the clone's references were last looked at. Either
/// can make it depend on objects that the clone has gained.
pub(super) fn may_have_borrowed(worktree: &Worktree, store: &GitStore) -> bool {
    let modified = |file: PathBuf| file.symlink_metadata().and_then(|it| it.modified()).ok();
    let fetched = modified(worktree.administrative_directory.join("FETCH_HEAD"));
    fetched.max(modified(store.inner().join("packed-refs"))) > modified(lent_file(store))
}

/// The lines of [`lent_file`].
pub(crate) struct EverLent(BTreeSet<String>);

impl EverLent {
    pub fn read(store: &GitStore) -> Result<Self, Error> {
        let file = lent_file(store);
        let lines = fs::read_to_string(&file).map_err(cannot("read", &file))?;
        Ok(Self(lines.lines().map(String::from).collect()))
    }

    pub fn contains(&self, name: &str, id: &str) -> bool {
        self.0.contains(&lent_line(name, id))
    }
}

impl Workspaces {
    /// The clone's branches, tags and notes. A reference to a tree or a file is left out.
    pub(super) fn list_lent(&self, repo: &Worktree) -> Result<Listing, Error> {
        let list = (self.git(&repo.clone).argument("for-each-ref"))
            .argument("--format=%(refname) %(symref) %(objectname) %(objecttype) %(*objectname) %(*objecttype)")
            .arguments(["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"]);
        let listed = self.host(&format!("list the branches of {}", repo.repo), list)?;
        let parse = |line: &str| match Vec::from_iter(line.split(' '))[..] {
            [name, target, id @ commit, "commit", ..] | [name, target, id, _, commit, "commit"] => {
                let (id, commit) = (id.into(), commit.into());
                let target = Some(target.to_owned()).filter(|it| !it.is_empty());
                Some((name.to_owned(), Lent { id, commit, target }))
            }
            _ => None,
        };
        Ok(git::text(&listed).lines().filter_map(parse).collect())
    }

    /// A commit that reaches all of `commits`, of which there is at least one.
    pub(super) fn holder(
        &self,
        repo: &Worktree,
        commits: &BTreeSet<String>,
    ) -> Result<String, Error> {
        if let (1, Some(only)) = (commits.len(), commits.first()) {
            return Ok(only.clone());
        }
        let action = format!("keep the commits that a task borrows from {}", repo.repo);
        let write = |kind: &str, contents: String| {
            let write = (self.git(&repo.clone).input(contents))
                .arguments(["-c", "core.fsync=committed"])
                .arguments(["hash-object", "-w", "--stdin", "-t", kind]);
            self.host(&action, write).map(|id| git::text(&id))
        };
        let tree = write("tree", String::new())?;
        let parents = String::from_iter(commits.iter().map(|id| format!("parent {id}\n")));
        let crew = git::signature();
        let people = format!("author {crew}\ncommitter {crew}\n");
        write(
            "commit",
            format!("tree {tree}\n{parents}{people}\n{HOLDER_MESSAGE}\n"),
        )
    }

    /// Holds `commits`, which are complete in the clone, and the tips that its references have moved
    /// to. Returns those references. The caller has the store's lock.
    pub(super) fn keep_borrowed(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        commits: &[&str],
    ) -> Result<Listing, Error> {
        let began = SystemTime::now();
        let (mut listing, ever_lent) = (self.list_lent(worktree)?, EverLent::read(store)?);
        // Other tasks' branches move all night, and a store has no way to follow them.
        let own = worktree.branch_reference().unwrap_or_default();
        if let Some((task_branches, _)) = own.rsplit_once('/') {
            listing.retain(|name, _| !name.starts_with(&format!("{task_branches}/")));
        }
        let mut moved = listing.clone();
        moved.retain(|name, lent| !ever_lent.contains(name, &lent.id));
        let tips = moved.values().map(|lent| lent.commit.as_str());
        self.hold_since(worktree, tips.chain(commits.iter().copied()))?;

        let lines = moved
            .iter()
            .map(|(name, it)| lent_line(name, &it.id) + "\n");
        let file = lent_file(store);
        (OpenOptions::new().append(true).open(&file))
            .and_then(|mut file| {
                file.write_all(String::from_iter(lines).as_bytes())?;
                file.set_modified(began)
            })
            .map_err(cannot("write", &file))?;
        Ok(listing)
    }

    /// Adds complete commits to what [`Held::BorrowedSince`] reaches. Its commit is replaced and not
    /// extended, so that a night's work does not fill `git log --all` with them.
    pub(crate) fn hold_since<'a>(
        &self,
        worktree: &Worktree,
        commits: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let mut all = BTreeSet::from_iter(commits.into_iter().map(String::from));
        if all.is_empty() {
            return Ok(());
        }
        let reference = Held::BorrowedSince.reference(worktree);
        let before = self.held_since(worktree)?;
        all.extend(before.clone());
        if (2..=MOST_TIPS_COMPARED).contains(&all.len()) {
            let reduce = (self.git(&worktree.clone)).arguments(["merge-base", "--independent"]);
            let action = format!("compare commits in {}", worktree.repo);
            let independent = git::text(&self.host(&action, reduce.arguments(&all))?);
            all = independent.lines().map(String::from).collect();
        }
        if all == before {
            return Ok(());
        }
        let holder = self.holder(worktree, &all)?;
        self.update_references(worktree, &[format!("update {reference} {holder}")])
    }

    /// A commit that reaches all that the worktree's git data needs from the clone, unless `tips`
    /// and the base commit do.
    pub(crate) fn borrowed_beyond(
        &self,
        worktree: &Worktree,
        tips: &[&str],
    ) -> Result<Option<String>, Error> {
        let mut needed = BTreeSet::new();
        if worktree.store().is_some() {
            needed.extend(self.resolve(worktree, &Held::Borrowed.reference(worktree))?);
            needed.extend(self.held_since(worktree)?);
        } else {
            needed.extend(self.named_commits(worktree)?);
        }
        needed.retain(|id| *id != worktree.base_commit && !tips.contains(&id.as_str()));
        if !needed.is_empty() {
            let ids = String::from_iter(needed.iter().map(|id| format!("{id}\n")));
            let walk = (self.git(&worktree.clone).input(ids))
                .arguments(["rev-list", "--stdin", "--not", &worktree.base_commit])
                .arguments(tips);
            let beyond =
                git::text(&self.host(&format!("compare commits in {}", worktree.repo), walk)?);
            needed = beyond
                .lines()
                .filter(|id| needed.contains(*id))
                .map(String::from)
                .collect();
        }
        (!needed.is_empty())
            .then(|| self.holder(worktree, &needed))
            .transpose()
    }

    /// The commits that [`Held::BorrowedSince`] was made of.
    fn held_since(&self, repo: &Worktree) -> Result<BTreeSet<String>, Error> {
        let Some(holder) = self.resolve(repo, &Held::BorrowedSince.reference(repo))? else {
            return Ok(BTreeSet::new());
        };
        let show =
            (self.git(&repo.clone)).arguments(["log", "-1", "--format=%P%n%s", &holder, "--"]);
        let shown = git::text(&self.host(&format!("read a commit in {}", repo.repo), show)?);
        Ok(match shown.split_once('\n') {
            Some((parents, HOLDER_MESSAGE)) => parents.split(' ').map(String::from).collect(),
            _ => BTreeSet::from([holder]),
        })
    }
}
