//! The two ways of running git: on the host from a clone's side, or through the port in a worktree.

pub(crate) mod commits;
mod references;
pub(crate) mod registration;
pub(crate) mod stale_locks;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind::DirectoryNotEmpty, ErrorKind::NotFound};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{panic, slice, thread};

use crew_process::{Environment, Invocation, Output};
use parking_lot::Mutex;

pub(crate) use self::references::Durability;
use crate::inspect::presence;
use crate::{Access, Error, Purpose, Workspaces, Worktree, files};

/// Long enough to check out a very large repository.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// No supported system numbers its errors beyond this.
const LAST_ERROR_CODE: i32 = 133;

/// Set when crew is started from a git hook or alias; they would point git at another repository.
const LOCATION_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];

const NEVER_PROMPT: [(&str, &str); 4] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    // Keeps ssh off the terminal without replacing the user's own ssh command.
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("SSH_ASKPASS", "false"),
];

/// Options that keep git to the one job asked of it.
pub(crate) const PLAIN: [&str; 12] = [
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "maintenance.auto=false",
    "-c",
    "submodule.recurse=false",
    "-c",
    "log.showSignature=false",
    "-c",
    "sparse.expectFilesOutsideOfPatterns=false",
];

pub(crate) fn program(name: &str, environment: &Environment) -> Invocation {
    let mut invocation = Invocation::new(name, environment).timeout(TIMEOUT);
    for name in LOCATION_VARIABLES {
        invocation.environment.remove(OsStr::new(name));
    }
    (NEVER_PROMPT.into_iter()).fold(invocation, |invocation, (name, value)| {
        invocation.variable(name, value)
    })
}

impl Workspaces {
    /// Git on the host, with the user's settings untouched.
    pub(crate) fn configured_git(&self, clone: &Path) -> Invocation {
        program("git", &self.settings.environment)
            .directory(clone)
            // A broken clone must not make git settle for a repository above it.
            .variable("GIT_CEILING_DIRECTORIES", files::parent(clone))
    }

    /// Git on the host, in the user's own checkout.
    pub(crate) fn git(&self, clone: &Path) -> Invocation {
        self.configured_git(clone).arguments(PLAIN)
    }

    /// Git for [`Self::confined`], told where its data is so that it ignores the `.git` file.
    pub(crate) fn git_in(&self, worktree: &Worktree) -> Invocation {
        self.program_in("git", worktree).arguments(PLAIN)
    }

    /// A script of several git commands for [`Self::confined`], to pay for one sandbox only.
    pub(crate) fn script_in(&self, worktree: &Worktree, script: &str) -> Invocation {
        let options = PLAIN.join(" ");
        let script = format!("set -e\ngit() {{ command git {options} \"$@\"; }}\n{script}");
        self.program_in("/bin/sh", worktree)
            .arguments(["-c", &script, "sh"])
    }

    /// A script for [`Purpose::Export`], which works even if the worktree is gone.
    pub(crate) fn script_in_store(&self, worktree: &Worktree, script: &str) -> Invocation {
        let mut script = (self.script_in(worktree, script).directory("/"))
            .variable("GIT_DIR", worktree.repository_directory());
        script.environment.remove(OsStr::new("GIT_WORK_TREE"));
        script
    }

    pub(crate) fn program_in(&self, name: &str, worktree: &Worktree) -> Invocation {
        program(name, &self.settings.confined_environment)
            .directory(&worktree.path)
            .variable("GIT_DIR", &worktree.administrative_directory)
            .variable("GIT_WORK_TREE", &worktree.path)
            // Refreshing the index would make an agent's commit fail on `index.lock`.
            .variable("GIT_OPTIONAL_LOCKS", "0")
    }

    /// Runs on the host, whatever the exit status. `action` completes "cannot …".
    pub(crate) fn attempt(&self, action: &str, invocation: Invocation) -> Result<Output, Error> {
        (invocation.run(&self.cancellation)).map_err(|cause| Error::NotRun {
            action: action.into(),
            cause: match cause {
                crew_process::Error::Spawn { .. } => {
                    format!("{cause}. Check that git is installed and the clone still exists")
                }
                _ => cause.to_string(),
            },
        })
    }

    /// Runs on the host and returns what it printed.
    pub(crate) fn host(&self, action: &str, invocation: Invocation) -> Result<Vec<u8>, Error> {
        succeeded(action, self.attempt(action, invocation)?)
    }

    /// Runs a query on the host, for which git's exit status 1 means "there is none".
    pub(crate) fn ask(&self, action: &str, query: Invocation) -> Result<Option<String>, Error> {
        let output = self.attempt(action, query)?;
        match output.status.code() {
            Some(1) => Ok(None),
            _ => Ok(Some(text(&succeeded(action, output)?))),
        }
    }

    /// Runs through the port, whatever the exit status.
    pub(crate) fn attempt_confined(
        &self,
        action: &str,
        purpose: Purpose,
        worktrees: &[Worktree],
        invocation: Invocation,
    ) -> Result<Output, Error> {
        let access = Access { purpose, worktrees };
        (self.runner.run(invocation, &access, &self.cancellation)).map_err(|cause| Error::NotRun {
            action: action.into(),
            cause: cause.to_string(),
        })
    }

    /// Runs through the port and returns what it printed.
    pub(crate) fn confined(
        &self,
        action: &str,
        purpose: Purpose,
        worktree: &Worktree,
        invocation: Invocation,
    ) -> Result<Vec<u8>, Error> {
        presence::open(worktree)?;
        let action = format!("{action} in {}", worktree.repo);
        let worktrees = slice::from_ref(worktree);
        let output = self.attempt_confined(&action, purpose, worktrees, invocation)?;
        succeeded(&action, output)
    }
}

pub(crate) fn succeeded(action: &str, output: Output) -> Result<Vec<u8>, Error> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let cause = Some(complaint(&output.stderr)).filter(|cause| !cause.is_empty());
    Err(Error::Git {
        action: action.into(),
        cause: cause.unwrap_or_else(|| format!("git ended with {}", output.status)),
    })
}

/// Git's refusal as a warning for the user. Any other failure stays one.
pub(crate) fn warning_if_refused<T>(result: Result<T, Error>) -> Result<Option<String>, Error> {
    match result {
        Err(error @ Error::Git { .. }) => Ok(Some(format!("Carrying on, but {error}"))),
        other => other.map(|_| None),
    }
}

/// Does two things side by side, since each mostly waits for a process.
pub(crate) fn both<A: Send, B>(
    one: impl FnOnce() -> A + Send,
    other: impl FnOnce() -> B,
) -> (A, B) {
    thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (
            one.join().unwrap_or_else(|why| panic::resume_unwind(why)),
            other,
        )
    })
}

/// For a clone's `.git`, or a worktree's administrative directory.
pub(crate) fn is_reftable(directory: &Path) -> bool {
    files::is_directory(&directory.join("reftable"))
}

/// crew's name and the time, as a commit or a reflog has them.
pub(crate) fn signature() -> String {
    let now = jiff::Timestamp::now().as_second();
    format!("crew <crew@localhost> {now} +0000")
}

/// Git only warns about a file or directory that it cannot read, and then succeeds without it.
/// `stderr` is that of a git command that ran in `directory` with `LC_ALL=C`.
pub fn require_all_read(directory: &Path, stderr: &[u8]) -> Result<(), Error> {
    let stderr = text(stderr);
    let unread = Vec::from_iter(stderr.lines().filter(|line| reports_unread(line)));
    if unread.is_empty() {
        return Ok(());
    }
    Err(Error::Unreadable {
        path: directory.into(),
        cause: complaint(unread.join(";\n").as_bytes()),
    })
}

/// Such a line ends with the system's words for the failure. Other lines come from filters, or are
/// about settings and line endings.
fn reports_unread(line: &str) -> bool {
    let Some((_, words)) = line.rsplit_once(": ") else {
        return false;
    };
    let is_failure = |code: i32| {
        let error = io::Error::from_raw_os_error(code);
        !matches!(error.kind(), NotFound | DirectoryNotEmpty)
            && error.to_string() == format!("{words} (os error {code})")
    };
    // This warning is about a file of settings or ignore rules, without which git shows more.
    !line.starts_with("warning: unable to access '") && (1..=LAST_ERROR_CODE).any(is_failure)
}

/// Git's complaint on one line, without its advice, which is about commands the user did not type.
pub(crate) fn complaint(stderr: &[u8]) -> String {
    let stderr = text(stderr);
    let lines = (stderr.lines().map(str::trim))
        .filter(|line| !line.is_empty() && !line.starts_with("hint:"))
        .map(|line| line.strip_prefix("fatal: ").unwrap_or(line));
    let words = lines.take(8).flat_map(|line| line.split(' '));
    words.map(without_credentials).collect::<Vec<_>>().join(" ")
}

/// Remote URLs reach records and logs, and an HTTP one may carry a token.
pub(crate) fn without_credentials(url: &str) -> String {
    if let Some((scheme, rest)) = url.split_once("://") {
        let authority = rest.split('/').next().unwrap_or(rest);
        if let Some(at) = authority.rfind('@')
            && (scheme.contains("http") || authority[..at].contains(':'))
        {
            return format!("{scheme}://{}", &rest[at + 1..]);
        }
    }
    url.to_owned()
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned()
}

pub(crate) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The entries of git's `-z` output.
pub(crate) fn entries(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    (bytes.split(|byte| *byte == 0)).filter(|entry| !entry.is_empty())
}

/// Git's own locks fail rather than wait, and it trips over a worktree that is half registered, so
/// crew's threads take turns at the few steps that change a clone's shared files. These locks are
/// never poisoned, because a panic in one task must not stop every later one.
#[derive(Default)]
pub(crate) struct CloneLocks {
    pub registry: Mutex<()>,
    pub fetch: Mutex<()>,
}

pub(crate) fn locks(common_directory: &Path) -> Arc<CloneLocks> {
    static LOCKS: Mutex<BTreeMap<PathBuf, Arc<CloneLocks>>> = Mutex::new(BTreeMap::new());
    // Older records name the clone by the path that it had before it was moved behind a link.
    let real = common_directory.canonicalize();
    let real = real.unwrap_or_else(|_| common_directory.into());
    Arc::clone(LOCKS.lock().entry(real).or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_to_read_the_tree_counts_among_gits_warnings() {
        for (line, counts) in [
            ("src/a.txt: Permission denied", true),
            (
                "warning: could not open directory 'a: b/': Permission denied",
                true,
            ),
            ("src/a.txt: Input/output error", true),
            (
                "warning: could not open directory 'a/': No such file or directory",
                false,
            ),
            (
                "warning: unable to access '/root/.config/git/ignore': Permission denied",
                false,
            ),
            (
                "warning: core.fsyncObjectFiles is deprecated; use core.fsync instead",
                false,
            ),
        ] {
            assert_eq!(reports_unread(line), counts, "{line}");
        }
    }
}
