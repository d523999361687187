//! Why a command could not be confined.

use std::io;
use std::path::PathBuf;

use crate::Unavailable;

/// A failure to confine or run a command. A command that ran and failed is not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The command timed out, was cancelled or wrote too much.
    #[error(transparent)]
    Process(#[from] crew_process::Error),
    #[error(
        "{} is a symbolic link where a sandboxed process can write, so crew will not follow it; remove the link and try again",
        .0.display()
    )]
    PlantedLink(PathBuf),
    /// Only a watcher from before stores asks for this, of a session host that was installed under it.
    #[error(
        "the running watcher is older than the installed crew, and would let the agent write in your clone; restart `crew start --watch`"
    )]
    NoStore,
    #[error("the sandbox could not start the command: {0}; `crew doctor` tests the sandbox")]
    Setup(String),
    #[error(
        "the running sandbox could not be extended: {0}; pause and resume the task to apply the change"
    )]
    Extension(String),
    #[error("could not prepare {} for the sandbox: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("could not prepare the sandbox: {0}")]
    Io(#[from] io::Error),
}

#[cfg(target_os = "linux")]
impl Error {
    pub(crate) fn at(path: &std::path::Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        |source| Self::File { path, source }
    }
}
