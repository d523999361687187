//! What can be asked of the tree.

use std::ffi::OsString;
use std::path::PathBuf;

use crew_protocol::Outcome;
use crew_run::{Commits, SessionEnd, TaskId};
use serde::{Deserialize, Serialize};

/// Raised only for a change that an older session host, which outlives upgrades, cannot follow.
pub const PROTOCOL: u32 = 1;

/// An environment, in a form that JSON can hold even when it is not UTF-8.
pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub protocol: u32,
    pub version: String,
    /// The same in a retry, which therefore acts once.
    pub id: String,
    #[serde(default)]
    pub config_file: Option<PathBuf>,
    /// The caller's, sent with requests that launch: a temporary host serves many callers.
    #[serde(default)]
    pub environment: Option<Variables>,
    /// The token of the session from which this came. Only its session host sets it.
    #[serde(default)]
    pub session: Option<String>,
    pub request: Request,
}

impl Envelope {
    pub fn new(request: Request) -> Self {
        Self {
            protocol: PROTOCOL,
            version: crate::VERSION.to_owned(),
            id: format!("{:016x}", fastrand::u64(..)),
            config_file: None,
            environment: None,
            session: None,
            request,
        }
    }
}

/// A `task` is a name as a person types it. Only that of [`Request::Start`] may be a prefix.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Request {
    Start {
        task: Option<String>,
        force: bool,
        agent: Option<String>,
    },
    CleanUpAll {
        force: bool,
    },
    /// Apart from [`Self::CleanUpAll`], because an older watcher would ignore a new field and take all.
    CleanUpSome {
        force: bool,
        selection: Selection,
    },
    /// Without `tasks`, every delivery.
    Land {
        tasks: Vec<String>,
        fix: bool,
        dry_run: bool,
        /// Whether it goes on if the caller leaves before the push.
        outlives_caller: bool,
    },
    /// Apart from [`Self::Land`], because an older watcher would ignore a new field and land any commit.
    LandAsSeen {
        task: String,
        fix: bool,
        seen: Seen,
    },
    /// `crew resume --all`
    ResumeAll,
    Run {
        task: String,
        action: Action,
    },
    /// Answered with [`crate::Data::Overview`]. With `refresh`, the sources are listed first.
    Overview {
        refresh: bool,
    },
    /// Answered with a [`crate::Frame::Changed`] after every change, for as long as a watcher lives.
    Subscribe,
    /// From a new watcher: a temporary host is to finish its work and exit.
    MakeWay,
    /// From the tree to a session host: its confinement file has changed.
    RefreshSandbox,
}

/// What a person had on screen when they decided. The request is refused if the task has moved on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub commits: Commits,
    /// Until its delivery, a task's diff also has what is not committed.
    #[serde(default)]
    pub is_delivery: bool,
    /// For a workflow, which of its waits it was.
    pub occasion: Option<String>,
}

/// Which of the runs that have no working agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selection {
    Merged,
    DeliveredBut(Vec<TaskId>),
    AllBut(Vec<TaskId>),
}

/// A request to one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Action {
    Pause {
        reason: Option<String>,
    },
    Resume {
        fresh: bool,
        restore: bool,
        message: Option<String>,
    },
    CleanUp {
        force: bool,
    },
    Workflow(WorkflowAnswer),
    WorkflowAsSeen(WorkflowAnswer, Seen),
    Report(Report),
    /// From a session host; answered with [`crate::Data::SessionPlan`].
    SessionOpened,
    AgentStarted,
    AgentEnded(SessionEnd),
    HostRefused {
        host: String,
    },
}

/// All that an agent may ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Report {
    AddRepo {
        repo: String,
    },
    AddArtifact {
        locator: String,
        kind: Option<String>,
        title: Option<String>,
        repo: Option<String>,
    },
    Progress {
        note: String,
    },
    /// Answered with [`crate::Data::Verifying`] while verification runs; send the same envelope again.
    Done {
        outcome: Outcome,
        message: Option<String>,
        allow_dirty: bool,
        waiver: Option<String>,
    },
}

/// A person's word to a backlog task's workflow. Without a `gate`, the pending one is meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkflowAnswer {
    Answer {
        answer: String,
    },
    Approve {
        gate: Option<String>,
        note: Option<String>,
    },
    Reject {
        gate: Option<String>,
        feedback: String,
    },
    Waive {
        reason: String,
    },
}

impl Request {
    /// Whether it can start an agent, and so depends on the caller's environment and config.
    pub fn launches(&self) -> bool {
        matches!(
            self,
            Self::Start { .. }
                | Self::ResumeAll
                | Self::Land { .. }
                | Self::LandAsSeen { .. }
                | Self::Run {
                    action: Action::Resume { .. }
                        | Action::Workflow(_)
                        | Action::WorkflowAsSeen(..),
                    ..
                }
        )
    }

    /// The names of the runs that it is about.
    pub fn run_names(&mut self) -> &mut [String] {
        match self {
            Self::Run { task, .. } => std::slice::from_mut(task),
            Self::Land { tasks, .. } => tasks,
            _ => &mut [],
        }
    }

    /// Whether it is sent again when the tree dies while serving it. A person's command is not:
    /// the person is told, and decides.
    pub(crate) fn is_retried(&self) -> bool {
        matches!(
            self,
            Self::Run {
                action: Action::Report(_) | Action::AgentEnded(_) | Action::HostRefused { .. },
                ..
            }
        )
    }
}
