//! Where crew keeps things. Nothing here touches the disk, except to resolve `..`.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use crew_process::Environment;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub home: PathBuf,
    pub config_directory: PathBuf,
    pub state_directory: PathBuf,
}

impl Paths {
    pub fn from_environment(environment: &Environment) -> Self {
        // The XDG specification says to ignore relative values.
        let directory = |name| {
            variable(environment, name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let home = directory("HOME")
            .or_else(std::env::home_dir)
            .unwrap_or_else(|| PathBuf::from("/"));
        let own = |name, default| {
            directory(name)
                .unwrap_or_else(|| home.join(default))
                .join("groundcrew")
        };
        Self {
            config_directory: own("XDG_CONFIG_HOME", ".config"),
            state_directory: own("XDG_STATE_HOME", ".local/state"),
            home,
        }
    }

    /// The global config.
    pub fn config_file(&self) -> PathBuf {
        self.config_directory.join(crate::FILE_NAME)
    }

    pub fn secrets_file(&self) -> PathBuf {
        self.config_directory.join("secrets.env")
    }

    /// Holds the user's own bundles, one directory each.
    pub fn user_bundles_directory(&self) -> PathBuf {
        self.config_directory.join("task-sources")
    }

    pub fn runs_directory(&self) -> PathBuf {
        self.state_directory.join("runs")
    }

    pub fn run_record(&self, slug: &str) -> PathBuf {
        self.runs_directory().join(format!("{slug}.json"))
    }

    /// Each review page holds the lock of a file here, which is named by its port.
    pub fn review_pages_directory(&self) -> PathBuf {
        self.state_directory.join("review-pages")
    }

    pub fn verdicts_file(&self) -> PathBuf {
        self.state_directory.join("dispatch.json")
    }

    pub fn fleet_identity_file(&self) -> PathBuf {
        self.state_directory.join("fleet-identity.json")
    }

    pub fn fleet_copy_file(&self) -> PathBuf {
        self.state_directory.join("fleet-copy.json")
    }

    pub fn task_memory_file(&self) -> PathBuf {
        self.state_directory.join("task-memory.json")
    }

    pub fn source_state_file(&self, source: &str) -> PathBuf {
        self.state_directory.join(format!("sources/{source}.json"))
    }

    pub fn source_scratch(&self, source: &str) -> PathBuf {
        self.state_directory.join("source-scratch").join(source)
    }

    /// Holds the session host's lock and socket.
    pub fn session_directory(&self, slug: &str) -> PathBuf {
        self.state_directory.join("sessions").join(slug)
    }

    pub fn agent_home(&self, slug: &str) -> PathBuf {
        self.state_directory.join("agent-homes").join(slug)
    }

    /// Holds each task's ledger, which outlives its workspace.
    pub fn ledgers_directory(&self) -> PathBuf {
        self.state_directory.join("ledgers")
    }

    pub fn ledger(&self, slug: &str) -> PathBuf {
        self.ledgers_directory().join(format!("{slug}.json"))
    }

    pub fn sandboxes_directory(&self) -> PathBuf {
        self.state_directory.join("sandboxes")
    }

    pub fn sandbox_directory(&self, slug: &str) -> PathBuf {
        self.sandboxes_directory().join(slug)
    }

    /// Holds the state and documents of the task's gated workflows, one directory for each run.
    pub fn workflows_directory(&self, slug: &str) -> PathBuf {
        self.state_directory.join("workflows").join(slug)
    }

    pub fn cache_directory(&self) -> PathBuf {
        self.state_directory.join("cache")
    }

    /// The executable of the latest tree, for sessions and sources that outlive an installation.
    pub fn kept_program(&self) -> PathBuf {
        self.state_directory.join("bin/crew")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.state_directory.join("control.sock")
    }

    pub fn tree_lock(&self) -> PathBuf {
        self.state_directory.join("tree.lock")
    }

    /// Held by a watcher, and not by a temporary host.
    pub fn watcher_lock(&self) -> PathBuf {
        self.state_directory.join("watcher.lock")
    }

    /// The log, unless `logging.file` moves it: see `Config::log_file`.
    pub fn log_file(&self) -> PathBuf {
        self.state_directory.join("groundcrew.jsonl")
    }
}

/// Expands `~`, starts a relative path at `directory`, and leaves no `.` or `..`.
pub fn absolute_path(path: &Path, directory: &Path, home: &Path) -> PathBuf {
    let joined = match path.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => directory.join(path),
    };
    let mut resolved = PathBuf::new();
    for component in joined.components() {
        if component == Component::ParentDir {
            // As the kernel does: the parent of a link is the parent of its target.
            if resolved.is_symlink() {
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}

/// The value of a variable; an empty one counts as unset.
pub(crate) fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a OsString> {
    environment
        .get(OsStr::new(name))
        .filter(|value| !value.is_empty())
}
