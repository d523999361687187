//! What a worktree that began on its blockers' commits remembers of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A commit for each blocker, by its task id.
pub type BlockerCommits = BTreeMap<String, String>;

/// The worktree's base commit is the join of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub blockers: BlockerCommits,
    /// Commits of the default branch, which have the work of the blockers that are merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<String>,
    /// Set while the worktree is behind its blockers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restack: Option<Restack>,
}

/// The base to which a worktree is to move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restack {
    pub blockers: BlockerCommits,
    pub base: String,
    #[serde(flatten)]
    pub step: RestackStep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum RestackStep {
    /// The workspace is in use, and nobody could be told yet.
    Waiting,
    AgentTold,
    /// Saved before the branch moves, so that after a crash `head` is not taken for new work.
    Moving {
        head: String,
    },
    /// The commit `head` does not apply to the new base.
    Conflicts {
        head: String,
        files: Vec<String>,
    },
    /// There is no new base, and `base` is the old one.
    BlockersConflict {
        files: Vec<String>,
    },
}
