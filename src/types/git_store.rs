//! Where a sandboxed task's private repository keeps its parts.

use std::path::PathBuf;

/// A small repository beside the workspace, which borrows the clone's objects.
///
/// Its worktree's git finds `outer`. A sandbox has `inner` mounted in that place, so both sides share
/// references and objects, while git on the host never reads settings or hooks that an agent wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitStore {
    pub directory: PathBuf,
}

impl GitStore {
    /// Objects, references and logs, with the task's own settings and hooks. An agent controls it.
    pub fn inner(&self) -> PathBuf {
        self.directory.join("inner")
    }

    /// The clone's settings and hooks, links into [`Self::inner`], and `worktrees/<name>`.
    pub fn outer(&self) -> PathBuf {
        self.directory.join("outer")
    }

    /// The clone's settings that hold credentials. The inner settings include it where it is granted.
    pub fn credentials(&self) -> PathBuf {
        self.directory.join("credentials")
    }

    /// A copy of the worktree's `.git` file, which a sandbox shows in place of the original.
    pub fn pointer(&self) -> PathBuf {
        self.directory.join("pointer")
    }
}
