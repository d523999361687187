//! Keeps the clone from pruning objects that a store may need.
//!
//! A store can reach whatever the clone's references do, and its own `git gc` drops any object that
//! the clone has too. A reference for each tip would double the clone's references for every task,
//! so the tips are instead the parents of one commit, which a reference holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use crew_types::GitStore;

use crate::store::Held;
use crate::store::lent::{self, Entry, LentReferences};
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

/// Which of the clone's references to hold for a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Leaves out other tasks' branches, which move all night, unless the store has fetched or packed.
    Likely,
    All,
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

    /// A commit that reaches all of `commits`.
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
        scope: Scope,
    ) -> Result<Listing, Error> {
        let began = SystemTime::now();
        let (mut listing, known) = (self.list_lent(worktree)?, LentReferences::read(store)?);
        if let Some(own) = worktree.branch_reference()
            && let Some((task_branches, _)) = own.rsplit_once('/')
            && scope == Scope::Likely
            && !lent::is_outdated(worktree, store)
        {
            listing.retain(|name, _| !name.starts_with(&format!("{task_branches}/")));
        }
        let moved = (listing.iter()).filter(|(name, lent)| !known.knows(name, &lent.id));
        let tips = moved.clone().map(|(_, lent)| lent.commit.as_str());
        self.hold_since(worktree, tips.chain(commits.iter().copied()))?;
        let lines = moved.map(|(name, lent)| Entry::Held.line(name, &lent.id));
        lent::append(store, lines, Some(began))?;
        Ok(listing)
    }

    /// Holds again what is left of all that the store has borrowed, if somebody has deleted the
    /// clone's references for it. The caller has the store's lock.
    pub(super) fn renew_borrowed(
        &self,
        worktree: &Worktree,
        store: &GitStore,
    ) -> Result<(), Error> {
        let reference = Held::Borrowed.reference(worktree);
        if self.resolve(worktree, &reference)?.is_some() {
            return Ok(());
        }
        self.require_lender(worktree)?;
        let mut commits = self.complete_commits(worktree, LentReferences::read(store)?.ids())?;
        commits.push(worktree.base_commit.clone());
        let holder = self.holder(worktree, &BTreeSet::from_iter(commits))?;
        self.update_references(worktree, &[format!("update {reference} {holder}")])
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
