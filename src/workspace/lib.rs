//! Worktrees, branches and the archive.
