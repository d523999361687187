//! The shipped bundles, one folder per tracker. They know the protocol and nothing of the core:
//! crew re-executes itself for each call, so they run as confined as anybody's bundle.

mod forge;
mod gitea;
mod github;
mod jira;
mod linear;
mod tracker;

use std::process::ExitCode;

use crew_bundle::{Error, Result, answer, reply};

use crate::tracker::{Tracker, TrackerBundle};

/// Each bundle's kind and its `source.json`.
pub const BUNDLES: &[(&str, &str)] = &[
    ("todo-txt", include_str!("todo-txt/source.json")),
    ("linear", include_str!("linear/source.json")),
    ("jira", include_str!("jira/source.json")),
    ("github", include_str!("github/source.json")),
    ("gitea", include_str!("gitea/source.json")),
];

/// Answers one call: a JSON object from stdin, a JSON object to stdout.
pub fn serve(kind: &str, command: &str) -> ExitCode {
    tracker::clock::start_clock();
    reply(match kind {
        "todo-txt" => crew_todo_txt::answer(command),
        "linear" => answer::<TrackerBundle<linear::Linear>>(command),
        "jira" => answer::<TrackerBundle<jira::Jira>>(command),
        "github" => answer_as_either::<github::GitHub>(command),
        "gitea" => answer_as_either::<gitea::Gitea>(command),
        _ => Err(Error::new(format!(
            "no bundle named {kind} ships with crew; `crew source list` shows those that do"
        ))),
    })
}

fn answer_as_either<T: Tracker + forge::Forge>(command: &str) -> Result<serde_json::Value> {
    forge::answer::<T>(command).unwrap_or_else(|| answer::<TrackerBundle<T>>(command))
}
