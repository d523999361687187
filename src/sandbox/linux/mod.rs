//! Confinement with bubblewrap. Start from [`bubblewrap::Enclosure`].

pub(crate) mod bubblewrap;
mod bubblewrap_command;
mod bubblewrap_start;
mod crossings;
mod git_mounts;
mod layout;
pub(crate) mod live_mount;
pub(crate) mod mount_helper;
mod namespace;
mod seccomp;
