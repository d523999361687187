//! What the tree and a session host share: the plan for a session, and its files.

use std::ffi::OsStr;
use std::path::PathBuf;

use crew_config::Paths;
use crew_durable::FileLock;
use crew_process::Environment;
use crew_run::{Opaque, Slug};
use crew_session::Launch;
use serde::{Deserialize, Serialize};

use crate::Variables;

/// `crew __session <state directory> <slug> <token>`
pub const SESSION_HOST_COMMAND: &str = "__session";
pub const SESSION_SOCKET_VARIABLE: &str = "GROUNDCREW_SESSION_SOCKET";

/// Travels only over the socket, because the environments hold secrets.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPlan {
    pub launch: Launch,
    /// How to confine the agent. Absent only when the sandbox is off.
    pub confinement: Option<Opaque>,
    /// For a temporary host that the session host starts.
    pub dispatcher_environment: Variables,
    pub config_file: PathBuf,
    pub crew_program: PathBuf,
}

impl std::fmt::Debug for SessionPlan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "a session in {}",
            self.launch.directory.display()
        )
    }
}

#[derive(Clone, Debug)]
pub struct SessionFiles {
    pub directory: PathBuf,
}

impl SessionFiles {
    pub fn new(paths: &Paths, slug: &Slug) -> Self {
        let directory = paths.session_directory(slug.as_str());
        Self { directory }
    }

    /// Held by the session host for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.directory.join("host.lock")
    }

    /// The one socket that the agent can reach.
    pub fn socket(&self) -> PathBuf {
        self.directory.join("session.sock")
    }

    /// Holds the session's token from just before its agent starts, which is how recovery tells
    /// a launch that happened from one that did not.
    pub fn started(&self) -> PathBuf {
        self.directory.join("started")
    }

    /// The latest [`SessionPlan::confinement`], which `repo add` widens.
    pub fn confinement(&self) -> PathBuf {
        self.directory.join("confinement.json")
    }

    pub fn has_started(&self, token: &str) -> bool {
        std::fs::read(self.started()).is_ok_and(|started| started == token.as_bytes())
    }

    /// The host stops serving when its agent exits, a second before the session ends.
    pub fn agent_is_running(&self) -> bool {
        crate::connect(&self.socket()).is_ok()
    }

    /// Whether the session lives, given whether its presenter lists it as alive.
    ///
    /// The host's lock outranks the list: a presenter can miss a live session (another socket)
    /// and keep a dead one (a shell that outlives its command).
    pub fn is_live(&self, listed_alive: bool) -> bool {
        FileLock::is_held(&self.lock()) || (listed_alive && !self.lock().exists())
    }
}

/// `environment` without what marks a process as part of a session, and would have it ended with it.
pub fn without_session(environment: &Environment) -> Environment {
    let mut environment = environment.clone();
    for name in [
        SESSION_SOCKET_VARIABLE,
        "GROUNDCREW_WORKSPACE",
        "GROUNDCREW_TASK_ID",
    ] {
        environment.remove(OsStr::new(name));
    }
    environment
}
