//! The port through which commands that an agent could influence are run.

use crew_process::{Cancellation, Invocation, Output};

use crate::Worktree;

/// Why a command runs, which decides what it must be able to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A `prepareWorktree` or `post-checkout` hook: what an agent may write, and the network.
    Hook,
    /// Filling a worktree from commits that an agent may have written. Needs what a hook needs.
    Checkout,
    /// Initialising submodules. Needs what a hook needs, and reads the clone's `modules`.
    Submodules,
    /// `git status` and the like, in one workspace. Writes only to `/tmp`.
    Inspect,
    /// `git status` in many workspaces at once, as on the host: with the clone's settings, and none
    /// that an agent wrote. Only a person sees the result.
    Overview,
    /// Turning uncommitted changes into a pack. Writes only to `/tmp` and the worktree's outbox.
    Snapshot,
    /// Packing a store's commits. It writes as a snapshot does, and needs no worktree.
    Export,
}

/// What a command touches.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub purpose: Purpose,
    /// Grant each one's `workspace_directory`, never its `path`, which an agent can replace with a
    /// symbolic link.
    pub worktrees: &'a [Worktree],
}

pub trait CommandRunner: Send + Sync {
    /// `Ok` whenever the command ran to its end, whatever its exit status. A command that cannot be
    /// confined is a `Spawn` error.
    fn run(
        &self,
        invocation: Invocation,
        access: &Access,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error>;
}

/// Runs commands with the user's full rights.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unconfined;

impl CommandRunner for Unconfined {
    fn run(
        &self,
        invocation: Invocation,
        _: &Access,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        invocation.run(cancellation)
    }
}
