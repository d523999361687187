//! What a gated workflow runs with: the agents' headless mode and verification, both confined.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crew_config::{Config, Error as ConfigError};
use crew_process::{Cancellation, Environment, Invocation, Output, Overflow};
use crew_run::RunRecord;
use crew_sandbox::{Host, Policy};
use crew_session::{EnvironmentRequest, HeadlessRequest, Profile};
use crew_workflow::{
    Assignment, Errand, ExecutionPolicy, ROLE_VARIABLE, Store, TaskWorkflow, Tools, Workflow,
};
use crew_workspace::{Workspaces, Worktree};

use crate::confinement::{self, GitAccess};
use crate::context::{Context, Shipped};

const ROLE_TIMEOUT_VARIABLE: &str = "GROUNDCREW_ROLE_TIMEOUT_MILLISECONDS";
const ROLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const ROLE_OUTPUT_LIMIT: usize = 16 << 20;

struct Confined {
    context: Arc<Context>,
    /// Where the workflow's state is. It is hidden even from one who may write the repository.
    state_directory: PathBuf,
    /// A backlog task's id and profile. Otherwise the run's backend names the profile.
    task: Option<(String, Profile)>,
    /// Where a backlog task's usage is counted.
    ledger: Option<PathBuf>,
    /// A backlog task's, which holds its attachments.
    workspace: Option<PathBuf>,
    /// A backlog task's.
    repo: Option<Worktree>,
}

/// A repository's workflows, under crew's config if there is one and under its defaults if not.
pub fn workflow_in_repository(
    store: Store,
    environment: &Environment,
    shipped: Shipped,
) -> Result<Workflow, ConfigError> {
    let current_directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let context = match Config::locate(environment, &current_directory) {
        Ok(file) => Context::load(&file, environment, shipped)?,
        Err(ConfigError::NotFound { .. } | ConfigError::OnlyV1 { .. }) => {
            let base_directory = store.checkout().parent().unwrap_or(store.checkout());
            let defaults = serde_json::json!({"workspace": {"baseDirectory": base_directory.to_string_lossy()}, "sources": []});
            let file = crew_config::Paths::from_environment(environment).config_file();
            Context::parse(defaults.to_string(), &file, environment, shipped)?
        }
        Err(error) => return Err(error),
    };
    let scratch = context.paths.state_directory.join("repository-workflows");
    let tools = Confined {
        context: Arc::new(context),
        state_directory: store.directory().to_owned(),
        task: None,
        ledger: None,
        workspace: None,
        repo: None,
    };
    Ok(Workflow::new(store, Arc::new(tools), scratch))
}

impl Context {
    fn workflow_directory(&self, record: &RunRecord) -> PathBuf {
        let workflows = self.paths.workflows_directory(record.slug.as_str());
        workflows.join(record.run_id.as_str())
    }

    /// What an unfinished workflow has implemented. `worktree` gets it only at the last approval.
    pub fn workflow_patch(
        &self,
        record: &RunRecord,
        worktree: &Worktree,
    ) -> Result<Option<Vec<u8>>, String> {
        if record.workflow().is_none() || record.is_complete() {
            return Ok(None);
        }
        TaskWorkflow::saved_patch(&self.workflow_directory(record), worktree)
            .map_err(|error| error.to_string())
    }

    pub fn workflow_need(&self, record: &RunRecord) -> Option<crew_workflow::Need> {
        record.workflow()?.waiting.as_ref()?;
        TaskWorkflow::saved_need(&self.workflow_directory(record), record.worktrees.first()?)
            .ok()?
    }

    /// The gated workflow of a backlog task, whether or not it has started.
    pub fn task_workflow(self: &Arc<Self>, record: &RunRecord) -> Result<TaskWorkflow, String> {
        let workspace = self
            .workspace_of(record)
            .map_err(|error| error.to_string())?;
        let Ok([worktree]) = <[Worktree; 1]>::try_from(workspace.worktrees) else {
            return Err("the gated workflow takes only tasks with exactly one repo".into());
        };
        let settings = self
            .workspaces()
            .repository_settings(&worktree)
            .map_err(|error| error.to_string())?;
        let directory = self.workflow_directory(record);
        let task = Some((record.task_id.to_string(), self.profile_of(record)?.clone()));
        let tools = Confined {
            context: self.clone(),
            state_directory: directory.clone(),
            task,
            ledger: Some(self.paths.ledger(record.slug.as_str())),
            workspace: Some(record.workspace_directory.clone()),
            repo: Some(worktree.clone()),
        };
        Ok(TaskWorkflow::new(
            &directory,
            worktree,
            settings.verify_commands.unwrap_or_default(),
            Arc::new(tools),
        ))
    }
}

impl Confined {
    /// Toolchains and `worktree`, with no network and none of the user's logins.
    fn policy(&self, host: &Host, worktree: Option<&Worktree>, writable: bool) -> Policy {
        let mut policy = Policy::tools(host);
        policy.hidden.push(self.state_directory.clone());
        let access = if writable {
            GitAccess::Tool
        } else {
            GitAccess::Reader
        };
        if let Some(worktree) = worktree {
            confinement::grant_git(&mut policy, host, worktree, access);
        }
        policy
    }

    fn run_under(
        &self,
        policy: impl FnOnce(&Host) -> Policy,
        invocation: Invocation,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        if !self.context.sandboxed {
            return invocation.run(cancellation);
        }
        let policy = policy(&confinement::host(&self.context));
        let task_id = self.task.as_ref().map(|(task_id, _)| task_id.clone());
        let on_refused = move |host: String| {
            let line = crew_sandbox::allowing_line(&host);
            tracing::warn!(
                module = "sandbox",
                event = "workflow_host_refused",
                taskId = task_id,
                host,
                "the sandbox refused {host}; to allow it, add {line}"
            );
        };
        confinement::run_confined(&policy, invocation, cancellation, Arc::new(on_refused))
    }

    fn profile(&self, backend: &str) -> Option<Profile> {
        let Context {
            config,
            environment,
            profiles,
            ..
        } = &*self.context;
        let of_task = self.task.as_ref().map(|(_, profile)| profile);
        let configured = of_task.or(profiles.get(backend)).cloned();
        configured.or_else(|| Profile::of_preset(backend, config, environment))
    }

    fn role_timeout(&self) -> Result<Duration, String> {
        let Some(value) = self
            .context
            .environment
            .get(std::ffi::OsStr::new(ROLE_TIMEOUT_VARIABLE))
        else {
            return Ok(ROLE_TIMEOUT);
        };
        let milliseconds = value.to_str().and_then(|value| value.parse().ok());
        milliseconds
            .map(Duration::from_millis)
            .ok_or(format!("{ROLE_TIMEOUT_VARIABLE} must be a whole number"))
    }

    fn widen(
        &self,
        policy: &mut Policy,
        host: &Host,
        provider_hosts: &[String],
        worktree: Option<&Worktree>,
    ) {
        policy.configure(
            host,
            &self.context.config,
            &self.context.paths,
            provider_hosts,
            worktree.map_or(&[], std::slice::from_ref),
        );
    }
}

/// Read-only. Packages that a link leads to, outside the clone, must be fit for a sandbox to see.
fn grant_packages(policy: &mut Policy, host: &Host, packages: Option<&Path>, worktree: &Worktree) {
    let is_allowed = |path: &&Path| match (path.canonicalize(), worktree.clone.canonicalize()) {
        (Ok(real), Ok(clone)) => real.parent() == Some(&clone) || host.needed_for(&real).is_some(),
        _ => false,
    };
    (policy.readable).extend(packages.filter(is_allowed).map(Path::to_owned));
}

impl Tools for Confined {
    fn check(&self) -> Result<(), String> {
        if !self.context.sandboxed {
            return Ok(());
        }
        crew_sandbox::availability(&self.context.environment).map_err(|error| error.to_string())
    }

    fn workspaces(&self) -> Workspaces {
        self.context.workspaces()
    }

    fn environment(&self) -> Environment {
        self.context.environment.clone()
    }

    fn confined_environment(&self) -> Environment {
        confinement::confined_environment(&self.context)
    }

    fn verification_timeout(&self) -> Duration {
        Duration::from_millis(self.context.config.workspace.verify_timeout_milliseconds)
    }

    fn run(
        &self,
        errand: Errand,
        worktree: &Worktree,
        invocation: Invocation,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        let policy = |host: &Host| {
            let mut policy = self.policy(host, Some(worktree), true);
            let Errand::Verification { caches, packages } = errand else {
                return policy;
            };
            self.widen(&mut policy, host, &[], Some(worktree));
            grant_packages(&mut policy, host, packages, worktree);
            policy.with_caches(host, caches)
        };
        self.run_under(policy, invocation, cancellation)
    }

    fn ask(&self, assignment: &Assignment, cancellation: &Cancellation) -> Result<String, String> {
        let Assignment {
            run,
            role,
            prompt,
            directory,
            worktree,
            agent_home,
            caches,
            packages,
        } = *assignment;
        let (context, is_writing) = (&*self.context, run.is_writing());
        let profile = self
            .profile(run.backend.word())
            .ok_or(format!("no agent is named {}", run.backend))?;
        if !context.sandboxed {
            tracing::warn!(
                module = "sandbox",
                event = "workflow_role_unconfined",
                "the {role} role runs unconfined, because GROUNDCREW_SANDBOX=off"
            );
        }
        let credentials = context.credentials_in(self.repo.as_slice());
        let mut environment = crew_session::session_environment(&EnvironmentRequest {
            config: &credentials.config,
            profile: &profile,
            environment: &crew_control::without_session(&context.environment),
            source_secrets: &context.source_secrets(),
            sandboxed: context.sandboxed,
            task_id: self
                .task
                .as_ref()
                .map_or(run.run_id.as_str(), |(task_id, _)| task_id),
            workspace: directory,
            crew_programs: &confinement::crew_programs(),
        });
        credentials.withhold_from(&mut environment);
        environment.insert(ROLE_VARIABLE.into(), role.word().into());
        let request = HeadlessRequest {
            profile: &profile,
            prompt,
            read_only: !is_writing,
            directory,
            agent_home,
            sandboxed: context.sandboxed,
            environment,
        };
        let headless = crew_session::headless(request).map_err(|error| error.to_string())?;
        let launch = &headless.launch;
        let policy = |host: &Host| {
            let mut policy = self.policy(host, worktree, is_writing);
            self.widen(&mut policy, host, &launch.hosts, worktree);
            let sandbox = &context.config.sandbox;
            let is_unattended =
                is_writing && run.execution_policy == ExecutionPolicy::HeadlessUnattended;
            if !is_unattended && sandbox.network.is_none() {
                policy.network = [&launch.hosts[..], &sandbox.additional_network].concat();
            }
            if !is_writing {
                policy
                    .writable
                    .retain(|granted| !Path::starts_with(granted, directory));
                policy.readable.push(directory.to_owned());
            }
            if let Some(worktree) = worktree {
                grant_packages(&mut policy, host, packages, worktree);
            }
            let attachments =
                (self.workspace.as_deref()).and_then(crew_workspace::attachments_directory);
            policy.readable.extend(attachments);
            policy.readable.extend_from_slice(&launch.readable);
            policy.writable.extend_from_slice(&launch.writable);
            policy.with_caches(host, caches)
        };
        let invocation = headless
            .invocation()
            .timeout(self.role_timeout()?)
            .output_limit(ROLE_OUTPUT_LIMIT, Overflow::KeepEnd)
            .tethered();
        let _login = launch.share_login();
        let output = self.run_under(policy, invocation, cancellation);
        // The role's agent home is about to be removed.
        if let Some(ledger) = &self.ledger {
            crew_session::Ledger::update(ledger, agent_home);
        }
        let output = output.map_err(|error| error.to_string())?;
        headless
            .final_text(&output)
            .map_err(|error| error.to_string())
    }
}
