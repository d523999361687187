//! Where a repo's new worktrees start from, worked out once for all the tasks of a round.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::store::creation::Seed;
use crate::{Error, Repository, Workspaces, Worktree, git};

pub(super) const FETCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const USUAL_DEFAULT_BRANCHES: [&str; 4] = ["main", "master", "trunk", "develop"];

/// What one round has fetched. However many threads provision with clones of it, each repo is fetched once.
#[derive(Clone, Default)]
pub struct FetchCache(Arc<Mutex<HashMap<PathBuf, Slot>>>);

type Slot = Arc<Mutex<Option<Arc<Origin>>>>;

impl FetchCache {
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn origin(
        &self,
        workspaces: &Workspaces,
        repository: &Repository,
    ) -> Result<Arc<Origin>, Error> {
        let slot = Arc::clone(self.0.lock().entry(repository.clone.clone()).or_default());
        let mut slot = slot.lock();
        if let Some(origin) = &*slot {
            return Ok(Arc::clone(origin));
        }
        let origin = Arc::new(workspaces.origin(repository, Freshness::Fetched)?);
        Ok(Arc::clone(slot.insert(origin)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// Fetched if the remote can be reached, with a seed for stores.
    Fetched,
    /// Fetched, or else an error.
    Certain,
    Local,
}

pub(crate) struct Origin {
    /// What every worktree of the repo shares; its `base_commit` is the default branch's tip.
    pub template: Worktree,
    /// What its stores start with, if worktrees are to be confined.
    pub seed: Option<Seed>,
    /// Relative when the hook is itself part of the worktree.
    pub post_checkout_hook: PathBuf,
    pub has_remote: bool,
    pub warning: Option<String>,
}

impl Origin {
    /// The worktree that the repo would have in `workspace`, before it is registered.
    pub fn worktree(&self, workspace: &Path, branch: &str) -> Worktree {
        Worktree {
            workspace_directory: workspace.into(),
            path: workspace.join(&self.template.repo),
            branch: Some(branch.into()),
            ..self.template.clone()
        }
    }
}

impl Workspaces {
    /// Does the fetches that [`Self::provision`] would do for these repos in this round. What goes
    /// wrong is left for that call to report.
    pub fn fetch_ahead(&self, repos: &[String], fetches: &FetchCache) {
        let repositories = self.repositories();
        for repository in repos.iter().flat_map(|name| repositories.find(name)) {
            let _ = fetches.origin(self, &repository);
        }
    }

    /// What can be said of a clone without choosing a branch.
    pub(crate) fn survey(&self, repository: &Repository) -> Result<Origin, Error> {
        let Repository { name, clone } = repository;
        let action = format!("read the clone at {}", clone.display());
        let query = self.configured_git(clone).arguments([
            "rev-parse",
            "--git-path",
            "hooks/post-checkout",
            "--git-common-dir",
        ]);
        let list = self.git(clone).arguments(["remote", "--verbose"]);
        let (answer, remotes) =
            git::both(|| self.host(&action, query), || self.host(&action, list));
        let answer = answer?;
        let mut paths = answer.split(|byte| *byte == b'\n').map(git::path);
        let hook = paths.next().unwrap_or_default();
        let common_directory = clone.join(paths.next().unwrap_or_default());
        let is_in_git_data = clone
            .join(&hook)
            .starts_with(common_directory.join("hooks"));

        let remotes = git::text(&remotes?);
        let remotes = remotes.lines().filter_map(|line| line.split_once('\t'));
        let has_remote = (remotes.clone()).any(|(remote, _)| remote == self.settings.remote);
        let mut remote_urls: Vec<_> = remotes
            .filter_map(|(_, rest)| rest.rsplit_once(" (").map(|(url, _)| url))
            .map(git::without_credentials)
            .collect();
        remote_urls.sort();
        remote_urls.dedup();

        Ok(Origin {
            template: Worktree {
                repo: name.clone(),
                clone: clone.clone(),
                common_directory: common_directory.canonicalize().unwrap_or(common_directory),
                remote_urls,
                ..Worktree::default()
            },
            seed: None,
            post_checkout_hook: match hook.starts_with(".git") || is_in_git_data {
                true => clone.join(hook),
                false => hook,
            },
            has_remote,
            warning: None,
        })
    }

    pub(crate) fn origin(
        &self,
        repository: &Repository,
        freshness: Freshness,
    ) -> Result<Origin, Error> {
        let mut origin = self.survey(repository)?;
        let has_remote = origin.has_remote;
        let (repo, remote) = (&repository.name, &self.settings.remote);
        let configured = self.settings.for_repository(repo).default_branch;
        let is_configured = configured.is_some();
        let mut branch = match configured {
            Some(branch) => Some(branch),
            None => self.remembered_default(&origin.template)?,
        };

        let mut problem = (!has_remote).then(|| format!("{repo} has no remote named {remote}"));
        if has_remote && freshness == Freshness::Fetched {
            // Listing a large clone's references takes as long as a fetch that finds nothing.
            let (seed, fetched) = git::both(
                || self.seed(&origin.template),
                || self.fetch_default(&origin.template, branch.as_deref(), is_configured),
            );
            origin.seed = seed.ok().flatten();
            match fetched {
                Ok(fetched) => branch = Some(fetched),
                Err(error) if self.cancellation.is_cancelled() => return Err(error),
                Err(error) => problem = Some(error.to_string()),
            }
        } else if has_remote && freshness == Freshness::Certain {
            branch =
                Some(self.fetch_default(&origin.template, branch.as_deref(), is_configured)?);
        }
        let is_fresh = problem.is_none() && freshness != Freshness::Local;

        let candidates = match &branch {
            Some(branch) => vec![branch.clone()],
            None => self.guesses(&repository.clone)?,
        };
        for candidate in candidates {
            let Some((reference, tip)) = self.newest_tip(&origin.template, &candidate, is_fresh)?
            else {
                continue;
            };
            origin.warning = problem.map(|problem| {
                format!("Starting {repo} from the local tip of {candidate}: {problem}")
            });
            origin.seed.take_if(|seed| !seed.has(&reference, &tip));
            origin.template.base_commit = tip;
            origin.template.default_branch = candidate;
            origin.template.default_reference = Some(reference);
            if origin.seed.is_none() && freshness == Freshness::Fetched {
                origin.seed = self.seed(&origin.template)?;
            }
            return Ok(origin);
        }
        Err(Error::NoDefaultBranch {
            repo: repo.clone(),
            wanted: branch.map_or("default branch".into(), |name| format!("branch {name}")),
        })
    }

    /// The remote's default branch as of when it was cloned.
    fn remembered_default(&self, repo: &Worktree) -> Result<Option<String>, Error> {
        let prefix = format!("refs/remotes/{}/", self.settings.remote);
        let target = self.shared_symbolic_target(repo, &format!("{prefix}HEAD"))?;
        Ok(target.and_then(|target| Some(target.strip_prefix(&prefix)?.to_owned())))
    }

    /// The checked-out branch comes last, because a clone is often parked on a feature branch.
    fn guesses(&self, clone: &Path) -> Result<Vec<String>, Error> {
        let current = self.symbolic_target(clone, "HEAD")?;
        let current = (current.as_deref()).and_then(|name| name.strip_prefix("refs/heads/"));
        let guesses = USUAL_DEFAULT_BRANCHES.into_iter().chain(current);
        Ok(guesses.map(String::from).collect())
    }

    fn newest_tip(
        &self,
        repo: &Worktree,
        branch: &str,
        is_fresh: bool,
    ) -> Result<Option<(String, String)>, Error> {
        let tip = |reference: String| -> Result<_, Error> {
            Ok(self.resolve(repo, &reference)?.map(|tip| (reference, tip)))
        };
        let tracking = tip(format!("refs/remotes/{}/{branch}", self.settings.remote))?;
        if is_fresh {
            return Ok(tracking);
        }
        Ok(match (tip(format!("refs/heads/{branch}"))?, tracking) {
            (Some(local), Some(tracking)) if self.contains(repo, &local.1, &tracking.1)? => {
                Some(local)
            }
            (local, tracking) => tracking.or(local),
        })
    }

    /// Fetches the default branch and returns its name. The remote is asked for that name only when
    /// the known one is missing or has been renamed.
    fn fetch_default(
        &self,
        repo: &Worktree,
        known: Option<&str>,
        is_configured: bool,
    ) -> Result<String, Error> {
        if let Some(known) = known {
            match self.fetch(repo, known, FETCH_TIMEOUT) {
                Err(Error::Git { cause, .. })
                    if !is_configured && cause.contains("find remote ref") => {}
                fetched => return fetched.map(|()| known.into()),
            }
        }
        let branch = self.advertised_default(repo)?;
        self.fetch(repo, &branch, FETCH_TIMEOUT).map(|()| branch)
    }

    fn advertised_default(&self, repo: &Worktree) -> Result<String, Error> {
        let remote = &self.settings.remote;
        let action = format!("ask {remote} for its default branch");
        let query = (self.git(&repo.clone).timeout(FETCH_TIMEOUT))
            .arguments(["ls-remote", "--symref", "--", remote, "HEAD"])
            .arguments(USUAL_DEFAULT_BRANCHES);
        let answer = git::text(&self.host(&action, query)?);
        let mut advertised = BTreeMap::new();
        for (value, name) in answer.lines().filter_map(|line| line.split_once('\t')) {
            advertised.entry(name).or_insert(value);
        }
        let head = (advertised.get("HEAD")).and_then(|head| head.strip_prefix("ref: refs/heads/"));
        let usual = (USUAL_DEFAULT_BRANCHES.into_iter())
            .find(|name| advertised.contains_key(format!("refs/heads/{name}").as_str()));
        head.or(usual).map(String::from).ok_or(Error::Git {
            action,
            cause: "it names none".into(),
        })
    }

    pub(crate) fn fetch(
        &self,
        repo: &Worktree,
        branch: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        let remote = &self.settings.remote;
        let action = format!("fetch {branch} from {remote}");
        let fetch = (self.git(&repo.clone).timeout(timeout))
            .variable("LC_ALL", "C")
            .arguments(["fetch", "--quiet", "--no-write-fetch-head"])
            .arguments(["--no-recurse-submodules", "--", remote])
            .argument(format!(
                "+refs/heads/{branch}:refs/remotes/{remote}/{branch}"
            ));
        let locks = git::locks(&repo.common_directory);
        let _fetching = locks.fetch.lock();
        match self.host(&action, fetch.clone()) {
            // It met a half-registered worktree or someone else's fetch. The registry is not held
            // from the start because a slow network would then stall every other task.
            Err(Error::Git { cause, .. })
                if cause.contains("worktrees/") || cause.contains("cannot lock") =>
            {
                let _registry = locks.registry.lock();
                self.host(&action, fetch).map(drop)
            }
            fetched => fetched.map(drop),
        }
    }
}
