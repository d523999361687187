//! Adds mounts to a sandbox that is already running, so that `repo add` needs no restart and no clone is granted
//! in advance. The work is done by a new process, because one with threads cannot change namespaces.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crew_process::{Cancellation, Environment, Invocation};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat};
use serde::{Deserialize, Serialize};

use crate::bubblewrap_command::inherit;
use crate::namespace::{Namespaces, owned};
use crate::{Error, Mount, helper};

const OPEN_TREE_CLONE: i32 = 1;
const MOVE_MOUNT_BOTH_BY_DESCRIPTOR: i32 = 0x4 | 0x40;

#[derive(Serialize, Deserialize)]
struct Request {
    owner: i32,
    namespace: i32,
    mounts: Vec<Mount>,
}

/// Sources and targets must be free of symbolic links. Parents come before their children.
pub(crate) fn add(namespaces: &Namespaces, mounts: Vec<Mount>) -> Result<(), Error> {
    let (owner, namespace) = (
        namespaces.owner.try_clone()?,
        OwnedFd::from(namespaces.mounts.try_clone()?),
    );
    let request = Request {
        owner: owner.as_raw_fd(),
        namespace: namespace.as_raw_fd(),
        mounts,
    };
    // This path still leads to the running program after an upgrade has replaced it on disk.
    let invocation = Invocation::new("/proc/self/exe", &Environment::new())
        .argument(helper::MOUNT)
        .input(serde_json::to_vec(&request).map_err(io::Error::other)?)
        .timeout(Duration::from_secs(30));
    let mut command = invocation.command();
    inherit(&mut command, vec![owner, namespace]);
    let output = invocation.run_command(command, &Cancellation::new())?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::Extension(
        String::from_utf8_lossy(&output.stderr)
            .trim()
            .trim_start_matches("crew: ")
            .to_owned(),
    ))
}

pub(crate) fn serve() -> io::Result<()> {
    let request: Request = serde_json::from_reader(io::stdin().lock())?;
    let open = |descriptor: i32| std::fs::File::open(format!("/proc/self/fd/{descriptor}"));
    let (owner, namespace) = (open(request.owner)?, open(request.namespace)?);
    setns(owner, CloneFlags::CLONE_NEWUSER)?;
    // Trees can only be cloned from a mount namespace that this user namespace owns.
    unshare(CloneFlags::CLONE_NEWNS)?;
    let named = |path: &Path| {
        let path = path.display().to_string();
        move |error: io::Error| io::Error::other(format!("{path}: {error}"))
    };
    let clone_source = |mount: &Mount| {
        let tree = clone_tree(&locate(AT_FDCWD, &mount.source)?, libc::AT_RECURSIVE)?;
        let read_only = if mount.writable {
            0
        } else {
            libc::MOUNT_ATTR_RDONLY
        };
        set_attributes(
            &tree,
            libc::AT_RECURSIVE,
            libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only,
            0,
        )?;
        Ok(tree)
    };
    let trees: Vec<_> = request
        .mounts
        .iter()
        .map(|mount| clone_source(mount).map_err(named(&mount.source)))
        .collect::<Result<_, _>>()?;
    setns(namespace, CloneFlags::CLONE_NEWNS)?;
    request
        .mounts
        .iter()
        .zip(trees)
        .try_for_each(|(mount, tree)| attach(&tree, &mount.target).map_err(named(&mount.target)))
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
    let (Some(parent), Some(name)) = (target.parent(), target.file_name().map(PathBuf::from))
    else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let parent = make_place(parent, true)?;
    let create = |directory: &OwnedFd| match is_directory {
        true => mkdirat(directory, &name, Mode::from_bits_truncate(0o755)),
        false => openat(
            directory,
            &name,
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
    locate(parent, &name)
}

/// The agent is running meanwhile, and could swap a directory for a link.
pub(crate) fn locate(directory: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(directory, path, how)?)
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
