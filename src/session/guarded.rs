//! Files in a directory that an agent can write, handled by a process that is not confined.
//!
//! Every step goes through a descriptor and follows no link, and reads are capped and never block,
//! so whatever the agent leaves there cannot send crew elsewhere or stall it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

/// The most that one read returns.
pub(crate) const READ_LIMIT: u64 = 1 << 20;
const ENTRY_LIMIT: usize = 2_000;

const GUARDED: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_CLOEXEC)
    .union(OFlag::O_NONBLOCK);
const DIRECTORY: OFlag = GUARDED.union(OFlag::O_DIRECTORY);

pub(crate) struct Directory {
    descriptor: OwnedFd,
    path: PathBuf,
}

impl Directory {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            descriptor: open(path, DIRECTORY, Mode::empty())?,
            path: path.into(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// In this and every other method, `name` is a single component.
    pub(crate) fn child(&self, name: &str) -> io::Result<Self> {
        Ok(Self {
            descriptor: openat(&self.descriptor, name, DIRECTORY, Mode::empty())?,
            path: self.path.join(name),
        })
    }

    /// The subdirectory, made if need be in place of whatever else has its name.
    pub(crate) fn make_child(&self, name: &str) -> io::Result<Self> {
        self.child(name).or_else(|_| {
            self.remove(name);
            match mkdirat(&self.descriptor, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => self.child(name),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Sorted.
    pub(crate) fn names(&self) -> Vec<String> {
        let Ok(listing) = Dir::openat(&self.descriptor, ".", DIRECTORY, Mode::empty()) else {
            return Vec::new();
        };
        let mut names: Vec<_> = listing
            .into_iter()
            .take(ENTRY_LIMIT)
            .filter_map(|entry| Some(entry.ok()?.file_name().to_str().ok()?.to_owned()))
            .filter(|name| name != "." && name != "..")
            .collect();
        names.sort();
        names
    }

    /// Calls `visit` with each entry whose depth, in directories down, is among `depths`, in order
    /// of path.
    pub(crate) fn walk(&self, depths: RangeInclusive<usize>, visit: &mut dyn FnMut(&Self, &str)) {
        let mut budget = ENTRY_LIMIT;
        self.walk_within(0, &depths, &mut budget, visit);
    }

    fn walk_within(
        &self,
        depth: usize,
        depths: &RangeInclusive<usize>,
        budget: &mut usize,
        visit: &mut dyn FnMut(&Self, &str),
    ) {
        for name in self.names() {
            let Some(left) = budget.checked_sub(1) else {
                return;
            };
            *budget = left;
            if depths.contains(&depth) {
                visit(self, &name);
            }
            if depth < *depths.end()
                && let Ok(child) = self.child(&name)
            {
                child.walk_within(depth + 1, depths, budget, visit);
            }
        }
    }

    /// Only a regular file.
    pub(crate) fn file(&self, name: &str) -> Option<File> {
        let file = File::from(openat(&self.descriptor, name, GUARDED, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    pub(crate) fn modified(&self, name: &str) -> Option<SystemTime> {
        self.file(name)?.metadata().ok()?.modified().ok()
    }

    /// The start of a file.
    pub(crate) fn read(&self, name: &str) -> Option<String> {
        capped(self.file(name)?, READ_LIMIT)
    }

    /// The end of a file.
    pub(crate) fn read_end(&self, name: &str) -> Option<String> {
        let mut file = self.file(name)?;
        let start = file.metadata().ok()?.len().saturating_sub(READ_LIMIT);
        file.seek(SeekFrom::Start(start)).ok()?;
        capped(file, READ_LIMIT)
    }

    /// Replaces the entry in one step; a link there is replaced, not written through.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let temporary = format!(".{}", uuid::Uuid::new_v4());
        let flags = GUARDED | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let mut file = File::from(openat(&self.descriptor, &*temporary, flags, mode)?);
        let written = file.write_all(content.as_ref()).and_then(|()| {
            Ok(renameat(
                &self.descriptor,
                &*temporary,
                &self.descriptor,
                name,
            )?)
        });
        written.inspect_err(|_| self.remove(&temporary))
    }

    /// A real directory of that name is the CLI's own, and stays.
    pub(crate) fn link(&self, name: &str, target: &Path) -> io::Result<()> {
        self.remove(name);
        match symlinkat(target, &self.descriptor, name) {
            Ok(()) | Err(Errno::EEXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Anything but a directory.
    pub(crate) fn remove(&self, name: &str) {
        let _ = unlinkat(&self.descriptor, name, UnlinkatFlags::NoRemoveDir);
    }
}

pub(crate) fn capped(file: File, limit: u64) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
