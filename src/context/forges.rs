//! Which repos are on a forge, and what that means for their agents' credentials.

use std::borrow::Cow;
use std::ffi::OsStr;

use crew_acquisition::Forge;
use crew_config::Config;
use crew_process::Environment;
use crew_workspace::Worktree;

use crate::Context;

/// A worktree whose remote is on a configured forge.
#[derive(Clone)]
pub struct OnForge {
    pub forge: Forge,
    /// The path in the remote's address.
    pub repository: String,
    pub worktree: Worktree,
    pub branch: String,
}

/// How far an agent may act as the user.
pub(crate) struct AgentCredentials<'a> {
    /// It says which variables it gets, and whether the SSH agent.
    pub config: Cow<'a, Config>,
    /// Whether it may read `gh`'s settings, and the credentials in git's.
    pub has_logins: bool,
    /// The repos that crew pushes for it, so far. It is `None` if nothing is withheld from it.
    pub pushed_repos: Option<Vec<String>>,
}

impl Context {
    pub fn has_forges(&self) -> bool {
        !self.config.forges.is_empty()
    }

    /// It fails if any forge is unusable, since a repo could be that one's.
    pub fn on_forges(&self, worktrees: &[Worktree]) -> Result<Vec<OnForge>, String> {
        if !self.has_forges() {
            return Ok(Vec::new());
        }
        let (config, secrets) = (&self.config, self.secrets.as_ref().map_err(String::clone)?);
        let forge = |configured: &crew_config::Forge| {
            Forge::new(
                configured,
                &self.catalog,
                config,
                &self.paths,
                secrets,
                &self.environment,
            )
            .map_err(|error| format!("the forge {} is unusable: {error}", configured.name))
        };
        let forges: Vec<Forge> = config.forges.iter().map(forge).collect::<Result<_, _>>()?;
        let (workspaces, mut found) = (self.workspaces(), Vec::new());
        for worktree in worktrees.iter().map(|it| workspaces.locate(it.clone())) {
            let url = workspaces
                .remote_url(&worktree.clone)
                .map_err(|it| it.to_string())?;
            found.extend(forges.iter().find_map(|forge| {
                Some(OnForge {
                    repository: forge.repository_at(url.as_ref()?)?,
                    branch: worktree.branch.clone()?,
                    forge: forge.clone(),
                    worktree: worktree.clone(),
                })
            }));
        }
        Ok(found)
    }

    /// A task with no repo yet may add one of a forge's, and a doubt counts as one too.
    pub(crate) fn credentials_in(&self, worktrees: &[Worktree]) -> AgentCredentials<'_> {
        let found = self.on_forges(worktrees);
        let is_elsewhere = !worktrees.is_empty() && found.as_ref().is_ok_and(Vec::is_empty);
        if !self.has_forges() || is_elsewhere {
            return AgentCredentials {
                config: Cow::Borrowed(&self.config),
                has_logins: true,
                pushed_repos: None,
            };
        }
        let config = self.config.for_agents_on_a_forge();
        let named = config.sandbox.passed_variables();
        let bundles = config
            .forges
            .iter()
            .flat_map(|it| self.catalog.find(&it.kind));
        let has_logins = (bundles.flat_map(|it| it.manifest.secret_names()))
            .any(|secret| crew_session::is_among(&named, OsStr::new(secret)));
        AgentCredentials {
            config: Cow::Owned(config),
            has_logins,
            pushed_repos: Some(Vec::from_iter(
                found.into_iter().flatten().map(|it| it.worktree.repo),
            )),
        }
    }
}

impl AgentCredentials<'_> {
    /// With the sandbox off, this variable is all that leads to the SSH agent.
    pub fn withhold_from(&self, environment: &mut Environment) {
        if self.pushed_repos.is_some() && self.config.sandbox.ssh_agent == Some(false) {
            environment.remove(OsStr::new("SSH_AUTH_SOCK"));
        }
    }
}
