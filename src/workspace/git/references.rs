//! Listing and changing a clone's references.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{Error, Workspaces, Worktree, git};

/// How long to go on trying while another git holds a lock.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Durability {
    /// For references that are the only hold on some work.
    Synced,
    /// For those that a start makes, as git itself does.
    Lazy,
}

impl Workspaces {
    /// Applies commands of `git update-ref --stdin` as one durable change.
    pub(crate) fn update_references(
        &self,
        repo: &Worktree,
        commands: &[String],
    ) -> Result<(), Error> {
        self.change_references(repo, commands, Durability::Synced)
    }

    pub(crate) fn change_references(
        &self,
        repo: &Worktree,
        commands: &[String],
        durability: Durability,
    ) -> Result<(), Error> {
        if commands.is_empty() {
            return Ok(());
        }
        let synced = match durability {
            Durability::Synced => "core.fsync=reference",
            Durability::Lazy => "core.fsync=none",
        };
        let update = (self.git(&repo.clone).variable("LC_ALL", "C"))
            .arguments(["-c", synced, "-c", "core.packedRefsTimeout=10000"])
            .arguments(["update-ref", "--no-deref", "-m", "crew", "--stdin"])
            .input(commands.join("\n") + "\n");
        let action = format!("update references in {}", repo.repo);
        // Not cancellable: it takes milliseconds, and a killed one leaves git's locks behind.
        let this = self.with_cancellation(&Default::default());
        let (locks, mut deadline) = (git::locks(&repo.common_directory), None);
        loop {
            // A reftable clone has one lock for all references, and git does not wait for it.
            let turn = git::is_reftable(&repo.common_directory).then(|| locks.registry.lock());
            let updated = this.host(&action, update.clone());
            drop(turn);
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
            match updated {
                Err(Error::Git { cause, .. })
                    if is_passing(&cause) && Instant::now() < deadline =>
                {
                    sleep(Duration::from_millis(20));
                }
                updated => return updated.map(drop),
            }
        }
    }

    /// Each reference under `prefix`, with its commit.
    pub(crate) fn references(
        &self,
        repo: &Worktree,
        prefix: &str,
    ) -> Result<Vec<(String, String)>, Error> {
        let list = (self.git(&repo.clone)).arguments([
            "for-each-ref",
            "--format=%(refname) %(objectname)",
            prefix,
        ]);
        let action = format!("list references in {}", repo.repo);
        let listed = git::text(&self.host(&action, list)?);
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, tip)| (name.into(), tip.into())).collect())
    }

    pub(crate) fn delete_references(&self, repo: &Worktree, prefix: &str) -> Result<(), Error> {
        let references = self.references(repo, prefix)?;
        let deletions = (references.iter()).map(|(name, tip)| format!("delete {name} {tip}"));
        self.update_references(repo, &Vec::from_iter(deletions))
    }
}

/// Another git has the lock, or has just removed the empty directory that it was to be in.
fn is_passing(cause: &str) -> bool {
    [
        "File exists",
        "cannot lock references",
        "No such file",
        "unable to create directory",
    ]
    .iter()
    .any(|words| cause.contains(words))
}
