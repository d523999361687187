//! The part of crew's configuration that workspaces need, as plain values.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crew_process::Environment;

#[derive(Clone, Default)]
pub struct Settings {
    /// Where the clones are.
    pub base_directory: PathBuf,
    /// Where the workspaces are. Agents write there, so nothing in it counts as a clone.
    pub worktree_directory: Option<PathBuf>,
    /// `None` allows every clone.
    pub allowed_repositories: Option<Vec<String>>,
    pub remote: String,
    /// `None` detects it for each repo.
    pub default_branch: Option<String>,
    /// The hook for repos that have none of their own.
    pub prepare_worktree: Option<String>,
    /// By `owner/name` or by bare name.
    pub repositories: BTreeMap<String, RepositorySettings>,
    pub hook_timeout: Duration,
    /// For git on the host, which needs the user's credentials to fetch.
    pub environment: Environment,
    /// For everything that goes through the [`crate::CommandRunner`], hooks included: the user's
    /// environment without credentials, plus `workspace.environment`.
    pub confined_environment: Environment,
    /// Whether that runner confines, so that each worktree needs a store of its own.
    pub confines: bool,
    /// Where versions without stores kept each task's stashes and git settings.
    pub sandboxes_directory: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepositorySettings {
    pub default_branch: Option<String>,
    pub prepare_worktree: Option<String>,
    pub verify_commands: Option<Vec<String>>,
}

impl Settings {
    /// The defaults, with `environment` on both sides of the runner.
    pub fn new(base_directory: impl Into<PathBuf>, environment: Environment) -> Self {
        Self {
            base_directory: base_directory.into(),
            worktree_directory: None,
            allowed_repositories: None,
            remote: "origin".into(),
            default_branch: None,
            prepare_worktree: None,
            repositories: BTreeMap::new(),
            hook_timeout: Duration::from_secs(30 * 60),
            confined_environment: environment.clone(),
            environment,
            confines: false,
            sandboxes_directory: None,
        }
    }

    /// What is configured for `repo`, with the workspace-wide values filling the gaps.
    pub(crate) fn for_repository(&self, repo: &str) -> RepositorySettings {
        let own = crew_types::spellings(repo)
            .find_map(|name| self.repositories.get(name))
            .cloned()
            .unwrap_or_default();
        RepositorySettings {
            default_branch: own.default_branch.or_else(|| self.default_branch.clone()),
            prepare_worktree: (own.prepare_worktree).or_else(|| self.prepare_worktree.clone()),
            verify_commands: own.verify_commands,
        }
    }
}

pub(crate) fn bare_name(repo: &str) -> &str {
    repo.rsplit_once('/').map_or(repo, |(_, name)| name)
}
