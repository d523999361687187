//! The forge commands: open or update a pull request, inspect it, and merge it.

use serde::{Deserialize, Serialize};

use crate::{Verification, is_false, or_default};

/// For `inspectPullRequest`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InspectRequest {
    /// The path in the remote's address, such as `acme/web`.
    pub repository: String,
    pub branch: String,
    /// Without it, the branch's open pull request is meant, or else its latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
}

/// A pull request as the forge has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub number: u64,
    pub url: String,
    pub state: PullRequestState,
    /// The branch that it targets.
    pub base: String,
    /// Its newest commit. Once it is closed or merged, later pushes to its branch do not count.
    pub head: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_commit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<jiff::Timestamp>,
    /// crew then looks for itself, so a doubt counts.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub may_conflict: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub review: ReviewState,
    /// Those of `head`.
    #[serde(default, deserialize_with = "or_default")]
    pub checks: Vec<Check>,
    /// Oldest first, and only from those who may instruct the agent.
    #[serde(default, deserialize_with = "or_default")]
    pub comments: Vec<ReviewComment>,
    /// What was left out, for the person. No agent gets these.
    #[serde(default, deserialize_with = "or_default")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum PullRequestState {
    #[default]
    Open,
    Merged,
    /// Without a merge.
    Closed,
}

/// Of several reviewers' verdicts, the last in this order counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum ReviewState {
    #[default]
    None,
    Approved,
    ChangesRequested,
}

/// Of several checks' states, the last in this order counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum CheckState {
    #[default]
    None,
    Passed,
    Pending,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// For one that has failed: the end of its log, or whatever it says of the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
}

/// The text of a review, a comment on a line, or a comment on the whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewComment {
    /// Never changes, and no other comment of the pull request has it.
    pub id: String,
    pub author: String,
    pub text: String,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub is_bot: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The part of the diff that ends at that line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hunk: Option<String>,
}

/// For `openPullRequest`. A crash can repeat it, so it updates the branch's open one if there is one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRequest {
    pub repository: String,
    pub branch: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    pub base: String,
    /// Only for a new one, since a person may change it.
    pub title: String,
    /// Without it, the text stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Description>,
}

/// What crew has to say in a pull request's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Description {
    pub task_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_url: Option<String>,
    /// The agent's words at each delivery, oldest first.
    pub summaries: Vec<String>,
    pub verification: Vec<Verification>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiver: Option<String>,
    /// The addresses of the task's pull requests in its other repos.
    pub related: Vec<String>,
    /// Those of its unmerged blockers' in this repo.
    pub builds_on: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opened {
    pub number: u64,
    pub url: String,
}

/// For `mergePullRequest`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeRequest {
    pub repository: String,
    pub number: u64,
    /// The forge must refuse if the head is any other.
    pub commit: String,
    /// The forge must refuse if it targets any other branch.
    pub base: String,
    /// `squash`, `rebase` or `merge`.
    pub method: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum MergeResult {
    /// With the commit of the base branch that has the work.
    Merged {
        commit: String,
    },
    Rejected {
        reason: String,
    },
}
