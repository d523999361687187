//! An `flock`, which the kernel releases when its holder dies, so it is never stale.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::{Error, cannot_write, create_private_directory, directory_of};

#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    /// Waits for the lock.
    pub fn acquire(path: &Path) -> Result<Self, Error> {
        let file = open(path)?;
        file.lock().map_err(cannot_write(path))?;
        Ok(Self(file))
    }

    /// `None` when somebody else holds it, or is looking at it with [`Self::is_held`].
    pub fn try_acquire(path: &Path) -> Result<Option<Self>, Error> {
        Self::attempt(path, File::try_lock)
    }

    /// Waits for a share of the lock.
    pub fn share(path: &Path) -> Result<Self, Error> {
        let file = open(path)?;
        file.lock_shared().map_err(cannot_write(path))?;
        Ok(Self(file))
    }

    /// Many may share a lock, while nobody has acquired it.
    pub fn try_share(path: &Path) -> Result<Option<Self>, Error> {
        Self::attempt(path, File::try_lock_shared)
    }

    fn attempt(
        path: &Path,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Self>, Error> {
        let file = open(path)?;
        match lock(&file) {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cannot_write(path)(cause)),
        }
    }

    /// Creates nothing. A lock that cannot be examined counts as held, because callers take a free
    /// lock as proof that its holder is dead.
    pub fn is_held(path: &Path) -> bool {
        match File::open(path) {
            // The lock is released on drop, even if a child has inherited the file meanwhile.
            Ok(file) => file.try_lock_shared().map(|()| Self(file)).is_err(),
            Err(cause) => !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is between fork and exec shares the file.
        let _ = self.0.unlock();
    }
}

fn open(path: &Path) -> Result<File, Error> {
    create_private_directory(directory_of(path))?;
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
        .map_err(cannot_write(path))
}
