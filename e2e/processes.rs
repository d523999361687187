//! Finding the processes that a scenario started, even those that detached from it.
//!
//! They are recognised by the scenario's own HOME in their environment, which nothing else has.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::path::Path;

/// A live process of one scenario.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// Its arguments, joined by spaces.
    pub command: String,
}

impl Process {
    pub fn kill(&self) {
        let _ = kill(Pid::from_raw(self.pid as i32), Signal::SIGKILL);
    }
}

/// Whether a process exists and is not a zombie, which a container's init may never reap.
pub fn is_alive(pid: u32) -> bool {
    let exists = kill(Pid::from_raw(pid as i32), None).is_ok();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    exists && !status.contains("State:\tZ")
}

#[cfg(target_os = "linux")]
pub(crate) fn with_home_under(root: &Path) -> Vec<Process> {
    let mark = format!("HOME={}/", root.display());
    let entries = std::fs::read_dir("/proc").expect("/proc is mounted");
    let describe = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment = std::fs::read(entry.path().join("environ")).ok()?;
        let mut variables = environment.split(|byte| *byte == 0);
        variables.find(|variable| variable.starts_with(mark.as_bytes()))?;
        let arguments = std::fs::read(entry.path().join("cmdline")).ok()?;
        let command = String::from_utf8_lossy(&arguments).replace('\0', " ");
        Some(Process { pid, command })
    };
    entries.flatten().filter_map(describe).collect()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn with_home_under(root: &Path) -> Vec<Process> {
    let mark = format!(" HOME={}/", root.display());
    let list = |flags: &str| {
        let mut command = std::process::Command::new("ps");
        command.args([flags, "-o", "pid=,command="]);
        let parse = |line: &str| {
            let (pid, command) = line.trim_start().split_once(' ')?;
            Some(Process {
                pid: pid.parse().ok()?,
                command: command.to_owned(),
            })
        };
        let listing = crate::Output::of(command).stdout;
        listing.lines().filter_map(parse).collect::<Vec<_>>()
    };
    let mut marked = list("-xwwE");
    marked.retain(|process| process.command.contains(&mark));
    let mut own = list("-xww");
    own.retain(|process| marked.iter().any(|other| other.pid == process.pid));
    own
}
