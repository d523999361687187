//! Ends what an unconfined agent left running. A sandbox's processes end with it anyway.
//!
//! The host does not adopt orphans to find them, because a temporary host that it started, and a
//! multiplexer which that started, would be among them.

use std::path::Path;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

#[cfg(target_os = "linux")]
pub(crate) fn end(session_socket: &Path) {
    // Polite first. Each look again also catches what was forked meanwhile.
    for attempt in 0..30 {
        let leftovers = find(session_socket);
        if leftovers.is_empty() {
            return;
        }
        let signal = match attempt {
            0 => Some(Signal::SIGTERM),
            1..20 => None,
            _ => Some(Signal::SIGKILL),
        };
        for leftover in leftovers {
            let _ = nix::sys::signal::kill(leftover, signal);
        }
        std::thread::sleep(std::time::Duration::from_millis(25));
    }
}

/// The processes on this terminal, and those that left it but still carry the session's variable.
#[cfg(target_os = "linux")]
fn find(session_socket: &Path) -> Vec<Pid> {
    let mut mark = format!("{}=", crew_control::SESSION_SOCKET_VARIABLE).into_bytes();
    mark.extend(session_socket.as_os_str().as_encoded_bytes());
    let own = Pid::this();
    let leftover = |entry: std::fs::DirEntry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        // A process that has ended has no program left.
        std::fs::read_link(entry.path().join("exe")).ok()?;
        let is_marked = || {
            let variables = std::fs::read(entry.path().join("environ")).unwrap_or_default();
            variables
                .split(|byte| *byte == 0)
                .any(|variable| variable == mark)
        };
        (process != own && (nix::unistd::getsid(Some(process)) == Ok(own) || is_marked()))
            .then_some(process)
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(leftover).collect()
}

/// Without `/proc`, only the host's own process group is within reach. The host handles this signal.
#[cfg(not(target_os = "linux"))]
pub(crate) fn end(_session_socket: &Path) {
    if nix::unistd::getpgrp() == Pid::this() {
        let _ = nix::sys::signal::killpg(Pid::this(), Signal::SIGQUIT);
    }
}
