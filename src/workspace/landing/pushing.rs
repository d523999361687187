//! Fetching and moving the default branch, and the user's own copy of it.

use std::time::Duration;

use itertools::Itertools;

use crate::provision::origin::Freshness;
use crate::{Error, Repository, Workspaces, Worktree, files, git};

pub(super) const PUSH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// A repo's default branch, as it was when it was fetched.
#[derive(Clone, Debug)]
pub struct Target {
    /// Its `base_commit` is the tip.
    pub repo: Worktree,
    pub has_remote: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Push {
    Accepted,
    BranchMoved,
    /// With the remote's words.
    Declined(String),
}

impl Workspaces {
    /// Unlike a start, this fails if the remote cannot be reached.
    pub fn target(&self, worktree: &Worktree) -> Result<Target, Error> {
        let repository = Repository {
            name: worktree.repo.clone(),
            clone: worktree.clone.clone(),
        };
        let origin = self.origin(&repository, Freshness::Certain)?;
        let (repo, has_remote) = (origin.template, origin.has_remote);
        Ok(Target { repo, has_remote })
    }

    /// A shell command for each submodule that `commit` moves from where `repo`'s base commit has it.
    /// It fails in a new checkout that could not get the submodule's commit, as nobody else could.
    pub fn submodule_checks(&self, repo: &Worktree, commit: &str) -> Result<Vec<String>, Error> {
        let list = (self.git(&repo.clone))
            .arguments([
                "diff-tree",
                "-r",
                "-z",
                "--no-renames",
                "--ignore-submodules=none",
            ])
            .arguments([&repo.base_commit, commit]);
        let listed = self.host(&format!("list the changes in {}", repo.repo), list)?;
        let check = |(change, path): (String, String)| {
            let (_, mode, _, id, _) = change.split(' ').collect_tuple()?;
            let path = shlex::try_quote(&path).ok().filter(|_| mode == "160000")?;
            Some(format!(
                "[ \"$(git -C ./{path} rev-parse HEAD)\" = {id} ] || {{ echo The submodule {path} lacks this commit. Push it, and fetch it into the submodule of your clone; false; }}"
            ))
        };
        Ok(git::entries(&listed)
            .map(git::text)
            .tuples()
            .filter_map(check)
            .collect())
    }

    /// Moves the default branch to `commit`, which descends from the target's tip. It never forces.
    pub fn push(&self, target: &Target, commit: &str) -> Result<Push, Error> {
        let repo = &target.repo;
        let refusal = match target.has_remote {
            true => self.push_to_remote(repo, commit, &repo.default_branch, None),
            false => self.fast_forward(repo, commit, true).map(|()| None),
        };
        if !target.has_remote && refusal.is_ok() {
            return Ok(Push::Accepted);
        }
        // A push that seems to have failed may have arrived. This also moves the tracking branch.
        let now = self.target(repo).map(|it| it.repo.base_commit);
        match (refusal, now) {
            (Ok(None), _) => Ok(Push::Accepted),
            (_, Ok(tip)) if self.contains(repo, &tip, commit)? => Ok(Push::Accepted),
            (_, Ok(tip)) if tip != repo.base_commit => Ok(Push::BranchMoved),
            (Ok(Some(words)), _) => Ok(Push::Declined(words)),
            (Err(error), _) => Err(error),
        }
    }

    /// Returns the remote's words if it has declined. With a `lease`, the push may overwrite that commit.
    pub(super) fn push_to_remote(
        &self,
        repo: &Worktree,
        commit: &str,
        branch: &str,
        lease: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let remote = &self.settings.remote;
        let action = format!("push {branch} of {} to {remote}", repo.repo);
        let git = (self.git(&repo.clone).timeout(PUSH_TIMEOUT)).variable("LC_ALL", "C");
        // Git LFS uploads from the pre-push hook, and no hook runs here.
        if !files::children(&self.large_file_storage(repo)?.join("objects")).is_empty() {
            self.host(
                &action,
                git.clone().arguments(["lfs", "push", "--", remote, commit]),
            )?;
        }
        let push = git
            .arguments([
                "push",
                "--porcelain",
                "--no-follow-tags",
                "--recurse-submodules=check",
            ])
            .arguments(lease.map(|tip| format!("--force-with-lease=refs/heads/{branch}:{tip}")))
            .arguments(["--", remote, &format!("{commit}:refs/heads/{branch}")]);
        let output = self.attempt(&action, push)?;
        let (summary, stderr) = (git::text(&output.stdout), git::text(&output.stderr));
        let Some(reason) = summary
            .lines()
            .find_map(|it| it.split_once("[remote rejected] "))
        else {
            return git::succeeded(&action, output).map(|_| None);
        };
        let said = stderr.lines().filter_map(|it| it.strip_prefix("remote: "));
        let words = Vec::from_iter(said.chain([reason.1])).join("\n");
        Ok(Some(git::complaint(words.as_bytes())))
    }

    /// After a push: brings the user's own default branch to the target's tip, if that disturbs
    /// nothing. The error says why it stays behind.
    pub fn follow_push(&self, target: &Target) -> Result<(), Error> {
        self.fast_forward(&target.repo, &target.repo.base_commit, false)
    }

    /// If the landing depends on it, uncommitted changes that are not in the way do not stop it.
    fn fast_forward(&self, repo: &Worktree, commit: &str, is_needed: bool) -> Result<(), Error> {
        let reference = format!("refs/heads/{}", repo.default_branch);
        let action = format!(
            "fast-forward your own {} of {}",
            repo.default_branch, repo.repo
        );
        let refuse = |cause: String| {
            let action = action.clone();
            Err(Error::Git { action, cause })
        };
        let tip = match self.resolve(repo, &reference)? {
            Some(tip) if self.contains(repo, &tip, commit)? => return Ok(()),
            Some(tip) if !self.contains(repo, commit, &tip)? => {
                return refuse("it has commits of your own".into());
            }
            Some(tip) => tip,
            None if is_needed => return refuse("it does not exist".into()),
            None => return Ok(()),
        };
        let Some(checkout) = self.checked_out_at(repo, &reference)? else {
            return self.update_references(repo, &[format!("update {reference} {commit} {tip}")]);
        };
        let place = checkout.display();
        let is_a_tasks = (self.settings.worktree_directory.iter())
            .flat_map(|it| it.canonicalize())
            .any(|it| checkout.starts_with(it));
        if is_a_tasks || self.symbolic_target(&checkout, "HEAD")? != Some(reference) {
            return refuse(format!("it is in use in {place}"));
        }
        let git = self.git(&checkout).variable("GIT_OPTIONAL_LOCKS", "0");
        let status = git
            .clone()
            .arguments(["status", "--porcelain", "--untracked-files=no"]);
        if !is_needed && !self.host(&action, status)?.is_empty() {
            return refuse(format!("{place} has uncommitted changes"));
        }
        let merge = git
            .arguments([
                "merge",
                "--quiet",
                "--ff-only",
                "--no-squash",
                "--no-autostash",
            ])
            .arguments(["--no-overwrite-ignore", "--no-verify-signatures", commit]);
        // Not cancellable: a killed one would leave the user's files half changed.
        self.with_cancellation(&Default::default())
            .host(&action, merge)
            .map(drop)
    }
}
