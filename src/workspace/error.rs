use std::io;
use std::path::{Path, PathBuf};

use crate::LookupError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Journal(#[from] crew_durable::Error),
    /// The command never ran to its end: it is missing, timed out, or could not be confined.
    #[error("cannot {action}: {cause}")]
    NotRun { action: String, cause: String },
    /// Git ran and refused.
    #[error("cannot {action}: {cause}")]
    Git { action: String, cause: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "the prepareWorktree hook of {repo} failed ({status}). Fix the hook, then start the task again. It runs: {command}{output}"
    )]
    Hook {
        repo: String,
        command: String,
        status: String,
        /// The last lines that it printed, each after a line break.
        output: String,
    },
    #[error(
        ".groundcrew/config.json in {repo} is not valid: {cause}. Fix it on the default branch"
    )]
    RepositoryConfig { repo: String, cause: String },
    #[error(
        "{repo} has no {wanted} to start from. Commit to it, or name another branch in workspace.repositories.{repo}.defaultBranch"
    )]
    NoDefaultBranch { repo: String, wanted: String },
    #[error(
        "{} is in the way: crew did not make it. Move it elsewhere and try again", path.display()
    )]
    Occupied { path: PathBuf },
    #[error(
        "{} is no longer a worktree: it was deleted or replaced. `crew cleanup` archives what is left", path.display()
    )]
    Gone { path: PathBuf },
    #[error("there is nothing to restore in {}", path.display())]
    NoArchive { path: PathBuf },
}

/// For `map_err`: `cannot("create", path)`.
pub(crate) fn cannot<E: Into<io::Error>>(
    action: &'static str,
    path: &Path,
) -> impl FnOnce(E) -> Error {
    move |cause| Error::File {
        action,
        path: path.to_owned(),
        cause: cause.into(),
    }
}
