//! Turns the config and a run's record into sandbox policies, for sessions and for the workspace module's commands.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crew_config::{Config, Paths};
use crew_control::{Confinement, SESSION_SOCKET_VARIABLE, SessionFiles};
use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_run::RunRecord;
use crew_sandbox::{Baseline, FutureClones, GitGrant, Host, Mount, Policy, PortBlock};
use crew_session::Launch;
use crew_workspace::{Access, CommandRunner, Purpose, Unconfined, Worktree};

use crate::context::Context;

/// Short, whatever the length of the state directory's path.
const SESSION_SOCKET: &str = "/run/groundcrew-sandbox/session.sock";

/// Hears of each host that the sandbox refused, to log and record it under its task.
pub type OnRefused = Arc<dyn Fn(String) + Send + Sync>;

/// Runs hooks, verification and crew's own git commands in worktrees that an agent can write.
pub fn runner(context: &Context, on_refused: OnRefused) -> Arc<dyn CommandRunner> {
    if !context.sandboxed {
        return Arc::new(Unconfined);
    }
    Arc::new(ConfinedRunner {
        config: context.config.clone(),
        paths: context.paths.clone(),
        environment: context.environment.clone(),
        host: OnceLock::new(),
        on_refused,
    })
}

/// The environment of what [`runner`] runs. Unlike an agent, it gets no credential back through `passEnvironment`.
pub fn confined_environment(context: &Context) -> Environment {
    let secrets = context.source_secrets();
    let is_withheld = |name: &OsStr| {
        secrets.iter().any(|secret| name == secret.as_str())
            || (context.sandboxed && crew_session::is_credential(name))
    };
    let mut environment = crew_control::without_session(&context.environment);
    environment.retain(|name, _| !is_withheld(name));
    let added = &context.config.workspace.environment;
    environment.extend(
        added
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    environment
}

/// The `crew` that an agent runs: the installed one, and the kept one should that be removed.
pub(crate) fn crew_programs() -> Vec<PathBuf> {
    let mut programs = vec![
        crew_process::installed_program(),
        crew_process::own_program(),
    ];
    programs.dedup();
    programs
}

pub(crate) fn host(context: &Context) -> Host {
    Host::configured(&context.config, &context.paths, &context.environment)
}

/// What an agent gets, on a terminal or headless. The caller adds its caches.
pub(crate) fn agent_policy(
    context: &Context,
    host: &Host,
    workspace: &Path,
    worktrees: &[Worktree],
    launch: &Launch,
) -> (Policy, Baseline) {
    let remote_urls = remote_urls(worktrees);
    let mut policy = Policy::agent(host, workspace);
    let baseline = policy.configure(
        host,
        &context.config,
        &context.paths,
        &launch.hosts,
        &remote_urls,
    );
    policy.configure_ssh_agent(host, &context.config, &remote_urls);
    policy.readable.extend_from_slice(&launch.readable);
    policy.writable.extend_from_slice(&launch.writable);
    for worktree in worktrees {
        grant_git(&mut policy, worktree, GitAccess::Agent);
    }
    (policy, baseline)
}

/// What the session host needs in order to confine `launch`.
pub(crate) fn for_session(
    context: &Context,
    record: &RunRecord,
    worktrees: &[Worktree],
    launch: &mut Launch,
    ports: Option<PortBlock>,
) -> Confinement {
    let Context { config, paths, .. } = context;
    let files = SessionFiles::new(paths, &record.slug);
    // A worktree that was deleted by hand must not keep the agent from resuming.
    let is_usable = |worktree: &&Worktree| {
        crew_workspace::is_present(worktree) && worktree.administrative_directory.is_dir()
    };
    let worktrees: Vec<_> = worktrees.iter().filter(is_usable).cloned().collect();
    let host = host(context);
    let (mut policy, baseline) = agent_policy(
        context,
        &host,
        &record.workspace_directory,
        &worktrees,
        launch,
    );
    policy.readable.extend(crew_programs());
    let unnamed = Worktree {
        workspace_directory: record.workspace_directory.clone(),
        ..Worktree::default()
    };
    policy.future_clones = record.branch.clone().map(|branch| FutureClones {
        base_directory: config.workspace.base_directory.clone(),
        store_prefix: unnamed.place_for_store().directory,
        branch,
    });
    policy.ports = ports;
    policy
        .mounts
        .push(Mount::read_only(files.socket(), SESSION_SOCKET));
    launch
        .environment
        .insert(SESSION_SOCKET_VARIABLE.into(), SESSION_SOCKET.into());
    let policy = with_task_caches(policy, &host, paths, record.slug.as_str());
    Confinement::Sandboxed(Box::new((policy, baseline)))
}

/// Saves what a live session's sandbox should grant after `repo add`, for its session host to apply.
pub fn widen(
    context: &Context,
    record: &RunRecord,
    worktrees: &[Worktree],
) -> Result<(), crew_durable::Error> {
    let Context { config, paths, .. } = context;
    let remote_urls = remote_urls(worktrees);
    let host = host(context);
    let mut policy = Policy::default();
    let baseline: Baseline = policy.configure(&host, config, paths, &[], &remote_urls);
    policy.configure_ssh_agent(&host, config, &remote_urls);
    for worktree in worktrees.iter().filter(|it| crew_workspace::is_present(it)) {
        grant_git(&mut policy, worktree, GitAccess::Agent);
    }
    let file = SessionFiles::new(paths, &record.slug).confinement();
    crew_durable::write_json(&file, &(policy, baseline))
}

struct ConfinedRunner {
    config: Config,
    paths: Paths,
    environment: Environment,
    host: OnceLock<Host>,
    on_refused: OnRefused,
}

impl CommandRunner for ConfinedRunner {
    fn run(
        &self,
        invocation: Invocation,
        access: &Access,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        let confined = run_confined(&self.policy(access), invocation, cancellation)?;
        confined
            .refused_hosts
            .into_iter()
            .for_each(&*self.on_refused);
        Ok(confined.output)
    }
}

impl ConfinedRunner {
    fn policy(&self, &Access { purpose, worktrees }: &Access) -> Policy {
        let host = self
            .host
            .get_or_init(|| Host::configured(&self.config, &self.paths, &self.environment));
        let mut policy = Policy::tools(host);
        if purpose == Purpose::Overview {
            return overview_policy(policy, worktrees);
        }
        for worktree in worktrees {
            let access = match purpose {
                Purpose::Hook | Purpose::Checkout | Purpose::Submodules => GitAccess::Tool,
                Purpose::Export => GitAccess::Store,
                Purpose::Inspect | Purpose::Overview | Purpose::Snapshot => GitAccess::Inspection,
            };
            grant_git(&mut policy, worktree, access);
            if purpose != Purpose::Export {
                // Never writable as a whole: the `.git` files of the other worktrees are not pinned in this sandbox.
                policy.readable.push(worktree.workspace_directory.clone());
            }
            if matches!(purpose, Purpose::Snapshot | Purpose::Export) {
                policy.writable.push(worktree.outbox());
            }
        }
        if !policy.git.iter().any(|grant| grant.writable) {
            policy.only_inspects = true;
            return policy;
        }
        let remote_urls = remote_urls(worktrees);
        policy.configure(host, &self.config, &self.paths, &[], &remote_urls);
        // A worktree that lies elsewhere belongs to no task, so nothing would ever remove its caches.
        let workspace = worktrees
            .first()
            .map(|worktree| &worktree.workspace_directory);
        match workspace
            .filter(|workspace| workspace.starts_with(self.config.worktree_directory()))
            .and_then(|workspace| slug(workspace))
        {
            Some(slug) => with_task_caches(policy, host, &self.paths, slug),
            None => policy.with_temporary_caches(host),
        }
    }
}

/// To its caller, a sandbox that cannot be made is a command that cannot be started.
pub(crate) fn run_confined(
    policy: &Policy,
    invocation: Invocation,
    cancellation: &Cancellation,
) -> Result<crew_sandbox::Confined, crew_process::Error> {
    let program = invocation.program.display().to_string();
    crew_sandbox::run(policy, invocation, cancellation).map_err(|error| match error {
        crew_sandbox::Error::Process(error) => error,
        error => crew_process::Error::Spawn {
            program,
            cause: std::io::Error::other(error),
        },
    })
}

/// The directory that holds the workspaces and their stores is granted whole. Mounts for each task
/// would take longer than git does.
fn overview_policy(mut policy: Policy, worktrees: &[Worktree]) -> Policy {
    for worktree in worktrees {
        let root = worktree.workspace_directory.parent();
        policy.readable.extend(root.map(Path::to_owned));
        policy.readable.push(worktree.common_directory.clone());
        policy
            .readable
            .extend(crew_workspace::borrowed_paths(worktree, false));
    }
    policy.readable.sort();
    policy.readable.dedup();
    let roots = worktrees
        .iter()
        .filter_map(|it| it.workspace_directory.parent());
    let roots = BTreeSet::from_iter(
        BTreeSet::from_iter(roots)
            .iter()
            .flat_map(|it| it.canonicalize()),
    );
    (policy.hidden).retain(|path| !path.canonicalize().is_ok_and(|real| roots.contains(&real)));
    policy.only_inspects = true;
    policy
}

/// What a confined process may do with one worktree's git data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GitAccess {
    /// Writes, with the credentials in the clone's settings.
    Agent,
    /// Writes, without them.
    Tool,
    /// Reads, without them.
    Reader,
    /// Reads, with them, since a filter may need one. It must have no network.
    Inspection,
    /// The same, without the worktree's files.
    Store,
}

pub(crate) fn grant_git(policy: &mut Policy, worktree: &Worktree, access: GitAccess) {
    let credentials = !matches!(access, GitAccess::Tool | GitAccess::Reader);
    (policy.readable).extend(crew_workspace::borrowed_paths(worktree, credentials));
    policy.git.push(GitGrant {
        common_directory: worktree.repository_directory(),
        administrative_directory: worktree.administrative_directory.clone(),
        worktree: Some(worktree.path.clone()).filter(|_| access != GitAccess::Store),
        store: worktree.store().map(|store| store.directory),
        branch: worktree.branch.clone(),
        writable: matches!(access, GitAccess::Agent | GitAccess::Tool),
    });
}

pub(crate) fn remote_urls(worktrees: &[Worktree]) -> Vec<String> {
    worktrees
        .iter()
        .flat_map(|worktree| worktree.remote_urls.clone())
        .collect()
}

fn slug(workspace_directory: &Path) -> Option<&str> {
    workspace_directory.file_name()?.to_str()
}

/// One task's hooks and agent share caches. Between tasks, those would carry code from one sandbox
/// into another.
fn with_task_caches(policy: Policy, host: &Host, paths: &Paths, slug: &str) -> Policy {
    policy.with_caches(host, &paths.sandbox_directory(slug).join("cache"))
}
