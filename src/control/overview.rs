//! What only the tree knows. Runs are not here: their records on disk are the truth.

use std::path::PathBuf;

use crew_dispatch::Verdict;
use crew_run::TaskId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overview {
    pub watcher: Option<Watcher>,
    pub sources: Vec<SourceView>,
    /// Best first.
    pub queue: Vec<Queued>,
    pub held_profiles: Vec<Held>,
    pub held_repos: Vec<Held>,
    /// Why no new task may start today.
    pub spent_budget: Option<String>,
    /// Every actor but the healthy run actors, whose records speak for them.
    pub actors: Vec<ActorHealth>,
    /// Why the saved config is not the one in force.
    pub config_error: Option<String>,
    /// Why nothing can start, or why dispatch cannot save its state.
    pub impediment: Option<String>,
    pub silent_machines: Vec<SilentMachine>,
}

/// Another machine of the fleet, which has unfinished tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SilentMachine {
    pub name: String,
    pub since: Timestamp,
    pub tasks: Vec<TaskId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watcher {
    pub pid: u32,
    pub version: String,
    pub config_file: PathBuf,
    pub started_at: Timestamp,
    pub sandboxed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceView {
    pub name: String,
    pub kind: String,
    pub read_only: bool,
    pub sandboxed: bool,
    /// When it last answered a listing.
    pub listed_at: Option<Timestamp>,
    /// Why its queue is unavailable.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Queued {
    pub task_id: TaskId,
    pub title: String,
    pub priority: Option<f64>,
    pub url: Option<String>,
    pub repos: Vec<String>,
    /// Absent when nothing stands in its way; `profile` then says who would take it.
    pub verdict: Option<Verdict>,
    pub profile: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Held {
    pub name: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActorHealth {
    /// As in the log's `actor` field: `dispatcher`, `source:jira`, `run:jira-ops-7`.
    pub name: String,
    /// It has failed, and waits out its backoff.
    pub restarting: bool,
    pub failures: u32,
    pub last_cause: Option<String>,
    pub last_failed_at: Option<Timestamp>,
}
