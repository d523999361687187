//! What is going on, and why: gathered into a [`Report`], then given as JSON or as a [`Page`].
//!
//! Records on disk are the truth; git and the presenters are asked what they see; only the queue
//! and the tree's health come from the actors. Nothing is changed, apart from a cache.

mod answers;
mod diff;
pub mod fleet;
mod forecast;
mod inspector;
mod json;
mod leftovers;
mod merges;
mod night;
mod overview_page;
mod pull_requests;
pub mod report;
pub mod row;
mod run_view;
#[cfg(debug_assertions)]
mod schema;
mod sessions;
mod summary;
mod task_page;
mod task_report;
mod text;
mod transcript;
mod tree;
pub mod words;

pub use diff::diff_page;
pub use inspector::{Depth, Inspector};
pub use json::to_json;
pub use night::Lane;
pub use overview_page::{health_page, overview_page};
pub use report::{Report, TaskReport};
#[cfg(debug_assertions)]
pub use schema::json_schema;
pub use summary::Findings;
pub use task_page::{history_rows, summary_page, task_page};
pub use text::{Line, Page, Span, Tone, align};
pub use transcript::transcript_page;
pub use tree::TreeView;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Workflow(String),
    #[error("{0}")]
    Fleet(String),
    #[error(transparent)]
    State(#[from] crew_durable::Error),
    #[error(
        "no run, queued task or archive is called {name}{unavailable}; `crew status` lists the tasks"
    )]
    UnknownTask { name: String, unavailable: String },
    #[error("{name} is ambiguous; name one of {}", .candidates.join(", "))]
    AmbiguousTask {
        name: String,
        candidates: Vec<String>,
    },
    #[error("{name} has no workspace, so there is no diff; `crew status {name}` says why")]
    NoWorkspace { name: String },
    #[error(
        "no run or archive is called {name}, so there is no transcript; `crew status {name}` says whether it is queued"
    )]
    NeverRan { name: String },
    #[error(
        "{name} has no transcript: crew reads those of claude, codex and pi, once a session has saved one, and keeps none of a workflow's roles. `crew status {name}` shows what there is"
    )]
    NoTranscript { name: String },
    #[error("git cannot say which commit {repo} is at, so there is no diff")]
    Unreadable { repo: String },
    #[error(transparent)]
    Workspace(#[from] crew_workspace::Error),
}
