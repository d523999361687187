//! Moves a worktree that belongs to the clone into a store, so that it can be confined.
//!
//! Such a worktree was made with the sandbox off, or by a version of crew without stores. The store
//! appears whole, with a mark that stays until the clone has forgotten the worktree.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use crew_durable::fault_point;
use sha2::{Digest, Sha256};

use crate::archive::{MODULES, git_data};
use crate::error::cannot;
use crate::git::registration::{self, Start};
use crate::inspect::presence;
use crate::store::creation::{Draft, Seed};
use crate::store::{self, reading};
use crate::{Error, Purpose, Workspaces, Worktree, files, git};

const UNFINISHED: &str = "migrating";
/// Where versions without stores kept a sandbox's stashes.
const OLD_STASH_ROOT: &str = "refs/crew/stash";

pub(crate) struct Stash {
    pub commit: String,
    pub message: String,
}

impl Workspaces {
    /// The worktree, in a store if it is to be confined. No session may be live in it. It can be
    /// repeated after a crash, and [`Self::locate`] finds the store until the record has it.
    pub fn ready_to_confine(&self, worktree: &Worktree) -> Result<Worktree, Error> {
        let mut worktree = self.locate(worktree.clone());
        if !self.can_write_in(&worktree) && registration::is_usable(&worktree) {
            let _migrating = store::lock(&worktree.workspace_directory)?;
            worktree = self.locate(worktree);
            if let (None, Some(seed)) = (worktree.store(), self.seed(&worktree)?) {
                worktree.administrative_directory = self.move_into_store(&worktree, &seed)?;
                fault_point("migration_store_placed");
            }
        }
        self.finish_migration(&worktree)?;
        self.forget_former_clone(&worktree)?;
        Ok(worktree)
    }

    /// Whether a command that writes can run in the worktree as it is.
    pub fn can_write_in(&self, worktree: &Worktree) -> bool {
        !self.settings.confines || worktree.store().is_some()
    }

    /// Returns the new administrative directory.
    fn move_into_store(&self, worktree: &Worktree, seed: &Seed) -> Result<PathBuf, Error> {
        let old = &worktree.administrative_directory;
        let (branch, head) = self.head(worktree)?;
        let start = match (&branch, &head) {
            (Some(name), _) => Start::Branch(name),
            (None, head) => Start::Detached(head.as_ref().unwrap_or(&worktree.base_commit)),
        };
        registration::clear_staging(worktree)?;
        git::stale_locks::wait_out(worktree);
        let draft = self.draft_store(worktree, start, seed)?;
        let mut stashes = self.old_stashes(worktree)?;
        if git::is_reftable(old) {
            // A store cannot read the table that holds this worktree's reflog and autostash.
            self.rescue_detached_commits(worktree)?;
            let message = String::from("autostash");
            let autostashes = self.autostashes(worktree)?.into_iter();
            stashes.extend(autostashes.map(|commit| Stash {
                commit,
                message: message.clone(),
            }));
        }
        self.add_stashes(worktree, &draft, stashes)?;
        self.hold_since(
            worktree,
            self.named_commits(worktree)?.iter().map(String::as_str),
        )?;
        git_data::put_back(old, &draft.administrative_directory)?;
        for name in [MODULES, registration::UNPREPARED] {
            if files::exists(&old.join(name))? {
                files::copy(&old.join(name), &draft.administrative_directory.join(name))?;
            }
        }
        let settings = self.old_sandbox_file(worktree, "git-settings");
        let settings = settings.and_then(|file| fs::read(file).ok());
        let config = draft.store.inner().join("config");
        (OpenOptions::new().append(true).open(&config))
            .and_then(|mut config| config.write_all(&settings.unwrap_or_default()))
            .and_then(|()| fs::write(draft.store.directory.join(UNFINISHED), ""))
            .map_err(cannot("write", &config))?;
        // The clone is about to lose the only other copy.
        files::sync_tree(&draft.store.directory)?;
        let moved = draft.put_in_place(worktree)?;
        files::sync(files::parent(&worktree.workspace_directory))?;
        Ok(moved)
    }

    pub(crate) fn finish_migration(&self, worktree: &Worktree) -> Result<(), Error> {
        let mark = worktree.place_for_store().directory.join(UNFINISHED);
        if worktree.store().is_none() || !files::exists(&mark)? {
            return Ok(());
        }
        let is_in_place = presence::is_in_place(worktree)?;
        if is_in_place {
            let link = registration::line("gitdir: ", &worktree.administrative_directory);
            let written = presence::open(worktree)?.replace(".git".as_ref(), &link);
            written.map_err(cannot("write", &worktree.path.join(".git")))?;
            fault_point("migration_linked");
        }
        if let Some(old) = registration::find_in_clone(worktree, &worktree.path) {
            self.drop_old_stashes(worktree, &old)?;
            registration::forget(worktree, &old)?;
            fault_point("migration_clone_forgot");
        }
        if is_in_place {
            self.reconnect_submodules(worktree)?;
        }
        registration::clear_staging(worktree)?;
        files::remove(&mark)
    }

    /// A submodule finds its git directory by a relative path, which a move has broken. Where git
    /// cannot mend that, the dirty check will say so.
    pub(crate) fn reconnect_submodules(&self, worktree: &Worktree) -> Result<(), Error> {
        if !files::is_directory(&worktree.administrative_directory.join(MODULES)) {
            return Ok(());
        }
        let absorb = (self.git_in(worktree)).arguments(["submodule", "--quiet", "absorbgitdirs"]);
        let absorbed = self.confined(
            "reconnect the submodules",
            Purpose::Submodules,
            worktree,
            absorb,
        );
        git::warning_if_refused(absorbed).map(drop)
    }

    /// What a version without stores kept for this task and clone, below `sandboxes/<slug>/<part>`.
    fn old_sandbox_file(&self, worktree: &Worktree, part: &str) -> Option<PathBuf> {
        let common = worktree.common_directory.canonicalize().ok()?;
        let digest = Sha256::digest(common.as_os_str().as_encoded_bytes());
        let sandbox = (self.settings.sandboxes_directory.as_ref()?).join(worktree.workspace_name());
        Some(sandbox.join(part).join(format!("{digest:.16x}")))
    }

    /// The stashes of a worktree without a store, oldest first. Unconfined, they went to the clone's
    /// own list, where only the branch's name tells them from a person's.
    pub(crate) fn old_stashes(&self, worktree: &Worktree) -> Result<Vec<Stash>, Error> {
        let list = [
            "log",
            "--walk-reflogs",
            "--ignore-missing",
            "--format=%H %gs",
            "refs/stash",
            "--",
        ];
        let mut stashes = self.list_stashes(worktree, &list)?;
        let branch = worktree.branch.as_deref().unwrap_or_default();
        let labels = [format!("On {branch}:"), format!("WIP on {branch}:")];
        stashes.retain(|stash| labels.iter().any(|label| stash.message.starts_with(label)));
        stashes.reverse();

        let logged = match self.old_sandbox_file(worktree, "git") {
            Some(sandbox) => reading::log(&sandbox, "view/logs/refs/stash")?,
            None => Vec::new(),
        };
        let prefix = old_stash_prefix(&worktree.administrative_directory);
        stashes.extend(self.stashes_under(worktree, &prefix)?);
        stashes.retain(|stash| logged.iter().all(|entry| entry.after != stash.commit));
        stashes.extend(logged.into_iter().map(|entry| Stash {
            commit: entry.after,
            message: entry.message,
        }));
        Ok(stashes)
    }

    /// The stashes that have a reference each below `prefix`, oldest first.
    pub(crate) fn stashes_under(&self, repo: &Worktree, prefix: &str) -> Result<Vec<Stash>, Error> {
        let format = "--format=%(objectname) %(subject)";
        self.list_stashes(
            repo,
            &["for-each-ref", "--sort=committerdate", format, prefix],
        )
    }

    fn list_stashes(&self, repo: &Worktree, arguments: &[&str]) -> Result<Vec<Stash>, Error> {
        let list = self.git(&repo.clone).arguments(arguments);
        let listed = git::text(&self.host(&format!("list the stashes of {}", repo.repo), list)?);
        let stash = |line: &str| {
            let (commit, message) = line.split_once(' ').unwrap_or((line, ""));
            let (commit, message) = (commit.into(), message.into());
            Stash { commit, message }
        };
        Ok(listed.lines().map(stash).collect())
    }

    /// Once a store has them, they must not come back after the agent has dropped them.
    pub(crate) fn drop_old_stashes(
        &self,
        repo: &Worktree,
        administrative_directory: &Path,
    ) -> Result<(), Error> {
        self.delete_references(repo, &old_stash_prefix(administrative_directory))
    }

    /// Makes them the draft's stash list, and has the clone hold them.
    pub(crate) fn add_stashes(
        &self,
        worktree: &Worktree,
        draft: &Draft,
        stashes: Vec<Stash>,
    ) -> Result<(), Error> {
        if stashes.is_empty() {
            return Ok(());
        }
        let whole = self.complete_commits(worktree, stashes.iter().map(|it| &it.commit))?;
        self.hold_since(worktree, whole.iter().map(String::as_str))?;
        let (mut log, mut last) = (String::new(), "0".repeat(worktree.base_commit.len()));
        let crew = git::signature();
        for Stash { commit, message } in stashes {
            if whole.contains(&commit) && !log.contains(&commit) {
                log += &format!("{last} {commit} {crew}\t{message}\n");
                last = commit;
            }
        }
        if log.is_empty() {
            return Ok(());
        }
        let inner = draft.store.inner();
        fs::create_dir_all(inner.join("logs/refs"))
            .and_then(|()| fs::write(inner.join("logs/refs/stash"), log))
            .and_then(|()| fs::write(inner.join("refs/stash"), last + "\n"))
            .map_err(cannot("write", &inner))
    }
}

fn old_stash_prefix(administrative_directory: &Path) -> String {
    let name = administrative_directory.file_name().unwrap_or_default();
    format!("{OLD_STASH_ROOT}/{}/", name.display())
}
