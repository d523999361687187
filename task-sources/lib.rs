//! The shipped bundles, one folder per tracker. They know the protocol and nothing of the core:
//! crew re-executes itself for each call, so they run as confined as anybody's bundle.

mod attachments;
mod bundle;
mod forge;
mod gitea;
mod github;
mod jira;
mod linear;
mod markdown;
mod priority;
mod scratch;
#[path = "todo-txt/mod.rs"]
mod todo_txt;
mod tracker;

use std::io;
use std::process::ExitCode;

use serde_json::json;

use bundle::{Error, answer};

/// Each bundle's kind and its `source.json`.
pub const BUNDLES: &[(&str, &str)] = &[
    ("todo-txt", include_str!("todo-txt/source.json")),
    ("linear", include_str!("linear/source.json")),
    ("jira", include_str!("jira/source.json")),
    ("github", include_str!("github/source.json")),
    ("gitea", include_str!("gitea/source.json")),
];

/// Answers one call: a JSON object from stdin, a JSON object to stdout. A failure is a reply like
/// any other, so the exit code only says whether the reply could be written.
pub fn serve(kind: &str, command: &str) -> ExitCode {
    bundle::start_clock();
    let data = match kind {
        "todo-txt" => answer::<todo_txt::TodoTxt>(command),
        "linear" => answer::<linear::Linear>(command),
        "jira" => answer::<jira::Jira>(command),
        "github" => answer_as_either::<github::GitHub>(command),
        "gitea" => answer_as_either::<gitea::Gitea>(command),
        _ => Err(Error::new(format!(
            "no bundle named {kind} ships with crew; `crew source list` shows those that do"
        ))),
    };
    let reply = match data {
        Ok(data) => json!({"ok": true, "data": data}),
        Err(error) => json!({"ok": false, "error": error}),
    };
    match io::Write::write_all(&mut io::stdout(), format!("{reply}\n").as_bytes()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn answer_as_either<B: bundle::Bundle + forge::Forge>(
    command: &str,
) -> bundle::Result<serde_json::Value> {
    forge::answer::<B>(command).unwrap_or_else(|| answer::<B>(command))
}
