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
        "the prepareWorktree hook of {repo} failed ({status}). {advice}, then start the task again. It runs: {command}{output}"
    )]
    Hook {
        repo: String,
        command: String,
        status: String,
        advice: String,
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
    #[error("the task cannot continue {branch}: {why}. Correct the task's branch, or take it out")]
    CannotContinue { branch: String, why: String },
    #[error(
        "its blockers conflict in {repo}: {}. `crew land {blockers} --fix` lands what it can, and has an agent resolve the rest", files.join(", ")
    )]
    BlockersConflict {
        repo: String,
        /// The unmerged ones, as words for a shell.
        blockers: String,
        files: Vec<String>,
    },
    #[error(
        "{} is in the way: crew did not make it. Move it elsewhere and try again", path.display()
    )]
    Occupied { path: PathBuf },
    /// The worktree is provably absent, so it holds no work. No other error means that.
    #[error(
        "{} is no longer a worktree: it was deleted or replaced. `crew cleanup` archives what is left", path.display()
    )]
    Gone { path: PathBuf },
    #[error(
        "{} is no longer a worktree: a link or a file has taken its place, or that of a directory above it. If the directory was moved, move it back", path.display()
    )]
    Replaced { path: PathBuf },
    #[error(
        "{} is missing, so crew cannot tell what became of the workspaces in it. If it is on another disk, mount that; if it was moved, leave a link to it there; if it was deleted, create it again", path.display()
    )]
    Unreachable { path: PathBuf },
    #[error(
        "the clone of {repo} is missing from {}. If it was moved or renamed, move it back or leave a link to it there. If it is gone for good, `crew cleanup <task> --force` archives the worktree as plain files", clone.display()
    )]
    CloneMissing { repo: String, clone: PathBuf },
    #[error(
        "the clone at {} does not know the worktree {}. If another clone was there before, move it back. Otherwise `crew cleanup <task> --force` archives the worktree as plain files", clone.display(), path.display()
    )]
    Unregistered { path: PathBuf, clone: PathBuf },
    #[error(
        "the git store of {repo} is missing from {}. If it was moved, move it back. Otherwise `crew cleanup <task> --force` and then `crew resume <task> --restore` make another, with the task branch and the worktree's files", store.display()
    )]
    StoreMissing { repo: String, store: PathBuf },
    #[error(
        "cannot read all of {}: {cause}. Make it readable, for example with `chmod -R u+rwX`, and try again", path.display()
    )]
    Unreadable { path: PathBuf, cause: String },
    /// Found out beforehand, so nothing was copied.
    #[error(
        "the archive's disk, in crew's state directory, has no room for {:.1} MiB of files. Free some space there, or delete large files from the workspace, and try again", *bytes as f64 / f64::from(1 << 20)
    )]
    NoRoom { bytes: u64 },
    /// What had been copied has been removed again.
    #[error("{cause}. Check that there is room in {}, and try again", archive.display())]
    CopyFailed { archive: PathBuf, cause: Box<Error> },
    #[error("there is nothing to restore in {}", path.display())]
    NoArchive { path: PathBuf },
}

impl Error {
    /// Whether the fault lies with what the task asks for, so that its repos are not to blame.
    pub fn is_the_tasks(&self) -> bool {
        matches!(
            self,
            Self::CannotContinue { .. } | Self::BlockersConflict { .. }
        )
    }

    /// The repo at fault, where that is known.
    pub fn repo(&self) -> Option<&String> {
        match self {
            Self::Hook { repo, .. }
            | Self::RepositoryConfig { repo, .. }
            | Self::NoDefaultBranch { repo, .. }
            | Self::CloneMissing { repo, .. } => Some(repo),
            _ => None,
        }
    }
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

/// For `map_err`: `unreadable(path)`.
pub(crate) fn unreadable<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Unreadable {
        path: path.to_owned(),
        cause: cause.into().to_string(),
    }
}
