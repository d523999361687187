//! Whole trees that nobody is writing to: moved, copied and removed with links kept as links.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crew_durable::fault_point;

use crate::directory::Directory;
use crate::error::{Error, cannot};

/// Unlike `Path::exists`, true for a dangling link.
pub(crate) fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Unlike `Path::is_dir`, false for a link to a directory.
pub(crate) fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// What a real directory holds, in order; nothing for anything else.
pub(crate) fn children(path: &Path) -> Vec<PathBuf> {
    let entries = is_directory(path)
        .then(|| fs::read_dir(path).ok())
        .flatten();
    let entries = entries.into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A hidden name beside `path`: on the same file system, and out of its agent's reach.
pub(crate) fn hidden_sibling(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().display();
    path.with_file_name(format!(".{name}.{suffix}"))
}

pub(crate) fn create_directory(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).map_err(cannot("create", path))
}

/// Removes whatever is there; nothing is fine.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    let removed = if is_directory(path) {
        fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        })
    } else {
        fs::remove_file(path)
    };
    removed.or_else(|cause| match exists(path) {
        true => Err(cannot("remove", path)(cause)),
        false => Ok(()),
    })
}

/// Package managers leave read-only directories behind, whose entries cannot be removed.
fn make_writable(path: &Path) {
    if is_directory(path) {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        children(path).iter().for_each(|child| make_writable(child));
    }
}

/// Moves a tree, across file systems too. `to` appears whole or not at all, so a repeat after a
/// crash knows what is left to do.
pub(crate) fn transfer(from: &Path, to: &Path) -> Result<(), Error> {
    if !exists(from) {
        return Ok(());
    }
    if !exists(to) {
        create_directory(parent(to))?;
        match fs::rename(from, to) {
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {
                let partial = hidden_sibling(to, "partial");
                remove(&partial)?;
                copy(from, &partial)?;
                fault_point("archive_files_copied");
                fs::rename(&partial, to).map_err(cannot("create", to))?;
            }
            renamed => renamed.map_err(cannot("move", from))?,
        }
        sync(parent(to))?;
    }
    remove(from)
}

/// Copies a tree durably, over whatever is at `to`. Sockets and pipes hold nothing and are left out.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let metadata = fs::symlink_metadata(from).map_err(cannot("read", from))?;
    if !(metadata.is_dir() && is_directory(to)) {
        remove(to)?;
    }
    if metadata.is_dir() {
        create_directory(to)?;
        for entry in fs::read_dir(from).map_err(cannot("read", from))? {
            let name = entry.map_err(cannot("read", from))?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
        sync(to)
    } else if metadata.is_symlink() {
        (fs::read_link(from).and_then(|target| symlink(target, to))).map_err(cannot("copy", from))
    } else if metadata.is_file() {
        fs::copy(from, to)
            .and_then(|_| File::open(to))
            .and_then(|file| {
                file.set_modified(metadata.modified()?)?;
                file.sync_all()
            })
            .map_err(cannot("copy", from))
    } else {
        Ok(())
    }
}

pub(crate) fn sync(directory: &Path) -> Result<(), Error> {
    (Directory::open(&directory.join(".")).and_then(Directory::sync))
        .map_err(cannot("write", directory))
}

/// How many files and links a tree holds.
pub(crate) fn count(path: &Path) -> usize {
    match is_directory(path) {
        true => children(path).iter().map(|child| count(child)).sum(),
        false => usize::from(exists(path)),
    }
}
