//! The files of a new store. It is built aside and renamed into place whole.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crew_types::GitStore;

use crate::error::cannot;
use crate::git::registration;
use crate::store::borrowing::Lent;
use crate::store::configuration::{self, Configuration};
use crate::store::lent::{self, Entry};
use crate::store::named_paths::target_among_scripts;
use crate::store::{self, SHARED};
use crate::{Error, Worktree, files};
use crew_durable::Directory;

/// A store that is not yet in its place.
pub(crate) struct Draft {
    pub store: GitStore,
    pub administrative_directory: PathBuf,
}

/// The clone's settings as the store last got them, to tell later which have changed.
pub(super) fn settings_file(store: &GitStore) -> PathBuf {
    store.directory.join("settings")
}

impl Draft {
    /// Everything but the inner directory.
    pub(super) fn begin(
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

pub(super) fn fill_inner(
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
    let mut given = String::new();
    for (name, Lent { id, commit, target }) in references {
        let line = format!("{id} {name}\n");
        given += &Entry::Given.line(name, id);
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
    fs::write(lent::file(store), given)?;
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
    for hook in files::children(&common.join("hooks")) {
        if let Some((target, name)) = target_among_scripts(worktree, &hook).zip(hook.file_name()) {
            let hooks = Directory::open(&inner.join("hooks"))?;
            hooks
                .unlink(name)
                .and_then(|()| hooks.create_link(name, &target))?;
        }
    }
    link_inner(store, worktree, configuration)
}

/// The parts of the inner directory that depend on where the clone is, or that no archive keeps.
pub(super) fn link_inner(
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
            match fs::copy(entry.path(), target) {
                // Git could not use it in the clone either.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
                copied => drop(copied?),
            }
        }
    }
    Ok(())
}
