//! The port through which commands that an agent could influence are run.

use std::path::Path;
use std::slice;

use crew_process::{Cancellation, Invocation, Output};

use crate::{Workspaces, Worktree};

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

/// Whose code a hook runs. The task's caches and the rest of its workspace count as code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// An agent may have written some of it.
    None,
    /// No agent has.
    Person,
    /// No agent has, and the worktree is at the tip of the default branch.
    DefaultBranch,
}

/// A `prepareWorktree` hook.
pub struct Hook<'a> {
    pub invocation: Invocation,
    pub worktree: &'a Worktree,
    pub trust: Trust,
}

pub struct HookEnd {
    pub ran: Result<Output, crew_process::Error>,
    /// What to do if it failed, where the runner knows of something that it kept from the hook.
    pub advice: Option<String>,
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

    fn run_hook(&self, hook: Hook, cancellation: &Cancellation) -> HookEnd {
        let access = Access {
            purpose: Purpose::Hook,
            worktrees: slice::from_ref(hook.worktree),
        };
        let ran = self.run(hook.invocation, &access, cancellation);
        HookEnd { ran, advice: None }
    }

    /// Before a workspace is made anew: forgets whatever commands left in an earlier one at that path.
    fn begin_workspace(&self, _directory: &Path) -> std::io::Result<()> {
        Ok(())
    }

    /// Before a new worktree is prepared: learns what its commands will need. `default_tip` is its repo
    /// with the default branch's tip as the base commit. Returns warnings.
    fn study(&self, _: &Workspaces, _worktree: &Worktree, _default_tip: &Worktree) -> Vec<String> {
        Vec::new()
    }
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
