//! Whole trees that nobody is writing to: measured, copied and removed with links kept as links.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use walkdir::WalkDir;

use crate::error::{Error, cannot, unreadable};
use crew_durable::Directory;

/// What a file system usually allots at a time.
const BLOCK: u64 = 4096;

/// Whether the error proves that nothing is at the path.
pub(crate) fn means_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// Unlike `Path::exists`, true for a dangling link, and an error when it cannot be told.
pub(crate) fn exists(path: &Path) -> Result<bool, Error> {
    match fs::symlink_metadata(path) {
        Ok(_) => Ok(true),
        Err(cause) if means_absent(&cause) => Ok(false),
        Err(cause) => Err(unreadable(path)(cause)),
    }
}

/// False only when there is provably nothing at the path.
pub(crate) fn may_exist(path: &Path) -> bool {
    exists(path).unwrap_or(true)
}

/// Unlike `Path::is_dir`, false for a link to a directory.
pub(crate) fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// What a real directory holds, in order; nothing for anything else.
pub(crate) fn list(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !exists(path)? || !is_directory(path) {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(unreadable(path))?;
    paths.sort();
    Ok(paths)
}

/// [`list`], for callers that lose nothing by taking an unreadable directory for an empty one.
pub(crate) fn children(path: &Path) -> Vec<PathBuf> {
    list(path).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub bytes: u64,
    pub entries: u64,
}

/// The room that a copy of the tree would take, without the `skipped` paths. Fails if any of it
/// cannot be read. No link is followed, and what is deleted meanwhile is left out.
pub(crate) fn measure(root: &Path, skipped: &[PathBuf]) -> Result<Size, Error> {
    let mut size = Size::default();
    let entries = WalkDir::new(root).follow_root_links(false).into_iter();
    for entry in entries.filter_entry(|entry| !skipped.iter().any(|path| path == entry.path())) {
        let (path, length) = match entry {
            Ok(entry) => (entry.path().to_owned(), readable_length(entry.path())),
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                let cause = error.into_io_error();
                (path, Err(cause.unwrap_or(io::ErrorKind::Other.into())))
            }
        };
        match length {
            Ok(length) => {
                size.bytes += length.next_multiple_of(BLOCK);
                size.entries += 1;
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(unreadable(&path)(cause)),
        }
    }
    Ok(size)
}

fn readable_length(path: &Path) -> io::Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_file() {
        access(path, AccessFlags::R_OK)?;
    }
    Ok(metadata.len())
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
    removed.or_else(|cause| match may_exist(path) {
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

/// Copies a tree durably, over whatever is at `to`. Sockets and pipes hold nothing and are left out.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    copy_except(from, to, &[])
}

/// [`copy`], without the `skipped` paths below `from`.
pub(crate) fn copy_except(from: &Path, to: &Path, skipped: &[PathBuf]) -> Result<(), Error> {
    if skipped.iter().any(|path| path == from) {
        return Ok(());
    }
    let metadata = fs::symlink_metadata(from).map_err(cannot("read", from))?;
    if !(metadata.is_dir() && is_directory(to)) {
        remove(to)?;
    }
    if metadata.is_dir() {
        create_directory(to)?;
        for entry in fs::read_dir(from).map_err(cannot("read", from))? {
            let name = entry.map_err(cannot("read", from))?.file_name();
            copy_except(&from.join(&name), &to.join(&name), skipped)?;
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

pub(crate) fn sync_tree(root: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(root) {
        let entry = entry.map_err(cannot("write", root))?;
        if !entry.path_is_symlink() {
            let synced = File::open(entry.path()).and_then(|file| file.sync_all());
            synced.map_err(cannot("write", entry.path()))?;
        }
    }
    Ok(())
}

/// How many files and links a tree holds.
pub(crate) fn count(path: &Path) -> usize {
    match is_directory(path) {
        true => children(path).iter().map(|child| count(child)).sum(),
        false => usize::from(may_exist(path)),
    }
}
