//! Making a store that starts like its clone, or like its archived self.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crew_durable::fault_point;
use crew_types::GitStore;

use crate::error::cannot;
use crate::git::registration::{self, Start};
use crate::store::borrowing::{Lent, Listing};
use crate::store::configuration::Configuration;
use crate::store::draft::{Draft, fill_inner, link_inner, settings_file};
use crate::store::{Held, lent};
use crate::{Error, Workspaces, Worktree, files, git};

/// What the stores of one round take from a clone.
pub(crate) struct Seed {
    configuration: Configuration,
    references: Listing,
    /// Reaches all of the references.
    holder: String,
}

impl Seed {
    pub fn has(&self, reference: &str, id: &str) -> bool {
        self.references.get(reference).is_some_and(|it| it.id == id)
    }
}

impl Workspaces {
    /// `None` when worktrees are not confined, and so belong to the clone.
    pub(crate) fn seed(&self, repo: &Worktree) -> Result<Option<Seed>, Error> {
        if !self.settings.confines {
            return Ok(None);
        }
        let (configuration, references) =
            git::both(|| self.configuration(repo), || self.list_lent(repo));
        let references = references?;
        let mut tips = BTreeSet::from_iter(references.values().map(|it| it.commit.clone()));
        tips.extend(Some(repo.base_commit.clone()).filter(|base| !base.is_empty()));
        Ok(Some(Seed {
            configuration: configuration?,
            holder: self.holder(repo, &tips)?,
            references,
        }))
    }

    /// Builds a store for a worktree that begins at `start`, and has the clone hold what it borrows.
    /// A new task branch is made in the clone too. `fill` may add to the draft meanwhile.
    pub(crate) fn draft_store(
        &self,
        worktree: &Worktree,
        start: Start,
        seed: &Seed,
        fill: impl FnOnce(&Draft) -> Result<(), Error>,
    ) -> Result<Draft, Error> {
        let mut own = Listing::new();
        let mut commands = vec![format!(
            "update {} {}",
            Held::Borrowed.reference(worktree),
            seed.holder
        )];
        let mut set = |name: String, commit: &str| {
            let (id, commit, target) = (commit.into(), commit.into(), None);
            own.insert(name, Lent { id, commit, target });
        };
        let mut later = Vec::new();
        if let Some(reference) = worktree.branch_reference() {
            let tip = match start {
                Start::NewBranch { name, commit } if worktree.branch.as_deref() == Some(name) => {
                    commands.push(format!("create {reference} {commit}"));
                    Some(commit.to_owned())
                }
                _ => {
                    self.rescue_unpublished(worktree)?;
                    self.branch_tip(worktree)?
                        .inspect(|tip| later.push(tip.clone()))
                }
            };
            if let Some(tip) = tip {
                commands.push(format!(
                    "update {} {tip}",
                    Held::Published.reference(worktree)
                ));
                set(reference, &tip);
            }
        }
        let head = match start {
            Start::NewBranch { name, commit } => {
                set(format!("refs/heads/{name}"), commit);
                later.extend((commit != worktree.base_commit).then(|| commit.to_owned()));
                format!("ref: refs/heads/{name}\n")
            }
            Start::Branch(name) => format!("ref: refs/heads/{name}\n"),
            Start::Detached(commit) => {
                later.extend((commit != worktree.base_commit).then(|| commit.to_owned()));
                format!("{commit}\n")
            }
        };
        let mut references = BTreeMap::from_iter(&seed.references);
        references.extend(&own);
        let (held, draft) = git::both(
            || self.change_references(worktree, &commands, git::Durability::Lazy),
            || {
                let draft = Draft::begin(worktree, &head, &seed.configuration)?;
                let filled = fill_inner(&draft.store, worktree, &seed.configuration, &references);
                filled.map_err(cannot("create", &draft.store.directory))?;
                self.copy_tags(worktree, &draft.store, &seed.references)?;
                fill(&draft).map(|()| draft)
            },
        );
        held.map_err(|error| registration::with_advice(error, start))?;
        self.hold_since(worktree, later.iter().map(String::as_str))?;
        fault_point("store_drafted");
        draft
    }

    /// Builds a store from an archived one. `head` is the text of its worktree's `HEAD`.
    pub(crate) fn draft_from_archive(
        &self,
        worktree: &Worktree,
        archived: &GitStore,
        head: &str,
    ) -> Result<Draft, Error> {
        let configuration = self.configuration(worktree)?;
        let draft = Draft::begin(worktree, head, &configuration)?;
        files::copy(&archived.inner(), &draft.store.inner())?;
        for file in [lent::file, settings_file] {
            files::copy(&file(archived), &file(&draft.store))?;
        }
        // These are the person's: settings, large files and worktrees that they added on the host.
        let mut theirs = files::list(&archived.outer().join("worktrees"))?;
        theirs.retain(|path| !path.ends_with(worktree.workspace_name()));
        theirs.extend(["config", "lfs"].map(|name| archived.outer().join(name)));
        for path in theirs.iter().filter(|path| files::may_exist(path)) {
            let relative = path.strip_prefix(&archived.directory).unwrap_or(path);
            files::copy(path, &draft.store.directory.join(relative))?;
        }
        let linked = link_inner(&draft.store, worktree, &configuration);
        linked.map_err(cannot("create", &draft.store.directory))?;
        Ok(draft)
    }

    /// No commit can hold an annotated tag, so the store gets its own copies, in a pack that stays.
    fn copy_tags(
        &self,
        repo: &Worktree,
        store: &GitStore,
        references: &Listing,
    ) -> Result<(), Error> {
        let tags = annotated_tags(references.values());
        if tags.is_empty() {
            return Ok(());
        }
        let action = format!("copy the tags of {}", repo.repo);
        // Git would write its drafts in the clone, which may be on another file system.
        let pack = (self.git(&repo.clone).input(tags))
            .variable("GIT_OBJECT_DIRECTORY", store.inner().join("objects"))
            .arguments(["pack-objects", "--quiet", "--window=0"])
            .argument(store.inner().join("objects/pack/pack"));
        let name = git::text(&self.host(&action, pack)?);
        let mark = store.inner().join(format!("objects/pack/pack-{name}.keep"));
        fs::write(&mark, "").map_err(cannot("create", &mark))
    }
}

/// Their ids, a line each.
pub(super) fn annotated_tags<'a>(references: impl Iterator<Item = &'a Lent>) -> String {
    let tags = references.filter(|lent| lent.id != lent.commit);
    tags.map(|tag| format!("{}\n", tag.id)).collect()
}
