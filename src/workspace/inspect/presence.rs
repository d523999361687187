//! Whether a worktree is where its record says. Only one that is provably absent is gone.

use std::io;
use std::path::Path;

use crate::error::unreadable;
use crate::git::registration;
use crate::{Error, Worktree, files};
use crew_durable::Directory;

/// Whether `directory` is absent because it was deleted. A disk that is not mounted looks the same,
/// but also takes the directory above it, and the clones in `base_directory`.
pub fn was_deleted(directory: &Path, base_directory: &Path) -> bool {
    let mut ancestors = directory.ancestors().enumerate();
    let Some((distance, nearest)) = ancestors.find(|(_, path)| files::may_exist(path)) else {
        return false;
    };
    let has_clones = || (base_directory.read_dir()).is_ok_and(|mut it| it.next().is_some());
    // A link that leads nowhere exists, but is no directory.
    distance > 0
        && nearest.is_dir()
        && (distance == 1 || nearest.starts_with(base_directory) && has_clones())
}

/// Fails if `directory` cannot be found although nothing shows that it was deleted.
pub(crate) fn require_reachable(directory: &Path, base_directory: &Path) -> Result<(), Error> {
    if files::exists(directory)? || was_deleted(directory, base_directory) {
        return Ok(());
    }
    let path = files::parent(directory).into();
    Err(Error::Unreachable { path })
}

/// Whether `path` is a directory that is reached without a symbolic link in the workspace.
/// False does not mean gone: [`is_in_place`] tells that from not knowing.
pub fn is_present(worktree: &Worktree) -> bool {
    open(worktree).is_ok()
}

/// False only if the directory was provably deleted, or something else has taken its place.
pub fn is_in_place(worktree: &Worktree) -> Result<bool, Error> {
    match open(worktree) {
        Ok(_) => Ok(true),
        Err(Error::Gone { .. } | Error::Replaced { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Fails if the clone is not where it was when the worktree was made.
pub fn require_clone(worktree: &Worktree) -> Result<(), Error> {
    match worktree.common_directory.metadata() {
        Ok(_) => Ok(()),
        Err(cause) if files::means_absent(&cause) => Err(Error::CloneMissing {
            repo: worktree.repo.clone(),
            clone: worktree.clone.clone(),
        }),
        Err(cause) => Err(unreadable(&worktree.common_directory)(cause)),
    }
}

/// Fails if the worktree is there, and the store that it had is not.
pub fn require_store(worktree: &Worktree) -> Result<(), Error> {
    match worktree.store() {
        Some(store) if !files::exists(&store.directory)? && is_present(worktree) => {
            Err(Error::StoreMissing {
                repo: worktree.repo.clone(),
                store: store.directory,
            })
        }
        _ => Ok(()),
    }
}

/// Fails unless git can be asked about the worktree.
pub(crate) fn require_usable(worktree: &Worktree) -> Result<(), Error> {
    open(worktree)?;
    require_clone(worktree)?;
    require_store(worktree)?;
    match registration::is_registered(worktree) {
        true => Ok(()),
        false => Err(Error::Unregistered {
            path: worktree.path.clone(),
            clone: worktree.clone.clone(),
        }),
    }
}

pub(crate) fn open(worktree: &Worktree) -> Result<Directory, Error> {
    Directory::open(&worktree.workspace_directory)
        .and_then(|workspace| workspace.descend(worktree.relative_path()))
        .map_err(|cause| explain(worktree, cause))
}

fn explain(worktree: &Worktree, cause: io::Error) -> Error {
    let path = worktree.path.clone();
    if let Err(error) = require_reachable(&worktree.workspace_directory, worktree.base_directory())
    {
        error
    } else if cause.kind() == io::ErrorKind::NotFound {
        Error::Gone { path }
    } else if Directory::found_something_else(&cause) {
        Error::Replaced { path }
    } else {
        unreadable(&path)(cause)
    }
}
