//! Adds mounts to a sandbox that is already running, so that `repo add` needs no restart and no clone is granted
//! in advance. A session's first mounts come the same way, which is faster than through bubblewrap.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat};

use crate::Mount;
use crate::namespace::{Namespaces, in_child, owned};

const OPEN_TREE_CLONE: i32 = 1;
const MOVE_MOUNT_BOTH_BY_DESCRIPTOR: i32 = 0x4 | 0x40;

/// Linux has had the calls that this needs since 5.12, and a container may filter them.
pub(crate) fn is_supported() -> bool {
    // SAFETY: the size of zero is refused before any other argument is looked at.
    let result = unsafe { libc::syscall(libc::SYS_mount_setattr, -1, 0usize, 0, 0usize, 0usize) };
    Errno::result(result) == Err(Errno::EINVAL)
}

/// Sources and targets must be free of symbolic links. Parents come before their children.
pub(crate) fn add(namespaces: &Namespaces, mounts: &[Mount]) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    let blame = |path: &Path| drop((&writer).write_all(path.as_os_str().as_encoded_bytes()));
    let mut trees = Vec::with_capacity(mounts.len());
    let work = || {
        setns(&namespaces.owner, CloneFlags::CLONE_NEWUSER)?;
        // Trees can only be cloned from a mount namespace that this user namespace owns.
        unshare(CloneFlags::CLONE_NEWNS)?;
        for mount in mounts {
            trees.push(clone_source(mount).inspect_err(|_| blame(&mount.source))?);
        }
        setns(&namespaces.mounts, CloneFlags::CLONE_NEWNS)?;
        for (mount, tree) in mounts.iter().zip(&trees) {
            attach(tree, &mount.target).inspect_err(|_| blame(&mount.target))?;
        }
        Ok(())
    };
    // SAFETY: the work takes no lock. It allocates only for a path of a kilobyte or more, and glibc and musl both
    // leave the allocator usable after a fork.
    unsafe { in_child(work) }.map_err(|error| {
        // Another thread's child may hold the pipe open, so its end is marked.
        let mut path = [0; libc::PATH_MAX as usize];
        let count = (&writer).write(b":").and_then(|_| reader.read(&mut path));
        match &path[..count.unwrap_or_default()] {
            b":" => error,
            path => io::Error::other(format!("{} {error}", String::from_utf8_lossy(path))),
        }
    })
}

fn clone_source(mount: &Mount) -> io::Result<OwnedFd> {
    let tree = clone_tree(&locate(AT_FDCWD, &mount.source)?, libc::AT_RECURSIVE)?;
    let mut attributes = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    if !mount.writable {
        attributes |= libc::MOUNT_ATTR_RDONLY;
    }
    set_attributes(&tree, libc::AT_RECURSIVE, attributes, 0)?;
    Ok(tree)
}

fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    let is_directory =
        SFlag::from_bits_truncate(fstat(tree)?.st_mode) & SFlag::S_IFMT == SFlag::S_IFDIR;
    let place = make_place(target, is_directory)?;
    let empty = c"".as_ptr();
    // SAFETY: both descriptors are open and both strings are terminated.
    let result = unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            empty,
            place.as_raw_fd(),
            empty,
            MOVE_MOUNT_BOTH_BY_DESCRIPTOR,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

/// The directories that only hold mounts are read-only, so what is missing is made through a writable twin that the
/// sandbox never sees.
fn make_place(target: &Path, is_directory: bool) -> io::Result<OwnedFd> {
    match locate(AT_FDCWD, target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        found => return found,
    }
    let (Some(parent), Some(name)) = (target.parent(), target.file_name().map(Path::new)) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let parent = make_place(parent, true)?;
    let create = |directory: &OwnedFd| match is_directory {
        true => mkdirat(directory, name, Mode::from_bits_truncate(0o755)),
        false => openat(
            directory,
            name,
            OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC,
            Mode::S_IRUSR,
        )
        .map(drop),
    };
    match create(&parent) {
        Err(Errno::EROFS) => {
            let twin = clone_tree(&parent, libc::AT_RECURSIVE)?;
            set_attributes(&twin, 0, 0, libc::MOUNT_ATTR_RDONLY)?;
            create(&twin)?;
        }
        result => result?,
    }
    locate(parent, name)
}

/// The agent is running meanwhile, and could swap a directory for a link.
pub(crate) fn locate(directory: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(directory, path, how)?)
}

/// Whether `path` exists with no link on the way to it. `canonicalize` would take a call for each component.
pub(crate) fn is_real(path: &Path) -> bool {
    locate(AT_FDCWD, path).is_ok()
}

fn clone_tree(place: &OwnedFd, flags: i32) -> io::Result<OwnedFd> {
    let flags = flags | OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH;
    // SAFETY: the descriptor is open and the string is terminated.
    owned(unsafe { libc::syscall(libc::SYS_open_tree, place.as_raw_fd(), c"".as_ptr(), flags) })
}

fn set_attributes(tree: &OwnedFd, flags: i32, set: u64, clear: u64) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set,
        attr_clr: clear,
        propagation: 0,
        userns_fd: 0,
    };
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the descriptor is open, the string is terminated, and the size is that of the structure passed.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}
