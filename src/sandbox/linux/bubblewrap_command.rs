//! The `bwrap` command line for a layout. It uses only options that bubblewrap 0.8 has.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crew_process::Invocation;
use nix::fcntl::{AT_FDCWD, FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::Error;
use crate::linux::layout::{Layout, Node};
use crate::linux::live_mount::locate;
use crate::linux::namespace::Namespaces;
use crate::linux::seccomp;

/// Without `--new-session`, which would cut the agent off from resizes; the seccomp filter does its job instead.
const ISOLATION: &[&str] = &[
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];

/// bubblewrap reports on `channel`, and with `waits` runs nothing until it has read a byte from there.
/// It makes a network of its own unless it is given that of another sandbox.
pub(crate) fn command(
    runner: &Path,
    layout: &Layout,
    invocation: &Invocation,
    network: Option<Namespaces>,
    channel: UnixStream,
    waits: bool,
) -> io::Result<Command> {
    let mut descriptors = Vec::new();
    let mut pass = |descriptor: OwnedFd| {
        let number = descriptor.as_raw_fd().to_string();
        descriptors.push(descriptor);
        number
    };
    let mut command = Command::new(runner);
    command
        .env_clear()
        .envs(&invocation.environment)
        .current_dir("/")
        .args(ISOLATION);
    match network {
        None => command.arg("--unshare-net"),
        Some(namespaces) => {
            // The user namespace that owns the network may know the user as root.
            command.arg("--uid").arg(nix::unistd::getuid().to_string());
            command.arg("--gid").arg(nix::unistd::getgid().to_string());
            // SAFETY: the closure only calls `setns`, which is safe after a fork.
            unsafe { command.pre_exec(move || namespaces.enter_network()) }
        }
    };
    command
        .arg("--seccomp")
        .arg(pass(in_memory(&seccomp::program())?));
    if waits {
        command
            .arg("--block-fd")
            .arg(pass(channel.try_clone()?.into()));
    }
    command.arg("--json-status-fd").arg(pass(channel.into()));
    for (path, node) in &layout.nodes {
        match node {
            Node::Bind { source, writable } => command
                .arg(if *writable { "--bind" } else { "--ro-bind" })
                .arg(source),
            Node::Link(contents) => command.arg("--symlink").arg(contents),
            Node::Contents(contents) => command
                .arg("--ro-bind-data")
                .arg(pass(in_memory(contents)?)),
            Node::Empty => command.arg("--tmpfs"),
            Node::Temporary => command.args(["--perms", "1777", "--tmpfs"]),
            Node::Directory => command.arg("--dir"),
            Node::Devices => command.arg("--dev"),
            Node::Processes => command.arg("--proc"),
        }
        .arg(path);
    }
    // The kernel's settings go by user id, not by capability.
    if nix::unistd::geteuid().is_root() {
        command.args(["--ro-bind", "/proc/sys", "/proc/sys"]);
    }
    for (path, node) in &layout.nodes {
        if matches!(node, Node::Empty | Node::Devices) {
            command.arg("--remount-ro").arg(path);
        }
    }
    if !layout.nodes.contains_key(Path::new("/")) {
        command.args(["--remount-ro", "/"]);
    }
    command
        .arg("--chdir")
        .arg(invocation.directory.as_deref().unwrap_or(Path::new("/")));
    command
        .arg("--")
        .arg(&invocation.program)
        .args(&invocation.arguments);
    inherit(&mut command, descriptors);
    Ok(command)
}

/// Makes the command check, from inside, that the directory mounted as `worktree` is the one that is there now.
///
/// bubblewrap mounts by path, and the task's agent may be running: it could swap the worktree for a link to any
/// directory just after the layout was checked.
pub(crate) fn guard(invocation: &mut Invocation, worktree: &Path) -> Result<(), Error> {
    const SCRIPT: &str = r#"
        found=$(PATH=/usr/bin:/bin:/run/current-system/sw/bin stat -c %d:%i "$1")
        [ "$found" = "$2" ] && [ -w "$1" ] || { echo "crew: $1 was replaced while its sandbox started" >&2; exit 125; }
        shift 2; exec "$@""#;
    let place = locate(AT_FDCWD, worktree)
        .and_then(|place| File::from(place).metadata())
        .map_err(Error::at(worktree))?;
    let identity = format!("{}:{}", place.dev(), place.ino());
    let program = std::mem::replace(&mut invocation.program, "/bin/sh".into());
    let script = ["-c", SCRIPT, "sh"].map(Into::into);
    let arguments = [worktree.into(), identity.into(), program];
    invocation
        .arguments
        .splice(0..0, [script, arguments].concat());
    Ok(())
}

/// Lets this one child inherit the descriptors, under the numbers that they have here.
pub(crate) fn inherit(command: &mut Command, descriptors: Vec<OwnedFd>) {
    let keep_open = move || {
        descriptors.iter().try_for_each(|descriptor| {
            Ok(fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)
        })
    };
    // SAFETY: the closure only calls `fcntl`, which is safe after a fork.
    unsafe { command.pre_exec(keep_open) };
}

fn in_memory(contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create(c"crew-sandbox", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file.into())
}
