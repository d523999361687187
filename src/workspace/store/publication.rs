//! Keeps the task branch in the clone where the store has it, unless a person has a say in it.

use std::path::PathBuf;
use std::time::Duration;

use crew_durable::fault_point;
use crew_types::GitStore;

use crate::archive::git_data;
use crate::git::{self, commits, registration, stale_locks};
use crate::store::borrowing::{Listing, Scope};
use crate::store::lent;
use crate::store::reading::{self, Tips};
use crate::store::standing::{Standing, standing};
use crate::store::{self, Held};
use crate::{Error, Workspaces, Worktree, files};

/// A later commit waits for such a fetch.
pub(crate) const BRIEF_FETCH: Duration = Duration::from_secs(20);

/// A store's tips, all of which are in the clone.
#[derive(Default)]
pub(crate) struct Published {
    pub tips: Tips,
    /// Why the clone's branch lacks the task's commits, and where they are.
    pub obstacle: Option<String>,
    /// Where a person has moved the branch to.
    pub persons_tip: Option<String>,
}

impl Workspaces {
    /// Brings the task branch and HEAD of the worktree's store into the clone, and keeps what the
    /// store has borrowed. Returns why the clone's branch could not be moved, if it could not. A
    /// worktree without a store needs nothing.
    pub fn publish(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        match worktree
            .store()
            .filter(|_| registration::is_registered(worktree))
        {
            Some(store) => Ok(self
                .publish_store(worktree, &store, Scope::Likely)?
                .0
                .obstacle),
            None => Ok(None),
        }
    }

    /// Fetches the default branch into the clone if the task has taken newer commits of it, so that
    /// those are not counted as the task's. The store's word for where it is would let an agent hide
    /// commits. Each tip is tried once, and briefly, since the remote may be out of reach.
    pub fn follow_default_branch(&self, worktree: &Worktree) -> Result<(), Error> {
        let (Some(store), Some(name)) = (worktree.store(), &worktree.default_reference) else {
            return Ok(());
        };
        let Some(tip) = reading::resolve(&store, name)? else {
            return Ok(());
        };
        if !name.starts_with("refs/remotes/")
            || lent::LentReferences::read(&store)?.knows(name, &tip)
        {
            return Ok(());
        }
        // The clone has the commit only if the task's branch took it there.
        if self.complete_commits(worktree, [&tip])?.is_empty() {
            return Ok(());
        }
        {
            let _publishing = store::lock(&store.directory)?;
            self.hold_since(worktree, [tip.as_str()])?;
            lent::append(&store, [lent::Entry::Held.line(name, &tip)], None)?;
        }
        self.fetch(worktree, &worktree.default_branch, BRIEF_FETCH)
    }

    /// Says so if HEAD has commits that the task branch lacks, since the clone shows only that branch.
    pub(crate) fn describe_stray_head(
        &self,
        worktree: &Worktree,
        tips: &Tips,
    ) -> Result<Option<String>, Error> {
        let (Some(branch), Some(head)) = (&worktree.branch, &tips.head) else {
            return Ok(None);
        };
        let tip = tips.branch.as_ref().unwrap_or(&worktree.base_commit);
        let is_passing =
            || tips.head_branch.is_none() && git_data::unfinished_operation(worktree).is_some();
        if head == tip || is_passing() || self.contains(worktree, tip, head)? {
            return Ok(None);
        }
        let place = tips.head_branch.as_deref().unwrap_or("a detached HEAD");
        Ok(Some(format!(
            "{} is on {place}, with commits that {branch} lacks. In your clone they are at {}",
            worktree.repo,
            Held::Head.reference(worktree)
        )))
    }

    /// Publishes unless the clone is up to date, which takes no process to find out.
    pub(crate) fn published(
        &self,
        clone: Option<&git2::Repository>,
        worktree: &Worktree,
        store: &GitStore,
    ) -> Result<Published, Error> {
        let tips = reading::tips(worktree, store, &worktree.administrative_directory)?;
        let resolve = |name: &str| self.resolve_with(clone, worktree, name);
        let is_branch_settled = match worktree.branch_reference() {
            Some(name) => {
                tips.branch.is_some()
                    && resolve(&name)? == tips.branch
                    && resolve(&Held::Published.reference(worktree))? == tips.branch
            }
            None => true,
        };
        let is_head_there = tips.head == tips.branch
            || tips.head.as_ref() == Some(&worktree.base_commit)
            || tips.head == resolve(&Held::Head.reference(worktree))?;
        match is_branch_settled && is_head_there && !lent::is_outdated(worktree, store) {
            true => Ok(Published {
                tips,
                ..Published::default()
            }),
            false => Ok(self.publish_store(worktree, store, Scope::Likely)?.0),
        }
    }

    /// Also returns the clone's references, all of which the store may now use.
    pub(super) fn publish_store(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        scope: Scope,
    ) -> Result<(Published, Listing), Error> {
        let _publishing = store::lock(&store.directory)?;
        // A removal may have had the lock, and the branch that it deleted must not come back.
        let tips = reading::tips(worktree, store, &worktree.administrative_directory)?;
        stale_locks::clear_old(worktree);
        self.renew_borrowed(worktree, store)?;
        let clone = commits::open(worktree).ok();
        let held =
            |held: Held| self.resolve_with(clone.as_ref(), worktree, &held.reference(worktree));
        let (agreed, copy) = (held(Held::Published)?, held(Held::Unpublished)?);
        let known = [&agreed, &copy, &held(Held::Head)?];
        let mut new = Vec::from_iter([&tips.branch, &tips.head]);
        new.dedup();
        new.retain(|tip| !known.contains(tip));
        let new = Vec::from_iter(new.into_iter().flatten().map(String::as_str));
        self.import(worktree, &new)?;
        if !new.is_empty() && self.complete_commits(worktree, &new)? != new {
            return Err(Error::Git {
                action: format!("bring the commits of {} into its clone", worktree.repo),
                cause: "its branch or its HEAD is not a commit".into(),
            });
        }
        let listing = self.keep_borrowed(worktree, store, &new, scope)?;
        fault_point("publication_objects_held");

        let update = |held: Held, tip: &str| format!("update {} {tip}", held.reference(worktree));
        let mut commands = Vec::new();
        if let Some(head) = tips.head.as_ref().filter(|_| tips.head != tips.branch) {
            commands.extend((known[2] != &tips.head).then(|| update(Held::Head, head)));
        }
        let mut published = Published::default();
        if let Some(tip) = &tips.branch {
            published = self.publish_branch(worktree, tip, agreed.as_deref())?;
            let copy_reference = Held::Unpublished.reference(worktree);
            if let Some(why) = &mut published.obstacle {
                *why += &format!(". The task's commits are at {copy_reference}");
                commands.extend((copy != tips.branch).then(|| update(Held::Unpublished, tip)));
            } else {
                let is_noted = held(Held::Published)? == tips.branch;
                commands.extend((!is_noted).then(|| update(Held::Published, tip)));
                commands.extend(copy.as_ref().map(|_| format!("delete {copy_reference}")));
            }
        }
        self.update_references(worktree, &commands)?;
        Ok((Published { tips, ..published }, listing))
    }

    fn publish_branch(
        &self,
        worktree: &Worktree,
        tip: &str,
        agreed: Option<&str>,
    ) -> Result<Published, Error> {
        let (repo, branch) = (
            &worktree.repo,
            worktree.branch.as_deref().unwrap_or_default(),
        );
        let in_clone = self.branch_tip(worktree)?;
        let contains = |tip: &str, commit: &str| self.contains(worktree, tip, commit);
        let mut published = Published::default();
        match standing(tip, in_clone.as_deref(), agreed, contains)? {
            Standing::Agreed => {}
            Standing::PersonMoved => published.persons_tip = in_clone,
            Standing::BothMoved => {
                let (theirs, ours) = (
                    in_clone.unwrap_or_default(),
                    Held::Unpublished.reference(worktree),
                );
                published.obstacle = Some(format!(
                    "{branch} has moved both in your clone of {repo} and in the task. To join the two, run `git merge {ours}` on that branch in the clone, or `git merge {theirs:.12}` in the task"
                ));
            }
            Standing::StoreMoved => {
                published.obstacle = self.move_branch(worktree, tip, in_clone)?
            }
        }
        Ok(published)
    }

    /// Returns why the branch stays where it is, if it does.
    fn move_branch(
        &self,
        worktree: &Worktree,
        tip: &str,
        from: Option<String>,
    ) -> Result<Option<String>, Error> {
        let branch = worktree.branch.as_deref().unwrap_or_default();
        let reference = format!("refs/heads/{branch}");
        if let Some(place) = self.checked_out_at(worktree, &reference)? {
            return Ok(Some(format!(
                "{branch} is checked out in {}, so crew leaves it as it is until you switch away",
                place.display()
            )));
        }
        let command = match from {
            Some(from) => format!("update {reference} {tip} {from}"),
            None => format!("create {reference} {tip}"),
        };
        // Together, or after a crash the move would look like a person's.
        let note = format!("update {} {tip}", Held::Published.reference(worktree));
        match self.update_references(worktree, &[command, note]) {
            Err(Error::Git { cause, .. }) => Ok(Some(format!(
                "{branch} could not be moved in your clone of {}, and crew will try again: {}",
                worktree.repo,
                cause.trim_end_matches('.')
            ))),
            moved => {
                fault_point("publication_branch_moved");
                moved.map(|()| None)
            }
        }
    }

    /// Where a person has the branch checked out, or is rebasing it.
    pub(crate) fn checked_out_at(
        &self,
        repo: &Worktree,
        reference: &str,
    ) -> Result<Option<PathBuf>, Error> {
        // `for-each-ref` would also name a bare clone, which has nothing checked out.
        let list = (self.git(&repo.clone)).arguments(["worktree", "list", "--porcelain", "-z"]);
        let listed = self.host(&format!("list the worktrees of {}", repo.repo), list)?;
        let mut place = None;
        for line in git::entries(&listed) {
            place = line.strip_prefix(b"worktree ").or(place);
            if line.strip_prefix(b"branch ") == Some(reference.as_bytes()) {
                return Ok(place.map(git::path));
            }
        }
        let mut directories = files::children(&repo.common_directory.join("worktrees"));
        directories.push(repo.common_directory.clone());
        let is_rebasing = |directory: &PathBuf| {
            ["rebase-merge", "rebase-apply"].iter().any(|state| {
                let name = std::fs::read(directory.join(state).join("head-name"));
                name.is_ok_and(|name| git::text(&name) == reference)
            })
        };
        Ok((directories.iter().any(is_rebasing)).then(|| repo.clone.clone()))
    }
}
