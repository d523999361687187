//! Facts about commits, read from the clone's side so that no worktree is entered.
//!
//! libgit2 answers without starting a process, but cannot open reftable or SHA-256 clones, or fetch
//! what a partial clone lacks. Whenever it fails, git itself is asked.

use std::collections::HashMap;
use std::path::Path;

use git2::{ErrorCode, Oid, Repository, RepositoryOpenFlags, Sort};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::git::{self, registration};
use crate::inspect::presence;
use crate::{Error, Workspaces, Worktree};
use crew_durable::Directory;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub id: String,
    /// As its author wrote it: not yet safe for a terminal.
    pub subject: String,
    /// When it was committed.
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// The branch that is checked out now; `None` when HEAD is detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// `None` on a branch without commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    /// What HEAD has beyond the base commit and the default branch, newest first.
    pub commits: Vec<Commit>,
    /// Why the clone's task branch lacks the task's commits, and where they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpublished: Option<String>,
}

pub(crate) fn open(repo: &Worktree) -> Result<Repository, git2::Error> {
    let flags =
        RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::NO_DOTGIT | RepositoryOpenFlags::BARE;
    Repository::open_ext(&repo.common_directory, flags, [] as [&Path; 0])
}

fn found<T>(result: Result<T, git2::Error>) -> Result<Option<T>, git2::Error> {
    match result {
        Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}

/// The branch and the commit that a worktree without a store has checked out.
fn head_in_process(repository: &Repository, worktree: &Worktree) -> Option<Head> {
    let head = Directory::open(&worktree.administrative_directory).ok()?;
    let head = git::text(&head.read("HEAD").ok()?);
    Some(match head.strip_prefix("ref: ") {
        Some(name) => (
            Some(name.strip_prefix("refs/heads/")?.to_owned()),
            Some(repository.refname_to_id(name).ok()?.to_string()),
        ),
        None => (None, Some(Oid::from_str(&head).ok()?.to_string())),
    })
}

fn commits_in_process(
    repository: &Repository,
    worktree: &Worktree,
    head: &str,
) -> Option<Vec<Commit>> {
    let mut walk = repository.revwalk().ok()?;
    walk.set_sorting(Sort::TOPOLOGICAL | Sort::TIME).ok()?;
    walk.push(Oid::from_str(head).ok()?).ok()?;
    walk.hide(Oid::from_str(&worktree.base_commit).ok()?).ok()?;
    if let Some(restack) = worktree.restack() {
        walk.hide(Oid::from_str(&restack.base).ok()?).ok()?;
    }
    if let Some(reference) = &worktree.default_reference {
        found(walk.hide_ref(reference)).ok()?;
    }
    let describe = |id: Result<Oid, _>| {
        let commit = repository.find_commit(id.ok()?).ok()?;
        Some(Commit {
            id: commit.id().to_string(),
            subject: git::text(commit.summary_bytes().unwrap_or_default()),
            time: time(commit.time().seconds()),
        })
    };
    walk.map(describe).collect()
}

/// A branch and a commit.
type Head = (Option<String>, Option<String>);

impl Workspaces {
    /// The worktree's branch, HEAD and commits, which are all in the clone once this returns. It works
    /// even when the directory is gone, and falls back to the task branch once git has forgotten that
    /// worktree too.
    pub fn observe(&self, worktree: &Worktree) -> Result<Observation, Error> {
        self.observe_with(open(worktree).ok().as_ref(), worktree)
    }

    fn observe_with(
        &self,
        clone: Option<&Repository>,
        worktree: &Worktree,
    ) -> Result<Observation, Error> {
        presence::require_clone(worktree)?;
        let mut unpublished = None;
        let (branch, head) = if !registration::is_registered(worktree) {
            // The task branch says nothing of what a worktree that is still there has checked out.
            if presence::is_in_place(worktree)? {
                presence::require_usable(worktree)?;
            }
            let path = worktree.path.clone();
            let tip = self.branch_tip(worktree)?.ok_or(Error::Gone { path })?;
            (worktree.branch.clone(), Some(tip))
        } else if let Some(store) = worktree.store() {
            let published = self.published(clone, worktree, &store)?;
            let stray = self.describe_stray_head(worktree, &published.tips)?;
            unpublished = published.obstacle.or(stray);
            (published.tips.head_branch, published.tips.head)
        } else {
            let in_process = clone.and_then(|it| head_in_process(it, worktree));
            in_process.map_or_else(|| self.head(worktree), Ok)?
        };
        let commits = match head.as_ref().filter(|head| **head != worktree.base_commit) {
            Some(head) => (clone.and_then(|it| commits_in_process(it, worktree, head)))
                .map_or_else(|| self.commits_ahead(worktree, head), Ok)?,
            None => Vec::new(),
        };
        Ok(Observation {
            branch,
            head,
            commits,
            unpublished,
        })
    }

    /// [`Self::observe`] for each worktree, in order, opening each clone once.
    pub fn observe_each(&self, worktrees: &[Worktree]) -> Vec<Result<Observation, Error>> {
        let mut clones = HashMap::new();
        let observe = |each: &Worktree| {
            let clone = clones.entry(each.common_directory.clone());
            self.observe_with(clone.or_insert_with(|| open(each).ok()).as_ref(), each)
        };
        worktrees.iter().map(observe).collect()
    }

    /// The branch and the commit that a registered worktree has checked out. The clone has the commit.
    pub(crate) fn head(&self, worktree: &Worktree) -> Result<Head, Error> {
        if let Some(store) = worktree.store() {
            let tips = (self.published(open(worktree).ok().as_ref(), worktree, &store)?).tips;
            return Ok((tips.head_branch, tips.head));
        }
        let revision = worktree.head_revision();
        let branch = self.symbolic_target(&worktree.clone, &revision)?;
        let branch = branch.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned()));
        Ok((branch, self.parse_revision(worktree, &revision)?))
    }

    fn commits_ahead(&self, worktree: &Worktree, head: &str) -> Result<Vec<Commit>, Error> {
        let log = (self.git(&worktree.clone))
            .arguments(["log", "-z", "--date-order", "--ignore-missing"])
            .arguments(["--format=%H %ct %s", head, "--not", &worktree.base_commit])
            .arguments(worktree.restack().map(|it| &it.base))
            .arguments(&worktree.default_reference)
            .argument("--");
        let log = self.host(&format!("list the commits in {}", worktree.repo), log)?;
        let commits = git::entries(&log).filter_map(|entry| {
            let entry = String::from_utf8_lossy(entry);
            let mut fields = entry.splitn(3, ' ');
            Some(Commit {
                id: fields.next()?.into(),
                time: time(fields.next()?.parse().ok()?),
                subject: fields.next()?.into(),
            })
        });
        Ok(commits.collect())
    }

    /// The commit of a full reference name in the worktree's clone, such as its
    /// `default_reference`. Cheap enough to poll.
    pub fn resolve(&self, repo: &Worktree, reference: &str) -> Result<Option<String>, Error> {
        self.resolve_with(open(repo).ok().as_ref(), repo, reference)
    }

    pub(crate) fn resolve_with(
        &self,
        clone: Option<&Repository>,
        repo: &Worktree,
        reference: &str,
    ) -> Result<Option<String>, Error> {
        match clone.map(|clone| found(clone.refname_to_id(reference))) {
            Some(Ok(id)) => Ok(id.map(|id| id.to_string())),
            _ => self.parse_revision(repo, reference),
        }
    }

    pub(crate) fn branch_tip(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        (worktree.branch_reference()).map_or(Ok(None), |name| self.resolve(worktree, &name))
    }

    pub(crate) fn parse_revision(
        &self,
        repo: &Worktree,
        revision: &str,
    ) -> Result<Option<String>, Error> {
        let query = (self.git(&repo.clone))
            .arguments(["rev-parse", "--quiet", "--verify", "--end-of-options"])
            .argument(format!("{revision}^{{commit}}"));
        self.ask(&format!("find {revision} in {}", repo.repo), query)
    }

    pub(crate) fn symbolic_target(
        &self,
        clone: &Path,
        name: &str,
    ) -> Result<Option<String>, Error> {
        let query = self.git(clone).arguments(["symbolic-ref", "--quiet", name]);
        self.ask(&format!("read {name} in {}", clone.display()), query)
    }

    /// [`Self::symbolic_target`] for a reference that all of a clone's worktrees share.
    pub(crate) fn shared_symbolic_target(
        &self,
        repo: &Worktree,
        name: &str,
    ) -> Result<Option<String>, Error> {
        let in_process = open(repo).and_then(|repository| {
            let reference = found(repository.find_reference(name))?;
            Ok(reference.and_then(|it| it.symbolic_target_bytes().map(git::text)))
        });
        in_process.or_else(|_| self.symbolic_target(&repo.clone, name))
    }

    /// The newest commit that `tip` shares with any of `others`.
    pub(crate) fn merge_base(
        &self,
        repo: &Worktree,
        tip: &str,
        others: &[&str],
    ) -> Result<Option<String>, Error> {
        let query = self.git(&repo.clone).arguments(["merge-base", tip]);
        let action = format!("compare commits in {}", repo.repo);
        self.ask(&action, query.arguments(others))
    }

    pub(crate) fn contains(&self, repo: &Worktree, tip: &str, commit: &str) -> Result<bool, Error> {
        Ok(tip == commit || self.merge_base(repo, tip, &[commit])?.as_deref() == Some(commit))
    }

    /// How many commits of `tips` no branch, tag or remote holds, leaving `ignored_branch` aside.
    pub(crate) fn count_unique(
        &self,
        repo: &Worktree,
        tips: &[&str],
        ignored_branch: Option<&str>,
    ) -> Result<usize, Error> {
        if tips.is_empty() {
            return Ok(0);
        }
        let query = (self.git(&repo.clone).argument("rev-list"))
            .arguments(tips)
            // Another task's branch may be deleted meanwhile. Ignoring it errs towards archiving.
            .arguments(["--ignore-missing", "--not"])
            .arguments(ignored_branch.map(|branch| format!("--exclude={branch}")))
            .arguments(["--branches", "--tags", "--remotes", "--"]);
        let commits = self.host(&format!("count the commits in {}", repo.repo), query)?;
        Ok(git::text(&commits).lines().count())
    }

    /// A file as of a commit in the worktree's clone; `None` if that commit has no such file.
    pub fn read_file(
        &self,
        repo: &Worktree,
        commit: &str,
        path: &str,
    ) -> Result<Option<Vec<u8>>, Error> {
        let in_process = open(repo).and_then(|repository| {
            let tree = repository.find_commit(Oid::from_str(commit)?)?.tree()?;
            let entry = found(tree.get_path(Path::new(path)))?;
            (entry.map(|entry| Ok(repository.find_blob(entry.id())?.content().to_vec())))
                .transpose()
        });
        in_process.or_else(|_| {
            presence::require_clone(repo)?;
            let action = format!("read {path} in {}", repo.repo);
            let git = self.git(&repo.clone);
            let listing = git
                .clone()
                .arguments(["ls-tree", "--end-of-options", commit, path]);
            if self.host(&action, listing)?.is_empty() {
                return Ok(None);
            }
            let show = git.arguments(["cat-file", "blob", &format!("{commit}:{path}")]);
            self.host(&action, show).map(Some)
        })
    }

    /// The paths and texts of the base commit's files that are `wanted`, the shallowest first.
    pub fn read_files(
        &self,
        repo: &Worktree,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, String)>, Error> {
        const MOST: usize = 500;
        let commit = &repo.base_commit;
        let list =
            (self.git(&repo.clone)).arguments(["ls-tree", "-r", "-z", "--name-only", commit]);
        let listed = self.host(&format!("list the files of {}", repo.repo), list)?;
        let mut paths = Vec::from_iter(git::entries(&listed).map(git::text));
        paths.retain(|path| wanted(path));
        paths.sort_by_key(|path| path.matches('/').count());
        let read = |path: String| {
            let contents = self.read_file(repo, commit, &path)?.unwrap_or_default();
            Ok((path, git::text(&contents)))
        };
        paths.into_iter().take(MOST).map(read).collect()
    }
}
