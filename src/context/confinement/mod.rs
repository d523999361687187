//! Turns the config and a run's record into sandbox policies, for sessions and for the workspace module's commands.

mod hook;
mod runner;
mod task_shell;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_config::Paths;
use crew_control::{Confinement, SESSION_SOCKET_VARIABLE, SessionFiles};
use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_run::RunRecord;
use crew_sandbox::{Baseline, FutureClones, GitGrant, Host, Mount, Policy, PortBlock};
use crew_session::Launch;
use crew_workspace::{CommandRunner, Unconfined, Worktree};

use self::runner::ConfinedRunner;
pub use self::task_shell::{TaskShell, task_shell};
use crate::context::Context;
use crate::forges::AgentCredentials;

/// Short, whatever the length of the state directory's path.
const SESSION_SOCKET: &str = "/run/groundcrew-sandbox/session.sock";

/// Hears of each host that the sandbox refused, to log and record it under its task.
pub type OnRefused = Arc<dyn Fn(String) + Send + Sync>;

/// Runs hooks, verification and crew's own git commands in worktrees that an agent can write.
pub(crate) fn runner(context: &Context, on_refused: OnRefused) -> Arc<dyn CommandRunner> {
    if !context.sandboxed {
        return Arc::new(Unconfined);
    }
    Arc::new(ConfinedRunner::new(context, on_refused))
}

/// The environment of what [`runner`] runs. Unlike an agent, it gets no credential back through `passEnvironment`.
pub fn confined_environment(context: &Context) -> Environment {
    let secrets = context.source_secrets();
    let is_withheld = |name: &OsStr| {
        secrets.iter().any(|secret| name == secret.as_str())
            || (context.sandboxed && crew_session::is_credential(name, &context.config))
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
    credentials: &AgentCredentials,
    launch: &Launch,
) -> (Policy, Baseline) {
    let mut policy = match credentials.has_logins {
        true => Policy::agent(host, workspace),
        false => Policy::agent_without_logins(host, workspace),
    };
    let baseline = policy.configure(
        host,
        &context.config,
        &context.paths,
        &launch.hosts,
        worktrees,
    );
    policy.configure_ssh_agent(host, &credentials.config, worktrees);
    policy.readable.extend_from_slice(&launch.readable);
    policy.writable.extend_from_slice(&launch.writable);
    for worktree in worktrees {
        grant_git(&mut policy, host, worktree, GitAccess::of(credentials));
    }
    (policy, baseline)
}

/// What the session host needs in order to confine `launch`.
pub(crate) fn for_session(
    context: &Context,
    record: &RunRecord,
    worktrees: &[Worktree],
    credentials: &AgentCredentials,
    launch: &mut Launch,
    ports: Option<PortBlock>,
) -> Confinement {
    let Context { config, paths, .. } = context;
    let files = SessionFiles::new(paths, &record.slug);
    let worktrees = usable(worktrees);
    let host = host(context);
    let (mut policy, baseline) = agent_policy(
        context,
        &host,
        &record.workspace_directory,
        &worktrees,
        credentials,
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
    let host = host(context);
    let mut policy = Policy::default();
    let baseline: Baseline = policy.configure(&host, config, paths, &[], worktrees);
    let credentials = context.credentials_in(worktrees);
    policy.configure_ssh_agent(&host, &credentials.config, worktrees);
    for worktree in worktrees.iter().filter(|it| crew_workspace::is_present(it)) {
        grant_git(&mut policy, &host, worktree, GitAccess::of(&credentials));
    }
    let file = SessionFiles::new(paths, &record.slug).confinement();
    crew_durable::write_json(&file, &(policy, baseline))
}

/// To its caller, a sandbox that cannot be made is a command that cannot be started.
pub(crate) fn run_confined(
    policy: &Policy,
    invocation: Invocation,
    cancellation: &Cancellation,
    on_refused: OnRefused,
) -> Result<Output, crew_process::Error> {
    let program = invocation.program.display().to_string();
    let on_refused = move |host: &str| on_refused(host.to_owned());
    crew_sandbox::run_telling(policy, invocation, cancellation, on_refused).map_err(|error| {
        match error {
            crew_sandbox::Error::Process(error) => error,
            error => crew_process::Error::Spawn {
                program,
                cause: std::io::Error::other(error),
            },
        }
    })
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

impl GitAccess {
    fn of(credentials: &AgentCredentials) -> Self {
        if credentials.has_logins {
            Self::Agent
        } else {
            Self::Tool
        }
    }
}

/// Grants what the clone's settings and hooks point to, unless it must stay hidden.
fn grant_named(policy: &mut Policy, host: &Host, worktree: &Worktree) {
    let named = crew_workspace::named_paths(worktree, host.home());
    let needed = named.iter().filter_map(|path| host.needed_for(path));
    policy.readable.extend(needed.flatten());
}

pub(crate) fn grant_git(policy: &mut Policy, host: &Host, worktree: &Worktree, access: GitAccess) {
    grant_named(policy, host, worktree);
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

/// A worktree that was deleted by hand must not keep the others from being used.
fn usable(worktrees: &[Worktree]) -> Vec<Worktree> {
    let is_usable = |worktree: &&Worktree| {
        crew_workspace::is_present(worktree) && worktree.administrative_directory.is_dir()
    };
    worktrees.iter().filter(is_usable).cloned().collect()
}

/// One task's hooks and agent share caches. Between tasks, those would carry code from one sandbox
/// into another.
fn with_task_caches(policy: Policy, host: &Host, paths: &Paths, slug: &str) -> Policy {
    policy.with_caches(host, &task_caches(paths, slug))
}

fn task_caches(paths: &Paths, slug: &str) -> PathBuf {
    paths.sandbox_directory(slug).join("cache")
}

/// The first collects a command's refused hosts, and the second says afterwards what to do about them.
pub(crate) fn collect_refusals() -> (OnRefused, impl Fn() -> Option<String>) {
    let (sender, refusals) = std::sync::mpsc::channel();
    let explain = move || crew_sandbox::explain_refusals(&Vec::from_iter(refusals.try_iter()));
    (Arc::new(move |host| drop(sender.send(host))), explain)
}
