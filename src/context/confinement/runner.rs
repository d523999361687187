//! Confines the workspace module's commands, each as its purpose needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crew_config::{Config, Paths, Secrets};
use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_sandbox::{Host, Policy, Project, Registries};
use crew_workspace::{Access, CommandRunner, Hook, HookEnd, Purpose, Workspaces, Worktree};

use super::{GitAccess, OnRefused, grant_git, grant_named, hook, run_confined, task_caches};
use crate::Context;

pub(super) struct ConfinedRunner {
    pub config: Config,
    pub paths: Paths,
    pub secrets: Result<Secrets, String>,
    pub on_refused: OnRefused,
    environment: Environment,
    host: OnceLock<Host>,
}

impl CommandRunner for ConfinedRunner {
    fn run(
        &self,
        invocation: Invocation,
        access: &Access,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        let on_refused = self.on_refused.clone();
        run_confined(&self.policy(access), invocation, cancellation, on_refused)
    }

    fn run_hook(&self, hook: Hook, cancellation: &Cancellation) -> HookEnd {
        hook::run(self, hook, cancellation)
    }

    fn begin_workspace(&self, directory: &Path) -> std::io::Result<()> {
        (self.task_caches(directory)).map_or(Ok(()), |caches| crew_sandbox::remove_files(&caches))
    }

    fn study(&self, workspaces: &Workspaces, worktree: &Worktree, tip: &Worktree) -> Vec<String> {
        let (host, repo) = (self.host(), &worktree.repo);
        let named = crew_workspace::named_paths(worktree, host.home()).into_iter();
        let hidden = named.filter(|path| host.needed_for(path).is_none());
        let mut warnings = Vec::from_iter(hidden.map(|path| {
            let path = path.display();
            format!("The git settings or hooks of {repo} name {path}, which is hidden from every sandbox. Move it elsewhere")
        }));
        let files = || workspaces.read_files(tip, Project::reads);
        if let Err(error) = Project::learn(&self.paths, tip, files) {
            warnings.push(format!(
                "The sandbox may refuse some package hosts of {repo}: {error}"
            ));
        }
        if self.config.sandbox.network.is_none() {
            Registries::ask_those_on_loopback(host, &self.paths, tip);
        }
        warnings
    }
}

impl ConfinedRunner {
    pub fn new(context: &Context, on_refused: OnRefused) -> Self {
        Self {
            config: context.config.clone(),
            paths: context.paths.clone(),
            secrets: context.secrets.clone(),
            on_refused,
            environment: context.environment.clone(),
            host: OnceLock::new(),
        }
    }

    pub fn host(&self) -> &Host {
        (self.host).get_or_init(|| Host::configured(&self.config, &self.paths, &self.environment))
    }

    /// A workspace that lies elsewhere belongs to no task, so nothing would ever remove its caches.
    pub fn task_caches(&self, workspace: &Path) -> Option<PathBuf> {
        let slug = workspace.file_name()?.to_str()?;
        (workspace.starts_with(self.config.worktree_directory()))
            .then(|| task_caches(&self.paths, slug))
    }

    pub fn policy(&self, &Access { purpose, worktrees }: &Access) -> Policy {
        let host = self.host();
        let mut policy = Policy::tools(host);
        if purpose == Purpose::Overview {
            return overview_policy(policy, host, worktrees);
        }
        for worktree in worktrees {
            let access = match purpose {
                Purpose::Hook | Purpose::Checkout | Purpose::Submodules => GitAccess::Tool,
                Purpose::Export => GitAccess::Store,
                Purpose::Inspect | Purpose::Overview | Purpose::Snapshot => GitAccess::Inspection,
            };
            grant_git(&mut policy, host, worktree, access);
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
        policy.configure(host, &self.config, &self.paths, &[], worktrees);
        match (worktrees.first()).and_then(|it| self.task_caches(&it.workspace_directory)) {
            Some(caches) => policy.with_caches(host, &caches),
            None => policy.with_temporary_caches(host),
        }
    }
}

/// The directory that holds the workspaces and their stores is granted whole. Mounts for each task
/// would take longer than git does.
fn overview_policy(mut policy: Policy, host: &Host, worktrees: &[Worktree]) -> Policy {
    let mut clones = BTreeSet::new();
    for worktree in worktrees {
        if clones.insert(&worktree.common_directory) {
            grant_named(&mut policy, host, worktree);
        }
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
