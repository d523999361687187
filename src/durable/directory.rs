//! File operations inside a tree that an agent may be changing at the same moment.
//!
//! Checking a path and then using it leaves time to swap in a symbolic link, so each step here is
//! relative to an open directory and refuses links.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

const NO_LINKS: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
const DIRECTORY: OFlag = NO_LINKS.union(OFlag::O_DIRECTORY);
const SMALL_FILE_LIMIT: u64 = 1 << 20;

pub struct Directory(OwnedFd);

impl Directory {
    /// Links above `path` are the user's own and are followed; `path` itself must not be one.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(openat(AT_FDCWD, path, DIRECTORY, Mode::empty())?))
    }

    pub fn descend(&self, relative: &Path) -> io::Result<Self> {
        self.walk(relative, false)
    }

    /// Like [`Self::descend`], and makes what is missing.
    pub fn make(&self, relative: &Path) -> io::Result<Self> {
        self.walk(relative, true)
    }

    /// Whether making something failed because its name, or a directory's on the way, is taken.
    pub fn is_taken(cause: &io::Error) -> bool {
        cause.kind() == io::ErrorKind::AlreadyExists || Self::found_something_else(cause)
    }

    /// Whether opening a directory failed because a link or a file is on the way.
    pub fn found_something_else(cause: &io::Error) -> bool {
        let errno = cause.raw_os_error().map(Errno::from_raw);
        matches!(errno, Some(Errno::ELOOP | Errno::ENOTDIR))
    }

    /// Whether opening a directory failed because there provably is none.
    pub fn found_none(cause: &io::Error) -> bool {
        cause.kind() == io::ErrorKind::NotFound || Self::found_something_else(cause)
    }

    /// Makes the directories above `relative`, and returns the last with the name left over.
    pub fn make_parents<'a>(&self, relative: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = split(relative)?;
        Ok((self.walk(parent, true)?, name))
    }

    fn walk(&self, relative: &Path, create: bool) -> io::Result<Self> {
        let mut current = self.0.try_clone()?;
        for component in relative.components() {
            let Component::Normal(name) = component else {
                return Err(io::ErrorKind::InvalidInput.into());
            };
            if create {
                match mkdirat(&current, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            current = openat(&current, name, DIRECTORY, Mode::empty())?;
        }
        Ok(Self(current))
    }

    /// Fails if anything has that name already.
    pub fn create_file(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<File> {
        let flags = NO_LINKS | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let mode = Mode::from_bits_truncate((mode & 0o777) as _);
        Ok(openat(&self.0, name.as_ref(), flags, mode)?.into())
    }

    pub fn create_link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        Ok(symlinkat(target, &self.0, name)?)
    }

    /// Opens a regular file for reading. A named pipe in its place is refused, not waited for.
    pub fn open_file(&self, relative: &Path) -> io::Result<File> {
        let (parent, name) = split(relative)?;
        let flags = NO_LINKS | OFlag::O_NONBLOCK;
        let file = File::from(openat(self.descend(parent)?.0, name, flags, Mode::empty())?);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Reads a small regular file.
    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.read_below(name.as_ref(), SMALL_FILE_LIMIT)
    }

    pub fn read_below(&self, relative: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        (self.open_file(relative)?.take(limit)).read_to_end(&mut contents)?;
        Ok(contents)
    }

    /// Writes a file by renaming a new one over it, and makes the directories above it.
    pub fn replace(&self, relative: &Path, contents: &[u8]) -> io::Result<()> {
        let (directory, name) = self.make_parents(relative)?;
        let mut draft = name.to_owned();
        draft.push(".new");
        directory.unlink(&draft)?;
        directory.create_file(&draft, 0o666)?.write_all(contents)?;
        directory.rename(&draft, &directory, name)
    }

    /// Removes a file or a link; a missing one is fine.
    pub fn unlink(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        match unlinkat(&self.0, name.as_ref(), UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn rename(&self, from: &OsStr, destination: &Self, to: &OsStr) -> io::Result<()> {
        Ok(renameat(&self.0, from, &destination.0, to)?)
    }

    pub fn sync(self) -> io::Result<()> {
        File::from(self.0).sync_all()
    }
}

fn split(relative: &Path) -> io::Result<(&Path, &OsStr)> {
    let parts = relative.parent().zip(relative.file_name());
    parts.ok_or(io::ErrorKind::InvalidInput.into())
}
