//! Getting crew ready on a machine and keeping it so: `init`, `doctor`, `service` and `upgrade`.

mod credentials;
pub mod doctor;
mod doctor_agents;
mod doctor_sources;
mod forges;
pub mod init;
mod report;
pub mod sandbox_trial;
pub mod service;
pub mod upgrade;
pub mod v1;
mod v1_draft;
mod v1_module;
mod v1_value;

use std::path::{Path, PathBuf};

use crew_config::Paths;
use crew_process::Environment;

pub use report::{Check, Level, Report};

/// The name of the config's JSON Schema, wherever it is written.
pub const SCHEMA_FILE: &str = "crew.config.schema.json";

/// Where a setup command was typed.
pub struct Surroundings<'a> {
    pub environment: &'a Environment,
    pub paths: &'a Paths,
    pub current_directory: PathBuf,
    /// The kind and the `source.json` of each bundle inside the binary.
    pub shipped: &'a [(&'a str, &'a str)],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] crew_config::Error),
    #[error(transparent)]
    Write(#[from] crew_durable::Error),
    #[error("cannot convert the v1 config, because {problem}; correct it, or move it away and run `crew init` again: {}", .file.display())]
    Unconvertible { file: PathBuf, problem: String },
    #[error(
        "crew never reads a config inside a task's workspace; run `crew init --local` somewhere else"
    )]
    InTaskWorkspace,
    #[error(
        "{name} holds a control character or is not UTF-8, so a service cannot be given it; change it, and try again"
    )]
    NotForService { name: &'static str },
    #[error("cannot create {}: {cause}", .path.display())]
    Create {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error(
        "the question was not answered ({0}), so nothing was written; `crew init --yes` asks none"
    )]
    Unanswered(#[from] std::io::Error),
}

/// A path as a person writes it, with `~` for their home.
fn abbreviated(path: &Path, home: &Path) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Ok(rest) => format!("~/{}", rest.display()),
        Err(_) => path.display().to_string(),
    }
}

/// `1 task`, `2 tasks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
