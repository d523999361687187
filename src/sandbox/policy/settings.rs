//! What the user's config and a task's remotes add to a policy.

use std::path::{Path, PathBuf};

use crew_config::{Config, Paths};
use crew_process::Environment;
use crew_types::Worktree;
use serde::{Deserialize, Serialize};

use crate::packages::registries::{ASK_PACKAGE_MANAGERS, Registries};
use crate::{Host, Policy, remote_hosts, uses_ssh};

/// The hosts that a task gets unless `sandbox.network` replaces them. A session keeps it, to follow the config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline(Vec<String>);

impl Baseline {
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
    }

    /// The allowlist under this config.
    pub fn allowlist(&self, config: &Config) -> Vec<String> {
        let sandbox = &config.sandbox;
        [
            sandbox.network.as_deref().unwrap_or(&self.0),
            &sandbox.additional_network,
        ]
        .concat()
    }
}

impl Host {
    /// Hides crew's config, state and log, and all workspaces.
    pub fn configured(config: &Config, paths: &Paths, environment: &Environment) -> Self {
        let own = [
            &paths.state_directory,
            &paths.config_directory,
            &config.file,
        ]
        .map(PathBuf::clone);
        let hidden = [config.worktree_directory(), config.log_file(paths)];
        let mut host = Self::new(environment, own.into_iter().chain(hidden));
        let sandbox = &config.sandbox;
        host.granted = [
            &*sandbox.read_only_directories,
            &sandbox.writable_directories,
        ]
        .concat();
        host.added_variables
            .clone_from(&config.workspace.environment);
        host.keeping_from_review_pages(paths)
    }
}

impl Policy {
    /// Grants the configured directories, and the network: the model provider, and the remotes and package
    /// registries of the worktrees. It runs no program and asks no server.
    pub fn configure(
        &mut self,
        host: &Host,
        config: &Config,
        paths: &Paths,
        provider_hosts: &[String],
        worktrees: &[Worktree],
    ) -> Baseline {
        let remote_urls = || worktrees.iter().flat_map(|it| &it.remote_urls);
        self.readable
            .extend_from_slice(&config.sandbox.read_only_directories);
        self.writable
            .extend_from_slice(&config.sandbox.writable_directories);
        // Read-only, because a remote on this computer has hooks that the user's next push would run.
        self.readable
            .extend(remote_urls().filter_map(|url| local_remote(url)));

        let (registries, package_hosts) = Registries::new(host, paths, worktrees);
        let mut hosts = provider_hosts.to_vec();
        hosts.extend(remote_urls().flat_map(|url| remote_hosts(url)));
        hosts.extend(package_hosts);
        hosts.push(ASK_PACKAGE_MANAGERS.to_owned());
        let baseline = Baseline(hosts);
        self.network = baseline.allowlist(config);
        self.registries = Some(registries);
        baseline
    }

    /// Grants the SSH agent if the config asks for it, or says nothing and a remote needs it.
    pub fn configure_ssh_agent(&mut self, host: &Host, config: &Config, worktrees: &[Worktree]) {
        let mut remote_urls = worktrees.iter().flat_map(|it| &it.remote_urls);
        let is_wanted = config
            .sandbox
            .ssh_agent
            .unwrap_or_else(|| remote_urls.any(|url| uses_ssh(url)));
        self.ssh_agent = host.ssh_agent().filter(|_| is_wanted);
    }
}

/// The git data of a remote that is a path, without its checkout.
fn local_remote(url: &str) -> Option<PathBuf> {
    let path = Path::new(url.strip_prefix("file://").unwrap_or(url));
    [path.join(".git"), path.to_owned()]
        .into_iter()
        .find(|git| git.is_absolute() && git.join("objects").is_dir())
}
