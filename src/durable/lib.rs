//! Files that survive a crash: a reader sees the old contents or the new, never a mixture.

mod directory;
mod fault;
mod lock;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use directory::Directory;
pub use fault::fault_point;
pub use lock::FileLock;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {}: {cause}. {}", path.display(), remedy(cause))]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {cause}", path.display())]
    Damaged {
        path: PathBuf,
        cause: serde_json::Error,
    },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "What was saved before is intact; free some disk space and try again"
        }
        _ => "What was saved before is intact; make its directory writable and try again",
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::Write {
        path: path.to_owned(),
        cause,
    }
}

/// Creates `path` and its parents, readable by this user alone.
pub fn create_private_directory(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(cannot_write(path))
}

/// Replaces `path` atomically, and returns once the new contents are on disk.
pub fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let directory = directory_of(path);
    if !directory.is_dir() {
        create_private_directory(directory)?;
        sync_directory(directory_of(directory)).map_err(cannot_write(directory))?;
    }
    let temporary = directory.join(format!(
        ".{}-{}.tmp",
        std::process::id(),
        WRITES.fetch_add(1, Ordering::Relaxed)
    ));
    // A dead process with the same pid may have left one, and `create_new` follows no symlink.
    let _ = fs::remove_file(&temporary);
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&temporary)
        .and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_data()))
        .and_then(|()| fs::rename(&temporary, path))
        .and_then(|()| sync_directory(directory));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written.map_err(cannot_write(path))
}

pub fn write_json<T: Serialize + ?Sized>(path: &Path, value: &T) -> Result<(), Error> {
    let mut contents =
        serde_json::to_vec_pretty(value).map_err(|cause| cannot_write(path)(cause.into()))?;
    contents.push(b'\n');
    write(path, &contents)
}

/// `None` when the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let path = path.to_owned();
    match fs::read(&path) {
        Ok(contents) => serde_json::from_slice(&contents)
            .map(Some)
            .map_err(|cause| Error::Damaged { path, cause }),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Read { path, cause }),
    }
}

/// Removes a file for good. One that is already gone is no error.
pub fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| sync_directory(directory_of(path)))
            .map_err(cannot_write(path)),
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_written_value_reads_back_and_is_private() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("runs/a.json");
        assert_eq!(read_json::<Vec<u8>>(&path).unwrap(), None);
        write_json(&path, &[1, 2]).unwrap();
        assert_eq!(read_json(&path).unwrap(), Some(vec![1, 2]));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&path), mode(directory_of(&path))), (0o600, 0o700));
    }

    #[test]
    fn a_failed_write_names_the_file_and_leaves_nothing_behind() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("taken");
        fs::create_dir(&path).unwrap();
        let message = write(&path, b"x").unwrap_err().to_string();
        assert!(message.contains("taken"), "{message}");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_torn_file_is_damaged_rather_than_absent() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.json");
        fs::write(&path, "[1,").unwrap();
        assert!(matches!(
            read_json::<Vec<u8>>(&path),
            Err(Error::Damaged { .. })
        ));
    }

    #[test]
    fn a_lock_that_cannot_be_examined_counts_as_held() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("lock");
        // File modes would not stop root, but a link to itself stops everybody.
        std::os::unix::fs::symlink(&path, &path).unwrap();
        assert!(FileLock::is_held(&path));
    }

    #[test]
    fn a_lock_has_one_holder_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("lock");
        assert!(!FileLock::is_held(&path));
        let lock = FileLock::acquire(&path).unwrap();
        assert!(FileLock::is_held(&path));
        assert!(FileLock::try_acquire(&path).unwrap().is_none());
        drop(lock);
        assert!(FileLock::try_acquire(&path).unwrap().is_some());
    }
}
