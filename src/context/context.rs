//! A config and an environment, with all that follows from them. Work keeps the context that it
//! began with, so a reload never changes the rules halfway through a launch.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use crew_acquisition::{Catalog, Source};
use crew_config::{Config, Paths, Secrets};
use crew_control::SessionFiles;
use crew_process::{Cancellation, Environment};
use crew_run::{RunRecord, Slug, Store, TaskId};
use crew_session::{PresenterAddress, PresenterError, Profile, Profiles};
use crew_workflow::verification::{self, Cancelled, CommandResult};
use crew_workspace::{
    Access, Purpose, RepositorySettings, Settings, Workspace, Workspaces, Worktree,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::confinement::{self, OnRefused};
use crate::{Board, Chains};

/// The kind and `source.json` of each bundle inside the binary. Only `main` knows them.
pub type Shipped = &'static [(&'static str, &'static str)];

pub struct Context {
    pub config: Config,
    pub paths: Paths,
    pub environment: Environment,
    pub store: Store,
    pub profiles: Profiles,
    pub catalog: Catalog,
    /// False only when `GROUNDCREW_SANDBOX=off`.
    pub sandboxed: bool,
    pub shipped: Shipped,
    pub(crate) secrets: Result<Secrets, String>,
    presenter: OnceLock<PresenterAddress>,
    text: String,
    stamps: Vec<Option<SystemTime>>,
}

/// The last config that dispatched, so that a typo saved at night cannot stop `crew done`.
#[derive(PartialEq, Serialize, Deserialize)]
struct LastGood {
    file: PathBuf,
    text: String,
}

impl Context {
    pub fn load(
        file: &Path,
        environment: &Environment,
        shipped: Shipped,
    ) -> Result<Self, crew_config::Error> {
        Self::parse(crew_config::read_text(file)?, file, environment, shipped)
    }

    pub fn parse(
        text: String,
        file: &Path,
        environment: &Environment,
        shipped: Shipped,
    ) -> Result<Self, crew_config::Error> {
        let config = Config::parse(&text, file, environment)?;
        let paths = Paths::from_environment(environment);
        Ok(Self {
            stamps: stamps(&config, &paths),
            store: Store::new(&paths.state_directory),
            profiles: Profiles::resolve(&config, environment),
            catalog: Catalog::discover(&paths, shipped),
            sandboxed: !crew_config::sandbox_is_off(environment),
            secrets: Secrets::load(&paths, environment).map_err(|error| error.to_string()),
            presenter: OnceLock::new(),
            environment: environment.clone(),
            shipped,
            text,
            config,
            paths,
        })
    }

    /// Falls back on the last config that dispatched from `file`, and then also says why.
    pub fn load_or_last_good(
        file: &Path,
        environment: &Environment,
        shipped: Shipped,
    ) -> Result<(Self, Option<crew_config::Error>), crew_config::Error> {
        let error = match Self::load(file, environment, shipped) {
            Ok(context) => return Ok((context, None)),
            Err(error) => error,
        };
        let saved = read_last_good(&Paths::from_environment(environment), file);
        let saved = saved.filter(|saved| saved.file == file);
        match saved.and_then(|saved| Self::parse(saved.text, file, environment, shipped).ok()) {
            Some(context) => Ok((context, Some(error))),
            None => Err(error),
        }
    }

    pub fn save_as_last_good(&self) {
        let good = LastGood {
            file: self.config.file.clone(),
            text: self.text.clone(),
        };
        if read_last_good(&self.paths, &good.file).as_ref() != Some(&good) {
            let _ = crew_durable::write_json(&last_good_file(&self.paths, &good.file), &good);
        }
    }

    /// Whether `file` is another config than this one. One that no longer exists has been moved here.
    pub fn is_foreign(&self, file: Option<&Path>) -> bool {
        let own = &self.config.file;
        file.is_some_and(|file| {
            file != own
                && match file.canonicalize() {
                    Ok(file) => own.canonicalize().ok() != Some(file),
                    Err(error) => error.kind() != std::io::ErrorKind::NotFound,
                }
        })
    }

    /// The context of a run that `file` dispatched: its sources and its verification may differ from these.
    pub fn for_config(
        self: Arc<Self>,
        file: Option<&Path>,
    ) -> Result<Arc<Self>, crew_config::Error> {
        match file.filter(|_| self.is_foreign(file)) {
            Some(file) => Ok(Arc::new(
                Self::load_or_last_good(file, &self.environment, self.shipped)?.0,
            )),
            None => Ok(self),
        }
    }

    /// The same, but with the sandbox on.
    pub fn confining(self: Arc<Self>) -> Result<Arc<Self>, crew_config::Error> {
        if self.sandboxed {
            return Ok(self);
        }
        let mut environment = self.environment.clone();
        environment.remove(OsStr::new("GROUNDCREW_SANDBOX"));
        Self::parse(
            self.text.clone(),
            &self.config.file,
            &environment,
            self.shipped,
        )
        .map(Arc::new)
    }

    /// Whether the config, the secrets or a user's bundle has changed on disk.
    pub fn is_outdated(&self) -> bool {
        crew_config::read_text(&self.config.file).ok().as_ref() != Some(&self.text)
            || stamps(&self.config, &self.paths) != self.stamps
    }

    pub fn source_names(&self) -> Vec<String> {
        Vec::from_iter(self.config.sources.iter().map(|it| it.name.clone()))
    }

    pub fn configured_source(&self, name: &str) -> Option<&crew_config::Source> {
        self.config.sources.iter().find(|it| it.name == name)
    }

    pub fn is_read_only(&self, source: &str) -> bool {
        self.source(source).is_ok_and(|it| it.read_only())
    }

    pub fn source(&self, name: &str) -> Result<Source, String> {
        let missing = || {
            format!(
                "no source is named {name} in {}",
                self.config.file.display()
            )
        };
        let configured = self.configured_source(name).ok_or_else(missing)?;
        let secrets = self.secrets.as_ref().map_err(String::clone)?;
        let (config, paths) = (&self.config, &self.paths);
        Source::new(
            configured,
            &self.catalog,
            config,
            paths,
            secrets,
            &self.environment,
        )
        .map_err(|error| error.to_string())
    }

    /// The variables that hold sources' and forges' secrets, which nothing else may inherit.
    pub fn source_secrets(&self) -> Vec<String> {
        self.catalog.secret_names(&self.config)
    }

    /// For the user's own commands on the host, such as git and its hooks.
    pub fn host_environment(&self) -> Environment {
        let mut environment = self.environment.clone();
        environment.remove(OsStr::new(crew_config::FLEET_URL));
        environment
    }

    /// Where new sessions go. The first call may run the presenters to see which is usable.
    pub fn presenter(&self) -> Result<PresenterAddress, PresenterError> {
        if let Some(kind) = self.config.presenter {
            return Ok(crew_session::presenter_address(kind, &self.environment));
        }
        if let Some(address) = self.presenter.get() {
            return Ok(address.clone());
        }
        let address = crew_session::detect(None, &self.environment)?;
        Ok(self.presenter.get_or_init(|| address).clone())
    }

    pub fn presenter_of(&self, record: &RunRecord) -> Result<PresenterAddress, PresenterError> {
        record.presenter().map_or_else(|| self.presenter(), Ok)
    }

    pub fn profile_of(&self, record: &RunRecord) -> Result<&Profile, String> {
        let name = &record.agent_profile;
        self.profiles.get(name).ok_or_else(|| {
            let file = self.config.file.display();
            format!("the agent profile {name} is gone; add it to agents.profiles in {file}")
        })
    }

    /// Everything that it runs in a worktree is confined, unless the sandbox is off.
    pub fn workspaces(&self) -> Workspaces {
        self.workspaces_telling(Arc::new(drop))
    }

    pub fn workspaces_telling(&self, on_refused: OnRefused) -> Workspaces {
        let (workspace, git) = (&self.config.workspace, &self.config.git);
        let repository = |(name, repository): (&String, &crew_config::Repository)| {
            let settings = RepositorySettings {
                default_branch: repository.default_branch.clone(),
                prepare_worktree: repository.prepare_worktree.clone(),
                verify_commands: repository.verify_commands.clone(),
            };
            (name.clone(), settings)
        };
        let settings = Settings {
            base_directory: workspace.base_directory.clone(),
            worktree_directory: Some(self.config.worktree_directory()),
            allowed_repositories: workspace.allowed_repositories.clone(),
            remote: git.remote.clone(),
            default_branch: git.default_branch.clone(),
            prepare_worktree: workspace.prepare_worktree.clone(),
            repositories: workspace.repositories.iter().map(repository).collect(),
            hook_timeout: Duration::from_millis(workspace.hook_timeout_milliseconds),
            environment: self.host_environment(),
            confined_environment: confinement::confined_environment(self),
            confines: self.sandboxed,
            sandboxes_directory: Some(self.paths.sandboxes_directory()),
        };
        Workspaces::new(settings, confinement::runner(self, on_refused))
    }

    /// Runs commands in a worktree as its verification does.
    pub fn verify(
        &self,
        worktree: &Worktree,
        commands: &[String],
        on_refused: OnRefused,
        cancellation: &Cancellation,
    ) -> Result<Vec<CommandResult>, Cancelled> {
        let runner = confinement::runner(self, on_refused);
        let access = Access {
            purpose: Purpose::Hook,
            worktrees: std::slice::from_ref(worktree),
        };
        verification::run(
            commands,
            &worktree.path,
            &confinement::confined_environment(self),
            Duration::from_millis(self.config.workspace.verify_timeout_milliseconds),
            cancellation,
            |invocation, cancellation| runner.run(invocation, &access, cancellation),
        )
    }

    /// What `workspace.repositories` says of the repo.
    pub fn repository(&self, repo: &str) -> Option<&crew_config::Repository> {
        crew_types::spellings(repo).find_map(|name| self.config.workspace.repositories.get(name))
    }

    pub fn landing(&self, repo: &str) -> crew_config::Landing {
        self.repository(repo)
            .map(|it| it.landing)
            .unwrap_or_default()
    }

    pub fn chains<'a>(&'a self, workspaces: &'a Workspaces, board: &'a Board) -> Chains<'a> {
        let (store, runs) = (&self.store, &board.runs);
        Chains {
            workspaces,
            store,
            runs,
        }
    }

    pub fn branch_for(&self, slug: &Slug) -> String {
        format!("{}/{slug}", self.config.git.branch_prefix)
    }

    /// The workspace as recorded, with each store and clone where it is now. Only a record with just the documented fields needs a look at git.
    pub fn workspace_of(&self, record: &RunRecord) -> Result<Workspace, crew_workspace::Error> {
        let directory = record.workspace_directory.clone();
        if record.branch.is_none() && record.worktrees.is_empty() {
            let branch = self.branch_for(&record.slug);
            return self
                .workspaces()
                .rebuild(&directory, &record.repos, &branch);
        }
        let workspaces = self.workspaces();
        let located = record
            .worktrees
            .iter()
            .map(|it| workspaces.locate(it.clone()));
        let mut worktrees: Vec<Worktree> = located.collect();
        // A repo that is on disk is checked and archived, whether or not the record describes it.
        let is_undescribed = |repo: &&String| {
            worktrees.iter().all(|worktree| worktree.repo != **repo)
                && !matches!(directory.join(repo).join(".git").try_exists(), Ok(false))
        };
        let repos: Vec<_> = record
            .repos
            .iter()
            .filter(is_undescribed)
            .cloned()
            .collect();
        if let (Some(branch), None, false) = (&record.branch, record.stage(), repos.is_empty()) {
            let mut found = workspaces.rebuild(&directory, &repos, branch)?.worktrees;
            found.retain(|new| worktrees.iter().all(|known| known.path != new.path));
            worktrees.extend(found);
        }
        Ok(Workspace {
            directory,
            worktrees,
        })
    }

    pub fn session_files(&self, slug: &Slug) -> SessionFiles {
        SessionFiles::new(&self.paths, slug)
    }

    /// Every task that a typed name could be the id of.
    pub fn possible_tasks(&self, name: &str) -> impl Iterator<Item = TaskId> {
        let sources = self.config.sources.iter();
        let local = sources.map(move |it| TaskId::new(&it.name, name));
        local.chain([TaskId(name.to_owned())])
    }

    pub fn poll_interval(&self) -> Duration {
        Duration::from_millis(self.config.orchestrator.poll_interval_milliseconds)
    }
}

fn last_good_file(paths: &Paths, file: &Path) -> PathBuf {
    // Equal paths can be spelt with different bytes.
    let file: PathBuf = file.components().collect();
    let digest = Sha256::digest(file.as_os_str().as_encoded_bytes());
    paths
        .cache_directory()
        .join(format!("last-good-config-{digest:.16x}.json"))
}

fn read_last_good(paths: &Paths, file: &Path) -> Option<LastGood> {
    crew_durable::read_json(&last_good_file(paths, file)).ok()?
}

fn stamps(config: &Config, paths: &Paths) -> Vec<Option<SystemTime>> {
    let bundles = paths.user_bundles_directory();
    let manifests = config
        .sources
        .iter()
        .map(|it| bundles.join(&it.kind).join("source.json"));
    let files = manifests.chain([paths.secrets_file(), bundles.clone()]);
    files
        .map(|file| file.metadata().and_then(|it| it.modified()).ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_good_config_is_found_under_the_same_name_by_every_build() {
        let environment = Environment::from([("HOME".into(), "/home/someone".into())]);
        let paths = Paths::from_environment(&environment);
        for spelling in ["/a/crew.config.jsonc", "/a/.//crew.config.jsonc"] {
            let file = last_good_file(&paths, Path::new(spelling));
            assert!(file.ends_with("last-good-config-9cec581956f43b4f.json"));
        }
    }
}
