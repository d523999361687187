//! From delivered to merged. Commits are combined as objects in the clone, so no worktree is needed
//! and none of an agent's code runs.
//!
//! | File | Job |
//! |---|---|
//! | `merging` | applies one commit's change to another |
//! | `combining` | makes the commits of a landing or a restack |
//! | `finding` | finds work on the default branch, however it got there |
//! | `stacking` | joins blockers, and moves a dependent's branch |
//! | `pushing` | fetches and moves the default branch |
//! | `remote_branch` | fetches and pushes the task branch, for a pull request |

pub(crate) mod combining;
mod finding;
pub(crate) mod merging;
pub(crate) mod pushing;
mod remote_branch;
pub(crate) mod stacking;
