//! Making a store that starts like its clone. It is built aside and renamed into place whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crew_durable::fault_point;
use crew_types::GitStore;

use crate::directory::Directory;
use crate::error::cannot;
use crate::git::registration::{self, Start};
use crate::store::borrowing::{Lent, Listing};
use crate::store::configuration::{self, Configuration};
use crate::store::ledger::{self, Entry};
use crate::store::{self, Held, SHARED};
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

/// A store that is not yet in its place.
pub(crate) struct Draft {
    pub store: GitStore,
    pub administrative_directory: PathBuf,
}

/// The clone's settings as the store last got them, to tell later which have changed.
pub(super) fn settings_file(store: &GitStore) -> PathBuf {
    store.directory.join("settings")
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
        for file in [ledger::file, settings_file] {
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

impl Draft {
    /// Everything but the inner directory.
    fn begin(
        worktree: &Worktree,
        head: &str,
        configuration: &Configuration,
    ) -> Result<Self, Error> {
        let directory = registration::staging_path(worktree).with_file_name(".store");
        files::remove(&directory)?;
        let store = GitStore { directory };
        let draft = Self {
            administrative_directory: store
                .outer()
                .join("worktrees")
                .join(worktree.workspace_name()),
            store,
        };
        let filled = draft.fill_outer(worktree, head, configuration);
        filled.map_err(cannot("create", &draft.store.directory))?;
        registration::share_git_crypt_key(worktree, &draft.administrative_directory)?;
        Ok(draft)
    }

    fn fill_outer(
        &self,
        worktree: &Worktree,
        head: &str,
        configuration: &Configuration,
    ) -> io::Result<()> {
        let (outer, common) = (self.store.outer(), &worktree.common_directory);
        let administrative = &self.administrative_directory;
        fs::create_dir_all(administrative)?;
        for name in SHARED {
            symlink(Path::new("../inner").join(name), outer.join(name))?;
        }
        for name in filter_directories(common, configuration).chain(["hooks"]) {
            symlink(common.join(name), outer.join(name))?;
        }
        // A detached HEAD keeps git from taking any branch to be checked out here.
        fs::write(outer.join("HEAD"), format!("{}\n", worktree.base_commit))?;
        fs::write(outer.join("config"), configuration.outer_file(common))?;
        write_credentials(&self.store, configuration)?;
        let place = store::administrative_directory(worktree);
        fs::write(self.store.pointer(), registration::line("gitdir: ", &place))?;

        fs::write(administrative.join("HEAD"), head)?;
        fs::write(administrative.join("commondir"), "../..\n")?;
        fs::write(
            administrative.join("gitdir"),
            registration::back_link(worktree),
        )?;
        // It has to exist to be made read-only; otherwise an agent could create it.
        let own_settings = configuration::file(&configuration.of_worktree);
        fs::write(administrative.join("config.worktree"), own_settings)?;
        if let Ok(patterns) = fs::read(common.join("info/sparse-checkout")) {
            fs::create_dir(administrative.join("info"))?;
            fs::write(administrative.join("info/sparse-checkout"), patterns)?;
        }
        Ok(())
    }

    pub fn add_reference(&self, name: &str, id: &str) -> io::Result<()> {
        Directory::open(&self.store.inner())?.replace(name.as_ref(), format!("{id}\n").as_bytes())
    }

    /// Returns the worktree's administrative directory.
    pub fn put_in_place(self, worktree: &Worktree) -> Result<PathBuf, Error> {
        let GitStore { directory: path } = worktree.place_for_store();
        if files::exists(&path)? {
            return Err(Error::Occupied { path });
        }
        fs::rename(&self.store.directory, &path).map_err(cannot("create", &path))?;
        Ok(store::administrative_directory(worktree))
    }
}

pub(super) fn write_credentials(store: &GitStore, configuration: &Configuration) -> io::Result<()> {
    let (file, contents) = (
        store.credentials(),
        configuration::file(&configuration.credentials),
    );
    match contents.is_empty() {
        true => files::remove(&file).map_err(io::Error::other),
        false => crew_durable::write(&file, &contents).map_err(io::Error::other),
    }
}

/// A filter keeps its state in a directory of its own name, as git-crypt does its key. Git LFS finds
/// the clone's by itself.
fn filter_directories<'a>(
    common_directory: &'a Path,
    configuration: &'a Configuration,
) -> impl Iterator<Item = &'a str> {
    const NOT_STATE: [&str; 4] = ["lfs", "hooks", "modules", "worktrees"];
    let names = configuration.filters.iter().map(String::as_str);
    names.filter(|name| {
        !(name.is_empty()
            || name.contains(['/', '.'])
            || NOT_STATE.contains(name)
            || SHARED.contains(name))
            && common_directory.join(name).is_dir()
    })
}

fn fill_inner(
    store: &GitStore,
    worktree: &Worktree,
    configuration: &Configuration,
    references: &BTreeMap<&String, &Lent>,
) -> io::Result<()> {
    let (inner, common) = (store.inner(), &worktree.common_directory);
    for name in ["refs", "logs"] {
        fs::create_dir_all(inner.join(name))?;
    }
    let mut packed = String::from("# pack-refs with: peeled fully-peeled sorted \n");
    let mut lent = String::new();
    for (name, Lent { id, commit, target }) in references {
        let line = format!("{id} {name}\n");
        lent += &Entry::Given.line(name, id);
        if let Some(target) = target {
            fs::create_dir_all(files::parent(&inner.join(name)))?;
            fs::write(inner.join(name), format!("ref: {target}\n"))?;
        } else if id == commit {
            packed += &line;
        } else {
            packed += &format!("{line}^{commit}\n");
        }
    }
    fs::write(inner.join("packed-refs"), packed)?;
    fs::write(ledger::file(store), lent)?;
    fs::write(inner.join("HEAD"), format!("{}\n", worktree.base_commit))?;
    fs::write(inner.join("config"), configuration.inner_file())?;
    fs::write(
        settings_file(store),
        configuration::listing(&configuration.public),
    )?;
    if let Ok(boundary) = fs::read(common.join("shallow")) {
        fs::write(inner.join("shallow"), boundary)?;
    }
    for name in ["hooks", "info"] {
        copy_files(&common.join(name), &inner.join(name))?;
    }
    link_inner(store, worktree, configuration)
}

/// The parts of the inner directory that depend on where the clone is, or that no archive keeps.
fn link_inner(
    store: &GitStore,
    worktree: &Worktree,
    configuration: &Configuration,
) -> io::Result<()> {
    let common = &worktree.common_directory;
    write_alternates(store, &[common])?;
    // A sandbox mounts the administrative directory here.
    let place = Path::new("worktrees").join(worktree.workspace_name());
    Directory::open(&store.inner())?.make_parents(&place.join("HEAD"))?;
    for name in filter_directories(common, configuration) {
        if !files::may_exist(&store.inner().join(name)) {
            copy_files(&common.join(name), &store.inner().join(name))?;
        }
    }
    Ok(())
}

pub(super) fn alternates(common_directories: &[&PathBuf]) -> Vec<u8> {
    let line = |common: &&PathBuf| registration::line("", &common.join("objects"));
    common_directories.iter().flat_map(line).collect()
}

pub(super) fn write_alternates(
    store: &GitStore,
    common_directories: &[&PathBuf],
) -> io::Result<()> {
    let inner = Directory::open(&store.inner())?;
    inner.replace(
        "objects/info/alternates".as_ref(),
        &alternates(common_directories),
    )
}

/// Copies the user's own files by their contents, since a link in them would lead out of the sandbox.
fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    let entries = walkdir::WalkDir::new(from).follow_links(true).min_depth(1);
    for entry in entries.into_iter().flatten() {
        let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        // `info/refs` lists every reference, for servers alone.
        let name = entry.file_name().as_bytes();
        if entry.file_type().is_dir() {
            fs::create_dir(target)?;
        } else if entry.file_type().is_file() && !name.ends_with(b".sample") && name != b"refs" {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
