//! The shape of `crew status --json`. Scripts rely on it: fields may be added, and anything else
//! raises [`VERSION`]. The doc comments become the descriptions in the JSON Schemas.

use std::path::PathBuf;

use crew_dispatch::Verdict;
use crew_protocol::{
    Artifact, CheckState, Outcome, PullRequestState, ReviewState, Usage, Verification,
};
use crew_run::{EarlierRun, ParkingCause, RemovalCause, RunId, Slug, State, TaskId, WorkflowMark};
use jiff::Timestamp;
use serde::Serialize;

#[cfg(debug_assertions)]
use crate::schema::Time;

pub const VERSION: u32 = 1;

/// `crew status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Report {
    #[cfg_attr(debug_assertions, schemars(extend("const" = VERSION)))]
    pub version: u32,
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub generated_at: Timestamp,
    pub watcher: Option<Watcher>,
    pub slots: Slots,
    pub usage: TotalUsage,
    /// Those that need a person first, then the unfinished, then the finished.
    pub runs: Vec<Run>,
    /// Failed runs that are only in the archive now.
    pub recent_failures: Vec<Run>,
    pub queue: Queue,
    pub sources: Vec<Source>,
    pub flags: Vec<Flag>,
    pub conflicts: Vec<Conflict>,
    /// Trial merges that there was no time for. The next status carries on with them.
    pub untried_merges: Option<usize>,
    pub actors: Vec<Actor>,
    pub log_file: PathBuf,
}

/// `crew status <task> --json`. It has a run, a place in the queue, flags, or several of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct TaskReport {
    #[cfg_attr(debug_assertions, schemars(extend("const" = VERSION)))]
    pub version: u32,
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub generated_at: Timestamp,
    pub task_id: TaskId,
    pub run: Option<Run>,
    pub queued: Option<Queued>,
    pub flags: Vec<Flag>,
    pub conflicts: Vec<Conflict>,
    pub log_file: PathBuf,
    /// For `jq`: selects this task's lines of the log.
    pub log_filter: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Watcher {
    pub pid: u32,
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub started_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Slots {
    pub used: usize,
    pub maximum: usize,
    /// Live sessions that hold no slot.
    pub parked: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct TotalUsage {
    /// Since local midnight.
    pub today: Usage,
    pub profiles: Vec<ProfileUsage>,
}

/// The fullest of its provider's windows.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct ProfileUsage {
    pub name: String,
    pub percentage: f64,
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub resets_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Parked {
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub since: Timestamp,
    pub cause: ParkingCause,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Run {
    pub task_id: TaskId,
    pub run_id: RunId,
    pub title: Option<String>,
    pub url: Option<String>,
    pub state: State,
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    /// When it entered its state.
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub since: Option<Timestamp>,
    pub agent_profile: String,
    pub resume_count: u32,
    /// How many of `maximumNudges` are used.
    pub nudges: u32,
    pub parked: Option<Parked>,
    /// What the watcher is about to do by itself.
    pub next: Option<String>,
    /// As the agent's CLI reports it.
    pub usage: Option<Usage>,
    pub read_only_source: bool,
    pub workspace_directory: PathBuf,
    pub branch: Option<String>,
    /// The branch is the user's own.
    pub continues_branch: bool,
    /// The blockers whose unmerged work it builds on.
    pub stacked_on: Vec<TaskId>,
    /// It was delivered, and all of its commits are on their default branches.
    pub merged: bool,
    /// As of crew's last look at the forge.
    pub pull_requests: Vec<PullRequest>,
    #[serde(skip)]
    pub has_repos: bool,
    pub session: Session,
    pub workflow: Option<WorkflowMark>,
    /// What it needs a person for.
    pub needs: Vec<Flag>,
    pub flags: Vec<Flag>,
    pub observed: Observed,
    pub reported: Reported,
    pub verified: Verified,
    pub pending_writebacks: Vec<PendingWriteback>,
    pub refused_hosts: Vec<String>,
    pub archived: Option<Archived>,
    /// Only in `crew status <task> --json`, as are `earlierRuns` and `cleanup`.
    pub history: Option<Vec<Moment>>,
    pub earlier_runs: Option<Vec<EarlierRun>>,
    /// What `crew cleanup` would do.
    pub cleanup: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct PullRequest {
    pub repo: String,
    pub number: u64,
    pub url: String,
    pub state: PullRequestState,
    /// The branch that it targets.
    pub base: String,
    pub review: ReviewState,
    pub checks: CheckState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Session {
    pub name: String,
    pub state: SessionState,
    /// The presenter no longer has the session, but its agent has not ended yet.
    pub agent_ending: Option<bool>,
    pub sandboxed: Option<bool>,
    /// How to reach it, while it is live.
    pub attach: Option<String>,
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub waiting_since: Option<Timestamp>,
    /// When a live session was last seen to do anything.
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub moved_at: Option<Timestamp>,
    pub first_port: Option<u16>,
    pub exit_status: Option<i32>,
    pub last_screen: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum SessionState {
    Live,
    /// It ended without `crew done`.
    Gone,
    /// None is open, and none should be.
    #[default]
    Closed,
    /// The presenter did not answer.
    Unknown,
}

/// Something that a person should know.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Flag {
    pub kind: &'static str,
    /// The task, session, profile or file that it is about, unless it belongs to a run.
    pub subject: Option<String>,
    pub message: String,
    /// What to type or change.
    pub hint: Option<String>,
    /// How `status <task>` finds the flags of a task that has no record.
    #[serde(skip)]
    pub slug: Option<Slug>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Observed {
    pub repos: Vec<Repo>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Repo {
    pub repo: String,
    pub path: Option<PathBuf>,
    pub head: Option<String>,
    pub commits_ahead: Option<usize>,
    /// Newest first.
    pub commits: Vec<Commit>,
    /// Absent when it could not be told, which never means clean.
    pub dirty_files: Option<Vec<String>>,
    /// The commit of the default branch that has the delivered work.
    pub merged_as: Option<String>,
    /// Why the clone's task branch lacks the task's commits, and where they are.
    pub unpublished: Option<String>,
    /// Why something is absent.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Commit {
    pub id: String,
    pub subject: String,
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub ts: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Reported {
    pub artifacts: Vec<Artifact>,
    pub progress: Option<String>,
    pub message: Option<String>,
    /// From its transcript, as is the error that ended its latest turn.
    pub last_words: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Verified {
    pub state: VerifiedState,
    pub evidence: Vec<Evidence>,
    pub waiver: Option<String>,
    /// What the failing command printed.
    pub output: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum VerifiedState {
    #[default]
    NotVerified,
    Passed,
    Failed,
    Stale,
    Waived,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Evidence {
    #[serde(flatten)]
    pub verification: Verification,
    /// The repo is at another commit now.
    pub stale: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct PendingWriteback {
    pub r#type: &'static str,
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Archived {
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub at: Option<Timestamp>,
    pub cause: Option<RemovalCause>,
    pub directory: PathBuf,
    pub restorable: bool,
    pub notes: Vec<String>,
}

/// An event of the record, or a commit.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Moment {
    #[cfg_attr(debug_assertions, schemars(with = "Time"))]
    pub ts: Timestamp,
    pub layer: Layer,
    pub event: String,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum Layer {
    /// What crew did itself.
    Crew,
    Observed,
    Reported,
    Verified,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Queue {
    /// False when any source failed. The others' tasks are listed all the same.
    pub available: bool,
    /// The oldest of the listings.
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub polled_at: Option<Timestamp>,
    /// In the order in which they would start.
    pub tasks: Vec<Queued>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Queued {
    pub task_id: TaskId,
    pub title: String,
    pub priority: Option<f64>,
    pub url: Option<String>,
    pub repos: Vec<String>,
    /// Absent when nothing stands in its way.
    pub verdict: Option<Verdict>,
    pub agent_profile: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Source {
    pub name: String,
    pub kind: String,
    pub read_only: bool,
    pub sandboxed: bool,
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub polled_at: Option<Timestamp>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

/// A task's branch would not merge cleanly with another task's, or with the default branch.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Conflict {
    pub repo: String,
    pub task_id: TaskId,
    pub other_task_id: Option<TaskId>,
    pub branch: Option<String>,
    pub files: Vec<String>,
    /// The git command that brings the task's work up to `branch`, once git has said where that work begins.
    #[serde(skip)]
    pub update_command: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Actor {
    pub actor: String,
    pub restarting: bool,
    pub restarts: u32,
    pub last_failure: Option<String>,
    #[cfg_attr(debug_assertions, schemars(with = "Option<Time>"))]
    pub last_failed_at: Option<Timestamp>,
}

impl Run {
    fn has_commits(&self) -> bool {
        self.observed
            .repos
            .iter()
            .any(|it| it.merged_as.is_none() && !it.commits.is_empty())
    }

    /// Whether `crew land` has something to push for it.
    pub fn can_land(&self) -> bool {
        let is_here =
            self.archived.is_none() && self.needs.iter().all(|it| it.kind != "lease-lost");
        self.outcome == Some(Outcome::Delivered) && is_here && self.has_commits()
    }

    pub fn is_idle_with_unmerged_work(&self) -> bool {
        matches!(self.state, State::Paused | State::Complete) && self.has_commits()
    }
}

impl Flag {
    pub(crate) fn new(kind: &'static str, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            ..Self::default()
        }
    }

    pub(crate) fn about(self, subject: impl ToString) -> Self {
        let subject = Some(subject.to_string());
        Self { subject, ..self }
    }

    pub(crate) fn of(self, slug: &Slug) -> Self {
        let slug = Some(slug.clone());
        Self { slug, ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        let hint = Some(hint.into());
        Self { hint, ..self }
    }
}

impl Conflict {
    pub fn involves(&self, task: &TaskId) -> bool {
        self.task_id == *task || self.other_task_id.as_ref() == Some(task)
    }
}
