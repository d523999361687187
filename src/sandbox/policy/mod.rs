//! What one confined process may touch. A policy is plain data, so that it can travel to the session host.

pub(crate) mod any_bytes;
pub(crate) mod host;
mod identity;
pub(crate) mod redaction;
pub(crate) mod settings;
mod toolchains;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crew_types::GitStore;
use serde::{Deserialize, Serialize};

use crate::{Error, Host, LiveNetwork, PortBlock, Registries};

/// Whatever is not granted here is out of reach. Of two nested paths the deeper one decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    /// Files and directories visible read-only at their own paths. Missing ones are skipped.
    #[serde(with = "any_bytes")]
    pub readable: Vec<PathBuf>,
    /// Files and directories that can be changed. Missing ones are skipped.
    #[serde(with = "any_bytes")]
    pub writable: Vec<PathBuf>,
    /// Paths shown somewhere else. A missing source is an error.
    pub mounts: Vec<Mount>,
    /// Out of reach even when a parent is granted. A grant below one still holds.
    #[serde(with = "any_bytes")]
    pub hidden: Vec<PathBuf>,
    pub git: Vec<GitGrant>,
    /// The command only looks at worktrees. Git LFS writes even to compare a file, so it gets a temporary place.
    pub only_inspects: bool,
    /// Used only on macOS, where nothing can be granted to a sandbox that is already running.
    pub future_clones: Option<FutureClones>,
    /// `host`, `*.domain`, `host:port` or `*`. Empty means no network.
    pub network: Vec<String>,
    /// How to learn the package registries, if `network` holds a [`Baseline`](crate::Baseline).
    pub registries: Option<Registries>,
    /// A port of this computer is closed, whatever `network` says, while a file of its name here is locked.
    #[serde(with = "any_bytes", skip_serializing_if = "Option::is_none")]
    pub review_pages: Option<PathBuf>,
    /// Reachable from the host's loopback; the first is `GROUNDCREW_PORT`.
    pub ports: Option<PortBlock>,
    /// Shares that sandbox's ports and proxy, in place of having its own.
    #[serde(skip)]
    pub joins: Option<LiveNetwork>,
    /// The socket of the user's SSH agent.
    #[serde(with = "any_bytes")]
    pub ssh_agent: Option<PathBuf>,
    /// The host keys that git over SSH trusts.
    #[serde(with = "any_bytes")]
    pub known_hosts: Option<PathBuf>,
    /// Settings files shown read-only with their credentials taken out.
    #[serde(with = "any_bytes")]
    pub redacted: Vec<PathBuf>,
    /// Set on top of the command's environment. Options (`*_OPTS`) go before those that it already has.
    #[serde(with = "any_bytes")]
    pub variables: BTreeMap<String, OsString>,
    /// Exists inside, read-only and empty but for the grants.
    #[serde(with = "any_bytes")]
    pub home: Option<PathBuf>,
    /// bubblewrap or sandbox-exec. It is never looked up on the command's own `PATH`, which a task may influence.
    #[serde(with = "any_bytes")]
    pub runner: Option<PathBuf>,
}

/// Shows `source` at `target`. macOS cannot, so there the source is granted and variables naming the target are
/// pointed at it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "any_bytes")]
    pub source: PathBuf,
    #[serde(with = "any_bytes")]
    pub target: PathBuf,
    pub writable: bool,
}

impl Mount {
    pub fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            writable: false,
        }
    }

    pub fn writable(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            writable: true,
        }
    }
}

/// One worktree with its git data. The paths must come from crew's record, never from the worktree's `.git` file.
///
/// The session host of a released version reads this too, when a repo is added to its live session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GitGrant {
    /// Where git finds the repository: the store's outer directory, or else the clone's `.git`.
    #[serde(with = "any_bytes")]
    pub common_directory: PathBuf,
    /// `<common directory>/worktrees/<name>`
    #[serde(with = "any_bytes")]
    pub administrative_directory: PathBuf,
    /// `None` grants the git data alone.
    #[serde(with = "any_bytes")]
    pub worktree: Option<PathBuf>,
    /// The store's directory. A grant without one cannot be writable, because that would open the clone.
    #[serde(default, with = "any_bytes")]
    pub store: Option<PathBuf>,
    /// The short name, such as `crew/todo-7`. Only the session host of a released version needs it.
    pub branch: Option<String>,
    /// Without it, the worktree and the git data are read-only.
    pub writable: bool,
}

/// The files in an administrative directory that tell git on the host which settings to read.
pub(crate) const PINNED: [&str; 3] = ["commondir", "gitdir", "config.worktree"];

impl GitGrant {
    pub(crate) fn store(&self) -> Result<Option<GitStore>, Error> {
        match self.store.clone() {
            None if self.writable => Err(Error::NoStore),
            directory => Ok(directory.map(|directory| GitStore { directory })),
        }
    }
}

/// Where `repo add` may find further clones, and the workspace that it would add them to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FutureClones {
    #[serde(with = "any_bytes")]
    pub base_directory: PathBuf,
    /// How the paths of the workspace's stores begin.
    #[serde(with = "any_bytes")]
    pub store_prefix: PathBuf,
    /// Only the session host of a released version needs it.
    pub branch: String,
}

impl Policy {
    /// For an agent: the workspace, toolchains, and the git and `gh` identity. The caller adds the git grants, the
    /// agent home, [caches](Self::with_caches), the network and the ports.
    pub fn agent(host: &Host, workspace: &Path) -> Self {
        let mut policy = Self::base(host);
        identity::grant_identity(&mut policy, host);
        policy.at_work_in(host, workspace)
    }

    /// The same, with the credentials taken out of git's settings, and without `gh`'s.
    pub fn agent_without_logins(host: &Host, workspace: &Path) -> Self {
        Self::tools(host).at_work_in(host, workspace)
    }

    fn at_work_in(mut self, host: &Host, workspace: &Path) -> Self {
        self.known_hosts = identity::known_hosts(host);
        self.writable.push(workspace.to_owned());
        self
    }

    /// For a hook, a verification command or a git inspection: toolchains, and no credentials. The caller adds the
    /// directories or git grants.
    pub fn tools(host: &Host) -> Self {
        let mut policy = Self::base(host);
        identity::grant_settings(&mut policy, host);
        policy
    }

    /// For a source: its bundle (for a shipped one, crew's executable), interpreters and its scratch directory. The
    /// caller adds the manifest's paths and hosts.
    pub fn source(host: &Host, bundle: &Path, scratch: &Path) -> Self {
        let mut policy = Self::base(host);
        policy.readable.push(bundle.to_owned());
        policy.writable.push(scratch.to_owned());
        policy
    }

    fn base(host: &Host) -> Self {
        Self {
            readable: host.readable.clone(),
            hidden: host.hidden.clone(),
            home: host.home().map(Path::to_owned),
            runner: host.runner.clone(),
            review_pages: host.review_pages.clone(),
            ..Self::default()
        }
    }
}
