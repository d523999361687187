//! A branch of the user's that a task continues.

use crate::provision::origin::{FETCH_TIMEOUT, Freshness, Origin};
use crate::{Error, FetchCache, Repository, Request, Workspaces};

impl Workspaces {
    /// Why no task may continue `branch` in this repo, as far as that can be told without its remote.
    pub fn require_continuable(&self, repo: &str, branch: &str) -> Result<(), Error> {
        let repository = self.repositories().find(repo)?;
        require_continuable(&self.origin(&repository, Freshness::Local)?, branch)
    }

    /// For the repos that the workspace has no worktree of yet.
    pub(super) fn take_up_branches(
        &self,
        request: &Request,
        repositories: &[Repository],
        fetches: &FetchCache,
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        let branch = &request.branch;
        let is_new = |it: &&Repository| request.worktrees.iter().all(|known| known.repo != it.name);
        let mut exists = !request.worktrees.is_empty() || repositories.is_empty();
        for repository in repositories.iter().filter(is_new) {
            exists |= self.take_up_branch(&*fetches.origin(self, repository)?, branch, warnings)?;
        }
        let why = format!(
            "there is no branch {branch} in {}, here or on the remote",
            request.repos.join(" or ")
        );
        let branch = branch.clone();
        exists
            .then_some(())
            .ok_or(Error::CannotContinue { branch, why })
    }

    /// Makes the clone's branch the newer of itself and the remote's. Returns whether either exists.
    fn take_up_branch(
        &self,
        origin: &Origin,
        branch: &str,
        warnings: &mut Vec<String>,
    ) -> Result<bool, Error> {
        require_continuable(origin, branch)?;
        let (repo, remote) = (&origin.template, &self.settings.remote);
        let (name, reference) = (&repo.repo, format!("refs/heads/{branch}"));
        let tracked = || self.resolve(repo, &format!("refs/remotes/{remote}/{branch}"));
        let local = self.resolve(repo, &reference)?;
        let theirs = match origin
            .has_remote
            .then(|| self.fetch(repo, branch, FETCH_TIMEOUT))
        {
            None => None,
            Some(Ok(())) => tracked()?,
            Some(Err(Error::Git { cause, .. })) if cause.contains("find remote ref") => None,
            Some(Err(error)) if local.is_none() && tracked()?.is_none() => return Err(error),
            Some(Err(error)) => {
                warnings.push(format!(
                    "Continuing {branch} of {name} as the clone has it: {error}"
                ));
                tracked()?
            }
        };
        let command = match (local, theirs) {
            (None, None) => return Ok(false),
            (None, Some(theirs)) => format!("create {reference} {theirs}"),
            (Some(local), Some(theirs)) if !self.contains(repo, &local, &theirs)? => {
                if !self.contains(repo, &theirs, &local)?
                    || self.checked_out_at(repo, &reference)?.is_some()
                {
                    warnings.push(format!(
                        "Continuing your own {branch} of {name}, which lacks commits that {remote} has"
                    ));
                    return Ok(true);
                }
                format!("update {reference} {theirs} {local}")
            }
            (Some(_), _) => return Ok(true),
        };
        self.update_references(repo, &[command]).map(|()| true)
    }
}

fn require_continuable(origin: &Origin, branch: &str) -> Result<(), Error> {
    let is_valid = !branch.contains('\0')
        && !branch.starts_with("refs/")
        && git2::Branch::name_is_valid(branch).unwrap_or(false);
    let why = if !is_valid {
        "it is not a valid name for a branch".into()
    } else if branch.eq_ignore_ascii_case(&origin.template.default_branch) {
        format!("it is the default branch of {}", origin.template.repo)
    } else {
        return Ok(());
    };
    let branch = branch.to_owned();
    Err(Error::CannotContinue { branch, why })
}
