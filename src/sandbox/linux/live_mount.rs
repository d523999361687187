//! Adds mounts to a sandbox that is already running, so that `repo add` needs no restart and no clone is granted
//! in advance.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use crate::linux::namespace::Namespaces;
use crate::{Mount, helper};

pub(crate) const WRITABLE: &str = "writable";

/// Linux has had the calls that this needs since 5.12, and a container may filter them.
pub(crate) fn is_supported() -> bool {
    // SAFETY: the size of zero is refused before any other argument is looked at.
    let result = unsafe { libc::syscall(libc::SYS_mount_setattr, -1, 0usize, 0, 0usize, 0usize) };
    Errno::result(result) == Err(Errno::EINVAL)
}

/// Sources and targets must be free of symbolic links. Parents come before their children.
pub(crate) fn add(namespaces: &Namespaces, mounts: &[Mount]) -> io::Result<()> {
    // A process with threads cannot change namespaces. This path is the running build, also after an upgrade.
    let mut command = Command::new("/proc/self/exe");
    command.arg(helper::MOUNT);
    for mount in mounts {
        let mode = if mount.writable {
            WRITABLE
        } else {
            "read-only"
        };
        command.arg(mode).args([&mount.source, &mount.target]);
    }
    let output = command
        .stdin(namespaces.owner.try_clone()?)
        .stdout(namespaces.mounts.try_clone()?)
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let printed = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(match printed.trim() {
        "" => format!("crew's helper process ended with {}", output.status),
        message => message.trim_start_matches("crew: ").to_owned(),
    }))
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
